use sakia_harness::{any, any_of, cover, proofs};
use sakia_kernels::opa::PolicyResult::*;
use sakia_kernels::opa::*;

proofs!(
    opa_error_decision_decides_exactly_on_a_boolean_in_a_good_reply,
    opa_cache_admission_uses_an_answer_exactly_within_its_life_and_renews_it_once
);

fn opa_error_decision_decides_exactly_on_a_boolean_in_a_good_reply() {
    let status: u16 = any();
    let result = any_of(&[True, False, Undefined, Other]);
    let decision = opa_error_decision(ReplyFacts { status, result });

    let failed = (status != 200) | (result == Undefined) | (result == Other);
    assert_eq!(decision == ReplyDecision::Error, failed);
    assert_eq!(decision == ReplyDecision::Allow, !failed & (result != False));
    cover(decision == ReplyDecision::Deny);
}

fn opa_cache_admission_uses_an_answer_exactly_within_its_life_and_renews_it_once() {
    let (age_ms, lifetime_ms, renewing): (u64, u64, bool) = any();
    let admission = opa_cache_admission(AnswerFacts { age_ms, lifetime_ms, renewing });

    let (age, lifetime) = (i128::from(age_ms), i128::from(lifetime_ms));
    let alive = age < lifetime;
    assert_eq!(admission != CacheAdmission::Expired, alive);
    assert_eq!(admission == CacheAdmission::UseAndRenew, alive & !renewing & (age + age >= lifetime));
    cover(admission == CacheAdmission::UseAndRenew);
}
