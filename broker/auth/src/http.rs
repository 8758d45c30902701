//! A login by an `Authorization` header: Basic for a user's password, and Bearer for a token.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sakia_state::proto::Verifier;
use sakia_state::security::USER_PREFIX;
use tokio::time::Instant;

use crate::refusals::count_login;
use crate::sasl::{Identity, Rejected};
use crate::{Authenticator, Listener, Mechanism};

/// What a header offers.
pub enum Authorization<'a> {
    /// A user and a password, unless they are not `USER:PASSWORD` in UTF-8 and base64.
    Basic(Option<(String, String)>),
    Bearer(&'a str),
}

impl Authorization<'_> {
    /// `None` for any other scheme.
    pub fn parse(header: &str) -> Option<Authorization<'_>> {
        let (scheme, value) = header.split_once(' ')?;
        let basic = || {
            let decoded = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
            decoded.split_once(':').map(|(user, password)| (user.into(), password.into()))
        };
        match scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Authorization::Basic(basic())),
            "bearer" => Some(Authorization::Bearer(value.trim())),
            _ => None,
        }
    }
}

/// A header that has been accepted. It spares a connection's later requests the hashing.
pub struct HttpLogin {
    /// `User:NAME`.
    pub principal: String,
    header: Vec<u8>,
    since: Instant,
    valid_for: Option<Duration>,
    /// Of a user with a password, as they were before it was tested.
    verifiers: Option<Vec<Verifier>>,
}

pub enum HttpRefusal {
    /// With what the client may be told.
    Failed(&'static str),
    /// It cannot be judged now.
    Undecided(&'static str),
}

impl Authenticator {
    /// Whether the login holds for another request: its token has not expired, or its password has not changed.
    pub fn still_holds(&self, login: &HttpLogin, header: &[u8]) -> bool {
        let user = &login.principal[USER_PREFIX.len()..];
        login.header == header
            && login.valid_for.is_none_or(|lifetime| login.since.elapsed() < lifetime)
            && login.verifiers.as_ref().is_none_or(|verifiers| verifiers == self.cluster.state().verifiers(user))
    }

    pub async fn log_in_by_header(
        &self,
        listener: &Listener,
        host: &str,
        header: &[u8],
    ) -> Result<HttpLogin, HttpRefusal> {
        let since = Instant::now();
        let before = self.cluster.state();
        let takes = |tokens: bool| self.config.mechanisms.iter().any(|it| (*it == Mechanism::OauthBearer) == tokens);
        let (mechanism, checked) = match str::from_utf8(header).ok().and_then(Authorization::parse) {
            Some(Authorization::Basic(login)) if takes(false) => ("Basic", self.check_basic(login).await),
            Some(Authorization::Bearer(token)) if takes(true) => ("Bearer", self.check_token(token).await),
            Some(_) => ("other", Err("this broker does not take that kind of login".into())),
            None => return Err(HttpRefusal::Failed("give a user and a password as Basic, or a token as Bearer")),
        };
        match checked {
            Ok(Identity { user, valid_for }) => {
                count_login(listener, mechanism, "ok");
                let verifiers = (mechanism == "Basic").then(|| before.verifiers(&user).to_vec());
                Ok(HttpLogin {
                    principal: format!("{USER_PREFIX}{user}"),
                    header: header.into(),
                    since,
                    valid_for,
                    verifiers,
                })
            }
            Err(rejected) => match self.refusals.reject(listener, host, mechanism, rejected).await {
                Ok(told) => Err(HttpRefusal::Failed(told)),
                Err(reason) => Err(HttpRefusal::Undecided(reason)),
            },
        }
    }

    async fn check_basic(&self, login: Option<(String, String)>) -> Result<Identity, Rejected> {
        let (user, password) = login.ok_or("Basic is USER:PASSWORD in UTF-8 and base64")?;
        self.check_password(&user, &password).await
    }
}
