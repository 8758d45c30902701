//! The arithmetic of SCRAM (RFC 5802), for both sides. As in Kafka, a password is its UTF-8 bytes, with no SASLprep.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::{digest, hmac, pbkdf2};
use sakia_kernels::authz::{SCRAM_ITERATIONS_MAX, SCRAM_ITERATIONS_MIN};
use sakia_state::proto::{ScramMechanism, Verifier};

use super::messages::{self, ClientFirst};

pub const MECHANISMS: [ScramMechanism; 2] = [ScramMechanism::Sha256, ScramMechanism::Sha512];
pub(super) const SALT_BYTES: usize = 16;

fn algorithms(mechanism: ScramMechanism) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        ScramMechanism::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        _ => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
    }
}

fn digest_of(mechanism: ScramMechanism) -> &'static digest::Algorithm {
    algorithms(mechanism).0.digest_algorithm()
}

fn sign(mechanism: ScramMechanism, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(mechanism).0, key), message).as_ref().to_vec()
}

fn hash(mechanism: ScramMechanism, bytes: &[u8]) -> Vec<u8> {
    digest::digest(digest_of(mechanism), bytes).as_ref().to_vec()
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

/// Takes the same time wherever the two differ.
fn is_same(left: &[u8], right: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[]);
    hmac::verify(&key, left, hmac::sign(&key, right).as_ref()).is_ok()
}

/// What AlterUserScramCredentials carries in place of a password.
pub fn salted_password(mechanism: ScramMechanism, password: &str, salt: &[u8], iterations: i32) -> Vec<u8> {
    let mut salted = vec![0; digest_of(mechanism).output_len()];
    let iterations = NonZeroU32::new(iterations.unsigned_abs()).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithms(mechanism).1, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

/// A salted password of the wrong length gives no keys, and the state refuses such a verifier.
pub fn verifier(mechanism: i32, iterations: i32, salt: &[u8], salted_password: &[u8]) -> Verifier {
    let mut verifier = Verifier { mechanism, iterations, salt: salt.into(), ..Verifier::default() };
    let mechanism = verifier.mechanism();
    if salted_password.len() == digest_of(mechanism).output_len() {
        verifier.stored_key = hash(mechanism, &sign(mechanism, salted_password, b"Client Key"));
        verifier.server_key = sign(mechanism, salted_password, b"Server Key");
    }
    verifier
}

pub fn new_verifier(mechanism: ScramMechanism, password: &str, random: u128) -> Verifier {
    let salt: [u8; SALT_BYTES] = random.to_be_bytes();
    let salted = salted_password(mechanism, password, &salt, SCRAM_ITERATIONS_MIN);
    verifier(mechanism.into(), SCRAM_ITERATIONS_MIN, &salt, &salted)
}

pub fn accepts(known: &Verifier, password: &str) -> bool {
    let salted = salted_password(known.mechanism(), password, &known.salt, known.iterations);
    is_same(&verifier(known.mechanism, known.iterations, &known.salt, &salted).stored_key, &known.stored_key)
}

/// A server that has sent its challenge.
pub(crate) struct ScramServer {
    verifier: Verifier,
    header: String,
    nonce: String,
    /// The first two messages, as the proof covers them.
    transcript: String,
}

impl ScramServer {
    pub(crate) fn new(first: &ClientFirst<'_>, verifier: Verifier, random: u128) -> (ScramServer, Vec<u8>) {
        let nonce = format!("{}{random:032x}", first.nonce);
        let challenge = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&verifier.salt), verifier.iterations);
        let transcript = format!("{},{challenge}", first.bare);
        (ScramServer { verifier, header: first.header.into(), nonce, transcript }, challenge.into())
    }

    /// The server's own proof, or none if the client's is wrong.
    pub(crate) fn finish(&self, message: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
        let last = messages::client_final(message)?;
        let mechanism = self.verifier.mechanism();
        // Older librdkafka repeats its own nonce before the whole one.
        if last.header != self.header.as_bytes() || !last.nonce.ends_with(&self.nonce) {
            return Err("SCRAM's last message does not continue this exchange");
        }
        let signed = format!("{},{}", self.transcript, last.without_proof);
        let mask = sign(mechanism, &self.verifier.stored_key, signed.as_bytes());
        let proved = is_same(&hash(mechanism, &xor(&last.proof, &mask)), &self.verifier.stored_key);
        Ok((proved && last.proof.len() == mask.len()).then(|| signature(&self.verifier, &signed)))
    }
}

fn signature(verifier: &Verifier, signed: &str) -> Vec<u8> {
    let signature = sign(verifier.mechanism(), &verifier.server_key, signed.as_bytes());
    format!("v={}", BASE64_STANDARD.encode(signature)).into()
}

/// The client's side.
pub struct ScramClient {
    mechanism: ScramMechanism,
    nonce: String,
    bare: String,
}

impl ScramClient {
    /// Gives the first message too. `nonce` is printable, has no comma, and is never used again.
    pub fn new(mechanism: ScramMechanism, user: &str, nonce: String) -> (ScramClient, Vec<u8>) {
        ScramClient::opening(mechanism, user, nonce, "")
    }

    /// As [`ScramClient::new`], for a delegation token. Its password is its HMAC in base64.
    pub fn with_token(mechanism: ScramMechanism, id: &str, nonce: String) -> (ScramClient, Vec<u8>) {
        ScramClient::opening(mechanism, id, nonce, &format!(",{}", messages::TOKEN_EXTENSION))
    }

    fn opening(mechanism: ScramMechanism, user: &str, nonce: String, extensions: &str) -> (ScramClient, Vec<u8>) {
        let bare = format!("n={},r={nonce}{extensions}", user.replace('=', "=3D").replace(',', "=2C"));
        let first = format!("n,,{bare}").into();
        (ScramClient { mechanism, nonce, bare }, first)
    }

    /// The answer to the server's challenge, and what a server that knows the password says next.
    pub fn answer(&self, challenge: &[u8], password: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        let mechanism = self.mechanism;
        let challenge = str::from_utf8(challenge).ok()?;
        let mut attributes = challenge.split(',');
        let mut next = |key| attributes.next()?.strip_prefix(key);
        let nonce = next("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64_STANDARD.decode(next("s=")?).ok()?;
        let iterations =
            next("i=")?.parse().ok().filter(|it| (SCRAM_ITERATIONS_MIN..=SCRAM_ITERATIONS_MAX).contains(it))?;

        let salted = salted_password(mechanism, password, &salt, iterations);
        let verifier = verifier(mechanism.into(), iterations, &salt, &salted);
        let without_proof = format!("c=biws,r={nonce}");
        let signed = format!("{},{challenge},{without_proof}", self.bare);
        let proof =
            xor(&sign(mechanism, &salted, b"Client Key"), &sign(mechanism, &verifier.stored_key, signed.as_bytes()));
        Some((format!("{without_proof},p={}", BASE64_STANDARD.encode(proof)).into(), signature(&verifier, &signed)))
    }
}
