//! Whether a topic may be created, deleted, grown or configured.

use super::{Topics, unknown_topic};
use crate::check_topic_name;
use crate::draft::{DONE, Decide, Decision};
use crate::limits::{Cap, Caps, Growth, Holder, Usage};
use crate::loss::Loss;
use crate::proto::{
    Code, ConfigureTopic, CreateTopic, DeleteTopic, GrowTopic, Refusal, TopicConfigured, TopicRecord, fact, outcome,
};
use crate::settings::{Scope, TopicSettings};
use crate::{Draft, TopicId};

/// librdkafka refuses a Metadata reply in which one topic has more.
const TOPIC_PARTITIONS_MAX: i32 = 100_000;

impl Topics {
    pub(crate) fn usage(&self, caps: &Caps) -> [Usage; 2] {
        [caps.topics.usage(&self.count), caps.partitions.usage(&self.partitions)]
    }

    fn check_partitions(&self, holder: Holder, present: i32, wanted: i32, cap: Cap) -> Result<(), Refusal> {
        if wanted <= present {
            let message = match present {
                0 => "a topic needs at least one partition".into(),
                _ => format!("the topic already has {present} partitions, and the count can only grow"),
            };
            return Err(Refusal::new(Code::InvalidPartitions, message));
        }
        if wanted > TOPIC_PARTITIONS_MAX {
            let limit = format!("a topic has at most {TOPIC_PARTITIONS_MAX} partitions");
            return Err(Refusal::new(Code::PolicyViolation, limit));
        }
        if !cap.admits(&self.partitions, holder, (wanted - present) as usize, Growth::Newcomer) {
            return Err(cap.refusal(Code::PolicyViolation));
        }
        Ok(())
    }
}

impl Decide for CreateTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let record = draft.new_topic(self)?;
        draft.record(fact::Kind::TopicCreated(record.clone()))?;
        Ok(outcome::Kind::Topic(record))
    }
}

impl Decide for DeleteTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        draft.state.topic(TopicId(self.topic)).ok_or_else(unknown_topic)?;
        draft.state.check_unfrozen(TopicId(self.topic))?;
        draft.spend_permit(Loss::Topic(TopicId(self.topic)))?;
        draft.record(fact::Kind::TopicDeleted(*self))?;
        DONE
    }
}

impl Decide for GrowTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        draft.state.check_writable(TopicId(self.topic))?;
        draft.grow_topic(*self)
    }
}

impl Draft {
    /// The record of a topic, if it may be created.
    pub(crate) fn new_topic(&self, create: &CreateTopic) -> Result<TopicRecord, Refusal> {
        check_topic_name(&create.name)?;
        let topics = &self.state.topics;
        if topics.by_name.contains_key(create.name.as_str()) {
            return Err(Refusal::new(Code::TopicAlreadyExists, format!("topic '{}' already exists", create.name)));
        }
        if self.state.undeletes().any(|undelete| undelete.name() == create.name) {
            let reason = format!("topic '{}' is being undeleted; see: sakia topic list --deleted", create.name);
            return Err(Refusal::new(Code::TopicAlreadyExists, reason));
        }
        let uuid = create.uuid.as_slice().try_into().map(u128::from_be_bytes);
        if !uuid.is_ok_and(|uuid| uuid > 1 && !topics.by_uuid.contains_key(&uuid)) {
            return Err(Refusal::new(Code::InvalidRequest, "the topic id is reserved or in use"));
        }
        let caps = self.caps();
        let creator = Holder::from(create.holder).at_format(self.state.format());
        let holder = creator.or_named(&create.name);
        if !caps.topics.admits(&topics.count, holder, 1, Growth::Newcomer) {
            return Err(caps.topics.refusal(Code::PolicyViolation));
        }
        topics.check_partitions(holder, 0, create.partitions, caps.partitions)?;
        Scope::Topic.check(&create.settings)?;
        TopicSettings::check(&create.settings, self.state.cluster_overrides())?;
        Ok(TopicRecord {
            id: topics.last_id + 1,
            name: create.name.clone(),
            uuid: create.uuid.clone(),
            partitions: create.partitions,
            settings: create.settings.clone(),
            holder: creator.into(),
            replication_factors: self.state.factors_of_new_topic(create.replication_factor)?,
        })
    }

    pub(crate) fn grow_topic(&mut self, grow: GrowTopic) -> Decision {
        let topic = self.state.topic(TopicId(grow.topic)).ok_or_else(unknown_topic)?;
        self.state.topics.check_partitions(
            topic.holder(),
            topic.partitions,
            grow.partitions,
            self.caps().partitions,
        )?;
        self.record(fact::Kind::TopicGrown(grow))?;
        DONE
    }
}

impl Decide for ConfigureTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let topic = draft.state.topic(TopicId(self.topic)).ok_or_else(unknown_topic)?;
        let cluster = draft.state.cluster_overrides();
        let settings = Scope::Topic.changed(&topic.overrides, cluster, self.replace, &self.changes)?;
        if settings != topic.overrides {
            draft.state.check_writable(topic.id)?;
            TopicSettings::check(&settings, cluster)?;
            let before = topic.settings;
            draft.spend_permit(Loss::TopicSettings(topic.id, &settings))?;
            draft.record(fact::Kind::TopicConfigured(TopicConfigured { topic: self.topic, settings }))?;
            draft.end_grace_if_changed(TopicId(self.topic), before)?;
        }
        DONE
    }
}
