use sakia_harness::{Table, any, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::stamp::*;

proofs!(
    stamp_ranges_valid_only_if_offsets_and_stamps_rise_together,
    stamp_ranges_valid_for_every_history_of_a_log,
    covering_stamp_range_index_finds_the_one_range_that_holds_the_offset,
);

fn any_stamp_range() -> StampRange {
    StampRange { end: any(), slot: any() }
}

/// Whether one log can have had these two ends, in this order.
fn is_possible(earlier: StampRange, later: StampRange) -> bool {
    let offsets = wide(later.end) - wide(earlier.end);
    let entries = wide(later.slot) - wide(earlier.slot);
    (offsets >= 0) & (entries >= 0) & ((offsets == 0) | (entries >= 1))
}

fn stamp_ranges_valid_only_if_offsets_and_stamps_rise_together() {
    let ranges = Table::any(|_| any_stamp_range());
    let other: usize = any();
    assume((1..ranges.len).contains(&other));
    let rises = is_possible(ranges.at(other - 1), ranges.at(other));
    let checked = |end: usize| rises | (other >= end);
    let is_valid = with_invariant(checked, || stamp_ranges_valid(ranges.len, |index| ranges.at(index)));
    assert!(rises | !is_valid);
    cover(is_valid);
}

fn stamp_ranges_valid_for_every_history_of_a_log() {
    let ranges = Table::any(|_| any_stamp_range());
    let range_at = |index: usize| {
        assume(index == 0 || is_possible(ranges.at(index - 1), ranges.at(index)));
        ranges.at(index)
    };
    assert!(stamp_ranges_valid(ranges.len, range_at));
    cover(ranges.len > 1);
}

fn covering_stamp_range_index_finds_the_one_range_that_holds_the_offset() {
    let ranges = Table::any(|_| any_stamp_range());
    let offset = any();
    let found = covering_stamp_range_index(ranges.len, |index| ranges.at(index), offset);
    assert!(found.is_none_or(|index| index < ranges.len));

    let first_later = found.unwrap_or(ranges.len);
    let other = any();
    assume(other < ranges.len);
    // The ranges are valid. These are the cases of it that the proof needs.
    assume(found.is_none_or(|index| index == 0 || is_possible(ranges.at(index - 1), ranges.at(index))));
    let seen = ranges.at(other);
    assume(match other < first_later {
        true => is_possible(seen, ranges.at(first_later - 1)),
        false => is_possible(ranges.at(first_later), seen),
    });
    // The log has the offset after an entry exactly if that entry is not before the stamp.
    assert_eq!(offset < seen.end, found.is_some_and(|index| ranges.at(index).slot <= seen.slot));
    assert_eq!(offset < seen.end, other >= first_later);
    cover(found.is_some_and(|index| index > 1));
}
