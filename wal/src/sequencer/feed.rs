//! What followers are told: the newest stored entries, and whether the next one has stalled.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use sakia_state::Slot;
use tokio::time::Instant;

/// A commit that takes this long, and far longer than usual, silences the heartbeats so that another takes over.
const STALL_TIMEOUT_MIN: Duration = Duration::from_millis(1500);
const STALL_LATENCY_FACTOR: u32 = 5;
/// A follower that is further behind reads the bucket.
const ENTRIES_MAX: usize = 256;
const BYTES_MAX: usize = 8 << 20;

/// It outlives an epoch, so that followers still learn how the epoch ended.
#[derive(Default)]
pub(super) struct Feed {
    /// Each entry's metadata, oldest first.
    entries: VecDeque<(Slot, Bytes)>,
    bytes: usize,
    /// Since when an entry has been in flight.
    pub committing_since: Option<Instant>,
}

impl Feed {
    /// Adds an entry that is stored.
    pub(super) fn push(&mut self, slot: Slot, metadata: Bytes) {
        self.committing_since = None;
        while (self.entries.len() >= ENTRIES_MAX || self.bytes + metadata.len() > BYTES_MAX)
            && let Some((_, oldest)) = self.entries.pop_front()
        {
            self.bytes -= oldest.len();
        }
        self.bytes += metadata.len();
        self.entries.push_back((slot, metadata));
    }

    /// `None` if there is no entry in `next_slot` or later.
    pub(super) fn entries_from(&self, next_slot: Slot) -> Option<Vec<Bytes>> {
        let first = self.entries.partition_point(|(slot, _)| *slot < next_slot);
        (first < self.entries.len()).then(|| self.entries.range(first..).map(|(_, entry)| entry.clone()).collect())
    }

    pub(super) fn is_stalled(&self, now: Instant, put_latency: Duration) -> bool {
        let limit = STALL_TIMEOUT_MIN.max(put_latency * STALL_LATENCY_FACTOR);
        self.committing_since.is_some_and(|since| now.duration_since(since) > limit)
    }
}
