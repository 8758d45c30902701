//! Who a client is, and what it may do.
//!
//! | module | holds |
//! |---|---|
//! | `listener`, `subject` | a listener's name, TLS and kind of login; the name in a client's certificate |
//! | `session` | how far one connection is with logging in, and which requests that admits |
//! | `sasl` | the mechanisms, and the parsers of their messages |
//! | `jwt`, `jwks` | checking a bearer token, and keeping its issuer's keys |
//! | `authorize` | the questions that a handler asks of the ACLs |
//! | `freshness` | the bound on how old the ACLs that answer them may be |
//! | `refusals` | logging and counting failed logins and denials |
//!
//! No error or log line made here holds anything of a password, a proof or a token.

mod authorize;
mod freshness;
mod jwks;
mod jwt;
mod listener;
mod refusals;
pub(crate) mod sasl;
mod session;
mod subject;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use sakia_state::proto::{AclOperation as Operation, ResourceType};
use sakia_state::proto::{Actor, UserChange, command, security_command};
use sakia_wal::Node;
use tokio::sync::Semaphore;

pub(crate) use self::authorize::Resource;
use self::freshness::Freshness;
use self::jwks::Jwks;
pub use self::jwks::OauthConfig;
pub use self::listener::{Auth, Listener, certificate_remedy};
use self::refusals::Refusals;
pub use self::sasl::Mechanism;
pub use self::sasl::scram::{ScramClient, salted_password};
pub(crate) use self::session::Session;
use crate::Broker;

/// So many passwords are hashed at once, so that a flood of logins leaves the other cores to logged-in clients.
const HASHERS_MAX: usize = 2;

#[derive(Debug, Clone, Default)]
pub struct SecurityConfig {
    /// ACLs decide. Otherwise everyone may do everything.
    pub authorizes: bool,
    /// Names, without `User:`.
    pub superusers: Vec<String>,
    pub mechanisms: Vec<Mechanism>,
    /// How long a SASL login holds at most.
    pub reauth_interval: Option<Duration>,
    pub oauth: Option<OauthConfig>,
}

pub(crate) struct Security {
    pub refusals: Refusals,
    freshness: Arc<Freshness>,
    jwks: Option<Arc<Jwks>>,
    hashers: Semaphore,
}

impl Security {
    pub(crate) fn start(node: &Arc<Node>, config: &SecurityConfig) -> Security {
        let jwks = config.oauth.clone().map(|config| Arc::new(Jwks::new(config)));
        if let Some(jwks) = &jwks {
            node.spawn_until_stopped(Arc::clone(jwks).keep_fresh());
        }
        Security {
            refusals: Refusals::default(),
            freshness: Arc::default(),
            jwks,
            hashers: Semaphore::new(HASHERS_MAX),
        }
    }
}

impl Broker {
    /// Makes a user unless there is one of that name. Says whether the user now has this password.
    pub async fn ensure_user(&self, name: &str, password: &str) -> Result<bool, String> {
        let stored = sasl::scram::MECHANISMS.map(|it| sasl::scram::new_verifier(it, password, self.node.host()));
        let change = UserChange { name: name.into(), stored: stored.into(), deleted: Vec::new() };
        let create = command::Kind::from(security_command::Kind::CreateUser(change));
        let create = create.by(Actor::process("serve", &self.config.member));
        loop {
            // It is safe to repeat, and fails only while the cluster changes hands.
            if let Ok(outcome) = self.node.execute(create.clone()).await {
                outcome.into_result().map_err(|refusal| refusal.message)?;
                let state = self.node.state();
                return Ok(state.verifiers(name).iter().all(|verifier| sasl::scram::accepts(verifier, password)));
            }
            self.node.joined().await.map_err(|error| error.to_string())?;
        }
    }
}
