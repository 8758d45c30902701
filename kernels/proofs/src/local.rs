use sakia_harness::{Function, Table, any, assume, cover, proofs, with_invariant};
use sakia_kernels::local::*;
use sakia_kernels::retention::Aged;

proofs!(local_retention_prefix_keeps_the_longest_newest_run_within_both_limits);

fn local_retention_prefix_keeps_the_longest_newest_run_within_both_limits() {
    // `before.at(i)` is the size of the pieces before the i-th, so a run's size is a difference of two of them.
    let before = Function::any(|_| any::<u64>());
    let pieces = Table::any(|index| {
        assume(before.at(index) <= before.at(index + 1));
        Aged { newest_ms: any(), bytes: before.at(index + 1) - before.at(index) }
    });
    let (cutoff_ms, bytes_max, index): (i64, u64, usize) = any();
    let size_from = |first: usize| i128::from(before.at(pieces.len)) - i128::from(before.at(first));
    let young_from = |first: usize| index < first || index >= pieces.len || pieces.at(index).newest_ms >= cutoff_ms;
    let exact =
        |(first, room): (usize, u64)| size_from(first) + i128::from(room) == i128::from(bytes_max) && young_from(first);

    let first = with_invariant(exact, || local_retention_prefix(pieces.len, |at| pieces.at(at), cutoff_ms, bytes_max));
    assert!(first <= pieces.len && size_from(first) <= i128::from(bytes_max) && young_from(first));
    assert!(first == 0 || pieces.at(first - 1).newest_ms < cutoff_ms || size_from(first - 1) > i128::from(bytes_max));
    cover(0 < first && first < pieces.len);
}
