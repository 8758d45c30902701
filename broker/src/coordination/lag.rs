//! How far each group is behind. A broker reports the groups that it coordinates, so sums over brokers are right.

use std::collections::BTreeMap;

use metrics::{Gauge, gauge};
use sakia_state::groups::Group;
use sakia_state::{Log, Offset, State, TopicId};

/// A series lasts for as long as the process, so this many pairs of group and topic get one, and no more.
const SERIES_MAX: usize = 2000;

/// One round's measurements.
#[derive(Default)]
pub(super) struct Lags<'state> {
    groups: usize,
    members: usize,
    behind: Vec<(&'state str, &'state str, i64)>,
}

#[derive(Default)]
pub(super) struct Gauges {
    series: BTreeMap<(String, String), Gauge>,
}

/// Sums over the partitions of one topic that a group reads.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub end: i64,
    pub lag: i64,
    /// The part of `lag` that is in partitions with no offset. A reader that began at their end is not behind by it.
    pub uncommitted: i64,
}

pub fn progress_by_topic(state: &State, group: &Group) -> BTreeMap<TopicId, Progress> {
    let mut topics = BTreeMap::<TopicId, Progress>::new();
    let mut add = |topic, log: &Log, offset: Option<Offset>| {
        let sum = topics.entry(topic).or_default();
        sum.end = sum.end.saturating_add(log.end().0);
        let lag = (log.end() - offset.unwrap_or_default().max(log.start())).max(0);
        sum.lag = sum.lag.saturating_add(lag);
        sum.uncommitted = sum.uncommitted.saturating_add(if offset.is_none() { lag } else { 0 });
    };
    for (partition, committed) in group.offsets.iter().filter(|(_, committed)| committed.offset >= 0) {
        state.log(partition).into_iter().for_each(|log| add(partition.topic, log, Some(Offset(committed.offset))));
    }
    // A partition whose first record stops its reader has no offset, and must not look caught up.
    let subscribed = group.roster.subscriptions.topics.iter().filter(|_| !group.roster.is_empty());
    for topic in subscribed.filter_map(|subscribed| state.topic_named(&subscribed.name)) {
        let partitions = (0..topic.partitions).filter_map(|index| topic.partition(index));
        let unread = partitions.filter(|partition| group.offsets.get(*partition).is_none());
        unread.filter_map(|partition| state.log(partition)).for_each(|log| add(topic.id, log, None));
    }
    topics
}

impl<'state> Lags<'state> {
    pub(super) fn add(&mut self, state: &'state State, id: &'state str, group: &Group) {
        self.groups += 1;
        self.members += group.roster.len();
        // A group that has never been behind spends no series.
        let behind = progress_by_topic(state, group).into_iter().filter(|(_, progress)| progress.lag > 0);
        self.behind.extend(behind.filter_map(|(topic, it)| Some((id, &*state.topic(topic)?.name, it.lag))));
    }
}

impl Gauges {
    pub(super) fn publish(&mut self, mut lags: Lags<'_>) {
        lags.behind.sort_by_key(|&(.., lag)| std::cmp::Reverse(lag));
        let mut listed = BTreeMap::new();
        let mut unlisted = 0.0;
        for (group, topic, lag) in lags.behind {
            let key = (group.to_owned(), topic.to_owned());
            if self.series.len() < SERIES_MAX {
                let series = || gauge!("sakia_group_lag", "group" => label(group), "topic" => topic.to_owned());
                self.series.entry(key.clone()).or_insert_with(series);
            }
            match self.series.contains_key(&key) {
                true => drop(listed.insert(key, lag as f64)),
                false => unlisted += lag as f64,
            }
        }
        self.series.iter().for_each(|(key, series)| series.set(listed.get(key).copied().unwrap_or_default()));
        gauge!("sakia_group_lag_unlisted").set(unlisted);
        gauge!("sakia_groups").set(lags.groups as f64);
        gauge!("sakia_group_members").set(lags.members as f64);
    }
}

/// The exporter takes a backslash for the start of an escape, and would give two groups one label.
fn label(group: &str) -> String {
    group.replace('\\', r"\\")
}
