//! Traffic as a file: writing and reading a `.zrec`, and publishing one again.

mod replay;
mod zrec;

pub use self::replay::Replayer;
pub use self::zrec::{Header, Reader, TapeError, Writer, parse};
use crate::observation::{Observation, Seen};
use crate::report::TapeSummary;

impl TapeSummary {
    pub fn count(&mut self, observation: &Observation) {
        match observation.seen {
            Seen::Sample(_) => self.samples += 1,
            Seen::Dropped(count) => self.dropped = self.dropped.saturating_add(count),
            Seen::Lost(_) => self.outages += 1,
            Seen::Connected | Seen::Surveyed | Seen::Unanswered { .. } | Seen::Tick => {}
        }
    }
}
