//! The search for the highest rate that holds a latency goal: a trial at the greatest rate, and bisection below it.

use bytesize::MIB;
use serde::Serialize;

use super::flags::Rate;
use super::trial::Trial;

#[derive(Debug, Clone, Serialize)]
pub struct Search {
    pub ack_p99_ms_max: f64,
    /// The index of the fastest trial that held the goal.
    pub best_trial: Option<usize>,
}

impl Search {
    /// A trial at the greatest rate never counts: it sends only when it may, so its latencies leave out the waiting.
    pub fn holds(&self, trial: &Trial) -> bool {
        trial.offered_mib_per_second.is_some()
            && trial.unsent_records == 0
            && !trial.has_failed_check()
            && trial.ack_ms.as_ref().is_some_and(|ack| ack.p99 <= self.ack_p99_ms_max)
    }

    /// A rate that is a quarter too high takes four times the goal to build a backlog that misses it.
    pub fn is_too_short(&self, trial: &Trial) -> bool {
        trial.seconds * 1000.0 < 4.0 * self.ack_p99_ms_max
    }

    /// Notes the best of the trials so far, and gives the rate to try after them.
    pub fn advance(&mut self, trials: &[Trial]) -> Rate {
        let Some(first) = trials.first() else { return Rate::Max };
        let (mut held, mut missed) = (0.0, first.mib_per_second);
        for (index, trial) in trials.iter().enumerate() {
            match trial.offered_mib_per_second {
                Some(offered) if self.holds(trial) => (held, self.best_trial) = (offered, Some(index)),
                Some(offered) => missed = offered,
                None => {}
            }
        }
        // Until some rate holds the steps are longer, since the answer may be far below the greatest rate.
        let next = if held == 0.0 && trials.len() > 1 { missed / 4.0 } else { f64::midpoint(held, missed) };
        Rate::BytesPerSecond(((next * MIB as f64) as u64).max(1))
    }
}
