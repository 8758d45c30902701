//! How far the export of one topic has come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sakia_archive::{ArchiveError, Progress};
use sakia_state::{Log, Offset, PartitionId, State, Topic, TopicId};
use sakia_tiering::WatermarkSearch;

use crate::cut::Bounds;
use crate::footer::{Chain, Deferred, Footer, Missed};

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
    pub(crate) bounds: Option<Bounds>,
    /// Where each chain's next file starts, if not at 0.
    pub(crate) next: BTreeMap<Chain, Offset>,
    /// By partition, so that a round reads nothing while the same batch is pending.
    pub(crate) watermarks: BTreeMap<i32, WatermarkSearch>,
}

impl Exported {
    pub(crate) fn next(&self, chain: Chain) -> Offset {
        self.next.get(&chain).copied().unwrap_or_default()
    }

    /// The partition's chains of deferred records, each with the offset at which its next file starts.
    fn deferred(&self, partition: i32) -> impl Iterator<Item = (Deferred, Offset)> {
        let chains = self.next.range(Chain::main(partition)..Chain::main(partition + 1));
        chains.filter_map(|(chain, next)| Some((chain.deferred?, *next)))
    }

    /// A chain of the partition that lacks committed records below `end`, and how far it is to go.
    pub(crate) fn unfinished(&self, partition: i32, end: Offset) -> Option<(Chain, Offset)> {
        let is_open = |it: &Deferred| {
            let bounds = self.bounds.as_ref();
            bounds.is_some_and(|bounds| bounds.was_open(partition, it.producer_id, Offset(it.end_offset)))
        };
        let ended = self.deferred(partition).map(|(deferred, _)| deferred).filter(|deferred| !is_open(deferred));
        let ended = ended.map(|it| (Chain { partition, deferred: Some(it) }, end.min(Offset(it.end_offset))));
        ended.chain([(Chain::main(partition), end)]).find(|(chain, end)| self.next(*chain) < *end)
    }

    /// Whether the target has gone past the cut's end, or through a transaction that was open at it.
    pub(crate) fn is_beyond(&self, bounds: &Bounds, partition: i32, log: &Log) -> bool {
        let next = self.next(Chain::main(partition));
        let is_deferred = |producer_id, first| {
            self.deferred(partition).any(|(deferred, next)| {
                deferred.producer_id == producer_id && next == first && next.0 < deferred.end_offset
            })
        };
        let mut passed = bounds.open_in(partition).filter(|(_, first)| (log.start()..next).contains(first));
        next > bounds.end(partition) || passed.any(|(producer_id, first)| !is_deferred(producer_id, first))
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
    pub(crate) fn take(&mut self, chain: Chain, footer: &Footer, writer: &str, progress: &dyn Progress) {
        let partition = chain.partition;
        self.next.insert(chain, Offset(footer.end_offset));
        for (deferred, start) in footer.deferred_chains(partition) {
            self.next.entry(deferred).or_insert(Offset(start));
        }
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
