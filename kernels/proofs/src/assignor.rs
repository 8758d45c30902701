use sakia_harness::{any, assume, cover, proofs};
use sakia_kernels::assignor::*;

proofs!(
    uniform_assignor_serves_every_rank_from_zero,
    uniform_assignor_ends_at_the_whole,
    uniform_assignor_runs_abut,
    uniform_assignor_shares_differ_by_at_most_one
);

fn uniform_assignor_serves_every_rank_from_zero() {
    let facts = QuotaFacts { partitions: any(), members: any(), rank: any() };
    let quota = uniform_assignor(facts);
    assert_eq!(quota.is_some(), (0..facts.members).contains(&facts.rank));
    assert!(quota.is_none_or(|quota| (facts.rank > 0) | (quota.first == 0)));
}

fn uniform_assignor_ends_at_the_whole() {
    let (partitions, rank): (u32, u32) = any();
    assume(rank < u32::MAX);
    let last = uniform_assignor(QuotaFacts { partitions, members: rank + 1, rank });
    assert!(last.is_some_and(|last| partitions.wrapping_sub(last.first) == last.count));
}

/// With the proofs above, each partition is in exactly one run.
fn uniform_assignor_runs_abut() {
    let facts = QuotaFacts { partitions: any(), members: any(), rank: any() };
    if let Some(quota) = uniform_assignor(facts)
        && let Some(next) = uniform_assignor(QuotaFacts { rank: facts.rank + 1, ..facts })
    {
        assert_eq!(next.first.wrapping_sub(quota.first), quota.count);
    }
}

fn uniform_assignor_shares_differ_by_at_most_one() {
    let (partitions, members) = any();
    let (earlier, later): (u32, u32) = any();
    assume(earlier <= later);
    let [earlier, later] = [earlier, later].map(|rank| uniform_assignor(QuotaFacts { partitions, members, rank }));
    if let (Some(earlier), Some(later)) = (earlier, later) {
        assert!(matches!(earlier.count.checked_sub(later.count), Some(0 | 1)));
        cover(earlier.count != later.count);
    }
}
