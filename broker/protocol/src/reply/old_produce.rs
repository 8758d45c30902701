//! Produce versions 0 to 2, which are advertised but carry old message formats. The protocol crate does not have them.

use bytes::{Buf, BufMut};
use kafka_protocol::ResponseError;
use sakia_records::Rope;

use crate::guard::ELEMENTS_MAX;

/// Answers every partition with UNSUPPORTED_VERSION, so that the client fails at once instead of retrying for ever.
///
/// None for a malformed request, and for one with `acks=0`, which only a closed connection can refuse.
pub fn old_produce_refusal(frame: &[u8], version: i16, correlation_id: i32) -> Option<Rope> {
    let mut request = frame.get(8..)?;
    string(&mut request)?;
    let acks = request.try_get_i16().ok()?;
    let _timeout = request.try_get_i32().ok()?;
    let mut response = vec![0; 4];
    response.put_i32(correlation_id);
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
            if version >= 2 {
                response.put_i64(-1);
            }
        }
    }
    if version >= 1 {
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
