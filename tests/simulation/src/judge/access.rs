//! The users, tokens and ACLs that the journal has had at each true time, and what they allow by Kafka's rules.

use std::collections::BTreeMap;

use sakia_state::proto::{
    Acl, AclOperation, DelegationToken, PatternType, Permission, SecurityFact, TokenFact, fact, security_fact,
    token_fact,
};

use super::freezes::Change;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Rules {
    /// Each password has a salt of its own.
    pub salts: BTreeMap<String, Vec<u8>>,
    /// All are of topics, for any host.
    pub acls: Vec<Acl>,
    /// Those that have not ended. None is renewed.
    pub tokens: Vec<DelegationToken>,
}

impl Rules {
    fn apply(&mut self, fact: &fact::Kind) {
        match fact {
            fact::Kind::Security(SecurityFact { kind: Some(kind) }) => match kind {
                security_fact::Kind::AclsCreated(list) => self.acls.extend(list.acls.iter().cloned()),
                security_fact::Kind::AclsDeleted(list) => self.acls.retain(|acl| !list.acls.contains(acl)),
                security_fact::Kind::UserChanged(user) => match user.stored.first() {
                    Some(verifier) => drop(self.salts.insert(user.name.clone(), verifier.salt.clone())),
                    None => {
                        self.salts.remove(&user.name);
                        self.tokens.retain(|token| token.owner.strip_prefix("User:") != Some(&user.name));
                    }
                },
            },
            fact::Kind::Token(TokenFact { kind: Some(token_fact::Kind::Created(token)) }) => {
                self.tokens.push(token.clone())
            }
            fact::Kind::Token(TokenFact { kind: Some(token_fact::Kind::Ended(id)) }) => {
                self.tokens.retain(|it| it.id != *id)
            }
            _ => {}
        }
    }

    pub fn has_token(&self, id: &str) -> bool {
        self.tokens.iter().any(|token| token.id == id)
    }

    pub fn allow(&self, user: &str, operation: AclOperation, topic: &str) -> bool {
        let has = |permission, operations: &[AclOperation]| {
            self.acls.iter().any(|acl| {
                let name = acl.resource_name.as_str();
                acl.principal.strip_prefix("User:") == Some(user)
                    && acl.permission() == permission
                    && (acl.operation() == AclOperation::All || operations.contains(&acl.operation()))
                    && match acl.pattern_type() {
                        PatternType::Prefixed => topic.starts_with(name),
                        _ => name == "*" || name == topic,
                    }
            })
        };
        let implying = [operation, AclOperation::Read, AclOperation::Write];
        let implying = &implying[..if operation == AclOperation::Describe { 3 } else { 1 }];
        has(Permission::Allow, implying) && !has(Permission::Deny, &[operation])
    }
}

/// Each with the time at which its entry reached the store.
pub(crate) struct Access(Vec<(i64, Rules)>);

impl Default for Access {
    fn default() -> Self {
        Access(vec![(i64::MIN, Rules::default())])
    }
}

impl Access {
    pub fn newest(&self) -> &Rules {
        &self.0[self.0.len() - 1].1
    }

    /// Whether something was true at some time from `since_ms` until now.
    pub fn has_held(&self, since_ms: i64, holds: impl Fn(&Rules) -> bool) -> bool {
        let first = self.0.partition_point(|(time_ms, _)| *time_ms < since_ms) - 1;
        self.0[first..].iter().any(|(_, rules)| holds(rules))
    }

    pub(super) fn follow(&mut self, change: Change<'_>, now_ms: i64) {
        for fact in change.facts() {
            let mut rules = self.newest().clone();
            rules.apply(fact);
            rules.tokens.retain(|token| token.expiry_ms > change.after.time_ms());
            if rules != *self.newest() {
                self.0.push((now_ms, rules));
            }
        }
    }
}
