//! The sequencer's survey of the whole cluster: topics, groups and transactions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sakia_fleet::clip;
use sakia_fleet::report::documents::{
    Freeze, Group, Import, Inventory, LISTED_MAX, Queues, Topic, TopicLag, Transaction,
};
use sakia_protocol::import::TopicStatus;
use sakia_state::proto::group_header::Phase;
use sakia_state::{Now, State, TopicId};
use tokio::time::Instant;

use super::document::millis;
use super::queues::QueueTrend;
use crate::coordination::{Progress, progress_by_topic};

const TRANSACTIONS_LISTED_MAX: usize = 16;
const IMPORTS_LISTED_MAX: usize = 16;
const TOPICS_PER_GROUP_MAX: usize = 16;
/// So many partitions are all but certain to be steered to every broker that leads any.
const PARTITIONS_STEERED_MAX: i32 = 1024;

pub(super) struct Catalog {
    pub inventory: Inventory,
    /// The frozen ones, and then the largest.
    pub topics: Vec<Topic>,
    /// Those that have been falling behind for longest, then share groups that give up or repeat, then those with most lag.
    pub groups: Vec<Group>,
}

impl Catalog {
    pub fn list_imports(&mut self, statuses: &[TopicStatus]) {
        let import = |it: &TopicStatus| Import {
            topic: it.name.clone(),
            state: it.state.clone(),
            lag: it.lag,
            reason: it.reason.as_deref().map(clip),
        };
        self.inventory.topics_importing = statuses.len() as u64;
        self.inventory.imports = statuses.iter().take(IMPORTS_LISTED_MAX).map(import).collect();
    }
}

#[derive(Default)]
pub(super) struct Surveyor {
    trends: BTreeMap<String, Trend>,
    /// Absent before the first survey.
    queues: Option<BTreeMap<String, QueueTrend>>,
}

/// How one group's lag has gone. Positions are sums of offsets over its partitions.
#[derive(Debug, Clone, Copy, Default)]
struct Trend {
    /// Where the logs ended, and how far behind it was, when it last reached the goal before.
    goal: u64,
    lag_at_goal: u64,
    position: u64,
    growing_since: Option<Instant>,
    still_since: Option<Instant>,
    rebalancing_since: Option<Instant>,
}

impl Trend {
    fn next(self, end: u64, lag: u64, is_rebalancing: bool, now: Instant) -> Trend {
        let position = end.saturating_sub(lag);
        let since = |holds: bool, since: Option<Instant>| holds.then(|| since.unwrap_or(now));
        // An end below the goal means that it has given up a topic.
        let (goal, lag_at_goal) =
            if position >= self.goal || end < self.goal { (end, lag) } else { (self.goal, self.lag_at_goal) };
        Trend {
            goal,
            lag_at_goal,
            position,
            growing_since: since(lag > lag_at_goal, self.growing_since),
            still_since: since(lag > 0, self.still_since.filter(|_| position == self.position)),
            rebalancing_since: since(is_rebalancing, self.rebalancing_since),
        }
    }
}

impl Surveyor {
    pub fn survey(&mut self, state: &State, time: Now, now: Instant) -> Catalog {
        let now_ms = time.cluster_ms;
        let age_ms = |time_ms: i64| now_ms.saturating_sub(time_ms).max(0).cast_unsigned();
        let mut open: Vec<_> = state.open_transactions().collect();
        open.sort_by_key(|transaction| transaction.started_ms);
        let document = |it: &sakia_state::Transaction| Transaction {
            id: clip(&it.id),
            age_ms: age_ms(it.started_ms),
            timeout_ms: it.timeout_ms.max(0) as u64,
        };

        let mut sizes: BTreeMap<TopicId, Topic> =
            state.topics().map(|it| (it.id, Topic { appended: Some(0), ..Topic::default() })).collect();
        let mut inventory = Inventory {
            topics: sizes.len() as u64,
            partitions: state.topics().map(|topic| topic.partitions as u64).sum(),
            transactions_open: open.len() as u64,
            transactions: open.iter().take(TRANSACTIONS_LISTED_MAX).map(|it| document(it)).collect(),
            ..Inventory::default()
        };
        for (partition, log) in state.logs() {
            let Some(topic) = sizes.get_mut(&partition.topic) else { continue };
            topic.records += (log.end() - log.start()).cast_unsigned();
            *topic.appended.get_or_insert(0) += log.end().0.cast_unsigned();
            let written = log.extents().last().map(|extent| age_ms(extent.committed_ms));
            topic.written_ago_ms = topic.written_ago_ms.into_iter().chain(written).min();
            for extent in log.extents().iter() {
                let bytes = extent.stored_bytes();
                if extent.is_remote() {
                    topic.remote_bytes += bytes;
                } else {
                    topic.wal_bytes += bytes;
                    inventory.wal_oldest_ms = inventory.wal_oldest_ms.max(Some(age_ms(extent.committed_ms)));
                }
            }
        }
        for transaction in &open {
            for (partition, _) in transaction.partitions.iter().filter(|(_, first_offset)| first_offset.is_some()) {
                sizes.entry(partition.topic).or_default().transaction.get_or_insert_with(|| document(transaction));
            }
        }
        inventory.wal_bytes = sizes.values().map(|topic| topic.wal_bytes).sum();
        inventory.remote_bytes = sizes.values().map(|topic| topic.remote_bytes).sum();

        let mut groups = self.groups(state, time, now);
        let worst = groups.iter().max_by_key(|group| group.lag).filter(|group| group.lag > 0);
        inventory.lag_max = worst.map_or(0, |it| it.lag);
        inventory.lag_max_group = worst.map(|it| it.name.clone());
        let worst = groups.iter().max_by_key(|group| group.lag_possible()).filter(|group| group.lag_possible() > 0);
        inventory.lag_possible_max = worst.map_or(0, Group::lag_possible);
        inventory.lag_possible_max_group = worst.map(|it| it.name.clone());
        inventory.groups = groups.len() as u64;
        inventory.queues = Queues::of(&groups);
        let is_failing = |group: &Group| {
            group.queue.as_ref().is_some_and(|it| it.recent.given_up > 0 || it.recent.are_mostly_repeated())
        };
        groups.sort_by_key(|group| Reverse((group.growing_for_ms, is_failing(group), group.lag, group.uncommitted)));
        groups.truncate(LISTED_MAX);
        Catalog { inventory, topics: largest(state, sizes), groups }
    }

    fn groups(&mut self, state: &State, time: Now, now: Instant) -> Vec<Group> {
        let mut before = std::mem::take(&mut self.trends);
        let is_first = self.queues.is_none();
        let mut queues_before = self.queues.take().unwrap_or_default();
        let queues = self.queues.insert(BTreeMap::new());
        let steering = state.steering(None);
        let one = |(id, group): (&str, &sakia_state::groups::Group)| {
            let progress = progress_by_topic(state, id, group, time);
            let sum = |part: fn(&Progress) -> i64| {
                progress.values().fold(0_u64, |sum, it| sum.saturating_add(part(it).cast_unsigned()))
            };
            let lag = sum(|it| it.lag - it.uncommitted);
            let header = &group.roster.header;
            let mut parts = group.roster.members().filter_map(|member| member.consumer.as_ref());
            let is_rebalancing = !group.is_share()
                && (header.phase() != Phase::Settled || parts.any(|it| !it.is_reconciled(header.generation)));
            let (key, trend) = before.remove_entry(id).unwrap_or_else(|| (id.to_owned(), Trend::default()));
            let mut trend = trend.next(sum(|it| it.end), sum(|it| it.lag), is_rebalancing, now);
            // Where there is no offset, growth is a backlog, but standing still may be waiting at the end.
            trend.still_since = trend.still_since.filter(|_| lag > 0);
            self.trends.insert(key, trend);
            let queue = group.is_share().then(|| {
                let new = || if is_first { QueueTrend::default() } else { QueueTrend::of_new_group(now) };
                let known = queues_before.remove(id).unwrap_or_else(new);
                queues.entry(id.to_owned()).or_insert(known).survey(progress.values(), now)
            });

            let mut lags: Vec<_> = progress.iter().filter_map(|(id, it)| Some((state.topic(*id)?, it))).collect();
            lags.sort_by_key(|(_, it)| Reverse(it.lag));
            let lags = lags.into_iter().take(TOPICS_PER_GROUP_MAX).map(|(topic, it)| TopicLag {
                topic: topic.name.to_string(),
                lag: (it.lag - it.uncommitted).cast_unsigned(),
                uncommitted: it.uncommitted.cast_unsigned(),
            });
            let lasted = |since: Option<Instant>| since.map(|since| millis(now - since));
            Group {
                name: clip(id),
                round: 0,
                members: group.roster.len() as u64,
                coordinator: steering.coordinator(id).map(|owner| owner.node_id()),
                lag,
                uncommitted: sum(|it| it.uncommitted),
                growing_for_ms: lasted(trend.growing_since),
                still_for_ms: lasted(trend.still_since),
                rebalancing_for_ms: lasted(trend.rebalancing_since),
                topics: lags.collect(),
                queue,
            }
        };
        state.groups().map(one).collect()
    }
}

fn largest(state: &State, sizes: BTreeMap<TopicId, Topic>) -> Vec<Topic> {
    let mut sizes = Vec::from_iter(sizes);
    let steering = state.steering(None);
    sizes.sort_by_cached_key(|(id, topic)| {
        Reverse((state.freeze_of(*id).is_some(), topic.wal_bytes + topic.remote_bytes))
    });
    let named = |(id, sized): (TopicId, Topic)| {
        let topic = state.topic(id)?;
        let partitions = (0..topic.partitions.min(PARTITIONS_STEERED_MAX)).filter_map(|index| topic.partition(index));
        let leaders: BTreeSet<_> = partitions.filter_map(|it| steering.leader(it)).map(|it| it.node_id()).collect();
        let name = topic.name.to_string();
        let partitions = topic.partitions as u64;
        let freeze = state.freeze_of(id);
        let freeze = freeze.map(|it| Freeze { scope: it.scope().to_string(), slot: it.slot, reason: clip(&it.reason) });
        Some(Topic { name, partitions, freeze, leaders: leaders.into_iter().collect(), ..sized })
    };
    sizes.into_iter().filter_map(named).take(LISTED_MAX).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// For how many seconds the lag has been growing after `rounds` of log end and lag, a second apart.
    fn growing_after(rounds: impl IntoIterator<Item = (u64, u64)>) -> Option<u64> {
        let mut trend = Trend::default();
        let mut now = Instant::now();
        for (end, lag) in rounds {
            now += Duration::from_secs(1);
            trend = trend.next(end, lag, false, now);
        }
        trend.growing_since.map(|since| (now - since).as_secs())
    }

    #[test]
    fn only_a_backlog_that_is_not_worked_off_and_grows_is_falling_behind() {
        let stopped = (1..=100).map(|second| (second * 10, second * 10));
        assert_eq!(growing_after(stopped), Some(98));
        let committing_every_five_seconds = (1..=99).map(|second| (second * 10, second % 5 * 10));
        assert!(growing_after(committing_every_five_seconds) < Some(5));
        let catching_up = (1..=100).map(|second| (10_000 + second * 10, 10_000 - second * 10));
        assert_eq!(growing_after(catching_up), None);
        let idle_behind_a_marker_then_written = (1..=100).map(|_| (50, 1)).chain([(51, 2)]);
        assert_eq!(growing_after(idle_behind_a_marker_then_written), Some(0));
        let at_half_speed = (1..=250).map(|second| (second * 10, second * 5));
        assert!(growing_after(at_half_speed) > Some(100));
    }
}
