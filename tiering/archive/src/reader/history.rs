//! The state at the journal's end, or at an earlier moment: a checkpoint and a replay.

use futures::{StreamExt, TryStreamExt, stream};
use sakia_state::{ObjectId, Slot};
use sakia_store::Part;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::View;

use super::Archive;
use crate::error::{ArchiveError, Available, MISSING};

const ENTRIES_READ_AT_ONCE: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// After the last entry whose wall time is not later.
    TimeMs(i64),
    /// After this entry.
    Entry(u64),
}

impl Moment {
    pub(crate) fn includes(self, slot: Slot, time_ms: i64) -> bool {
        match self {
            Moment::TimeMs(limit) => time_ms <= limit,
            Moment::Entry(limit) => slot.0 <= limit,
        }
    }
}

impl Archive {
    /// The cluster at the end of its journal.
    pub async fn head(&self) -> Result<View, BucketError> {
        let view = self.head_after(self.journal.newest_checkpoint().await?).await?;
        self.check_end(view.state.slot()).await.map(|()| view)
    }

    /// Tests that the journal, which was seen to end at `slot`, has not been cut off there.
    pub(crate) async fn check_end(&self, slot: Slot) -> Result<(), BucketError> {
        // A checkpoint alone would pass for the end.
        if self.is_lost(slot.max(Slot(1))).await? {
            return Err(BucketError::damaged(&keys::entry(slot.max(Slot(1))), MISSING));
        }
        let mut last_birth = 0;
        for folder in [keys::SEGMENTS, keys::WAL] {
            let mut listing = self.bucket().walk_in(keys::born_from(folder, slot.next().0));
            while let Some(listed) = listing.try_next().await? {
                if let Some(Key::Object(object)) = Key::parse(&listed.key) {
                    last_birth = last_birth.max(object.name().map_or(0, |name| name.birth));
                }
            }
        }
        self.check_birth(slot.next(), last_birth).await
    }

    /// An object's writer had applied every entry before its birth, so the slot after the end must be filled by now.
    pub(crate) async fn check_birth(&self, next: Slot, birth: u64) -> Result<(), BucketError> {
        if birth > next.0 && self.is_lost(next).await? {
            let reason = format!("{MISSING}, though an object was written after entry {}", birth - 1);
            return Err(BucketError::damaged(&keys::entry(next), reason));
        }
        Ok(())
    }

    async fn is_lost(&self, slot: Slot) -> Result<bool, BucketError> {
        let is_absent = self.bucket().get(&keys::entry(slot), Part::Suffix(1)).await?.is_none();
        Ok(is_absent && !self.was_collected(Key::Object(ObjectId::Entry(slot))).await?)
    }

    /// The cluster at the end of its journal, from an earlier view of it.
    pub async fn head_after(&self, view: View) -> Result<View, BucketError> {
        self.journal.catch_up_cold(view).await
    }

    /// It needs nothing of the journal beyond the moment but the next entry, so later damage is no obstacle.
    pub async fn view_at(&self, moment: Moment) -> Result<View, ArchiveError> {
        let is_future = matches!(moment, Moment::TimeMs(time_ms) if time_ms > self.host.now_ms());
        let moment = match moment {
            Moment::TimeMs(wall_ms) => {
                let offsets = self.offsets(&self.last_sound_view().await?.state).await?;
                Moment::TimeMs(offsets.to_cluster_ms(wall_ms))
            }
            Moment::Entry(_) => moment,
        };
        let mut collected = None;
        let found = loop {
            let Some(start) = self.start_before(moment).await? else { break None };
            let slot = start.state.slot();
            match self.replay_to(start, moment).await {
                // A later floor may still lie before the moment.
                Err(ArchiveError::Overtaken { .. }) if collected.replace(slot) != Some(slot) => {}
                Err(ArchiveError::Overtaken { .. }) => break None,
                replayed => break Some(replayed?),
            }
        };
        match (found, moment) {
            (Some((view, _)), Moment::Entry(slot)) if slot > 0 && view.state.slot().0 == slot => Ok(view),
            // A time that has not come yet may still get entries, unless the sequencer's clock is ahead of ours.
            (Some((view, is_end)), Moment::TimeMs(_)) if view.state.slot().0 > 0 && !(is_end && is_future) => Ok(view),
            _ => Err(ArchiveError::OutsideHistory(self.available().await?)),
        }
    }

    /// The newest view that can be reached, whatever is damaged.
    pub(crate) async fn last_sound_view(&self) -> Result<View, BucketError> {
        let mut last = self.start_before(Moment::Entry(u64::MAX)).await?.unwrap_or_default();
        match self.journal.catch_up(last.clone(), |view| last = view.clone()).await {
            Ok(_) | Err(BucketError::Damaged { .. }) => Ok(last),
            Err(error) => Err(error),
        }
    }

    /// The slots from which a replay can start, oldest first. Slot 0 is the empty cluster.
    pub(super) async fn starts(&self) -> Result<Vec<Slot>, BucketError> {
        let floor = self.journal.read_floor().await?;
        let first = if self.has_old_versions { Slot(0) } else { floor.checkpoint };
        let mut slots = self.journal.list_checkpoints_from(first).await?;
        if floor.checkpoint == Slot(0) {
            slots.push(Slot(0));
        }
        slots.sort_unstable();
        Ok(slots)
    }

    /// The newest sound checkpoint that the moment includes.
    async fn start_before(&self, moment: Moment) -> Result<Option<View>, BucketError> {
        let mut slots = self.starts().await?;
        let mut included = 0;
        let mut beyond = slots.len();
        let mut damage = None;
        while included < beyond {
            let middle = included.midpoint(beyond);
            match self.time_of(slots[middle]).await {
                Ok(time_ms) if moment.includes(slots[middle], time_ms) => included = middle + 1,
                Ok(_) => beyond = middle,
                Err(BucketError::Damaged { .. }) => {
                    slots.remove(middle);
                    beyond -= 1;
                }
                Err(error) => return Err(error),
            }
        }
        for &slot in slots[..included].iter().rev() {
            if slot == Slot(0) {
                return Ok(Some(View::default()));
            }
            match self.journal.read_checkpoint(slot).await {
                Err(error @ BucketError::Damaged { .. }) if !self.was_collected(Key::Checkpoint(slot)).await? => {
                    damage = Some(error);
                }
                Err(BucketError::Damaged { .. }) => {}
                read => return read.map(Some),
            }
        }
        damage.map_or(Ok(None), Err)
    }

    async fn time_of(&self, checkpoint: Slot) -> Result<i64, BucketError> {
        match checkpoint {
            Slot(0) => Ok(i64::MIN),
            slot => Ok(self.journal.describe_checkpoint(slot).await?.time_ms),
        }
    }

    /// Also says whether the journal ends there.
    async fn replay_to(&self, mut view: View, moment: Moment) -> Result<(View, bool), ArchiveError> {
        let slots = (view.next_slot().0..).map(Slot).take_while(|slot| moment.includes(*slot, i64::MIN));
        let mut entries = stream::iter(slots).map(|slot| self.journal.read_entry(slot)).buffered(ENTRIES_READ_AT_ONCE);
        while let Some(read) = entries.next().await {
            let slot = view.next_slot();
            let key = keys::entry(view.next_slot());
            let extended = match read {
                Ok(Some(entry)) if !moment.includes(slot, entry.body.time_ms) => break,
                Ok(Some(entry)) => view.extend(&entry).map_err(|flaw| flaw.at(&key)),
                Ok(None) => Err(BucketError::damaged(&key, MISSING)),
                Err(error) => return Err(error.into()),
            };
            view = match extended {
                Ok(next) => next,
                Err(_) if self.was_collected(Key::Object(ObjectId::Entry(slot))).await? => {
                    return Err(ArchiveError::Overtaken { key });
                }
                // This tells the end from a hole, and an entry that has come since from one that is damaged.
                Err(_) if self.journal.catch_up_cold(view.clone()).await?.state.slot() < slot => {
                    return Ok(self.check_end(view.state.slot()).await.map(|()| (view, true))?);
                }
                Err(_) => return Box::pin(self.replay_to(view, moment)).await,
            };
        }
        Ok((view, false))
    }

    async fn available(&self) -> Result<Available, BucketError> {
        let head = self.head().await?.state;
        let offsets = self.offsets(&head).await?;
        let last = (head.slot().0, offsets.to_wall_ms(head.time_ms()));
        for slot in self.starts().await? {
            let first = match slot {
                Slot(0) => self.journal.read_entry(Slot(1)).await.map(|it| it.map(|entry| (1, entry.body.time_ms))),
                slot => self.time_of(slot).await.map(|time_ms| Some((slot.0, time_ms))),
            };
            match first {
                Ok(Some((slot, time_ms))) => return Ok(Available { first: (slot, offsets.to_wall_ms(time_ms)), last }),
                Ok(None) | Err(BucketError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Available { first: last, last })
    }
}
