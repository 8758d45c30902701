//! Whether a topic may be created, deleted, grown or configured.

use std::collections::BTreeMap;

use super::{Topics, check_topic_name, settings, unknown_topic};
use crate::draft::{DONE, Decide, Decision};
use crate::proto::{
    Code, ConfigureTopic, CreateTopic, DeleteTopic, GrowTopic, Refusal, TopicConfigured, TopicRecord, fact, outcome,
};
use crate::{Draft, TopicId};

const TOPICS_MAX: usize = 100_000;
/// librdkafka refuses a Metadata reply in which one topic has more.
const TOPIC_PARTITIONS_MAX: i32 = 100_000;
const CLUSTER_PARTITIONS_MAX: i64 = 500_000;

impl Topics {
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

impl Decide for CreateTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        check_topic_name(&self.name)?;
        let topics = &draft.state.topics;
        if topics.by_name.contains_key(self.name.as_str()) {
            return Err(Refusal::new(Code::TopicAlreadyExists, format!("topic '{}' already exists", self.name)).into());
        }
        let uuid = self.uuid.as_slice().try_into().map(u128::from_be_bytes);
        if !uuid.is_ok_and(|uuid| uuid > 1 && !topics.by_uuid.contains_key(&uuid)) {
            return Err(Refusal::new(Code::InvalidRequest, "the topic id is reserved or in use").into());
        }
        if topics.by_id.len() >= TOPICS_MAX {
            return Err(
                Refusal::new(Code::PolicyViolation, format!("a cluster has at most {TOPICS_MAX} topics")).into()
            );
        }
        topics.check_partitions(0, self.partitions)?;
        settings::check(&self.settings)?;
        let record = TopicRecord {
            id: topics.last_id + 1,
            name: self.name.clone(),
            uuid: self.uuid.clone(),
            partitions: self.partitions,
            settings: self.settings.clone(),
        };
        draft.record(fact::Kind::TopicCreated(record.clone()))?;
        Ok(outcome::Kind::Topic(record))
    }
}

impl Decide for DeleteTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        draft.state.topic(TopicId(self.topic)).ok_or_else(unknown_topic)?;
        draft.record(fact::Kind::TopicDeleted(*self))?;
        DONE
    }
}

impl Decide for GrowTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let topic = draft.state.topic(TopicId(self.topic)).ok_or_else(unknown_topic)?;
        draft.state.topics.check_partitions(topic.partitions, self.partitions)?;
        draft.record(fact::Kind::TopicGrown(*self))?;
        DONE
    }
}

impl Decide for ConfigureTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let topic = draft.state.topic(TopicId(self.topic)).ok_or_else(unknown_topic)?;
        let mut settings = if self.replace { BTreeMap::new() } else { topic.overrides.clone() };
        for change in &self.changes {
            settings::change(&mut settings, change)?;
        }
        settings::check(&settings)?;
        if settings != topic.overrides {
            draft.record(fact::Kind::TopicConfigured(TopicConfigured { topic: self.topic, settings }))?;
        }
        DONE
    }
}
