//! OffsetCommit and TxnOffsetCommit.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use sakia_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use sakia_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::limits::GROUP_ID_BYTES_MAX;
use sakia_state::proto::{
    CommitOffsets, GroupCommand, GroupOffset, OffsetsTransaction, ProducerIdentity, group_command,
};
use sakia_state::{PartitionId, State};
use sakia_wal::OutcomeUnknown;
use tokio::time::timeout;

use super::unavailable;
use crate::call::{Call, Close};

/// Kafka's `offset.metadata.max.bytes`.
const METADATA_BYTES_MAX: usize = 4096;
const COMMIT_BYTES_MAX: usize = 4 << 20;
/// Kafka's `offsets.commit.timeout.ms`. The member's heartbeats wait behind its commit.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const MEMBER_EPOCH_VERSION: i16 = 9;
const JOINS_TRANSACTION_VERSION: i16 = 5;

/// One partition of a request.
struct Offered<'a> {
    topic: &'a str,
    index: i32,
    offset: i64,
    leader_epoch: i32,
    metadata: Option<&'a str>,
    retention_ms: Option<i64>,
}

impl Offered<'_> {
    fn resolve(&self, state: &State) -> Result<GroupOffset, ResponseError> {
        let partition = state.partition_named(self.topic, self.index);
        let partition = Some(partition.ok_or(ResponseError::UnknownTopicOrPartition)?.into());
        let Offered { offset, leader_epoch, retention_ms, .. } = *self;
        match self.metadata.unwrap_or_default() {
            metadata if metadata.len() > METADATA_BYTES_MAX => Err(ResponseError::OffsetMetadataTooLarge),
            metadata => Ok(GroupOffset {
                imported: false,
                partition,
                offset,
                leader_epoch,
                metadata: metadata.into(),
                retention_ms,
            }),
        }
    }
}

/// Serves commits that came one after another. Neighbours from the same member and generation become one command, in
/// which each partition's last offset counts.
///
/// A consumer that commits without waiting sends many in the time of one PUT. Taken singly they would pile up, with its
/// heartbeats behind them, until its session ended.
pub(in crate::apis) async fn offset_commits(
    requests: Vec<(Call, OffsetCommitRequest)>,
) -> Result<Vec<OffsetCommitResponse>, Close> {
    fn sender(request: &OffsetCommitRequest) -> impl PartialEq {
        (&request.group_id, &request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch)
    }
    let mut responses = Vec::new();
    for same in requests.chunk_by(|(_, earlier), (_, later)| sender(earlier) == sender(later)) {
        let (call, first) = &same[0];
        let run = || {
            let command = CommitOffsets {
                member_id: first.member_id.to_string(),
                instance_id: first.group_instance_id.as_deref().map(Into::into),
                generation: first.generation_id_or_member_epoch,
                ..CommitOffsets::default()
            };
            let mut offered = Vec::new();
            same.iter().for_each(|(_, request)| offered.extend(offered_in(request)));
            let knows_epochs = call.version >= MEMBER_EPOCH_VERSION;
            commit(call, &first.group_id, command, offered, knows_epochs)
        };
        let mut codes = call.run_until_answered(run).await?.into_iter();
        responses.extend(same.iter().map(|(_, request)| response_to(request, &mut codes)));
    }
    Ok(responses)
}

fn offered_in(request: &OffsetCommitRequest) -> impl Iterator<Item = Offered<'_>> {
    request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Offered {
            topic: &topic.name,
            index: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.as_deref(),
            retention_ms: Some(request.retention_time_ms).filter(|retention_ms| *retention_ms >= 0),
        })
    })
}

fn response_to(request: &OffsetCommitRequest, codes: &mut impl Iterator<Item = i16>) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut *codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name.clone())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub(in crate::apis) async fn txn_offset_commit(
    call: Call,
    request: TxnOffsetCommitRequest,
) -> Result<TxnOffsetCommitResponse, Close> {
    let _waiting = call.waits_for_store(&request.transactional_id);
    let offered = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Offered {
            topic: &topic.name,
            index: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.as_deref(),
            retention_ms: None,
        })
    });
    let command = CommitOffsets {
        member_id: request.member_id.to_string(),
        instance_id: request.group_instance_id.as_deref().map(Into::into),
        generation: request.generation_id,
        transaction: Some(OffsetsTransaction {
            transactional_id: request.transactional_id.to_string(),
            producer: Some(ProducerIdentity {
                producer_id: *request.producer_id,
                epoch: request.producer_epoch.into(),
            }),
            joins: call.version >= JOINS_TRANSACTION_VERSION,
        }),
        ..CommitOffsets::default()
    };
    let mut codes = commit(&call, &request.group_id, command, offered.collect(), false).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    Ok(TxnOffsetCommitResponse::default().with_topics(topics.collect()))
}

/// Gives each partition's error code.
async fn commit(
    call: &Call,
    id: &str,
    mut command: CommitOffsets,
    offered: Vec<Offered<'_>>,
    knows_epochs: bool,
) -> Vec<i16> {
    let node = &call.services.node;
    if let Err(denied) = authorize(call, id, &command) {
        return vec![denied.code; offered.len()];
    }
    let readable = offered.chunk_by(|earlier, later| earlier.topic == later.topic).flat_map(|same| {
        std::iter::repeat_n(call.authorize(Operation::Read, Resource::Topic(same[0].topic)).is_ok(), same.len())
    });
    let readable: Vec<bool> = readable.collect();
    let resolve = |state: &State| -> Vec<_> {
        let denied = Err(ResponseError::TopicAuthorizationFailed);
        offered
            .iter()
            .zip(&readable)
            .map(|(offered, &readable)| if readable { offered.resolve(state) } else { denied.clone() })
            .collect()
    };
    let mut resolved = resolve(&node.state());
    if resolved.contains(&Err(ResponseError::UnknownTopicOrPartition)) {
        match node.barrier().await {
            Ok(state) => resolved = resolve(&state),
            Err(unknown) => return vec![unavailable(unknown).code; offered.len()],
        }
    }
    command.coordinator = node.nonce();
    command.offsets = resolved.iter().flatten().cloned().collect();
    let failure = Failure::of(execute(call, id, command).await);
    let code = match ResponseError::try_from_code(failure.code) {
        Some(ResponseError::StaleMemberEpoch | ResponseError::GroupIdNotFound) if !knows_epochs => {
            ResponseError::IllegalGeneration.code()
        }
        Some(ResponseError::ProducerFenced) => ResponseError::InvalidProducerEpoch.code(),
        // The names meant a deleted topic here and mean a new one now, so the offsets went nowhere (R6).
        None if resolve(&node.state())
            .iter()
            .zip(&resolved)
            .any(|(now, then)| now.is_ok() && then.is_ok() && now != then) =>
        {
            ResponseError::CoordinatorLoadInProgress.code()
        }
        _ => failure.code,
    };
    resolved.iter().map(|offset| offset.as_ref().map_or_else(ResponseError::code, |_| code)).collect()
}

fn authorize(call: &Call, id: &str, command: &CommitOffsets) -> Result<(), Failure> {
    if let Some(transaction) = &command.transaction {
        call.authorize(Operation::Write, Resource::TransactionalId(&transaction.transactional_id))?;
    }
    call.authorize(Operation::Read, Resource::Group(id))
}

async fn execute(call: &Call, id: &str, command: CommitOffsets) -> Result<(), Failure> {
    if id.len() > GROUP_ID_BYTES_MAX {
        return Err(ResponseError::InvalidGroupId.into());
    }
    if command.encoded_len() > COMMIT_BYTES_MAX {
        return Err(ResponseError::InvalidCommitOffsetSize.into());
    }
    // A producer may outlive the consumer that it speaks for.
    let member = command.transaction.is_none().then(|| (command.member_id.clone(), command.generation));
    let groups = &call.services.groups;
    let alive = || member.iter().for_each(|(member_id, generation)| groups.heard_from(id, member_id, *generation));
    alive();
    let wait = groups.outage.commit_wait(&call.services.node).unwrap_or(COMMIT_TIMEOUT);
    if wait.is_zero() {
        // Clients retry this code with the same coordinator, so their heartbeats go on.
        return Err(ResponseError::CoordinatorLoadInProgress.into());
    }
    let is_outside = command.generation < 0;
    let moves = is_outside && moves_an_offset(&call.services.node.state(), id, &command.offsets);
    let command = GroupCommand::of(id, group_command::Kind::CommitOffsets(command));
    let outcome = timeout(wait, call.send(command)).await.unwrap_or(Err(OutcomeUnknown));
    alive();
    outcome.map_err(unavailable)?.into_result()?;
    if is_outside {
        call.note_outside_commit(id, moves);
    }
    Ok(())
}

/// Each partition's last offset counts.
fn moves_an_offset(state: &State, id: &str, offsets: &[GroupOffset]) -> bool {
    let latest: BTreeMap<PartitionId, i64> = offsets.iter().map(|it| (it.partition.into(), it.offset)).collect();
    let committed = |partition| Some(state.group(id)?.offsets.get(partition)?.offset);
    latest.into_iter().any(|(partition, offset)| committed(partition) != Some(offset))
}
