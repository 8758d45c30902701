//! A producer's first batches for a partition that were refused for good. It may begin just after them.

use sakia_kernels::producer::increment_sequence;

use super::room::Room;
use crate::draft::{DONE, Decide, Decision};
use crate::proto::{BatchDescription, Sequence, SkipBatches, fact};
use crate::subject::{Apply, Describe};
use crate::{ApplyError, Draft, Offset, PartitionId, State, Window};

/// The first format that records them.
const SKIP_FORMAT: u32 = 2;

impl Window {
    /// Such a window has the complement of its epoch, which is negative. So the first real batch replaces it, and it is
    /// limited, expired and saved like any other.
    pub(crate) fn holds_only_skipped(&self) -> bool {
        self.batches.epoch < 0
    }

    /// Whether `sequence` comes just after the skipped batches.
    pub(super) fn skips_to(&self, sequence: &Sequence) -> bool {
        i32::from(self.batches.epoch) == !sequence.epoch
            && increment_sequence(self.batches.newest.last_sequence, 1) == sequence.base_sequence
    }
}

impl State {
    /// Whether the batch would have been its producer's first in its partition, which no later one may overtake.
    pub fn can_skip(&self, batch: &BatchDescription) -> bool {
        let partition = PartitionId::new(batch.topic, batch.partition);
        let Some(sequence) = batch.sequence.filter(|it| it.epoch >= 0 && batch.record_count > 0) else { return false };
        let is_first = match self.producers.window(sequence.producer_id, partition) {
            Some(window) => window.holds_only_skipped() && (sequence.base_sequence == 0 || window.skips_to(&sequence)),
            None => sequence.base_sequence == 0,
        };
        is_first
            && self.format() >= SKIP_FORMAT
            && self.producers.history_complete(sequence.producer_id)
            && self.topic_of(partition).is_some()
    }
}

impl Decide for SkipBatches {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        draft.make_room_for_flush(&self.batches)?;
        let state = &draft.state;
        let mut room = Room::new(state, draft.caps());
        let mut batches = self.batches.clone();
        batches.retain(|batch| {
            let partition = PartitionId::new(batch.topic, batch.partition);
            batch.sequence.filter(|_| state.can_skip(batch)).is_some_and(|sequence| {
                let is_new_pair = state.producers.window(sequence.producer_id, partition).is_none();
                room.take(partition, &sequence, is_new_pair).is_ok()
            })
        });
        if !batches.is_empty() {
            draft.record(fact::Kind::BatchesSkipped(SkipBatches { batches }))?;
        }
        DONE
    }
}

impl Apply for SkipBatches {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        for batch in &self.batches {
            let partition = PartitionId::new(batch.topic, batch.partition);
            let sequence = batch.sequence.ok_or_else(ApplyError::unknown_kind)?;
            let marked = Sequence { epoch: !sequence.epoch, ..sequence };
            state.producers.remember(partition, &marked, batch.record_count, Offset(-1), state.time_ms);
        }
        Ok(())
    }
}
