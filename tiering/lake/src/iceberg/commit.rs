//! Adding a snapshot to a table.
//!
//! The conditional create of the next version is the one step that commits. An attempt that loses is never tried
//! again on a later version, so its files are garbage as soon as any version has its number.

use std::collections::BTreeSet;

use bytes::Bytes;
use sakia_archive::ArchiveError;
use sakia_store::Created;

use super::avro;
use super::manifest::{ADDED, DELETED, Entry, Manifest, Partition, entry_schema, list_schema, tally};
use super::metadata::{APPEND, KEEP_PROPERTY, Metadata, Properties, Snapshot};
use super::names::{Attempt, Name};
use super::position::Position;
use super::table::{COLUMNS, MISSED, Round, Table, summary_of};
use crate::columns::{Layout, TypedColumns};
use crate::exported::{Added, Missed};
use crate::target::{contended, json};

/// Of a full manifest.
const MANIFEST_FILES: usize = 128;
/// Of those that one merge reads. Their entries are in memory.
const OPENED_MAX: usize = 32;
const MISSED_PER_PARTITION_MAX: usize = 16;

/// A snapshot's files: the manifests that it keeps as they are, and the entries that it writes anew.
#[derive(Default)]
pub(super) struct Contents {
    pub kept: Vec<Manifest>,
    pub entries: Vec<Entry>,
}

pub(super) struct Change {
    pub attempt: Attempt,
    pub contents: Contents,
    pub added: Added,
    pub columns: TypedColumns,
    pub positions: Vec<Position>,
    pub missed: Vec<Missed>,
}

/// What the snapshots of one round share.
#[derive(Clone, Copy)]
pub(super) struct Stamp<'goal> {
    /// `None` while the round is unfinished.
    pub round: Option<Round>,
    pub cut: Option<&'goal str>,
    pub time_ms: i64,
}

/// A version whose files are all stored.
pub(super) struct Prepared {
    attempt: Attempt,
    added: Added,
    metadata: Metadata,
}

impl Table {
    /// Reads the manifests that are not full, and the newest with small files of these partitions. So manifests merge,
    /// and the work does not grow with the table.
    pub(super) async fn contents(&self, merged: &BTreeSet<Partition>) -> Result<Contents, ArchiveError> {
        let mut contents = Contents::default();
        let Some(head) = self.metadata.head() else { return Ok(contents) };
        for manifest in self.manifests(head).await?.into_iter().rev() {
            let has_room = contents.entries.len() < OPENED_MAX * MANIFEST_FILES;
            if manifest.files() < MANIFEST_FILES as u64 || has_room && manifest.may_hold_small(merged) {
                contents.entries.extend(self.entries(&manifest).await?);
            } else {
                contents.kept.push(manifest);
            }
        }
        contents.kept.reverse();
        Ok(contents)
    }

    /// Prepares a snapshot that adds the change's entries to the table's.
    pub(super) async fn append(&mut self, mut change: Change, stamp: Stamp<'_>) -> Result<Prepared, ArchiveError> {
        let Contents { kept, entries } = &mut change.contents;
        self.written.extend(entries.iter().map(Entry::partition));
        if let Some(head) = self.metadata.head().filter(|_| entries.is_empty()) {
            *kept = self.manifests(head).await?;
        } else {
            let mut before = self.contents(&BTreeSet::new()).await?;
            *kept = before.kept;
            entries.append(&mut before.entries);
        }
        self.prepare(change, stamp).await
    }

    pub(super) async fn prepare(&self, change: Change, stamp: Stamp<'_>) -> Result<Prepared, ArchiveError> {
        let Change { attempt, contents, added, columns, positions, missed } = change;
        let mut metadata = self.metadata.clone();
        metadata.set_schema(&Layout::new(self.target.formats, &columns));
        let missed: Vec<_> = self.missed.iter().chain(&missed).collect::<BTreeSet<_>>().into_iter().collect();
        let by_partition = missed.chunk_by(|one, next| one.partition == next.partition);
        let missed: Vec<_> =
            by_partition.flat_map(|it| it.rchunks(MISSED_PER_PARTITION_MAX).take(1).flatten()).collect();
        metadata.properties.extend([(COLUMNS.into(), json(&columns)?), (MISSED.into(), json(&missed)?)]);
        metadata.properties.extend(self.keep_snapshots.map(|keep| (KEEP_PROPERTY.into(), keep.to_string())));

        let mut summary = summary_of(&positions)?;
        summary.extend(counts(&contents));
        summary.extend(stamp.round.into_iter().flat_map(Round::summary));
        summary.extend(stamp.cut.map(|cut| ("sakia.cut".into(), cut.into())));
        let snapshot = Snapshot {
            snapshot_id: attempt.snapshot_id,
            parent_snapshot_id: metadata.head().map(|head| head.snapshot_id),
            sequence_number: attempt.version,
            timestamp_ms: stamp.time_ms.max(metadata.last_updated_ms + 1),
            manifest_list: self.write_manifests(&metadata, attempt, contents).await?,
            summary,
            schema_id: metadata.current_schema_id,
        };
        metadata.add(snapshot, stamp.round.is_some(), stamp.cut);
        Ok(Prepared { attempt, added, metadata })
    }

    /// Fails unless the table's newest version is then this one.
    pub(super) async fn commit(&mut self, Prepared { attempt, added, metadata }: Prepared) -> Result<(), ArchiveError> {
        let key = self.folder.version(attempt.version);
        let json = Bytes::from(json(&metadata)?);
        self.offered = Some((attempt, added));
        // The store's answer alone settles nothing (R3, R5).
        if self.target.create(&key, json.clone()).await? == Created::Stored && self.newest().await? == attempt.version {
            self.take_version(attempt.version, metadata, json)?;
        } else {
            self.load().await?;
        }
        if self.has_news || self.version() != attempt.version { Err(contended(&key)) } else { Ok(()) }
    }

    /// Gives the location of their list.
    async fn write_manifests(
        &self,
        metadata: &Metadata,
        attempt: Attempt,
        Contents { mut kept, mut entries }: Contents,
    ) -> Result<String, ArchiveError> {
        // What is likeliest to change comes last, in the one manifest that is not full.
        entries.sort_by_key(|entry| (entry.status == DELETED, entry.small().is_some(), entry.partition()));
        let schema = entry_schema(self.target.formats.partition_by);
        let header = [
            ("schema", json(&metadata.schemas.last())?),
            ("schema-id", metadata.current_schema_id.to_string()),
            ("partition-spec", metadata.partition_specs[0]["fields"].to_string()),
            ("partition-spec-id", "0".into()),
            ("format-version", "2".into()),
            ("content", "data".into()),
        ];
        for (number, entries) in (1..).zip(entries.chunks(MANIFEST_FILES)) {
            let small = entries.iter().find_map(Entry::small).and(Some(0));
            let key = self.folder.manifest(Name { attempt, number, small });
            let file = avro::write(&schema, &header, entries, attempt.snapshot_id)?;
            kept.push(Manifest::of(attempt, self.folder.uri(&key), file.len(), entries));
            self.target.put(&key, file).await?;
        }
        let header = [
            ("snapshot-id", attempt.snapshot_id.to_string()),
            ("sequence-number", attempt.version.to_string()),
            ("format-version", "2".into()),
        ];
        let key = self.folder.manifest(Name { attempt, number: 0, small: None });
        self.target.put(&key, avro::write(&list_schema(), &header, &kept, attempt.snapshot_id)?).await?;
        Ok(self.folder.uri(&key))
    }
}

/// The operation, and the figures from which engines plan.
fn counts(Contents { kept, entries }: &Contents) -> Properties {
    let [added, deleted] = [ADDED, DELETED].map(|status| tally(entries, status));
    let live = || entries.iter().filter(|entry| entry.status != DELETED);
    let records = live().map(|entry| entry.data_file.record_count).chain(kept.iter().map(Manifest::records));
    let counts = [
        ("added-data-files", added[0]),
        ("added-records", added[1]),
        ("added-files-size", added[2]),
        ("total-data-files", live().count() as u64 + kept.iter().map(Manifest::files).sum::<u64>()),
        ("total-records", records.sum()),
        ("total-delete-files", 0),
        ("total-position-deletes", 0),
        ("total-equality-deletes", 0),
    ];
    let removed = ["deleted-data-files", "deleted-records", "removed-files-size"].into_iter().zip(deleted);
    let counts = counts.into_iter().chain(removed.filter(|(_, count)| *count > 0));
    let operation = if deleted[0] > 0 { "replace" } else { APPEND };
    counts
        .map(|(name, count)| (name.into(), count.to_string()))
        .chain([("operation".into(), operation.into())])
        .collect()
}
