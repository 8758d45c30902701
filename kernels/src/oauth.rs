//! OAuth: for how long a bearer token opens a session, and when the issuer's keys that a broker holds may judge one.

/// The issuer's clock may be this far ahead of ours.
pub const OAUTH_SKEW_MS: i64 = 30_000;

/// In wall time.
#[derive(Debug, Clone, Copy)]
pub struct ClaimFacts {
    pub now_ms: i64,
    /// The token's `nbf`.
    pub start_ms: Option<i64>,
    /// Its `exp`.
    pub expiry_ms: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OauthSession {
    HoldsFor { left_ms: u64 },
    NotYetValid,
    NoExpiry,
    Expired,
}

/// Whether a token with a good signature opens a session. The skew applies to its start alone.
pub fn oauth_session_admission(facts: ClaimFacts) -> OauthSession {
    match (facts.start_ms, facts.expiry_ms) {
        (Some(start_ms), _) if start_ms > facts.now_ms.saturating_add(OAUTH_SKEW_MS) => OauthSession::NotYetValid,
        (_, None) => OauthSession::NoExpiry,
        (_, Some(expiry_ms)) if expiry_ms <= facts.now_ms => OauthSession::Expired,
        (_, Some(expiry_ms)) => OauthSession::HoldsFor { left_ms: expiry_ms.abs_diff(facts.now_ms) },
    }
}

/// The fetch of the issuer's keys that one login may wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyFetch {
    NotTried,
    Failed,
    Succeeded,
}

#[derive(Debug, Clone, Copy)]
pub struct JwksFacts {
    /// Since the fetch that brought the keys began, or `None` if there are none yet.
    pub age_ms: Option<u64>,
    pub age_max_ms: u64,
    /// One of the keys has signed the token, or the token names one of them.
    pub has_key: bool,
    pub fetch: KeyFetch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JwksAdmission {
    /// The keys decide, for the token or against it.
    Judge,
    Fetch,
    /// The login gets neither a yes nor a no.
    Undecided,
}

/// Whether the keys at hand may judge a token. Keys that were fetched for this very login always may.
pub fn jwks_cache_admission(facts: JwksFacts) -> JwksAdmission {
    let is_usable = facts.has_key && facts.age_ms.is_some_and(|age_ms| age_ms < facts.age_max_ms);
    match facts.fetch {
        KeyFetch::NotTried if !is_usable => JwksAdmission::Fetch,
        KeyFetch::Failed if !is_usable => JwksAdmission::Undecided,
        _ => JwksAdmission::Judge,
    }
}
