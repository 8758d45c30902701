//! SaslHandshake and SaslAuthenticate.

use bytes::{BufMut, Bytes};
use sakia_auth::Authenticated;
use sakia_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use sakia_protocol::{Failure, ResponseError};

use crate::call::{Answer, Call, Close};

/// Clients turn a lifetime into nanoseconds, which a token that holds for centuries would overflow.
const LIFETIME_MS_MAX: u128 = 24 * 24 * 3_600_000;

pub(super) async fn handshake(call: Call, request: SaslHandshakeRequest) -> Result<SaslHandshakeResponse, Close> {
    let error = call.client.session.choose_mechanism(&request.mechanism, call.version == 0).err();
    let offered =
        call.services.config.security.mechanisms.iter().filter(|_| error != Some(ResponseError::IllegalSaslState));
    Ok(SaslHandshakeResponse::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_mechanisms(offered.map(|mechanism| mechanism.name().into()).collect()))
}

pub(super) async fn authenticate(
    call: Call,
    request: SaslAuthenticateRequest,
) -> Result<SaslAuthenticateResponse, Close> {
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    Ok(match call.client.session.authenticate(&request.auth_bytes).await.map_err(Close::because)? {
        Ok(Authenticated { message, lifetime }) => {
            let lifetime_ms = lifetime.filter(|_| call.version > 0).map_or(0, |it| it.as_millis().min(LIFETIME_MS_MAX));
            response.with_auth_bytes(message.into()).with_session_lifetime_ms(lifetime_ms as i64)
        }
        Err(Failure { code, message }) => response.with_error_code(code).with_error_message(message),
    })
}

/// After version 0 of SaslHandshake the messages have no header, and only a closed connection can say "no".
pub(crate) async fn answer_bare_message(call: Call, message: Bytes) -> Answer {
    let authenticated = call.client.session.authenticate(&message).await.map_err(Close::because)?;
    let Ok(Authenticated { message, .. }) = authenticated else { return Ok(None) };
    let mut frame = Vec::with_capacity(4 + message.len());
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    Ok(Some(frame.into()))
}
