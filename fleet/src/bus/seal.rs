//! What ties a sample to the process that sent it, and a listener to the process that owns it.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::BusError;
use crate::keys;
use crate::observation::Marks;
use crate::report::documents::Attestation;

/// The key also signs TLS handshakes, and those begin with spaces.
const CONTEXT: &[u8] = b"sakia fleet sample\0";

pub(crate) type PublicKey = [u8; 32];

/// What a listener says of itself, in the first hex digits of its Zenoh id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exposure {
    /// Its broker has no logins, so even behind a guarded port its status page may show names to anyone.
    NoLogins = 0x5a41_a000,
    /// Only this machine, or a holder of a certificate, can hear it.
    Guarded = 0x5a41_a001,
    /// Its broker has logins, and strangers can hear it.
    Open = 0x5a41_a002,
}

impl Exposure {
    /// Whether a listener is a broker's, of a release that proves its health.
    pub fn is_claimed(listener_id: &str) -> bool {
        [Exposure::NoLogins, Exposure::Guarded, Exposure::Open].iter().any(|it| it.is_claimed_by(listener_id))
    }

    pub fn is_claimed_by(self, listener_id: &str) -> bool {
        listener_id.starts_with(&format!("{:x}", self as u32))
    }
}

/// A broker's key, and the keys that it has read from its bucket.
pub struct Identity {
    pair: Ed25519KeyPair,
    began: Instant,
    members: Mutex<Attestation>,
}

/// A sample's attachment: the signer's key, its time and its signature, one after the other.
#[derive(Debug, Clone)]
pub(crate) struct Seal {
    pub signer: PublicKey,
    /// Since the signer began, on its monotonic clock.
    pub time_us: u64,
    signature: [u8; 64],
}

/// What is sent under a key. With no payload it is a delete.
#[derive(Debug, Clone, Default)]
pub(crate) struct Body {
    pub payload: Option<Arc<[u8]>>,
    pub seal: Option<Vec<u8>>,
    pub marks: Marks,
}

fn signed_bytes(time_us: u64, key: &str, payload: Option<&[u8]>) -> Vec<u8> {
    let key_length = (key.len() as u64).to_be_bytes();
    let is_put = [u8::from(payload.is_some())];
    [CONTEXT, &time_us.to_be_bytes(), &key_length, key.as_bytes(), &is_put, payload.unwrap_or_default()].concat()
}

impl Identity {
    /// Takes an Ed25519 key in PKCS #8.
    pub fn new(private_key: &[u8]) -> Result<Identity, BusError> {
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(private_key);
        let pair = pair.map_err(|error| BusError(format!("cannot load this broker's key: {error}")))?;
        Ok(Identity { pair, began: Instant::now(), members: Mutex::default() })
    }

    /// Tells observers that these are the members' keys. Each is a DER `SubjectPublicKeyInfo`, which ends in the key.
    pub fn vouch_for<'key>(&self, keys: impl Iterator<Item = &'key [u8]>) {
        let bare = keys.filter_map(|key| key.last_chunk::<{ size_of::<PublicKey>() }>());
        self.members.lock().members = bare.map(hex::encode).collect();
    }

    /// The answer to a challenge, which is the end of `key`.
    pub(crate) fn attest(&self, key: &str) -> Body {
        let payload = serde_json::to_vec(&*self.members.lock()).unwrap_or_default();
        self.seal(key, Some(payload.into()))
    }

    pub(crate) fn seal(&self, key: &str, payload: Option<Arc<[u8]>>) -> Body {
        let time_us = self.began.elapsed().as_micros() as u64;
        let signature = self.pair.sign(&signed_bytes(time_us, key, payload.as_deref()));
        let seal = [self.pair.public_key().as_ref(), &time_us.to_be_bytes(), signature.as_ref()].concat();
        Body { payload, seal: Some(seal), marks: Marks::default() }
    }

    /// A client learns this from the listener itself as it connects, so no other client can change it.
    pub(crate) fn listener_id(&self, exposure: Exposure) -> String {
        format!("{:x}{}", exposure as u32, fingerprint(self.pair.public_key().as_ref()))
    }
}

fn fingerprint(key: &[u8]) -> String {
    keys::hash(key, 24)
}

impl Seal {
    pub fn parse(bytes: &[u8]) -> Option<Seal> {
        let (signer, rest) = bytes.split_first_chunk()?;
        let (time_us, signature) = rest.split_first_chunk()?;
        Some(Seal { signer: *signer, time_us: u64::from_be_bytes(*time_us), signature: signature.try_into().ok()? })
    }

    pub fn covers(&self, key: &str, payload: Option<&[u8]>) -> bool {
        let signed = signed_bytes(self.time_us, key, payload);
        UnparsedPublicKey::new(&ED25519, &self.signer).verify(&signed, &self.signature).is_ok()
    }

    pub fn is_by_owner_of(&self, listener_id: &str) -> bool {
        listener_id.ends_with(&fingerprint(&self.signer))
    }
}
