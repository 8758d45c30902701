//! The bucket as Kafka's one log directory, and how much of it each partition holds in the WAL and the remote tier.
//!
//! Tools ask every broker and add up the answers, so each reports only the partitions that are steered to it.

use std::collections::{BTreeMap, BTreeSet};

use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use sakia_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use sakia_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName,
};
use sakia_protocol::{ResponseError, text};
use sakia_state::{Log, TopicId};

use crate::call::{Call, Close};

/// Clients expect an absolute path. The store's address is no business of theirs.
const LOG_DIR: &str = "/bucket";
const ERROR_VERSION: i16 = 3;

pub(super) async fn describe_log_dirs(
    call: Call,
    request: DescribeLogDirsRequest,
) -> Result<DescribeLogDirsResponse, Close> {
    if let Err(denied) = call.authorize(Operation::Describe, Resource::Cluster) {
        let code = if call.version >= ERROR_VERSION { denied.code } else { 0 };
        return Ok(DescribeLogDirsResponse::default().with_error_code(code));
    }
    let state = call.services.node.barrier().await?;
    let mut asked = BTreeMap::<TopicId, BTreeSet<i32>>::new();
    match request.topics {
        None => asked.extend(state.topics().map(|topic| (topic.id, (0..topic.partitions).collect()))),
        Some(topics) => {
            for (topic, named) in topics.iter().filter_map(|named| Some((state.topic_named(&named.topic)?, named))) {
                asked.entry(topic.id).or_default().extend(&named.partitions);
            }
        }
    }
    let steering = call.steering(&state, call.zone());
    let is_ours =
        |partition| steering.leader(partition).is_some_and(|it| it.member.nonce() == call.services.node.nonce());
    let topics = asked.into_iter().filter_map(|(id, indexes)| {
        let topic = state.topic(id)?;
        let partitions = indexes.into_iter().filter_map(|index| {
            let log = state.log(topic.partition(index).filter(|partition| is_ours(*partition))?)?;
            Some(DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size(log)))
        });
        let described = DescribeLogDirsTopic::default().with_name(TopicName(text(&topic.name)));
        Some(described.with_partitions(partitions.collect())).filter(|topic| !topic.partitions.is_empty())
    });
    // The capacity keeps its default of -1, "unknown": a bucket has none.
    let result = DescribeLogDirsResult::default().with_log_dir(LOG_DIR.into()).with_topics(topics.collect());
    Ok(DescribeLogDirsResponse::default().with_results(vec![result]))
}

/// Nothing moves. The file with which a reassignment is rolled back names the directory, and so leads here.
pub(super) async fn alter_log_dirs(
    call: Call,
    request: AlterReplicaLogDirsRequest,
) -> Result<AlterReplicaLogDirsResponse, Close> {
    let allowed = call.authorize(Operation::Alter, Resource::Cluster);
    let state = call.services.node.barrier().await?;
    let asked = request.dirs.iter().flat_map(|dir| dir.topics.iter().map(move |topic| (dir.path.as_str(), topic)));
    let results = asked.map(|(path, topic)| {
        let partitions = topic.partitions.iter().map(|&index| {
            let code = match &allowed {
                Err(denied) => denied.code,
                Ok(()) if path != LOG_DIR => ResponseError::LogDirNotFound.code(),
                Ok(()) if state.partition_named(&topic.name, index).is_none() => {
                    ResponseError::ReplicaNotAvailable.code()
                }
                Ok(()) => 0,
            };
            AlterReplicaLogDirPartitionResult::default().with_partition_index(index).with_error_code(code)
        });
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Ok(AlterReplicaLogDirsResponse::default().with_results(results.collect()))
}

fn size(log: &Log) -> i64 {
    log.extents().iter().map(|extent| extent.stored_bytes().cast_signed()).sum()
}
