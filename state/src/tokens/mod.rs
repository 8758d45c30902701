//! Delegation tokens (KIP-48). The state knows a token's HMAC only by its digest.

mod decide;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use sakia_kernels::delegation_token::{Deadlines, token_session_admission};

use crate::audit::{change, details, step};
use crate::limits::{Caps, Holder, Tally, Usage};
use crate::proto::token_fact::Kind;
use crate::proto::{AuditEvent, DelegationToken, TokenFact, record};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, State, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tokens {
    by_id: OrdMap<String, Arc<DelegationToken>>,
    /// These three give ids.
    by_digest: OrdMap<Vec<u8>, String>,
    by_expiry: OrdSet<(i64, String)>,
    /// Under its owner and under its requester.
    by_principal: OrdSet<(String, String)>,
    tally: Tally,
}

impl DelegationToken {
    fn deadlines(&self) -> Deadlines {
        Deadlines { expiry_ms: self.expiry_ms, max_ms: self.max_ms }
    }

    /// For how long it still holds at a time of the cluster, or `None` if it has expired.
    pub fn left_ms(&self, cluster_ms: i64) -> Option<u64> {
        token_session_admission(self.deadlines(), cluster_ms)
    }

    /// Its owner, its requester and its renewers.
    pub fn principals(&self) -> impl Iterator<Item = &str> {
        [&self.owner, &self.requester].into_iter().chain(&self.renewers).map(String::as_str)
    }

    /// It counts for whoever asked for it, so nobody can use up another's share.
    fn holder(&self) -> Holder {
        Holder::user(&self.requester)
    }
}

impl Tokens {
    fn insert(&mut self, token: DelegationToken) {
        let id = &token.id;
        self.remove(id);
        self.by_digest.insert(token.digest.clone(), id.clone());
        self.by_expiry.insert((token.expiry_ms, id.clone()));
        self.by_principal.extend([&token.owner, &token.requester].map(|it| (it.clone(), id.clone())));
        self.tally.change(token.holder(), 0, 1);
        self.by_id.insert(id.clone(), Arc::new(token));
    }

    fn remove(&mut self, id: &str) -> Option<Arc<DelegationToken>> {
        let token = self.by_id.remove(id)?;
        self.by_digest.remove(&token.digest);
        self.by_expiry.remove(&(token.expiry_ms, id.into()));
        for principal in [&token.owner, &token.requester] {
            self.by_principal.remove(&(principal.clone(), id.into()));
        }
        self.tally.change(token.holder(), 1, 0);
        Some(token)
    }

    fn of_principal<'a>(&'a self, principal: &'a str) -> impl Iterator<Item = &'a String> {
        let from = self.by_principal.range((principal.to_owned(), String::new())..);
        from.take_while(move |(other, _)| other == principal).map(|(_, id)| id)
    }

    fn expired_by(&self, cluster_ms: i64) -> impl Iterator<Item = &String> {
        self.by_expiry.iter().take_while(move |(expiry_ms, _)| *expiry_ms <= cluster_ms).map(|(_, id)| id)
    }

    /// Expired tokens give way to any new one, so they do not count.
    pub(crate) fn usage(&self, caps: &Caps, now_ms: i64) -> Usage {
        let all = caps.tokens.usage(&self.tally);
        Usage { used: all.used - self.expired_by(now_ms).count(), ..all }
    }
}

impl State {
    /// It may have expired.
    pub fn token(&self, id: &str) -> Option<&DelegationToken> {
        self.tokens.by_id.get(id).map(Arc::as_ref)
    }

    /// By id, with those that have expired and are not forgotten yet.
    pub fn tokens(&self) -> impl Iterator<Item = &DelegationToken> + Send {
        self.tokens.by_id.values().map(Arc::as_ref)
    }
}

/// Each field is picked by name, so the digest does not come along. Times are wall time.
fn describe(fact: &TokenFact, before: &State) -> Option<Vec<AuditEvent>> {
    let wall_ms = |cluster_ms| before.moment(cluster_ms).wall_ms;
    Some(match fact.kind.as_ref()? {
        Kind::Created(token) => {
            let terms = details([
                ("owner", &token.owner),
                ("renewers", &token.renewers.join(";")),
                ("expiry_ms", &wall_ms(token.expiry_ms)),
                ("max_ms", &wall_ms(token.max_ms)),
            ]);
            change("token.create", &token.id, terms)
        }
        Kind::ExpirySet(set) => {
            let token = before.token(&set.id)?;
            let action = if set.expiry_ms > token.expiry_ms { "token.renew" } else { "token.shorten" };
            let moved = step(wall_ms(token.expiry_ms), wall_ms(set.expiry_ms));
            change(action, &set.id, details([("owner", &token.owner), ("expiry_ms", &moved)]))
        }
        Kind::Ended(id) => change("token.expire", id, details([("owner", &before.token(id)?.owner)])),
        Kind::Revoked(principal) => {
            change("token.revoke", principal, details([("tokens", &before.tokens.of_principal(principal).count())]))
        }
        Kind::ForgottenThroughMs(_) => return None,
    })
}

impl Apply for TokenFact {
    const AUDIT: Describe<Self> = Some(|fact, before, _| describe(fact, before).unwrap_or_default());

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let tokens = &mut state.tokens;
        let mut gone = Vec::new();
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::Created(token) => tokens.insert(token.clone()),
            Kind::ExpirySet(set) => {
                let token = tokens.remove(&set.id).ok_or_else(|| ApplyError::missing(&set.id))?;
                tokens.insert(DelegationToken { expiry_ms: set.expiry_ms, ..Arc::unwrap_or_clone(token) });
            }
            Kind::Ended(id) => gone.push(id.clone()),
            Kind::Revoked(principal) => gone.extend(tokens.of_principal(principal).cloned()),
            Kind::ForgottenThroughMs(cluster_ms) => gone.extend(tokens.expired_by(*cluster_ms).cloned()),
        }
        gone.iter().try_for_each(|id| tokens.remove(id).map(drop).ok_or_else(|| ApplyError::missing(id)))
    }
}

impl Subject for Tokens {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.tokens().map(|token| record::Kind::Token(TokenFact { kind: Some(Kind::Created(token.clone())) }))
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for TokenFact {
    /// A token's HMAC is bound to its cluster's id, and a copy has another.
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
