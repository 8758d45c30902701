//! A consumer group's topics, and each member's target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sakia_protocol::messages::ConsumerGroupHeartbeatRequest;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::group_header::Kind;
use sakia_state::proto::{AclOperation, ConsumerPart, GroupMember, ResourceType, SubscribedTopic, Subscriptions};
use sakia_state::security::{Acls, Asker};
use sakia_state::{LeaderEpoch, State, Topic, TopicId};
use tokio::time::Instant;

use super::{Coordinator, Now, packed};
use crate::Pattern;
use crate::assignors::{Assignor, Demand, Problem};

const TOPICS_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Each is matched against every topic whenever one is created or deleted.
const PATTERNS_MAX: usize = 64;
/// Beyond this many pairs of a member and a topic that its pattern matches, each topic is assigned among only some.
const MATCHED_PAIRS_MAX: usize = 5_000_000;

#[derive(Default)]
pub(super) struct Topics {
    checked: Option<Instant>,
    /// The topics that each pattern matches for each principal, and the topics and ACLs that they were found under.
    matches: BTreeMap<(String, String), Vec<TopicId>>,
    listed: (u64, LeaderEpoch),
    acls: Acls,
    /// Where ACLs do not decide: for each pattern and principal, the member whose heartbeats say what it matches, and
    /// what they last said. It is one member, since a policy may tell two apart, and they would then never settle.
    told: Option<BTreeMap<(String, String), Told>>,
}

type Told = (String, Vec<TopicId>);

/// Whether the targets must be made again when `member` takes the place of `previous`.
pub(super) fn wants_differ(previous: Option<&GroupMember>, member: &GroupMember) -> bool {
    let [before, after] = [previous, Some(member)].map(|member| {
        member?.consumer.as_ref().map(|it| (&it.topics, &it.pattern, &it.pattern_principal, &it.assignor))
    });
    before != after
}

fn matching(state: &State, pattern: &str, asker: Asker<'_>) -> Vec<TopicId> {
    let pattern = Pattern::of_topics(pattern).ok();
    let wanted = |topic: &&Topic| {
        pattern.as_ref().is_some_and(|pattern| pattern.matches(&topic.name))
            && state.acls().allow(asker, AclOperation::Describe, ResourceType::Topic, &topic.name)
    };
    state.topics().filter(wanted).map(|topic| topic.id).collect()
}

fn watched_by(member: &GroupMember) -> Option<(String, String)> {
    let consumer = member.consumer.as_ref().filter(|consumer| !consumer.pattern.is_empty())?;
    Some((consumer.pattern.clone(), consumer.pattern_principal.clone()))
}

impl Coordinator {
    /// Members' heartbeats say what their patterns match, and the ACLs do not. Until one has, they keep their targets.
    pub fn without_acls(mut self) -> Self {
        let mut targets = BTreeMap::<_, BTreeSet<TopicId>>::new();
        for member in self.roster.members() {
            if let Some((watched, consumer)) = watched_by(member).zip(member.consumer.as_ref()) {
                targets.entry(watched).or_default().extend(consumer.target.iter().map(|it| TopicId(it.topic)));
            }
        }
        let told = targets.into_iter().map(|(watched, topics)| (watched, (String::new(), Vec::from_iter(topics))));
        self.topics.told = Some(told.collect());
        self
    }

    /// The pattern whose topics this heartbeat is to bring, in [`Caller::matched`](super::Caller::matched).
    pub fn pattern_to_match(&self, request: &ConsumerGroupHeartbeatRequest, principal: &str) -> Option<String> {
        let kept = || Some(watched_by(self.roster.member(&request.member_id)?)?.0);
        let pattern = request.subscribed_topic_regex.as_ref().map(ToString::to_string).or_else(kept)?;
        let watched = (pattern, principal.to_owned());
        let teller = self.topics.told.as_ref()?.get(&watched).and_then(|(teller, _)| self.roster.member(teller));
        let other_tells = teller.is_some_and(|it| {
            let is_present = it.consumer.as_ref().is_some_and(|consumer| consumer.epoch >= 0);
            it.id != request.member_id.as_str() && is_present && watched_by(it).as_ref() == Some(&watched)
        });
        (!other_tells && !watched.0.is_empty()).then_some(watched.0)
    }

    pub(super) fn note_matched(&mut self, member_id: &str, principal: &str, matched: &[TopicId]) {
        let watched = self.roster.member(member_id).and_then(|member| watched_by(member));
        if let Some((told, watched)) = self.topics.told.as_mut().zip(watched.filter(|it| it.1 == principal)) {
            let mut matched = matched.to_vec();
            matched.sort_unstable();
            self.outdated |= told.get(&watched).is_none_or(|(_, before)| *before != matched);
            told.insert(watched, (member_id.into(), matched));
        }
    }

    pub(super) fn check_pattern(&self, pattern: &str) -> Result<(), Failure> {
        if pattern.is_empty() || self.counts.patterns.count(pattern) > 0 {
            return Ok(());
        }
        if self.counts.patterns.keys().len() >= PATTERNS_MAX {
            let limit = format_args!("a group has at most {PATTERNS_MAX} different patterns");
            return Err(Failure::new(ResponseError::InvalidRegularExpression, limit));
        }
        Pattern::of_topics(pattern).map(drop)
    }

    /// Notices that a topic has been created, grown or deleted, or that a pattern may match other topics.
    pub(super) fn watch_topics(&mut self, now: Now<'_>) {
        if !self.outdated && self.topics.checked.is_none_or(|at| now.at >= at + TOPICS_CHECK_INTERVAL) {
            self.topics.checked = Some(now.at);
            // One principal may lose a topic that another keeps, which the subscriptions do not show.
            let before = (!self.topics.acls.is_clone_of(now.state.acls())).then(|| self.topics.matches.clone());
            self.outdated = self.subscriptions(now.state) != *self.roster.subscriptions
                || before
                    .is_some_and(|before| before.iter().any(|(key, old)| self.topics.matches.get(key) != Some(old)));
        }
    }

    /// Starts the next epoch with new targets, if anything that they rest on has changed.
    pub(super) fn retarget(&mut self, now: Now<'_>) {
        if !std::mem::take(&mut self.outdated) {
            return;
        }
        self.retargeted = Some(now.at);
        self.roster.subscriptions = Arc::new(self.subscriptions(now.state));
        let votes = |assignor: &Assignor| self.counts.assignors.count(assignor.name());
        let chosen = Assignor::ALL.into_iter().rev().max_by_key(votes).filter(|_| self.kind() != Kind::Share);
        let assignor = chosen.unwrap_or(Assignor::Simple);
        let header = &mut self.roster.header;
        header.generation = header.generation.saturating_add(1);
        header.protocol = assignor.name().into();

        // By instance id, so that a static member keeps its range under a new member id.
        let roster = self.roster.clone();
        let mut members: Vec<_> = roster.members().filter_map(|it| Some((it, it.consumer.as_ref()?))).collect();
        members.sort_by_key(|(member, _)| (member.instance_id.is_none(), &member.instance_id));
        let problem = self.problem(members.iter().map(|(_, consumer)| *consumer), now.state);
        for ((member, consumer), target) in members.into_iter().zip(assignor.assign(&problem)) {
            let target = packed::from_target(&target);
            if target != consumer.target {
                let consumer = Some(ConsumerPart { target, ..consumer.clone() });
                self.put(GroupMember { consumer, ..GroupMember::clone(member) });
            }
        }
    }

    fn problem<'a>(&self, members: impl Iterator<Item = &'a ConsumerPart>, state: &State) -> Problem {
        let mut previous = Vec::new();
        let mut topics = BTreeMap::<TopicId, Demand>::new();
        let mut readers = BTreeMap::<(&str, &str), Vec<usize>>::new();
        for (number, consumer) in members.enumerate() {
            previous.push(packed::partitions(&consumer.target).collect());
            readers.entry((&consumer.pattern, &consumer.pattern_principal)).or_default().push(number);
            for topic in consumer.topics.iter().filter_map(|name| state.topic_named(name)) {
                topics.entry(topic.id).or_default().subscribers.push(number);
            }
        }
        let readers_max = (MATCHED_PAIRS_MAX / self.topics.matches.values().map(Vec::len).sum::<usize>().max(1)).max(1);
        for ((pattern, principal), matched) in &self.topics.matches {
            let readers = readers.get(&(pattern.as_str(), principal.as_str())).map_or(&[][..], Vec::as_slice);
            for topic in matched {
                let (before, after) = readers.split_at((topic.0 as usize).checked_rem(readers.len()).unwrap_or(0));
                topics.entry(*topic).or_default().subscribers.extend(after.iter().chain(before).take(readers_max));
            }
        }
        for (&topic, demand) in &mut topics {
            demand.partitions = state.topic(topic).map_or(0, |topic| topic.partitions);
            demand.subscribers.sort_unstable();
            demand.subscribers.dedup();
        }
        Problem { topics, previous }
    }

    fn subscriptions(&mut self, state: &State) -> Subscriptions {
        let Topics { matches, listed, acls, told, .. } = &mut self.topics;
        let same_topics = std::mem::replace(listed, state.topic_list_version()) == state.topic_list_version();
        let same_acls = std::mem::replace(acls, state.acls().clone()).is_clone_of(state.acls());
        let mut known = std::mem::take(matches);
        known.retain(|(_, principal), _| same_topics && (principal.is_empty() || (same_acls && told.is_none())));
        // Members with one pattern and one principal have the same topics, which go by the first of their hosts.
        for (pattern, principal, host) in self.counts.watchers.keys() {
            let asker = Asker { principal, host: host.trim_start_matches('/'), superuser: principal.is_empty() };
            let find = |key: &_| match told.as_ref().filter(|_| !asker.superuser) {
                Some(told) => told.get(key).map(|(_, topics)| topics.clone()).unwrap_or_default(),
                None => known.remove(key).unwrap_or_else(|| matching(state, pattern, asker)),
            };
            matches.entry((pattern.clone(), principal.clone())).or_insert_with_key(find);
        }
        if let Some(told) = told {
            told.retain(|watched, _| matches.contains_key(watched));
            matches.values_mut().for_each(|topics| topics.retain(|topic| state.topic(*topic).is_some()));
        }
        let matched = matches.values().flatten().filter_map(|&id| Some(&*state.topic(id)?.name));
        let names: BTreeSet<&str> = self.counts.topics.keys().map(String::as_str).chain(matched).collect();
        let topics = names.into_iter().map(|name| {
            let (topic, partitions) = state.topic_named(name).map(|it| (it.id.0, it.partitions)).unwrap_or_default();
            SubscribedTopic { name: name.into(), topic, partitions }
        });
        Subscriptions { known: true, topics: topics.collect() }
    }
}
