//! Who may act for a group.

use std::sync::Arc;

use sakia_kernels::group::{CommitAdmission, CommitFacts, CommittingMember, offset_commit_admission};

use super::Roster;
use crate::proto::group_header::Phase;
use crate::proto::{Code, CommitOffsets, GroupMember, Refusal};

fn unknown_member() -> Refusal {
    Refusal::new(Code::UnknownMemberId, "the group has no such member")
}

impl Roster {
    /// The member that a request speaks for.
    pub fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Arc<GroupMember>, Refusal> {
        match instance_id.map_or_else(|| self.member(member_id), |instance_id| self.instance(instance_id)) {
            Some(member) if member.id == member_id => Ok(member),
            Some(_) => Err(Refusal::new(Code::FencedInstanceId, "a newer member has this group.instance.id")),
            None => Err(unknown_member()),
        }
    }

    /// The generation that a member's requests must carry.
    pub fn generation_of(&self, member: &GroupMember) -> i32 {
        member.consumer.as_ref().map_or(self.header.generation, |consumer| consumer.epoch)
    }

    pub(super) fn fence(&self, commit: &CommitOffsets) -> Result<(), Refusal> {
        let identified = self.identify(&commit.member_id, commit.instance_id.as_deref());
        let member = identified.as_ref().ok();
        let consumer = member.and_then(|member| member.consumer.as_ref());
        let facts = CommitFacts {
            generation: commit.generation,
            transactional: commit.transaction.is_some(),
            names_member: !commit.member_id.is_empty() || commit.instance_id.is_some(),
            member: member.map(|member| CommittingMember {
                generation: self.generation_of(member),
                has_own_epoch: consumer.is_some() && member.classic.is_none(),
            }),
            group_is_empty: self.is_empty(),
            awaits_assignment: self.header.phase() == Phase::Syncing,
        };
        let held_since_at = |index: usize| consumer?.held_since(commit.offsets[index].partition.into());
        let (code, message) = match offset_commit_admission(facts, commit.offsets.len(), held_since_at) {
            CommitAdmission::Admit => return Ok(()),
            CommitAdmission::NotAMember => return Err(identified.err().unwrap_or_else(unknown_member)),
            CommitAdmission::StaleMemberEpoch => (Code::StaleMemberEpoch, "the member has another epoch now"),
            CommitAdmission::IllegalGeneration => (Code::IllegalGeneration, "the group has another generation now"),
            CommitAdmission::RebalanceInProgress => {
                (Code::RebalanceInProgress, "the group is waiting for its assignment")
            }
        };
        Err(Refusal::new(code, message))
    }
}
