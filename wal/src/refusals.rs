//! Which refused requests get an event in the audit trail. To be refused takes no rights, and the trail is kept for
//! ever, so each user has an allowance on each broker. What it leaves out is counted.

use std::collections::BTreeMap;
use std::time::Duration;

use sakia_state::proto::{Actor, AuditEvent};
use tokio::time::Instant;

const ALLOWANCE_PERIOD: Duration = Duration::from_secs(3600);
const EVENTS_PER_USER: usize = 100;
/// Of one action on one resource, so that an application that retries does not use up its user's allowance.
const REPEATS_MAX: usize = 5;
/// After this many events of all users, each gets only its first few.
const EVENTS_SHARED: usize = 2000;
const EVENTS_RESERVED_PER_USER: usize = 3;
const USERS_MAX: usize = 1000;
/// Who the counts of any further users are by.
const OTHER_USERS: &str = "*";

pub(crate) struct Refusals {
    period_began: Instant,
    /// The action and the resource of each user's events in this period.
    recorded: BTreeMap<String, Vec<(String, String)>>,
    events: usize,
    /// By user, since they were last taken.
    left_out: BTreeMap<String, u64>,
}

fn user_of(event: &AuditEvent) -> &str {
    event.actor.as_ref().map_or("", |actor| &actor.principal)
}

impl Refusals {
    pub(crate) fn new() -> Self {
        Refusals { period_began: Instant::now(), recorded: BTreeMap::new(), events: 0, left_out: BTreeMap::new() }
    }

    /// Says whether the event is to be recorded, and counts it if not.
    pub(crate) fn admit(&mut self, event: &AuditEvent) -> bool {
        if self.period_began.elapsed() >= ALLOWANCE_PERIOD {
            *self = Refusals { left_out: std::mem::take(&mut self.left_out), ..Refusals::new() };
        }
        let allowance = if self.events < EVENTS_SHARED { EVENTS_PER_USER } else { EVENTS_RESERVED_PER_USER };
        let is_same = |it: &&(String, String)| it.0 == event.action && it.1 == event.resource;
        let has_room = match self.recorded.get(user_of(event)) {
            Some(before) => before.len() < allowance && before.iter().filter(is_same).count() < REPEATS_MAX,
            None => self.recorded.len() < USERS_MAX,
        };
        if has_room {
            self.events += 1;
            let recorded = self.recorded.entry(user_of(event).into()).or_default();
            recorded.push((event.action.clone(), event.resource.clone()));
        } else {
            self.leave_out(event, 1);
        }
        has_room
    }

    /// Counts so many refusals of the event's user.
    pub(crate) fn leave_out(&mut self, event: &AuditEvent, count: u64) {
        let has_room = self.left_out.len() < USERS_MAX || self.left_out.contains_key(user_of(event));
        *self.left_out.entry(if has_room { user_of(event) } else { OTHER_USERS }.into()).or_default() += count;
    }

    /// An event for each user of whom some were left out, with their count.
    pub(crate) fn take_counts(&mut self) -> Vec<(AuditEvent, u64)> {
        let counts = std::mem::take(&mut self.left_out).into_iter().map(|(principal, count)| {
            let mut event = AuditEvent::attempt(&Actor { principal, ..Actor::default() }, "more", "cluster");
            event.details.insert("count".into(), count.to_string());
            (event, count)
        });
        counts.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the user's attempts on these topics are recorded.
    fn recorded(refusals: &mut Refusals, user: impl ToString, topics: impl Iterator<Item = usize>) -> usize {
        let actor = Actor { principal: user.to_string(), ..Actor::default() };
        topics.filter(|topic| refusals.admit(&AuditEvent::attempt(&actor, "topic.delete", &topic.to_string()))).count()
    }

    fn counts(refusals: &mut Refusals) -> BTreeMap<String, u64> {
        refusals.take_counts().into_iter().map(|(event, count)| (user_of(&event).into(), count)).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_counted_and_hides_nobody_else() {
        let refusals = &mut Refusals::new();
        assert_eq!(recorded(refusals, "loop", std::iter::repeat_n(7, 1000)), 5);
        assert_eq!(recorded(refusals, "loop", 8..9), 1);
        assert_eq!(recorded(refusals, "flood", 0..10_000), 100);
        assert_eq!(recorded(refusals, "quiet", 0..10), 10);
        tokio::time::advance(ALLOWANCE_PERIOD).await;
        assert_eq!(recorded(refusals, "flood", 0..100), 100);
        assert_eq!(counts(refusals), [("flood".into(), 9900), ("loop".into(), 995)].into());
        assert_eq!(counts(refusals), [].into());
    }

    #[tokio::test(start_paused = true)]
    async fn many_users_together_are_bounded_and_every_refusal_is_recorded_or_counted() {
        let refusals = &mut Refusals::new();
        let each: Vec<_> = (0..1500).map(|user| recorded(refusals, user, 0..101)).collect();
        assert_eq!(each, [vec![100; 20], vec![3; 980], vec![0; 500]].concat());
        let counts = counts(refusals);
        assert_eq!((counts.len(), counts[OTHER_USERS]), (1001, 500 * 101));
        assert_eq!(counts.values().sum::<u64>() + each.iter().sum::<usize>() as u64, 1500 * 101);
    }
}
