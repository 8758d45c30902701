//! The SASL mechanisms. PLAIN tests its password against the user's SCRAM verifier, so one user serves all three.

pub(super) mod messages;
pub(crate) mod scram;

use std::time::Duration;

use sakia_state::proto::{ScramMechanism, Verifier};
use tokio::time::timeout;

use self::scram::ScramServer;
use crate::Broker;

/// With a slow store, a login goes by the replica as it is.
const BARRIER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(ScramMechanism),
    OauthBearer,
}

impl Mechanism {
    pub const ALL: [Mechanism; 4] = [
        Mechanism::Plain,
        Mechanism::Scram(ScramMechanism::Sha256),
        Mechanism::Scram(ScramMechanism::Sha512),
        Mechanism::OauthBearer,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram(ScramMechanism::Sha512) => "SCRAM-SHA-512",
            Mechanism::Scram(_) => "SCRAM-SHA-256",
            Mechanism::OauthBearer => "OAUTHBEARER",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub user: String,
    pub valid_for: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Rejected {
    /// A fault of the message or the token, which the client may be told.
    Invalid(&'static str),
    /// With the user's name, if there is such a user.
    Credentials(Option<String>),
    /// Clients give up for good when a login fails, so one that cannot be judged now only loses its connection.
    Undecided(&'static str),
}

impl From<&'static str> for Rejected {
    fn from(reason: &'static str) -> Self {
        Rejected::Invalid(reason)
    }
}

/// Which message of the client comes next.
pub(super) enum Exchange {
    Opening,
    ScramProof(Box<ScramServer>, Candidate),
}

pub(super) enum Step {
    Challenge(Exchange, Vec<u8>),
    /// With the server's last message.
    Proved(Identity, Vec<u8>),
}

/// The user that a client says it is. One that does not exist goes through the same motions, against a decoy.
pub(super) struct Candidate {
    user: String,
    exists: bool,
    /// The state had passed a barrier, so a "no" is not stale (R6).
    fresh: bool,
}

impl Candidate {
    async fn find(broker: &Broker, user: String, mechanism: Option<ScramMechanism>) -> (Candidate, Verifier) {
        let fresh =
            matches!(timeout(BARRIER_PATIENCE, broker.security.freshness.renew(&broker.node)).await, Ok(Ok(())));
        let state = broker.node.state();
        let found = state.verifiers(&user).iter().find(|it| mechanism.is_none_or(|wanted| it.mechanism() == wanted));
        let decoy = scram::decoy(broker.node.bucket().cluster_id(), mechanism.unwrap_or(ScramMechanism::Sha256), &user);
        let verifier = found.cloned().unwrap_or(decoy);
        (Candidate { exists: found.is_some(), user, fresh }, verifier)
    }

    fn conclude(self, last_word: Option<Vec<u8>>) -> Result<Step, Rejected> {
        match last_word.filter(|_| self.exists) {
            Some(last_word) => Ok(Step::Proved(Identity { user: self.user, valid_for: None }, last_word)),
            None if self.fresh => Err(Rejected::Credentials(self.exists.then_some(self.user))),
            None => Err(Rejected::Undecided("the store is away, so the users may be out of date")),
        }
    }
}

impl Exchange {
    pub(super) async fn step(self, broker: &Broker, mechanism: Mechanism, message: &[u8]) -> Result<Step, Rejected> {
        match (self, mechanism) {
            (Exchange::ScramProof(server, candidate), _) => candidate.conclude(server.finish(message)?),
            (Exchange::Opening, Mechanism::Scram(mechanism)) => {
                let first = messages::client_first(message)?;
                let (candidate, verifier) = Candidate::find(broker, first.user.clone(), Some(mechanism)).await;
                let (server, challenge) = ScramServer::new(&first, verifier, broker.node.host().random_u128());
                Ok(Step::Challenge(Exchange::ScramProof(Box::new(server), candidate), challenge))
            }
            (Exchange::Opening, Mechanism::Plain) => {
                let (user, password) = messages::plain(message)?;
                let (candidate, verifier) = Candidate::find(broker, user.into(), None).await;
                let (_turn, password) = (broker.security.hashers.acquire().await, password.to_owned());
                let accepted = tokio::task::spawn_blocking(move || scram::accepts(&verifier, &password)).await;
                candidate.conclude(accepted.map_err(|_| Rejected::Undecided("the broker is stopping"))?.then(Vec::new))
            }
            (Exchange::Opening, Mechanism::OauthBearer) => {
                let (acting_as, token) = messages::bearer(message)?;
                let jwks = broker.security.jwks.as_ref().ok_or("this broker takes no tokens")?;
                let identity = jwks.check(token, broker.node.host()).await?;
                messages::same_user(acting_as.as_deref(), &identity.user)?;
                Ok(Step::Proved(identity, Vec::new()))
            }
        }
    }
}
