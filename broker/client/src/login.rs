//! Logging in with SASL.

use std::time::Duration;

use bytes::Bytes;
use sakia_auth::{Mechanism, ScramClient};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use sakia_state::proto::ScramMechanism;
use sakia_wal::Host;

use crate::error::{Error, check};
use crate::transport::Transport;

pub enum Login {
    Plain {
        user: String,
        password: String,
    },
    Scram {
        mechanism: ScramMechanism,
        user: String,
        password: String,
    },
    /// A delegation token, with its HMAC in base64.
    Delegated {
        mechanism: ScramMechanism,
        id: String,
        hmac: String,
    },
    /// Gives a bearer token, or says why it cannot. It is called at each login, since tokens expire and are replaced.
    Token(Box<dyn Fn() -> Result<String, String> + Send + Sync>),
}

impl Login {
    /// Returns how long the login is valid, if the broker limits that.
    pub(crate) async fn perform(&self, transport: &mut Transport, host: &dyn Host) -> Result<Option<Duration>, Error> {
        let mechanism = match self {
            Login::Plain { .. } => Mechanism::Plain,
            Login::Scram { mechanism, .. } | Login::Delegated { mechanism, .. } => Mechanism::Scram(*mechanism),
            Login::Token(_) => Mechanism::OauthBearer,
        };
        let address = transport.address().clone();
        let reply = transport.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.name().into())).await?;
        match ResponseError::try_from_code(reply.error_code) {
            None => {}
            Some(ResponseError::IllegalSaslState) => {
                return Err(Error::Fatal(format!("{address} takes no SASL login; leave out --username or the token")));
            }
            Some(_) => {
                let offered = reply.mechanisms.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
                return Err(Error::Fatal(format!("{address} takes only {offered}; choose one with --mechanism")));
            }
        }
        let (_, lifetime) = match self {
            Login::Plain { user, password } => authenticate(transport, format!("\0{user}\0{password}").into()).await?,
            Login::Token(read_token) => {
                let token = read_token().map_err(Error::Fatal)?;
                authenticate(transport, format!("n,,\x01auth=Bearer {}\x01\x01", token.trim()).into()).await?
            }
            Login::Scram { mechanism, user, password } | Login::Delegated { mechanism, id: user, hmac: password } => {
                let begin =
                    if matches!(self, Login::Scram { .. }) { ScramClient::new } else { ScramClient::with_token };
                let (client, first) = begin(*mechanism, user, format!("{:032x}", host.random_u128()));
                let unproved = || Error::Fatal(format!("{address} did not prove that it knows this user"));
                let (challenge, _) = authenticate(transport, first).await?;
                let (proof, expected) = client.answer(&challenge, password).ok_or_else(unproved)?;
                let (signature, lifetime) = authenticate(transport, proof).await?;
                if signature != expected {
                    return Err(unproved());
                }
                (signature, lifetime)
            }
        };
        Ok(lifetime)
    }
}

/// Sends one SASL message. Returns the broker's message, and the login's lifetime if the broker gave one.
async fn authenticate(transport: &mut Transport, message: Vec<u8>) -> Result<(Bytes, Option<Duration>), Error> {
    let reply = transport.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    check(reply.error_code, reply.error_message.as_deref())?;
    let lifetime_ms = u64::try_from(reply.session_lifetime_ms).ok().filter(|ms| *ms > 0);
    Ok((reply.auth_bytes, lifetime_ms.map(Duration::from_millis)))
}

/// A broker just closes on a client that has not logged in, which would look like a fault worth retrying.
pub(crate) async fn check_needs_no_login(transport: &mut Transport) -> Result<(), Error> {
    let asked = transport.call(&SaslHandshakeRequest::default().with_mechanism("SCRAM-SHA-256".into())).await;
    match asked {
        Ok(reply) if reply.error_code != ResponseError::IllegalSaslState.code() => Err(Error::Fatal(format!(
            "{} asks for a login; give --username and SAKIA_PASSWORD, or --oauth-token-file",
            transport.address()
        ))),
        Ok(_) | Err(Error::Answered(..)) => Ok(()),
        Err(error) => Err(error),
    }
}
