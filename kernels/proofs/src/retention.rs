use sakia_harness::{Function, Table, any, assume, cover, proofs, with_invariant};
use sakia_kernels::retention::*;

proofs!(
    remote_retention_prefix_is_the_longest_that_age_or_size_allows,
    retention_delete_target_deletes_exactly_what_was_found,
    diskless_retention_prefix_drops_exactly_the_extents_below_the_start,
);

fn remote_retention_prefix_is_the_longest_that_age_or_size_allows() {
    let before = Function::any(|_| any::<u128>());
    assume(before.at(0) == 0);
    let pieces = Table::any(|index| {
        let piece = Aged { newest_ms: any(), bytes: any() };
        assume(before.at(index).checked_add(piece.bytes.into()) == Some(before.at(index + 1)));
        piece
    });
    let (cutoff_ms, excess, other): (i64, u64, usize) = any();
    // The log is over its limit with the piece, and not under it once the piece and all before it are gone.
    let may_go = |index: usize| {
        let expired = pieces.at(index).newest_ms < cutoff_ms;
        expired | ((before.at(index) < excess.into()) & (before.at(index + 1) <= excess.into()))
    };
    let rightly = |(count, left): (usize, u64)| {
        count <= pieces.len
            && u128::from(left) == u128::from(excess).saturating_sub(before.at(count))
            && (other >= count || may_go(other))
    };

    let (count, left) =
        with_invariant(rightly, || remote_retention_prefix(pieces.len, |at| pieces.at(at), cutoff_ms, excess));
    assert!(rightly((count, left)));
    assert!(count == pieces.len || !may_go(count));
    cover(count > usize::MAX / 2);
}

fn retention_delete_target_deletes_exactly_what_was_found() {
    let facts = ExpiryFacts { log_start: any(), prefix_end: any(), cut: any(), kept_end: any() };
    let target = retention_delete_target(facts);
    assert!(target.is_none_or(|target| target > facts.log_start));

    let offset: i64 = any();
    let below = |bound: Option<i64>| bound.is_some_and(|bound| offset < bound);
    let expired = (below(facts.prefix_end) | below(facts.cut)) & (offset < facts.kept_end);
    assert_eq!(offset < target.unwrap_or(facts.log_start), (offset < facts.log_start) | expired);
}

fn diskless_retention_prefix_drops_exactly_the_extents_below_the_start() {
    let ends = Table::any(|_| any::<i64>());
    let log_start = any();
    let dropped = diskless_retention_prefix(ends.len, |index| ends.at(index), log_start);
    assert!(dropped <= ends.len);

    let other = any();
    assume(other < ends.len);
    // The ends rise. These are the two cases of it that the proof needs.
    assume(if other < dropped { ends.at(other) <= ends.at(dropped - 1) } else { ends.at(dropped) <= ends.at(other) });
    // So retention, and then reclaiming what the dropped extents held, takes no offset of the log.
    assert_eq!(other < dropped, ends.at(other) <= log_start);
}
