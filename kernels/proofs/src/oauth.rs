use sakia_harness::{any, any_of, assume, proofs, wide};
use sakia_kernels::oauth::*;

proofs!(
    oauth_session_admission_holds_exactly_from_the_skewed_start_to_the_expiry,
    jwks_cache_admission_uses_exactly_the_keys_that_are_young_or_just_fetched,
    jwks_cache_admission_fetches_once_and_never_takes_back_an_aged_key,
);

const FETCHES: [KeyFetch; 3] = [KeyFetch::NotTried, KeyFetch::Failed, KeyFetch::Succeeded];

fn any_keys() -> JwksFacts {
    JwksFacts { age_ms: any(), age_max_ms: any(), has_key: any(), fetch: any_of(&FETCHES) }
}

fn oauth_session_admission_holds_exactly_from_the_skewed_start_to_the_expiry() {
    let (now_ms, start_ms, expiry_ms): (i64, Option<i64>, Option<i64>) = any();
    let has_begun = start_ms.is_none_or(|start_ms| wide(start_ms) - wide(now_ms) <= 30_000);
    let ahead_ms = expiry_ms.map(|expiry_ms| wide(expiry_ms) - wide(now_ms));
    match oauth_session_admission(ClaimFacts { now_ms, start_ms, expiry_ms }) {
        OauthSession::HoldsFor { left_ms } => assert!(has_begun & (left_ms > 0) & (ahead_ms == Some(wide(left_ms)))),
        OauthSession::NotYetValid => assert!(!has_begun),
        OauthSession::NoExpiry => assert!(has_begun & ahead_ms.is_none()),
        OauthSession::Expired => assert!(has_begun & ahead_ms.is_some_and(|ahead_ms| ahead_ms <= 0)),
    }
}

fn jwks_cache_admission_uses_exactly_the_keys_that_are_young_or_just_fetched() {
    let facts = any_keys();
    let left_ms = facts.age_ms.map_or(0, |age_ms| wide(facts.age_max_ms) - wide(age_ms));
    let may_judge = (facts.fetch == KeyFetch::Succeeded) | (facts.has_key & (left_ms >= 1));
    assert_eq!(jwks_cache_admission(facts) == JwksAdmission::Judge, may_judge);
}

fn jwks_cache_admission_fetches_once_and_never_takes_back_an_aged_key() {
    let facts = any_keys();
    let admission = jwks_cache_admission(facts);
    assert!((admission != JwksAdmission::Fetch) | (facts.fetch == KeyFetch::NotTried));
    assert!((admission != JwksAdmission::Undecided) | (facts.fetch == KeyFetch::Failed));

    let later_ms: u64 = any();
    assume(facts.age_ms.is_some_and(|age_ms| age_ms <= later_ms));
    let later = jwks_cache_admission(JwksFacts { age_ms: Some(later_ms), ..facts });
    assert!((later != JwksAdmission::Judge) | (admission == JwksAdmission::Judge));
}
