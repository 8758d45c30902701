//! Produce versions 0 to 2, which are advertised but carry old message formats. The protocol crate does not have them.

use bytes::{Buf, BufMut};
use kafka_protocol::ResponseError;
use sakia_records::Rope;

use crate::api::{Answer, Call, Close};
use crate::guard::ELEMENTS_MAX;

/// Answers every partition with UNSUPPORTED_VERSION, so that the client fails at once instead of retrying for ever.
pub(crate) fn refuse_old_produce(call: &Call, frame: &[u8]) -> Answer {
    let reason = "Produce below version 3 is not served; use a client for Kafka 0.11 or later";
    call.broker.security.refusals.request_refused(&call.client.host, reason);
    refusal(call, frame).map(Some).ok_or_else(|| Close::because(reason))
}

/// None for a malformed request, and for one with `acks=0`, which only a closed connection can refuse.
fn refusal(call: &Call, frame: &[u8]) -> Option<Rope> {
    let mut request = frame.get(8..)?;
    string(&mut request)?;
    let (acks, _timeout) = (request.try_get_i16().ok()?, request.try_get_i32().ok()?);
    let mut response = vec![0; 4];
    response.put_i32(call.correlation_id);
    let mut elements = 0;
    let mut count = |request: &mut &[u8], response: &mut Vec<u8>| {
        let count = request.try_get_u32().ok()?;
        response.put_u32(count);
        elements += count as usize;
        (elements <= ELEMENTS_MAX).then_some(count)
    };
    for _ in 0..count(&mut request, &mut response)? {
        let name = string(&mut request)?;
        response.put_u16(name.len() as u16);
        response.put_slice(name);
        for _ in 0..count(&mut request, &mut response)? {
            response.put_i32(request.try_get_i32().ok()?);
            let length = request.try_get_i32().ok()?.max(0);
            request.split_off(..length as usize)?;
            response.put_i16(ResponseError::UnsupportedVersion.code());
            response.put_i64(-1);
            if call.version >= 2 {
                response.put_i64(-1);
            }
        }
    }
    if call.version >= 1 {
        response.put_i32(0);
    }
    let length = response.len() as u32 - 4;
    response[..4].copy_from_slice(&length.to_be_bytes());
    (acks != 0).then(|| response.into())
}

fn string<'frame>(request: &mut &'frame [u8]) -> Option<&'frame [u8]> {
    let length = request.try_get_i16().ok()?.max(0);
    request.split_off(..length as usize)
}
