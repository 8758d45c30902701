//! What this broker knows of each scheduled partition's delivery watermark: the first batch that is not due. No I/O.
//!
//! A log's batches never change their offsets or timestamps, so what has been read once holds in every tier.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use sakia_records::Header;
use sakia_state::{Log, Now, Offset, OffsetRange, PartitionId, State};

use crate::segment::offsets_of;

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

/// How far the search for one log's watermark has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WatermarkSearch {
    offset: Offset,
    /// The batch at which it has stopped, and its timestamp.
    pending: Option<(OffsetRange, i64)>,
}

#[derive(Default)]
pub(crate) struct Watermarks(Mutex<Table>);

#[derive(Default)]
struct Table {
    partitions: BTreeMap<PartitionId, WatermarkSearch>,
    pruned_ms: i64,
}

impl Watermarks {
    pub(crate) fn advance(&self, state: &State, partition: PartitionId, log: &Log, now: Now) -> Watermark {
        let mut table = self.0.lock();
        if now.cluster_ms.saturating_sub(table.pruned_ms) >= PRUNE_INTERVAL_MS {
            table.partitions.retain(|partition, _| state.is_scheduled(*partition));
            table.pruned_ms = now.cluster_ms;
        }
        table.partitions.entry(partition).or_default().advance(log, now)
    }

    pub(crate) fn note(&self, partition: PartitionId, searched: WatermarkSearch) {
        let mut table = self.0.lock();
        let search = table.partitions.entry(partition).or_default();
        if searched.offset >= search.offset {
            *search = searched;
        }
    }
}

impl WatermarkSearch {
    /// One that takes everything below `offset` for due.
    pub fn at(offset: Offset) -> Self {
        WatermarkSearch { offset, pending: None }
    }

    /// Goes on as far as it can without reading.
    pub fn advance(&mut self, log: &Log, now: Now) -> Watermark {
        let held_by = self.pass_due(log, now);
        // An earlier call may have had a newer state.
        Watermark { offset: self.offset.min(log.end()), held_by }
    }

    fn pass_due(&mut self, log: &Log, now: Now) -> Option<HeldBy> {
        loop {
            let extent;
            (self.offset, extent) = log.pass_due_extents(self.offset, now);
            let extent = extent?;
            if extent.offsets.end - extent.offsets.base == 1 && !extent.is_remote() {
                return Some(HeldBy::Pending { timestamp_ms: extent.max_timestamp });
            }
            // The batch may have been compacted away, while the topic was not scheduled.
            let Some((batch, timestamp_ms)) = self.pending.filter(|(_, it)| *it <= extent.max_timestamp) else {
                return Some(HeldBy::Unread);
            };
            if !self.pass(batch, timestamp_ms, now) {
                return Some(HeldBy::Pending { timestamp_ms });
            }
        }
    }

    /// Takes the log's next batch, and says whether the search goes on after it.
    pub fn take(&mut self, header: &Header, now: Now) -> bool {
        self.pass(offsets_of(header), if header.is_control() { i64::MIN } else { header.max_timestamp }, now)
    }

    fn pass(&mut self, batch: OffsetRange, timestamp_ms: i64, now: Now) -> bool {
        let passed = now.advance(self.offset, batch, timestamp_ms);
        self.offset = passed.unwrap_or(self.offset);
        self.pending = passed.is_none().then_some((batch, timestamp_ms));
        passed.is_some()
    }
}
