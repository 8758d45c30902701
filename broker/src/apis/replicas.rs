//! Placements, reassignments and elections. Of a list of replicas only its length is kept: no broker holds records, and
//! leaders are steered (R11). So a reassignment finishes at once, and no election is ever needed.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use sakia_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use sakia_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use sakia_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId, ElectLeadersRequest,
    ElectLeadersResponse, ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::{ReassignTopic, command};
use sakia_state::{PartitionId, REPLICATION_FACTOR_MAX, State, TopicId};

use super::items::within_admin_limit;
use crate::call::{Call, Close};

const PREFERRED_ELECTION: i8 = 0;
const UNCLEAN_ELECTION: i8 = 1;
const ELECTION_ERROR_VERSION: i16 = 1;

pub(super) fn misplaced(reason: impl ToString) -> Failure {
    Failure::new(ResponseError::InvalidReplicaAssignment, reason)
}

pub(super) fn checked_factor(factor: i32) -> Result<i32, Failure> {
    if (1..=REPLICATION_FACTOR_MAX).contains(&factor) {
        return Ok(factor);
    }
    let rule = format_args!("a replication factor is 1 to {REPLICATION_FACTOR_MAX}, not {factor}");
    Err(Failure::new(ResponseError::InvalidReplicationFactor, rule))
}

/// Unlike Kafka, this takes ids that no broker has: a factor may be above the number of brokers.
fn factor_of(replicas: &[BrokerId]) -> Result<i32, Failure> {
    if replicas.is_empty() {
        return Err(misplaced("a partition's list of replicas is empty"));
    }
    let factor = checked_factor(replicas.len().try_into().unwrap_or(i32::MAX))?;
    let mut seen = BTreeSet::new();
    match replicas.iter().map(|id| id.0).find(|id| *id < 0 || !seen.insert(*id)) {
        None => Ok(factor),
        Some(id @ ..0) => Err(misplaced(format_args!("no broker can have the id {id}"))),
        Some(id) => Err(misplaced(format_args!("a partition's list of replicas has broker {id} more than once"))),
    }
}

/// The factor that the lists of new partitions have in common with each other, and with the topic's `present` one.
pub(super) fn common_factor<'request>(
    present: Option<i32>,
    mut lists: impl Iterator<Item = &'request [BrokerId]>,
) -> Result<Option<i32>, Failure> {
    lists.try_fold(present, |common, replicas| match (common, factor_of(replicas)?) {
        (Some(common), factor) if common != factor => {
            Err(misplaced(format_args!("a partition is given {factor} replicas, and those before it have {common}")))
        }
        (_, factor) => Ok(Some(factor)),
    })
}

pub(super) async fn alter_reassignments(
    call: Call,
    request: AlterPartitionReassignmentsRequest,
) -> Result<AlterPartitionReassignmentsResponse, Close> {
    within_admin_limit(request.topics.len())?;
    let denial = call.authorize(Operation::Alter, Resource::Cluster).err();
    let state = if denial.is_some() { call.services.node.state() } else { call.services.node.barrier().await? };
    let may_change = request.allow_replication_factor_change;
    let check = |topic: &str, asked| denial.clone().map_or_else(|| target(&state, topic, asked, may_change), Err);

    // As in Kafka, the last entry for a partition wins.
    let mut changes = BTreeMap::<TopicId, BTreeMap<i32, i32>>::new();
    for topic in &request.topics {
        for (partition, change) in topic.partitions.iter().filter_map(|asked| check(&topic.name, asked).ok()) {
            let factors = changes.entry(partition.topic).or_default();
            match change {
                Some(factor) => factors.insert(partition.index, factor),
                None => factors.remove(&partition.index),
            };
        }
    }
    changes.retain(|_, factors| !factors.is_empty());
    let call = &call;
    let commands = changes.into_iter().map(|(topic, replication_factors)| async move {
        let reassign = command::Kind::ReassignTopic(ReassignTopic { topic: topic.0, replication_factors });
        (topic, Failure::of(call.execute(reassign).await))
    });
    let outcomes: BTreeMap<TopicId, Failure> = join_all(commands).await.into_iter().collect();

    let responses = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let Failure { code, message } = match check(&topic.name, asked) {
                Ok((partition, Some(_))) => outcomes.get(&partition.topic).cloned().unwrap_or_default(),
                other => Failure::of(other),
            };
            let answer = ReassignablePartitionResponse::default().with_partition_index(asked.partition_index);
            answer.with_error_code(code).with_error_message(message)
        });
        ReassignableTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    let Failure { code, message } = denial.clone().unwrap_or_default();
    Ok(AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change)
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(responses.collect()))
}

/// The partition that is to be reassigned, and its new factor if that changes.
fn target(
    state: &State,
    topic: &str,
    asked: &ReassignablePartition,
    may_change: bool,
) -> Result<(PartitionId, Option<i32>), Failure> {
    let topic = state.topic_named(topic).ok_or_else(Failure::unknown_topic)?;
    let partition = topic.partition(asked.partition_index).ok_or_else(Failure::unknown_topic)?;
    let Some(replicas) = &asked.replicas else {
        let reason = "a reassignment finishes at once, so there is none to cancel";
        return Err(Failure::new(ResponseError::NoReassignmentInProgress, reason));
    };
    let present = state.replication_factor(topic, partition.index);
    let factor = factor_of(replicas)?;
    if factor != present && !may_change {
        let reason = format_args!("the request forbids changing the replication factor, from {present} to {factor}");
        return Err(Failure::new(ResponseError::InvalidReplicationFactor, reason));
    }
    Ok((partition, Some(factor).filter(|_| factor != present)))
}

pub(super) async fn list_reassignments(
    call: Call,
    _: ListPartitionReassignmentsRequest,
) -> Result<ListPartitionReassignmentsResponse, Close> {
    let Failure { code, message } = Failure::of(call.authorize(Operation::Describe, Resource::Cluster));
    Ok(ListPartitionReassignmentsResponse::default().with_error_code(code).with_error_message(message))
}

pub(super) async fn elect_leaders(call: Call, request: ElectLeadersRequest) -> Result<ElectLeadersResponse, Close> {
    let admitted = call.authorize(Operation::Alter, Resource::Cluster).and_then(|()| match request.election_type {
        PREFERRED_ELECTION | UNCLEAN_ELECTION => Ok(()),
        _ => Err(Failure::new(ResponseError::InvalidRequest, "an election is either preferred or unclean")),
    });
    let state = if admitted.is_ok() { call.services.node.barrier().await? } else { call.services.node.state() };
    let elect = |topic: &str, index| {
        let Failure { code, message } = match (&admitted, state.partition_named(topic, index)) {
            (Err(refusal), _) => refusal.clone(),
            (Ok(()), None) => Failure::unknown_topic(),
            (Ok(()), Some(_)) => ResponseError::ElectionNotNeeded.into(),
        };
        PartitionResult::default().with_partition_id(index).with_error_code(code).with_error_message(message)
    };
    let results = match request.topic_partitions {
        Some(topics) => (topics.into_iter())
            .map(|asked| {
                let partitions = asked.partitions.iter().map(|index| elect(&asked.topic, *index)).collect();
                ReplicaElectionResult::default().with_topic(asked.topic).with_partition_result(partitions)
            })
            .collect(),
        // Asked about everything, Kafka names each topic, and leaves out the partitions that need no election.
        None => (state.topics().filter(|_| admitted.is_ok()))
            .map(|topic| ReplicaElectionResult::default().with_topic(text(&topic.name).into()))
            .collect(),
    };
    let code = if call.version >= ELECTION_ERROR_VERSION { Failure::of(admitted).code } else { 0 };
    Ok(ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results))
}
