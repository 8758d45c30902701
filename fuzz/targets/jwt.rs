//! OAuth tokens and key sets. An input is a whole token, and also a header, claims and a JWKS with NUL between them.
//! The header and the claims are signed here, since no mutation would get past a signature.
#![no_main]

// By its path, since `sakia-auth` would bring TLS and an HTTP client into this build.
#[path = "../../broker/auth/src/jwt.rs"]
mod jwt;

/// What `jwt` needs of its crate.
mod sasl {
    pub struct Identity {
        pub user: String,
        pub valid_for: Option<std::time::Duration>,
    }
}

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

const NOW_MS: i64 = 1_000_000;

static ISSUER: LazyLock<(Ed25519KeyPair, Vec<jwt::Key>)> = LazyLock::new(|| {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).expect("any seed makes a key");
    let key = json!({"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": BASE64.encode(pair.public_key())});
    (pair, jwt::keys_in(json!({"keys": [key]}).to_string().as_bytes()).expect("it is a JWKS"))
});

fn accepted(token: &str, keys: &[jwt::Key]) -> Option<sasl::Identity> {
    let expected = jwt::Expected { issuer: "issuer".into(), audience: "kafka".into(), user_claim: "sub".into() };
    let token = jwt::parse(token).ok()?;
    assert!(token.may_need_other_than(&[]));
    token.verify(keys, &expected, NOW_MS)?.ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (pair, keys) = &*ISSUER;
    assert!(str::from_utf8(data).ok().and_then(|token| accepted(token, keys)).is_none());

    let mut parts = data.splitn(3, |byte| *byte == 0);
    let [header, claims, jwks] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    let signed = format!("{}.{}", BASE64.encode(header), BASE64.encode(claims));
    let token = format!("{signed}.{}", BASE64.encode(pair.sign(signed.as_bytes())));
    if let Ok(others) = jwt::keys_in(jwks) {
        accepted(&token, &others);
    }
    let Some(identity) = accepted(&token, keys) else { return };
    let claims: Value = serde_json::from_slice(claims).expect("claims that were accepted are JSON");
    assert!(claims["iss"] == "issuer" && claims["sub"] == identity.user && !identity.user.is_empty());
    assert!(claims["aud"] == "kafka" || claims["aud"].as_array().is_some_and(|all| all.contains(&json!("kafka"))));
    let ms_until = |name| claims.get(name).map(|it| it.as_f64().expect("a time is a number") * 1000.0 - NOW_MS as f64);
    assert!(ms_until("nbf").is_none_or(|wait_ms| wait_ms <= 30_000.0));
    let left_ms = identity.valid_for.expect("a token expires").as_millis() as f64;
    assert!(ms_until("exp").is_some_and(|end_ms| (1.0..=end_ms).contains(&left_ms)));
});
