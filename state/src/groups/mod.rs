//! Groups: who is in each, and its committed and pending offsets.
//!
//! The protocols run in the coordinating broker, which saves each change of a [`Roster`] before it tells a member.
//! So commits are fenced here, and another broker can carry on from the state alone.

mod audit;
mod decide;
mod expiry;
mod fence;
mod offsets;
mod roster;
mod snapshot;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use prost::Message;
use sakia_kernels::coordinator::java_string_hash_partition;

pub(crate) use self::audit::describe_moves;
pub(crate) use self::decide::{not_empty, not_found};
pub use self::offsets::Offsets;
pub use self::roster::Roster;
use crate::limits::{Caps, Holder, Tally, Usage};
use crate::proto::{GroupCommand, GroupFact, command, group_command, group_fact, group_header};
use crate::subject::{Apply, Describe};
use crate::{ApplyError, LeaderEpoch, Membership, State, Steering};

/// The protocol type of groups that read topics, as opposed to those of Kafka Connect and the like.
pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";
/// Keys are hashed to this many partitions, which are steered to brokers. Brokers of different releases must agree on it.
const COORDINATOR_PARTITIONS: u32 = 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Groups {
    by_id: OrdMap<Arc<str>, Arc<Group>>,
    /// Each producer with the groups in which it has pending offsets.
    pending: OrdSet<(i64, Arc<str>)>,
    /// What each holder has, in the order of [`Group::weights`].
    tallies: [Tally; 3],
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Group {
    pub roster: Roster,
    /// The slot of the roster's last change; 0 if it has had none.
    pub revision: u64,
    pub offsets: Offsets,
    changed_ms: i64,
    /// The encoded size of the roster's subscriptions, which a short pattern can make large.
    subscription_bytes: usize,
    /// Who created it, if that was recorded.
    creator: Holder,
}

impl Group {
    /// For whom the group with this id counts.
    pub fn holder(&self, id: &str) -> Holder {
        self.creator.or_named(id)
    }

    pub fn is_share(&self) -> bool {
        self.roster.header.kind() == group_header::Kind::Share
    }

    /// Whether a restored copy has it.
    pub fn is_copied(&self) -> bool {
        self.is_share() || self.offsets.iter().next().is_some()
    }

    /// What it counts for: itself, its members' bytes and its offsets' bytes.
    fn weights(&self) -> [usize; 3] {
        [1, self.roster.bytes() + self.subscription_bytes, self.offsets.bytes()]
    }
}

impl GroupCommand {
    pub fn of(group_id: &str, kind: group_command::Kind) -> command::Kind {
        command::Kind::Group(GroupCommand { group_id: group_id.into(), kind: Some(kind) })
    }
}

impl Groups {
    pub(crate) fn usage(&self, caps: &Caps) -> [Usage; 3] {
        let [groups, member_bytes, offset_bytes] = &self.tallies;
        [caps.groups.usage(groups), caps.member_bytes.usage(member_bytes), caps.offset_bytes.usage(offset_bytes)]
    }

    /// Adds an empty group, unless it exists.
    fn create(&mut self, id: &str, creator: Holder, now_ms: i64) {
        if !self.by_id.contains_key(id) {
            let group = Group { changed_ms: now_ms, creator, ..Group::default() };
            self.count(id, creator, [0; 3], group.weights());
            self.by_id.insert(id.into(), Arc::new(group));
        }
    }

    /// Changes a group that exists, and keeps the tallies in step.
    fn change(&mut self, id: &str, change: impl FnOnce(&mut Group)) {
        let Some(group) = self.by_id.get_mut(id).map(Arc::make_mut) else { return };
        let before = group.weights();
        change(group);
        let after = group.weights();
        let creator = group.creator;
        self.count(id, creator, before, after);
    }

    fn remove(&mut self, id: &str) {
        if let Some(group) = self.by_id.remove(id) {
            self.count(id, group.creator, group.weights(), [0; 3]);
        }
    }

    fn count(&mut self, id: &str, creator: Holder, before: [usize; 3], after: [usize; 3]) {
        let holder = creator.or_named(id);
        for ((tally, before), after) in self.tallies.iter_mut().zip(before).zip(after) {
            tally.change(holder, before, after);
        }
    }

    /// Deletes offsets, and forgets the producers that have none pending afterwards.
    fn delete_offsets(&mut self, id: &Arc<str>, delete: impl FnOnce(&mut Offsets)) {
        let Some(before) = self.by_id.get(id).map(|group| group.offsets.clone()) else { return };
        let mut after = before.clone();
        delete(&mut after);
        for producer_id in before.producers().filter(|&producer_id| !after.awaits(producer_id)) {
            self.pending.remove(&(producer_id, Arc::clone(id)));
        }
        self.change(id, |group| group.offsets = after);
    }

    pub(crate) fn end_transaction(&mut self, producer_id: i64, commit: bool, now_ms: i64) {
        let from = self.pending.range((producer_id, Arc::<str>::from(""))..);
        for key in from.take_while(|(other, _)| *other == producer_id).cloned().collect::<Vec<_>>() {
            self.change(&key.1, |group| group.offsets.end_transaction(producer_id, commit, now_ms));
            self.pending.remove(&key);
        }
    }
}

impl<'state> Steering<'state> {
    /// The broker for a group or a transactional id. Ask `steering(None)`: all zones must agree.
    pub fn coordinator(&self, key: &str) -> Option<&'state Membership> {
        let units: Vec<u16> = key.encode_utf16().collect();
        self.owner(java_string_hash_partition(units.len(), |index| units[index], COORDINATOR_PARTITIONS)?.into())
    }
}

impl State {
    pub fn group(&self, id: &str) -> Option<&Group> {
        self.groups.by_id.get(id).map(Arc::as_ref)
    }

    /// All groups, by id.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.groups.by_id.iter().map(|(id, group)| (&**id, &**group))
    }

    pub fn is_coordinator(&self, nonce: u64, group_id: &str) -> bool {
        self.steering(None).coordinator(group_id).is_some_and(|owner| owner.member.nonce() == nonce)
    }

    /// Changes whenever a topic is created or deleted, and seldom otherwise.
    pub fn topic_list_version(&self) -> (u64, LeaderEpoch) {
        (self.topics.last_id, self.leader_epoch())
    }
}

impl Apply for GroupFact {
    const AUDIT: Describe<Self> = Some(audit::describe);

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        use group_fact::Kind;
        let id = self.group_id.as_str();
        let groups = &mut state.groups;
        let now_ms = state.time_ms;
        if matches!(self.kind, Some(Kind::RosterChanged(_) | Kind::OffsetsCommitted(_))) {
            groups.create(id, self.holder.into(), now_ms);
        }
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::RosterChanged(change) => groups.change(id, |group| {
                group.roster.apply(change);
                group.subscription_bytes =
                    change.subscriptions.as_ref().map_or(group.subscription_bytes, Message::encoded_len);
                (group.revision, group.changed_ms) = (state.slot.0, now_ms);
            }),
            Kind::OffsetsCommitted(committed) => {
                groups.change(id, |group| group.offsets.commit(committed, now_ms));
                let pending = committed.producer_id.filter(|_| !committed.offsets.is_empty());
                groups.pending.extend(pending.map(|producer_id| (producer_id, Arc::<str>::from(id))));
            }
            Kind::OffsetsDeleted(_) | Kind::GroupDeleted(_) if !groups.by_id.contains_key(id) => {
                return Err(ApplyError::missing(id));
            }
            Kind::OffsetsDeleted(deleted) => groups.delete_offsets(&id.into(), |offsets| {
                deleted.partitions.iter().for_each(|&partition| offsets.delete(partition.into()));
            }),
            Kind::GroupDeleted(_) => {
                groups.delete_offsets(&id.into(), |offsets| *offsets = Offsets::default());
                groups.remove(id);
                state.shares.forget_group(id);
            }
        }
        Ok(())
    }
}
