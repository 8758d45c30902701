//! A client's TLS.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::pem::{read_certificates, read_key};
use super::provider;

/// Trusts `authorities`, or else the system's. Shows `cert` if there is one, whose file may hold its key too.
pub fn connector(authorities: Option<&Path>, cert: Option<&Path>, key: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authorities {
        Some(path) => read_certificates(path).context("--tls-ca")?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    ensure!(!roots.is_empty(), "there is no authority to trust; name one with --tls-ca");
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    let config = match (cert, key) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => bail!("--client-key needs --client-cert"),
        (Some(cert), key) => {
            let chain = read_certificates(cert).context("--client-cert")?;
            let key = read_key(key.unwrap_or(cert)).context("--client-key")?;
            builder.with_client_auth_cert(chain, key).context("cannot use --client-cert with --client-key")?
        }
    };
    Ok(Arc::new(config).into())
}
