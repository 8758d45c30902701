//! What a share group has delivered lately.

use std::collections::VecDeque;
use std::time::Duration;

use sakia_fleet::report::documents::{Deliveries, Queue, RECENT_MS};
use tokio::time::Instant;

use crate::coordination::Progress;

const RECENT: Duration = Duration::from_millis(RECENT_MS);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct QueueTrend {
    /// The totals at intervals, oldest first.
    samples: VecDeque<(Instant, Deliveries)>,
}

impl QueueTrend {
    /// For a group that was not there at the last survey, so that all of its deliveries are recent.
    pub fn of_new_group(now: Instant) -> QueueTrend {
        QueueTrend { samples: [(now, Deliveries::default())].into() }
    }

    pub fn survey<'a>(&mut self, topics: impl Iterator<Item = &'a Progress>, now: Instant) -> Queue {
        let mut queue = Queue::default();
        for topic in topics.filter_map(|topic| topic.queue) {
            queue.lent += topic.lent;
            queue.dead_letters_waiting += topic.awaiting_dead_letters;
            queue.total.all += topic.deliveries;
            queue.total.repeated += topic.redeliveries;
            queue.total.given_up += topic.given_up;
        }
        Queue { recent: self.recent(queue.total, now), ..queue }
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
