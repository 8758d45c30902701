//! Floors: garbage collection's promises about which entries may be gone (R5).

use std::time::Duration;

use sakia_state::Slot;

use super::Journal;
use crate::bucket::frame::Kind;
use crate::bucket::{BucketError, PutOutcome, keys};
use crate::proto::FloorBody;

const PUT_TIMEOUT: Duration = Duration::from_secs(30);

/// Number 0 stands for "no floor yet". A pin that comes before any collection makes one whose checkpoint is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Floor {
    pub number: u64,
    /// Entries below this checkpoint may be gone.
    pub checkpoint: Slot,
    /// The number of the floor that lists its pins, or 0.
    pub pins: u64,
}

impl Journal {
    /// Stores the floor after the newest, and says whether it stands: another collector may have taken the number.
    pub async fn publish_floor(&self, floor: Floor) -> Result<bool, BucketError> {
        let Floor { number, checkpoint: Slot(checkpoint), pins } = floor;
        self.create_floor(&FloorBody { number, checkpoint, pins_floor: pins, ..FloorBody::default() }).await
    }

    pub(super) async fn create_floor(&self, body: &FloorBody) -> Result<bool, BucketError> {
        let object = self.bucket.seal(Vec::new(), Kind::Floor, body);
        Ok(self.bucket.put_within(&keys::floor(body.number), &[object], PUT_TIMEOUT).await? == PutOutcome::Ours)
    }

    /// The newest floor that this process has read. It may trail, so it is only for reports.
    pub fn known_floor(&self) -> Floor {
        *self.floor.lock()
    }

    /// Reads the newest floor: one at least as high as any that existed when the call began. It never lists.
    pub async fn read_floor(&self) -> Result<Floor, BucketError> {
        let mut floor = *self.floor.lock();
        let mut stride = 1;
        loop {
            let number = floor.number.saturating_add(stride);
            let key = keys::floor(number);
            match self.bucket.read_body::<FloorBody>(&key, Kind::Floor).await? {
                Some(body) if body.number == number && body.checkpoint >= floor.checkpoint.0 => {
                    floor = Floor { number, checkpoint: Slot(body.checkpoint), pins: body.pins_floor };
                    stride = stride.saturating_mul(2);
                }
                Some(_) => return Err(BucketError::damaged(&key, "it does not continue the floors before it")),
                None if stride == 1 => break,
                None => stride = (stride / 4).max(1),
            }
        }
        let mut known = self.floor.lock();
        *known = floor.max(*known);
        Ok(*known)
    }
}
