//! JoinGroup, and the phase in which a classic group collects its members for the next generation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sakia_protocol::messages::join_group_response::JoinGroupResponseMember;
use sakia_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::groups::CONSUMER_PROTOCOL_TYPE;
use sakia_state::proto::group_header::{Kind, Phase};
use sakia_state::proto::{ClassicPart, GroupHeader, GroupMember, MemberProtocol, SubscribedTopic, Subscriptions};
use tokio::sync::oneshot;
use tokio::time::Instant;
use uuid::Uuid;

use super::timers::Timer;
use super::{Awaited, Caller, Coordinator, Now, Reply, answered, check_names, millis, refuse};
use crate::embedded;

const PROTOCOLS_MAX: usize = 64;
/// A client comes back with its id at once. A rebalance waits for it, so it must not be kept long.
const INVITATION_LIFE: Duration = Duration::from_secs(10);
/// An empty group waits until no newcomer has come for `group.initial.rebalance.delay.ms`, which spares those that start
/// together a rebalance. In all it waits at most this many times as long.
const INITIAL_DELAYS_MAX: u32 = 30;
const LEADERLESS_WAIT_MIN: Duration = Duration::from_secs(3);
const ID_PREFIX_BYTES_MAX: usize = 255;
const MEMBER_ID_REQUIRED_VERSION: i16 = 4;
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

pub(super) fn protocols(member: &GroupMember) -> &[MemberProtocol] {
    member.classic.as_ref().map_or(&[], |classic| &classic.protocols)
}

impl Coordinator {
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        now: Now<'_>,
    ) -> Result<Awaited<JoinGroupResponse>, Failure> {
        self.check_kind(false, now.state).map_err(|_| ResponseError::InconsistentGroupProtocol)?;
        let settings = now.state.settings();
        let (min_ms, max_ms) = (settings.classic_session_timeout_min_ms, settings.classic_session_timeout_max_ms);
        if !(min_ms..=max_ms).contains(&request.session_timeout_ms) {
            return Err(ResponseError::InvalidSessionTimeout.into());
        }
        let initial_delay = millis(settings.initial_rebalance_delay_ms);
        let mut member = applicant(request, caller)?;
        let instance_id = member.instance_id.as_deref();
        let previous = match request.member_id.as_str() {
            "" => instance_id.and_then(|instance_id| self.roster.instance(instance_id)).cloned(),
            id if instance_id.is_none() && self.pending_ids.contains(id) => None,
            id => Some(Arc::clone(self.classic_member(id, instance_id)?)),
        };
        self.check_protocols(&request.protocol_type, &member, previous.as_deref())?;
        if self.kind() == Kind::Consumer && !self.roster.is_empty() {
            self.enrol_classic(&mut member, previous.as_deref())?;
        } else if let (Some(classic), Some(before)) = (&mut member.classic, previous.as_ref()) {
            classic.assignment = before.classic.as_ref().map(|it| it.assignment.clone()).unwrap_or_default();
        }
        self.admit(&member, previous.as_deref(), now.state)?;
        if request.member_id.is_empty() && member.instance_id.is_none() && caller.version >= MEMBER_ID_REQUIRED_VERSION
        {
            return Ok(self.invite(&member, now.at));
        }

        if self.roster.is_empty() {
            self.found_classic(&request.protocol_type, &member, now.at, initial_delay);
        }
        let id = member.id.clone();
        let leader = self.roster.header.leader.clone();
        self.pending_ids.remove(&id);
        self.timers.cancel(Timer::PendingId, &id);
        self.timers.cancel(Timer::Rebalance, &id);
        if let Some(replaced) = previous.as_ref().filter(|previous| previous.id != id) {
            self.forget(&replaced.id, ResponseError::FencedInstanceId);
            if replaced.id == leader {
                self.roster.header.leader = id.clone();
            }
        }
        self.outdated |= self.kind() == Kind::Consumer && super::targets::wants_differ(previous.as_deref(), &member);
        self.put(member.clone());
        self.renew_session(&id, now.at);

        if self.kind() == Kind::Classic {
            if let Some(previous) = previous.filter(|previous| self.may_carry_on(previous, &member)) {
                let response = match previous.id == leader && previous.id != id {
                    true if caller.version >= SKIP_ASSIGNMENT_VERSION => self.joined(&id).with_skip_assignment(true),
                    // An older client that knew itself to be the leader would make an assignment that nobody gets.
                    true => self.joined(&id).with_leader(text(leader)).with_members(Vec::new()),
                    false => self.joined(&id),
                };
                if self.roster.header.phase() == Phase::Syncing {
                    self.start_rebalance_timer(&member, now.at);
                }
                return Ok(self.answer_when_saved(&id, response));
            }
            self.begin_joining(now.at);
            if let Some(ends) = self.initial_delay_ends {
                self.timers.set(Timer::InitialDelay, "", ends.min(now.at + initial_delay));
            }
        }
        if request.member_id.is_empty() && member.instance_id.is_none() {
            self.unaware_of_id.insert(id.clone());
        }
        let (reply, awaited) = oneshot::channel();
        refuse(self.joining.insert(id, reply), ResponseError::RebalanceInProgress);
        Ok(awaited)
    }

    /// They would be given partitions that nobody reads, or be made the leader.
    pub(super) fn remove_newcomers_that_hung_up(&mut self, at: Instant) {
        let gone = self.unaware_of_id.iter().filter(|id| self.joining.get(*id).is_some_and(Reply::is_closed));
        for id in gone.cloned().collect::<Vec<_>>() {
            self.remove_member(&id, at);
        }
    }

    /// The last coordinator may have saved a newcomer and never told it its id. It holds no partitions, so it loses
    /// nothing if it is only late.
    pub(super) fn doubt_if_newcomer(&mut self, member: &GroupMember, at: Instant) {
        let is_unassigned = member.classic.as_ref().is_some_and(|classic| classic.assignment.is_empty());
        if is_unassigned && member.instance_id.is_none() && self.roster.header.phase() != Phase::Settled {
            self.timers.set(Timer::Unconfirmed, &member.id, at + INVITATION_LIFE);
        }
    }

    /// Asks every member to join again, unless that is under way.
    pub(super) fn begin_joining(&mut self, at: Instant) {
        if self.roster.header.phase() != Phase::Joining {
            self.roster.header.set_phase(Phase::Joining);
            refuse(std::mem::take(&mut self.syncing).into_values(), ResponseError::RebalanceInProgress);
            self.timers.cancel_all(Timer::Rebalance);
            self.timers.set(Timer::Joining, "", at + self.rebalance_timeout());
        }
    }

    /// The rebalance has timed out. Static members stay until their sessions end.
    pub(super) fn remove_absent_members(&mut self) {
        let absent = self.roster.members().filter(|it| it.instance_id.is_none() && !self.joining.contains_key(&it.id));
        for id in absent.map(|member| member.id.clone()).collect::<Vec<_>>() {
            tracing::info!(group = ?self.id, member = ?id, "a group's member did not join again in time");
            self.forget(&id, ResponseError::UnknownMemberId);
        }
    }

    /// Starts the next generation, if everyone has joined or the time is up.
    pub(super) fn finish_joining(&mut self, now: Now<'_>) {
        let everyone = self.joining.len() == self.roster.len() && self.pending_ids.is_empty();
        let waits = self.timers.is_set(Timer::Joining, "") && !(everyone && self.initial_delay_ends.is_none());
        if self.roster.header.phase() != Phase::Joining || (waits && !self.roster.is_empty()) {
            return;
        }
        if self.joining.is_empty() && !self.roster.is_empty() {
            // Only static members are left, and none is here to lead.
            return self.timers.set(Timer::Joining, "", now.at + self.rebalance_timeout().max(LEADERLESS_WAIT_MIN));
        }
        self.stop_joining();
        let protocol = self.elect_protocol();
        let header = &mut self.roster.header;
        if !self.joining.contains_key(&header.leader) {
            header.leader = self.joining.keys().next().cloned().unwrap_or_default();
        }
        header.generation = header.generation.saturating_add(1);
        header.protocol = protocol;
        header.set_phase(if self.joining.is_empty() { Phase::Settled } else { Phase::Syncing });
        self.roster.subscriptions = Arc::new(self.classic_subscriptions().unwrap_or_default());
        let deadline = now.at + self.rebalance_timeout();
        for (id, reply) in std::mem::take(&mut self.joining) {
            self.timers.set(Timer::Rebalance, &id, deadline);
            self.hold(&id, reply, self.joined(&id));
        }
    }

    pub(super) fn stop_joining(&mut self) {
        self.initial_delay_ends = None;
        self.timers.cancel(Timer::InitialDelay, "");
        self.timers.cancel(Timer::Joining, "");
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        millis(self.roster.members().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0))
    }

    /// Each member votes for the first of its protocols that all support.
    pub(super) fn elect_protocol(&self) -> String {
        let mut votes = BTreeMap::<&str, usize>::new();
        let common = |it: &&MemberProtocol| self.counts.protocols.count(&it.name) == self.counts.classic;
        for choice in self.roster.members().filter_map(|member| protocols(member).iter().find(common)) {
            *votes.entry(&choice.name).or_default() += 1;
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name.into()).unwrap_or_default()
    }

    fn check_protocols(&self, kind: &str, member: &GroupMember, previous: Option<&GroupMember>) -> Result<(), Failure> {
        let before = previous.map_or(&[][..], protocols);
        let others = self.counts.classic - usize::from(!before.is_empty());
        let is_common = |protocol: &MemberProtocol| {
            let own = before.iter().any(|it| it.name == protocol.name);
            self.counts.protocols.count(&protocol.name) - usize::from(own) == others
        };
        let same_kind = self.roster.is_empty() || self.roster.header.protocol_type == kind;
        match !kind.is_empty() && same_kind && protocols(member).iter().any(is_common) {
            true => Ok(()),
            false => Err(ResponseError::InconsistentGroupProtocol.into()),
        }
    }

    fn invite(&mut self, member: &GroupMember, at: Instant) -> Awaited<JoinGroupResponse> {
        self.pending_ids.insert(member.id.clone());
        self.timers.set(Timer::PendingId, &member.id, at + INVITATION_LIFE.min(millis(member.session_timeout_ms)));
        let required = ResponseError::MemberIdRequired.code();
        answered(JoinGroupResponse::default().with_error_code(required).with_member_id(text(&member.id)))
    }

    /// An empty group becomes whatever its first member is. Generations go on rising.
    fn found_classic(&mut self, protocol_type: &str, first: &GroupMember, at: Instant, initial_delay: Duration) {
        let generation = self.roster.header.generation;
        self.roster.header = GroupHeader { generation, protocol_type: protocol_type.into(), ..GroupHeader::default() };
        self.roster.subscriptions = Arc::default();
        self.initial_delay_ends =
            Some(at + (initial_delay * INITIAL_DELAYS_MAX).min(millis(first.rebalance_timeout_ms)));
    }

    /// Whether a member that joins again can be given the present generation, with no rebalance.
    fn may_carry_on(&self, previous: &GroupMember, member: &GroupMember) -> bool {
        let header = &self.roster.header;
        let unchanged = protocols(previous) == protocols(member);
        match header.phase() {
            Phase::Joining => false,
            // The leader may be assigning to the id that was replaced.
            Phase::Syncing => previous.id == member.id && unchanged,
            // A leader joins again when the topics have changed.
            Phase::Settled if previous.id == member.id => unchanged && member.id != header.leader,
            Phase::Settled => {
                self.elect_protocol() == header.protocol && self.topics_of(previous) == self.topics_of(member)
            }
        }
    }

    fn metadata_of<'a>(&self, member: &'a GroupMember) -> &'a [u8] {
        protocols(member).iter().find(|it| it.name == self.roster.header.protocol).map_or(&[], |it| &it.metadata)
    }

    fn topics_of(&self, member: &GroupMember) -> Option<BTreeSet<String>> {
        let metadata =
            (self.roster.header.protocol_type == CONSUMER_PROTOCOL_TYPE).then(|| self.metadata_of(member))?;
        Some(embedded::subscription(metadata)?.topics.iter().map(ToString::to_string).collect())
    }

    fn classic_subscriptions(&self) -> Option<Subscriptions> {
        let mut names = BTreeSet::new();
        for member in self.roster.members() {
            names.extend(self.topics_of(member)?);
        }
        let topics = names.into_iter().map(|name| SubscribedTopic { name, ..SubscribedTopic::default() }).collect();
        Some(Subscriptions { known: true, topics })
    }

    /// The answer to a member of the present generation.
    fn joined(&self, id: &str) -> JoinGroupResponse {
        let header = &self.roster.header;
        let members = self.roster.members().take_while(|_| id == header.leader).map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(text(&member.id))
                .with_group_instance_id(member.instance_id.as_ref().map(text))
                .with_metadata(self.metadata_of(member).to_vec().into())
        });
        JoinGroupResponse::default()
            .with_generation_id(header.generation)
            .with_protocol_type(Some(text(&header.protocol_type)))
            .with_protocol_name(Some(text(&header.protocol)))
            .with_leader(text(&header.leader))
            .with_member_id(text(id))
            .with_members(members.collect())
    }
}

/// The member that a request describes, with a new id if it has none.
fn applicant(request: &JoinGroupRequest, caller: &Caller) -> Result<GroupMember, Failure> {
    if request.protocols.len() > PROTOCOLS_MAX {
        return Err(ResponseError::InconsistentGroupProtocol.into());
    }
    let instance_id = request.group_instance_id.as_deref();
    let names = request.protocols.iter().map(|protocol| protocol.name.as_str());
    check_names(names.chain([request.protocol_type.as_str()]).chain(instance_id))?;
    let prefix = instance_id.unwrap_or(&caller.client_id);
    let prefix = &prefix[..prefix.floor_char_boundary(ID_PREFIX_BYTES_MAX)];
    let mut seen = BTreeSet::new();
    let protocols = (request.protocols.iter().filter(|protocol| seen.insert(protocol.name.as_str())))
        .map(|protocol| MemberProtocol { name: protocol.name.to_string(), metadata: protocol.metadata.to_vec() });
    Ok(GroupMember {
        id: match request.member_id.as_str() {
            "" => format!("{prefix}-{}", Uuid::from_u128(caller.random)),
            id => id.into(),
        },
        instance_id: instance_id.map(Into::into),
        client_id: caller.client_id.clone(),
        client_host: caller.client_host.clone(),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            ..0 => request.session_timeout_ms,
            stated => stated,
        },
        classic: Some(ClassicPart { protocols: protocols.collect(), assignment: Vec::new() }),
        consumer: None,
    })
}
