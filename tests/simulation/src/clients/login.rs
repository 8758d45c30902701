//! Logging in with SCRAM-SHA-256, and whether the outcome fits the journal.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac};
use sakia_protocol::ResponseError::SaslAuthenticationFailed;
use sakia_protocol::messages::{CreateDelegationTokenResponse, SaslAuthenticateRequest, SaslHandshakeRequest};
use sakia_state::proto::ScramMechanism;

use super::Client;
use crate::judge::Rules;
use crate::run::Check;

/// Stands for a password's hash, which is all that the protocol carries. So no seed spends its time on hashing.
pub(super) fn salted_password(salt: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, salt).as_ref().to_vec()
}

/// With the password that has this salt. A password works from its entry on, and until the next.
pub(super) async fn log_in(client: &mut Client, salt: Vec<u8>) -> Option<()> {
    let began_ms = client.world.run.now_ms();
    let user = client.name.clone();
    let is_in = exchange(client, &user, "", |_, _| salted_password(&salt)).await?;
    let is_right = |rules: &Rules| (rules.salts.get(&user) == Some(&salt)) == is_in;
    let is_right = client.world.witness.lock().access.has_held(began_ms, is_right);
    let (check, what) = if is_in { (Check::Unauthorized, "an old") } else { (Check::StaleNo, "no present") };
    client.demand(is_right, check, format_args!("{what} password works"));
    client.world.run.count(if is_in { "logins" } else { "logins refused" });
    if !is_in {
        client.hang_up();
    }
    is_in.then_some(())
}

/// A new token works at once. One that `is_brief` may have run out, which no entry need show yet.
pub(super) async fn log_in_with_token(
    client: &mut Client,
    token: &CreateDelegationTokenResponse,
    is_brief: bool,
) -> Option<()> {
    let password = BASE64_STANDARD.encode(&token.hmac);
    let hash =
        |salt: &[u8], iterations| sakia_auth::salted_password(ScramMechanism::Sha256, &password, salt, iterations);
    let is_in = exchange(client, &token.token_id, ",tokenauth=true", hash).await?;
    let is_alive = !is_brief && client.world.witness.lock().access.newest().has_token(&token.token_id);
    client.demand(is_in || !is_alive, Check::StaleNo, format_args!("a new token does not work"));
    is_in.then(|| client.world.run.count("logins with a token"))
}

/// Says whether the broker has taken the proof. `hash` is given the challenge's salt and iterations.
async fn exchange(
    client: &mut Client,
    name: &str,
    extensions: &str,
    hash: impl Fn(&[u8], i32) -> Vec<u8>,
) -> Option<bool> {
    let sign = |key: &[u8], message: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message);
    let say = |message: String| SaslAuthenticateRequest::default().with_auth_bytes(message.into());
    client.hang_up();
    let response = client.call(1, &SaslHandshakeRequest::default().with_mechanism("SCRAM-SHA-256".into())).await?;
    client.error("handshake", response.error_code, &[]);
    let first = format!("n={name},r={:x}{extensions}", client.dice().roll());
    let response = client.call(2, &say(format!("n,,{first}"))).await?;
    // An unknown token is refused here. An unknown user must not be, or that would give it away.
    let handled = if extensions.is_empty() { &[][..] } else { &[SaslAuthenticationFailed] };
    if client.error("challenge", response.error_code, handled).is_some() {
        return Some(false);
    }
    let challenge = str::from_utf8(&response.auth_bytes).ok()?;
    let attribute = |key| challenge.split(',').find_map(|it| it.strip_prefix(key));
    let last = format!("c=biws,r={}", attribute("r=")?);
    let salted = hash(&BASE64_STANDARD.decode(attribute("s=")?).ok()?, attribute("i=")?.parse().ok()?);
    let key = sign(&salted, b"Client Key");
    let stored_key = digest::digest(&digest::SHA256, key.as_ref());
    let mask = sign(stored_key.as_ref(), format!("{first},{challenge},{last}").as_bytes());
    let proof: Vec<u8> = key.as_ref().iter().zip(mask.as_ref()).map(|(key, mask)| key ^ mask).collect();
    let response = client.call(2, &say(format!("{last},p={}", BASE64_STANDARD.encode(proof)))).await?;
    Some(client.error("login", response.error_code, &[SaslAuthenticationFailed]).is_none())
}
