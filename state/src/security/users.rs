//! Users, each a name and a verifier for one or both SCRAM mechanisms.

use std::fmt;

use sakia_kernels::authz::{
    AlterationFacts, SCRAM_ITERATIONS_MAX, SCRAM_ITERATIONS_MIN, SCRAM_NAME_BYTES_MAX, SCRAM_SALT_BYTES_MAX,
    ScramAlteration, scram_alteration_decision,
};

use super::Security;
use crate::draft::{DONE, Decision};
use crate::proto::{Code, Refusal, UserChange, Verifier, security_fact};
use crate::{Draft, State};

pub(super) const USERS_MAX: usize = 100_000;

/// Whoever has the salt and a key can test guesses at the password.
impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Verifier");
        shown.field("mechanism", &self.mechanism()).field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

impl Security {
    pub(super) fn change_user(&mut self, change: &UserChange) {
        let mut verifiers = self.users.remove(&change.name).unwrap_or_default();
        let replaced = |mechanism| change.stored.iter().any(|new| new.mechanism == mechanism);
        verifiers.retain(|old| !change.deleted.contains(&old.mechanism) && !replaced(old.mechanism));
        verifiers.extend(change.stored.iter().cloned());
        verifiers.sort_by_key(|verifier| verifier.mechanism);
        if !verifiers.is_empty() {
            self.users.insert(change.name.clone(), verifiers);
        }
    }
}

impl State {
    /// A user's verifiers; none if there is no such user.
    pub fn verifiers(&self, name: &str) -> &[Verifier] {
        self.security.users.get(name).map_or(&[], Vec::as_slice)
    }

    /// By name.
    pub fn users(&self) -> impl Iterator<Item = (&str, &[Verifier])> {
        self.security.users.iter().map(|(name, verifiers)| (name.as_str(), verifiers.as_slice()))
    }
}

impl Draft {
    pub(super) fn create_user(&mut self, change: &UserChange) -> Decision {
        if self.state.verifiers(&change.name).is_empty() { self.change_user(change) } else { DONE }
    }

    /// All of a user's changes are made, or none.
    pub(super) fn change_user(&mut self, change: &UserChange) -> Decision {
        let present = self.state.verifiers(&change.name);
        let mixed = !change.stored.is_empty() && !change.deleted.is_empty();
        let stored = change.stored.iter().map(|verifier| (verifier.mechanism, Some(verifier)));
        let mut seen = Vec::new();
        for (mechanism, new) in change.deleted.iter().map(|mechanism| (*mechanism, None)).chain(stored) {
            accept(scram_alteration_decision(AlterationFacts {
                name_bytes: change.name.len(),
                mechanism,
                repeated: mixed || seen.contains(&mechanism),
                exists: present.iter().any(|verifier| verifier.mechanism == mechanism),
                deletes: new.is_none(),
                iterations: new.map_or(0, |new| new.iterations),
                salt_bytes: new.map_or(0, |new| new.salt.len()),
                key_bytes: new.map_or(0, |new| new.stored_key.len()),
            }))?;
            seen.push(mechanism);
        }
        if present.is_empty() && self.state.security.users.len() >= USERS_MAX {
            return Err(Refusal::new(Code::PolicyViolation, format!("a cluster has at most {USERS_MAX} users")).into());
        }
        if !change.deleted.is_empty() || !change.stored.iter().all(|new| present.contains(new)) {
            self.record_security(security_fact::Kind::UserChanged(change.clone()))?;
        }
        if self.state.verifiers(&change.name).is_empty() && !change.deleted.is_empty() {
            self.revoke_tokens(&change.name)?;
        }
        DONE
    }
}

fn accept(alteration: ScramAlteration) -> Result<(), Refusal> {
    let unacceptable = |rule: String| Refusal::new(Code::UnacceptableCredential, rule);
    Err(match alteration {
        ScramAlteration::Store | ScramAlteration::Delete => return Ok(()),
        ScramAlteration::BadName => unacceptable(format!("a user's name has 1 to {SCRAM_NAME_BYTES_MAX} bytes")),
        ScramAlteration::BadIterations => {
            unacceptable(format!("a credential has {SCRAM_ITERATIONS_MIN} to {SCRAM_ITERATIONS_MAX} iterations"))
        }
        ScramAlteration::BadSaltOrKey => unacceptable(format!(
            "a salt has 1 to {SCRAM_SALT_BYTES_MAX} bytes, and a salted password as many as its mechanism's digest"
        )),
        ScramAlteration::UnknownMechanism => {
            Refusal::new(Code::UnsupportedSaslMechanism, "the mechanisms are SCRAM-SHA-256 and SCRAM-SHA-512")
        }
        ScramAlteration::Repeated => Refusal::new(
            Code::DuplicateResource,
            "a request may either store or delete a user's credentials, each of them once",
        ),
        ScramAlteration::NotFound => Refusal::new(Code::ResourceNotFound, "the user has no such credential"),
    })
}
