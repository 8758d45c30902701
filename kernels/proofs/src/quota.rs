use sakia_harness::{any, any_of, cover, proofs};
use sakia_kernels::quota::*;

proofs!(user_client_quota_precedence_picks_the_quota_that_none_outranks);

/// 0 is the strongest, and 8 is the entity with neither part, which is no level.
fn rank(level: QuotaLevel) -> u32 {
    3 * level.user as u32 + level.client_id as u32
}

fn user_client_quota_precedence_picks_the_quota_that_none_outranks() {
    let set: u32 = any();
    let is_set = |level| (set >> rank(level)) & 1 == 1;
    let fits = [Fit::Named, Fit::Default, Fit::Absent];
    let other = QuotaLevel { user: any_of(&fits), client_id: any_of(&fits) };
    match user_client_quota_precedence(is_set) {
        Some(chosen) => {
            assert!(is_set(chosen) & (rank(chosen) < 8));
            assert!(!is_set(other) | (rank(chosen) <= rank(other)));
            cover(rank(chosen) == 7);
        }
        None => assert!(set & 0xff == 0),
    }
}
