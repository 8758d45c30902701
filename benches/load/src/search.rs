//! The search for the highest rate that holds a latency goal: a trial at the greatest rate, and bisection below it.

use std::time::Duration;

use bytesize::MIB;
use serde::Serialize;

use crate::load::Rate;
use crate::trial::{Runner, Trial};

#[derive(Debug, Clone, Serialize)]
pub struct Search {
    pub ack_p99_ms_max: f64,
    /// The index of the fastest trial that held the goal.
    pub best_trial: Option<usize>,
}

impl Search {
    /// Runs a trial at the greatest rate and then `steps` more. A failed check ends the search early.
    pub async fn run(runner: &mut Runner<'_>, goal: Duration, steps: u32) -> anyhow::Result<(Search, Vec<Trial>)> {
        let note = runner.environment.note;
        let mut search = Search { ack_p99_ms_max: goal.as_secs_f64() * 1000.0, best_trial: None };
        let mut trials: Vec<Trial> = Vec::new();
        let mut rate = search.advance(&trials);
        while trials.len() <= steps as usize && !trials.iter().any(Trial::has_failed_check) {
            note(&format!("writing to {}: trial {} of {}", runner.topic.name, trials.len() + 1, steps + 1));
            trials.push(runner.trial(rate).await?);
            rate = search.advance(&trials);
        }
        if search.best_trial.and_then(|best| trials.get(best)).is_some_and(|best| search.is_too_short(best)) {
            note("the best trial was too short for a backlog to reach the goal; raise --limit or --duration");
        }
        Ok((search, trials))
    }

    /// A trial at the greatest rate never counts: it sends only when it may, so its latencies leave out the waiting.
    pub fn holds(&self, trial: &Trial) -> bool {
        trial.offered_mib_per_second.is_some()
            && trial.unsent_records == 0
            && !trial.has_failed_check()
            && trial.ack_ms.as_ref().is_some_and(|ack| ack.p99 <= self.ack_p99_ms_max)
    }

    /// A rate that is a quarter too high takes four times the goal to build a backlog that misses it.
    fn is_too_short(&self, trial: &Trial) -> bool {
        trial.seconds * 1000.0 < 4.0 * self.ack_p99_ms_max
    }

    /// Notes the best of the trials so far, and gives the rate to try after them.
    pub(crate) fn advance(&mut self, trials: &[Trial]) -> Rate {
        let Some(first) = trials.first() else { return Rate::Max };
        let mut held = 0.0;
        let mut missed = first.mib_per_second;
        for (index, trial) in trials.iter().enumerate() {
            match trial.offered_mib_per_second {
                Some(offered) if self.holds(trial) => {
                    held = offered;
                    self.best_trial = Some(index);
                }
                Some(offered) => missed = offered,
                None => {}
            }
        }
        // Until some rate holds the steps are longer, since the answer may be far below the greatest rate.
        let next = if held == 0.0 && trials.len() > 1 { missed / 4.0 } else { f64::midpoint(held, missed) };
        Rate::BytesPerSecond(((next * MIB as f64) as u64).max(1))
    }
}
