//! Keeps a store that can fill up, which is a directory, from doing so.
//!
//! The last of the disk is headroom. Producers may not use it, segments may use most of it, and the rest is for the
//! entries, checkpoints and floors by which data is deleted. Tiering copies records before their WAL can go, so
//! producers must also leave room for a copy of all that is untiered.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_store::Space;
use tokio::time::sleep;

use crate::bucket::Bucket;
use crate::findings::Finding;
use crate::replica::Replica;

const MEASURE_INTERVAL: Duration = Duration::from_millis(500);
/// On a small disk the headroom, and the margin in which the operator is warned, are each one part in so many.
const DISK_PARTS: u64 = 8;
const HEADROOM_BYTES_MAX: u64 = 512 << 20;
const WARNING_BYTES_MAX: u64 = 2 << 30;
const MIB: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the disk of the broker's store is full; its operator must make room")]
pub struct NoRoom;

pub struct Room {
    replica: Arc<Replica>,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
struct Ledger {
    /// `None` for a store that cannot fill up.
    measured: Option<Space>,
    /// Bytes that were admitted, and that are no longer on their way. Both only rise.
    admitted: u64,
    settled: u64,
    /// What had settled before the measurement began, and so is part of it.
    settled_when_measured: u64,
    /// The records among the bytes on their way. Tiering will copy them.
    record_bytes: u64,
}

/// Bytes that are on their way to the store.
pub struct Admission {
    ledger: Arc<Mutex<Ledger>>,
    bytes: u64,
    record_bytes: u64,
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut ledger = self.ledger.lock();
        ledger.settled += self.bytes;
        ledger.record_bytes -= self.record_bytes;
    }
}

fn headroom(space: Space) -> u64 {
    HEADROOM_BYTES_MAX.min(space.total_bytes / DISK_PARTS)
}

impl Ledger {
    fn free(&self, space: Space) -> u64 {
        space.free_bytes.saturating_sub(self.admitted - self.settled_when_measured)
    }

    /// How many bytes of records fit, with their copies.
    fn for_records(&self, space: Space, untiered_bytes: u64) -> u64 {
        let copies = untiered_bytes + self.record_bytes;
        self.free(space).saturating_sub(headroom(space) + copies) / 2
    }
}

impl Room {
    pub(crate) fn new(replica: Arc<Replica>) -> Room {
        Room { replica, ledger: Arc::default() }
    }

    /// Lets a produce request's bytes in. The answer is to be held until they have committed.
    pub fn admit_records(&self, bytes: u64) -> Result<Admission, NoRoom> {
        let untiered_bytes = self.untiered_bytes();
        self.admit(bytes, bytes, |ledger, space| ledger.for_records(space, untiered_bytes))
    }

    /// Lets a segment in. The answer is to be held until it is stored.
    pub fn admit_segment(&self, bytes: u64) -> Result<Admission, NoRoom> {
        self.admit(bytes, 0, |ledger, space| ledger.free(space).saturating_sub(headroom(space) / 4))
    }

    fn admit(&self, bytes: u64, record_bytes: u64, room: impl Fn(&Ledger, Space) -> u64) -> Result<Admission, NoRoom> {
        let mut ledger = self.ledger.lock();
        if let Some(space) = ledger.measured.filter(|&space| bytes > room(&ledger, space)) {
            // There may be room again by the next measurement, which would then report nothing.
            let [free, total] = [ledger.free(space), space.total_bytes].map(|bytes| bytes / MIB);
            drop(ledger);
            let evidence = format!("the store's disk has {free} of {total} MiB free, and a write was refused for that");
            self.bucket().findings().raise(Finding::StoreFull, evidence);
            return Err(NoRoom);
        }
        ledger.admitted += bytes;
        ledger.record_bytes += record_bytes;
        Ok(Admission { ledger: Arc::clone(&self.ledger), bytes, record_bytes })
    }

    /// Whether producers are refused, or soon will be.
    pub fn is_short(&self) -> bool {
        let untiered_bytes = self.untiered_bytes();
        let ledger = self.ledger.lock();
        let margin = |space: Space| WARNING_BYTES_MAX.min(space.total_bytes / DISK_PARTS);
        ledger.measured.is_some_and(|space| ledger.for_records(space, untiered_bytes) < margin(space))
    }

    /// Never called under the ledger's lock, which the replica takes as it drops an [`Admission`].
    fn untiered_bytes(&self) -> u64 {
        self.replica.state().untiered().bytes
    }

    fn bucket(&self) -> &Bucket {
        self.replica.bucket()
    }

    /// Says whether the store can fill up. After a failure the last figures stand, and other checks report the cause.
    pub(crate) async fn measure(&self) -> bool {
        let settled = self.ledger.lock().settled;
        let Ok(measured) = self.bucket().store().space().await else { return true };
        let Some(space) = measured else { return false };
        let untiered_bytes = self.untiered_bytes();
        let left = {
            let mut ledger = self.ledger.lock();
            ledger.measured = measured;
            ledger.settled_when_measured = settled;
            ledger.for_records(space, untiered_bytes)
        };
        metrics::gauge!("sakia_store_free_bytes").set(space.free_bytes as f64);
        metrics::gauge!("sakia_store_room_bytes").set(left as f64);
        if self.is_short() {
            let [free, total, left] = [space.free_bytes, space.total_bytes, left].map(|bytes| bytes / MIB);
            let evidence = format!(
                "the store's disk has {free} of {total} MiB free, which is room for {left} MiB of records; producers \
                 are refused when that is gone"
            );
            self.bucket().findings().raise(Finding::StoreFull, evidence);
        }
        true
    }

    pub(crate) async fn keep_measuring(&self) {
        loop {
            sleep(MEASURE_INTERVAL).await;
            if !self.measure().await {
                return;
            }
        }
    }
}
