use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::delegation_token::*;

proofs!(
    create_token_deadlines_are_the_latest_that_the_request_and_the_limits_allow,
    renew_token_expiry_is_the_latest_within_the_period_and_the_maximum_life,
    token_session_admission_holds_exactly_until_the_first_deadline,
    token_mutation_decision_obeys_exactly_the_owner_and_the_renewers,
    token_mutation_decision_revives_no_token_and_passes_no_maximum_life,
);

fn any_deadlines() -> Deadlines {
    Deadlines { expiry_ms: any(), max_ms: any() }
}

fn any_mutation() -> MutationFacts {
    let ((renews, is_owner, is_renewer), (period_ms, period_max_ms, now_ms)) = any();
    MutationFacts { renews, period_ms, period_max_ms, now_ms, deadlines: any_deadlines(), is_owner, is_renewer }
}

/// Whether a moment is within what was asked for, if anything was, and within the limit.
fn is_within(moment_ms: i64, now_ms: i64, asked_ms: i64, longest_ms: u64) -> bool {
    let ahead_ms = wide(moment_ms) - wide(now_ms);
    (ahead_ms <= wide(longest_ms)) & ((asked_ms <= 0) | (ahead_ms <= wide(asked_ms)))
}

fn create_token_deadlines_are_the_latest_that_the_request_and_the_limits_allow() {
    let ((now_ms, lifetime_ms, moment_ms), (lifetime_max_ms, period_max_ms)) = any();
    let made = create_token_deadlines(CreationFacts { now_ms, lifetime_ms, lifetime_max_ms, period_max_ms });
    let is_in_life = is_within(moment_ms, now_ms, lifetime_ms, lifetime_max_ms);
    assert_eq!(moment_ms <= made.max_ms, is_in_life);
    assert_eq!(moment_ms <= made.expiry_ms, is_in_life & is_within(moment_ms, now_ms, 0, period_max_ms));
}

fn renew_token_expiry_is_the_latest_within_the_period_and_the_maximum_life() {
    let ((now_ms, period_ms, moment_ms), (period_max_ms, max_ms)) = any();
    let expiry_ms = renew_token_expiry(RenewalFacts { now_ms, period_ms, period_max_ms, max_ms });
    assert_eq!(moment_ms <= expiry_ms, (moment_ms <= max_ms) & is_within(moment_ms, now_ms, period_ms, period_max_ms));
}

fn token_session_admission_holds_exactly_until_the_first_deadline() {
    let deadlines = any_deadlines();
    let (now_ms, moment_ms): (i64, i64) = any();
    assume(now_ms <= moment_ms);
    let left_ms = token_session_admission(deadlines, now_ms);
    let is_covered = wide(moment_ms) - wide(now_ms) < wide(left_ms.unwrap_or(0));
    assert_eq!(is_covered, (moment_ms < deadlines.expiry_ms) & (moment_ms < deadlines.max_ms));
    assert!(left_ms != Some(0));
}

fn token_mutation_decision_obeys_exactly_the_owner_and_the_renewers() {
    let facts = any_mutation();
    let MutationFacts { renews, period_ms, period_max_ms, now_ms, deadlines, .. } = facts;
    let may = facts.is_owner | facts.is_renewer;
    let is_live = (now_ms < deadlines.expiry_ms) & (now_ms < deadlines.max_ms);
    let ends_now = !renews & (period_ms < 0);
    match token_mutation_decision(facts) {
        TokenMutation::Remove => assert!(may & ends_now),
        TokenMutation::NotOwnerOrRenewer => assert!(!may & (is_live | !renews)),
        TokenMutation::AlreadyExpired => assert!(!is_live & !ends_now & (may | renews)),
        TokenMutation::ExpireAt(expiry_ms) => {
            assert!(may & is_live & !ends_now);
            let moment_ms: i64 = any();
            let is_renewed = renews & is_within(moment_ms, now_ms, period_ms, period_max_ms);
            let is_spared = !renews & (wide(moment_ms) - wide(now_ms) <= wide(period_ms));
            assert_eq!(moment_ms <= expiry_ms, (moment_ms <= deadlines.max_ms) & (is_renewed | is_spared));
        }
    }
}

/// The maximum never changes, so this holds after any number of requests.
fn token_mutation_decision_revives_no_token_and_passes_no_maximum_life() {
    let facts = any_mutation();
    let TokenMutation::ExpireAt(expiry_ms) = token_mutation_decision(facts) else { return };
    assert!(token_session_admission(facts.deadlines, facts.now_ms).is_some());
    assert!((facts.now_ms..=facts.deadlines.max_ms).contains(&expiry_ms));
    cover(expiry_ms > facts.deadlines.expiry_ms);
}
