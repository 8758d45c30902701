//! Share groups (KIP-932): each group's queue in each partition. Their members are kept as other groups' are.
//!
//! Lending is a command, so a record has one holder whichever brokers its group uses, and locks outlive any of them.
//!
//! | module | holds |
//! |---|---|
//! | `queue` | the runs of offsets that a group has not finished |
//! | `lending` | what may happen to them |
//! | `decide` | the commands |

mod decide;
mod lending;
mod queue;

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};

pub use self::lending::Lending;
pub use self::queue::Queue;
use crate::format::Needs;
use crate::groups::describe_moves;
use crate::limits::{Holder, Tally};
use crate::proto::share_fact::Kind;
use crate::proto::{Refusal, ShareCommand, ShareFact, ShareRun, command, record, share_command, share_run};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Offset, PartitionId, State, TopicId, mix};

pub const SHARE_PROTOCOL_TYPE: &str = "share";
const RUNS_PER_RECORD: usize = 1024;

type Key = (Arc<str>, PartitionId);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Shares {
    /// Each with the holder for whom its group counts.
    queues: OrdMap<Key, Arc<(Queue, Holder)>>,
    /// By [`Queue::chore_at_ms`].
    chores: OrdSet<(i64, Key)>,
    pub(crate) tally: Tally,
}

/// The number by which the journal knows a member. Brokers of different releases must agree on it.
pub fn member_number(member_id: &str) -> u64 {
    member_id.bytes().fold(0, |hash, byte| mix(hash ^ u64::from(byte)))
}

fn keys(group: &str, topics: RangeInclusive<TopicId>) -> RangeInclusive<Key> {
    let group = Arc::<str>::from(group);
    (Arc::clone(&group), *PartitionId::all_of(*topics.start()).start())
        ..=(group, *PartitionId::all_of(*topics.end()).end())
}

impl ShareCommand {
    pub fn of(group_id: &str, kind: share_command::Kind) -> command::Kind {
        command::Kind::Share(ShareCommand { group_id: group_id.into(), kind: Some(kind), holder: 0 })
    }
}

impl Shares {
    fn of_topic(&self, group: &str, topic: TopicId) -> impl Iterator<Item = PartitionId> {
        self.queues.range(keys(group, topic..=topic)).map(|((_, partition), _)| *partition)
    }

    /// Puts a queue in the place of another, or removes one.
    fn set(&mut self, key: &Key, queue: Option<(Queue, Holder)>) {
        let new = queue.map(Arc::new);
        let old = match new.clone() {
            Some(new) => self.queues.insert(key.clone(), new),
            None => self.queues.remove(key),
        };
        if let Some((queue, holder)) = old.as_deref() {
            self.tally.change(*holder, queue.weight(), 0);
            queue.chore_at_ms().into_iter().for_each(|at_ms| _ = self.chores.remove(&(at_ms, key.clone())));
        }
        if let Some((queue, holder)) = new.as_deref() {
            self.tally.change(*holder, 0, queue.weight());
            self.chores.extend(queue.chore_at_ms().map(|at_ms| (at_ms, key.clone())));
        }
    }

    pub(crate) fn forget_group(&mut self, group: &str) {
        self.queues.clone().range(keys(group, TopicId(0)..=TopicId(u64::MAX))).for_each(|(key, _)| self.set(key, None));
    }
}

impl State {
    /// Whether a share group can have this id.
    pub fn check_share_group(&self, id: &str) -> Result<(), Refusal> {
        Needs { format: 2, what: "a share group" }.check(self.format())?;
        self.check_group_kind(id, true)
    }

    pub fn queue(&self, group: &str, partition: PartitionId) -> Option<&Queue> {
        self.shares.queues.get(&(group.into(), partition)).map(|it| &it.0)
    }

    /// The partitions that a share group has begun.
    pub fn queues(&self, group: &str) -> impl Iterator<Item = (PartitionId, &Queue)> {
        let queues = self.shares.queues.range(keys(group, TopicId(0)..=TopicId(u64::MAX)));
        queues.map(|((_, partition), it)| (*partition, &it.0))
    }

    /// The queues in which dead letters wait, and then those in which a lock had run out at `by_ms`.
    pub fn queues_with_chores(&self, by_ms: i64) -> impl Iterator<Item = (&str, PartitionId)> {
        let due = self.shares.chores.iter().take_while(move |(at_ms, _)| *at_ms <= by_ms);
        due.map(|(_, (group, partition))| (&**group, *partition))
    }

    /// The partitions in which some group's queue differs. The cost follows the changes.
    pub fn queues_changed_since(&self, earlier: &State) -> impl Iterator<Item = PartitionId> {
        earlier.shares.queues.diff(&self.shares.queues).map(|item| match item {
            DiffItem::Add(key, _) | DiffItem::Update { new: (key, _), .. } | DiffItem::Remove(key, _) => key.1,
        })
    }

    /// The queues in `source`, as the facts that give them to `topic` with nothing lent.
    pub(crate) fn queues_as(&self, source: TopicId, topic: TopicId) -> impl Iterator<Item = ShareFact> {
        Shares::records(self).filter_map(move |record| {
            let record::Kind::Share(mut fact) = record else { return None };
            let Some(Kind::Changed(changed)) = &mut fact.kind else { return None };
            changed.partition.as_mut().filter(|it| it.topic == source.0)?.topic = topic.0;
            Some(without_loans(fact))
        })
    }

    /// A copy's log may end earlier than its source's did, and the records that take those offsets must be delivered.
    pub(crate) fn fit_queues_to_logs(&mut self) {
        for (key, it) in &self.shares.queues.clone() {
            let (mut queue, holder) = (**it).clone();
            let fitted = self.log(key.1).map(|log| {
                queue.paint(ShareRun { base: log.end().0, end: queue.end.0, ..ShareRun::default() });
                queue.end = queue.end.min(log.end());
                queue.bygone = queue.bygone.filter(|bygone| bygone.end <= log.end().0);
                (queue, holder)
            });
            self.shares.set(key, fitted);
        }
    }
}

impl Apply for ShareFact {
    const AUDIT: Describe<Self> = Some(|fact, before, _| {
        let id = fact.group_id.as_str();
        let old = |partition| Some(before.queue(id, partition)?.start(before.log(partition)?).0);
        let (action, moves): (_, Vec<_>) = match &fact.kind {
            Some(Kind::Started(started)) => {
                ("offsets.set", started.starts.iter().map(|it| (it.partition.into(), Some(it.offset))).collect())
            }
            Some(Kind::Deleted(deleted)) => {
                let partitions = deleted.topics.iter().flat_map(|topic| before.shares.of_topic(id, TopicId(*topic)));
                ("offsets.delete", partitions.map(|partition| (partition, None)).collect())
            }
            Some(Kind::Changed(_)) | None => return Vec::new(),
        };
        describe_moves(action, id, before, moves.into_iter().map(|(partition, new)| (partition, [old(partition), new])))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let id = self.group_id.as_str();
        let holder = state.group(id).ok_or_else(|| ApplyError::missing(id))?.holder(id);
        let mut change = |partition: PartitionId, change: &dyn Fn(&mut Queue)| {
            let mut queue = state.queue(id, partition).cloned().unwrap_or_default();
            change(&mut queue);
            state.shares.set(&(id.into(), partition), Some((queue, holder)));
        };
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::Changed(changed) => change(changed.partition.into(), &|queue| {
                changed.runs.iter().for_each(|run| queue.paint(*run));
                queue.end = Offset(changed.end);
                queue.totals = changed.totals.unwrap_or_default();
                queue.bygone = changed.bygone;
            }),
            Kind::Started(started) => started.starts.iter().for_each(|start| {
                change(start.partition.into(), &|queue| {
                    queue.totals = std::mem::take(queue).totals;
                    queue.end = Offset(start.offset);
                    queue.bygone = start.bygone;
                });
            }),
            Kind::Deleted(deleted) => {
                let shares = state.shares.clone();
                let partitions = deleted.topics.iter().flat_map(|topic| shares.of_topic(id, TopicId(*topic)));
                partitions.for_each(|partition| state.shares.set(&(id.into(), partition), None));
            }
        }
        Ok(())
    }
}

impl Subject for Shares {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.shares.queues.iter().flat_map(|((group, partition), it)| {
            let queue = &it.0;
            let mut runs = queue.runs();
            let mut is_first = true;
            std::iter::from_fn(move || {
                let changed = queue.change(*partition, runs.by_ref().take(RUNS_PER_RECORD).collect());
                (std::mem::take(&mut is_first) || !changed.runs.is_empty()).then(|| {
                    record::Kind::Share(ShareFact { group_id: group.to_string(), kind: Some(Kind::Changed(changed)) })
                })
            })
        })
    }

    fn forget_topic(&mut self, topic: TopicId) {
        self.queues.clone().keys().filter(|(_, it)| it.topic == topic).for_each(|key| self.set(key, None));
    }
}

impl Restore for ShareFact {
    /// A copy has no members, so what was lent is available.
    const IN_COPY: InCopy<Self> = InCopy::Changed(|fact, _, _| Some(without_loans(fact)));

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}

fn without_loans(mut fact: ShareFact) -> ShareFact {
    if let Some(Kind::Changed(changed)) = &mut fact.kind {
        for run in changed.runs.iter_mut().filter(|run| run.kind() == share_run::Kind::Acquired) {
            *run = ShareRun {
                kind: share_run::Kind::Available.into(),
                deliveries: run.deliveries,
                ..ShareRun::of(run.offsets())
            };
        }
    }
    fact
}
