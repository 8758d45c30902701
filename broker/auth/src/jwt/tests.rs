use jsonwebtoken::EncodingKey;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use super::*;

const NOW_S: i64 = 1000;
const SEED: [u8; 32] = [7; 32];

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn with(mut object: Value, changes: &Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

fn jwk(changes: Value) -> Value {
    let public = encode(Ed25519KeyPair::from_seed_unchecked(&SEED).unwrap().public_key());
    with(json!({"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": public}), &changes)
}

fn token(header: Value, claims: Value) -> String {
    let header = with(json!({"alg": "EdDSA", "kid": "k"}), &header);
    let claims = with(json!({"iss": "issuer", "aud": "kafka", "sub": "alice", "exp": NOW_S + 60}), &claims);
    let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
    let signature = Ed25519KeyPair::from_seed_unchecked(&SEED).unwrap().sign(signed.as_bytes());
    format!("{signed}.{}", encode(signature))
}

fn user_of(token: &str, keys: &[Value]) -> Result<String, &'static str> {
    let keys = keys_in(json!({"keys": keys}).to_string().as_bytes()).unwrap();
    let expected = Expected { issuer: "issuer".into(), audience: "kafka".into(), user_claim: "sub".into() };
    Ok(parse(token)?.verify(&keys, &expected, NOW_S * 1000).ok_or("unsigned")??.user)
}

#[test]
fn claims_are_judged_at_the_time_that_is_given() {
    for (claims, expected) in [
        (json!({}), Ok("alice")),
        (json!({"aud": ["other", "kafka"], "nbf": NOW_S + 30, "exp": NOW_S as f64 + 0.25}), Ok("alice")),
        (json!({"nbf": NOW_S + 31}), Err("the token is not valid yet")),
        (json!({"nbf": "soon"}), Err("the token is not valid yet")),
        (json!({"exp": NOW_S}), Err("the token has expired")),
        (json!({"exp": null}), Err("the token has no expiry")),
        (json!({"iss": "other"}), Err(OTHER_ISSUER)),
        (json!({"iss": null}), Err(OTHER_ISSUER)),
        (json!({"iss": ["issuer"]}), Err(OTHER_ISSUER)),
        (json!({"iss": 1}), Err(OTHER_ISSUER)),
        (json!({"aud": "other"}), Err(OTHER_AUDIENCE)),
        (json!({"aud": []}), Err(OTHER_AUDIENCE)),
        (json!({"aud": null}), Err(OTHER_AUDIENCE)),
        (json!({"sub": 1}), Err("the token names no user")),
        (json!({"sub": "a".repeat(PRINCIPAL_BYTES_MAX)}), Err("the token names no user")),
    ] {
        let user = user_of(&token(json!({}), claims.clone()), &[jwk(json!({}))]);
        assert_eq!(user, expected.map(String::from), "{claims}");
    }
}

#[test]
fn a_header_chooses_neither_a_secret_nor_an_extension_nor_another_key() {
    for (header, expected) in [
        (json!({"kid": null}), Ok("alice")),
        (json!({"kid": "other"}), Err("unsigned")),
        (json!({"alg": "RS256"}), Err("unsigned")),
        (json!({"alg": "none"}), Err(OTHER_ALGORITHM)),
        (json!({"alg": "ES512"}), Err(OTHER_ALGORITHM)),
        (json!({"crit": ["exp"]}), Err("the token demands extensions that are not supported")),
    ] {
        let user = user_of(&token(header.clone(), json!({})), &[jwk(json!({}))]);
        assert_eq!(user, expected.map(String::from), "{header}");
    }
    let claims = json!({"iss": "issuer", "aud": "kafka", "sub": "alice", "exp": NOW_S + 60});
    let by_secret = jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(b"public")).unwrap();
    assert_eq!(user_of(&by_secret, &[json!({"kty": "oct", "k": encode("public")})]), Err(OTHER_ALGORITHM));
}

#[test]
fn a_key_serves_only_what_it_is_for_and_unknown_ones_are_passed_over() {
    let padded = format!("{}=", jwk(json!({}))["x"].as_str().unwrap());
    for (changes, serves) in [
        (json!({"use": "sig", "alg": "EdDSA"}), true),
        (json!({"x": padded}), true),
        (json!({"use": "enc"}), false),
        (json!({"alg": "ES256"}), false),
        (json!({"alg": "RSA-OAEP"}), false),
        (json!({"crv": "X25519"}), false),
    ] {
        let keys = [json!({"kty": "new"}), json!("no key"), jwk(changes.clone())];
        assert_eq!(user_of(&token(json!({}), json!({})), &keys).is_ok(), serves, "{changes}");
    }
}

#[test]
fn a_jwks_may_have_a_byte_order_mark() {
    let marked = format!("\u{feff}{}", json!({"keys": [jwk(json!({}))]}));
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [marked.as_bytes(), &utf16] {
        assert_eq!(keys_in(saved).unwrap().len(), 1);
    }
}

#[test]
fn a_string_in_the_header_is_never_parsed_as_json() {
    let header = json!({"$serde_json::private::RawValue": "[[["});
    assert_eq!(user_of(&token(header, json!({})), &[jwk(json!({}))]), Ok("alice".into()));
}

fn any_json() -> impl Strategy<Value = Value> {
    let words = prop::sample::select(vec!["issuer", "kafka", "alice", "", "EdDSA", "k", "OKP", "RSA", "AA=="]);
    let plain = prop_oneof![
        Just(Value::Null),
        words.prop_map(Value::from),
        (NOW_S - 100..NOW_S + 100).prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
    ];
    plain.prop_recursive(2, 4, 2, |inner| prop::collection::vec(inner, 0..3).prop_map(Value::from))
}

fn any_changes(names: &'static [&'static str]) -> impl Strategy<Value = Value> {
    prop::collection::vec((prop::sample::select(names), any_json()), 0..3).prop_map(Value::from_iter)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn a_signed_token_is_accepted_exactly_if_its_claims_hold(changes in any_changes(&["iss", "aud", "sub", "exp", "nbf"])) {
        let claims = with(json!({"iss": "issuer", "aud": "kafka", "sub": "alice", "exp": NOW_S + 60}), &changes);
        let audiences = claims["aud"].as_array().cloned().unwrap_or(vec![claims["aud"].clone()]);
        let holds = claims["iss"] == "issuer"
            && audiences.iter().all(Value::is_string)
            && audiences.contains(&json!("kafka"))
            && claims["exp"].as_f64().is_some_and(|end| end > NOW_S as f64)
            && claims.get("nbf").is_none_or(|start| start.as_f64().is_some_and(|it| it <= NOW_S as f64 + 30.0));
        let expected = claims["sub"].as_str().filter(|user| holds && !user.is_empty());
        let user = user_of(&token(json!({}), changes), &[jwk(json!({}))]).ok();
        prop_assert_eq!(user.as_deref(), expected);
    }

    #[test]
    fn no_header_or_key_gives_another_user(
        header in any_changes(&["alg", "kid", "typ", "jwk", "crit", "x5c"]),
        key in any_changes(&["kty", "crv", "kid", "x", "n", "e", "use", "alg"]),
    ) {
        let user = user_of(&token(header, json!({})), &[jwk(key)]).ok();
        prop_assert!(user.is_none_or(|user| user == "alice"));
    }

    #[test]
    fn a_changed_token_is_refused(at: prop::sample::Index, removed in 0..3usize, inserted in "[A-Da-d0_.=é-]{0,3}") {
        let signed = token(json!({}), json!({}));
        let mut changed = signed.clone();
        let at = at.index(signed.len());
        changed.replace_range(at..signed.len().min(at + removed), &inserted);
        prop_assert_eq!(user_of(&changed, &[jwk(json!({}))]).is_ok(), changed == signed);
    }
}
