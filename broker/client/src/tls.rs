//! TLS for a connection, and what to do when it fails.

use std::io;

use rustls::pki_types::ServerName;
use sakia_tls::remedy;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::address::Address;
use crate::error::Error;

const OTHER_CERTIFICATE: &str = "it may want another --client-cert and --client-key";

/// A TCP connection, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for S {}

pub(crate) async fn secure(
    tls: Option<&TlsConnector>,
    socket: TcpStream,
    address: &Address,
) -> io::Result<Box<dyn Socket>> {
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
    Ok(Box::new(tls.connect(name, socket).await?))
}

/// Explains `error` if it came from TLS. Trying again does not help with such an error.
pub(crate) fn refusal(address: &Address, error: &io::Error) -> Option<Error> {
    let remedy = match (error.get_ref()?.downcast_ref()?, remedy(error, "--tls-ca")) {
        (rustls::Error::AlertReceived(_), None) => OTHER_CERTIFICATE.to_owned(),
        (rustls::Error::AlertReceived(_), Some(remedy)) => format!("{OTHER_CERTIFICATE}, and {remedy}"),
        (_, remedy) => remedy.unwrap_or_else(|| "check the port".to_owned()),
    };
    Some(Error::Fatal(format!("TLS with {address} failed: {error}; {remedy}")))
}
