//! Topics: creating, growing, configuring and deleting them.

pub(crate) mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;

use self::settings::TopicSettings;
use crate::draft::{DONE, Decision};
use crate::proto::{
    Code, ConfigureTopic, CreateTopic, DeleteTopic, GrowTopic, Refusal, TopicConfigured, TopicRecord, fact, outcome,
};
use crate::{ApplyError, Draft, PartitionId, State, TopicId};

const NAME_BYTES_MAX: usize = 249;
const TOPICS_MAX: usize = 100_000;
/// librdkafka refuses a Metadata reply in which one topic has more.
const TOPIC_PARTITIONS_MAX: i32 = 100_000;
const CLUSTER_PARTITIONS_MAX: i64 = 500_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Topics {
    by_id: OrdMap<TopicId, Arc<Topic>>,
    by_name: OrdMap<Arc<str>, TopicId>,
    by_uuid: OrdMap<u128, TopicId>,
    partitions: i64,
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
    pub overrides: BTreeMap<String, String>,
    pub settings: TopicSettings,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<PartitionId> {
        (0..self.partitions).contains(&index).then_some(PartitionId { topic: self.id, index })
    }

    pub fn record(&self) -> TopicRecord {
        TopicRecord {
            id: self.id.0,
            name: self.name.to_string(),
            uuid: self.uuid.to_be_bytes().to_vec(),
            partitions: self.partitions,
            settings: self.overrides.clone(),
        }
    }
}

/// Kafka's rule for topic names.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if name.is_empty() || name == "." || name == ".." || name.len() > NAME_BYTES_MAX || !name.bytes().all(legal) {
        let rule = format!(
            "a topic name has 1 to {NAME_BYTES_MAX} of a-z, A-Z, 0-9, '.', '_' and '-', and is not '.' or '..'"
        );
        return Err(Refusal::new(Code::InvalidTopic, rule));
    }
    Ok(())
}

impl Topics {
    pub(crate) fn insert(&mut self, record: &TopicRecord) -> Result<(), ApplyError> {
        let uuid = record.uuid.as_slice().try_into().map_err(|_| ApplyError("a topic id is not 16 bytes".into()))?;
        let topic = Topic {
            id: TopicId(record.id),
            name: record.name.as_str().into(),
            uuid: u128::from_be_bytes(uuid),
            partitions: record.partitions,
            overrides: record.settings.clone(),
            settings: TopicSettings::read(&record.settings),
        };
        self.last_id = self.last_id.max(record.id);
        self.partitions += i64::from(topic.partitions);
        self.by_name.insert(Arc::clone(&topic.name), topic.id);
        self.by_uuid.insert(topic.uuid, topic.id);
        self.by_id.insert(topic.id, Arc::new(topic));
        Ok(())
    }

    pub(crate) fn apply_grown(&mut self, grown: &GrowTopic) -> Result<(), ApplyError> {
        let before = std::mem::replace(&mut self.get_mut(grown.topic)?.partitions, grown.partitions);
        self.partitions += i64::from(grown.partitions) - i64::from(before);
        Ok(())
    }

    pub(crate) fn apply_configured(&mut self, configured: &TopicConfigured) -> Result<(), ApplyError> {
        let topic = self.get_mut(configured.topic)?;
        topic.settings = TopicSettings::read(&configured.settings);
        topic.overrides = configured.settings.clone();
        Ok(())
    }

    fn get_mut(&mut self, id: u64) -> Result<&mut Topic, ApplyError> {
        self.by_id.get_mut(&TopicId(id)).map(Arc::make_mut).ok_or_else(|| ApplyError::missing(TopicId(id)))
    }

    fn check_partitions(&self, present: i32, wanted: i32) -> Result<(), Refusal> {
        if wanted <= present {
            let message = match present {
                0 => "a topic needs at least one partition".into(),
                _ => format!("the topic already has {present} partitions, and the count can only grow"),
            };
            return Err(Refusal::new(Code::InvalidPartitions, message));
        }
        if wanted > TOPIC_PARTITIONS_MAX || self.partitions + i64::from(wanted - present) > CLUSTER_PARTITIONS_MAX {
            let limits =
                format!("a topic has at most {TOPIC_PARTITIONS_MAX} partitions, a cluster {CLUSTER_PARTITIONS_MAX}");
            return Err(Refusal::new(Code::PolicyViolation, limits));
        }
        Ok(())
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

    /// All topics, by name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.by_name.values().filter_map(|id| self.topic(*id))
    }

    pub(crate) fn apply_topic_deleted(&mut self, deleted: &DeleteTopic) -> Result<(), ApplyError> {
        let topic = self.topics.by_id.remove(&TopicId(deleted.topic)).ok_or_else(|| ApplyError::missing(deleted))?;
        self.topics.by_name.remove(&topic.name);
        self.topics.by_uuid.remove(&topic.uuid);
        self.topics.partitions -= i64::from(topic.partitions);
        self.logs.remove_topic(topic.id);
        self.producers.forget_topic(topic.id);
        self.groups.forget_topic(topic.id);
        self.compaction.forget_topic(topic.id);
        // Clients ignore the leaders of a topic that comes back under this name unless its epoch is higher.
        self.raise_leader_epoch()
    }
}

pub(crate) fn unknown_topic() -> Refusal {
    Refusal::new(Code::UnknownTopicOrPartition, "the topic or partition does not exist")
}

impl Draft {
    pub(crate) fn create_topic(&mut self, create: &CreateTopic) -> Decision {
        check_topic_name(&create.name)?;
        let topics = &self.state.topics;
        if topics.by_name.contains_key(create.name.as_str()) {
            return Err(
                Refusal::new(Code::TopicAlreadyExists, format!("topic '{}' already exists", create.name)).into()
            );
        }
        let uuid = create.uuid.as_slice().try_into().map(u128::from_be_bytes);
        if !uuid.is_ok_and(|uuid| uuid > 1 && !topics.by_uuid.contains_key(&uuid)) {
            return Err(Refusal::new(Code::InvalidRequest, "the topic id is reserved or in use").into());
        }
        if topics.by_id.len() >= TOPICS_MAX {
            return Err(
                Refusal::new(Code::PolicyViolation, format!("a cluster has at most {TOPICS_MAX} topics")).into()
            );
        }
        topics.check_partitions(0, create.partitions)?;
        settings::check(&create.settings)?;
        let record = TopicRecord {
            id: topics.last_id + 1,
            name: create.name.clone(),
            uuid: create.uuid.clone(),
            partitions: create.partitions,
            settings: create.settings.clone(),
        };
        self.record(fact::Kind::TopicCreated(record.clone()))?;
        Ok(outcome::Kind::Topic(record))
    }

    pub(crate) fn delete_topic(&mut self, delete: &DeleteTopic) -> Decision {
        self.state.topic(TopicId(delete.topic)).ok_or_else(unknown_topic)?;
        self.record(fact::Kind::TopicDeleted(*delete))?;
        DONE
    }

    pub(crate) fn grow_topic(&mut self, grow: &GrowTopic) -> Decision {
        let topic = self.state.topic(TopicId(grow.topic)).ok_or_else(unknown_topic)?;
        self.state.topics.check_partitions(topic.partitions, grow.partitions)?;
        self.record(fact::Kind::TopicGrown(*grow))?;
        DONE
    }

    pub(crate) fn configure_topic(&mut self, configure: &ConfigureTopic) -> Decision {
        let topic = self.state.topic(TopicId(configure.topic)).ok_or_else(unknown_topic)?;
        let mut settings = if configure.replace { BTreeMap::new() } else { topic.overrides.clone() };
        for change in &configure.changes {
            settings::change(&mut settings, change)?;
        }
        settings::check(&settings)?;
        if settings != topic.overrides {
            self.record(fact::Kind::TopicConfigured(TopicConfigured { topic: configure.topic, settings }))?;
        }
        DONE
    }
}
