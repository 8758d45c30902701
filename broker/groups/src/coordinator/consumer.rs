//! ConsumerGroupHeartbeat, the one request of KIP-848's protocol.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sakia_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use sakia_protocol::messages::{ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::group_header::Kind;
use sakia_state::proto::{ConsumerPart, GroupMember};
use sakia_state::{PartitionId, State, TopicId};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::timers::Timer;
use super::{Awaited, Caller, Coordinator, Now, Reply, answered, check_names, targets};
use crate::assignors::{Assignor, Partitions};

pub(super) const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this epoch when it means to come back, and has it until then.
pub(super) const AWAY_EPOCH: i32 = -2;
/// Each step of a rebalance waits for a heartbeat, so they come faster during one and for a while after it.
const FAST_INTERVAL_MS: i32 = 250;
const FAST_FOR: Duration = Duration::from_secs(10);

/// A heartbeat that is answered in the next step, so that many members' changes cost one assignment.
pub(super) struct PendingHeartbeat {
    pub member_id: String,
    epoch: i32,
    /// What the member says that it holds, if it says.
    owned: Option<Partitions>,
    /// It may have missed its assignment.
    in_doubt: bool,
    reply: Reply<Response>,
}

impl Coordinator {
    pub fn consumer_heartbeat(
        &mut self,
        request: &Request,
        caller: &Caller,
        now: Now<'_>,
    ) -> Result<Awaited<Response>, Failure> {
        check(request, caller.version)?;
        self.check_kind(false, now.state)?;
        self.serve_heartbeat(request, caller, Kind::Consumer, now)
    }

    /// A member that joins a classic group, which may be an empty one, makes it a group of this `kind`.
    pub(super) fn serve_heartbeat(
        &mut self,
        request: &Request,
        caller: &Caller,
        kind: Kind,
        now: Now<'_>,
    ) -> Result<Awaited<Response>, Failure> {
        let epoch = request.member_epoch;
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let known = topics.iter().filter_map(|it| Some((now.state.topic_with_uuid(it.topic_id.as_u128())?.id, it)));
            known.flat_map(|(topic, it)| it.partitions.iter().map(move |&index| PartitionId { topic, index })).collect()
        });
        let member_id = match epoch {
            LEAVE_EPOCH | AWAY_EPOCH => return self.consumer_leave(request, now),
            JOIN_EPOCH => self.consumer_join(request, caller, kind, now)?,
            _ => self.consumer_update(request, caller, owned.as_ref(), now)?,
        };
        // A changed setting reaches a member with the heartbeat that tells it the new interval.
        let session_timeout_ms = self.settings(now.state).session_timeout_ms;
        if let Some(member) = self.roster.member(&member_id).filter(|it| it.session_timeout_ms != session_timeout_ms) {
            self.put(GroupMember { session_timeout_ms, ..GroupMember::clone(member) });
        }
        self.renew_session(&member_id, now.at);
        caller.matched.iter().for_each(|matched| self.note_matched(&member_id, &caller.restricted_as, matched));
        self.watch_topics(now);

        // A client sends everything again after any error.
        let whole = request.rebalance_timeout_ms >= 0 && owned.is_some();
        let (reply, awaited) = oneshot::channel();
        let heartbeat = PendingHeartbeat {
            in_doubt: whole || !self.told_assignment.contains(&member_id),
            member_id,
            epoch,
            owned,
            reply,
        };
        match self
            .roster
            .member(&heartbeat.member_id)
            .cloned()
            .filter(|member| self.changes_nothing(member, &heartbeat))
        {
            Some(member) => Ok(answered(self.heartbeat_response(&member, &heartbeat, false, now))),
            None => {
                self.heartbeats.push(heartbeat);
                Ok(awaited)
            }
        }
    }

    pub(super) fn answer_heartbeats(&mut self, now: Now<'_>) {
        for heartbeat in std::mem::take(&mut self.heartbeats) {
            let present =
                |member: &&Arc<GroupMember>| member.consumer.as_ref().is_some_and(|it| it.epoch >= JOIN_EPOCH);
            let Some(before) = self.roster.member(&heartbeat.member_id).filter(present).cloned() else {
                super::refuse([heartbeat.reply], ResponseError::UnknownMemberId);
                continue;
            };
            let member = self.reconcile(&before, heartbeat.epoch, heartbeat.owned.as_ref());
            let [was, is] = [&*before, &member].map(|member| member.consumer.as_ref().map(|it| &it.assigned));
            match member.consumer.as_ref().is_some_and(|consumer| consumer.revoking.is_empty()) {
                true => self.timers.cancel(Timer::Rebalance, &member.id),
                // It has given up what it was asked to, and is asked for more.
                false if was != is => {
                    self.timers.set(Timer::Rebalance, &member.id, now.at + super::millis(member.rebalance_timeout_ms))
                }
                false => self.start_rebalance_timer(&member, now.at),
            }
            let response = self.heartbeat_response(&member, &heartbeat, was != is, now);
            self.hold(&heartbeat.member_id, heartbeat.reply, response);
        }
    }

    /// The heartbeat changes nothing, and all that the answer says is saved.
    fn changes_nothing(&self, member: &Arc<GroupMember>, heartbeat: &PendingHeartbeat) -> bool {
        let moves = |consumer| self.next_step(consumer, heartbeat.epoch, heartbeat.owned.as_ref()).is_some();
        !self.outdated && self.saved.member(&member.id) == Some(member) && !member.consumer.as_ref().is_some_and(moves)
    }

    fn heartbeat_response(
        &mut self,
        member: &GroupMember,
        heartbeat: &PendingHeartbeat,
        changed: bool,
        now: Now<'_>,
    ) -> Response {
        let response = Response::default().with_member_id(Some(text(&member.id)));
        let Some(consumer) = &member.consumer else { return response };
        if heartbeat.in_doubt {
            self.told_assignment.insert(member.id.clone());
        }
        let rebalances = !consumer.is_reconciled(self.roster.header.generation)
            || self.retargeted.is_some_and(|at| now.at < at + FAST_FOR);
        let fast = rebalances && self.kind() != Kind::Share;
        let interval_ms = self.settings(now.state).heartbeat_interval_ms;
        // A millisecond for each member keeps a large group to a thousand heartbeats a second.
        let fast_ms = i32::try_from(self.roster.len()).unwrap_or(i32::MAX).max(FAST_INTERVAL_MS).min(interval_ms);
        let tell = changed || heartbeat.in_doubt || heartbeat.epoch != consumer.epoch;
        response
            .with_member_epoch(consumer.epoch)
            .with_heartbeat_interval_ms(if fast { fast_ms } else { interval_ms })
            .with_assignment(tell.then(|| assignment(now.state, consumer)))
    }

    fn consumer_member(&self, request: &Request) -> Result<(&Arc<GroupMember>, &ConsumerPart), Failure> {
        let member = self.roster.identify(&request.member_id, request.instance_id.as_deref())?;
        match (&member.classic, &member.consumer) {
            (None, Some(consumer)) => Ok((member, consumer)),
            _ => Err(Failure::new(ResponseError::UnknownMemberId, "the member speaks the classic protocol")),
        }
    }

    fn consumer_leave(&mut self, request: &Request, now: Now<'_>) -> Result<Awaited<Response>, Failure> {
        let (member, consumer) = self.consumer_member(request)?;
        let id = member.id.clone();
        if request.member_epoch == AWAY_EPOCH {
            let consumer = ConsumerPart { epoch: AWAY_EPOCH, revoking: Vec::new(), ..consumer.clone() };
            self.put(GroupMember { consumer: Some(consumer), ..GroupMember::clone(member) });
            self.timers.cancel(Timer::Rebalance, &id);
        } else {
            self.remove_member(&id, now.at);
        }
        let response = Response::default().with_member_id(Some(text(&id))).with_member_epoch(request.member_epoch);
        Ok(self.answer_when_saved(&id, response))
    }

    fn consumer_join(
        &mut self,
        request: &Request,
        caller: &Caller,
        kind: Kind,
        now: Now<'_>,
    ) -> Result<String, Failure> {
        let id = match request.member_id.as_str() {
            "" => Uuid::from_u128(caller.random).to_string(),
            id => id.into(),
        };
        let instance_id = request.instance_id.as_deref();
        let holder = instance_id.and_then(|instance_id| self.roster.instance(instance_id));
        let previous = match (self.roster.member(&id), holder) {
            (Some(_), _) => Some(self.consumer_member(request)?.0),
            (None, Some(it))
                if it.classic.is_none() && it.consumer.as_ref().is_some_and(|it| it.epoch != AWAY_EPOCH) =>
            {
                let advice = "another member has this group.instance.id; stop it, or wait until its session ends";
                return Err(Failure::new(ResponseError::UnreleasedInstanceId, advice));
            }
            (None, holder) => holder,
        };
        let previous_id = previous.map(|previous| previous.id.clone());
        let mut member = GroupMember {
            id: id.clone(),
            instance_id: instance_id.map(Into::into),
            client_id: caller.client_id.clone(),
            client_host: caller.client_host.clone(),
            session_timeout_ms: self.settings(now.state).session_timeout_ms,
            ..GroupMember::default()
        };
        self.amend(&mut member, request, caller)?;
        self.admit(&member, previous.map(Arc::as_ref), now.state)?;
        if self.kind() == Kind::Classic {
            self.upgrade(kind, now)?;
        }

        let previous = previous_id.and_then(|id| self.roster.member(&id).cloned());
        if let (Some(consumer), Some(before)) =
            (&mut member.consumer, previous.as_ref().and_then(|it| it.consumer.as_ref()))
        {
            // It keeps its place. What it was to give up it has, since it holds nothing now.
            consumer.target = before.target.clone();
            consumer.assigned = before.assigned.clone();
        }
        self.outdated |= targets::wants_differ(previous.as_deref(), &member);
        if let Some(previous) = previous {
            self.forget(&previous.id, ResponseError::FencedInstanceId);
        }
        self.put(member);
        Ok(id)
    }

    fn consumer_update(
        &mut self,
        request: &Request,
        caller: &Caller,
        owned: Option<&Partitions>,
        now: Now<'_>,
    ) -> Result<String, Failure> {
        let (before, consumer) = self.consumer_member(request)?;
        let missed_answer = (consumer.previous_epoch..consumer.epoch).contains(&request.member_epoch)
            && owned.is_none_or(|owned| owned.iter().all(|&partition| consumer.held_since(partition).is_some()));
        if request.member_epoch != consumer.epoch && !missed_answer {
            let advice = "the member has another epoch; it must give up its partitions and join again";
            return Err(Failure::new(ResponseError::FencedMemberEpoch, advice));
        }
        let id = before.id.clone();
        let texts = [&request.subscribed_topic_regex, &request.server_assignor, &request.rack_id];
        if request.subscribed_topic_names.is_some()
            || request.rebalance_timeout_ms >= 0
            || texts.iter().any(|it| it.is_some())
        {
            let mut member = GroupMember::clone(before);
            self.amend(&mut member, request, caller)?;
            self.admit(&member, Some(before), now.state)?;
            self.outdated |= targets::wants_differ(Some(before), &member);
            self.put(member);
        }
        Ok(id)
    }

    /// A request holds only what has changed.
    fn amend(&self, member: &mut GroupMember, request: &Request, caller: &Caller) -> Result<(), Failure> {
        if request.rebalance_timeout_ms >= 0 {
            member.rebalance_timeout_ms = request.rebalance_timeout_ms;
        }
        let consumer = member.consumer.get_or_insert_default();
        if let Some(names) = &request.subscribed_topic_names {
            consumer.topics = names.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>().into_iter().collect();
        }
        if let Some(pattern) = &request.subscribed_topic_regex {
            self.check_pattern(pattern)?;
            consumer.pattern = pattern.to_string();
        }
        consumer.pattern_principal =
            if consumer.pattern.is_empty() { String::new() } else { caller.restricted_as.clone() };
        consumer.assignor = request.server_assignor.as_deref().map(Into::into).or(consumer.assignor.take());
        consumer.rack = request.rack_id.as_deref().map(Into::into).or(consumer.rack.take());
        Ok(())
    }
}

fn assignment(state: &State, consumer: &ConsumerPart) -> Assignment {
    let topics = consumer.assigned.iter().filter_map(|entry| {
        let id = Uuid::from_u128(state.topic(TopicId(entry.topic))?.uuid);
        Some(TopicPartitions::default().with_topic_id(id).with_partitions(entry.indexes.clone()))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

pub(super) fn check(request: &Request, version: i16) -> Result<(), Failure> {
    let joins = request.member_epoch == JOIN_EPOCH;
    let instance_id = request.instance_id.as_deref();
    let rack = request.rack_id.as_deref();
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let faults = [
        (request.member_id.is_empty() && (version > 0 || !joins), "the member id is empty"),
        (instance_id == Some(""), "the instance id is empty"),
        (rack == Some(""), "the rack is empty"),
        (request.member_epoch < AWAY_EPOCH, "the member epoch is below -2"),
        (request.member_epoch == AWAY_EPOCH && instance_id.is_none(), "only a static member may leave with epoch -2"),
        (joins && request.rebalance_timeout_ms < 0, "a member that joins must state its rebalance time-out"),
        (joins && !subscribes, "a member that joins must state its topics or a pattern"),
        (
            joins && request.topic_partitions.as_ref().is_none_or(|it| !it.is_empty()),
            "a member that joins must hold nothing",
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
        return Err(Failure::new(ResponseError::InvalidRequest, fault));
    }
    if request.server_assignor.as_deref().is_some_and(|name| Assignor::ALL.iter().all(|it| it.name() != name)) {
        return Err(Failure::new(ResponseError::UnsupportedAssignor, "the assignors are uniform and range"));
    }
    let topics = request.subscribed_topic_names.iter().flatten().map(|name| name.as_str());
    check_names(topics.chain([request.member_id.as_str()]).chain(instance_id).chain(rack))
}
