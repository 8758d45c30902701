//! Delegation tokens (KIP-48): how long one holds, and who may change that. All times are the cluster's (R14).

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deadlines {
    /// The token holds until this moment, unless it is renewed.
    pub expiry_ms: i64,
    /// No renewal goes past this one.
    pub max_ms: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct CreationFacts {
    pub now_ms: i64,
    /// As in the request: 0 or less asks for the longest.
    pub lifetime_ms: i64,
    pub lifetime_max_ms: u64,
    pub period_max_ms: u64,
}

/// A new token's deadlines, as Kafka's CreateDelegationToken sets them.
pub fn create_token_deadlines(facts: CreationFacts) -> Deadlines {
    let CreationFacts { now_ms, lifetime_ms, lifetime_max_ms, period_max_ms } = facts;
    let max_ms = after(now_ms, lifetime_ms, lifetime_max_ms);
    Deadlines { expiry_ms: renew_token_expiry(RenewalFacts { now_ms, period_ms: 0, period_max_ms, max_ms }), max_ms }
}

#[derive(Debug, Clone, Copy)]
pub struct RenewalFacts {
    pub now_ms: i64,
    /// As in the request: 0 or less asks for the longest.
    pub period_ms: i64,
    pub period_max_ms: u64,
    pub max_ms: i64,
}

/// A token's expiry after a renewal. As in Kafka it counts from now, so a short period brings the expiry forward.
pub fn renew_token_expiry(facts: RenewalFacts) -> i64 {
    after(facts.now_ms, facts.period_ms, facts.period_max_ms).min(facts.max_ms)
}

fn after(now_ms: i64, asked_ms: i64, longest_ms: u64) -> i64 {
    now_ms.saturating_add_unsigned(if asked_ms > 0 { longest_ms.min(asked_ms.unsigned_abs()) } else { longest_ms })
}

/// For how much longer a token opens a session, or `None` once it has expired.
pub fn token_session_admission(deadlines: Deadlines, now_ms: i64) -> Option<u64> {
    let end_ms = deadlines.expiry_ms.min(deadlines.max_ms);
    if now_ms < end_ms { Some(end_ms.abs_diff(now_ms)) } else { None }
}

#[derive(Debug, Clone, Copy)]
pub struct MutationFacts {
    /// The request is RenewDelegationToken. Otherwise it is ExpireDelegationToken.
    pub renews: bool,
    pub period_ms: i64,
    pub period_max_ms: u64,
    pub now_ms: i64,
    pub deadlines: Deadlines,
    pub is_owner: bool,
    pub is_renewer: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenMutation {
    ExpireAt(i64),
    Remove,
    AlreadyExpired,
    NotOwnerOrRenewer,
}

/// What a request to renew or to expire a token does. The two make their checks in Kafka's orders, which differ.
pub fn token_mutation_decision(facts: MutationFacts) -> TokenMutation {
    let MutationFacts { renews, period_ms, period_max_ms, now_ms, deadlines, is_owner, is_renewer } = facts;
    let has_expired = token_session_admission(deadlines, now_ms).is_none();
    let max_ms = deadlines.max_ms;
    if renews && has_expired {
        TokenMutation::AlreadyExpired
    } else if !is_owner && !is_renewer {
        TokenMutation::NotOwnerOrRenewer
    } else if renews {
        TokenMutation::ExpireAt(renew_token_expiry(RenewalFacts { now_ms, period_ms, period_max_ms, max_ms }))
    } else if period_ms < 0 {
        TokenMutation::Remove
    } else if has_expired {
        TokenMutation::AlreadyExpired
    } else {
        TokenMutation::ExpireAt(now_ms.saturating_add(period_ms).min(max_ms))
    }
}
