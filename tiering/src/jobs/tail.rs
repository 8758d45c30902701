//! The newest records of a compacted log, which compaction leaves alone as Kafka leaves its active segment. No I/O.
//!
//! The tail is what retention would keep of the remote tier, with `segment.bytes` and `segment.ms` for its limits. Its
//! age goes by commits, in the cluster's time, so no producer's timestamp and no wrong clock shortens it (R14).

use sakia_kernels::retention::{Aged, remote_retention_prefix};
use sakia_state::{Extent, Log, Offset, OffsetRange, TopicSettings};

use crate::segment::Index;

/// A section leaves the tail one part in this many before `max.compaction.lag.ms`. So the pass that one section forces
/// also takes those that would soon force another.
const PARTS_OF_LAG: i64 = 8;

/// The section in which a log's tail begins.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tail<'log> {
    pub first: &'log Extent,
    /// How many of that section's bytes lie before the newest `segment.bytes`.
    pub excess_bytes: u64,
}

impl<'log> Tail<'log> {
    /// `None` if no section is in the tail.
    pub(crate) fn of(log: &'log Log, settings: &TopicSettings, cluster_ms: i64) -> Option<Self> {
        let bytes = |extent: &Extent| extent.section().map_or(0, |section| section.batches_length);
        let tiered = || log.extents_in(OffsetRange { base: log.start(), end: log.tiered_end() });
        let all_bytes: u64 = tiered().map(|extent| bytes(extent)).sum();
        let lag_ms = settings.max_compaction_lag_ms - settings.max_compaction_lag_ms / PARTS_OF_LAG;
        let extents = log.extents();
        let aged = |at: usize| {
            let extent = &extents[at];
            let is_overdue = cluster_ms.saturating_sub(extent.first_committed_ms()) >= lag_ms;
            Aged { newest_ms: if is_overdue { i64::MIN } else { extent.committed_ms }, bytes: bytes(extent) }
        };
        let sections = tiered().count();
        let cutoff_ms = cluster_ms.saturating_sub(settings.segment_ms);
        let excess_bytes = all_bytes.saturating_sub(settings.segment_bytes.cast_unsigned());
        let (before, excess_bytes) = remote_retention_prefix(sections, aged, cutoff_ms, excess_bytes);
        (before < sections).then(|| Tail { first: &extents[before], excess_bytes })
    }

    /// Where it begins, to the block, by the `index` of its first section.
    pub(crate) fn base_by(&self, index: &Index) -> Offset {
        let before = index.blocks().iter().take_while(|block| block.end_position <= self.excess_bytes);
        before.last().map_or(self.first.offsets.base, |block| Offset(block.end_offset))
    }
}
