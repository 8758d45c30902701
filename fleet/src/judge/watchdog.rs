//! The doctor's checks over time, reduced to their changes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Limits, doctor};
use crate::model::Model;
use crate::report::{Outcome, Transition};

/// A takeover or a reconnection hides things for a moment, which is no news.
const GAP_TIMEOUT: Duration = Duration::from_secs(3);

/// It starts from "all is well", so a healthy fleet gives no transition.
pub struct Watchdog {
    limits: Limits,
    tracks: BTreeMap<&'static str, Track>,
    worst: Outcome,
    has_seen_all: bool,
}

struct Track {
    reported: Outcome,
    hidden_since: Option<Duration>,
}

impl Watchdog {
    pub fn new(limits: Limits) -> Watchdog {
        Watchdog { limits, tracks: BTreeMap::new(), worst: Outcome::Clean, has_seen_all: false }
    }

    pub fn step(&mut self, model: &Model) -> Vec<Transition> {
        self.look(model, GAP_TIMEOUT)
    }

    /// The last look. What is hidden now will not be seen again, so it is told however new it is.
    pub fn finish(&mut self, model: &Model) -> Vec<Transition> {
        self.look(model, Duration::ZERO)
    }

    fn look(&mut self, model: &Model, timeout: Duration) -> Vec<Transition> {
        let now = model.now();
        let diagnosis = doctor(model, &self.limits);
        self.has_seen_all |= diagnosis.outcome == Outcome::Clean;
        let mut transitions = Vec::new();
        for check in diagnosis.checks {
            let track = self.tracks.entry(check.id).or_insert(Track { reported: Outcome::Clean, hidden_since: None });
            let outcome = Outcome::of([&check]);
            track.hidden_since = (outcome == Outcome::CouldNotTell).then(|| track.hidden_since.unwrap_or(now));
            if outcome != track.reported && track.hidden_since.is_none_or(|since| now - since >= timeout) {
                track.reported = outcome;
                self.worst = self.worst.max(outcome);
                transitions.push(Transition { t_ms: now.as_millis() as u64, check });
            }
        }
        transitions
    }

    /// The worst that was reported. A watch that never saw everything is not clean.
    pub fn outcome(&self) -> Outcome {
        self.worst.max(if self.has_seen_all { Outcome::Clean } else { Outcome::CouldNotTell })
    }
}
