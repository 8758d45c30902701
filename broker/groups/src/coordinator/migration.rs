//! A group that moves between the two protocols while it runs.
//!
//! It is a consumer group for as long as one member speaks that protocol. Its classic members then get the server's
//! targets: to them their own epoch is the generation, and none of them is ever the leader.

use std::collections::BTreeSet;

use sakia_protocol::messages::{ConsumerProtocolSubscription, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::groups::CONSUMER_PROTOCOL_TYPE;
use sakia_state::proto::group_header::Kind;
use sakia_state::proto::{ConsumerPart, GroupHeader, GroupMember};
use sakia_state::shares::SHARE_PROTOCOL_TYPE;
use sakia_state::{PartitionId, State};

use super::join::protocols;
use super::timers::Timer;
use super::{Awaited, Coordinator, Now, check_names, packed, refuse};
use crate::assignors::Partitions;
use crate::embedded;

/// Assignors whose members can do without the user data in their assignments.
const PLAIN_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

fn subscription_of(member: &GroupMember) -> Option<ConsumerProtocolSubscription> {
    embedded::subscription(&protocols(member).first()?.metadata)
}

/// What a classic member said that it held when it last joined.
fn owned_by(member: &GroupMember, state: &State) -> Partitions {
    let owned = subscription_of(member).map(|subscription| subscription.owned_partitions).unwrap_or_default();
    packed::named(state, owned.iter().map(|it| (&it.topic.0, &it.partitions)))
}

/// `base` with what a classic member subscribes to.
fn subscribed(member: &GroupMember, base: ConsumerPart) -> Option<ConsumerPart> {
    let subscription = subscription_of(member)?;
    let rack = subscription.rack_id.as_deref().filter(|rack| !rack.is_empty());
    check_names(subscription.topics.iter().map(|name| name.as_str()).chain(rack)).ok()?;
    let topics: BTreeSet<String> = subscription.topics.iter().map(ToString::to_string).collect();
    let topics = topics.into_iter().collect();
    let rack = rack.map(Into::into);
    Some(ConsumerPart {
        topics,
        rack,
        pattern: String::new(),
        pattern_principal: String::new(),
        assignor: None,
        ..base
    })
}

impl Coordinator {
    /// Makes a classic group a consumer group, in which every member holds what it held, or a new one a share group.
    pub(super) fn upgrade(&mut self, kind: Kind, now: Now<'_>) -> Result<(), Failure> {
        let members: Option<Vec<_>> = self.roster.members().map(|member| self.upgraded(member, now.state)).collect();
        let reason = "the group is a classic one whose members are not consumers, or use an assignor of their own";
        let members = members.ok_or_else(|| Failure::new(ResponseError::GroupIdNotFound, reason))?;
        members.into_iter().for_each(|member| self.put(member));
        self.roster.header = GroupHeader {
            kind: kind.into(),
            generation: self.roster.header.generation,
            protocol_type: if kind == Kind::Share { SHARE_PROTOCOL_TYPE } else { CONSUMER_PROTOCOL_TYPE }.into(),
            ..GroupHeader::default()
        };
        self.outdated = true;
        self.stop_joining();
        self.timers.cancel_all(Timer::Rebalance);
        refuse(std::mem::take(&mut self.syncing).into_values(), ResponseError::RebalanceInProgress);
        Ok(())
    }

    fn upgraded(&self, member: &GroupMember, state: &State) -> Option<GroupMember> {
        let header = &self.roster.header;
        let mut classic = member.classic.clone().filter(|_| header.protocol_type == CONSUMER_PROTOCOL_TYPE)?;
        let assignment = embedded::assignment(&std::mem::take(&mut classic.assignment))?;
        if assignment.user_data.is_some_and(|data| !data.is_empty()) && !PLAIN_ASSIGNORS.contains(&&*header.protocol) {
            return None;
        }
        let held = packed::named(state, assignment.assigned_partitions.iter().map(|it| (&it.topic.0, &it.partitions)));
        // A cooperative member may not yet have given up what its last assignment took from it.
        let owned = owned_by(member, state);
        let since_now = |partition: &PartitionId| (*partition, header.generation);
        let base = ConsumerPart {
            epoch: header.generation,
            previous_epoch: header.generation,
            target: packed::from_target(&held),
            assigned: packed::from_holdings(&held.iter().map(since_now).collect()),
            revoking: packed::from_holdings(&owned.difference(&held).map(since_now).collect()),
            ..ConsumerPart::default()
        };
        Some(GroupMember { classic: Some(classic), consumer: Some(subscribed(member, base)?), ..member.clone() })
    }

    /// Makes the group a classic one again once only classic members are left, and has their leader assign.
    pub(super) fn downgrade_if_all_classic(&mut self, now: Now<'_>) {
        if self.kind() == Kind::Classic || self.roster.is_empty() || self.counts.classic < self.roster.len() {
            return;
        }
        // A member that is behind would find its generation illegal, and lose its partitions with no last commit.
        if self.roster.members().any(|member| self.roster.generation_of(member) != self.roster.header.generation) {
            return;
        }
        for member in self.roster.clone().members() {
            let mut member = GroupMember::clone(member);
            if let (Some(classic), Some(consumer)) = (&mut member.classic, member.consumer.take()) {
                let mut held = packed::holdings(&consumer.assigned);
                held.append(&mut packed::holdings(&consumer.revoking));
                classic.assignment = embedded::encode_assignment(now.state, classic, &packed::from_holdings(&held));
            }
            self.put(member);
        }
        self.roster.header.protocol = self.elect_protocol();
        self.roster.header.set_kind(Kind::Classic);
        self.outdated = false;
        self.begin_joining(now.at);
    }

    /// Gives a classic member that joins a consumer group its place in it.
    pub(super) fn enrol_classic(
        &self,
        member: &mut GroupMember,
        previous: Option<&GroupMember>,
    ) -> Result<(), Failure> {
        let mut base = previous.and_then(|previous| previous.consumer.clone()).unwrap_or_default();
        base.epoch = base.epoch.max(0);
        member.consumer = Some(subscribed(member, base).ok_or(ResponseError::InconsistentGroupProtocol)?);
        Ok(())
    }

    pub(super) fn answer_classic_joins(&mut self, now: Now<'_>) {
        for (id, reply) in std::mem::take(&mut self.joining) {
            let Some(member) = self.roster.member(&id).cloned() else { continue };
            let owned = owned_by(&member, now.state);
            let member = self.reconcile(&member, self.roster.generation_of(&member), Some(&owned));
            self.start_rebalance_timer(&member, now.at);
            let response = JoinGroupResponse::default()
                .with_generation_id(self.roster.generation_of(&member))
                .with_protocol_type(Some(text(CONSUMER_PROTOCOL_TYPE)))
                .with_protocol_name(protocols(&member).first().map(|protocol| text(&protocol.name)))
                .with_member_id(text(&id));
            self.hold(&id, reply, response);
        }
    }

    pub(super) fn sync_with_target(
        &mut self,
        member: &GroupMember,
        request: &SyncGroupRequest,
        now: Now<'_>,
    ) -> Result<Awaited<SyncGroupResponse>, Failure> {
        let (Some(classic), Some(consumer)) = (&member.classic, &member.consumer) else {
            return Err(ResponseError::UnknownMemberId.into());
        };
        // A member with partitions to give up learns which from this answer, so it must get it.
        if consumer.epoch < self.roster.header.generation && consumer.revoking.is_empty() {
            self.start_rebalance_timer(member, now.at);
            return Err(ResponseError::RebalanceInProgress.into());
        }
        self.timers.cancel(Timer::Rebalance, &member.id);
        let own = classic.protocols.first().map(|protocol| text(&protocol.name));
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(text(CONSUMER_PROTOCOL_TYPE)))
            .with_protocol_name(request.protocol_name.as_ref().map(text).or(own))
            .with_assignment(embedded::encode_assignment(now.state, classic, &consumer.assigned).into());
        Ok(self.answer_when_saved(&member.id, response))
    }

    /// A classic member takes a step toward its target only by joining again.
    pub(super) fn must_rejoin(&self, consumer: &ConsumerPart) -> bool {
        !consumer.revoking.is_empty() || self.next_step(consumer, consumer.epoch, None).is_some()
    }
}
