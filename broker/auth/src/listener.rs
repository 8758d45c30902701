//! One port for Kafka clients: its name, its TLS, and how its clients say who they are.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::subject;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Auth {
    /// Every client is `ANONYMOUS`.
    None,
    Sasl,
    /// A client is the subject of its certificate.
    MutualTls,
}

pub struct Listener {
    /// As in this broker's endpoints.
    pub name: String,
    pub auth: Auth,
    tls: Mutex<Option<Arc<ServerConfig>>>,
}

impl Listener {
    /// Under [`Auth::MutualTls`], `tls` must verify clients' certificates.
    pub fn new(name: String, auth: Auth, tls: Option<Arc<ServerConfig>>) -> Arc<Listener> {
        Arc::new(Listener { name, auth, tls: Mutex::new(tls) })
    }

    /// Takes effect from the next connection on.
    pub fn replace_tls(&self, config: Arc<ServerConfig>) {
        *self.tls.lock() = Some(config);
    }

    /// Its name in logs and metrics.
    pub fn label(&self) -> &str {
        if self.name.is_empty() { "default" } else { &self.name }
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls.lock().clone()
    }

    /// Gives the encrypted stream, and the client's name if its certificate is what says it.
    pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        config: Arc<ServerConfig>,
        stream: S,
    ) -> Result<(TlsStream<S>, Option<String>), Option<String>> {
        let stream = match timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(stream)).await {
            Ok(Ok(stream)) => stream,
            // A load balancer's check of the port, which is not worth a word.
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Err(None),
            Ok(Err(error)) if error.to_string().contains("InvalidContentType") => {
                return Err(Some("the client speaks plaintext to a TLS port".into()));
            }
            Ok(Err(error)) => {
                let remedy = sakia_tls::remedy(&error, "--tls-client-ca");
                return Err(Some(remedy.map_or_else(|| error.to_string(), |remedy| format!("{error}; {remedy}"))));
            }
            Err(_) => return Err(Some("the TLS handshake was not finished in time".into())),
        };
        if self.auth != Auth::MutualTls {
            return Ok((stream, None));
        }
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        match certificate.and_then(|certificate| subject::name_in(certificate)) {
            Some(name) => Ok((stream, Some(name))),
            None => Err(Some("the subject of the client's certificate is empty, unreadable or too long".into())),
        }
    }
}
