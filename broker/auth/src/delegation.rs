//! The secret half of delegation tokens (KIP-48). An HMAC is worked out when it is needed, and is never stored.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::{digest, hmac};
use sakia_state::proto::DelegationToken;

/// Whoever has a token, or reads the bucket, can test guesses at the secret.
const SECRET_BYTES_MIN: usize = 32;
pub const OTHER_SECRET: &str = "the token was made with another secret than this broker's; give all brokers the same";

#[derive(Clone)]
pub struct DelegationConfig {
    key: hmac::Key,
    /// No renewal takes a token past this age.
    pub lifetime_max: Duration,
    /// For how long a token holds after its creation or a renewal, at most.
    pub period_max: Duration,
}

impl fmt::Debug for DelegationConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelegationConfig").finish_non_exhaustive()
    }
}

impl DelegationConfig {
    pub fn new(secret: &str, lifetime_max: Duration, period_max: Duration) -> Result<DelegationConfig, String> {
        if secret.len() < SECRET_BYTES_MIN {
            return Err(format!("it has fewer than {SECRET_BYTES_MIN} bytes; make one with: openssl rand -base64 32"));
        }
        Ok(DelegationConfig { key: hmac::Key::new(hmac::HMAC_SHA512, secret.as_bytes()), lifetime_max, period_max })
    }

    /// With the cluster's id in it, a token opens no other cluster that has the same secret.
    pub fn hmac(&self, cluster_id: u128, token_id: &str) -> Vec<u8> {
        hmac::sign(&self.key, &[&cluster_id.to_be_bytes(), token_id.as_bytes()].concat()).as_ref().to_vec()
    }

    /// `None` if the token was made with another secret.
    pub fn hmac_of(&self, cluster_id: u128, token: &DelegationToken) -> Option<Vec<u8>> {
        Some(self.hmac(cluster_id, &token.id)).filter(|hmac| digest_of(hmac) == token.digest)
    }
}

/// What the state keeps of an HMAC.
pub fn digest_of(hmac: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, hmac).as_ref().to_vec()
}

/// An HMAC as SCRAM takes it.
pub fn password(hmac: &[u8]) -> String {
    BASE64_STANDARD.encode(hmac)
}

/// In Kafka's form. With the top bit clear it does not begin with '-', which a command would take for a flag.
pub fn new_id(random: u128) -> String {
    BASE64_URL_SAFE_NO_PAD.encode((random >> 1).to_be_bytes())
}

pub fn count(event: &'static str) {
    metrics::counter!("sakia_delegation_token_events_total", "event" => event).increment(1);
}
