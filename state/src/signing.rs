//! Ed25519 signatures. Each kind of message has a domain, which keeps its signature from passing for another kind's.

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use sakia_kernels::worm::Bits256;

pub type PublicKey = [u8; 32];

/// Its `Debug` shows only the public half.
#[derive(Debug)]
pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// `None` if the DER is not an Ed25519 private key.
    pub fn from_pkcs8(der: &[u8]) -> Option<SigningKey> {
        // OpenSSL leaves the public half out, so there is nothing to check it against.
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok().map(SigningKey)
    }

    /// `None` unless the seed has 32 bytes.
    pub fn from_seed(seed: &[u8]) -> Option<SigningKey> {
        Ed25519KeyPair::from_seed_unchecked(seed).ok().map(SigningKey)
    }

    pub fn public(&self) -> PublicKey {
        self.0.public_key().as_ref().try_into().unwrap_or_default()
    }

    pub fn sign(&self, domain: &[u8], message: &[u8]) -> Vec<u8> {
        self.0.sign(&[domain, message].concat()).as_ref().to_vec()
    }
}

pub fn is_signed(key: &[u8], domain: &[u8], message: &[u8], signature: &[u8]) -> bool {
    UnparsedPublicKey::new(&ED25519, key).verify(&[domain, message].concat(), signature).is_ok()
}

/// A key or a digest, as the kernels take it.
pub fn halves(bits: &[u8; 32]) -> Bits256 {
    let half = |half: Option<&[u8; 16]>| half.map_or(0, |half| u128::from_be_bytes(*half));
    (half(bits.first_chunk()), half(bits.last_chunk()))
}
