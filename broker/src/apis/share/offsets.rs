//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use std::collections::{BTreeMap, BTreeSet};

use sakia_auth::{Operation, Resource};
use sakia_protocol::later::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse, Later};
use sakia_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use sakia_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use sakia_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use sakia_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
};
use sakia_protocol::messages::{
    self, AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::share_command::Kind;
use sakia_state::proto::{DeleteShareStarts, ShareCommand, ShareStart, ShareStarts};
use sakia_state::{State, Topic};
use uuid::Uuid;

use crate::apis::groups::{retriable, unavailable};
use crate::call::{Call, Close};

fn id_of(topic: Option<&Topic>) -> Uuid {
    topic.map_or(Uuid::nil(), |topic| Uuid::from_u128(topic.uuid))
}

pub(in crate::apis) async fn describe(
    call: Call,
    request: DescribeShareGroupOffsetsRequest,
) -> Result<DescribeShareGroupOffsetsResponse, Close> {
    let state = call.services.node.barrier().await.map_err(unavailable);
    let mut lags = Vec::new();
    let mut seen = BTreeSet::new();
    let groups = request.message.groups.iter().filter(|asked| seen.insert(&asked.group_id)).map(|asked| {
        let group = DescribeShareGroupOffsetsResponseGroup::default().with_group_id(asked.group_id.clone());
        let allowed = call.authorize(Operation::Describe, Resource::Group(&asked.group_id));
        match allowed.and(state.clone()) {
            Ok(state) => group.with_topics(describe_group(&call, &state, asked, &mut lags)),
            Err(Failure { code, message }) => group.with_error_code(code).with_error_message(message),
        }
    });
    let message = messages::DescribeShareGroupOffsetsResponse::default().with_groups(groups.collect());
    Ok(Later { message, added: lags })
}

/// As in Kafka, a partition that the group has not begun, or that does not exist, has -1 for its offset and its lag.
fn describe_group(
    call: &Call,
    state: &State,
    asked: &DescribeShareGroupOffsetsRequestGroup,
    lags: &mut Vec<i64>,
) -> Vec<DescribeShareGroupOffsetsResponseTopic> {
    let (id, node) = (asked.group_id.as_str(), &call.services.node);
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in asked.topics.iter().flatten() {
        wanted.entry(&topic.topic_name).or_default().extend(&topic.partitions);
    }
    for (partition, _) in state.queues(id).take_while(|_| asked.topics.is_none()) {
        let topic = state.topic_of(partition).filter(|it| call.may(Operation::Describe, Resource::Topic(&it.name)));
        topic.into_iter().for_each(|topic| _ = wanted.entry(&topic.name).or_default().insert(partition.index));
    }
    let settings = state.share_settings(id);
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let denied = Failure::of(call.authorize(Operation::Describe, Resource::Topic(name)));
        let topic = state.topic_named(name).filter(|_| denied.code == 0);
        let partitions = indexes.into_iter().map(|index| {
            let partition = topic.and_then(|topic| topic.partition(index));
            let queue = partition.and_then(|it| state.lending(id, &settings, it, node.now(), &node.host().caps()));
            lags.push(queue.as_ref().map_or(-1, |queue| queue.lag()));
            DescribeShareGroupOffsetsResponsePartition::default()
                .with_partition_index(index)
                .with_start_offset(queue.map_or(-1, |it| it.queue.start(it.log).0))
                .with_leader_epoch(state.leader_epoch().0)
                .with_error_code(denied.code)
                .with_error_message(denied.message.clone())
        });
        let described = DescribeShareGroupOffsetsResponseTopic::default().with_topic_name(text(name).into());
        described.with_topic_id(id_of(topic)).with_partitions(partitions.collect())
    });
    topics.collect()
}

/// The state from which to find the topics of a change.
async fn prepare(call: &Call, operation: Operation, id: &str) -> Result<std::sync::Arc<State>, Failure> {
    let action = if operation == Operation::Delete { "offsets.delete" } else { "offsets.set" };
    call.authorize(operation, Resource::Group(id)).inspect_err(call.refused(action, id))?;
    if id.is_empty() {
        return Err(Failure::new(ResponseError::InvalidGroupId, "the group id is empty"));
    }
    let state = call.services.node.barrier().await.map_err(unavailable)?;
    state.check_share_group(id)?;
    Ok(state)
}

pub(in crate::apis) async fn alter(
    call: Call,
    request: AlterShareGroupOffsetsRequest,
) -> Result<AlterShareGroupOffsetsResponse, Close> {
    let id = request.group_id.as_str();
    let altered = async {
        let state = prepare(&call, Operation::Read, id).await?;
        let mut starts = Vec::new();
        let mut topics = Vec::new();
        for asked in &request.topics {
            let topic = call.authorized_topic(Operation::Read, &state, &asked.topic_name, Uuid::nil());
            let partitions = asked.partitions.iter().map(|asked| {
                let found =
                    topic.clone().and_then(|it| it.partition(asked.partition_index).ok_or_else(Failure::unknown_topic));
                let start =
                    |&it: &_| ShareStart { partition: Some(Into::into(it)), offset: asked.start_offset, bygone: None };
                starts.extend(found.as_ref().map(start));
                let Failure { code, message } = Failure::of(found);
                let partition =
                    AlterShareGroupOffsetsResponsePartition::default().with_partition_index(asked.partition_index);
                partition.with_error_code(code).with_error_message(message)
            });
            let answer = AlterShareGroupOffsetsResponseTopic::default().with_partitions(partitions.collect());
            topics.push(answer.with_topic_name(asked.topic_name.clone()).with_topic_id(id_of(topic.ok())));
        }
        call.execute(ShareCommand::of(id, Kind::Reset(ShareStarts { starts }))).await.map_err(retriable)?;
        Ok(topics)
    };
    let response = AlterShareGroupOffsetsResponse::default();
    Ok(match altered.await.map_err(|failure: Failure| failure.in_group(id)) {
        Ok(topics) => response.with_responses(topics),
        Err(Failure { code, message }) => response.with_error_code(code).with_error_message(message),
    })
}

pub(in crate::apis) async fn delete(
    call: Call,
    request: DeleteShareGroupOffsetsRequest,
) -> Result<DeleteShareGroupOffsetsResponse, Close> {
    let id = request.group_id.as_str();
    let deleted = async {
        let state = prepare(&call, Operation::Delete, id).await?;
        let begun: BTreeSet<_> = state.queues(id).map(|(partition, _)| partition.topic).collect();
        let mut topics = Vec::new();
        let answers = request.topics.iter().map(|asked| {
            let found = call.authorized_topic(Operation::Read, &state, &asked.topic_name, Uuid::nil());
            let unread =
                || Failure::new(ResponseError::UnknownTopicOrPartition, "the group has no offset in the topic");
            let found = found.and_then(|topic| begun.contains(&topic.id).then_some(topic).ok_or_else(unread));
            topics.extend(found.as_ref().map(|topic| topic.id.0));
            let answer = DeleteShareGroupOffsetsResponseTopic::default().with_topic_id(id_of(found.clone().ok()));
            let Failure { code, message } = Failure::of(found);
            answer.with_topic_name(asked.topic_name.clone()).with_error_code(code).with_error_message(message)
        });
        let answers = answers.collect();
        call.execute(ShareCommand::of(id, Kind::Delete(DeleteShareStarts { topics }))).await.map_err(retriable)?;
        Ok(answers)
    };
    let response = DeleteShareGroupOffsetsResponse::default();
    Ok(match deleted.await.map_err(|failure: Failure| failure.in_group(id)) {
        Ok(topics) => response.with_responses(topics),
        Err(Failure { code, message }) => response.with_error_code(code).with_error_message(message),
    })
}
