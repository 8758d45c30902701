//! One moment. Entries, and all times in the state, are in the cluster's time, which only a monotonic clock advances.
//! Records' timestamps are wall time.

use sakia_kernels::clock::{DateFacts, record_date};
use sakia_kernels::delivery::{
    DELIVERY_MARGIN_MS, DeliveryRange, delivery_watermark_advance, scheduled_delivery_visible,
};

use crate::{Offset, OffsetRange};

/// Two clocks agree if they are this close.
pub const CLOCK_TOLERANCE_MS: i64 = 5000;

/// One moment, as the cluster knows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Now {
    /// To compare with the times in the state.
    pub cluster_ms: i64,
    /// To compare with records' timestamps.
    pub wall_ms: i64,
    /// How far `wall_ms` has moved on the word of one clock alone. That time ages nothing.
    pub unproven_ms: i64,
    /// What this host's clock says, if it disagrees and no witness tells which of the two is right.
    pub disputed_ms: Option<i64>,
}

impl Now {
    /// A moment on which all clocks agree.
    pub fn at(time_ms: i64) -> Now {
        Now { cluster_ms: time_ms, wall_ms: time_ms, ..Now::default() }
    }

    pub fn offset_ms(self) -> i64 {
        self.wall_ms.saturating_sub(self.cluster_ms)
    }

    /// The wall time that is as far from now as a time of the cluster is.
    pub fn to_wall_ms(self, cluster_ms: i64) -> i64 {
        cluster_ms.saturating_add(self.offset_ms())
    }

    /// Whether a batch of a scheduled topic with this newest timestamp is visible.
    pub fn is_due(self, timestamp_ms: i64) -> bool {
        scheduled_delivery_visible(timestamp_ms, self.wall_ms)
    }

    /// How long it is until then, or 0.
    pub fn due_in_ms(self, timestamp_ms: i64) -> u64 {
        timestamp_ms.saturating_add(DELIVERY_MARGIN_MS).saturating_sub(self.wall_ms).max(0).unsigned_abs()
    }

    /// The lowest timestamp that is not due.
    pub fn first_pending_ms(self) -> i64 {
        self.wall_ms.saturating_sub(DELIVERY_MARGIN_MS - 1)
    }

    /// Moves a delivery watermark over the next batches, unless their newest timestamp holds it back.
    pub fn advance(self, watermark: Offset, next: OffsetRange, timestamp_ms: i64) -> Option<Offset> {
        let next = DeliveryRange { offsets: next.into(), timestamp_ms };
        delivery_watermark_advance(watermark.0, next, self.wall_ms).map(Offset)
    }

    /// The timestamp by which records count as `age_ms` old or not. `newest_ms` is their own, or negative for none.
    pub fn dated_ms(self, newest_ms: i64, committed_ms: i64, age_ms: i64) -> i64 {
        record_date(DateFacts {
            timestamp_ms: newest_ms,
            committed_ms,
            age_ms,
            cluster_ms: self.cluster_ms,
            wall_ms: self.wall_ms,
            unproven_ms: self.unproven_ms,
            disputed: self.disputed_ms.is_some(),
        })
    }
}
