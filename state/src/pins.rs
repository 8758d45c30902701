//! The pins that the state wants, and what a pin keeps. The pins themselves are in the floors.

use std::collections::BTreeSet;

use crate::limits::Usage;
use crate::proto::{Code, Cut, Refusal, Undelete};
use crate::{ApplyError, Extent, Slot, State, Topic};

/// A collector holds what each pin refers to in memory.
pub(crate) const WANTED_PINS_MAX: usize = 200;

/// What needs an earlier state kept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WantedPin<'state> {
    Cut(&'state Cut),
    Undelete(&'state Undelete),
}

impl WantedPin<'_> {
    pub fn name(self) -> String {
        match self {
            WantedPin::Cut(cut) => cut.pin_name(),
            WantedPin::Undelete(undelete) => undelete.pin_name(),
        }
    }

    pub fn slot(self) -> Slot {
        match self {
            WantedPin::Cut(cut) => Slot(cut.slot),
            WantedPin::Undelete(undelete) => Slot(undelete.slot),
        }
    }
}

impl State {
    pub fn wanted_pins(&self) -> impl Iterator<Item = WantedPin<'_>> + Send {
        self.cuts().filter(|cut| cut.pin).map(WantedPin::Cut).chain(self.undeletes().map(WantedPin::Undelete))
    }

    pub(crate) fn pin_usage(&self) -> Usage {
        Usage::new("pinned-cuts", self.wanted_pins().count(), WANTED_PINS_MAX)
    }

    /// For one more, once `leaving` have gone.
    pub(crate) fn check_room_for_pin(&self, leaving: usize) -> Result<(), Refusal> {
        if self.wanted_pins().count() - leaving < WANTED_PINS_MAX {
            return Ok(());
        }
        let limit = format!("a cluster has at most {WANTED_PINS_MAX} pinned cuts and undeletes; see: sakia cut list");
        Err(Refusal::new(Code::PolicyViolation, limit))
    }

    /// This state as if it had only these topics. The others' pages still keep their segments alive, until
    /// [`State::forget_pages`].
    pub fn narrowed(&self, names: &BTreeSet<String>) -> State {
        let mut narrowed = self.clone();
        let others = self.topics().filter(|topic| !names.contains(&*topic.name)).map(|topic: &Topic| topic.id);
        others.chain(self.undeletes().map(Undelete::topic_id)).for_each(|topic| narrowed.forget_topic(topic));
        narrowed
    }

    /// Forgets the dropped pages, and all that pages refer to. [`State::note_paged`] must then be given every extent
    /// inside the logs' own pages.
    pub fn forget_pages(&mut self) {
        self.logs.forget_pages();
    }

    pub fn note_paged(&mut self, extent: &Extent) -> Result<(), ApplyError> {
        self.logs.objects.note_paged(extent)
    }
}
