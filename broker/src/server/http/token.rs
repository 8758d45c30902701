//! The token that the status page and `/metrics` can require.

use anyhow::{anyhow, ensure};
use axum::http::{HeaderMap, header};
use ring::hmac;
use sakia_auth::Authorization;

const BYTES_MAX: usize = 1024;

/// Holds only a keyed digest, which is compared in constant time whatever the length of a guess.
#[derive(Clone)]
pub struct Token {
    key: hmac::Key,
    tag: hmac::Tag,
}

impl Token {
    pub fn new(token: &[u8]) -> anyhow::Result<Token> {
        ensure!(
            (1..=BYTES_MAX).contains(&token.len()) && token.iter().all(u8::is_ascii_graphic),
            "a token is 1 to {BYTES_MAX} ASCII letters, digits and punctuation, with no spaces"
        );
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &ring::rand::SystemRandom::new());
        let key = key.map_err(|_| anyhow!("the system gives no random numbers"))?;
        Ok(Token { tag: hmac::sign(&key, token), key })
    }

    /// Takes it as a bearer token, or as any user's password, for which a browser asks.
    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let offered = || match Authorization::parse(headers.get(header::AUTHORIZATION)?.to_str().ok()?)? {
            Authorization::Bearer(token) => Some(token.to_owned()),
            Authorization::Basic(login) => login.map(|(_, password)| password),
        };
        offered().is_some_and(|offered| hmac::verify(&self.key, offered.as_bytes(), self.tag.as_ref()).is_ok())
    }
}
