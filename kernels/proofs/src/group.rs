use sakia_harness::{Table, any, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::group::CommitAdmission::*;
use sakia_kernels::group::*;

proofs!(
    offset_commit_admission_lets_outsiders_commit_only_where_they_overwrite_no_member,
    offset_commit_admission_holds_members_to_their_generation,
    offset_commit_admission_takes_another_epoch_only_for_partitions_held_ever_since,
    offset_commit_admission_takes_every_epoch_in_which_the_partitions_were_held,
    offset_commit_admission_never_lets_a_delayed_commit_undo_the_next_owners,
    offset_commit_is_redundant_exactly_for_a_recent_repeat,
    offset_commit_is_redundant_then_the_offset_still_lasts_its_retention,
    offset_expired_exactly_when_unused_and_past_its_deadline,
    group_expired_exactly_when_nothing_has_been_left_for_ten_minutes,
);

const HOUR_MS: i128 = 3_600_000;

fn any_member() -> CommittingMember {
    CommittingMember { generation: any(), has_own_epoch: any() }
}

fn any_commit(member: Option<CommittingMember>) -> CommitFacts {
    let (transactional, names_member, awaits_assignment) = any();
    CommitFacts { generation: any(), transactional, names_member, member, group_is_empty: any(), awaits_assignment }
}

/// A member's commit names it, and its group is not empty.
fn any_commit_of(member: CommittingMember) -> CommitFacts {
    CommitFacts { names_member: true, group_is_empty: false, ..any_commit(Some(member)) }
}

/// Kafka's one exception is a transactional producer that is too old to say which member it works for.
fn offset_commit_admission_lets_outsiders_commit_only_where_they_overwrite_no_member() {
    let commit = any_commit(None);
    let partitions = Table::any(|_| any());
    let decision = offset_commit_admission(commit, partitions.len, |index| partitions.at(index));
    let is_old_producer = commit.transactional & !commit.names_member;
    let allowed = commit.generation.is_negative() & (commit.group_is_empty | is_old_producer);
    assert!(decision == if allowed { Admit } else { NotAMember });
}

fn offset_commit_admission_holds_members_to_their_generation() {
    let member = any_member();
    let commit = any_commit_of(member);
    let partitions = Table::any(|_| any());
    let decision = offset_commit_admission(commit, partitions.len, |index| partitions.at(index));
    let is_current = wide(commit.generation) - wide(member.generation) == 0;
    assert_eq!(decision == IllegalGeneration, !is_current & !member.has_own_epoch);
    assert_eq!(decision == RebalanceInProgress, is_current & commit.awaits_assignment & !commit.transactional);
    assert!((decision != StaleMemberEpoch) | !is_current);
    assert!(decision != NotAMember);
}

/// Whether a member that is now at `epoch_now` held a partition in an earlier `epoch`, and in each one after it.
fn held_from(epoch: i32, epoch_now: i32, held_since: Option<i32>) -> bool {
    held_since.is_some_and(|since| (since..epoch_now).contains(&epoch))
}

fn offset_commit_admission_takes_another_epoch_only_for_partitions_held_ever_since() {
    let member = any_member();
    let commit = any_commit_of(member);
    let partitions = Table::any(|_| any());
    let other = any();
    assume((commit.generation != member.generation) & (other < partitions.len));
    let checked = |end: usize| other >= end || held_from(commit.generation, member.generation, partitions.at(other));
    let admit = || offset_commit_admission(commit, partitions.len, |index| partitions.at(index));
    assume(with_invariant(checked, admit) == Admit);
    assert!(checked(partitions.len));
}

fn offset_commit_admission_takes_every_epoch_in_which_the_partitions_were_held() {
    let member = CommittingMember { has_own_epoch: true, ..any_member() };
    let commit = any_commit_of(member);
    assume(commit.generation < member.generation);
    let partitions = Table::any(|_| Some(any::<i32>().min(commit.generation)));
    assert!(offset_commit_admission(commit, partitions.len, |index| partitions.at(index)) == Admit);
    cover(partitions.len > 1);
}

/// A commit is sent, and before it arrives its partition goes to another member, and perhaps comes back. That takes a
/// new generation or member epoch, and a partition that comes back is held only since then.
fn offset_commit_admission_never_lets_a_delayed_commit_undo_the_next_owners() {
    let sender = any_member();
    let delayed = CommitFacts { generation: sender.generation, ..any_commit_of(sender) };
    let now = any_member();
    let held_since: Option<i32> = any();
    assume((sender.generation >= 0) & (now.generation > sender.generation));
    assume(held_since.is_none_or(|since| since > sender.generation));
    let member = any::<bool>().then_some(now);
    let arrived = CommitFacts { member, group_is_empty: any(), awaits_assignment: any(), ..delayed };
    let admit = || offset_commit_admission(arrived, 1, |_| held_since);
    assert!(with_invariant(|checked: usize| checked == 0, admit) != Admit);
}

/// `offsets.retention.minutes` is a positive 32-bit number.
fn any_retention_ms() -> i64 {
    60_000 + (any::<i64>() & ((1 << 47) - 1))
}

fn skipped_for_ms(retention_ms: i64) -> i128 {
    if wide(retention_ms) >= 8 * HOUR_MS { HOUR_MS } else { wide(retention_ms / 8) }
}

fn any_repeat() -> RepeatFacts {
    RepeatFacts {
        same_since_ms: any(),
        has_own_retention: any(),
        pending: any(),
        now_ms: any(),
        retention_ms: any_retention_ms(),
    }
}

fn any_group() -> GroupExpiryFacts {
    GroupExpiryFacts {
        now_ms: any(),
        changed_ms: any(),
        is_empty: any(),
        is_rebalancing: any(),
        retention_ms: any_retention_ms(),
    }
}

fn any_use() -> OffsetUse {
    OffsetUse { pending: any(), subscribed: any() }
}

fn offset_commit_is_redundant_exactly_for_a_recent_repeat() {
    let facts = any_repeat();
    let is_recent =
        facts.same_since_ms.is_some_and(|since| wide(since) + skipped_for_ms(facts.retention_ms) > wide(facts.now_ms));
    let must_be_written = facts.has_own_retention | facts.pending | !is_recent;
    assert_ne!(offset_commit_is_redundant(facts), must_be_written);
}

/// The client was told that its commit succeeded, so the offset must last as if the commit had been written.
fn offset_commit_is_redundant_then_the_offset_still_lasts_its_retention() {
    let skipped = any_repeat();
    assume(offset_commit_is_redundant(skipped));
    let Some(committed_ms) = skipped.same_since_ms else { panic!("a new offset was not written") };
    let later = any_group();
    assume(later.retention_ms >= skipped.retention_ms);
    assume(wide(later.now_ms) <= wide(skipped.now_ms) + wide(later.retention_ms));
    let used = any_use();
    assert!(!offset_expired(later, OffsetAge { committed_ms, retention_ms: None }, || used));
}

fn offset_expired_exactly_when_unused_and_past_its_deadline() {
    let group = any_group();
    let age = OffsetAge { committed_ms: any(), retention_ms: any() };
    let used = any_use();
    // An age saturates there, and so cannot be less.
    assume(age.retention_ms != Some(i64::MIN));
    let has_passed = |from_ms: i64, for_ms: i128| wide(from_ms) + for_ms <= wide(group.now_ms);
    let is_due = match age.retention_ms {
        Some(retention_ms) => has_passed(age.committed_ms, wide(retention_ms)),
        // A group that has stopped keeps all of its offsets for the whole retention, however old they were by then.
        None => {
            let kept_ms = wide(group.retention_ms) + skipped_for_ms(group.retention_ms);
            has_passed(age.committed_ms, kept_ms) & (!group.is_empty | has_passed(group.changed_ms, kept_ms))
        }
    };
    let is_needed = used.pending | used.subscribed | group.is_rebalancing;
    assert_eq!(offset_expired(group, age, || used), is_due & !is_needed);
}

fn group_expired_exactly_when_nothing_has_been_left_for_ten_minutes() {
    let group = any_group();
    let offsets_kept = any();
    let is_recent = wide(group.changed_ms) + HOUR_MS / 6 > wide(group.now_ms);
    assert_ne!(group_expired(group, offsets_kept), !group.is_empty | (offsets_kept >= 1) | is_recent);
}
