//! A client's TLS.

use std::path::Path;
use std::sync::Arc;

use anyhow::{bail, ensure};
use sakia_tls::{Pem, Trust, client_config, identity};
use tokio_rustls::TlsConnector;

/// Trusts `authorities`, or else the system's. Shows `cert` if there is one, whose file may hold its key too.
pub fn connector(authorities: Option<&Path>, cert: Option<&Path>, key: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let trust = match authorities {
        Some(path) => Trust::only(&Pem::read("--tls-ca", path)?)?,
        None => Trust::system(),
    };
    ensure!(!trust.is_empty(), "there is no authority to trust; name one with --tls-ca");
    let shown = match (cert, key) {
        (None, None) => None,
        (None, Some(_)) => bail!("--client-key needs --client-cert"),
        (Some(cert), key) => {
            Some(identity(&Pem::read("--client-cert", cert)?, &Pem::read("--client-key", key.unwrap_or(cert))?)?)
        }
    };
    Ok(Arc::new(client_config(trust, shown)?).into())
}
