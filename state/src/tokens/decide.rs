//! Creating, renewing and ending delegation tokens. A request's outcome is the token as it then is.

use sakia_kernels::delegation_token::{
    CreationFacts, Deadlines, MutationFacts, TokenMutation, create_token_deadlines, token_mutation_decision,
};

use crate::Draft;
use crate::draft::{DONE, Decide, Decision, Halt};
use crate::limits::Growth;
use crate::proto::token_fact::Kind;
use crate::proto::{
    ChangeToken, Code, CreateToken, DelegationToken, Refusal, TokenCommand, TokenExpiry, TokenFact, command, fact,
    outcome, token_command,
};
use crate::security::{PRINCIPAL_BYTES_MAX, USER_PREFIX};

const RENEWERS_MAX: usize = 32;
/// Of all the principals of one token.
const NAMES_BYTES_MAX: usize = 4096;
/// While there is room, a client that comes so much too late hears that its token has expired, not that it is unknown.
const EXPIRED_KEPT_MS: i64 = 3_600_000;

impl From<token_command::Kind> for command::Kind {
    fn from(kind: token_command::Kind) -> Self {
        Self::Token(TokenCommand { kind: Some(kind) })
    }
}

fn refuse(code: Code, reason: impl Into<String>) -> Decision {
    Err(Refusal::new(code, reason).into())
}

impl DelegationToken {
    /// Refuses one that would take too much of the state (R12).
    pub fn check(&self) -> Result<(), Refusal> {
        let lengths = || self.principals().map(str::len);
        if self.renewers.len() <= RENEWERS_MAX
            && lengths().all(|bytes| bytes <= PRINCIPAL_BYTES_MAX)
            && lengths().sum::<usize>() <= NAMES_BYTES_MAX
        {
            return Ok(());
        }
        let names = format!("its principals {PRINCIPAL_BYTES_MAX} bytes each and {NAMES_BYTES_MAX} together");
        Err(Refusal::new(Code::InvalidRequest, format!("a token has at most {RENEWERS_MAX} renewers, and {names}")))
    }
}

impl Draft {
    fn record_token(&mut self, kind: Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Token(TokenFact { kind: Some(kind) }))
    }

    fn create_token(&mut self, create: &CreateToken) -> Decision {
        let token = create.token.as_ref().ok_or_else(Refusal::unsupported)?;
        token.check()?;
        // Otherwise a request that raced with its user's deletion would leave a token behind.
        if create.needs_user && self.state.verifiers(token.requester.strip_prefix(USER_PREFIX).unwrap_or("")).is_empty()
        {
            return refuse(Code::DelegationTokenAuthorizationFailed, "the user has been deleted");
        }
        if self.state.token(&token.id).is_some() || self.state.tokens.by_digest.contains_key(&token.digest) {
            return refuse(Code::DuplicateResource, "there is a token with this id");
        }

        let now_ms = self.now.cluster_ms;
        let cap = self.caps().tokens;
        if cap.excess(&self.state.tokens.tally, 1) > 0 && self.state.tokens.expired_by(now_ms).next().is_some() {
            self.record_token(Kind::ForgottenThroughMs(now_ms))?;
        }
        if !cap.admits(&self.state.tokens.tally, token.holder(), 1, Growth::Newcomer) {
            return Err(cap.refusal(Code::PolicyViolation).into());
        }

        let CreateToken { lifetime_ms, lifetime_max_ms, period_max_ms, .. } = *create;
        let Deadlines { expiry_ms, max_ms } =
            create_token_deadlines(CreationFacts { now_ms, lifetime_ms, lifetime_max_ms, period_max_ms });
        let issued_ms = self.state.moment(now_ms).wall_ms;
        let token = DelegationToken { issued_ms, expiry_ms, max_ms, ..token.clone() };
        self.record_token(Kind::Created(token.clone()))?;
        Ok(outcome::Kind::Token(token))
    }

    fn change_token(&mut self, change: &ChangeToken) -> Decision {
        let Some(token) = self.state.tokens.by_digest.get(&change.digest).and_then(|id| self.state.token(id)).cloned()
        else {
            return refuse(Code::DelegationTokenNotFound, "no token has this HMAC");
        };
        let now_ms = self.now.cluster_ms;
        let expiry_ms = match token_mutation_decision(MutationFacts {
            renews: change.renews,
            period_ms: change.period_ms,
            period_max_ms: change.period_max_ms,
            now_ms,
            deadlines: token.deadlines(),
            is_owner: token.owner == change.principal,
            is_renewer: token.renewers.contains(&change.principal),
        }) {
            TokenMutation::AlreadyExpired => return refuse(Code::DelegationTokenExpired, "the token has expired"),
            TokenMutation::NotOwnerOrRenewer => {
                return refuse(Code::DelegationTokenOwnerMismatch, "the user is not the token's owner or a renewer");
            }
            TokenMutation::Remove => {
                self.record_token(Kind::Ended(token.id.clone()))?;
                now_ms
            }
            TokenMutation::ExpireAt(expiry_ms) if expiry_ms == token.expiry_ms => expiry_ms,
            TokenMutation::ExpireAt(expiry_ms) => {
                self.record_token(Kind::ExpirySet(TokenExpiry { id: token.id.clone(), expiry_ms }))?;
                expiry_ms
            }
        };
        Ok(outcome::Kind::Token(DelegationToken { expiry_ms, ..token }))
    }

    /// After a crash the cluster's time goes on from the last entry. So an expiry gets an entry, even one that forgets
    /// nothing, or the token would come back.
    fn sweep_tokens(&mut self) -> Decision {
        let tokens = &self.state.tokens;
        let through_ms = self.now.cluster_ms.saturating_sub(EXPIRED_KEPT_MS);
        let next = tokens.by_expiry.get_next(&(self.base().time_ms.saturating_add(1), String::new()));
        if next.is_some_and(|(expiry_ms, _)| *expiry_ms <= self.now.cluster_ms)
            || tokens.expired_by(through_ms).next().is_some()
        {
            self.record_token(Kind::ForgottenThroughMs(through_ms))?;
        }
        DONE
    }

    /// A user that is deleted must not get back in with a token that it owns, or that it made for another.
    pub(crate) fn revoke_tokens(&mut self, user: &str) -> Result<(), Halt> {
        let principal = format!("{USER_PREFIX}{user}");
        let has_tokens = self.state.tokens.of_principal(&principal).next().is_some();
        if has_tokens { self.record_token(Kind::Revoked(principal)) } else { Ok(()) }
    }
}

impl Decide for TokenCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |command| !matches!(command.kind, Some(token_command::Kind::Sweep(_)));

    fn decide(&self, draft: &mut Draft) -> Decision {
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            token_command::Kind::Create(create) => draft.create_token(create),
            token_command::Kind::Change(change) => draft.change_token(change),
            token_command::Kind::Sweep(_) => draft.sweep_tokens(),
        }
    }
}
