//! Topics: creating, growing, configuring and deleting them.

mod decide;
pub(crate) mod replication;

use std::sync::Arc;

use imbl::OrdMap;

use crate::audit::{Details, change, details, step};
use crate::format::Needs;
use crate::limits::{Holder, Tally};
use crate::proto::{Code, DeleteTopic, GrowTopic, Refusal, TopicConfigured, TopicRecord, record};
use crate::settings::{Overrides, Scope, TopicSettings, differences};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, PartitionId, State, TopicId};

/// The audit trail is what says which topics have been deleted, and when.
pub const TOPIC_DELETE_ACTION: &str = "topic.delete";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Topics {
    by_id: OrdMap<TopicId, Arc<Topic>>,
    by_name: OrdMap<Arc<str>, TopicId>,
    by_uuid: OrdMap<u128, TopicId>,
    count: Tally,
    partitions: Tally,
    pub(crate) last_id: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// Kafka's topic id.
    pub uuid: u128,
    pub partitions: i32,
    /// The settings that were set, as they were written.
    pub overrides: Overrides,
    /// Those, and the cluster's defaults for the rest.
    pub settings: TopicSettings,
    /// As in its record.
    replication_factors: Vec<i32>,
    /// Who created it, if that was recorded.
    creator: Holder,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<PartitionId> {
        (0..self.partitions).contains(&index).then_some(PartitionId { topic: self.id, index })
    }

    /// For whom it counts against the limits.
    pub fn holder(&self) -> Holder {
        self.creator.or_named(&self.name)
    }

    pub fn record(&self) -> TopicRecord {
        TopicRecord {
            id: self.id.0,
            name: self.name.to_string(),
            uuid: self.uuid.to_be_bytes().to_vec(),
            partitions: self.partitions,
            settings: self.overrides.clone(),
            holder: self.creator.into(),
            replication_factors: self.replication_factors.clone(),
        }
    }
}

impl Topics {
    fn insert(&mut self, record: &TopicRecord, cluster: &Overrides) -> Result<(), ApplyError> {
        let uuid = record.uuid.as_slice().try_into().map_err(|_| ApplyError("a topic id is not 16 bytes".into()))?;
        let topic = Topic {
            id: TopicId(record.id),
            name: record.name.as_str().into(),
            uuid: u128::from_be_bytes(uuid),
            partitions: record.partitions,
            overrides: record.settings.clone(),
            settings: TopicSettings::read(&record.settings, cluster),
            replication_factors: record.replication_factors.clone(),
            creator: record.holder.into(),
        };
        self.last_id = self.last_id.max(record.id);
        self.count.change(topic.holder(), 0, 1);
        self.partitions.change(topic.holder(), 0, topic.partitions.max(0) as usize);
        self.by_name.insert(Arc::clone(&topic.name), topic.id);
        self.by_uuid.insert(topic.uuid, topic.id);
        self.by_id.insert(topic.id, Arc::new(topic));
        Ok(())
    }

    /// A topic that is not visible is found only by its number.
    pub(crate) fn set_visible(&mut self, id: TopicId, is_visible: bool) {
        let Some(topic) = self.by_id.get(&id) else { return };
        if is_visible {
            self.by_name.insert(Arc::clone(&topic.name), id);
            self.by_uuid.insert(topic.uuid, id);
        } else {
            self.by_name.remove(&topic.name);
            self.by_uuid.remove(&topic.uuid);
        }
    }

    /// The cluster's defaults have changed.
    pub(crate) fn inherit(&mut self, cluster: &Overrides) {
        for topic in self.by_id.clone().values() {
            let settings = TopicSettings::read(&topic.overrides, cluster);
            if settings != topic.settings {
                self.by_id.insert(topic.id, Arc::new(Topic { settings, ..Topic::clone(topic) }));
            }
        }
    }

    fn get_mut(&mut self, id: u64) -> Result<&mut Topic, ApplyError> {
        self.by_id.get_mut(&TopicId(id)).map(Arc::make_mut).ok_or_else(|| ApplyError::missing(TopicId(id)))
    }
}

impl State {
    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.by_id.get(&id).map(Arc::as_ref)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.topics.by_name.get(name)?)
    }

    pub fn topic_with_uuid(&self, uuid: u128) -> Option<&Topic> {
        self.topic(*self.topics.by_uuid.get(&uuid)?)
    }

    pub fn partition_named(&self, topic: &str, index: i32) -> Option<PartitionId> {
        self.topic_named(topic)?.partition(index)
    }

    /// The topic of a partition that exists.
    pub fn topic_of(&self, partition: PartitionId) -> Option<&Topic> {
        self.topic(partition.topic).filter(|topic| topic.partition(partition.index).is_some())
    }

    /// Empty if there is no such topic.
    pub(crate) fn topic_name(&self, id: u64) -> &str {
        self.topic(TopicId(id)).map_or("", |topic| &topic.name)
    }

    /// All topics, by name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.by_name.values().filter_map(|id| self.topic(*id))
    }

    pub fn topics_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &Topic> {
        let from_there = self.topics.by_name.range(Arc::<str>::from(prefix)..);
        from_there.take_while(move |(name, _)| name.starts_with(prefix)).filter_map(|(_, id)| self.topic(*id))
    }
}

pub(crate) fn unknown_topic() -> Refusal {
    Refusal::new(Code::UnknownTopicOrPartition, "the topic or partition does not exist")
}

impl Apply for TopicRecord {
    const AUDIT: Describe<Self> = Some(|topic, _, _| {
        let mut settings = topic.settings.clone();
        settings.insert("partitions".into(), topic.partitions.to_string());
        settings.extend(topic.replication_factors.first().map(|it| ("replication_factor".into(), it.to_string())));
        change("topic.create", &topic.name, settings)
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.topics.insert(self, &state.settings.cluster.settings)
    }

    fn values_need(&self) -> Needs {
        Scope::Topic.need(&self.settings)
    }
}

impl Apply for GrowTopic {
    const AUDIT: Describe<Self> = Some(|grown, before, _| {
        let present = before.topic(TopicId(grown.topic)).map_or(0, |topic| topic.partitions);
        change(
            "topic.grow",
            before.topic_name(grown.topic),
            details([("partitions", &step(present, grown.partitions))]),
        )
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let topic = state.topics.get_mut(self.topic)?;
        let holder = topic.holder();
        let before = std::mem::replace(&mut topic.partitions, self.partitions);
        state.topics.partitions.change(holder, before.max(0) as usize, self.partitions.max(0) as usize);
        Ok(())
    }
}

impl Apply for TopicConfigured {
    const AUDIT: Describe<Self> = Some(|configured, before, _| {
        let old = before.topic(TopicId(configured.topic)).map(|topic| topic.overrides.clone()).unwrap_or_default();
        change("topic.configure", before.topic_name(configured.topic), differences(&old, &configured.settings))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let topic = state.topics.get_mut(self.topic)?;
        topic.settings = TopicSettings::read(&self.settings, &state.settings.cluster.settings);
        topic.overrides = self.settings.clone();
        Ok(())
    }

    fn values_need(&self) -> Needs {
        Scope::Topic.need(&self.settings)
    }
}

impl Apply for DeleteTopic {
    const AUDIT: Describe<Self> = Some(|deleted, before, _| {
        let action =
            if before.is_undeleting(TopicId(deleted.topic)) { "topic.undelete.cancel" } else { TOPIC_DELETE_ACTION };
        change(action, before.topic_name(deleted.topic), Details::new())
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.topic(TopicId(self.topic)).ok_or_else(|| ApplyError::missing(self))?;
        state.forget_topic(TopicId(self.topic));
        // Clients ignore the leaders of a topic that comes back under this name unless its epoch is higher.
        state.raise_leader_epoch()
    }
}

impl Subject for Topics {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.topics().map(|topic| record::Kind::Topic(topic.record()))
    }

    fn forget_topic(&mut self, topic: TopicId) {
        if let Some(topic) = self.by_id.remove(&topic) {
            self.by_name.remove(&topic.name);
            self.by_uuid.remove(&topic.uuid);
            self.count.change(topic.holder(), 1, 0);
            self.partitions.change(topic.holder(), topic.partitions.max(0) as usize, 0);
        }
    }
}

impl Restore for TopicRecord {
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
