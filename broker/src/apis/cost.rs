//! What serving a request will cost, worked out beforehand. A few bytes can name a thing whose description takes
//! thousands, and a cost that is counted only afterwards has been paid on every connection at once.
//!
//! The figures cover the decoder's structures, the handler's and the encoded reply. They err on the high side.

use std::collections::{BTreeMap, BTreeSet};

use sakia_protocol::governance::GovernanceRequest;
use sakia_protocol::later;
use sakia_protocol::messages::*;
use sakia_protocol::rewind::{Action, RewindRequest};
use sakia_state::proto::{CutName, ProposalRecord, Step, step};
use sakia_state::settings::Overrides;
use sakia_state::{REPLICATION_FACTOR_MAX, State, Topic, TopicId};

use super::cluster::PAGE_PARTITIONS_MAX;
use crate::call::Call;

/// An element of a request's arrays that is only read.
pub(super) const PLAIN: usize = 256;
/// An element that becomes a part of a command.
pub(super) const COMMAND_PART: usize = 1024;
/// An element that becomes an ACL or a credential.
pub(super) const SECURITY_ENTRY: usize = 2048;
/// An element that becomes a command, with a task that waits for it.
pub(super) const COMMAND: usize = 4096;

const ELEMENT_BYTES: usize = 256;
/// Something with a name of its own in a reply: a topic, a group, a quota.
const NAMED_BYTES: usize = 1024;
/// All of a topic's settings as structures, and encoded with their synonyms.
const SETTINGS_BYTES: usize = 8192;
/// A replica's id in the list of all and in that of those in sync, as structures and encoded.
const REPLICA_BYTES: usize = 16;
/// A start and an end, as structures and encoded.
const CUT_PARTITION_BYTES: usize = 40;
const OFFSET_BYTES_MAX: usize = 10_000;

/// How the memory of a reply is counted.
pub(super) enum ReplyCost<R> {
    /// It is about as large as its request, and is counted once it has been built.
    LikeRequest,
    /// It can outgrow its request. This function of the request and its version says how much to borrow beforehand.
    Foreseen(fn(&R, i16, &State) -> usize),
    /// The handler borrows for it.
    BoundedByHandler,
}

impl<R> ReplyCost<R> {
    pub(super) fn foreseen_bytes(&self, call: &Call, request: &R) -> usize {
        match self {
            ReplyCost::Foreseen(estimate) => estimate(request, call.version, &call.services.node.state()),
            ReplyCost::LikeRequest | ReplyCost::BoundedByHandler => 0,
        }
    }
}

fn topic_bytes(partitions: i32) -> usize {
    NAMED_BYTES + partitions as usize * ELEMENT_BYTES
}

fn described_topic_bytes(state: &State, topic: &Topic) -> usize {
    topic_bytes(topic.partitions) + state.replication_factors(topic).sum::<i32>() as usize * REPLICA_BYTES
}

fn members_bytes(groups: &[GroupId], state: &State) -> usize {
    groups.iter().map(|id| ELEMENT_BYTES + state.group(id).map_or(0, |group| 3 * group.roster.bytes())).sum()
}

pub(super) fn metadata(request: &MetadataRequest, version: i16, state: &State) -> usize {
    let Some(topics) = request.topics.as_ref().filter(|topics| version > 0 || !topics.is_empty()) else {
        return state.topics().map(|topic| described_topic_bytes(state, topic)).sum();
    };
    let found = topics.iter().filter_map(|asked| {
        let named = asked.name.as_ref().and_then(|name| state.topic_named(name));
        state.topic_with_uuid(asked.topic_id.as_u128()).or(named)
    });
    // A topic that is named many times is described once.
    let found: BTreeMap<TopicId, &Topic> = found.map(|topic| (topic.id, topic)).collect();
    found.values().map(|topic| described_topic_bytes(state, topic)).sum()
}

pub(super) fn log_dirs(request: &DescribeLogDirsRequest, _: i16, state: &State) -> usize {
    if request.topics.is_none() { state.topics().map(|topic| topic_bytes(topic.partitions)).sum() } else { 0 }
}

pub(super) fn topic_partitions(request: &DescribeTopicPartitionsRequest, _: i16, state: &State) -> usize {
    let named = request.topics.iter().filter_map(|asked| state.topic_named(&asked.name));
    let all = state.topics().take_while(|_| request.topics.is_empty());
    let (topics, partitions) =
        named.chain(all).fold((0, 0), |(topics, sum), it| (topics + 1, sum + it.partitions as usize));
    let page = partitions.min(PAGE_PARTITIONS_MAX as usize);
    (topics + page) * ELEMENT_BYTES + page * REPLICATION_FACTOR_MAX as usize * REPLICA_BYTES
}

pub(super) fn reassignments(request: &AlterPartitionReassignmentsRequest, _: i16, _: &State) -> usize {
    request.topics.iter().map(|topic| COMMAND + topic.partitions.len() * ELEMENT_BYTES).sum()
}

pub(super) fn elections(request: &ElectLeadersRequest, _: i16, state: &State) -> usize {
    if request.topic_partitions.is_none() { state.topics().count() * NAMED_BYTES } else { 0 }
}

pub(super) fn configs(request: &DescribeConfigsRequest, _: i16, state: &State) -> usize {
    let names = || request.resources.iter().map(|resource| resource.resource_name.as_str());
    let of_topics = names().filter_map(|name| state.topic_named(name)).map(|topic| &topic.overrides);
    let own: usize = of_topics.chain(names().map(|name| state.group_overrides(name))).map(values_bytes).sum();
    request.resources.len() * settings_bytes(state) * (1 + usize::from(request.include_documentation)) + 4 * own
}

fn values_bytes(settings: &Overrides) -> usize {
    settings.values().map(String::len).sum()
}

fn settings_bytes(state: &State) -> usize {
    SETTINGS_BYTES + 4 * values_bytes(state.cluster_overrides())
}

pub(super) fn config_resources<R>(_: &R, _: i16, state: &State) -> usize {
    let names = state.topics().map(|topic| &*topic.name).chain(state.configured_groups());
    names.map(|name| ELEMENT_BYTES + 2 * name.len()).sum()
}

pub(super) fn created_topics(request: &CreateTopicsRequest, _: i16, state: &State) -> usize {
    request.topics.len() * settings_bytes(state)
}

pub(super) fn classic_groups(request: &DescribeGroupsRequest, _: i16, state: &State) -> usize {
    members_bytes(&request.groups, state)
}

pub(super) fn consumer_groups(request: &ConsumerGroupDescribeRequest, _: i16, state: &State) -> usize {
    members_bytes(&request.group_ids, state)
}

pub(super) fn share_groups(request: &ShareGroupDescribeRequest, _: i16, state: &State) -> usize {
    members_bytes(&request.group_ids, state)
}

pub(super) fn share_offsets(request: &later::DescribeShareGroupOffsetsRequest, _: i16, state: &State) -> usize {
    let whole = request.message.groups.iter().filter(|group| group.topics.is_none());
    let ids: BTreeSet<&str> = whole.map(|group| group.group_id.as_str()).collect();
    ids.into_iter().map(|id| state.queues(id).count() * ELEMENT_BYTES).sum()
}

pub(super) fn offsets(request: &OffsetFetchRequest, _: i16, state: &State) -> usize {
    let of_group = |id: &str, named: Option<usize>| {
        let all = state.group(id).map_or(0, |group| 2 * group.offsets.bytes());
        named.map_or(all, |partitions| all.min(partitions * OFFSET_BYTES_MAX))
    };
    let batched = request.groups.iter().map(|group| {
        let named = group.topics.as_ref().map(|topics| topics.iter().map(|it| it.partition_indexes.len()).sum());
        of_group(&group.group_id, named)
    });
    let named = request.topics.as_ref().map(|topics| topics.iter().map(|it| it.partition_indexes.len()).sum());
    of_group(&request.group_id, named) + batched.sum::<usize>()
}

pub(super) fn transactions(request: &DescribeTransactionsRequest, _: i16, state: &State) -> usize {
    let found = request.transactional_ids.iter().filter_map(|id| state.transaction(id));
    found.map(|transaction| topic_bytes(transaction.partitions.len() as i32)).sum()
}

pub(super) fn all_producers<R>(_: &R, _: i16, state: &State) -> usize {
    state.producer_windows() * ELEMENT_BYTES
}

pub(super) fn all_groups<R>(_: &R, _: i16, state: &State) -> usize {
    state.groups().map(|(id, _)| ELEMENT_BYTES + 2 * id.len()).sum()
}

pub(super) fn all_transactions<R>(_: &R, _: i16, state: &State) -> usize {
    state.transactions().map(|transaction| ELEMENT_BYTES + 2 * transaction.id.len()).sum()
}

pub(super) fn all_quotas<R>(_: &R, _: i16, state: &State) -> usize {
    state.quotas().len() * 4 * NAMED_BYTES
}

pub(super) fn all_acls<R>(_: &R, _: i16, state: &State) -> usize {
    state.acls().iter().map(|acl| NAMED_BYTES + 3 * (acl.principal.len() + acl.resource_name.len())).sum()
}

/// A cut that is being taken has at most the partitions that there are.
pub(super) fn cuts(request: &RewindRequest, _: i16, state: &State) -> usize {
    let bytes = |partitions: usize| NAMED_BYTES + partitions * CUT_PARTITION_BYTES;
    match request.action() {
        Action::TakeCut => state.topics().map(|topic| bytes(topic.partitions as usize)).sum(),
        Action::ShowCut => {
            let cut = CutName::parse(&request.name).ok().and_then(|name| state.cuts_named(&name).next_back());
            cut.iter().flat_map(|cut| &cut.topics).map(|topic| bytes(topic.ends.len())).sum()
        }
        _ => state.cuts().count() * NAMED_BYTES,
    }
}

pub(super) fn governance(request: &GovernanceRequest, _: i16, state: &State) -> usize {
    let scope = match &request.step {
        Some(Step { kind: Some(step::Kind::Freeze(freeze)) }) => Some(freeze.scope()),
        _ => None,
    };
    let frozen = scope.into_iter().flat_map(|scope| state.topics().filter(|topic| scope.covers(&topic.name)));
    let offsets = |record: &ProposalRecord| record.permit().map_or(0, |permit| permit.offsets.len());
    let proposals = state.proposals().filter(|_| request.lists_proposals);
    frozen.map(|topic| NAMED_BYTES + topic.partitions as usize * CUT_PARTITION_BYTES).sum::<usize>()
        + proposals.map(|record| SETTINGS_BYTES + 2 * offsets(record) * CUT_PARTITION_BYTES).sum::<usize>()
        + state.freezes().filter(|_| request.lists_freezes).count() * 4 * NAMED_BYTES
}

pub(super) fn all_users<R>(_: &R, _: i16, state: &State) -> usize {
    state.users().count() * NAMED_BYTES
}

pub(super) fn all_tokens<R>(_: &R, _: i16, state: &State) -> usize {
    state.tokens().flat_map(|token| token.principals()).map(|name| 2 * (ELEMENT_BYTES + name.len())).sum()
}
