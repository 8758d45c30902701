//! Reading the journal to its end (R5, R6), and looking beyond the end for a hole (R10).

use futures::stream::FuturesOrdered;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use sakia_kernels::journal::{ReplayStep, SlotContent, latest_checkpoint_index, replay_cursor_decision};
use sakia_state::Slot;

use super::{Entry, Journal, View};
use crate::bucket::frame::Kind;
use crate::bucket::{BucketError, keys};
use crate::findings::Finding;

const READ_AHEAD_MAX: usize = 32;
/// How many folders from the journal's end a cold start lists. Checkpoints come more often, and show wider holes.
const FOLDERS_SEARCHED: u64 = 3;

impl Journal {
    pub async fn read_entry(&self, slot: Slot) -> Result<Option<Entry>, BucketError> {
        let key = keys::entry(slot);
        let opened = self.bucket.read_metadata(&key, Kind::Entry).await?;
        opened.map(|opened| Entry::read(&opened).map_err(|flaw| flaw.at(&key))).transpose()
    }

    /// The view of the newest sound checkpoint that is not below the floor, or the empty one if no entry is gone.
    pub async fn newest_checkpoint(&self) -> Result<View, BucketError> {
        loop {
            let floor = self.read_floor().await?;
            let mut slots = self.list_checkpoints().await?;
            let mut flaw = None;
            let mut found = (floor.checkpoint == Slot(0)).then(View::default);
            while let Some(index) = latest_checkpoint_index(slots.len(), |at| slots[at].0, floor.checkpoint.0, u64::MAX)
            {
                match self.read_checkpoint(slots.swap_remove(index)).await {
                    Err(error @ BucketError::Damaged { .. }) => {
                        tracing::warn!(%error, "passing over a checkpoint");
                        flaw = Some(error);
                    }
                    result => {
                        found = Some(result?);
                        break;
                    }
                }
            }
            // Only a floor that has moved on explains why a checkpoint at or above this one could not be read.
            let is_damaged = (flaw.is_some() || found.is_none()) && self.read_floor().await? == floor;
            let flaw =
                flaw.unwrap_or_else(|| BucketError::damaged(&keys::checkpoint(floor.checkpoint), "it is missing"));
            match (found, is_damaged) {
                (Some(view), false) => return Ok(view),
                (Some(view), true) => {
                    self.bucket.findings().raise(Finding::StoreTorn, format!("a checkpoint was passed over: {flaw}"));
                    return Ok(view);
                }
                (None, true) => return Err(flaw),
                (None, false) => {}
            }
        }
    }

    /// Replays from `view`, shows each later view to `seen`, and returns the last.
    ///
    /// The result is a barrier: it holds every entry that was stored before the call began.
    pub async fn catch_up(&self, mut view: View, mut seen: impl FnMut(&View)) -> Result<View, BucketError> {
        self.bucket.check_moves(&view.state)?;
        let mut reads = FuturesOrdered::new();
        let mut found_in_a_row = 0_usize;
        loop {
            let slot = view.next_slot();
            // Most calls find nothing new, so read-ahead grows only with success.
            while reads.len() < found_in_a_row.clamp(1, READ_AHEAD_MAX) {
                reads.push_back(self.read_entry(Slot(slot.0 + reads.len() as u64)));
            }
            let Some(read) = reads.next().await else { continue };
            let (content, extended) = match read {
                Ok(None) if slot <= self.bucket.wal_moved_at() => {
                    let reason = "it is missing, though the WAL was moved at or after it";
                    (SlotContent::Broken, Err(BucketError::damaged(&keys::entry(slot), reason)))
                }
                Ok(None) => (SlotContent::Missing, Ok(view.clone())),
                Ok(Some(entry)) => match view.extend(&entry) {
                    Ok(next) if entry.is_takeover() => (SlotContent::Takeover, Ok(next)),
                    Ok(next) => (SlotContent::Entry, Ok(next)),
                    Err(flaw) => (SlotContent::Broken, Err(flaw.at(&keys::entry(slot)))),
                },
                Err(damage @ BucketError::Damaged { .. }) => (SlotContent::Broken, Err(damage)),
                // The store that the WAL has left may be gone, once the floor has passed the move.
                Err(error) if slot < self.bucket.wal_moved_at() => (SlotContent::Broken, Err(error)),
                Err(error) => return Err(error),
            };
            let mut floor = None;
            view = loop {
                match replay_cursor_decision(slot.0, content, floor) {
                    ReplayStep::ReadFloor => floor = Some(self.read_floor().await?.checkpoint.0),
                    ReplayStep::Apply => break extended?,
                    ReplayStep::AtEnd | ReplayStep::Damaged => return extended,
                    ReplayStep::Reload => {
                        reads = FuturesOrdered::new();
                        found_in_a_row = 0;
                        break self.newest_checkpoint().await?;
                    }
                }
            };
            self.bucket.check_moves(&view.state)?;
            found_in_a_row += 1;
            seen(&view);
        }
    }

    /// A cold start. Gives the slot of the checkpoint from which it began, and the view at the journal's end.
    pub(crate) async fn read_at_start(&self) -> Result<(Slot, View), BucketError> {
        let view = Mutex::new(self.bucket.retry_at_start(|| self.newest_checkpoint()).await?);
        let checkpoint = view.lock().state.slot();
        let end = self.bucket.retry_at_start(|| async {
            // A failure keeps what was replayed before it.
            let from = view.lock().clone();
            self.catch_up_cold(self.catch_up(from, |seen| *view.lock() = seen.clone()).await?).await
        });
        Ok((checkpoint, end.await?))
    }

    /// Replays from `view` to the end, and refuses a journal that goes on after a missing slot.
    pub async fn catch_up_cold(&self, view: View) -> Result<View, BucketError> {
        let view = self.catch_up(view, |_| ()).await?;
        let mut known = self.list_checkpoints().await?;
        for folder in 0..FOLDERS_SEARCHED {
            let first = (view.next_slot().0 / keys::ENTRIES_PER_FOLDER + folder) * keys::ENTRIES_PER_FOLDER;
            let listed = self.bucket.pages(keys::rest_of_entry_folder(view.next_slot().max(Slot(first))));
            let listed = listed.try_concat().await?;
            known.extend(listed.iter().filter_map(|object| keys::slot_in(&object.key, keys::entry)));
        }
        let Some(furthest) = known.into_iter().max().filter(|furthest| *furthest > view.state.slot()) else {
            return Ok(view);
        };
        // A live cluster has simply written more; only a slot that stays missing is a hole.
        let view = self.catch_up(view, |_| ()).await?;
        if view.state.slot() < furthest {
            let reason = format!("it is missing, though the journal goes on to entry {furthest}");
            return Err(BucketError::damaged(&keys::entry(view.next_slot()), reason));
        }
        Ok(view)
    }
}
