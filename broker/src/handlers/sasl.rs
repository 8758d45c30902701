//! SaslHandshake and SaslAuthenticate.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::Failure;
use crate::api::{Call, Close};

/// Clients turn a lifetime into nanoseconds, which a token that holds for centuries would overflow.
const LIFETIME_MS_MAX: u128 = 24 * 24 * 3_600_000;

pub(super) async fn handshake(call: Call, request: SaslHandshakeRequest) -> Result<SaslHandshakeResponse, Close> {
    let error = call.choose_mechanism(&request.mechanism).err();
    let offered =
        call.broker.config.security.mechanisms.iter().filter(|_| error != Some(ResponseError::IllegalSaslState));
    Ok(SaslHandshakeResponse::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_mechanisms(offered.map(|mechanism| mechanism.name().into()).collect()))
}

pub(super) async fn authenticate(
    call: Call,
    request: SaslAuthenticateRequest,
) -> Result<SaslAuthenticateResponse, Close> {
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    Ok(match call.authenticate(&request.auth_bytes).await? {
        Ok((answer, lifetime)) => {
            let lifetime_ms = lifetime.filter(|_| call.version > 0).map_or(0, |it| it.as_millis().min(LIFETIME_MS_MAX));
            response.with_auth_bytes(answer.into()).with_session_lifetime_ms(lifetime_ms as i64)
        }
        Err(Failure { code, message }) => response.with_error_code(code).with_error_message(message),
    })
}
