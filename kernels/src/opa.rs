//! What an Open Policy Agent has answered, and for how long that counts.

/// The `result` in a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PolicyResult {
    True,
    False,
    /// There is none: the rule does not exist, or has no value for this input.
    Undefined,
    /// Any other value, or a body that is not JSON.
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct ReplyFacts {
    /// The HTTP status.
    pub status: u16,
    pub result: PolicyResult,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyDecision {
    Allow,
    Deny,
    /// The client is told nothing, since it would take a denial as final.
    Error,
}

/// What a reply means. Anything but a boolean in a reply of 200 is an error, and an error neither allows nor denies.
pub fn opa_error_decision(facts: ReplyFacts) -> ReplyDecision {
    match (facts.status, facts.result) {
        (200, PolicyResult::True) => ReplyDecision::Allow,
        (200, PolicyResult::False) => ReplyDecision::Deny,
        _ => ReplyDecision::Error,
    }
}

#[derive(Debug, Clone, Copy)]
pub struct AnswerFacts {
    /// Since the question was sent, and not since the answer came: the policy may have changed in between.
    pub age_ms: u64,
    pub lifetime_ms: u64,
    /// It is being asked again already.
    pub renewing: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheAdmission {
    Use,
    /// Use it, and ask again in the background.
    UseAndRenew,
    Expired,
}

/// Whether a remembered answer may be used. One in the second half of its life is also renewed, so that steady traffic
/// never waits.
pub fn opa_cache_admission(facts: AnswerFacts) -> CacheAdmission {
    match facts.lifetime_ms.checked_sub(facts.age_ms) {
        None | Some(0) => CacheAdmission::Expired,
        Some(left_ms) if left_ms <= facts.age_ms && !facts.renewing => CacheAdmission::UseAndRenew,
        Some(_) => CacheAdmission::Use,
    }
}
