//! Imports: which topics copy another cluster's, and what has been carried over. Secrets are not here.
//!
//! The source's producer ids stay in its batches and out of the producer table. So its transactions are followed here,
//! for each partition by itself.

mod decide;
mod parts;

use std::sync::Arc;

use imbl::OrdMap;
use prost::Message;

pub use self::decide::IMPORTED_EPOCH_MAX;
use crate::audit::{Details, change, details};
use crate::proto::import_fact::Kind;
use crate::proto::topic_import::Phase;
use crate::proto::{
    AuditEvent, CarriedRule, CarriedRules, Code, ImportFact, ImportPlan, ImportedPart, OpenImported, Refusal,
    TopicImport, record,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, LeaderEpoch, PartitionId, State, Topic, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Imports {
    plan: Arc<ImportPlan>,
    topics: OrdMap<TopicId, Arc<TopicImport>>,
    tails: OrdMap<PartitionId, Arc<ImportedTail>>,
    /// The source's ACLs and quotas as they were last carried over, by their encoding.
    rules: OrdMap<Vec<u8>, CarriedRule>,
}

/// What a log's last part says of it, beyond its records.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImportedTail {
    pub open: Vec<OpenImported>,
    pub caught_up_ms: i64,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Phase::Following => "following",
            Phase::Stopped => "stopped",
            Phase::Abandoned => "abandoned",
            Phase::Promoted => "promoted",
        }
    }
}

impl State {
    pub fn import_plan(&self) -> &ImportPlan {
        &self.imports.plan
    }

    pub fn import(&self, topic: TopicId) -> Option<&TopicImport> {
        self.imports.topics.get(&topic).map(Arc::as_ref)
    }

    /// The promoted ones too.
    pub fn imports(&self) -> impl Iterator<Item = (&Topic, &TopicImport)> + Send {
        self.imports.topics.iter().filter_map(|(id, import)| Some((self.topic(*id)?, import.as_ref())))
    }

    /// Whether the topic is a copy that has not been promoted.
    pub fn is_imported(&self, topic: TopicId) -> bool {
        self.import(topic).is_some_and(|import| import.phase() != Phase::Promoted)
    }

    pub fn is_following(&self, topic: TopicId) -> bool {
        self.import(topic).is_some_and(|import| import.phase() == Phase::Following)
    }

    /// Whether there is anything to ask the source.
    pub fn is_importing(&self) -> bool {
        !self.import_plan().patterns.is_empty() || self.imports.topics.values().any(|it| it.phase() == Phase::Following)
    }

    pub fn imported_tail(&self, partition: PartitionId) -> ImportedTail {
        self.imports.tails.get(&partition).map(|tail| ImportedTail::clone(tail)).unwrap_or_default()
    }

    /// What makes the rules that were last carried over into `rules`.
    pub fn rules_changed(&self, rules: impl IntoIterator<Item = CarriedRule>) -> CarriedRules {
        let rules: OrdMap<Vec<u8>, CarriedRule> = rules.into_iter().map(|rule| (rule.encode_to_vec(), rule)).collect();
        let beyond = |these: &OrdMap<Vec<u8>, CarriedRule>, those: &OrdMap<_, _>| {
            these.iter().filter(|(key, _)| !those.contains_key(*key)).map(|(_, rule)| rule.clone()).collect()
        };
        CarriedRules { added: beyond(&rules, &self.imports.rules), removed: beyond(&self.imports.rules, &rules) }
    }

    /// Refuses a change to a topic's records, partitions or settings while they are another cluster's to make.
    pub fn check_writable(&self, topic: TopicId) -> Result<(), Refusal> {
        if !self.is_imported(topic) {
            return Ok(());
        }
        let name = self.topic_name(topic.0);
        let reason =
            format!("topic {name} is being imported, and is read-only until: sakia import promote --topic {name}");
        Err(Refusal::new(Code::PolicyViolation, reason))
    }

    /// As [`State::check_writable`], for a change to the records, which a freeze refuses too.
    pub fn check_takes_records(&self, topic: TopicId) -> Result<(), Refusal> {
        self.check_unfrozen(topic).and_then(|()| self.check_writable(topic))
    }

    /// Whether retention and compaction must leave the topic alone.
    pub fn keeps_all(&self, topic: TopicId, now_ms: i64) -> bool {
        self.is_imported(topic)
            || self.is_undeleting(topic)
            || self.is_in_grace(topic, now_ms)
            || self.freeze_of(topic).is_some()
    }
}

fn describe(fact: &ImportFact, before: &State) -> Vec<AuditEvent> {
    match &fact.kind {
        Some(Kind::Plan(plan)) => change(
            "import.plan",
            "cluster",
            details([
                ("source", &plan.source),
                ("patterns", &format!("{:?}", plan.patterns)),
                ("bytes_per_second", &plan.bytes_per_second()),
                ("acls", &!plan.without_acls()),
                ("quotas", &!plan.without_quotas()),
                ("skip_expired", &plan.skip_expired()),
            ]),
        ),
        Some(Kind::Topic(import)) => {
            let was_following = before.is_following(TopicId(import.topic));
            let (action, details) = match import.phase() {
                Phase::Following if was_following => ("import.drain", Details::new()),
                Phase::Following => ("import.start", details([("source", &import.source)])),
                Phase::Stopped | Phase::Abandoned => ("import.stop", details([("reason", &import.reason)])),
                Phase::Promoted => ("import.promote", details([("forced", &(import.draining || !was_following))])),
            };
            change(action, before.topic_name(import.topic), details)
        }
        Some(Kind::Part(_) | Kind::Rules(_) | Kind::LeaderEpoch(_)) | None => Vec::new(),
    }
}

impl Apply for ImportFact {
    const AUDIT: Describe<Self> = Some(|fact, before, _| describe(fact, before));

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let imports = &mut state.imports;
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::Plan(plan) => imports.plan = Arc::new(plan.clone()),
            Kind::Topic(import) => {
                // From now on the log's open transactions are this cluster's, which a tail must not replace.
                if import.phase() == Phase::Promoted {
                    imports.forget_topic(TopicId(import.topic));
                }
                imports.topics.insert(TopicId(import.topic), Arc::new(import.clone()));
            }
            Kind::Part(part) => part.apply(state)?,
            Kind::Rules(CarriedRules { added, removed }) => {
                removed.iter().for_each(|rule| drop(imports.rules.remove(&rule.encode_to_vec())));
                imports.rules.extend(added.iter().map(|rule| (rule.encode_to_vec(), rule.clone())));
            }
            Kind::LeaderEpoch(epoch) => state.cluster.leader_epoch = LeaderEpoch(*epoch),
        }
        Ok(())
    }
}

impl Subject for Imports {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let Imports { plan, topics, tails, rules } = &state.imports;
        let plan = (**plan != ImportPlan::default()).then(|| Kind::Plan(ImportPlan::clone(plan)));
        let topics = topics.values().map(|import| Kind::Topic(TopicImport::clone(import)));
        let tails = tails.iter().filter_map(|(partition, tail)| {
            Some(Kind::Part(ImportedPart {
                open: tail.open.clone(),
                caught_up_ms: tail.caught_up_ms,
                ..ImportedPart::after(*partition, state.log(*partition)?)
            }))
        });
        let rules = rules.values().map(|rule| Kind::Rules(CarriedRules { added: vec![rule.clone()], removed: vec![] }));
        let kinds = plan.into_iter().chain(topics).chain(tails).chain(rules);
        kinds.map(|kind| record::Kind::Import(ImportFact { kind: Some(kind) }))
    }

    fn forget_topic(&mut self, topic: TopicId) {
        self.topics.remove(&topic);
        for (partition, _) in self.tails.clone().range(PartitionId::all_of(topic)) {
            self.tails.remove(partition);
        }
    }
}

impl Restore for ImportFact {
    /// A copy must not read the source, and its filters may have changed the records.
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
