//! One connection's login, from the handshake to its renewal (KIP-368).

use std::sync::OnceLock;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use sakia_kernels::authz::{AdmissionFacts, AuthAdmission, LoginPhase, RequestKind, request_auth_admission};
use sakia_state::security::USER_PREFIX;
use tokio::time::{Instant, sleep};

use super::refusals::count_login;
use super::sasl::{Exchange, Identity, Rejected, Step};
use super::{Auth, Listener, Mechanism};
use crate::api::{Call, Close};
use crate::handlers::Failure;

const ANONYMOUS: &str = "User:ANONYMOUS";
const LOGIN_PATIENCE: Duration = Duration::from_secs(30);
/// Kafka's `connection.failed.authentication.delay.ms`.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Session {
    /// A renewal must prove the same one.
    principal: OnceLock<String>,
    progress: Mutex<Progress>,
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
}

/// The server's message, and for how long the login holds if it is complete and does not hold for ever.
pub(crate) type Answered = (Vec<u8>, Option<Duration>);

impl Session {
    /// `certified` is the name in the client's certificate.
    pub(crate) fn new(listener: &Listener, certified: Option<String>) -> Session {
        let principal = OnceLock::new();
        let phase = match (listener.auth, certified) {
            (Auth::None, _) => LoginPhase::NotNeeded,
            (Auth::Sasl, _) => LoginPhase::AwaitingHandshake,
            (Auth::MutualTls, None) => LoginPhase::Failed,
            (Auth::MutualTls, Some(name)) => {
                principal.get_or_init(|| format!("{USER_PREFIX}{name}"));
                count_login(listener, "TLS", "ok");
                LoginPhase::NotNeeded
            }
        };
        let (exchange, since, lifetime) = (Exchange::Opening, Instant::now(), Duration::ZERO);
        Session {
            principal,
            progress: Progress { phase, mechanism: None, exchange, bare: false, since, lifetime }.into(),
        }
    }

    pub(super) fn principal(&self) -> &str {
        self.principal.get().map_or(ANONYMOUS, String::as_str)
    }

    pub(crate) fn user(&self) -> &str {
        &self.principal()[USER_PREFIX.len()..]
    }

    pub(crate) fn phase(&self) -> LoginPhase {
        self.progress.lock().phase
    }

    /// While a login is awaited or under way: the time by which it must be complete.
    pub(crate) fn login_deadline(&self) -> Option<Instant> {
        let progress = self.progress.lock();
        matches!(progress.phase, LoginPhase::AwaitingHandshake | LoginPhase::Exchanging)
            .then(|| progress.since + LOGIN_PATIENCE)
    }

    pub(crate) fn expects_bare_message(&self) -> bool {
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
}

impl Call {
    /// Every frame passes here before anything but its API key is read.
    pub(crate) async fn admit(&self, api_key: i16) -> Result<(), Close> {
        let request = match api_key {
            ApiVersionsRequest::KEY => RequestKind::ApiVersions,
            SaslHandshakeRequest::KEY => RequestKind::SaslHandshake,
            SaslAuthenticateRequest::KEY => RequestKind::SaslAuthenticate,
            _ => RequestKind::Other,
        };
        let session = &self.client.session;
        match session.admission(request) {
            AuthAdmission::Close if session.phase() == LoginPhase::LoggedIn => {
                Err(Close::because("the login has run out, and the client did not renew it"))
            }
            AuthAdmission::Close => Err(Close(format!("a request of API {api_key} came where a SASL login was due"))),
            _ if request == RequestKind::Other => self.confirm_standing().await,
            _ => Ok(()),
        }
    }

    /// Makes sure that the ACLs are recent, and that the user still exists. A request that has waited calls it again.
    pub(crate) async fn confirm_standing(&self) -> Result<(), Close> {
        let (broker, node) = (&self.broker, &self.broker.node);
        if !broker.config.security.authorizes {
            return Ok(());
        }
        let fresh = broker.security.freshness.ensure(node).await;
        fresh.map_err(|_| Close::because("the store is away, so the ACLs may be out of date"))?;
        let has_password = self.client.session.progress.lock().mechanism.is_some_and(|it| it != Mechanism::OauthBearer);
        if has_password && node.state().verifiers(self.user()).is_empty() {
            return Err(Close::because("the user has been deleted"));
        }
        Ok(())
    }

    /// SaslHandshake. After any failure but an illegal state, the connection closes.
    pub(crate) fn choose_mechanism(&self, name: &str) -> Result<(), ResponseError> {
        let (session, bare) = (&self.client.session, self.version == 0);
        // Only SaslAuthenticate can tell a client when to renew, so bare messages renew nothing.
        if session.admission(RequestKind::SaslHandshake) != AuthAdmission::Serve
            || (bare && session.phase() == LoginPhase::LoggedIn)
        {
            return Err(ResponseError::IllegalSaslState);
        }
        let chosen = self.broker.config.security.mechanisms.iter().copied().find(|it| it.name() == name);
        let mut progress = session.progress.lock();
        if chosen.is_none() || progress.mechanism.is_some_and(|first| Some(first) != chosen) {
            progress.phase = LoginPhase::Failed;
            self.login_failed("other", None, "the mechanism is not enabled, or not that of the first login");
            return Err(ResponseError::UnsupportedSaslMechanism);
        }
        if progress.phase == LoginPhase::LoggedIn {
            progress.since = Instant::now();
        }
        (progress.phase, progress.mechanism, progress.bare) = (LoginPhase::Exchanging, chosen, bare);
        Ok(())
    }

    /// Takes the client's next SASL message.
    pub(crate) async fn authenticate(&self, message: &[u8]) -> Result<Result<Answered, Failure>, Close> {
        let session = &self.client.session;
        let due = session.admission(RequestKind::SaslAuthenticate) == AuthAdmission::Serve;
        let Some(mechanism) = session.progress.lock().mechanism.filter(|_| due) else {
            return Ok(Err(Failure::new(ResponseError::IllegalSaslState, "no SASL login is under way")));
        };
        let exchange = std::mem::replace(&mut session.progress.lock().exchange, Exchange::Opening);
        let rejected = match exchange.step(&self.broker, mechanism, message).await {
            Ok(Step::Challenge(exchange, challenge)) => {
                session.progress.lock().exchange = exchange;
                return Ok(Ok((challenge, None)));
            }
            Ok(Step::Proved(identity, last_word)) => match self.log_in(mechanism, identity) {
                Ok(lifetime) => return Ok(Ok((last_word, lifetime))),
                Err(rejected) => rejected,
            },
            Err(rejected) => rejected,
        };
        session.progress.lock().phase = LoginPhase::Failed;
        let (user, logged, told) = match &rejected {
            Rejected::Undecided(reason) => return Err(Close::because(reason)),
            Rejected::Invalid(reason) => (None, *reason, *reason),
            Rejected::Credentials(user) => {
                let logged = if user.is_some() { "the password is wrong" } else { "no such user has this mechanism" };
                (user.as_deref(), logged, "the user name or the password is wrong")
            }
        };
        self.login_failed(mechanism.name(), user, logged);
        sleep(FAILURE_DELAY).await;
        Ok(Err(Failure::new(ResponseError::SaslAuthenticationFailed, format_args!("Authentication failed: {told}"))))
    }

    fn log_in(&self, mechanism: Mechanism, identity: Identity) -> Result<Option<Duration>, Rejected> {
        let (session, principal) = (&self.client.session, format!("{USER_PREFIX}{}", identity.user));
        if *session.principal.get_or_init(|| principal.clone()) != principal {
            return Err(Rejected::Invalid("a connection cannot change its user"));
        }
        let lifetime = identity.valid_for.into_iter().chain(self.broker.config.security.reauth_interval).min();
        let mut progress = session.progress.lock();
        (progress.phase, progress.since) = (LoginPhase::LoggedIn, Instant::now());
        progress.lifetime = lifetime.unwrap_or(Duration::MAX);
        count_login(&self.client.listener, mechanism.name(), "ok");
        Ok(lifetime)
    }

    fn login_failed(&self, mechanism: &'static str, user: Option<&str>, reason: &str) {
        self.broker.security.refusals.login_failed(&self.client.listener, &self.client.host, mechanism, user, reason);
    }
}
