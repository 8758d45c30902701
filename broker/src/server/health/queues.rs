//! What a share group has delivered and finished, from one survey to the next.

use std::collections::VecDeque;
use std::time::Duration;

use sakia_fleet::report::documents::{Deliveries, Queue, RECENT_MS};
use sakia_state::State;
use sakia_state::proto::ShareRun;
use sakia_state::proto::share_run::Kind;
use tokio::time::Instant;

const RECENT: Duration = Duration::from_millis(RECENT_MS);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct QueueTrend {
    /// The totals at intervals, oldest first.
    samples: VecDeque<(Instant, Deliveries)>,
    finished: u64,
    still_since: Option<Instant>,
}

impl QueueTrend {
    /// For a group that was not there at the last survey, so that all of its deliveries are recent.
    pub fn of_new_group(now: Instant) -> QueueTrend {
        QueueTrend { samples: [(now, Deliveries::default())].into(), ..QueueTrend::default() }
    }

    /// Also says since when the group has had lag and finished nothing.
    pub fn survey(&mut self, state: &State, group: &str, lag: u64, now: Instant) -> (Queue, Option<Instant>) {
        let mut document = Queue::default();
        let mut unfinished = 0;
        for (_, queue) in state.queues(group) {
            document.total.all += queue.totals.deliveries;
            document.total.repeated += queue.totals.redeliveries;
            document.total.given_up += queue.totals.given_up;
            document.lent += records(queue.runs_of(Kind::Acquired));
            document.dead_letters_waiting += records(queue.dying());
            unfinished += records(queue.runs().filter(|run| run.deliveries > 0));
        }
        document.recent = self.recent(document.total, now);
        // Offsets cannot tell this, since records finish in any order and scheduled ones are passed over.
        let finished = document.total.all.saturating_sub(document.total.repeated + unfinished);
        let is_still = std::mem::replace(&mut self.finished, finished) == finished;
        self.still_since = (lag > 0).then(|| self.still_since.filter(|_| is_still).unwrap_or(now));
        (document, self.still_since)
    }

    fn recent(&mut self, total: Deliveries, now: Instant) -> Deliveries {
        // The totals fall when a topic, or the group's progress in one, is deleted.
        if self.samples.back().is_some_and(|(_, last)| since(*last, total).is_none()) {
            self.samples.clear();
        }
        if self.samples.back().is_none_or(|(at, _)| now - *at >= SAMPLE_INTERVAL) {
            self.samples.push_back((now, total));
        }
        while self.samples.get(1).is_some_and(|(at, _)| now - *at >= RECENT) {
            self.samples.pop_front();
        }
        self.samples.front().and_then(|(_, first)| since(*first, total)).unwrap_or_default()
    }
}

fn records(runs: impl Iterator<Item = ShareRun>) -> u64 {
    runs.map(|run| run.count().cast_unsigned()).sum()
}

fn since(earlier: Deliveries, later: Deliveries) -> Option<Deliveries> {
    Some(Deliveries {
        all: later.all.checked_sub(earlier.all)?,
        repeated: later.repeated.checked_sub(earlier.repeated)?,
        given_up: later.given_up.checked_sub(earlier.given_up)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many deliveries are recent after these totals, a second apart.
    fn recent_after(mut trend: QueueTrend, totals: impl IntoIterator<Item = u64>) -> Option<u64> {
        let mut now = Instant::now();
        let survey = |all| {
            now += Duration::from_secs(1);
            trend.recent(Deliveries { all, ..Deliveries::default() }, now).all
        };
        totals.into_iter().map(survey).fold(None, |_, recent| Some(recent))
    }

    #[test]
    fn deliveries_are_recent_for_five_minutes_and_only_if_this_sequencer_saw_them_happen() {
        let new = || QueueTrend::of_new_group(Instant::now());
        assert_eq!(recent_after(new(), [7; 290]), Some(7));
        assert_eq!(recent_after(new(), [7; 320]), Some(0));
        assert_eq!(recent_after(QueueTrend::default(), [7, 9]), Some(2));
        assert_eq!(recent_after(QueueTrend::default(), [7, 9, 3, 4]), Some(1));
    }
}
