//! The requests of both rebalance protocols and of share groups' members, which the group's state machine answers.

use sakia_auth::{Operation, Resource};
use sakia_groups::{Awaited, Caller, Coordinator, Now, Pattern};
use sakia_protocol::messages::leave_group_request::MemberIdentity;
use sakia_protocol::messages::leave_group_response::MemberResponse;
use sakia_protocol::messages::*;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::TopicId;
use sakia_state::limits::GROUP_ID_BYTES_MAX;

use super::check_share_group;
use crate::apis::items::within_admin_limit;
use crate::call::{Call, Close, timed_out};

const BATCHED_LEAVE_VERSION: i16 = 3;
const NULL_PROTOCOL_VERSION: i16 = 7;

fn caller(call: &Call) -> Caller {
    Caller {
        client_id: call.client_id.to_string(),
        // Tools expect an address as Java prints it.
        client_host: format!("/{}", call.client.session.host),
        version: call.version,
        restricted_as: if call.is_unrestricted() { String::new() } else { call.principal().name.into() },
        matched: None,
        random: call.services.node.host().random_u128(),
    }
}

fn coordinate<T>(
    call: &Call,
    id: &str,
    act: impl FnOnce(&mut Coordinator, Now<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    call.authorize(Operation::Read, Resource::Group(id))?;
    if !(1..=GROUP_ID_BYTES_MAX).contains(&id.len()) {
        let rule = format_args!("a group id has 1 to {GROUP_ID_BYTES_MAX} bytes");
        return Err(Failure::new(ResponseError::InvalidGroupId, rule));
    }
    call.begin_acting().map_err(timed_out)?;
    call.services.groups.with(id, call.holder(), act)
}

/// A coordinator cannot ask an Open Policy Agent, so a member's heartbeat brings it what the member's pattern matches.
fn match_pattern(call: &Call, request: &ConsumerGroupHeartbeatRequest) -> Option<Vec<TopicId>> {
    let id = request.group_id.as_str();
    if call.inquiry.is_none()
        || request.member_epoch < 0
        || !(1..=GROUP_ID_BYTES_MAX).contains(&id.len())
        || !call.may(Operation::Read, Resource::Group(id))
    {
        return None;
    }
    let wanted = |group: &mut Coordinator, _: Now<'_>| Ok(group.pattern_to_match(request, call.principal().name));
    let pattern = Pattern::of_topics(&call.services.groups.with(id, call.holder(), wanted).ok()??).ok()?;
    let state = call.services.node.state();
    let matched = state.topics().filter(|topic| pattern.matches(&topic.name));
    Some(matched.filter(|it| call.may(Operation::Describe, Resource::Topic(&it.name))).map(|it| it.id).collect())
}

/// Takes the request with it, and returns its memory: a rebalance may last minutes, and must not starve producers.
async fn answer<R, T>(call: &Call, request: R, awaited: Result<Awaited<T>, Failure>) -> Result<T, Failure> {
    drop(request);
    call.begin_acting().map_err(timed_out)?;
    call.loans.lock().clear();
    awaited?.await.unwrap_or_else(|_| Err(ResponseError::NotCoordinator.into()))
}

pub(in crate::apis) async fn join_group(call: Call, request: JoinGroupRequest) -> Result<JoinGroupResponse, Close> {
    let member_id = sakia_protocol::text(&request.member_id);
    let awaited = coordinate(&call, &request.group_id, |group, now| group.join(&request, &caller(&call), now));
    let group_id = request.group_id.to_string();
    let joined = call.client.hung_up.run_until_cancelled(answer(&call, request, awaited)).await.unwrap_or_else(|| {
        // The coordinator must learn at once that nobody waits for the answer, which may hold the member's only id.
        call.services.groups.wake(&group_id);
        Err(ResponseError::RebalanceInProgress.into())
    });
    Ok(joined.unwrap_or_else(|failure| {
        JoinGroupResponse::default()
            .with_error_code(failure.code)
            .with_member_id(member_id)
            .with_protocol_name((call.version < NULL_PROTOCOL_VERSION).then(Default::default))
    }))
}

pub(in crate::apis) async fn sync_group(call: Call, request: SyncGroupRequest) -> Result<SyncGroupResponse, Close> {
    let awaited = coordinate(&call, &request.group_id, |group, now| group.sync(&request, now));
    let synced = answer(&call, request, awaited).await;
    Ok(synced.unwrap_or_else(|failure| SyncGroupResponse::default().with_error_code(failure.code)))
}

pub(in crate::apis) async fn heartbeat(call: Call, request: HeartbeatRequest) -> Result<HeartbeatResponse, Close> {
    let result = coordinate(&call, &request.group_id, |group, now| group.heartbeat(&request, now));
    Ok(HeartbeatResponse::default().with_error_code(Failure::of(result).code))
}

pub(in crate::apis) async fn leave_group(call: Call, request: LeaveGroupRequest) -> Result<LeaveGroupResponse, Close> {
    within_admin_limit(request.members.len())?;
    let batched = call.version >= BATCHED_LEAVE_VERSION;
    let leavers =
        if batched { request.members } else { vec![MemberIdentity::default().with_member_id(request.member_id)] };
    let awaited = coordinate(&call, &request.group_id, |group, now| Ok(group.leave(&leavers, now.at)));
    let response = LeaveGroupResponse::default();
    Ok(match answer(&call, (), awaited).await {
        Err(failure) => response.with_error_code(failure.code),
        Ok(codes) if !batched => response.with_error_code(codes.first().copied().unwrap_or_default()),
        Ok(codes) => {
            let members = leavers.into_iter().zip(codes).map(|(leaver, code)| {
                let member = MemberResponse::default().with_member_id(leaver.member_id);
                member.with_group_instance_id(leaver.group_instance_id).with_error_code(code)
            });
            response.with_members(members.collect())
        }
    })
}

/// The heartbeat of a consumer group or a share group. A pattern needs no check here: the coordinator matches it only
/// against topics that the member may describe.
async fn serve_heartbeat<R>(
    call: &Call,
    request: R,
    matched: Option<Vec<TopicId>>,
    names: fn(&R) -> (&GroupId, &Option<Vec<TopicName>>),
    act: impl FnOnce(&mut Coordinator, &R, &Caller, Now<'_>) -> Result<Awaited<ConsumerGroupHeartbeatResponse>, Failure>,
) -> ConsumerGroupHeartbeatResponse {
    let (group_id, topics) = names(&request);
    let awaited = (call.authorize(Operation::Read, Resource::Group(group_id)))
        .and_then(|()| call.authorize_all(Operation::Describe, topics.iter().flatten().map(|it| Resource::Topic(it))))
        .and_then(|()| {
            coordinate(call, group_id, |group, now| act(group, &request, &Caller { matched, ..caller(call) }, now))
        });
    // A copy, since a slice would keep the whole frame alive.
    let group_id = group_id.to_string();
    answer(call, request, awaited).await.unwrap_or_else(|failure| {
        let Failure { code, message } = failure.in_group(&group_id);
        // These APIs have no code for a bad group id.
        let code =
            if code == ResponseError::InvalidGroupId.code() { ResponseError::InvalidRequest.code() } else { code };
        ConsumerGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message)
    })
}

pub(in crate::apis) async fn consumer_group_heartbeat(
    call: Call,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Close> {
    let matched = match_pattern(&call, &request);
    Ok(serve_heartbeat(
        &call,
        request,
        matched,
        |it| (&it.group_id, &it.subscribed_topic_names),
        Coordinator::consumer_heartbeat,
    )
    .await)
}

pub(in crate::apis) async fn share_group_heartbeat(
    call: Call,
    request: ShareGroupHeartbeatRequest,
) -> Result<ShareGroupHeartbeatResponse, Close> {
    use share_group_heartbeat_response::{Assignment, TopicPartitions};
    if call.may(Operation::Read, Resource::Group(&request.group_id))
        && let Err(failure) = check_share_group(&call, &request.group_id).await
    {
        let Failure { code, message } = failure.in_group(&request.group_id);
        return Ok(ShareGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message));
    }
    let served = serve_heartbeat(
        &call,
        request,
        None,
        |it| (&it.group_id, &it.subscribed_topic_names),
        Coordinator::share_heartbeat,
    )
    .await;
    let assignment = served.assignment.map(|assigned| {
        let topics = assigned.topic_partitions.into_iter();
        let topics =
            topics.map(|it| TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    Ok(ShareGroupHeartbeatResponse::default()
        .with_error_code(served.error_code)
        .with_error_message(served.error_message)
        .with_member_id(served.member_id)
        .with_member_epoch(served.member_epoch)
        .with_heartbeat_interval_ms(served.heartbeat_interval_ms)
        .with_assignment(assignment))
}
