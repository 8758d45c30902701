//! DeleteGroups and OffsetDelete.

use futures::future::join_all;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::delete_groups_response::DeletableGroupResult;
use sakia_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use sakia_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, OffsetDeleteRequest, OffsetDeleteResponse};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::{DeleteGroup, DeleteOffsets, GroupCommand, Refusal, group_command, outcome};

use super::{distinct, retriable, unavailable};
use crate::apis::items::within_admin_limit;
use crate::call::{Call, Close};

pub(in crate::apis) async fn delete_groups(
    call: Call,
    request: DeleteGroupsRequest,
) -> Result<DeleteGroupsResponse, Close> {
    within_admin_limit(request.groups_names.len())?;
    let results = distinct(request.groups_names).into_iter().map(async |id| {
        let allowed = call.authorize(Operation::Delete, Resource::Group(&id));
        let deleted = match allowed.inspect_err(call.refused("group.delete", &id)) {
            Ok(()) => call.execute(GroupCommand::of(&id, group_command::Kind::DeleteGroup(DeleteGroup {}))).await,
            Err(denied) => Err(denied),
        };
        DeletableGroupResult::default().with_group_id(id).with_error_code(retriable(Failure::of(deleted)).code)
    });
    Ok(DeleteGroupsResponse::default().with_results(join_all(results).await))
}

pub(in crate::apis) async fn offset_delete(
    call: Call,
    request: OffsetDeleteRequest,
) -> Result<OffsetDeleteResponse, Close> {
    Ok(match delete_offsets(&call, &request).await {
        Ok(topics) => OffsetDeleteResponse::default().with_topics(topics),
        Err(failure) => OffsetDeleteResponse::default().with_error_code(failure.code),
    })
}

async fn delete_offsets(call: &Call, request: &OffsetDeleteRequest) -> Result<Vec<OffsetDeleteResponseTopic>, Failure> {
    let refused = call.refused("offsets.delete", &request.group_id);
    call.authorize(Operation::Delete, Resource::Group(&request.group_id)).inspect_err(&refused)?;
    let denials: Vec<_> = request
        .topics
        .iter()
        .map(|topic| call.authorize(Operation::Read, Resource::Topic(&topic.name)).inspect_err(&refused).err())
        .collect();
    let state = call.services.node.barrier().await.map_err(unavailable)?;

    let partitions =
        (request.topics.iter().zip(&denials).filter(|(_, denied)| denied.is_none())).flat_map(|(topic, _)| {
            topic
                .partitions
                .iter()
                .filter_map(|it| Some(state.partition_named(&topic.name, it.partition_index)?.into()))
        });
    let delete = group_command::Kind::DeleteOffsets(DeleteOffsets { partitions: partitions.collect() });
    let outcome::Kind::Group(outcome) =
        call.execute(GroupCommand::of(&request.group_id, delete)).await.map_err(retriable)?
    else {
        return Err(Refusal::unsupported().into());
    };
    let topics = request.topics.iter().zip(&denials).map(|(topic, denied)| {
        let partitions = topic.partitions.iter().map(|asked| {
            let code = match state.partition_named(&topic.name, asked.partition_index) {
                None => ResponseError::UnknownTopicOrPartition.code(),
                Some(partition) if outcome.subscribed_topics.binary_search(&partition.topic.0).is_ok() => {
                    ResponseError::GroupSubscribedToTopic.code()
                }
                Some(_) => 0,
            };
            let code = denied.as_ref().map_or(code, |denied| denied.code);
            OffsetDeleteResponsePartition::default().with_partition_index(asked.partition_index).with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}
