//! How far the export of one topic has come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sakia_archive::{ArchiveError, Progress};
use sakia_state::{Log, Offset, PartitionId, State, Topic, TopicId};
use sakia_tiering::WatermarkSearch;

use crate::footer::{Footer, Missed};

/// What this run has added of one topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Added {
    pub files: u64,
    pub records: u64,
    /// Those that are not of their format, and so are in `key_raw` or `value_raw`.
    pub invalid_keys: u64,
    pub invalid_values: u64,
}

#[derive(Debug)]
pub struct Exported {
    pub name: Arc<str>,
    pub added: Added,
    /// In this run or any other.
    pub missed: BTreeSet<Missed>,
    /// The offsets that wait for a transaction to end, or on a scheduled topic for a batch to be due.
    pub unstable_offsets: u64,
    pub(crate) id: TopicId,
    /// Where each partition's next file starts, if not at 0.
    pub(crate) next: BTreeMap<i32, Offset>,
    /// By partition, so that a round reads nothing while the same batch is pending.
    pub(crate) watermarks: BTreeMap<i32, WatermarkSearch>,
}

impl Exported {
    pub(crate) fn next(&self, partition: i32) -> Offset {
        self.next.get(&partition).copied().unwrap_or_default()
    }

    pub(crate) fn topic<'state>(&self, state: &'state State) -> Result<&'state Topic, ArchiveError> {
        state.topic(self.id).ok_or_else(|| self.deleted())
    }

    pub(crate) fn log<'state>(&self, state: &'state State, index: i32) -> Result<&'state Log, ArchiveError> {
        state.log(PartitionId { topic: self.id, index }).ok_or_else(|| self.deleted())
    }

    fn deleted(&self) -> ArchiveError {
        ArchiveError::Refused(format!(
            "the topic {} has been deleted, and its last records may not have been exported; `sakia restore --at` \
             brings it back while the history lasts",
            self.name
        ))
    }

    /// Moves past a file that is in the target, whoever wrote it.
    pub(crate) fn take(&mut self, partition: i32, footer: &Footer, writer: &str, progress: &dyn Progress) {
        self.next.insert(partition, Offset(footer.end_offset));
        if footer.writer == writer {
            self.added.files += 1;
            self.added.records += footer.records;
            self.added.invalid_keys += footer.invalid_keys;
            self.added.invalid_values += footer.invalid_values;
        }
        if let Some(missed) = footer.missed(partition)
            && self.missed.insert(missed)
        {
            progress.warn(&format!(
                "offsets {} to {} of partition {partition} of {} were removed, by retention or on request, before \
                 they were exported",
                missed.first_offset,
                missed.end_offset - 1,
                self.name
            ));
        }
    }
}
