//! The data files of one attempt: one draft for each partition, within a bound on them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_archive::{Archive, ArchiveError};

use super::manifest::{Entry, Partition};
use super::names::{Attempt, Name};
use super::table::Table;
use crate::columns::{Layout, Rows};
use crate::exported::Added;
use crate::parquet::{Draft, FILE_BYTES};
use crate::uploads::Uploads;

const DRAFTS_BYTES_MAX: usize = 48 << 20;
/// A smaller file is merged with others.
const SMALL_BYTES: usize = FILE_BYTES / 2;

pub(super) struct Writer<'job> {
    archive: &'job Archive,
    table: &'job Table,
    pub attempt: Attempt,
    drafts: BTreeMap<Partition, Draft>,
    drafts_bytes: usize,
    uploads: Uploads<()>,
    sent: u32,
    pub entries: Vec<Entry>,
    pub added: Added,
}

impl<'job> Writer<'job> {
    pub(super) fn new(archive: &'job Archive, table: &'job Table) -> Self {
        Writer {
            archive,
            table,
            attempt: table.attempt(&**archive.host()),
            drafts: BTreeMap::new(),
            drafts_bytes: 0,
            uploads: Uploads::new(),
            sent: 0,
            entries: Vec::new(),
            added: Added::default(),
        }
    }

    /// [`Writer::settle`] must follow each addition to them.
    pub(super) fn rows(&mut self, partition: Partition, layout: impl FnOnce() -> Arc<Layout>) -> &mut Rows {
        let new = || {
            let draft = Draft::new(layout(), self.table.target.compression);
            self.drafts_bytes += draft.memory_bytes();
            draft
        };
        &mut self.drafts.entry(partition).or_insert_with(new).rows
    }

    /// Those that are open too.
    pub(super) fn files(&self) -> usize {
        self.entries.len() + self.drafts.len()
    }

    /// Forgets all files but the first so many. A sweep finds those that were sent.
    pub(super) fn keep_only(&mut self, files: usize) {
        self.entries.truncate(files);
        self.drafts.clear();
        self.drafts_bytes = 0;
    }

    /// Takes in what was added to a partition's rows, and sends what is full.
    pub(super) async fn settle(&mut self, partition: Partition, is_outsize: bool) -> Result<(), ArchiveError> {
        let Some(draft) = self.drafts.get_mut(&partition) else { return Ok(()) };
        self.drafts_bytes -= draft.memory_bytes();
        draft.take_rows(is_outsize)?;
        self.drafts_bytes += draft.memory_bytes();
        if draft.is_full() {
            self.send(partition).await?;
        }
        while self.drafts_bytes > DRAFTS_BYTES_MAX
            && let Some((&largest, _)) = self.drafts.iter().max_by_key(|(_, draft)| draft.memory_bytes())
        {
            self.send(largest).await?;
        }
        Ok(())
    }

    /// Ends every file, and waits until they are stored.
    pub(super) async fn flush(&mut self) -> Result<(), ArchiveError> {
        while let Some(&partition) = self.drafts.keys().next() {
            self.send(partition).await?;
        }
        while self.uploads.oldest().await?.is_some() {}
        Ok(())
    }

    /// Ends the file of a partition.
    pub(super) async fn send(&mut self, partition: Partition) -> Result<(), ArchiveError> {
        let Some(draft) = self.drafts.remove(&partition) else { return Ok(()) };
        self.drafts_bytes -= draft.memory_bytes();
        if draft.is_empty() {
            return Ok(());
        }
        let Table { target, folder, .. } = self.table;
        let added = draft.rows.added;
        let small = (!draft.is_full()).then_some(draft.rows.layout.last_id);
        let file = draft.finish(None)?;
        let size = file.bytes.len();
        self.sent += 1;
        let small = small.filter(|_| size < SMALL_BYTES);
        let key = folder.data(Name { attempt: self.attempt, number: self.sent, small });
        let at = (target.formats.partition_by, partition);
        self.entries.push(Entry::added(self.attempt, folder.uri(&key), at, added.records, &file));
        self.added += added;
        while !self.uploads.has_room(size) {
            self.uploads.oldest().await?;
        }
        let target = Arc::clone(target);
        self.uploads.start(self.archive, size, async move { target.put(&key, file.bytes).await });
        Ok(())
    }
}
