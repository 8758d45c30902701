//! One connection's login, from the handshake to its renewal (KIP-368).

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::authz::{AdmissionFacts, AuthAdmission, LoginPhase, RequestKind, request_auth_admission};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::security::USER_PREFIX;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::authenticator::{Exchange, Step};
use crate::refusals::count_login;
use crate::sasl::{Identity, Rejected};
use crate::{Auth, Authenticator, Listener, Mechanism, Principal, delegation};

pub const ANONYMOUS: &str = "User:ANONYMOUS";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Where a method gives a reason as its error, the connection must close.
pub struct Session {
    pub listener: Arc<Listener>,
    /// The client's address.
    pub host: String,
    authenticator: Arc<Authenticator>,
    /// A renewal must prove the same one.
    principal: OnceLock<String>,
    progress: Mutex<Progress>,
    /// Told of each login with a delegation token.
    delegated: Notify,
}

struct Progress {
    phase: LoginPhase,
    mechanism: Option<Mechanism>,
    exchange: Exchange,
    /// The exchange is of bare messages, as after version 0 of the handshake.
    bare: bool,
    /// When the connection was made, its renewal began, or its login succeeded.
    since: Instant,
    lifetime: Duration,
    /// The id of the delegation token, if the last login was with one.
    token: Option<String>,
}

/// The answer to a SASL message that was accepted.
pub struct Authenticated {
    pub message: Vec<u8>,
    /// For how long the login holds, if it is complete and does not hold for ever.
    pub lifetime: Option<Duration>,
}

impl Session {
    /// `certified` is the name in the client's certificate.
    pub fn new(
        authenticator: Arc<Authenticator>,
        listener: Arc<Listener>,
        host: String,
        certified: Option<String>,
    ) -> Session {
        let principal = OnceLock::new();
        let phase = match (listener.auth, certified) {
            (Auth::None, _) => LoginPhase::NotNeeded,
            (Auth::Sasl, _) => LoginPhase::AwaitingHandshake,
            (Auth::MutualTls, None) => LoginPhase::Failed,
            (Auth::MutualTls, Some(name)) => {
                principal.get_or_init(|| format!("{USER_PREFIX}{name}"));
                count_login(&listener, "TLS", "ok");
                LoginPhase::NotNeeded
            }
        };
        let exchange = Exchange::Opening;
        let since = Instant::now();
        let lifetime = Duration::ZERO;
        Session {
            listener,
            host,
            authenticator,
            principal,
            progress: Progress { phase, mechanism: None, exchange, bare: false, since, lifetime, token: None }.into(),
            delegated: Notify::new(),
        }
    }

    pub fn principal(&self) -> Principal<'_> {
        Principal { name: self.principal.get().map_or(ANONYMOUS, String::as_str), host: &self.host, inquiry: None }
    }

    pub fn is_anonymous(&self) -> bool {
        self.principal.get().is_none()
    }

    /// The principal's name without `User:`.
    pub fn user(&self) -> &str {
        &self.principal().name[USER_PREFIX.len()..]
    }

    /// The id of the one with which it logged in.
    pub fn delegation_token(&self) -> Option<String> {
        self.progress.lock().token.clone()
    }

    /// The login was with the password of one of the cluster's users.
    pub fn has_password(&self) -> bool {
        let progress = self.progress.lock();
        progress.token.is_none() && progress.mechanism.is_some_and(|it| it != Mechanism::OauthBearer)
    }

    pub fn phase(&self) -> LoginPhase {
        self.progress.lock().phase
    }

    /// While a login is awaited or under way: the time by which it must be complete.
    pub fn login_deadline(&self) -> Option<Instant> {
        let progress = self.progress.lock();
        matches!(progress.phase, LoginPhase::AwaitingHandshake | LoginPhase::Exchanging)
            .then(|| progress.since + LOGIN_TIMEOUT)
    }

    pub fn expects_bare_message(&self) -> bool {
        let progress = self.progress.lock();
        progress.bare && progress.phase == LoginPhase::Exchanging
    }

    fn admission(&self, request: RequestKind) -> AuthAdmission {
        let Progress { phase, since, lifetime, .. } = *self.progress.lock();
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        request_auth_admission(AdmissionFacts {
            phase,
            request,
            age_ms: millis(since.elapsed()),
            lifetime_ms: millis(lifetime),
        })
    }

    /// Whether a request that has just been read whole may be served.
    pub async fn admit(&self, request: RequestKind) -> Result<(), String> {
        match self.admission(request) {
            AuthAdmission::Close if self.phase() == LoginPhase::LoggedIn => {
                Err("the login has run out, and the client did not renew it".into())
            }
            AuthAdmission::Close => Err("it came where a SASL login was due".into()),
            _ if request == RequestKind::Other => Ok(self.confirm_user().await?),
            _ => Ok(()),
        }
    }

    /// Makes sure that the ACLs are recent, and that the user or the delegation token still exists. A request that has
    /// waited calls it again.
    pub async fn confirm_user(&self) -> Result<(), &'static str> {
        if !self.authenticator.has_recent_acls().await {
            return Err("the store is away, so the ACLs may be out of date");
        }
        if self.has_password() && self.authenticator.cluster.state().verifiers(self.user()).is_empty() {
            return Err("the user has been deleted");
        }
        self.confirm_token()
    }

    fn confirm_token(&self) -> Result<(), &'static str> {
        let progress = self.progress.lock();
        let Some(id) = &progress.token else { return Ok(()) };
        let cluster = &self.authenticator.cluster;
        if cluster.state().token(id).and_then(|token| token.left_ms(cluster.now().cluster_ms)).is_some() {
            return Ok(());
        }
        delegation::count("session_end");
        Err("the delegation token has ended")
    }

    /// Ends when the session's delegation token has, whether or not a request is being served. Without one, never.
    pub async fn token_ended(&self) -> &'static str {
        self.delegated.notified().await;
        loop {
            sleep(TOKEN_CHECK_INTERVAL).await;
            if let Err(reason) = self.confirm_token() {
                return reason;
            }
        }
    }

    /// SaslHandshake. After any failure but an illegal state, the connection closes.
    /// With `bare`, the messages that follow have no request header.
    pub fn choose_mechanism(&self, name: &str, bare: bool) -> Result<(), ResponseError> {
        // Only SaslAuthenticate can tell a client when to renew, so bare messages renew nothing.
        if self.admission(RequestKind::SaslHandshake) != AuthAdmission::Serve
            || (bare && self.phase() == LoginPhase::LoggedIn)
        {
            return Err(ResponseError::IllegalSaslState);
        }
        let chosen = self.authenticator.config.mechanisms.iter().copied().find(|it| it.name() == name);
        let mut progress = self.progress.lock();
        if chosen.is_none() || progress.mechanism.is_some_and(|first| Some(first) != chosen) {
            progress.phase = LoginPhase::Failed;
            let reason = "the mechanism is not enabled, or not that of the first login";
            self.authenticator.refusals.login_failed(&self.listener, &self.host, "other", None, reason);
            return Err(ResponseError::UnsupportedSaslMechanism);
        }
        if progress.phase == LoginPhase::LoggedIn {
            progress.since = Instant::now();
        }
        progress.phase = LoginPhase::Exchanging;
        progress.mechanism = chosen;
        progress.bare = bare;
        Ok(())
    }

    /// Takes the client's next SASL message.
    pub async fn authenticate(&self, message: &[u8]) -> Result<Result<Authenticated, Failure>, &'static str> {
        let due = self.admission(RequestKind::SaslAuthenticate) == AuthAdmission::Serve;
        let Some(mechanism) = self.progress.lock().mechanism.filter(|_| due) else {
            return Ok(Err(Failure::new(ResponseError::IllegalSaslState, "no SASL login is under way")));
        };
        let exchange = std::mem::replace(&mut self.progress.lock().exchange, Exchange::Opening);
        let logged_in = match self.authenticator.step(exchange, mechanism, message).await {
            Ok(Step::Challenge(exchange, challenge)) => {
                self.progress.lock().exchange = exchange;
                return Ok(Ok(Authenticated { message: challenge, lifetime: None }));
            }
            Ok(Step::Proved(identity, message)) => self.log_in(mechanism, identity, message, None),
            Ok(Step::Delegated(owner, message, id)) => self.log_in(mechanism, owner, message, Some(id)),
            Err(rejected) => Err(rejected),
        };
        let rejected = match logged_in {
            Ok(authenticated) => return Ok(Ok(authenticated)),
            Err(rejected) => rejected,
        };
        self.progress.lock().phase = LoginPhase::Failed;
        let told = self.authenticator.refusals.reject(&self.listener, &self.host, mechanism.name(), rejected).await?;
        Ok(Err(Failure::new(ResponseError::SaslAuthenticationFailed, format_args!("Authentication failed: {told}"))))
    }

    fn log_in(
        &self,
        mechanism: Mechanism,
        identity: Identity,
        message: Vec<u8>,
        token: Option<String>,
    ) -> Result<Authenticated, Rejected> {
        let principal = format!("{USER_PREFIX}{}", identity.user);
        if *self.principal.get_or_init(|| principal.clone()) != principal {
            return Err(Rejected::Invalid("a connection cannot change its user"));
        }
        let reauth_interval = self.authenticator.config.reauth_interval;
        let lifetime = identity.valid_for.into_iter().chain(reauth_interval).min();
        let mut progress = self.progress.lock();
        progress.phase = LoginPhase::LoggedIn;
        progress.since = Instant::now();
        // A delegation token's expiry can move, so the state says when that session ends.
        progress.lifetime = if token.is_some() { reauth_interval } else { lifetime }.unwrap_or(Duration::MAX);
        if token.is_some() {
            delegation::count("login");
            self.delegated.notify_one();
        }
        progress.token = token;
        count_login(&self.listener, mechanism.name(), "ok");
        Ok(Authenticated { message, lifetime })
    }
}
