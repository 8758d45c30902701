//! A restored copy's grace period, in which nothing expires or is compacted (R17).
//!
//! A copy has its source's format, so the period must be stored in what format 1 has. It is stored as **marks**:
//! [`Compacted`] records of a partition that no topic can have, which every release keeps and none acts on.
//!
//! | the mark of | says |
//! |---|---|
//! | topic 0 | the topics up to the id `clean_end` are in grace until `horizon_ms`, which the first broker fills in |
//! | another topic | that topic has left the grace period, or was undeleted and has its own until `horizon_ms` |

use crate::audit::{Details, change};
use crate::draft::{DONE, Decision, Halt};
use crate::loss::Loss;
use crate::proto::{AuditEvent, Compacted, Member, command, fact};
use crate::{Draft, Now, PartitionId, State, TopicId, TopicSettings};

pub const GRACE_MS: i64 = 7 * 24 * 3600 * 1000;
const MARK_INDEX: i32 = i32::MAX;
const WHOLE_COPY: TopicId = TopicId(0);

fn place_of_mark(topic: TopicId) -> PartitionId {
    PartitionId { topic, index: MARK_INDEX }
}

/// The commands are marks too, so that no new one is needed at format 1.
impl command::Kind {
    /// The sequencer sends this once it knows the time. Until then the period has all its days left.
    pub fn begin_grace() -> Self {
        Self::Compacted(Compacted { partition: Some(place_of_mark(WHOLE_COPY).into()), ..Compacted::default() })
    }

    pub fn end_grace() -> Self {
        Self::Compacted(Compacted {
            partition: Some(place_of_mark(WHOLE_COPY).into()),
            clean_end: 0,
            horizon_ms: Some(0),
        })
    }
}

impl Member {
    /// A release that has only format 1 keeps the marks, but as the sequencer it lets records expire all the same.
    pub fn knows_grace(&self) -> bool {
        self.reader_version > 1
    }
}

impl Compacted {
    pub(crate) fn is_mark(&self) -> bool {
        PartitionId::from(self.partition).index == MARK_INDEX
    }

    /// Of a command.
    pub(crate) fn ends_grace(&self) -> bool {
        self.is_mark() && self.horizon_ms.is_some()
    }

    /// The only marks that an administrator causes are those that end the period.
    pub(crate) fn describe_mark(&self, before: &State) -> Vec<AuditEvent> {
        let resource = match PartitionId::from(self.partition).topic {
            WHOLE_COPY => "cluster",
            topic => before.topic_name(topic.0),
        };
        change("grace.end", resource, Details::new())
    }
}

impl State {
    /// How long the grace period has left at the cluster time `now_ms`, if it is running or has yet to begin.
    pub fn grace_left_ms(&self, now_ms: i64) -> Option<i64> {
        let until_ms = self.mark(WHOLE_COPY)?.horizon_ms;
        let left_ms = until_ms.map_or(GRACE_MS, |until_ms| until_ms.saturating_sub(now_ms.max(self.time_ms)));
        Some(left_ms).filter(|left_ms| *left_ms > 0)
    }

    /// The same for a topic, if it came with the copy or was undeleted, and still keeps all its records.
    pub fn topic_grace_left_ms(&self, topic: TopicId, now_ms: i64) -> Option<i64> {
        match self.mark(topic) {
            Some(own) => Some(own.horizon_ms?.saturating_sub(now_ms.max(self.time_ms))).filter(|left_ms| *left_ms > 0),
            None if topic.0 <= self.mark(WHOLE_COPY)?.clean_end.cast_unsigned() => self.grace_left_ms(now_ms),
            None => None,
        }
    }

    pub fn is_in_grace(&self, topic: TopicId, now_ms: i64) -> bool {
        self.topic_grace_left_ms(topic, now_ms).is_some()
    }

    /// Whoever changes what a topic keeps has decided that afresh, so the new settings apply at once.
    pub(crate) fn change_ends_grace(&self, topic: TopicId, before: TopicSettings, after: TopicSettings) -> bool {
        let kept = |it: TopicSettings| (it.delete, it.compact, it.retention_ms, it.retention_bytes);
        kept(before) != kept(after) && self.is_in_grace(topic, self.time_ms)
    }

    /// The mark of a copy that no broker has served yet.
    pub(crate) fn new_grace(&self) -> Compacted {
        let partition = Some(place_of_mark(WHOLE_COPY).into());
        Compacted { partition, clean_end: self.topics.last_id.cast_signed(), horizon_ms: None }
    }

    fn mark(&self, topic: TopicId) -> Option<Compacted> {
        Some(self.compacted(place_of_mark(topic))).filter(Compacted::is_mark)
    }
}

impl Draft {
    /// A part of every takeover that follows `before`. A copy that an earlier release made has no mark, or its source's.
    pub(crate) fn mark_untouched_copy(&mut self, before: &State) -> Result<(), Halt> {
        if before.sequencer().is_none() && before.takeovers().eq([before.slot]) && before.wal_moved_at() != before.slot
        {
            self.record(fact::Kind::Compacted(before.new_grace()))?;
        }
        Ok(())
    }

    pub(crate) fn decide_grace(&mut self, command: &Compacted) -> Decision {
        let Now { cluster_ms, wall_ms, .. } = self.now;
        if command.ends_grace() {
            self.spend_permit(Loss::Grace)?;
            let has_own =
                |topic: &TopicId| self.state.mark(*topic).is_some() && self.state.is_in_grace(*topic, cluster_ms);
            let undeleted: Vec<TopicId> = self.state.topics().map(|topic| topic.id).filter(has_own).collect();
            undeleted.into_iter().try_for_each(|topic| self.mark_topic(topic, None))?;
        }
        let Some(mark) = self.state.mark(WHOLE_COPY).filter(|_| self.state.grace_left_ms(cluster_ms).is_some()) else {
            return DONE;
        };
        // At format 1 the cluster's time jumps ahead to wall time once two clocks prove that, which must end nothing.
        let began_ms = if self.state.records_offset() { cluster_ms } else { cluster_ms.max(wall_ms) };
        let horizon_ms = match command.ends_grace() {
            true => Some(cluster_ms),
            false => mark.horizon_ms.or(Some(began_ms.saturating_add(GRACE_MS))),
        };
        if horizon_ms != mark.horizon_ms {
            self.record(fact::Kind::Compacted(Compacted { horizon_ms, ..mark }))?;
        }
        DONE
    }

    pub(crate) fn end_grace_if_changed(&mut self, topic: TopicId, before: TopicSettings) -> Result<(), Halt> {
        if self.state.topic(topic).is_some_and(|it| self.state.change_ends_grace(topic, before, it.settings)) {
            self.mark_topic(topic, None)?;
        }
        Ok(())
    }

    pub(crate) fn begin_grace_of(&mut self, topic: TopicId) -> Result<(), Halt> {
        self.mark_topic(topic, Some(self.state.time_ms.saturating_add(GRACE_MS)))
    }

    fn mark_topic(&mut self, topic: TopicId, horizon_ms: Option<i64>) -> Result<(), Halt> {
        let partition = Some(place_of_mark(topic).into());
        self.record(fact::Kind::Compacted(Compacted { partition, clean_end: 0, horizon_ms }))
    }
}
