//! A listener's TLS, which follows its files. They are compared by content, so any way of replacing them works.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use sakia_tls::{Pem, Trust, identity, server_config};

use crate::listener::{Auth, Listener};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Material {
    chain: Pem,
    key: Pem,
    clients: Option<Pem>,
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
            chain: Pem::read("--tls-cert", &self.cert)?,
            key: Pem::read("--tls-key", &self.key)?,
            clients: self.client_ca.as_deref().map(|path| Pem::read("--tls-client-ca", path)).transpose()?,
        })
    }
}

impl Material {
    fn config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let clients = self.clients.as_ref().map(Trust::only).transpose()?;
        Ok(server_config(identity(&self.chain, &self.key)?, clients)?.into())
    }

    fn report_expiry(&self, listener: &Listener, now_ms: i64) {
        let Some(expiry) = self.chain.expiry() else { return };
        let label = listener.label().to_owned();
        metrics::gauge!("sakia_tls_certificate_expiry_timestamp_seconds", "listener" => label).set(expiry as f64);
        if expiry < now_ms / 1000 {
            tracing::warn!(listener = listener.label(), "the TLS certificate has expired, and clients will refuse it");
        }
    }
}
