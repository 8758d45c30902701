//! A listener's TLS, which follows its files. They are compared by content, so any way of replacing them works.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::pem::{read_certificates, read_key};
use super::provider;
use crate::listener::{Auth, Listener, certificate_remedy};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Material {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    client_authorities: Option<Vec<CertificateDer<'static>>>,
}

/// Gives a listener, and the task that keeps it up to date with its files.
pub fn listener(
    name: String,
    auth: Auth,
    files: TlsFiles,
    now_ms: fn() -> i64,
) -> anyhow::Result<(Arc<Listener>, impl Future<Output = ()>)> {
    let material = files.read()?;
    let listener = Listener::new(name, auth, Some(material.config()?));
    material.report_expiry(&listener, now_ms());
    Ok((Arc::clone(&listener), follow(listener, files, material, now_ms)))
}

/// A certificate and its key are seldom replaced in one step, so what does not load leaves the old ones in use.
async fn follow(listener: Arc<Listener>, files: TlsFiles, mut current: Material, now_ms: fn() -> i64) {
    let mut last_fault = None;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let files = files.clone();
        let Ok(read) = tokio::task::spawn_blocking(move || files.read()).await else { return };
        let reloaded = read.and_then(|material| {
            if material != current {
                listener.replace_tls(material.config()?);
                tracing::info!(listener = listener.label(), "loaded new TLS files");
                material.report_expiry(&listener, now_ms());
                current = material;
            }
            Ok(())
        });
        let fault = reloaded.err().map(|error| format!("{error:#}"));
        if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
            tracing::warn!(
                listener = listener.label(),
                error,
                "cannot load the TLS files; the earlier ones stay in use"
            );
        }
        last_fault = fault;
    }
}

impl TlsFiles {
    fn read(&self) -> anyhow::Result<Material> {
        Ok(Material {
            chain: read_certificates(&self.cert).context("--tls-cert")?,
            key: read_key(&self.key).context("--tls-key")?,
            client_authorities: self
                .client_ca
                .as_deref()
                .map(read_certificates)
                .transpose()
                .context("--tls-client-ca")?,
        })
    }
}

impl Material {
    fn config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match &self.client_authorities {
            None => builder.with_no_client_auth(),
            Some(authorities) => {
                let mut roots = RootCertStore::empty();
                authorities.iter().try_for_each(|authority| roots.add(authority.clone())).context("--tls-client-ca")?;
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?,
                )
            }
        };
        let mut config =
            builder.with_single_cert(self.chain.clone(), self.key.clone_key()).map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    anyhow!("--tls-key is not the key of the first certificate in --tls-cert")
                }
                error => match certificate_remedy(&error) {
                    Some(remedy) => anyhow!("cannot use --tls-cert: {error}; {remedy}"),
                    None => anyhow!("cannot use --tls-cert and --tls-key: {error}"),
                },
            })?;
        // A resumed session would let a client in on a certificate that has expired since.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }

    fn report_expiry(&self, listener: &Listener, now_ms: i64) {
        let certificates = self.chain.iter().filter_map(|der| X509Certificate::from_der(der).ok());
        let Some(expiry) = certificates.map(|(_, certificate)| certificate.validity().not_after.timestamp()).min()
        else {
            return;
        };
        let label = listener.label().to_owned();
        metrics::gauge!("sakia_tls_certificate_expiry_timestamp_seconds", "listener" => label).set(expiry as f64);
        if expiry < now_ms / 1000 {
            tracing::warn!(listener = listener.label(), "the TLS certificate has expired, and clients will refuse it");
        }
    }
}
