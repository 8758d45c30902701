use sakia_harness::{any, any_of, assume, cover, proofs, wide};
use sakia_kernels::storage::*;

use crate::{any_range, holds};

proofs!(
    remote_segment_transition_only_moves_forward,
    diskless_object_reclaimable_frees_exactly_the_entries_that_nothing_needs,
    diskless_object_reclaimable_frees_exactly_what_can_never_be_referred_to,
    diskless_trim_decision_loses_no_offset_of_the_log,
    remote_read_relative_offset_stays_inside_the_section,
    diskless_span_extension_covers_both_within_its_bounds,
);

/// Any life that a state can hold: only an object that has ended, and is not fenced yet, is marked as released.
fn any_life() -> ObjectLife {
    let life = ObjectLife { birth: any(), fence: any(), live_bytes: any(), released: any() };
    assume(is_sound(life));
    life
}

fn is_sound(life: ObjectLife) -> bool {
    !life.released | ((life.live_bytes == 0) & (life.birth >= life.fence))
}

fn any_event() -> LifeEvent {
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
    let (life, event) = (any_life(), any_event());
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
    let (life, floor) = (any_life(), any());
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
    let (first, last) = (facts.replaced.base.max(facts.log_start), facts.replaced.end.wrapping_sub(1));
    let fits = section.is_none_or(|it| {
        (it.base < it.end) & holds(facts.replaced, it.base) & holds(facts.replaced, it.end.wrapping_sub(1))
    });
    let complete = in_section(first) & in_section(last);
    assert_eq!(decision != ReplaceDecision::Refuse, in_log(last) & fits & (complete | facts.may_lose_records));
    assert!((decision != ReplaceDecision::Replace) | section.is_some_and(|it| in_log(it.end.wrapping_sub(1))));
    cover(decision == ReplaceDecision::Remove);
}

fn remote_read_relative_offset_stays_inside_the_section() {
    let ((position, length), relative): ((u64, u64), _) = (any(), any_bytes());
    let (start, end) = (wide(position) + wide(relative.start), wide(position) + wide(relative.end));
    let section_end = wide(position) + wide(length);
    let placed = remote_read_relative_offset(position, length, relative);
    assert_eq!(placed.is_some(), (start < end) & (end <= section_end) & (section_end <= wide(u64::MAX)));
    assert!(placed.is_none_or(|placed| (wide(placed.start), wide(placed.end)) == (start, end)));
}

fn diskless_span_extension_covers_both_within_its_bounds() {
    let (span, next, (gap_max, bytes_max)): (_, _, (u64, u64)) = (any_bytes(), any_bytes(), any());
    assume((span.start <= span.end) & (next.start <= next.end));
    let union = ByteRange { start: span.start.min(next.start), end: span.end.max(next.end) };
    let near = wide(next.start) - wide(span.end) <= wide(gap_max);
    let affordable = (union == span) | (wide(union.end) - wide(union.start) <= wide(bytes_max));
    let allowed = (union.start == span.start) & near & affordable;
    assert_eq!(diskless_span_extension(span, next, gap_max, bytes_max), allowed.then_some(union));
}
