//! Whom one side trusts, and the configurations that check the other side's certificate against that.

use std::sync::Arc;

use anyhow::ensure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, DEFAULT_VERSIONS, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig,
    SignatureScheme, SupportedProtocolVersion,
};

use crate::pem::Pem;
use crate::pinned::{self, Role};
use crate::provider::{ALGORITHMS, provider};

/// Certificates that are trusted, both to sign others and as they are.
#[derive(Debug)]
pub struct Trust {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
    checks_host: bool,
}

impl Trust {
    pub fn nobody() -> Trust {
        Trust { roots: RootCertStore::empty(), certificates: Vec::new(), checks_host: true }
    }

    /// The system's authorities, of which there may be none.
    pub fn system() -> Trust {
        Trust::nobody().with(rustls_native_certs::load_native_certs().certs)
    }

    pub fn only(pem: &Pem) -> anyhow::Result<Trust> {
        Trust::nobody().and(pem)
    }

    pub fn and(self, pem: &Pem) -> anyhow::Result<Trust> {
        let before = self.roots.len();
        let trust = self.with(pem.certificates()?);
        ensure!(trust.roots.len() > before, "the certificates in {pem} are damaged; export them again");
        Ok(trust)
    }

    /// Takes a trusted server whatever names its certificate has.
    pub fn for_any_host(self) -> Trust {
        Trust { checks_host: false, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    fn with(mut self, certificates: Vec<CertificateDer<'static>>) -> Trust {
        self.roots.add_parsable_certificates(certificates.iter().cloned());
        self.certificates.extend(certificates);
        self
    }

    fn pins(&self, shown: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|trusted| trusted.as_ref() == shown.as_ref())
    }
}

pub fn client_config(trust: Trust, identity: Option<CertifiedKey>) -> anyhow::Result<ClientConfig> {
    client_config_with(DEFAULT_VERSIONS, trust, identity)
}

pub fn client_config_with(
    versions: &[&'static SupportedProtocolVersion],
    trust: Trust,
    identity: Option<CertifiedKey>,
) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(versions)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(trust));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    })
}

/// With `clients`, every client must show a certificate.
pub fn server_config(identity: CertifiedKey, clients: Option<Trust>) -> anyhow::Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match clients {
        None => builder.with_no_client_auth(),
        Some(trust) => {
            let chains = WebPkiClientVerifier::builder_with_provider(trust.roots.clone().into(), provider()).build()?;
            builder.with_client_cert_verifier(Arc::new(Clients { trust, chains }))
        }
    };
    let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    // A resumed session would let a client in on a certificate that has expired since.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(shown)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, ALGORITHMS.all) {
            Err(_) if self.pins(shown) => pinned::check(shown, Role::Server, now)?,
            verdict => verdict?,
        }
        // An authority's constraints on names do not cover the common name, so only a pinned certificate's counts.
        if self.checks_host && !(self.pins(shown) && pinned::has_common_name(shown, host)) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], shown: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        verify_tls12_signature(message, shown, by, &ALGORITHMS)
    }

    fn verify_tls13_signature(&self, message: &[u8], shown: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        verify_tls13_signature(message, shown, by, &ALGORITHMS)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

#[derive(Debug)]
struct Clients {
    trust: Trust,
    chains: Arc<dyn ClientCertVerifier>,
}

impl ClientCertVerifier for Clients {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.chains.verify_client_cert(shown, chain, now) {
            Err(_) if self.trust.pins(shown) => {
                pinned::check(shown, Role::Client, now).map(|()| ClientCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(&self, message: &[u8], shown: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        self.chains.verify_tls12_signature(message, shown, by)
    }

    fn verify_tls13_signature(&self, message: &[u8], shown: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        self.chains.verify_tls13_signature(message, shown, by)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
