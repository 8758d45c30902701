use sakia_harness::{Table, any, assume, cover, proofs, with_invariant};
use sakia_kernels::index::*;

use crate::{any_range, count};

proofs!(
    offset_index_lookup_skips_exactly_the_blocks_before_the_read,
    time_index_lookup_skips_only_trimmed_or_earlier_blocks
);

fn offset_index_lookup_skips_exactly_the_blocks_before_the_read() {
    let ends = Table::any(|_| any::<i64>());
    let wanted = any_range();
    let found = offset_index_lookup(ends.len, |index| ends.at(index), wanted);
    assert!(found.is_none_or(|index| index < ends.len));

    let first = found.unwrap_or(ends.len);
    let other = any();
    assume(other < ends.len);
    // The ends rise. These are the two cases of it that the proof needs.
    assume(if other < first { ends.at(other) <= ends.at(first - 1) } else { ends.at(first) <= ends.at(other) });
    assert_eq!(other >= first, (count(wanted) >= 1) & (ends.at(other) > wanted.base));
}

fn time_index_lookup_skips_only_trimmed_or_earlier_blocks() {
    let (from_offset, target): (i64, i64) = any();
    // The ends rise, so the blocks that reach past `from_offset` are those from some index on.
    let (first_kept, other): (usize, usize) = any();
    let blocks = Table::any(|index| {
        let (end, timestamp): (i64, i64) = any();
        assume((end > from_offset) == (index >= first_kept));
        (end, timestamp)
    });
    let matches = |index: usize| index < blocks.len && (index >= first_kept) & (blocks.at(index).1 >= target);
    let skipped_rightly = |end: usize| other >= end || !matches(other);

    let end_at = |index| blocks.at(index).0;
    let timestamp_at = |index| blocks.at(index).1;
    let found =
        with_invariant(skipped_rightly, || time_index_lookup(blocks.len, end_at, timestamp_at, from_offset, target));
    assert!(found.is_none_or(matches));
    assert!(skipped_rightly(found.unwrap_or(blocks.len)));
    cover(found.is_some_and(|index| index > first_kept));
}
