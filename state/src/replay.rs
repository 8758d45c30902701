//! A state from the entries of a journal, or from the records of a checkpoint.

use crate::proto::{Fact, Record, each_fact, each_record};
use crate::subject::{Apply, Restore};
use crate::{ApplyError, Slot, State};

impl State {
    /// The last entry that this state holds; 0 before the first.
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// The time of that entry.
    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// The state after the next entry.
    pub fn apply(&self, time_ms: i64, facts: &[Fact]) -> Result<State, ApplyError> {
        let mut next = self.successor(time_ms);
        for fact in facts {
            each_fact!(fact.kind.as_ref().ok_or_else(ApplyError::unknown_kind)?, |fact| fact.apply(&mut next))?;
        }
        Ok(next)
    }

    pub(crate) fn successor(&self, time_ms: i64) -> State {
        State { slot: self.slot.next(), time_ms: time_ms.max(self.time_ms), ..self.clone() }
    }

    /// Adds the next record of a checkpoint to a state that began empty.
    pub fn restore(&mut self, record: Record) -> Result<(), ApplyError> {
        each_record!(record.kind.ok_or_else(ApplyError::unknown_kind)?, |record| record.restore(self))
    }
}
