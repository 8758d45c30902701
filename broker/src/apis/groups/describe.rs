//! ListGroups, DescribeGroups, ConsumerGroupDescribe and ShareGroupDescribe. They read the saved rosters.

use std::collections::BTreeSet;

use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::consumer_group_describe_response::{self as modern, Assignment, TopicPartitions};
use sakia_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use sakia_protocol::messages::list_groups_response::ListedGroup;
use sakia_protocol::messages::*;
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::groups::Roster;
use sakia_state::proto::group_header::{Kind, Phase};
use sakia_state::proto::{GroupMember, TopicAssignment};
use sakia_state::{State, TopicId};
use uuid::Uuid;

use super::{distinct, unavailable};
use crate::call::{Call, Close};

const NOT_FOUND_VERSION: i16 = 6;

fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Classic => "classic",
        Kind::Consumer => "consumer",
        Kind::Share => "share",
    }
}

fn state_name(roster: &Roster) -> &'static str {
    let mut consumers = roster.members().filter_map(|member| member.consumer.as_ref());
    match roster.header.phase() {
        _ if roster.is_empty() => "Empty",
        _ if roster.header.kind() == Kind::Share => "Stable",
        Phase::Joining => "PreparingRebalance",
        Phase::Syncing => "CompletingRebalance",
        Phase::Settled if consumers.all(|consumer| consumer.is_reconciled(roster.header.generation)) => "Stable",
        Phase::Settled => "Reconciling",
    }
}

/// Clients ask one API and, on hearing that the group is not found, the other.
fn roster_of<'a>(state: &'a State, id: &str, kind: Kind) -> Result<&'a Roster, Failure> {
    let not_found = |reason: &str| Failure::new(ResponseError::GroupIdNotFound, reason);
    match &state.group(id).ok_or_else(|| not_found("the group does not exist"))?.roster {
        roster if roster.header.kind() == kind => Ok(roster),
        _ => Err(not_found(&format!("the group is not a {} group", type_name(kind)))),
    }
}

/// Clients ask every broker and add up the answers, so each lists only the groups that it coordinates.
pub(in crate::apis) async fn list_groups(call: Call, request: ListGroupsRequest) -> Result<ListGroupsResponse, Close> {
    let node = &call.services.node;
    let state = match node.barrier().await {
        Ok(state) => state,
        Err(unknown) => return Ok(ListGroupsResponse::default().with_error_code(unavailable(unknown).code)),
    };
    let [states, types] = [request.states_filter, request.types_filter]
        .map(|names| names.iter().map(|name| name.trim().to_ascii_lowercase()).collect::<BTreeSet<_>>());
    let passes =
        |filter: &BTreeSet<String>, name: &str| filter.is_empty() || filter.contains(&name.to_ascii_lowercase());
    let steering = state.steering(None);
    let node_id = state.member(node.nonce()).map(|member| member.node_id());
    let visible = || {
        let own = state.groups().filter(|(id, _)| steering.coordinator(id).map(|owner| owner.node_id()) == node_id);
        let call = &call;
        let sees_all = call.may(Operation::Describe, Resource::Cluster);
        own.filter(move |(id, _)| sees_all || call.may(Operation::Describe, Resource::Group(id)))
    };
    call.ask_ahead(|| visible().for_each(drop)).await;
    let groups = visible().filter_map(|(id, group)| {
        let state = state_name(&group.roster);
        let kind = type_name(group.roster.header.kind());
        (passes(&states, state) && passes(&types, kind)).then(|| {
            ListedGroup::default()
                .with_group_id(text(id).into())
                .with_protocol_type(text(&group.roster.header.protocol_type))
                .with_group_state(StrBytes::from_static_str(state))
                .with_group_type(StrBytes::from_static_str(kind))
        })
    });
    Ok(ListGroupsResponse::default().with_groups(groups.collect()))
}

pub(in crate::apis) async fn describe_groups(
    call: Call,
    request: DescribeGroupsRequest,
) -> Result<DescribeGroupsResponse, Close> {
    let ids = distinct(request.groups);
    let state = call.services.node.barrier().await.map_err(unavailable);
    let groups = ids.into_iter().map(|id| {
        if let Err(denied) = call.authorize(Operation::Describe, Resource::Group(&id)) {
            return DescribedGroup::default().with_group_id(id).with_error_code(denied.code);
        }
        let dead = DescribedGroup::default().with_group_state(text("Dead"));
        let group = match state.as_ref().map_err(Clone::clone).and_then(|state| roster_of(state, &id, Kind::Classic)) {
            Ok(roster) => describe_classic(roster),
            Err(failure) if call.version >= NOT_FOUND_VERSION => {
                dead.with_error_code(failure.code).with_error_message(failure.in_group(&id).message)
            }
            Err(failure) if failure.is(ResponseError::GroupIdNotFound) => dead,
            Err(failure) => dead.with_error_code(failure.code),
        };
        let operations = call.authorized_operations(request.include_authorized_operations, Resource::Group(&id));
        group.with_group_id(id).with_authorized_operations(operations)
    });
    Ok(DescribeGroupsResponse::default().with_groups(groups.collect()))
}

/// As in Kafka, the protocol and the members' bytes are shown only while the group is stable.
fn describe_classic(roster: &Roster) -> DescribedGroup {
    let header = &roster.header;
    let stable = header.phase() == Phase::Settled;
    let members = roster.members().map(|member| {
        let classic = member.classic.as_ref().filter(|_| stable);
        let chosen = classic.and_then(|classic| classic.protocols.iter().find(|it| it.name == header.protocol));
        DescribedGroupMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.as_ref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(chosen.map(|it| it.metadata.clone()).unwrap_or_default().into())
            .with_member_assignment(classic.map(|it| it.assignment.clone()).unwrap_or_default().into())
    });
    DescribedGroup::default()
        .with_group_state(text(state_name(roster)))
        .with_protocol_type(text(&header.protocol_type))
        .with_protocol_data(text(if stable { &header.protocol } else { "" }))
        .with_members(members.collect())
}

pub(in crate::apis) async fn consumer_group_describe(
    call: Call,
    request: ConsumerGroupDescribeRequest,
) -> Result<ConsumerGroupDescribeResponse, Close> {
    let groups = describe_modern(&call, Kind::Consumer, request.group_ids, request.include_authorized_operations).await;
    Ok(ConsumerGroupDescribeResponse::default().with_groups(groups))
}

/// Its response is a part of ConsumerGroupDescribe's.
pub(in crate::apis) async fn share_group_describe(
    call: Call,
    request: ShareGroupDescribeRequest,
) -> Result<ShareGroupDescribeResponse, Close> {
    use share_group_describe_response as share;
    let member = |member: modern::Member| {
        let topics = member.assignment.topic_partitions.into_iter().map(|it| {
            let named = share::TopicPartitions::default().with_topic_id(it.topic_id).with_topic_name(it.topic_name);
            named.with_partitions(it.partitions)
        });
        share::Member::default()
            .with_member_id(member.member_id)
            .with_rack_id(member.rack_id)
            .with_member_epoch(member.member_epoch)
            .with_client_id(member.client_id)
            .with_client_host(member.client_host)
            .with_subscribed_topic_names(member.subscribed_topic_names)
            .with_assignment(share::Assignment::default().with_topic_partitions(topics.collect()))
    };
    let groups = describe_modern(&call, Kind::Share, request.group_ids, request.include_authorized_operations).await;
    let groups = groups.into_iter().map(|group| {
        share::DescribedGroup::default()
            .with_error_code(group.error_code)
            .with_error_message(group.error_message)
            .with_group_id(group.group_id)
            .with_group_state(group.group_state)
            .with_group_epoch(group.group_epoch)
            .with_assignment_epoch(group.assignment_epoch)
            .with_assignor_name(group.assignor_name)
            .with_members(group.members.into_iter().map(member).collect())
            .with_authorized_operations(group.authorized_operations)
    });
    Ok(ShareGroupDescribeResponse::default().with_groups(groups.collect()))
}

async fn describe_modern(
    call: &Call,
    kind: Kind,
    ids: Vec<GroupId>,
    with_operations: bool,
) -> Vec<modern::DescribedGroup> {
    let ids = distinct(ids);
    let state = call.services.node.barrier().await.map_err(unavailable);
    let describe = |id: &str| {
        call.authorize(Operation::Describe, Resource::Group(id))?;
        let state = state.as_ref().map_err(Clone::clone)?;
        let roster = roster_of(state, id, kind)?;
        let consumers = roster.members().filter_map(|member| member.consumer.as_ref());
        let topics: BTreeSet<_> =
            consumers.flat_map(|it| it.assigned.iter().chain(&it.target)).map(|it| it.topic).collect();
        let topics = topics.into_iter().filter_map(|topic| state.topic(TopicId(topic)));
        call.authorize_all(Operation::Describe, topics.map(|topic| Resource::Topic(&topic.name)))?;
        Ok(modern::DescribedGroup::default()
            .with_group_state(text(state_name(roster)))
            .with_group_epoch(roster.header.generation)
            .with_assignment_epoch(roster.header.generation)
            .with_assignor_name(text(&roster.header.protocol))
            .with_members(roster.members().filter_map(|member| describe_consumer(state, member)).collect())
            .with_authorized_operations(call.authorized_operations(with_operations, Resource::Group(id))))
    };
    let failed =
        |it: Failure| modern::DescribedGroup::default().with_error_code(it.code).with_error_message(it.message);
    ids.into_iter()
        .map(|id| describe(&id).unwrap_or_else(|it: Failure| failed(it.in_group(&id))).with_group_id(id))
        .collect()
}

fn describe_consumer(state: &State, member: &GroupMember) -> Option<modern::Member> {
    let consumer = member.consumer.as_ref()?;
    let assignment = |packed: &[TopicAssignment]| {
        let topics = packed.iter().filter_map(|entry| {
            let topic = state.topic(TopicId(entry.topic))?;
            let named = TopicPartitions::default().with_topic_name(text(&topic.name).into());
            Some(named.with_topic_id(Uuid::from_u128(topic.uuid)).with_partitions(entry.indexes.clone()))
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    Some(
        modern::Member::default()
            .with_member_id(text(&member.id))
            .with_instance_id(member.instance_id.as_ref().map(text))
            .with_rack_id(consumer.rack.as_ref().map(text))
            .with_member_epoch(consumer.epoch)
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_subscribed_topic_names(consumer.topics.iter().map(|name| text(name).into()).collect())
            .with_subscribed_topic_regex((!consumer.pattern.is_empty()).then(|| text(&consumer.pattern)))
            .with_assignment(assignment(&consumer.assigned))
            .with_target_assignment(assignment(&consumer.target))
            .with_member_type(member.classic.is_none().into()),
    )
}
