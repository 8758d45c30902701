//! How far each group is behind. A broker reports the groups that it coordinates, so sums over brokers are right.

use std::collections::BTreeMap;

use metrics::{counter, gauge};
use sakia_state::groups::Group;
use sakia_state::limits::Caps;
use sakia_state::proto::share_run::Kind;
use sakia_state::{Now, Offset, PartitionId, State, TopicId};

/// This many pairs of group and topic get a series: those that are furthest behind.
const SERIES_MAX: usize = 2000;

/// One round's measurements.
#[derive(Default)]
pub(super) struct Lags<'state> {
    groups: usize,
    members: usize,
    behind: Vec<(&'state str, &'state str, Progress)>,
}

/// Lags by group and topic. They are kept out of the process's recorder, which never forgets a series.
#[derive(Default, Clone)]
pub(crate) struct Series(Vec<(String, String, Progress)>);

/// Sums over the partitions of one topic that a group reads.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub end: i64,
    pub lag: i64,
    /// The part of `lag` that is in partitions with no offset. A reader that began at their end is not behind by it.
    pub uncommitted: i64,
    /// Of a share group.
    pub queue: Option<QueueProgress>,
}

/// In records.
#[derive(Debug, Clone, Copy, Default)]
pub struct QueueProgress {
    pub lent: u64,
    pub awaiting_dead_letters: u64,
    /// These three count from when the group began.
    pub deliveries: u64,
    pub redeliveries: u64,
    pub given_up: u64,
}

fn queues_by_topic(state: &State, id: &str, now: Now) -> BTreeMap<TopicId, Progress> {
    let mut topics = BTreeMap::<TopicId, Progress>::new();
    let settings = state.share_settings(id);
    for lending in state.queues(id).filter_map(|(it, _)| state.lending(id, &settings, it, now, &Caps::FULL)) {
        let (queue, sum) = (&lending.queue, topics.entry(lending.partition.topic).or_default());
        let lag = lending.lag();
        sum.lag = sum.lag.saturating_add(lag);
        // Records come due out of order, so the end is what has been finished and what has to be.
        sum.end = sum.end.saturating_add(lending.finished()).saturating_add(lag);
        let counts = sum.queue.get_or_insert_default();
        counts.lent += queue.runs_of(Kind::Acquired).map(|run| run.count().unsigned_abs()).sum::<u64>();
        counts.awaiting_dead_letters += queue.dying().map(|run| run.count().unsigned_abs()).sum::<u64>();
        counts.deliveries += queue.totals.deliveries;
        counts.redeliveries += queue.totals.redeliveries;
        counts.given_up += queue.totals.given_up;
    }
    topics
}

/// Records that are not due count neither in the end nor in the lag.
pub fn progress_by_topic(state: &State, id: &str, group: &Group, now: Now) -> BTreeMap<TopicId, Progress> {
    if group.is_share() {
        return queues_by_topic(state, id, now);
    }
    let mut topics = BTreeMap::<TopicId, Progress>::new();
    let mut add = |partition: PartitionId, offset: Option<Offset>| {
        let Some(log) = state.log(partition) else { return };
        let end = state.due_end(partition, now);
        let sum = topics.entry(partition.topic).or_default();
        sum.end = sum.end.saturating_add(end.0);
        let lag = (end - offset.unwrap_or_default().max(log.start())).max(0);
        sum.lag = sum.lag.saturating_add(lag);
        sum.uncommitted = sum.uncommitted.saturating_add(if offset.is_none() { lag } else { 0 });
    };
    for (partition, committed) in group.offsets.iter().filter(|(_, committed)| committed.offset >= 0) {
        add(partition, Some(Offset(committed.offset)));
    }
    // A partition whose first record stops its reader has no offset, and must not look caught up.
    let subscribed = group.roster.subscriptions.topics.iter().filter(|_| !group.roster.is_empty());
    for topic in subscribed.filter_map(|subscribed| state.topic_named(&subscribed.name)) {
        let partitions = (0..topic.partitions).filter_map(|index| topic.partition(index));
        let unread = partitions.filter(|partition| group.offsets.get(*partition).is_none());
        unread.for_each(|partition| add(partition, None));
    }
    topics
}

impl<'state> Lags<'state> {
    pub(super) fn add(&mut self, state: &'state State, id: &'state str, group: &Group, now: Now) {
        self.groups += 1;
        self.members += group.roster.len();
        let topics = progress_by_topic(state, id, group, now).into_iter();
        self.behind.extend(topics.filter_map(|(topic, it)| Some((id, &*state.topic(topic)?.name, it))));
    }

    /// Sets the gauges that hold no names, and gives the others.
    pub(super) fn publish(mut self) -> Series {
        self.behind.sort_by_key(|(.., it)| std::cmp::Reverse(it.lag));
        let (listed, unlisted) = self.behind.split_at(self.behind.len().min(SERIES_MAX));
        gauge!("sakia_group_lag_unlisted").set(unlisted.iter().fold(0.0, |sum, (.., it)| sum + it.lag as f64));
        gauge!("sakia_groups").set(self.groups as f64);
        gauge!("sakia_group_members").set(self.members as f64);
        Series(listed.iter().map(|&(group, topic, it)| (label(group), topic.into(), it)).collect())
    }
}

impl Series {
    pub(crate) fn record(self) {
        for (group, topic, progress) in self.0 {
            let labels = [("group", group), ("topic", topic)];
            gauge!("sakia_group_lag", &labels).set(progress.lag as f64);
            if let Some(queue) = progress.queue {
                gauge!("sakia_share_records_lent", &labels).set(queue.lent as f64);
                gauge!("sakia_share_dead_letters_waiting", &labels).set(queue.awaiting_dead_letters as f64);
                counter!("sakia_share_deliveries_total", &labels).absolute(queue.deliveries);
                counter!("sakia_share_redeliveries_total", &labels).absolute(queue.redeliveries);
                counter!("sakia_share_given_up_total", &labels).absolute(queue.given_up);
            }
        }
    }
}

/// The exporter takes a backslash for the start of an escape, and would give two names one label.
pub(crate) fn label(name: &str) -> String {
    name.replace('\\', r"\\")
}
