//! The requests of both rebalance protocols, which the group's state machine answers.

use sakia_auth::{Operation, Resource};
use sakia_groups::{Awaited, Caller, Coordinator, Now};
use sakia_protocol::messages::leave_group_request::MemberIdentity;
use sakia_protocol::messages::leave_group_response::MemberResponse;
use sakia_protocol::messages::*;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::limits::GROUP_ID_BYTES_MAX;

use crate::apis::items::within_admin_limit;
use crate::call::{Call, Close};

const BATCHED_LEAVE_VERSION: i16 = 3;
const NULL_PROTOCOL_VERSION: i16 = 7;

fn caller(call: &Call) -> Caller {
    Caller {
        client_id: call.client_id.to_string(),
        // Tools expect an address as Java prints it.
        client_host: format!("/{}", call.client.session.host),
        version: call.version,
        restricted_as: if call.is_unrestricted() { String::new() } else { call.principal().name.into() },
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
    call.services.groups.with(id, call.holder(), act)
}

/// Takes the request with it, and returns its memory: a rebalance may last minutes, and must not starve producers.
async fn answer<R, T>(call: &Call, request: R, awaited: Result<Awaited<T>, Failure>) -> Result<T, Failure> {
    drop(request);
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

/// A pattern needs no check here: the coordinator matches it only against topics that the member may describe.
fn authorize_subscription(call: &Call, request: &ConsumerGroupHeartbeatRequest) -> Result<(), Failure> {
    call.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    let mut topics = request.subscribed_topic_names.iter().flatten();
    topics.try_for_each(|topic| call.authorize(Operation::Describe, Resource::Topic(topic)))
}

pub(in crate::apis) async fn consumer_group_heartbeat(
    call: Call,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Close> {
    let awaited = authorize_subscription(&call, &request).and_then(|()| {
        coordinate(&call, &request.group_id, |group, now| group.consumer_heartbeat(&request, &caller(&call), now))
    });
    // A copy, since a slice would keep the whole frame alive.
    let group_id = request.group_id.to_string();
    Ok(answer(&call, request, awaited).await.unwrap_or_else(|failure| {
        let Failure { code, message } = failure.in_group(&group_id);
        // This API has no code for a bad group id.
        let code =
            if code == ResponseError::InvalidGroupId.code() { ResponseError::InvalidRequest.code() } else { code };
        ConsumerGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message)
    }))
}
