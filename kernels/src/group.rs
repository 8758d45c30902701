//! Consumer groups: who may commit offsets, and when offsets and groups are forgotten.

use crate::iterate::iterate;

/// A commit that repeats an offset is written only this often, so offsets are kept for this much longer.
pub const OFFSET_REFRESH_MS: i64 = 3600 * 1000;
/// How long a group with neither members nor offsets is still listed.
pub const EMPTY_GROUP_RETENTION_MS: i64 = 10 * 60 * 1000;

/// The member that a commit names, as its group knows it.
#[derive(Debug, Clone, Copy)]
pub struct CommittingMember {
    /// The generation, or the member epoch, that its requests must carry.
    pub generation: i32,
    /// It speaks the protocol of KIP-848, in which each member has its own epoch.
    pub has_own_epoch: bool,
}

/// An OffsetCommit or TxnOffsetCommit request, and its group.
#[derive(Debug, Clone, Copy)]
pub struct CommitFacts {
    /// Negative from a client that is outside the group.
    pub generation: i32,
    pub transactional: bool,
    /// It has a member id or an instance id. Producers from before KIP-447 send neither.
    pub names_member: bool,
    /// `None` if the group has no such member, or a newer one has its instance id.
    pub member: Option<CommittingMember>,
    pub group_is_empty: bool,
    /// The generation has begun, and its leader has not sent the assignment yet.
    pub awaits_assignment: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitAdmission {
    Admit,
    NotAMember,
    StaleMemberEpoch,
    IllegalGeneration,
    RebalanceInProgress,
}

/// Decides whether a client may commit offsets for a group.
///
/// As in KIP-1251, an older member epoch will do for partitions that the member has held ever since. For each of the
/// request's `len` partitions, `held_since_at` gives the epoch since which the member has held it, if it does.
pub fn offset_commit_admission(
    facts: CommitFacts,
    len: usize,
    held_since_at: impl Fn(usize) -> Option<i32>,
) -> CommitAdmission {
    if facts.generation < 0 && (facts.group_is_empty || (facts.transactional && !facts.names_member)) {
        return CommitAdmission::Admit;
    }
    let Some(member) = facts.member else { return CommitAdmission::NotAMember };
    if facts.generation == member.generation {
        let must_wait = facts.awaits_assignment && !facts.transactional;
        return if must_wait { CommitAdmission::RebalanceInProgress } else { CommitAdmission::Admit };
    }
    if !member.has_own_epoch {
        return CommitAdmission::IllegalGeneration;
    }
    let still_held = |index: usize| match held_since_at(index) {
        Some(since) => since <= facts.generation && facts.generation < member.generation,
        None => false,
    };
    let step = |index: usize| if index < len && still_held(index) { Some(index + 1) } else { None };
    let checked = iterate(0, |index| index <= len, |index| len - index, step);
    if checked < len { CommitAdmission::StaleMemberEpoch } else { CommitAdmission::Admit }
}

/// One offset of a commit that is outside any transaction.
#[derive(Debug, Clone, Copy)]
pub struct RepeatFacts {
    /// When the stored offset was committed, if it equals this one in every field.
    pub same_since_ms: Option<i64>,
    /// The request names a retention, which counts from this commit.
    pub has_own_retention: bool,
    /// An open transaction has an offset for the partition, which this later commit must outrank.
    pub pending: bool,
    pub now_ms: i64,
    /// The cluster's `offsets.retention.minutes`.
    pub retention_ms: i64,
}

/// For how long repeats of a commit are skipped: an hour, or an eighth of a shorter retention.
fn refresh_ms(retention_ms: i64) -> i64 {
    (retention_ms >> 3).min(OFFSET_REFRESH_MS)
}

/// Whether a commit need not be written, because it would change only the offset's time, and that by little.
pub fn offset_commit_is_redundant(facts: RepeatFacts) -> bool {
    let Some(since_ms) = facts.same_since_ms else { return false };
    !facts.has_own_retention && !facts.pending && facts.now_ms.saturating_sub(since_ms) < refresh_ms(facts.retention_ms)
}

/// A group, at the time when it is checked for what has expired.
#[derive(Debug, Clone, Copy)]
pub struct GroupExpiryFacts {
    pub now_ms: i64,
    /// When its members last changed.
    pub changed_ms: i64,
    pub is_empty: bool,
    pub is_rebalancing: bool,
    /// The cluster's `offsets.retention.minutes`.
    pub retention_ms: i64,
}

/// When an offset was committed, and the retention that its request named, if any.
#[derive(Debug, Clone, Copy)]
pub struct OffsetAge {
    pub committed_ms: i64,
    pub retention_ms: Option<i64>,
}

/// What keeps an offset however old it is.
#[derive(Debug, Clone, Copy)]
pub struct OffsetUse {
    /// An open transaction has an offset for the partition.
    pub pending: bool,
    /// A member reads the topic, or may for all that is known.
    pub subscribed: bool,
}

/// Whether a committed offset may be deleted, as in KIP-211. `look_up_use` is called only for one that is old enough.
pub fn offset_expired(group: GroupExpiryFacts, age: OffsetAge, look_up_use: impl Fn() -> OffsetUse) -> bool {
    let counts_from_last_member = group.is_empty && age.retention_ms.is_none();
    let since_ms = if counts_from_last_member { age.committed_ms.max(group.changed_ms) } else { age.committed_ms };
    let kept_ms = age.retention_ms.unwrap_or(group.retention_ms.saturating_add(refresh_ms(group.retention_ms)));
    if group.is_rebalancing || group.now_ms.saturating_sub(since_ms) < kept_ms {
        return false;
    }
    let used = look_up_use();
    !used.pending && !used.subscribed
}

/// Whether a group may be deleted, when `offsets_kept` of its offsets, pending ones included, have not expired.
pub fn group_expired(group: GroupExpiryFacts, offsets_kept: usize) -> bool {
    group.is_empty && offsets_kept == 0 && group.now_ms.saturating_sub(group.changed_ms) >= EMPTY_GROUP_RETENTION_MS
}
