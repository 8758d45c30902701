//! What a cluster's state becomes in a copy of the cluster.

use crate::draft::Halt;
use crate::proto::record::Kind;
use crate::proto::{
    ClusterRecord, DeleteTopic, GroupHeader, GroupRecord, GroupSummary, LogRecord, Record, Subscriptions, TopicRecord,
    fact, group_record,
};
use crate::{ApplyError, Draft, Slot, State, Topic};

/// The source goes on giving out producer ids after the moment that is copied, and their holders may come to the copy.
/// So its own start from the clock, at this many a millisecond.
const PRODUCER_IDS_PER_MS: i64 = 1000;

/// Where a copy begins. Its topics and logs take the place of the source's.
#[derive(Debug, Clone, Default)]
pub struct Founding {
    pub slot: Slot,
    pub time_ms: i64,
    /// When the copy is made.
    pub now_ms: i64,
    /// No batch in the logs has a higher one.
    pub leader_epoch: i32,
    pub topics: Vec<TopicRecord>,
    pub logs: Vec<LogRecord>,
}

impl State {
    /// The state after one more entry, which aborts every open transaction and deletes the topics not kept.
    pub fn settled(&self, keep: impl Fn(&Topic) -> bool) -> Result<State, ApplyError> {
        let mut draft = Draft::new(self, self.time_ms);
        match draft.abort_open(|_| true) {
            Ok(()) => {}
            Err(Halt::Broken(error)) => return Err(error),
            Err(Halt::Refused(refusal)) => return Err(ApplyError(refusal.message)),
        }
        for topic in self.topics().filter(|topic| !keep(topic)) {
            draft.record(fact::Kind::TopicDeleted(DeleteTopic { topic: topic.id.0 }))?;
        }
        Ok(draft.finish().0)
    }

    /// A [settled](State::settled) state as that of a new cluster: no process and no object of this one is left in it.
    /// Its logs must list their own aborted transactions.
    pub fn refounded(&self, founding: Founding) -> Result<State, ApplyError> {
        let Founding { slot, time_ms, now_ms, leader_epoch, topics, logs } = founding;
        let carried = self.records().filter_map(|record| match record.kind? {
            Kind::Cluster(cluster) => Some(Kind::Cluster(ClusterRecord {
                slot: slot.0,
                time_ms,
                sequencer: None,
                takeovers: vec![slot.0],
                leader_epoch: cluster.leader_epoch.max(leader_epoch),
                last_node_id: 0,
                next_producer_id: cluster.next_producer_id.max(now_ms.saturating_mul(PRODUCER_IDS_PER_MS)),
                ..cluster
            })),
            Kind::Group(record) => self.without_members(record, now_ms).map(Kind::Group),
            Kind::Member(_) | Kind::Departed(_) | Kind::Tiering(_) | Kind::Audit(_) => None,
            Kind::Topic(_) | Kind::Log(_) | Kind::Aborts(_) => None,
            kept @ (Kind::Producer(_) | Kind::Transaction(_) | Kind::Compacted(_)) => Some(kept),
            kept @ (Kind::Security(_) | Kind::Quota(_)) => Some(kept),
        });
        let mut state = State::default();
        for kind in carried.chain(topics.into_iter().map(Kind::Topic)).chain(logs.into_iter().map(Kind::Log)) {
            state.restore(Record { kind: Some(kind) })?;
        }
        Ok(state)
    }

    /// A group as if its members had all left at `now_ms`, so that nobody waits for them and its offsets last.
    fn without_members(&self, record: GroupRecord, now_ms: i64) -> Option<GroupRecord> {
        self.group(&record.group_id)?.offsets.iter().next()?;
        let kind = match record.kind? {
            group_record::Kind::Summary(summary) => {
                let GroupHeader { kind, generation, protocol_type, .. } = summary.header.unwrap_or_default();
                let generation = generation.saturating_add(1);
                group_record::Kind::Summary(GroupSummary {
                    header: Some(GroupHeader { kind, generation, protocol_type, ..GroupHeader::default() }),
                    subscriptions: Some(Subscriptions::default()),
                    changed_ms: now_ms,
                    ..summary
                })
            }
            group_record::Kind::Member(_) => return None,
            offsets @ group_record::Kind::Offsets(_) => offsets,
        };
        Some(GroupRecord { group_id: record.group_id, kind: Some(kind) })
    }
}
