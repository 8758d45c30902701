//! The one crypto provider: ring, with what [`curves`](crate::curves) adds to it.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::{PrivateKeyDer, SignatureVerificationAlgorithm};
use rustls::sign::SigningKey;
use rustls::{Error, SignatureScheme};

use crate::curves::{self, P256_SHA512, P384_SHA512, P521_SHA256, P521_SHA384, P521_SHA512, P521Exchange};

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// The algorithms for each scheme of a handshake. TLS 1.3 takes only the first; in TLS 1.2 a scheme fixes no curve.
static ADDED: [(SignatureScheme, Algorithms); 3] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &[&P521_SHA256]),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &[&P521_SHA384]),
    (SignatureScheme::ECDSA_NISTP521_SHA512, &[&P521_SHA512, &P384_SHA512, &P256_SHA512]),
];

pub(crate) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let ring = ring_provider().signature_verification_algorithms;
    let mut all = ring.all.to_vec();
    let mut mapping = ring.mapping.to_vec();
    for (scheme, added) in ADDED {
        all.extend(added);
        match mapping.iter_mut().find(|(known, _)| *known == scheme) {
            Some((_, algorithms)) => *algorithms = [*algorithms, added].concat().leak(),
            None => mapping.push((scheme, added)),
        }
    }
    WebPkiSupportedAlgorithms { all: all.leak(), mapping: mapping.leak() }
});

/// The first call installs it as the process's default, which is how Zenoh and reqwest find it.
pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = ring_provider();
        provider.signature_verification_algorithms = *ALGORITHMS;
        provider.key_provider = &Keys;
        provider.kx_groups.push(&P521Exchange);
        let _ = provider.clone().install_default();
        provider.into()
    });
    Arc::clone(&PROVIDER)
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
fn ring_provider() -> CryptoProvider {
    ring::default_provider()
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        ring::sign::any_supported_type(&key).or_else(|error| curves::signing_key(&key).ok_or(error))
    }
}
