//! A signed JSON Web Token (RFC 7519), and the public keys that can vouch for one (RFC 7517). It is told the time.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation};
use sakia_kernels::oauth::{ClaimFacts, OauthSession, oauth_session_admission};
use sakia_state::security::{PRINCIPAL_BYTES_MAX, USER_PREFIX};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::sasl::Identity;

const NOT_A_JWT: &str = "the token is not a signed JWT";
const OTHER_ALGORITHM: &str = "the token is not signed with RSA, ECDSA on P-256 or P-384, or Ed25519";
const OTHER_ISSUER: &str = "the token is of another issuer";
const OTHER_AUDIENCE: &str = "the token is for another audience";

/// Nothing in it is to be believed until a key has vouched for it.
pub(crate) struct Token<'a> {
    text: &'a str,
    header: Header,
}

pub(crate) struct Key {
    id: Option<String>,
    /// The one algorithm that it is for, if it says.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

/// What a token's claims must say.
#[derive(Debug, Clone)]
pub(crate) struct Expected {
    pub issuer: String,
    pub audience: String,
    pub user_claim: String,
}

pub(crate) fn parse(text: &str) -> Result<Token<'_>, &'static str> {
    let header = jsonwebtoken::decode_header(text).map_err(|error| match error.kind() {
        // The library gives the same error for an algorithm that it lacks as for any other field that it cannot read.
        ErrorKind::Json(error) if error.is_data() && error.to_string().starts_with("unknown variant") => {
            OTHER_ALGORITHM
        }
        _ => NOT_A_JWT,
    })?;
    if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
        return Err(OTHER_ALGORITHM);
    }
    if demands_extensions(text) != Some(false) {
        return Err("the token demands extensions that are not supported");
    }
    Ok(Token { text, header })
}

/// RFC 7515 forbids ignoring the header's `crit`, which the library drops.
fn demands_extensions(token: &str) -> Option<bool> {
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next()?).ok()?;
    // No `Value` is made of what nobody has signed: one key makes it parse a string again, to any depth.
    Some(serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(&header).ok()?.contains_key("crit"))
}

/// The keys of a JWKS that can verify signatures. Issuers list others too, for which the library refuses a whole set.
pub(crate) fn keys_in(jwks: &[u8]) -> anyhow::Result<Vec<Key>> {
    let jwks: Value = serde_json::from_str(&sakia_text::decode(jwks)?).context("it is not JSON")?;
    let keys = jwks["keys"].as_array().context("it has no list of keys; give the issuer's jwks_uri")?;
    Ok(keys.iter().cloned().filter_map(key).collect())
}

fn key(mut listed: Value) -> Option<Key> {
    // Some issuers pad their numbers, against the standard.
    for name in ["n", "e", "x", "y"] {
        if let Some(Value::String(digits)) = listed.get_mut(name) {
            digits.truncate(digits.trim_end_matches('=').len());
        }
    }
    let mut jwk: Jwk = serde_json::from_value(listed).ok()?;
    if jwk.common.public_key_use.as_ref().is_some_and(|purpose| *purpose != PublicKeyUse::Signature) {
        return None;
    }
    // Issuers that use Java's `BigInteger` put a zero in front of the modulus, and `ring` refuses that.
    if let AlgorithmParameters::RSA(rsa) = &mut jwk.algorithm
        && let [0, modulus @ ..] = BASE64_URL_SAFE_NO_PAD.decode(&rsa.n).ok()?.as_slice()
    {
        rsa.n = BASE64_URL_SAFE_NO_PAD.encode(modulus);
    }
    let algorithm = jwk.common.key_algorithm.map(|named| named.to_string().parse()).transpose().ok()?;
    Some(Key { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id, algorithm })
}

impl Token<'_> {
    /// Whose it is, or why it is refused. None if none of these keys has signed it.
    pub(crate) fn verify(
        &self,
        keys: &[Key],
        expected: &Expected,
        now_ms: i64,
    ) -> Option<Result<Identity, &'static str>> {
        let Header { alg, kid, .. } = &self.header;
        let mut validation = Validation::new(*alg);
        validation.set_issuer(&[&expected.issuer]);
        validation.set_audience(&[&expected.audience]);
        validation.set_required_spec_claims(&["iss", "aud"]);
        // The library would read the system's clock (R13).
        validation.validate_exp = false;

        let fits = |key: &&Key| key.algorithm.is_none_or(|only| only == *alg) && (kid.is_none() || key.id == *kid);
        keys.iter().filter(fits).find_map(|key| match jsonwebtoken::decode::<Value>(self.text, &key.key, &validation) {
            // The library also takes a list of issuers, which RFC 7519 does not allow.
            Ok(verified) if !verified.claims["iss"].is_string() => Some(Err(OTHER_ISSUER)),
            Ok(verified) => Some(identity(&verified.claims, &expected.user_claim, now_ms)),
            Err(error) => match error.kind() {
                ErrorKind::InvalidIssuer => Some(Err(OTHER_ISSUER)),
                ErrorKind::MissingRequiredClaim(claim) if claim == "iss" => Some(Err(OTHER_ISSUER)),
                ErrorKind::InvalidAudience | ErrorKind::MissingRequiredClaim(_) => Some(Err(OTHER_AUDIENCE)),
                ErrorKind::Json(_) => Some(Err(NOT_A_JWT)),
                _ => None,
            },
        })
    }

    /// It may be signed with a key that is newer than these.
    pub(crate) fn may_need_other_than(&self, keys: &[Key]) -> bool {
        self.header.kid.is_none() || keys.iter().all(|key| key.id != self.header.kid)
    }
}

fn identity(claims: &Value, user_claim: &str, now_ms: i64) -> Result<Identity, &'static str> {
    // A start that is no number never comes.
    let start_ms = claims.get("nbf").map(|start| start.as_f64().map_or(i64::MAX, |it| (it * 1000.0).ceil() as i64));
    let expiry_ms = claims["exp"].as_f64().map(|seconds| (seconds * 1000.0).floor() as i64);
    let left_ms = match oauth_session_admission(ClaimFacts { now_ms, start_ms, expiry_ms }) {
        OauthSession::HoldsFor { left_ms } => left_ms,
        OauthSession::NotYetValid => return Err("the token is not valid yet"),
        OauthSession::NoExpiry => return Err("the token has no expiry"),
        OauthSession::Expired => return Err("the token has expired"),
    };
    let fits = |user: &&str| (1..=PRINCIPAL_BYTES_MAX - USER_PREFIX.len()).contains(&user.len());
    let user = claims[user_claim].as_str().filter(fits).ok_or("the token names no user")?;
    Ok(Identity { user: user.into(), valid_for: Some(Duration::from_millis(left_ms)) })
}
