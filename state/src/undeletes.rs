//! Topics on their way back from the history. Such a topic has its number and its logs, and nobody finds it by its
//! name or its id until it is whole. So no consumer sees a part of it, and no producer creates another in its place.

use std::sync::Arc;

use imbl::OrdMap;

use crate::audit::{change, details};
use crate::draft::{DONE, Decide, Decision};
use crate::format::Needs;
use crate::proto::undelete_fact::Kind;
use crate::proto::{
    CarryOffsets, Code, CreateTopic, FinishUndelete, GroupOffset, Refusal, TopicRecord, Undelete, UndeleteCommand,
    UndeleteFact, command, fact, outcome, record, undelete_command,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, PartitionId, State, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Undeletes(OrdMap<TopicId, Arc<Undelete>>);

impl From<undelete_command::Kind> for command::Kind {
    fn from(kind: undelete_command::Kind) -> Self {
        Self::Undelete(UndeleteCommand { kind: Some(kind) })
    }
}

impl Undelete {
    pub fn topic_id(&self) -> TopicId {
        TopicId(self.topic.as_ref().map_or(0, |topic| topic.id))
    }

    /// The one that the topic will have.
    pub fn name(&self) -> &str {
        self.topic.as_ref().map_or("", |topic| &topic.name)
    }

    pub fn pin_name(&self) -> String {
        format!("undelete-{}", self.topic_id().0)
    }
}

impl State {
    pub fn undeletes(&self) -> impl Iterator<Item = &Undelete> + Send {
        self.undeletes.0.values().map(Arc::as_ref)
    }

    pub fn is_undeleting(&self, topic: TopicId) -> bool {
        self.undeletes.0.contains_key(&topic)
    }

    /// The command that gives `topic` the progress that groups have made in `source`, which is a topic of this state.
    pub fn progress_as(&self, source: TopicId, topic: TopicId) -> FinishUndelete {
        let moved = |partition: PartitionId| Some(PartitionId { topic, ..partition }.into());
        let carried = self.groups().map(|(id, group)| CarryOffsets {
            group_id: id.into(),
            offsets: (group.offsets.iter().filter(|(partition, _)| partition.topic == source))
                .map(|(partition, offset)| GroupOffset {
                    partition: moved(partition),
                    imported: false,
                    ..offset.clone()
                })
                .collect(),
        });
        let groups = carried.filter(|group| !group.offsets.is_empty()).collect();
        FinishUndelete { topic: topic.0, groups, queues: self.queues_as(source, topic).collect() }
    }
}

impl Draft {
    fn begin_undelete(&mut self, undelete: &Undelete) -> Decision {
        let source = undelete.topic.clone().unwrap_or_default();
        self.state.check_name_unfrozen(&source.name)?;
        self.state.check_room_for_pin(0)?;
        let TopicRecord { name, uuid, partitions, settings, holder, replication_factors, .. } = source;
        let mut topic =
            self.new_topic(&CreateTopic { name, uuid, partitions, settings, holder, replication_factor: 0 })?;
        topic.replication_factors = replication_factors;
        let begun = Undelete { topic: Some(topic.clone()), ..undelete.clone() };
        self.record(fact::Kind::Undelete(UndeleteFact { kind: Some(Kind::Begun(begun)) }))?;
        Ok(outcome::Kind::Topic(topic))
    }

    fn finish_undelete(&mut self, FinishUndelete { topic, groups, queues }: &FinishUndelete) -> Decision {
        if self.state.is_undeleting(TopicId(*topic)) {
            self.state.check_unfrozen(TopicId(*topic))?;
            self.record(fact::Kind::Undelete(UndeleteFact { kind: Some(Kind::Finished(*topic)) }))?;
            groups.iter().try_for_each(|group| self.bring_offsets_back(group))?;
            queues.iter().try_for_each(|queue| self.bring_queue_back(queue))?;
            self.begin_grace_of(TopicId(*topic))?;
        }
        DONE
    }
}

impl Decide for UndeleteCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool =
        |command| !matches!(command.kind, Some(undelete_command::Kind::Finish(_)));

    fn decide(&self, draft: &mut Draft) -> Decision {
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            undelete_command::Kind::Begin(undelete) => draft.begin_undelete(undelete),
            undelete_command::Kind::Finish(finish) => draft.finish_undelete(finish),
            undelete_command::Kind::Cancel(delete) if draft.state.is_undeleting(TopicId(delete.topic)) => {
                delete.decide(draft)
            }
            undelete_command::Kind::Cancel(_) => {
                Err(Refusal::new(Code::InvalidRequest, "the topic is not on its way back any more").into())
            }
        }
    }
}

impl Apply for UndeleteFact {
    const AUDIT: Describe<Self> = Some(|fact, _, _| match &fact.kind {
        Some(Kind::Begun(it)) => {
            change("topic.undelete", it.name(), details([("source", &it.source_name), ("entry", &it.slot)]))
        }
        Some(Kind::Finished(_)) | None => Vec::new(),
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::Begun(undelete) => {
                undelete.topic.as_ref().ok_or_else(ApplyError::unknown_kind)?.apply(state)?;
                state.topics.set_visible(undelete.topic_id(), false);
                state.undeletes.0.insert(undelete.topic_id(), Arc::new(undelete.clone()));
                Ok(())
            }
            Kind::Finished(topic) => {
                state.undeletes.0.remove(&TopicId(*topic)).ok_or_else(|| ApplyError::missing(TopicId(*topic)))?;
                state.topics.set_visible(TopicId(*topic), true);
                // By this, groups that subscribe to a pattern see that the topics have changed.
                state.raise_leader_epoch()
            }
        }
    }

    fn values_need(&self) -> Needs {
        let topic = if let Some(Kind::Begun(undelete)) = &self.kind { undelete.topic.as_ref() } else { None };
        topic.map_or(Needs::FIRST, Apply::values_need)
    }
}

impl Subject for Undeletes {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.undeletes().map(|it| record::Kind::Undelete(UndeleteFact { kind: Some(Kind::Begun(it.clone())) }))
    }

    fn forget_topic(&mut self, topic: TopicId) {
        self.0.remove(&topic);
    }
}

impl Restore for UndeleteFact {
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
