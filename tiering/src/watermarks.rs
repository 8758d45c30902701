//! What this broker knows of each scheduled partition's delivery watermark: the first batch that is not due. No I/O.
//!
//! A log's batches never change their offsets or timestamps, so what has been read once holds in every tier.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use parking_lot::Mutex;
use sakia_state::{Log, Now, Offset, OffsetRange, PartitionId, State};

const PRUNE_INTERVAL_MS: i64 = 60_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Watermark {
    /// Every batch below it is due.
    pub offset: Offset,
    /// `None` at the log's end.
    pub held_by: Option<HeldBy>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeldBy {
    /// A batch that is not due.
    Pending { timestamp_ms: i64 },
    /// An extent of which some batches may be due. Only reading it tells which.
    Unread,
}

/// How far one partition has been searched.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Progress {
    pub watermark: Offset,
    /// The batch at which the search stopped, and its timestamp.
    pub pending: Option<(OffsetRange, i64)>,
}

#[derive(Default)]
pub(crate) struct Watermarks(Mutex<Table>);

#[derive(Default)]
struct Table {
    partitions: BTreeMap<PartitionId, Progress>,
    pruned_ms: i64,
}

impl Watermarks {
    /// Goes as far as the extents and the last search allow.
    pub(crate) fn advance(&self, state: &State, partition: PartitionId, log: &Log, now: Now) -> Watermark {
        let mut table = self.0.lock();
        if now.cluster_ms.saturating_sub(table.pruned_ms) >= PRUNE_INTERVAL_MS {
            table.partitions.retain(|partition, _| state.is_scheduled(*partition));
            table.pruned_ms = now.cluster_ms;
        }
        let progress = table.partitions.entry(partition).or_default();
        let held_by = progress.advance(log, now);
        // Another reader may have had a newer state.
        Watermark { offset: progress.watermark.min(log.end()), held_by }
    }

    pub(crate) fn note(&self, partition: PartitionId, searched: Progress) {
        let mut table = self.0.lock();
        let progress = table.partitions.entry(partition).or_default();
        if searched.watermark >= progress.watermark {
            *progress = searched;
        }
    }
}

impl Progress {
    fn advance(&mut self, log: &Log, now: Now) -> Option<HeldBy> {
        loop {
            let extent;
            (self.watermark, extent) = log.pass_due_extents(self.watermark, now);
            let extent = extent?;
            if extent.offsets.end - extent.offsets.base == 1 && !extent.is_remote() {
                return Some(HeldBy::Pending { timestamp_ms: extent.max_timestamp });
            }
            // The batch may have been compacted away, while the topic was not scheduled.
            let Some((batch, timestamp_ms)) = self.pending.filter(|(_, it)| *it <= extent.max_timestamp) else {
                return Some(HeldBy::Unread);
            };
            match now.advance(self.watermark, batch, timestamp_ms) {
                ControlFlow::Continue(watermark) => *self = Progress { watermark, pending: None },
                ControlFlow::Break(_) => return Some(HeldBy::Pending { timestamp_ms }),
            }
        }
    }
}
