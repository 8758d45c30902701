use sakia_harness::{Table, any, any_of, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::storage::*;

use crate::{any_range, holds};

proofs!(
    extents_unchanged_only_if_the_job_read_every_extent_that_it_replaces,
    extents_unchanged_only_if_no_extent_that_the_job_read_has_been_removed,
    extents_unchanged_whatever_a_trim_has_dropped,
    extents_unchanged_for_only_one_of_two_jobs_that_read_the_same_extent,
    remote_segment_transition_only_moves_forward,
    diskless_object_reclaimable_frees_exactly_the_entries_that_nothing_needs,
    diskless_object_reclaimable_frees_exactly_what_can_never_be_referred_to,
    diskless_trim_decision_loses_no_offset_of_the_log,
    remote_read_relative_offset_stays_inside_the_section,
    diskless_span_extension_covers_both_within_its_bounds,
);

/// Any life that a state can hold: only an object that has ended, and is not fenced yet, is marked as released.
pub fn any_life() -> ObjectLife {
    let life = ObjectLife { birth: any(), fence: any(), live_bytes: any(), released: any() };
    assume(is_sound(life));
    life
}

fn is_sound(life: ObjectLife) -> bool {
    !life.released | ((life.live_bytes == 0) & (life.birth >= life.fence))
}

pub fn any_event() -> LifeEvent {
    let amount = any();
    any_of(&[
        LifeEvent::Commit { bytes: amount },
        LifeEvent::Release { bytes: amount },
        LifeEvent::Fence { born_before: amount },
    ])
}

/// 0 until it is committed, 1 while it is referred to, 2 ever after.
fn stage(life: ObjectLife) -> u8 {
    match (life.live_bytes > 0, life.released | (life.birth < life.fence)) {
        (true, _) => 1,
        (false, false) => 0,
        (false, true) => 2,
    }
}

fn any_bytes() -> ByteRange {
    ByteRange { start: any(), end: any() }
}

fn remote_segment_transition_only_moves_forward() {
    let life = any_life();
    let event = any_event();
    let after = remote_segment_transition(life, event);
    let (allowed, live_bytes, fence) = match event {
        LifeEvent::Commit { bytes } => {
            ((stage(life) < 2) & (life.birth >= life.fence), wide(life.live_bytes) + wide(bytes), life.fence)
        }
        LifeEvent::Release { bytes } => (stage(life) == 1, wide(life.live_bytes) - wide(bytes), life.fence),
        LifeEvent::Fence { born_before } => {
            (true, wide(life.live_bytes), if born_before > life.fence { born_before } else { life.fence })
        }
    };
    assert_eq!(after.is_some(), allowed & (0..=wide(u64::MAX)).contains(&live_bytes));
    let Some(after) = after else { return };
    assert!((after.birth == life.birth) & (wide(after.live_bytes) == live_bytes) & (after.fence == fence));
    assert!(is_sound(after) & (stage(after) >= stage(life)));
    match event {
        // Only the fence's passing ends an object that no fact has mentioned.
        LifeEvent::Fence { .. } => assert!((stage(after) == stage(life)) | (after.birth < after.fence)),
        LifeEvent::Commit { .. } | LifeEvent::Release { .. } => assert!(stage(after) > 0),
    }
}

fn diskless_object_reclaimable_frees_exactly_the_entries_that_nothing_needs() {
    let ((slot, takeover, live_bytes), floor): ((u64, bool, u64), u64) = any();
    let replayed = wide(slot) - wide(floor) >= 0;
    let needed = replayed | takeover | (live_bytes >= 1);
    assert_eq!(diskless_object_reclaimable(StoredObject::Entry { slot, takeover, live_bytes }, floor), !needed);
}

/// By induction over the events after the floor, no later state refers to an object that the floor lets go.
fn diskless_object_reclaimable_frees_exactly_what_can_never_be_referred_to() {
    let life = any_life();
    let floor = any();
    let reclaimable = |life| diskless_object_reclaimable(StoredObject::Named(life), floor);
    let may_be_committed = remote_segment_transition(life, LifeEvent::Commit { bytes: 1 }).is_some();
    assert_eq!(reclaimable(life), (life.live_bytes == 0) & !may_be_committed);
    if let Some(after) = remote_segment_transition(life, any_event()) {
        assert!(!reclaimable(life) | (reclaimable(after) & (after.live_bytes == 0)));
        // The last release, by retention or by a replacement, is enough: nothing leaks.
        assert!(!((life.live_bytes > 0) & (after.live_bytes == 0)) | reclaimable(after));
        cover(reclaimable(life));
    }
}

fn diskless_trim_decision_loses_no_offset_of_the_log() {
    let section = if any() { Some(any_range()) } else { None };
    let facts = ReplaceFacts { replaced: any_range(), log_start: any(), section, may_lose_records: any() };
    let decision = diskless_trim_decision(facts);
    let in_log = |offset| holds(facts.replaced, offset) & (offset >= facts.log_start);
    let in_section = |offset| section.is_some_and(|section| holds(section, offset));

    let offset = any();
    if decision != ReplaceDecision::Refuse {
        assert!(!in_section(offset) | holds(facts.replaced, offset));
        let kept = in_section(offset) & (decision == ReplaceDecision::Replace);
        assert!(!in_log(offset) | kept | (facts.may_lose_records & !in_section(offset)));
    }

    // Ranges have no holes, so their first and last offsets speak for the rest.
    let first = facts.replaced.base.max(facts.log_start);
    let last = facts.replaced.end.wrapping_sub(1);
    let fits = section.is_none_or(|it| {
        (it.base < it.end) & holds(facts.replaced, it.base) & holds(facts.replaced, it.end.wrapping_sub(1))
    });
    let complete = in_section(first) & in_section(last);
    assert_eq!(decision != ReplaceDecision::Refuse, in_log(last) & fits & (complete | facts.may_lose_records));
    assert!((decision != ReplaceDecision::Replace) | section.is_some_and(|it| in_log(it.end.wrapping_sub(1))));
    cover(decision == ReplaceDecision::Remove);
}

fn remote_read_relative_offset_stays_inside_the_section() {
    let (position, length): (u64, u64) = any();
    let relative = any_bytes();
    let start = wide(position) + wide(relative.start);
    let end = wide(position) + wide(relative.end);
    let section_end = wide(position) + wide(length);
    let placed = remote_read_relative_offset(position, length, relative);
    assert_eq!(placed.is_some(), (start < end) & (end <= section_end) & (section_end <= wide(u64::MAX)));
    assert!(placed.is_none_or(|placed| (wide(placed.start), wide(placed.end)) == (start, end)));
}

fn diskless_span_extension_covers_both_within_its_bounds() {
    let span = any_bytes();
    let next = any_bytes();
    let (gap_max, bytes_max): (u64, u64) = any();
    assume((span.start <= span.end) & (next.start <= next.end));
    let union = ByteRange { start: span.start.min(next.start), end: span.end.max(next.end) };
    let near = wide(next.start) - wide(span.end) <= wide(gap_max);
    let affordable = (union == span) | (wide(union.end) - wide(union.start) <= wide(bytes_max));
    let allowed = (union.start == span.start) & near & affordable;
    assert_eq!(diskless_span_extension(span, next, gap_max, bytes_max), allowed.then_some(union));
}

fn any_extent_id() -> ExtentId {
    ExtentId { end_offset: any(), segment: any() }
}

fn any_unchanged(read_len: usize, present_len: usize) -> UnchangedFacts {
    UnchangedFacts { read_len, read_base: any(), present_len, present_base: any(), log_start: any() }
}

/// Otherwise the job's section would take the place of records that it does not have.
fn extents_unchanged_only_if_the_job_read_every_extent_that_it_replaces() {
    let read = Table::any(|_| any_extent_id());
    let present = Table::any(|_| any_extent_id());
    let facts = any_unchanged(read.len, present.len);
    let index: usize = any();
    let agrees = index >= present.len || (index < read.len && read.at(index) == present.at(index));
    let checked = |end: usize| agrees | (index >= end);
    assume(with_invariant(checked, || extents_unchanged(facts, |at| read.at(at), |at| present.at(at))));
    assert!(agrees & (present.len >= 1) & (facts.read_base <= facts.present_base));
}

/// Otherwise the job's section would bring back records that compaction has dropped.
fn extents_unchanged_only_if_no_extent_that_the_job_read_has_been_removed() {
    let read = Table::any(|_| any_extent_id());
    let index: usize = any();
    assume(index < read.len);
    let removed = read.at(index);
    let present = Table::any(|_| {
        let extent = any_extent_id();
        assume(extent.end_offset != removed.end_offset);
        extent
    });
    let facts = any_unchanged(read.len, present.len);
    assume(removed.end_offset > facts.log_start);
    let unchanged = || extents_unchanged(facts, |at| read.at(at), |at| present.at(at));
    assert!(!with_invariant(|checked: usize| checked <= index, unchanged));
}

/// So retention never makes tiering start again.
fn extents_unchanged_whatever_a_trim_has_dropped() {
    let (kept, log_start): (usize, i64) = any();
    let read = Table::any(|index| {
        let extent = any_extent_id();
        assume((index < kept) == (extent.end_offset > log_start));
        extent
    });
    let facts = UnchangedFacts { log_start, ..any_unchanged(read.len, kept) };
    assume((1..=read.len).contains(&kept) & (facts.read_base <= facts.present_base));
    let present_at = |at| if at < kept { read.at(at) } else { panic!("read past the extents that are left") };
    assert!(extents_unchanged(facts, |at| read.at(at), present_at));
    cover(kept < read.len);
}

/// The first job's section is now among the extents. The second read before that segment was committed, and a segment
/// is committed once, so it read no section of it.
fn extents_unchanged_for_only_one_of_two_jobs_that_read_the_same_extent() {
    let first_segment = Some(any());
    let read = Table::any(|_| {
        let extent = any_extent_id();
        assume(extent.segment != first_segment);
        extent
    });
    let present = Table::any(|_| any_extent_id());
    let index: usize = any();
    assume(index < present.len);
    let present_at =
        |at| if at == index { ExtentId { segment: first_segment, ..present.at(at) } } else { present.at(at) };
    let facts = any_unchanged(read.len, present.len);
    let has_not_passed_it = |checked: usize| checked <= index;
    assert!(!with_invariant(has_not_passed_it, || extents_unchanged(facts, |at| read.at(at), present_at)));
}
