//! Saving rosters, committing offsets, and deleting either.

use std::collections::{BTreeMap, BTreeSet};

use sakia_kernels::group::{RepeatFacts, offset_commit_is_redundant};
use sakia_kernels::transaction::TransactionStatus;

use super::{Group, Roster};
use crate::draft::{DONE, Decide, Decision, Halt};
use crate::proto::{
    AddToTransaction, Code, CommitOffsets, DeleteGroup, DeleteOffsets, GroupCommand, GroupFact, GroupOffset,
    GroupOutcome, OffsetsCommitted, OffsetsTransaction, Refusal, SaveRoster, fact, group_command, group_fact, outcome,
};
use crate::{Draft, PartitionId, State};

pub const GROUPS_MAX: usize = 100_000;
pub const GROUP_ID_BYTES_MAX: usize = 1024;
/// The weight of all members of all groups, past which no more join.
pub(super) const ROSTER_BYTES_MAX: usize = 128 << 20;
/// The weight of all offsets of all groups, past which only those that exist can move.
pub(super) const OFFSET_BYTES_MAX: usize = 256 << 20;

/// Why a roster, or a group's offsets, would take more room. What is at work already may take twice the limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    Newcomer = 1,
    Incumbent = 2,
}

fn not_found() -> Refusal {
    Refusal::new(Code::GroupIdNotFound, "the group does not exist")
}

fn not_empty() -> Refusal {
    Refusal::new(Code::NonEmptyGroup, "the group has members; stop them first")
}

impl State {
    /// Whether the cluster has room for a group's roster to grow.
    pub fn admit_roster(&self, group_id: &str, growth: Growth) -> Result<(), Refusal> {
        self.admit_group(group_id, Code::GroupMaxSizeReached)?;
        if self.groups.roster_bytes >= ROSTER_BYTES_MAX * growth as usize {
            let limit = format!("the members of all groups take the most allowed, {} MiB", ROSTER_BYTES_MAX >> 20);
            return Err(Refusal::new(Code::GroupMaxSizeReached, limit));
        }
        Ok(())
    }

    fn admit_group(&self, id: &str, when_full: Code) -> Result<(), Refusal> {
        if id.len() > GROUP_ID_BYTES_MAX {
            return Err(Refusal::new(
                Code::InvalidGroupId,
                format!("a group id has at most {GROUP_ID_BYTES_MAX} bytes"),
            ));
        }
        if self.groups.by_id.len() >= GROUPS_MAX && self.group(id).is_none() {
            return Err(Refusal::new(when_full, format!("a cluster has at most {GROUPS_MAX} groups")));
        }
        Ok(())
    }

    fn admit_offsets(&self, id: &str, offsets: &[GroupOffset]) -> Result<(), Refusal> {
        self.admit_group(id, Code::InvalidCommitOffsetSize)?;
        let present = |offset: &GroupOffset| self.group(id)?.offsets.get(offset.partition.into());
        let known = offsets.iter().all(|offset| present(offset).is_some());
        let growth = if known { Growth::Incumbent } else { Growth::Newcomer };
        if self.groups.offset_bytes >= OFFSET_BYTES_MAX * growth as usize {
            let limit = format!("the offsets of all groups take the most allowed, {} MiB", OFFSET_BYTES_MAX >> 20);
            return Err(Refusal::new(Code::InvalidCommitOffsetSize, limit));
        }
        Ok(())
    }

    /// One broker's commands keep their order, so this also keeps a delayed commit from undoing a later one.
    fn check_coordinator(&self, nonce: u64, id: &str) -> Result<(), Refusal> {
        match self.is_coordinator(nonce, id) {
            true => Ok(()),
            false => Err(Refusal::new(Code::NotCoordinator, "another broker coordinates the group")),
        }
    }

    /// The producer whose transaction takes the offsets.
    fn check_transaction(&self, claim: &OffsetsTransaction) -> Result<i64, Refusal> {
        let transaction = self.held_transaction(&claim.transactional_id, claim.producer)?;
        match claim.joins || transaction.status == TransactionStatus::Open {
            true => Ok(transaction.producer.producer_id),
            false => Err(Refusal::new(Code::InvalidTxnState, "no transaction is open")),
        }
    }
}

impl Group {
    /// Committing this would change nothing but its time, and that by little.
    fn repeats(&self, offset: &GroupOffset, now_ms: i64) -> bool {
        let partition = offset.partition.into();
        let same = self.offsets.stored(partition).filter(|stored| stored.value.as_ref() == Some(offset));
        offset_commit_is_redundant(RepeatFacts {
            same_since_ms: same.map(|stored| stored.committed_ms),
            has_own_retention: offset.retention_ms.is_some(),
            pending: self.offsets.is_pending(partition),
            now_ms,
        })
    }
}

impl Draft {
    fn record_group(&mut self, id: &str, kind: group_fact::Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Group(GroupFact { group_id: id.into(), kind: Some(kind) }))
    }

    fn save_roster(&mut self, id: &str, save: &SaveRoster) -> Decision {
        self.state.check_coordinator(save.coordinator, id)?;
        let group = self.state.group(id);
        if group.map_or(0, |group| group.revision) != save.revision {
            return Err(Refusal::new(Code::NotCoordinator, "the group has changed since it was read").into());
        }
        let change = save.change.clone().unwrap_or_default();
        let newcomers =
            |group: &Group| change.members.iter().filter(|it| group.roster.member(&it.id).is_none()).count();
        if group.is_none_or(|group| newcomers(group) > change.removed.len()) {
            self.state.admit_roster(id, Growth::Newcomer)?;
        }
        self.record_group(id, group_fact::Kind::RosterChanged(change))?;
        Ok(outcome::Kind::Group(GroupOutcome { revision: self.state.slot.0, ..GroupOutcome::default() }))
    }

    fn commit_offsets(&mut self, id: &str, commit: &CommitOffsets) -> Decision {
        let state = &self.state;
        state.check_coordinator(commit.coordinator, id)?;
        let producer_id = commit.transaction.as_ref().map(|claim| state.check_transaction(claim)).transpose()?;
        let group = state.group(id);
        match group {
            Some(group) => group.roster.fence(commit)?,
            None => Roster::default().fence(commit).map_err(|_| not_found())?,
        }
        // The last offset of a partition counts. A topic that was deleted meanwhile has taken its offsets with it.
        let latest: BTreeMap<PartitionId, &GroupOffset> =
            commit.offsets.iter().map(|offset| (offset.partition.into(), offset)).collect();
        let repeats = |offset| producer_id.is_none() && group.is_some_and(|group| group.repeats(offset, state.time_ms));
        let offsets: Vec<GroupOffset> = (latest.into_iter())
            .filter(|&(partition, offset)| state.topic_of(partition).is_some() && !repeats(offset))
            .map(|(_, offset)| offset.clone())
            .collect();
        if !offsets.is_empty() {
            state.admit_offsets(id, &offsets)?;
        }
        if let Some(OffsetsTransaction { transactional_id, producer, .. }) = commit.transaction.clone() {
            AddToTransaction { transactional_id, producer, partitions: Vec::new() }.decide(self)?;
        }
        if !offsets.is_empty() {
            self.record_group(id, group_fact::Kind::OffsetsCommitted(OffsetsCommitted { offsets, producer_id }))?;
        }
        DONE
    }

    fn delete_offsets(&mut self, id: &str, delete: &DeleteOffsets) -> Decision {
        let Group { roster, offsets, .. } = self.state.group(id).ok_or_else(not_found)?;
        if !roster.is_empty() && roster.header.protocol_type != super::CONSUMER_PROTOCOL_TYPE {
            return Err(not_empty().into());
        }
        let mut subscribed = BTreeSet::new();
        let mut partitions = Vec::new();
        for partition in delete.partitions.iter().copied().map(PartitionId::from) {
            if self.state.topic(partition.topic).is_some_and(|topic| roster.may_read(&topic.name)) {
                subscribed.insert(partition.topic.0);
            } else if offsets.get(partition).is_some() || offsets.is_pending(partition) {
                partitions.push(partition.into());
            }
        }
        if !partitions.is_empty() {
            self.record_group(id, group_fact::Kind::OffsetsDeleted(DeleteOffsets { partitions }))?;
        }
        Ok(outcome::Kind::Group(GroupOutcome { revision: 0, subscribed_topics: subscribed.into_iter().collect() }))
    }

    fn delete_group(&mut self, id: &str) -> Decision {
        if !self.state.group(id).ok_or_else(not_found)?.roster.is_empty() {
            return Err(not_empty().into());
        }
        self.record_group(id, group_fact::Kind::GroupDeleted(DeleteGroup {}))?;
        DONE
    }

    fn expire_group(&mut self, id: &str) -> Decision {
        if let Some(fact) = self.state.group(id).and_then(|group| self.state.expiry(group, self.state.time_ms)) {
            self.record_group(id, fact)?;
        }
        DONE
    }
}

impl Decide for GroupCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |command| {
        use group_command::Kind;
        match &command.kind {
            Some(Kind::DeleteOffsets(_) | Kind::DeleteGroup(_)) => true,
            // From outside the group.
            Some(Kind::CommitOffsets(commit)) => commit.generation < 0,
            Some(Kind::SaveRoster(_) | Kind::ExpireGroup(_)) | None => false,
        }
    };

    fn decide(&self, draft: &mut Draft) -> Decision {
        use group_command::Kind;
        let id = self.group_id.as_str();
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            Kind::SaveRoster(save) => draft.save_roster(id, save),
            Kind::CommitOffsets(commit) => draft.commit_offsets(id, commit),
            Kind::DeleteOffsets(delete) => draft.delete_offsets(id, delete),
            Kind::DeleteGroup(_) => draft.delete_group(id),
            Kind::ExpireGroup(_) => draft.expire_group(id),
        }
    }
}
