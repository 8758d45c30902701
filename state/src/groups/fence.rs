//! Who may act for a group.

use std::sync::Arc;

use super::Roster;
use crate::proto::group_header::Phase;
use crate::proto::{Code, CommitOffsets, GroupMember, Refusal};

impl Roster {
    /// The member that a request speaks for.
    pub fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Arc<GroupMember>, Refusal> {
        match instance_id.map_or_else(|| self.member(member_id), |instance_id| self.instance(instance_id)) {
            Some(member) if member.id == member_id => Ok(member),
            Some(_) => Err(Refusal::new(Code::FencedInstanceId, "a newer member has this group.instance.id")),
            None => Err(Refusal::new(Code::UnknownMemberId, "the group has no such member")),
        }
    }

    /// The generation that a member's requests must carry.
    pub fn generation_of(&self, member: &GroupMember) -> i32 {
        member.consumer.as_ref().map_or(self.header.generation, |consumer| consumer.epoch)
    }

    pub(super) fn fence(&self, commit: &CommitOffsets) -> Result<(), Refusal> {
        let transactional = commit.transaction.is_some();
        // Producers from before KIP-447 do not say which member they work for.
        let anonymous = transactional && commit.member_id.is_empty() && commit.instance_id.is_none();
        if commit.generation < 0 && (self.is_empty() || anonymous) {
            return Ok(());
        }
        let member = self.identify(&commit.member_id, commit.instance_id.as_deref())?;
        let current = commit.generation == self.generation_of(member);
        match &member.consumer {
            Some(consumer) if !current && member.classic.is_none() => {
                // As in KIP-1251, an older epoch will do for partitions that the member has held ever since.
                let mut since = commit.offsets.iter().map(|offset| consumer.held_since(offset.partition.into()));
                match since.all(|since| since.is_some_and(|since| (since..consumer.epoch).contains(&commit.generation)))
                {
                    true => Ok(()),
                    false => Err(Refusal::new(Code::StaleMemberEpoch, "the member has another epoch now")),
                }
            }
            _ if !current => Err(Refusal::new(Code::IllegalGeneration, "the group has another generation now")),
            _ if self.header.phase() == Phase::Syncing && !transactional => {
                Err(Refusal::new(Code::RebalanceInProgress, "the group is waiting for its assignment"))
            }
            _ => Ok(()),
        }
    }
}
