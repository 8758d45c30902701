//! One topic of an export, and what is reported of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::sync::Arc;

use sakia_archive::{ArchiveError, Progress};
use sakia_state::{Log, Now, Offset, PartitionId, State, Topic, TopicId};
use sakia_tiering::{WatermarkSearch, retention_used};
use serde::{Deserialize, Serialize};

use crate::cut::Bounds;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Added {
    pub files: u64,
    pub records: u64,
    /// Those whose bytes are in `key_raw` or `value_raw`.
    pub invalid_keys: u64,
    pub invalid_values: u64,
}

/// Offsets that left the log before they were exported. A stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Missed {
    pub partition: i32,
    pub first_offset: i64,
    pub end_offset: i64,
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub name: Arc<str>,
    /// By this run.
    pub added: Added,
    /// In this run or any other.
    pub missed: BTreeSet<Missed>,
    /// The offsets that wait for a transaction to end, or on a scheduled topic for a batch to be due.
    pub unstable_offsets: u64,
    /// What the newest round found waiting, and how much of the topic's retention the oldest of it had used.
    pub lag_offsets: u64,
    pub retention_used: f64,
    /// Of an Iceberg table: the newest metadata file, and the journal entry that its current snapshot names.
    pub metadata: Option<String>,
    pub entry: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Exported {
    pub report: Report,
    pub id: TopicId,
    pub bounds: Option<Bounds>,
    /// By partition, so that a round reads nothing while the same batch is pending.
    pub watermarks: BTreeMap<i32, WatermarkSearch>,
}

impl AddAssign for Added {
    fn add_assign(&mut self, more: Added) {
        self.files += more.files;
        self.records += more.records;
        self.invalid_keys += more.invalid_keys;
        self.invalid_values += more.invalid_values;
    }
}

impl Missed {
    pub(crate) fn between(partition: i32, first_offset: i64, end_offset: i64) -> Option<Missed> {
        (first_offset < end_offset).then_some(Missed { partition, first_offset, end_offset })
    }
}

impl Exported {
    pub(crate) fn partition(&self, index: i32) -> PartitionId {
        PartitionId { topic: self.id, index }
    }

    pub(crate) fn topic<'state>(&self, state: &'state State) -> Result<&'state Topic, ArchiveError> {
        state.topic(self.id).ok_or_else(|| self.deleted())
    }

    pub(crate) fn log<'state>(&self, state: &'state State, index: i32) -> Result<&'state Log, ArchiveError> {
        state.log(self.partition(index)).ok_or_else(|| self.deleted())
    }

    fn deleted(&self) -> ArchiveError {
        ArchiveError::Refused(format!(
            "the topic {} has been deleted, and its last records may not have been exported; `sakia restore --at` \
             brings it back while the history lasts",
            self.report.name
        ))
    }

    /// For a target that has records which the log does not.
    pub(crate) fn ahead_of(&self, log: &Log, index: i32, Offset(exported): Offset) -> ArchiveError {
        ArchiveError::Refused(format!(
            "partition {index} of {} ends at offset {}, but has been exported up to {exported}, so the store is an \
             older copy or has lost the end of its journal; check --store, or choose another --into",
            self.report.name,
            log.end()
        ))
    }

    pub(crate) fn miss(&mut self, missed: Missed, progress: &dyn Progress) {
        if self.report.missed.insert(missed) {
            progress.warn(&format!(
                "offsets {} to {} of partition {} of {} were removed, by retention or on request, before they were \
                 exported",
                missed.first_offset,
                missed.end_offset - 1,
                missed.partition,
                self.report.name
            ));
        }
    }

    /// `oldest` gives a partition's first offset that is not exported.
    pub(crate) fn measure(&mut self, state: &State, now: Now, oldest: impl Fn(i32) -> Offset) {
        let Some(topic) = state.topic(self.id) else { return };
        self.report.lag_offsets = 0;
        self.report.retention_used = 0.0;
        for index in 0..topic.partitions {
            let Some(log) = state.log(self.partition(index)) else { continue };
            let oldest = oldest(index).clamp(log.start(), log.end());
            self.report.lag_offsets += log.end().abs_diff(oldest);
            let used = retention_used(log, oldest, &topic.settings, now);
            self.report.retention_used = self.report.retention_used.max(used);
        }
    }
}
