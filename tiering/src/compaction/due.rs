//! Which logs are worth a pass, and how far it may go. No I/O.

use std::time::Duration;

use sakia_state::{Extent, Log, Now, Offset, OffsetRange, PartitionId, State};

use crate::jobs::JobLimits;

/// A log with little to gain is compacted once it has had no write for this many intervals for each segment's worth
/// that it holds, so a trickle of writes cannot have a large log read over and over.
const QUIET_INTERVALS: u64 = 3;

#[derive(Debug, Clone, Copy)]
pub(super) struct Due {
    pub partition: PartitionId,
    /// The offsets whose keys no pass has seen. It may be empty, when only a horizon has come.
    pub dirty: OffsetRange,
    pub dirty_bytes: u64,
}

/// A pass neither changes the records from `tail_base` on, nor learns their keys.
pub(super) fn due(
    state: &State,
    partition: PartitionId,
    log: &Log,
    tail_base: Offset,
    now: Now,
    interval: Duration,
    limits: &JobLimits,
) -> Option<Due> {
    let settings = state.topic_of(partition).map(|topic| topic.settings).filter(|settings| settings.compact)?;
    // Its pages are from before it was compacted, and are being paged in.
    if state.keeps_all(partition.topic, now.cluster_ms) || log.has_pages() {
        return None;
    }
    // A pass would give tombstones a horizon by a time that may be wrong.
    if now.disputed_ms.is_some() {
        return None;
    }
    let done = state.compacted(partition);
    let base = Offset(done.clean_end).max(log.start());
    let age_ms = |committed_ms: i64| now.cluster_ms.saturating_sub(committed_ms);
    let lag_ms = settings.min_compaction_lag_ms;
    let doubting = state.doubting(now, lag_ms, &settings);
    let too_young = |extent: &Extent| {
        lag_ms > 0
            && now.wall_ms.saturating_sub(doubting.dated_ms(extent.max_timestamp, extent.committed_ms, lag_ms)) < lag_ms
    };
    let compactable_end = tail_base.min(log.last_stable_offset());
    let young = log.extents_in(OffsetRange { base, end: compactable_end }).find(|extent| too_young(extent));
    let dirty = OffsetRange { base, end: young.map_or(compactable_end, |extent| extent.offsets.base).max(base) };
    let reached_ms = state.proven_wall_ms(now, settings.delete_retention_ms);
    let horizon_has_come = done.horizon_ms.is_some_and(|horizon| horizon <= reached_ms);
    if dirty.base == dirty.end {
        return horizon_has_come.then_some(Due { partition, dirty, dirty_bytes: 0 });
    }

    let bytes_in = |base| {
        let offsets = OffsetRange { base, end: dirty.end };
        let bytes_of = |extent: &Extent| {
            let wanted = extent.offsets.end.min(dirty.end) - extent.offsets.base.max(base);
            (extent.stored_bytes() as f64 * wanted as f64 / (extent.offsets.end - extent.offsets.base) as f64) as u64
        };
        log.extents_in(offsets).map(|extent| bytes_of(extent)).sum::<u64>()
    };
    let dirty_bytes = bytes_in(base);
    let all_bytes = bytes_in(log.start());
    let oldest_ms = log.extents_from(base).next()?.first_committed_ms();
    let quiet_ms = interval.as_millis() * u128::from(QUIET_INTERVALS * (1 + all_bytes / limits.segment_bytes));
    let worthwhile = dirty_bytes as f64 >= all_bytes as f64 * settings.min_cleanable_dirty_ratio
        || age_ms(oldest_ms) >= settings.max_compaction_lag_ms
        || u128::try_from(age_ms(log.extents().last()?.committed_ms)).is_ok_and(|idle_ms| idle_ms >= quiet_ms);
    (worthwhile || horizon_has_come).then_some(Due { partition, dirty, dirty_bytes })
}
