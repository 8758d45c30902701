//! One table in the target: finding its newest version, and reading what that refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use sakia_archive::ArchiveError;
use sakia_store::{Part, Scope};
use sakia_wal::Host;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::avro;
use super::manifest::{DELETED, EXISTING, Entry, Manifest, Partition, entry_schema, list_schema};
use super::metadata::{Metadata, Properties, Snapshot, property};
use super::names::{Attempt, Folder, Name};
use super::position::Position;
use crate::columns::TypedColumns;
use crate::exported::{Added, Missed};
use crate::request::Request;
use crate::target::{Target, contended, json, parse};

/// In a snapshot's summary.
const ENTRY: &str = "sakia.entry";
const ROUND: &str = "sakia.round";
const OFFSETS: &str = "sakia.offsets";
const DEFERRED: &str = "sakia.deferred";
/// Among a table's properties.
pub(super) const COLUMNS: &str = "sakia.columns";
pub(super) const MISSED: &str = "sakia.missed";

static EMPTY: Position = Position { end: 0, deferred: BTreeMap::new() };

/// What the snapshots of a whole round say of it. Records can come due between two rounds of one entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Round {
    pub entry: u64,
    /// Later than that of any earlier round of its tables.
    pub time_ms: i64,
}

pub(super) struct Table {
    pub target: Arc<Target>,
    pub folder: Folder,
    pub keep_snapshots: Option<u32>,
    pub metadata: Metadata,
    /// The newest version as it is stored, and what it says in properties.
    pub json: Bytes,
    pub positions: Vec<Position>,
    pub columns: TypedColumns,
    pub missed: BTreeSet<Missed>,
    /// A version whose create has been sent, and what it adds. It may land late (R3).
    pub offered: Option<(Attempt, Added)>,
    /// What this run has added and not yet reported.
    pub added: Added,
    /// Another export has added a version since this was last cleared.
    pub has_news: bool,
    /// The partitions that have got files since the last merge.
    pub written: BTreeSet<Partition>,
    /// The version at which to sweep again.
    pub sweep_due: i64,
}

impl Round {
    pub(super) fn summary(self) -> [(String, String); 2] {
        [(ENTRY.into(), self.entry.to_string()), (ROUND.into(), self.time_ms.to_string())]
    }

    /// `None` for a snapshot of an unfinished round.
    pub(super) fn of(Snapshot { summary, .. }: &Snapshot) -> Option<Round> {
        Some(Round { entry: summary.get(ENTRY)?.parse().ok()?, time_ms: summary.get(ROUND)?.parse().ok()? })
    }
}

/// Positions as a snapshot's summary has them.
pub(super) fn summary_of(positions: &[Position]) -> Result<Properties, ArchiveError> {
    let ends: Vec<_> = positions.iter().map(|it| it.end).collect();
    let deferred = positions.iter().map(|it| &it.deferred).enumerate().filter(|(_, it)| !it.is_empty());
    let deferred: BTreeMap<_, _> = deferred.collect();
    let deferred = (!deferred.is_empty()).then_some((DEFERRED.into(), json(&deferred)?));
    Ok(deferred.into_iter().chain([(OFFSETS.into(), json(&ends)?)]).collect())
}

fn positions_in(summary: &Properties) -> Option<Vec<Position>> {
    let ends: Vec<i64> = serde_json::from_str(summary.get(OFFSETS)?).ok()?;
    let mut deferred: BTreeMap<usize, _> = property(summary, DEFERRED)?;
    let position = |(index, end)| Position { end, deferred: deferred.remove(&index).unwrap_or_default() };
    Some(ends.into_iter().enumerate().map(position).collect())
}

impl Table {
    /// It has no version until it is loaded.
    pub(super) fn new(target: &Arc<Target>, topic: &str, request: &Request, host: &dyn Host) -> Table {
        let folder = Folder::new(&request.location, topic);
        Table {
            target: Arc::clone(target),
            metadata: Metadata::new(host.random_u128(), folder.uri(&folder.key), target.formats.partition_by),
            folder,
            keep_snapshots: request.keep_snapshots,
            json: Bytes::new(),
            positions: Vec::new(),
            columns: TypedColumns::default(),
            missed: BTreeSet::new(),
            offered: None,
            added: Added::default(),
            has_news: false,
            written: BTreeSet::new(),
            sweep_due: 0,
        }
    }

    pub(super) fn version(&self) -> i64 {
        self.metadata.last_sequence_number
    }

    pub(super) fn metadata_uri(&self) -> String {
        self.folder.uri(&self.folder.version(self.version()))
    }

    pub(super) fn position(&self, index: i32) -> &Position {
        self.positions.get(index as usize).unwrap_or(&EMPTY)
    }

    /// That of its current snapshot.
    pub(super) fn round(&self) -> Option<Round> {
        Round::of(self.metadata.current()?)
    }

    /// Whether it has a round, and no part of the next.
    pub(super) fn is_whole(&self) -> bool {
        self.metadata.head().and_then(Round::of).is_some()
    }

    pub(super) fn attempt(&self, host: &dyn Host) -> Attempt {
        Attempt { version: self.version() + 1, snapshot_id: (host.random() >> 1).cast_signed() }
    }

    /// Only a listing finds the newest version: an absent one may have been swept, and a present one may have been
    /// created again since by a slow export.
    pub(super) async fn newest(&self) -> Result<i64, ArchiveError> {
        let keys = self.target.list(Scope { prefix: self.folder.versions(), after: String::new() });
        let newest = keys.try_fold(0, async |newest, key| Ok(self.folder.version_of(&key).unwrap_or(0).max(newest)));
        Ok(newest.await?)
    }

    pub(super) async fn load(&mut self) -> Result<(), ArchiveError> {
        let newest = self.newest().await?;
        if newest == self.version() {
            return Ok(());
        }
        let key = self.folder.version(newest.max(self.version()));
        if newest < self.version() {
            return Err(needed(&key, "missing"));
        }
        let json = self.target.get(&key, Part::Whole).await?.ok_or_else(|| contended(&key))?;
        self.take_version(newest, parse(&key, &json)?, json)
    }

    pub(super) fn take_version(&mut self, newest: i64, metadata: Metadata, json: Bytes) -> Result<(), ArchiveError> {
        let key = self.folder.version(newest);
        if metadata.location != self.metadata.location {
            return Err(ArchiveError::Refused(format!(
                "the table was written at {:?} and names its files by that, but is now at {}; put it back, or choose \
                 another --into",
                metadata.location, self.metadata.location
            )));
        }
        let head = metadata.head().filter(|it| it.sequence_number == newest && metadata.last_sequence_number == newest);
        let ours = || {
            let properties = &metadata.properties;
            Some((positions_in(&head?.summary)?, property(properties, COLUMNS)?, property(properties, MISSED)?))
        };
        (self.positions, self.columns, self.missed) = ours().ok_or_else(|| {
            ArchiveError::Refused(format!(
                "{key} in the target is another program's, and only an export may write to the table; remove that \
                 file, or choose another --into"
            ))
        })?;
        let landed = self.offered.take().filter(|(attempt, _)| metadata.snapshot(attempt.snapshot_id).is_some());
        self.has_news |= landed.is_none_or(|(attempt, _)| attempt.version != newest);
        self.added += landed.map(|(_, added)| added).unwrap_or_default();
        self.metadata = metadata;
        self.json = json;
        Ok(())
    }

    pub(super) async fn read(&self, uri: &str) -> Result<Bytes, ArchiveError> {
        let key = self.folder.key_of(uri);
        self.target.get(key, Part::Whole).await?.ok_or_else(|| needed(key, "missing"))
    }

    pub(super) fn damaged(&self, uri: &str) -> ArchiveError {
        needed(self.folder.key_of(uri), "damaged")
    }

    async fn read_avro<T: DeserializeOwned>(&self, uri: &str, schema: &Value) -> Result<Vec<T>, ArchiveError> {
        let file = self.read(uri).await?;
        let records = Name::parse(uri).and_then(|name| avro::read(schema, &file, name.attempt.snapshot_id));
        records.ok_or_else(|| self.damaged(uri))
    }

    pub(super) async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<Manifest>, ArchiveError> {
        self.read_avro(&snapshot.manifest_list, &list_schema()).await
    }

    /// The files that a manifest keeps in the table.
    pub(super) async fn entries(
        &self,
        manifest: &Manifest,
    ) -> Result<impl Iterator<Item = Entry> + use<>, ArchiveError> {
        let schema = entry_schema(self.target.formats.partition_by);
        let entries: Vec<Entry> = self.read_avro(&manifest.manifest_path, &schema).await?;
        Ok(entries.into_iter().filter(|entry| entry.status != DELETED).map(|entry| Entry { status: EXISTING, ..entry }))
    }
}

fn needed(key: &str, fault: &str) -> ArchiveError {
    ArchiveError::Refused(format!(
        "{key} in the target is {fault}, and its table needs it; put it back as it was, or choose another --into"
    ))
}
