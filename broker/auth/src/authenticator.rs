//! The server's side of each SASL mechanism.

use std::sync::Arc;
use std::time::Duration;

use sakia_state::proto::{ScramMechanism, Verifier};
use sakia_state::security::USER_PREFIX;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::jwks::Jwks;
use crate::sasl::decoy::Decoys;
use crate::sasl::scram::{self, ScramServer};
use crate::sasl::{Identity, Rejected, messages};
use crate::{Cluster, Mechanism, Refusals, SecurityConfig, delegation};

/// With a slow store, the challenge goes by the replica as it is.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(2);
/// So many passwords are hashed at once, so that a flood of logins leaves the other cores to logged-in clients.
const HASHERS_MAX: usize = 2;

/// What the logins of one broker have in common.
pub struct Authenticator {
    pub refusals: Refusals,
    pub(crate) config: SecurityConfig,
    pub(crate) cluster: Arc<dyn Cluster>,
    jwks: Option<Jwks>,
    hashers: Semaphore,
    decoys: Decoys,
}

/// Which message of the client comes next.
pub(crate) enum Exchange {
    Opening,
    ScramProof(Box<ScramServer>, Candidate),
    /// With the id of a delegation token.
    TokenProof(Box<ScramServer>, String),
}

pub(crate) enum Step {
    Challenge(Exchange, Vec<u8>),
    /// With the server's last message.
    Proved(Identity, Vec<u8>),
    /// The same for the owner of a delegation token, with the token's id.
    Delegated(Identity, Vec<u8>, String),
}

/// The user that a client says it is. One that does not exist goes through the same motions, against a decoy.
pub(crate) struct Candidate {
    user: String,
    /// `None` if there is no such user.
    verifier: Option<Verifier>,
    /// The state had passed a barrier, so a "no" is not stale (R6).
    fresh: bool,
}

impl Candidate {
    async fn find(among: &Authenticator, user: String, mechanism: Option<ScramMechanism>) -> (Candidate, Verifier) {
        let Authenticator { cluster, decoys, .. } = among;
        let fresh = timeout(BARRIER_TIMEOUT, cluster.catch_up()).await == Ok(true);
        let state = cluster.state();
        let found = state.verifiers(&user).iter().find(|it| mechanism.is_none_or(|wanted| it.mechanism() == wanted));
        // It is made for a real user too, so that both take as long.
        let decoy = decoys.verifier(&state, &user, mechanism);
        let verifier = found.cloned().unwrap_or(decoy);
        (Candidate { verifier: found.cloned(), user, fresh }, verifier)
    }

    /// A connection outlives its password, so a replica that trails must not let an old one in.
    async fn conclude(self, is_proved: bool, cluster: &dyn Cluster) -> Result<Identity, Rejected> {
        let Candidate { user, verifier, fresh } = self;
        match &verifier {
            Some(proved)
                if is_proved
                    && (fresh || (cluster.catch_up().await && cluster.state().verifiers(&user).contains(proved))) =>
            {
                Ok(Identity { user, valid_for: None })
            }
            _ if fresh => Err(Rejected::Credentials(verifier.map(|_| user))),
            _ => Err(Rejected::Undecided("the store is away, so the users may be out of date")),
        }
    }
}

impl Authenticator {
    /// Run [`Authenticator::keep_keys_fresh`] next, or a key that the issuer withdraws stays valid.
    pub fn new(config: &SecurityConfig, cluster: Arc<dyn Cluster>) -> Self {
        Authenticator {
            refusals: Refusals::default(),
            config: config.clone(),
            cluster,
            jwks: config.oauth.clone().map(Jwks::new),
            hashers: Semaphore::new(HASHERS_MAX),
            decoys: Decoys::new(config.decoy_key.clone()),
        }
    }

    /// Fetches the keys of the token issuer at intervals, for ever. With no issuer it returns at once.
    pub async fn keep_keys_fresh(&self) {
        if let Some(jwks) = &self.jwks {
            jwks.keep_fresh().await;
        }
    }

    /// Makes sure that the users and ACLs are recent, if they matter. False if the store is away.
    pub async fn has_recent_acls(&self) -> bool {
        !self.config.authorizes || self.cluster.ensure_recent().await
    }

    pub(crate) async fn check_password(&self, user: &str, password: &str) -> Result<Identity, Rejected> {
        let (candidate, verifier) = Candidate::find(self, user.into(), None).await;
        let password = password.to_owned();
        let is_proved = self.hash(move || scram::accepts(&verifier, &password)).await?;
        candidate.conclude(is_proved, &*self.cluster).await
    }

    pub(crate) async fn check_token(&self, token: &str) -> Result<Identity, Rejected> {
        self.jwks.as_ref().ok_or("this broker takes no tokens")?.check(token, &*self.cluster).await
    }

    /// Whom a delegation token logs in, and for how long unless it is renewed. `None` once it has ended.
    pub(crate) fn token_owner(&self, id: &str) -> Option<Identity> {
        let state = self.cluster.state();
        let token = state.token(id)?;
        let left = Duration::from_millis(token.left_ms(self.cluster.now().cluster_ms)?);
        Some(Identity { user: token.owner.strip_prefix(USER_PREFIX)?.into(), valid_for: Some(left) })
    }

    /// An id cannot be guessed, so an unknown one needs no decoy.
    async fn token_verifier(&self, id: &str, mechanism: ScramMechanism) -> Result<Verifier, Rejected> {
        let config = self.config.delegation.as_ref().ok_or("this broker has no secret for delegation tokens")?;
        let cluster = &*self.cluster;
        let fresh = timeout(BARRIER_TIMEOUT, cluster.catch_up()).await == Ok(true);
        let hmac = match cluster.state().token(id).filter(|token| token.left_ms(cluster.now().cluster_ms).is_some()) {
            Some(token) => config.hmac_of(cluster.id(), token).ok_or(delegation::OTHER_SECRET)?,
            None if fresh => return Err("the delegation token is unknown, or has expired".into()),
            None => return Err(Rejected::Undecided("the store is away, so the tokens may be out of date")),
        };
        let random = cluster.random_u128();
        self.hash(move || scram::new_verifier(mechanism, &delegation::password(&hmac), random)).await
    }

    async fn hash<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Rejected> {
        let _turn = self.hashers.acquire().await;
        let (sender, receiver) = oneshot::channel();
        self.cluster.spawn_blocking(Box::new(move || drop(sender.send(work()))));
        receiver.await.map_err(|_| Rejected::Undecided("the broker is stopping"))
    }

    pub(crate) async fn step(
        &self,
        exchange: Exchange,
        mechanism: Mechanism,
        message: &[u8],
    ) -> Result<Step, Rejected> {
        let cluster = &*self.cluster;
        match (exchange, mechanism) {
            (Exchange::ScramProof(server, candidate), _) => {
                let last_message = server.finish(message)?;
                let identity = candidate.conclude(last_message.is_some(), cluster).await?;
                Ok(Step::Proved(identity, last_message.unwrap_or_default()))
            }
            (Exchange::TokenProof(server, id), _) => {
                let last_message = server.finish(message)?.ok_or("the delegation token's HMAC is wrong")?;
                let owner = self.token_owner(&id).ok_or(Rejected::Undecided("the token ended during the login"))?;
                Ok(Step::Delegated(owner, last_message, id))
            }
            (Exchange::Opening, Mechanism::Scram(mechanism)) => {
                let first = messages::client_first(message)?;
                if first.is_token {
                    let verifier = self.token_verifier(&first.user, mechanism).await?;
                    let (server, challenge) = ScramServer::new(&first, verifier, cluster.random_u128());
                    return Ok(Step::Challenge(Exchange::TokenProof(Box::new(server), first.user), challenge));
                }
                let (candidate, verifier) = Candidate::find(self, first.user.clone(), Some(mechanism)).await;
                let (server, challenge) = ScramServer::new(&first, verifier, cluster.random_u128());
                Ok(Step::Challenge(Exchange::ScramProof(Box::new(server), candidate), challenge))
            }
            (Exchange::Opening, Mechanism::Plain) => {
                let (user, password) = messages::plain(message)?;
                Ok(Step::Proved(self.check_password(user, password).await?, Vec::new()))
            }
            (Exchange::Opening, Mechanism::OauthBearer) => {
                let (acting_as, token) = messages::bearer(message)?;
                let identity = self.check_token(token).await?;
                messages::same_user(acting_as.as_deref(), &identity.user)?;
                Ok(Step::Proved(identity, Vec::new()))
            }
        }
    }
}
