//! Scheduled delivery: on a topic with `delivery.mode=scheduled`, a batch's newest timestamp says when it is visible.

use crate::OffsetRange;

/// How far a broker's idea of the cluster's time may be ahead. A batch waits this much longer, so that it is never early.
pub const DELIVERY_MARGIN_MS: i64 = 250;

/// Whether a batch with this newest timestamp is due at this wall time of the cluster.
pub fn scheduled_delivery_visible(timestamp_ms: i64, wall_ms: i64) -> bool {
    match timestamp_ms.checked_add(DELIVERY_MARGIN_MS) {
        Some(due_ms) => due_ms <= wall_ms,
        None => false,
    }
}

/// Adjacent batches: one, those of an extent, or those that a share group has passed over because they are not due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeliveryRange {
    pub offsets: OffsetRange,
    /// No record in them is newer.
    pub timestamp_ms: i64,
}

/// Moves the delivery watermark over a log's next batches, unless it must stop before them. It never falls.
///
/// The caller ensures that the log has no batch between `watermark` and `next`, and goes no further after a stop.
pub fn delivery_watermark_advance(watermark: i64, next: DeliveryRange, wall_ms: i64) -> Option<i64> {
    if next.offsets.end <= watermark {
        Some(watermark)
    } else if scheduled_delivery_visible(next.timestamp_ms, wall_ms) {
        Some(next.offsets.end)
    } else {
        None
    }
}

/// Joins two ranges that abut, if their timestamps lie in the same 256 ms. So steady traffic makes four ranges a second,
/// and a record waits for the others of its range by less than that, however many joins are made.
pub fn coalesce_delivery_range(first: DeliveryRange, next: DeliveryRange) -> Option<DeliveryRange> {
    if first.offsets.end != next.offsets.base || first.timestamp_ms >> 8 != next.timestamp_ms >> 8 {
        return None;
    }
    Some(DeliveryRange {
        offsets: OffsetRange { base: first.offsets.base, end: next.offsets.end },
        timestamp_ms: first.timestamp_ms.max(next.timestamp_ms),
    })
}
