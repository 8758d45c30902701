//! A signed JSON Web Token (RFC 7519), and the public keys that can vouch for one (RFC 7517). It is told the time.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, DecodingKey};
use sakia_state::security::{PRINCIPAL_BYTES_MAX, USER_PREFIX};
use serde_json::{Map, Value};

use super::sasl::Identity;

/// The issuer's clock may be this far ahead of ours.
const SKEW_MS: f64 = 30_000.0;

type Object = Map<String, Value>;

/// Nothing in it is to be believed until a key has vouched for it.
pub(super) struct Token<'a> {
    algorithm: Algorithm,
    key_id: Option<String>,
    signed: &'a str,
    signature: &'a str,
    claims: Object,
}

pub(super) struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

/// What a token's claims must say.
#[derive(Debug, Clone)]
pub(super) struct Expected {
    pub issuer: String,
    pub audience: String,
    pub user_claim: String,
}

pub(super) fn parse(token: &str) -> Result<Token<'_>, &'static str> {
    const FORM: &str = "the token is not a signed JWT";
    let (signed, signature) = token.rsplit_once('.').ok_or(FORM)?;
    let (header, claims) = signed.split_once('.').ok_or(FORM)?;
    let object = |part| serde_json::from_slice::<Object>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
    let (header, claims) = (object(header).ok_or(FORM)?, object(claims).ok_or(FORM)?);
    if header.contains_key("crit") {
        return Err("the token demands extensions that are not supported");
    }
    let algorithm = text(&header, "alg").and_then(|name| name.parse().ok());
    let algorithm = (algorithm.filter(|it| !matches!(it, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512)))
        .ok_or("the token is not signed with RSA, ECDSA on P-256 or P-384, or Ed25519")?;
    Ok(Token { algorithm, key_id: text(&header, "kid").map(Into::into), signed, signature, claims })
}

/// The keys of a JWKS that can verify signatures. Issuers list others too, which are passed over.
pub(super) fn keys_in(jwks: &[u8]) -> Result<Vec<Key>, &'static str> {
    let jwks = jwks.strip_prefix("\u{feff}".as_bytes()).unwrap_or(jwks);
    let jwks: Value = serde_json::from_slice(jwks).map_err(|_| "it is not JSON")?;
    let keys = jwks["keys"].as_array().ok_or("it has no list of keys; give the issuer's jwks_uri")?;
    Ok(keys.iter().filter_map(|listed| key(listed.as_object()?)).collect())
}

fn key(listed: &Object) -> Option<Key> {
    use Algorithm::*;
    let field = |name| text(listed, name);
    // Some issuers pad, against the standard.
    let number = |name| field(name).map(|digits| digits.trim_end_matches('='));
    let (family, key): (&[Algorithm], _) = match (field("kty")?, field("crv")) {
        _ if field("use").is_some_and(|purpose| purpose != "sig") => return None,
        ("RSA", _) => {
            let [modulus, exponent] = ["n", "e"].map(|name| BASE64_URL_SAFE_NO_PAD.decode(number(name)?).ok());
            let (modulus, exponent) = (modulus?, exponent?);
            let key = DecodingKey::from_rsa_raw_components(modulus.strip_prefix(&[0]).unwrap_or(&modulus), &exponent);
            (&[RS256, RS384, RS512, PS256, PS384, PS512], key)
        }
        ("EC", Some("P-256")) => (&[ES256], DecodingKey::from_ec_components(number("x")?, number("y")?).ok()?),
        ("EC", Some("P-384")) => (&[ES384], DecodingKey::from_ec_components(number("x")?, number("y")?).ok()?),
        ("OKP", Some("Ed25519")) => (&[EdDSA], DecodingKey::from_ed_components(number("x")?).ok()?),
        _ => return None,
    };
    let is_meant = |algorithm: &Algorithm| field("alg").is_none_or(|name| name.parse().ok() == Some(*algorithm));
    Some(Key { id: field("kid").map(Into::into), algorithms: family.iter().copied().filter(is_meant).collect(), key })
}

fn text<'a>(object: &'a Object, name: &str) -> Option<&'a str> {
    object.get(name)?.as_str()
}

impl Token<'_> {
    pub(super) fn is_signed_by_any(&self, keys: &[Key]) -> bool {
        let fits =
            |key: &&Key| key.algorithms.contains(&self.algorithm) && (self.key_id.is_none() || key.id == self.key_id);
        keys.iter().filter(fits).any(|key| {
            jsonwebtoken::crypto::verify(self.signature, self.signed.as_bytes(), &key.key, self.algorithm)
                .unwrap_or(false)
        })
    }

    /// It may be signed with a key that is newer than these.
    pub(super) fn may_need_other_than(&self, keys: &[Key]) -> bool {
        self.key_id.is_none() || keys.iter().all(|key| key.id != self.key_id)
    }

    pub(super) fn identity(&self, expected: &Expected, now_ms: i64) -> Result<Identity, &'static str> {
        let claims = &self.claims;
        if text(claims, "iss") != Some(&expected.issuer) {
            return Err("the token is of another issuer");
        }
        let audiences =
            claims.get("aud").map_or(&[][..], |aud| aud.as_array().map_or(std::slice::from_ref(aud), Vec::as_slice));
        if !audiences.iter().any(|audience| audience.as_str() == Some(&expected.audience)) {
            return Err("the token is for another audience");
        }
        let ms_until = |seconds: &Value| seconds.as_f64().map(|seconds| seconds * 1000.0 - now_ms as f64);
        if claims.get("nbf").is_some_and(|start| ms_until(start).is_none_or(|wait_ms| wait_ms > SKEW_MS)) {
            return Err("the token is not valid yet");
        }
        let left_ms = claims.get("exp").and_then(ms_until).ok_or("the token has no expiry")? as u64;
        if left_ms == 0 {
            return Err("the token has expired");
        }
        let fits = |user: &&str| (1..=PRINCIPAL_BYTES_MAX - USER_PREFIX.len()).contains(&user.len());
        let user = text(claims, &expected.user_claim).filter(fits).ok_or("the token names no user")?;
        Ok(Identity { user: user.into(), valid_for: Some(Duration::from_millis(left_ms)) })
    }
}
