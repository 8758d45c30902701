//! Replication factors. The store does the replicating, so a factor only says how many replicas clients are shown.

use super::{Topic, unknown_topic};
use crate::audit::{change, details, step};
use crate::draft::{DONE, Decide, Decision};
use crate::limits::REPLICATION_FACTOR_MAX;
use crate::proto::{Code, ReassignTopic, Refusal, TopicReassigned, fact};
use crate::subject::{Apply, Describe};
use crate::{ApplyError, Draft, State, TopicId};

/// The first format that records a factor.
const FACTOR_FORMAT: u32 = 2;

impl Topic {
    /// The factor that a new partition gets, unless the topic follows the cluster's default.
    pub fn recorded_replication_factor(&self) -> Option<i32> {
        self.replication_factors.first().copied()
    }
}

impl State {
    /// Unless it is set, it lists a replica in each zone, which some consumers need in order to read in their own.
    pub fn default_replication_factor(&self) -> i32 {
        self.settings().replication_factor.unwrap_or_else(|| self.zones().len() as i32).clamp(1, REPLICATION_FACTOR_MAX)
    }

    pub fn replication_factor(&self, topic: &Topic, index: i32) -> i32 {
        let factors = &topic.replication_factors;
        let recorded = factors.get(index as usize).or(factors.first()).copied();
        recorded.unwrap_or_else(|| self.default_replication_factor())
    }

    /// The factors of a topic's partitions, in their order.
    pub fn replication_factors(&self, topic: &Topic) -> impl Iterator<Item = i32> {
        (0..topic.partitions).map(|index| self.replication_factor(topic, index))
    }

    /// What a new topic records, if it asks for `factor`. 0 asks for the cluster's default.
    pub(super) fn factors_of_new_topic(&self, factor: i32) -> Result<Vec<i32>, Refusal> {
        let factor = checked(if factor == 0 { self.default_replication_factor() } else { factor })?;
        Ok(if self.format() < FACTOR_FORMAT { Vec::new() } else { vec![factor] })
    }
}

/// A topic's factor in words: `3`, or `1-3` while its partitions differ.
pub fn describe_factors(factors: impl IntoIterator<Item = i32>) -> String {
    match factors.into_iter().fold((i32::MAX, 0), |(min, max), it| (min.min(it), max.max(it))) {
        (min, max) if min < max => format!("{min}-{max}"),
        (_, max) => max.to_string(),
    }
}

/// Kafka's own code for this is not one that format 1 can record as an outcome, so handlers check first.
fn checked(factor: i32) -> Result<i32, Refusal> {
    if (1..=REPLICATION_FACTOR_MAX).contains(&factor) {
        return Ok(factor);
    }
    Err(Refusal::new(Code::InvalidRequest, format!("a replication factor is 1 to {REPLICATION_FACTOR_MAX}")))
}

impl Decide for ReassignTopic {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let topic = draft.state.topic(TopicId(self.topic)).ok_or_else(unknown_topic)?;
        let mut factors: Vec<i32> = draft.state.replication_factors(topic).collect();
        for (index, factor) in &self.replication_factors {
            *factors.get_mut(*index as usize).ok_or_else(unknown_topic)? = checked(*factor)?;
        }
        if draft.state.replication_factors(topic).ne(factors.iter().copied()) {
            factors.truncate(factors.iter().rposition(|it| *it != factors[0]).map_or(1, |last| last + 1));
            let reassigned = TopicReassigned { topic: self.topic, replication_factors: factors };
            draft.record(fact::Kind::TopicReassigned(reassigned))?;
        }
        DONE
    }
}

impl Apply for TopicReassigned {
    const AUDIT: Describe<Self> = Some(|reassigned, before, _| {
        let Some(topic) = before.topic(TopicId(reassigned.topic)) else { return Vec::new() };
        let after = Topic { replication_factors: reassigned.replication_factors.clone(), ..topic.clone() };
        let pairs = before.replication_factors(topic).zip(before.replication_factors(&after));
        let (old, new): (Vec<i32>, Vec<i32>) = pairs.filter(|(old, new)| old != new).unzip();
        let partitions = format!("{} of {}", old.len(), topic.partitions);
        let factor = step(describe_factors(old), describe_factors(new));
        change("topic.reassign", &topic.name, details([("partitions", &partitions), ("replication_factor", &factor)]))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.topics.get_mut(self.topic)?.replication_factors = self.replication_factors.clone();
        Ok(())
    }
}
