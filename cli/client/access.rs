//! Getting in: TLS, and a SASL login.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use rustls::pki_types::ServerName;
use sakia_broker::security::{Mechanism, ScramClient, certificate_remedy};
use sakia_state::proto::ScramMechanism;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::Connection;
use super::error::{Error, check};
use crate::address::Address;
use crate::security::secret;

pub const TOKEN_VARIABLE: &str = "SAKIA_OAUTH_TOKEN";

/// By default, plain TCP and no login.
#[derive(Default)]
pub struct Access {
    pub tls: Option<TlsConnector>,
    pub login: Option<Login>,
    pub client_id: Option<String>,
}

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
    /// The file, or else the variable, is read at each login, since tokens are replaced as they expire.
    Token {
        file: Option<PathBuf>,
    },
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

impl Access {
    pub(super) async fn secure(&self, socket: TcpStream, address: &Address) -> io::Result<Box<dyn Stream>> {
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(tls.connect(name, socket).await?))
    }
}

/// The failure of a connection, if it is TLS that refuses; trying again will not help.
pub(super) fn tls_refusal(address: &Address, error: &io::Error) -> Option<Error> {
    let remedy = match error.get_ref()?.downcast_ref()? {
        invalid @ rustls::Error::InvalidCertificate(_) => {
            certificate_remedy(invalid).unwrap_or("check the host's name, and name its authority with --tls-ca")
        }
        rustls::Error::AlertReceived(_) => "it may want another --client-cert and --client-key",
        _ => "check the port",
    };
    Some(Error::Fatal(format!("TLS with {address} failed: {error}; {remedy}")))
}

impl Login {
    /// Gives the time for which the login holds, if that has an end.
    pub(super) async fn perform(&self, connection: &mut Connection) -> Result<Option<Duration>, Error> {
        let mechanism = match self {
            Login::Plain { .. } => Mechanism::Plain,
            Login::Scram { mechanism, .. } => Mechanism::Scram(*mechanism),
            Login::Token { .. } => Mechanism::OauthBearer,
        };
        let address = connection.address().clone();
        let reply =
            connection.exchange(&SaslHandshakeRequest::default().with_mechanism(mechanism.name().into())).await?;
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
            Login::Plain { user, password } => say(connection, format!("\0{user}\0{password}").into()).await?,
            Login::Token { file } => {
                let token = secret("--oauth-token-file", file.as_deref(), TOKEN_VARIABLE);
                let token = token.map_err(|error| Error::Fatal(format!("{error:#}")))?.unwrap_or_default();
                say(connection, format!("n,,\x01auth=Bearer {}\x01\x01", token.trim()).into()).await?
            }
            Login::Scram { mechanism, user, password } => {
                let (client, first) = ScramClient::new(*mechanism, user, format!("{:032x}", rand::random::<u128>()));
                let impostor = || Error::Fatal(format!("{address} did not prove that it knows this user"));
                let (proof, expected) =
                    client.answer(&say(connection, first).await?.0, password).ok_or_else(impostor)?;
                Some(say(connection, proof).await?)
                    .filter(|(signature, _)| *signature == expected)
                    .ok_or_else(impostor)?
            }
        };
        Ok(lifetime)
    }
}

async fn say(connection: &mut Connection, message: Vec<u8>) -> Result<(Bytes, Option<Duration>), Error> {
    let reply = connection.exchange(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    check(reply.error_code, reply.error_message.as_deref())?;
    let lifetime_ms = u64::try_from(reply.session_lifetime_ms).ok().filter(|ms| *ms > 0);
    Ok((reply.auth_bytes, lifetime_ms.map(Duration::from_millis)))
}

/// A broker just closes on a client that has not logged in, which would look like a fault worth retrying.
pub(super) async fn check_needs_no_login(connection: &mut Connection) -> Result<(), Error> {
    let asked = connection.exchange(&SaslHandshakeRequest::default().with_mechanism("SCRAM-SHA-256".into())).await;
    match asked {
        Ok(reply) if reply.error_code != ResponseError::IllegalSaslState.code() => Err(Error::Fatal(format!(
            "{} asks for a login; give --username and SAKIA_PASSWORD, or --oauth-token-file",
            connection.address()
        ))),
        Ok(_) | Err(Error::Answered(..)) => Ok(()),
        Err(error) => Err(error),
    }
}
