//! Saving rosters, committing offsets, and deleting either.

use std::collections::{BTreeMap, BTreeSet};

use sakia_kernels::group::{RepeatFacts, offset_commit_is_redundant};
use sakia_kernels::transaction::TransactionStatus;

use super::{Group, Roster};
use crate::draft::{DONE, Decide, Decision, Halt};
use crate::limits::GROUP_ID_BYTES_MAX;
use crate::limits::{Caps, Growth, Holder};
use crate::proto::{
    AddToTransaction, CarryOffsets, Code, CommitOffsets, DeleteGroup, DeleteOffsets, GroupCommand, GroupFact,
    GroupOffset, GroupOutcome, OffsetsCommitted, OffsetsTransaction, Refusal, SaveRoster, fact, group_command,
    group_fact, group_header, outcome,
};
use crate::{Draft, PartitionId, State, Topic};

pub(crate) fn not_found() -> Refusal {
    Refusal::new(Code::GroupIdNotFound, "the group does not exist")
}

pub(crate) fn not_empty() -> Refusal {
    Refusal::new(Code::NonEmptyGroup, "the group has members; stop them first")
}

impl State {
    /// Group ids are one name space, and a share group never becomes another kind of group, nor the other way round.
    pub fn check_group_kind(&self, id: &str, is_share: bool) -> Result<(), Refusal> {
        match self.group(id).is_some_and(|group| group.is_share() != is_share) {
            true if is_share => Err(Refusal::new(Code::GroupIdNotFound, "the group is not a share group")),
            true => Err(Refusal::new(Code::GroupIdNotFound, "the group is a share group")),
            false => Ok(()),
        }
    }

    /// Whether the cluster has room for a group's roster to grow. If the group is new, `asker` creates it.
    pub fn admit_roster(&self, id: &str, asker: Holder, growth: Growth, caps: Caps) -> Result<(), Refusal> {
        let caps = caps.in_force(self);
        let holder = self.admit_group(id, asker, &caps, Code::GroupMaxSizeReached)?;
        let [_, member_bytes, _] = &self.groups.tallies;
        match caps.member_bytes.admits(member_bytes, holder, 1, growth) {
            true => Ok(()),
            false => Err(caps.member_bytes.refusal(Code::GroupMaxSizeReached)),
        }
    }

    /// Gives the holder for whom the group counts.
    fn admit_group(&self, id: &str, asker: Holder, caps: &Caps, when_full: Code) -> Result<Holder, Refusal> {
        if id.len() > GROUP_ID_BYTES_MAX {
            return Err(Refusal::new(
                Code::InvalidGroupId,
                format!("a group id has at most {GROUP_ID_BYTES_MAX} bytes"),
            ));
        }
        let holder = self.group(id).map_or(asker.at_format(self.format()), |group| group.creator).or_named(id);
        let [groups, ..] = &self.groups.tallies;
        match caps.groups.admits(groups, holder, self.group(id).is_none().into(), Growth::Newcomer) {
            true => Ok(holder),
            false => Err(caps.groups.refusal(when_full)),
        }
    }

    /// A commit that takes no more room than the offsets that it replaces is never refused.
    fn admit_offsets(&self, id: &str, asker: Holder, commit: &OffsetsCommitted, caps: &Caps) -> Result<(), Refusal> {
        let holder = self.admit_group(id, asker, caps, Code::InvalidCommitOffsetSize)?;
        let present = |offset: &GroupOffset| self.group(id)?.offsets.get(offset.partition.into());
        let known = commit.offsets.iter().all(|offset| present(offset).is_some());
        let growth = if known { Growth::Incumbent } else { Growth::Newcomer };
        let replaced = commit.offsets.iter().filter(|_| commit.producer_id.is_none()).filter_map(present);
        let added: usize = commit.offsets.iter().map(GroupOffset::weight).sum();
        let more = added.saturating_sub(replaced.map(GroupOffset::weight).sum());
        let [.., offset_bytes] = &self.groups.tallies;
        match caps.offset_bytes.admits(offset_bytes, holder, more, growth) {
            true => Ok(()),
            false => Err(caps.offset_bytes.refusal(Code::InvalidCommitOffsetSize)),
        }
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
    /// Whether the group is at work on an imported partition here, so that its offset no longer follows the source's.
    pub fn has_taken_over(&self, topic: &Topic, partition: PartitionId) -> bool {
        self.offsets.get(partition).is_some_and(|offset| !offset.imported)
            || self.offsets.is_pending(partition)
            || self.roster.may_read(&topic.name)
    }

    /// Committing this would change nothing but its time, and that by little.
    fn repeats(&self, offset: &GroupOffset, now_ms: i64, retention_ms: i64) -> bool {
        let partition = offset.partition.into();
        let same = self.offsets.stored(partition).filter(|stored| stored.value.as_ref() == Some(offset));
        offset_commit_is_redundant(RepeatFacts {
            same_since_ms: same.map(|stored| stored.committed_ms),
            has_own_retention: offset.retention_ms.is_some(),
            pending: self.offsets.is_pending(partition),
            now_ms,
            retention_ms,
        })
    }
}

impl Draft {
    fn record_group(&mut self, id: &str, kind: group_fact::Kind) -> Result<(), Halt> {
        self.record_or_create_group(id, Holder::default(), kind)
    }

    pub(crate) fn record_or_create_group(
        &mut self,
        id: &str,
        asker: Holder,
        kind: group_fact::Kind,
    ) -> Result<(), Halt> {
        let holder = if self.state.group(id).is_none() { asker.at_format(self.state.format()).into() } else { 0 };
        self.record(fact::Kind::Group(GroupFact { group_id: id.into(), kind: Some(kind), holder }))
    }

    fn save_roster(&mut self, id: &str, save: &SaveRoster) -> Decision {
        self.state.check_coordinator(save.coordinator, id)?;
        let group = self.state.group(id);
        if group.map_or(0, |group| group.revision) != save.revision {
            return Err(Refusal::new(Code::NotCoordinator, "the group has changed since it was read").into());
        }
        let asker = save.holder.into();
        let change = save.change.clone().unwrap_or_default();
        if let Some(header) = &change.header {
            self.state.check_group_kind(id, header.kind() == group_header::Kind::Share)?;
        }
        let newcomers =
            |group: &Group| change.members.iter().filter(|it| group.roster.member(&it.id).is_none()).count();
        if group.is_none_or(|group| newcomers(group) > change.removed.len()) {
            self.state.admit_roster(id, asker, Growth::Newcomer, self.caps)?;
        }
        self.record_or_create_group(id, asker, group_fact::Kind::RosterChanged(change))?;
        Ok(outcome::Kind::Group(GroupOutcome { revision: self.state.slot.0, ..GroupOutcome::default() }))
    }

    fn commit_offsets(&mut self, id: &str, commit: &CommitOffsets) -> Decision {
        let state = &self.state;
        state.check_coordinator(commit.coordinator, id)?;
        state.check_group_kind(id, false)?;
        let producer_id = commit.transaction.as_ref().map(|claim| state.check_transaction(claim)).transpose()?;
        let group = state.group(id);
        match group {
            Some(group) => group.roster.fence(commit)?,
            None => Roster::default().fence(commit).map_err(|_| not_found())?,
        }
        // The last offset of a partition counts. A topic that was deleted meanwhile has taken its offsets with it.
        let latest: BTreeMap<PartitionId, &GroupOffset> =
            commit.offsets.iter().map(|offset| (offset.partition.into(), offset)).collect();
        let retention_ms = state.settings().offsets_retention_ms;
        let repeats =
            |offset| producer_id.is_none() && group.is_some_and(|it| it.repeats(offset, state.time_ms, retention_ms));
        let offsets: Vec<GroupOffset> = (latest.into_iter())
            .filter(|&(partition, offset)| state.topic_of(partition).is_some() && !repeats(offset))
            .map(|(_, offset)| offset.clone())
            .collect();
        let asker = commit.holder.into();
        let committed = OffsetsCommitted { offsets, producer_id };
        if !committed.offsets.is_empty() {
            state.admit_offsets(id, asker, &committed, &self.caps())?;
        }
        if let Some(OffsetsTransaction { transactional_id, producer, .. }) = commit.transaction.clone() {
            AddToTransaction { transactional_id, producer, partitions: Vec::new() }.decide(self)?;
        }
        if !committed.offsets.is_empty() {
            self.record_or_create_group(id, asker, group_fact::Kind::OffsetsCommitted(committed))?;
        }
        DONE
    }

    /// Takes the offsets that the group has at the source of an import, where it has not taken over here.
    pub(crate) fn carry_offsets(&mut self, CarryOffsets { group_id: id, offsets }: &CarryOffsets) -> Decision {
        let state = &self.state;
        let group = state.group(id);
        let carried = |offset: &GroupOffset| {
            let partition = offset.partition.into();
            let (topic, log) = state.topic_of(partition).zip(state.log(partition))?;
            let offset = GroupOffset {
                // A consumer whose offset lies beyond the end would be reset, and one with a newer epoch would wait.
                offset: offset.offset.min(log.end().0),
                leader_epoch: offset.leader_epoch.min(state.leader_epoch().0),
                imported: true,
                ..offset.clone()
            };
            let stays = |group: &Group| {
                group.is_share()
                    || group.has_taken_over(topic, partition)
                    || group.repeats(&offset, state.time_ms, state.settings().offsets_retention_ms)
            };
            (state.is_following(topic.id) && !group.is_some_and(stays)).then_some(offset)
        };
        let committed = OffsetsCommitted { offsets: offsets.iter().filter_map(carried).collect(), producer_id: None };
        if !committed.offsets.is_empty() {
            state.admit_offsets(id, Holder::default(), &committed, &self.caps())?;
            self.record_group(id, group_fact::Kind::OffsetsCommitted(committed))?;
        }
        DONE
    }

    /// Gives a group its offsets in a topic that has been undeleted, unless its id is a share group's by now.
    pub(crate) fn bring_offsets_back(
        &mut self,
        CarryOffsets { group_id: id, offsets }: &CarryOffsets,
    ) -> Result<(), Halt> {
        if self.state.check_group_kind(id, false).is_err() {
            return Ok(());
        }
        let committed = OffsetsCommitted { offsets: offsets.clone(), producer_id: None };
        self.state.admit_offsets(id, Holder::default(), &committed, &self.caps())?;
        self.record_group(id, group_fact::Kind::OffsetsCommitted(committed))
    }

    fn delete_offsets(&mut self, id: &str, delete: &DeleteOffsets) -> Decision {
        self.state.check_group_kind(id, false)?;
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
