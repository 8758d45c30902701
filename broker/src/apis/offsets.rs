//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords. Each reports a log's bounds, so each passes a barrier (R6).

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use sakia_auth::{Operation, Resource};
use sakia_kernels::broker::{TrimDecision, TrimFacts, delete_records_trim_decision};
use sakia_kernels::lookup::{ListOffsetsKind, SelectionFacts, list_offsets_kind, list_offsets_selection_decision};
use sakia_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use sakia_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use sakia_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use sakia_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::{Log, Offset, PartitionId, State};
use sakia_tiering::Found;
use tokio::time::Instant;

use super::items::{once, repeated, within_admin_limit};
use crate::call::{Call, Close};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);
const SEARCHES_AT_ONCE: usize = 16;
/// A tool that names this replica is told of the records that are not due too, as Kafka tells it of unreplicated ones.
const DEBUGGING_REPLICA: i32 = -2;
const LEADER_EPOCH_VERSION: i16 = 4;

/// A partition's log in a state that has passed a barrier. With no such state, the client is sent to try again.
pub(super) fn fresh_log<'state>(
    state: Option<&'state State>,
    topic: &str,
    index: i32,
) -> Result<(&'state State, PartitionId, &'state Log), Failure> {
    let state = state.ok_or(ResponseError::NotLeaderOrFollower)?;
    let partition = state.partition_named(topic, index);
    partition.and_then(|id| Some((state, id, state.log(id)?))).ok_or_else(Failure::unknown_topic)
}

/// Which records a ListOffsets request is about.
#[derive(Clone, Copy)]
struct Sight {
    read_committed: bool,
    /// Also those that are not due.
    pending: bool,
}

pub(super) async fn list_offsets(call: Call, request: ListOffsetsRequest) -> Result<ListOffsetsResponse, Close> {
    let state = call.services.node.barrier().await.ok();
    let call = &call;
    let state = state.as_deref();
    let sight =
        Sight { read_committed: request.isolation_level == 1, pending: *request.replica_id == DEBUGGING_REPLICA };
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let asked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.clone(), it.partition_index)));
    let repeats = &repeated(asked);
    let mut topics = Vec::new();
    for topic in request.topics {
        let name = &topic.name;
        let allowed = &call.authorize(Operation::Describe, Resource::Topic(&topic.name));
        let answers = stream::iter(topic.partitions).map(|asked| async move {
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            let found = async {
                allowed.clone()?;
                once(repeats.contains(&(name.clone(), asked.partition_index)))?;
                list_offset(call, fresh_log(state, name, asked.partition_index)?, asked.timestamp, sight, deadline)
                    .await
            };
            match found.await {
                Ok(Some(found)) => (answer.with_offset(found.offset.0).with_timestamp(found.timestamp))
                    .with_leader_epoch(if call.version >= LEADER_EPOCH_VERSION { found.leader_epoch.0 } else { -1 }),
                other => answer.with_error_code(Failure::of(other).code),
            }
        });
        let partitions = answers.buffered(SEARCHES_AT_ONCE).collect().await;
        topics.push(ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    Ok(ListOffsetsResponse::default().with_topics(topics))
}

async fn list_offset(
    call: &Call,
    (state, partition, log): (&State, PartitionId, &Log),
    timestamp: i64,
    sight: Sight,
    deadline: Instant,
) -> Result<Option<Found>, Failure> {
    let kind = list_offsets_kind(timestamp, call.version);
    let due_end = match kind {
        ListOffsetsKind::Latest | ListOffsetsKind::AtTime { .. } | ListOffsetsKind::MaxTimestamp if !sight.pending => {
            delivery_watermark(call, state, partition, deadline).await?
        }
        _ => log.end(),
    };
    let searched = match kind {
        ListOffsetsKind::Unsupported => return Err(ResponseError::UnsupportedVersion.into()),
        ListOffsetsKind::AtTime { timestamp_ms } => {
            call.services.tiers.first_at(state, log, timestamp_ms, deadline).await
        }
        ListOffsetsKind::MaxTimestamp => call.services.tiers.newest(state, log, due_end, deadline).await,
        _ => Ok(None),
    };
    let found = searched.map_err(|_| ResponseError::KafkaStorageError)?;
    let offset = list_offsets_selection_decision(SelectionFacts {
        kind,
        log_start: log.start().0,
        read_limit: log.visibility_until(due_end, log.start(), sight.read_committed).read_limit.0,
        tiered_end: log.tiered_end().0,
        found: found.map(|found| found.offset.0),
    })
    .map(Offset);
    Ok(offset.map(|offset| found.unwrap_or(Found { offset, timestamp: -1, leader_epoch: state.leader_epoch() })))
}

async fn delivery_watermark(
    call: &Call,
    state: &State,
    partition: PartitionId,
    deadline: Instant,
) -> Result<Offset, Failure> {
    let watermark = call.services.tiers.delivery_watermark(state, partition, deadline).await;
    watermark.map_err(|_| ResponseError::KafkaStorageError.into())
}

/// The log is never cut at its end, so every epoch ends where the log does (R11).
pub(super) async fn offset_for_leader_epoch(
    call: Call,
    request: OffsetForLeaderEpochRequest,
) -> Result<OffsetForLeaderEpochResponse, Close> {
    let state = call.services.node.barrier().await.ok();
    let is_broker = call.may(Operation::ClusterAction, Resource::Cluster);
    let topics = request.topics.into_iter().map(|topic| {
        let allowed =
            if is_broker { Ok(()) } else { call.authorize(Operation::Describe, Resource::Topic(&topic.topic)) };
        let partitions = topic.partitions.iter().map(|asked| {
            let answer = EpochEndOffset::default().with_partition(asked.partition);
            match allowed.clone().and_then(|()| fresh_log(state.as_deref(), &topic.topic, asked.partition)) {
                Ok((_, _, log)) => answer.with_leader_epoch(asked.leader_epoch).with_end_offset(log.end().0),
                Err(failure) => answer.with_error_code(failure.code),
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    Ok(OffsetForLeaderEpochResponse::default().with_topics(topics.collect()))
}

pub(super) async fn delete_records(call: Call, request: DeleteRecordsRequest) -> Result<DeleteRecordsResponse, Close> {
    within_admin_limit(request.topics.iter().map(|topic| topic.partitions.len().max(1)).sum())?;
    let state = call.services.node.barrier().await.ok();
    let call = &call;
    let state = state.as_deref();
    let topics = request.topics.into_iter().map(|topic| async move {
        let name = &topic.name;
        let partitions = topic.partitions.into_iter().map(|asked| async move {
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            match trim(call, state, name, asked.partition_index, asked.offset).await {
                Ok(log_start) => answer.with_low_watermark(log_start),
                Err(failure) => answer.with_error_code(failure.code).with_low_watermark(-1),
            }
        });
        DeleteRecordsTopicResult::default().with_partitions(join_all(partitions).await).with_name(topic.name)
    });
    Ok(DeleteRecordsResponse::default().with_topics(join_all(topics).await))
}

async fn trim(call: &Call, state: Option<&State>, topic: &str, index: i32, offset: i64) -> Result<i64, Failure> {
    call.authorize(Operation::Delete, Resource::Topic(topic)).inspect_err(call.refused("records.delete", topic))?;
    let (state, partition, log) = fresh_log(state, topic, index)?;
    if !state.is_scheduled(partition) {
        return call.trim(partition, log.start(), offset).await;
    }
    // The sequencer sees no batches, so it is sent an offset below which all are due.
    let decision = delete_records_trim_decision(TrimFacts {
        requested: offset,
        log_start: log.start().0,
        high_watermark: log.end().0,
        delivery_watermark: delivery_watermark(call, state, partition, Instant::now() + SEARCH_TIMEOUT).await?.0,
        // A scheduled topic is never compacted.
        deletion_allowed: true,
    });
    let (TrimDecision::Advance { log_start } | TrimDecision::Unchanged { log_start }) = decision else {
        return Err(ResponseError::OffsetOutOfRange.into());
    };
    call.trim(partition, log.start(), log_start).await
}
