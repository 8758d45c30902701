//! What ring lacks, from RustCrypto: the curve P-521, ECDSA with SHA-512, and keys that were saved without their public
//! half, as Java saves them. This only fits those crates to rustls's traits.

use std::fmt;
use std::sync::Arc;

use p521::ecdh::EphemeralSecret;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::pki_types::alg_id::{ECDSA_P256, ECDSA_P384, ECDSA_P521, ECDSA_SHA256, ECDSA_SHA384, ECDSA_SHA512};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, NamedGroup, PeerMisbehaved, SignatureAlgorithm, SignatureScheme};

type Verify = fn(key: &[u8], digest: &[u8], signature: &[u8]) -> Result<(), p521::ecdsa::Error>;

#[derive(Debug)]
struct Curve {
    id: AlgorithmIdentifier,
    verify: Verify,
    load: fn(&[u8]) -> Option<EcdsaKey>,
}

macro_rules! curve {
    ($library:ident, $id:expr, $scheme:ident) => {
        Curve {
            id: $id,
            verify: |key, digest, signature| {
                let signature = $library::ecdsa::Signature::from_der(signature)?;
                $library::ecdsa::VerifyingKey::from_sec1_bytes(key)?.verify_prehash(digest, &signature)
            },
            load: |der| {
                let key = $library::ecdsa::SigningKey::from($library::SecretKey::from_der(der).ok()?);
                Some(EcdsaKey {
                    scheme: SignatureScheme::$scheme,
                    public: public_key_to_spki(&$id, key.verifying_key().to_sec1_point(false)),
                    sign: Arc::new(move |message: &[u8]| {
                        key.try_sign(message).map(|signed: $library::ecdsa::DerSignature| signed.as_bytes().to_vec())
                    }),
                })
            },
        }
    };
}

static P256: Curve = curve!(p256, ECDSA_P256, ECDSA_NISTP256_SHA256);
static P384: Curve = curve!(p384, ECDSA_P384, ECDSA_NISTP384_SHA384);
static P521: Curve = curve!(p521, ECDSA_P521, ECDSA_NISTP521_SHA512);

#[derive(Debug)]
pub(crate) struct Ecdsa {
    curve: &'static Curve,
    hash: &'static digest::Algorithm,
    id: AlgorithmIdentifier,
}

pub(crate) static P256_SHA512: Ecdsa = Ecdsa { curve: &P256, hash: &SHA512, id: ECDSA_SHA512 };
pub(crate) static P384_SHA512: Ecdsa = Ecdsa { curve: &P384, hash: &SHA512, id: ECDSA_SHA512 };
pub(crate) static P521_SHA256: Ecdsa = Ecdsa { curve: &P521, hash: &SHA256, id: ECDSA_SHA256 };
pub(crate) static P521_SHA384: Ecdsa = Ecdsa { curve: &P521, hash: &SHA384, id: ECDSA_SHA384 };
pub(crate) static P521_SHA512: Ecdsa = Ecdsa { curve: &P521, hash: &SHA512, id: ECDSA_SHA512 };

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        (self.curve.verify)(key, digest::digest(self.hash, message).as_ref(), signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.curve.id
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.id
    }
}

/// From PKCS #8 or SEC1.
pub(crate) fn signing_key(key: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    Some(Arc::new([&P256, &P384, &P521].iter().find_map(|curve| (curve.load)(key.secret_der()))?))
}

type Sign = dyn Fn(&[u8]) -> Result<Vec<u8>, p521::ecdsa::Error> + Send + Sync;

#[derive(Clone)]
struct EcdsaKey {
    scheme: SignatureScheme,
    public: SubjectPublicKeyInfoDer<'static>,
    sign: Arc<Sign>,
}

impl fmt::Debug for EcdsaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scheme.fmt(f)
    }
}

impl SigningKey for EcdsaKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(self.public.clone())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for EcdsaKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        (self.sign)(message).map_err(|error| Error::General(error.to_string()))
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}

/// In TLS 1.2, a server shows a P-521 certificate only to a client that also offers to exchange keys on that curve.
#[derive(Debug)]
pub(crate) struct P521Exchange;

impl SupportedKxGroup for P521Exchange {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        Ok(Box::new(Exchanging { public: secret.public_key().to_sec1_point(false), secret }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

struct Exchanging {
    secret: EphemeralSecret,
    public: p521::Sec1Point,
}

impl ActiveKeyExchange for Exchanging {
    fn complete(self: Box<Self>, theirs: &[u8]) -> Result<SharedSecret, Error> {
        // TLS allows only uncompressed points, which are as long as ours.
        let key = p521::PublicKey::from_sec1_bytes(theirs).ok().filter(|_| theirs.len() == self.public.len());
        let shared = self.secret.diffie_hellman(&key.ok_or(PeerMisbehaved::InvalidKeyShare)?);
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
