//! Moving one member of a consumer group toward its target, so that no partition is ever held by two.
//!
//! A member first gives up what is no longer its own. Only then does it get the group's epoch, and after that each
//! partition of its target as soon as nobody holds it.

use sakia_state::proto::group_header::Kind;
use sakia_state::proto::{ConsumerPart, GroupMember};

use super::Coordinator;
use super::packed::{self, Holdings};
use crate::assignors::Partitions;

impl Coordinator {
    /// Takes the member's next step, if it has one, and gives the member as it is afterwards.
    pub(super) fn reconcile(
        &mut self,
        member: &GroupMember,
        presented: i32,
        owned: Option<&Partitions>,
    ) -> GroupMember {
        let mut member = member.clone();
        if let Some(next) = member.consumer.as_ref().and_then(|consumer| self.next_step(consumer, presented, owned)) {
            member.consumer = Some(next);
            self.put(member.clone());
        }
        member
    }

    /// `presented` is the epoch in the member's request. A member that does not say what it `owned` may hold anything.
    pub(super) fn next_step(
        &self,
        consumer: &ConsumerPart,
        presented: i32,
        owned: Option<&Partitions>,
    ) -> Option<ConsumerPart> {
        let generation = self.roster.header.generation;
        let may_hold = |partition| owned.is_none_or(|owned| owned.contains(&partition));
        if consumer.is_reconciled(generation) || packed::partitions(&consumer.revoking).any(may_hold) {
            return None;
        }
        let target: Partitions = packed::partitions(&consumer.target).collect();
        let (mut kept, lost): (Holdings, Holdings) =
            packed::holdings(&consumer.assigned).into_iter().partition(|(partition, _)| target.contains(partition));
        let mut next = consumer.clone();
        if lost.keys().copied().any(may_hold) {
            next.revoking = packed::from_holdings(&lost);
        } else {
            // A partition that only this member holds is one that it has just given up.
            let holders =
                |partition| self.counts.held.count(&partition) - usize::from(consumer.held_since(partition).is_some());
            let is_shared = self.kind() == Kind::Share;
            for partition in target.into_iter().filter(|&partition| is_shared || holders(partition) == 0) {
                kept.entry(partition).or_insert(generation);
            }
            next.revoking.clear();
            if consumer.epoch != generation {
                next.epoch = generation;
                next.previous_epoch = presented;
            }
        }
        next.assigned = packed::from_holdings(&kept);
        (next != *consumer).then_some(next)
    }
}
