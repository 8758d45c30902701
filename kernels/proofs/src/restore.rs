use sakia_harness::{Table, any, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::OffsetRange;
use sakia_kernels::restore::*;

use crate::{any_range, count, holds};

proofs!(
    restore_archive_reconcile_keeps_only_what_is_whole_and_never_blames_collection,
    restore_batch_step_passes_holes_and_refuses_overlap_and_overflow,
    restore_batch_step_twice_shares_no_offset,
    restore_record_coordinates_rise_inside_the_batch,
    restore_batch_past_offset_bound_skips_exactly_the_batches_with_nothing_to_keep,
    restore_record_selected_keeps_no_excluded_record,
    restore_record_selected_keeps_every_other_record,
    restore_batch_filter_decision_drops_no_marker_and_no_selected_record,
    restore_rewritten_batch_header_allows_only_fewer_records,
);

fn restore_archive_reconcile_keeps_only_what_is_whole_and_never_blames_collection() {
    let facts = ArchiveFacts { needed_bytes: any(), stored_bytes: any(), reclaimable: any() };
    let decision = restore_archive_reconcile(facts);
    let position = any::<u64>();
    let is_referenced = facts.needed_bytes.is_some();
    let is_stored = facts.stored_bytes.is_some();
    let needed = facts.needed_bytes.unwrap_or(0);
    let stored = facts.stored_bytes.unwrap_or(0);
    assert_eq!(decision == Reconciled::Exclude, !is_referenced);
    assert!((decision != Reconciled::Keep) | (is_stored & ((position >= needed) | (position < stored))));
    assert_eq!(decision == Reconciled::CutShort, is_stored & (wide(needed) - wide(stored) >= 1));
    assert_eq!(decision == Reconciled::Collected, is_referenced & !is_stored & facts.reclaimable);
    assert_eq!(decision == Reconciled::Missing, is_referenced & !is_stored & !facts.reclaimable);
}

fn restore_batch_step_passes_holes_and_refuses_overlap_and_overflow() {
    let left = any_range();
    let (base, delta): (i64, i32) = any();
    let batch = restore_batch_step(left, base, delta);
    let last = wide(base) + wide(delta);
    assert_eq!(batch.is_some(), (delta >= 0) & holds(left, base) & (last < wide(left.end)));
    assert!(batch.is_none_or(|batch| (batch.base == base) & (count(batch) == wide(delta) + 1)));
    cover(batch.is_some() & (base > left.base));
}

fn restore_batch_step_twice_shares_no_offset() {
    let left = any_range();
    let offset = any();
    let Some(first) = restore_batch_step(left, any(), any()) else { return };
    let Some(second) = restore_batch_step(OffsetRange { base: first.end, end: left.end }, any(), any()) else { return };
    assert!(!(holds(first, offset) & holds(second, offset)));
    assert!(!(holds(first, offset) | holds(second, offset)) | holds(left, offset));
}

fn restore_record_coordinates_rise_inside_the_batch() {
    let left = any_range();
    let (offset, other): (i64, i64) = any();
    let after = restore_record_coordinates(left, offset);
    assert_eq!(after.is_some(), holds(left, offset));
    assert!(after.is_none_or(|after| holds(after, other) == (holds(left, other) & (other > offset))));
}

fn restore_batch_past_offset_bound_skips_exactly_the_batches_with_nothing_to_keep() {
    let batch = any_range();
    let last_kept = any();
    let offset = any();
    assume(holds(batch, offset));
    let selected =
        |offset| restore_record_selected(SelectionFacts { offset, last_kept, matched: false }, 0, |_| any_range());
    match restore_batch_past_offset_bound(batch, last_kept) {
        true => assert!(!selected(offset)),
        false => assert!(selected(batch.base)),
    }
}

fn any_selection() -> SelectionFacts {
    SelectionFacts { offset: any(), last_kept: any(), matched: any() }
}

fn is_beyond(facts: SelectionFacts) -> bool {
    facts.last_kept.is_some_and(|last| wide(facts.offset) - wide(last) >= 1)
}

fn restore_record_selected_keeps_no_excluded_record() {
    let facts = any_selection();
    let ranges = Table::any(|_| any_range());
    let other = any::<usize>();
    let passed = |end: usize| other >= end || other >= ranges.len || !holds(ranges.at(other), facts.offset);
    let selected = with_invariant(passed, || restore_record_selected(facts, ranges.len, |index| ranges.at(index)));
    assert!(!selected || (passed(ranges.len) & !facts.matched & !is_beyond(facts)));
    cover(selected & (ranges.len > 0));
}

fn restore_record_selected_keeps_every_other_record() {
    let facts = any_selection();
    let ranges = Table::any(|_| {
        let range = any_range();
        assume(!holds(range, facts.offset));
        range
    });
    let selected = restore_record_selected(facts, ranges.len, |index| ranges.at(index));
    assert_eq!(selected, !facts.matched & !is_beyond(facts));
}

fn restore_batch_filter_decision_drops_no_marker_and_no_selected_record() {
    let facts = FilterFacts { is_marker: any(), records: any(), selected: any() };
    let decision = restore_batch_filter_decision(facts);
    let left = match decision {
        Filtered::Unchanged => facts.records,
        Filtered::Rewritten => facts.selected,
        Filtered::Dropped => 0,
    };
    assert_eq!(left, if facts.is_marker { facts.records } else { facts.selected.min(facts.records) });
    // A batch keeps its bytes unless it loses a record, and none is written empty.
    assert_eq!(decision == Filtered::Unchanged, left == facts.records);
    assert!((decision != Filtered::Rewritten) | (left > 0));
}

fn any_shape() -> BatchShape {
    let ((base_offset, last_offset_delta, attributes), (producer_id, producer_epoch, base_sequence)) = any();
    BatchShape {
        base_offset,
        last_offset_delta,
        attributes,
        producer_id,
        producer_epoch,
        base_sequence,
        record_count: any(),
    }
}

fn restore_rewritten_batch_header_allows_only_fewer_records() {
    let old = any_shape();
    let selected = any::<u32>();
    let new = if any() { any_shape() } else { BatchShape { record_count: any(), ..old } };
    let span = |it: BatchShape| (wide(it.base_offset), wide(it.base_offset) + wide(it.last_offset_delta));
    let writer = |it: BatchShape| (it.producer_id, it.producer_epoch, it.base_sequence, it.attributes);
    let counted = (wide(new.record_count) == wide(selected)) & (1..=wide(old.record_count)).contains(&wide(selected));
    let allowed = restore_rewritten_batch_header(old, new, selected);
    assert_eq!(allowed, (span(new) == span(old)) & (writer(new) == writer(old)) & counted);
    cover(allowed);
}
