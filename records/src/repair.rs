//! Writing anew a batch that Kafka takes although it is not well formed, so that no reader here ever meets one.
//!
//! Nothing here vouches for its result, which is validated like any other batch.

use crate::builder::{put_deltas, put_varint};
use crate::iterate::MORE_THAN_COUNTED;
use crate::layout::{BAD_LENGTH, BAD_VARINT, NULL_HEADER_KEY, WRONG_LENGTH};
use crate::source::{Body, Source};
use crate::{BatchError, HEADER_BYTES, Header, Refused};

/// The batch with its codec's framing mended, if that changes it. Its header is left for the caller to write.
pub(crate) fn reframe(header: &Header, batch: &[u8], decompressed_bytes_max: usize) -> Option<Vec<u8>> {
    let (front, body) = batch.split_at(HEADER_BYTES);
    let reframed = header.codec().reframe(body, decompressed_bytes_max).filter(|reframed| reframed != body)?;
    Some([front, &reframed].concat())
}

/// The batch with its records as Kafka reads them, at consecutive offsets. Its header is left for the caller to write.
pub(crate) fn rewrite(header: &Header, batch: &[u8], decompressed_bytes_max: usize) -> Result<Vec<u8>, Refused> {
    let (front, body) = batch.split_at(HEADER_BYTES);
    let mut body = header.codec().open(body, decompressed_bytes_max)?;
    let mut records = Vec::new();
    for index in 0..header.record_count {
        copy_record(&mut body, index, &mut records).map_err(|error| Refused::unreadable(index, error))?;
    }
    if !body.at_end()? {
        return Err(MORE_THAN_COUNTED.into());
    }
    let mut rewritten = front.to_vec();
    let compressed = header.codec().compress(&records, &mut rewritten);
    compressed.map_err(|_| BatchError::Invalid("its records do not compress"))?;
    Ok(rewritten)
}

fn copy_record(body: &mut Body<'_>, index: i32, out: &mut Vec<u8>) -> Result<(), BatchError> {
    let end = count(body)?.saturating_add(body.position());
    let start = out.len();
    let _unused_attributes = body.byte()?;
    let timestamp_delta = varint::<64>(body)?;
    let _offset_delta = varint::<32>(body)?;
    put_deltas(out, timestamp_delta, index.into());
    let _has_key = copy_field(body, out)?;
    let _has_value = copy_field(body, out)?;
    let header_count = count(body)?;
    put_varint(out, header_count as i64);
    for _ in 0..header_count {
        copy_field(body, out)?.then_some(()).ok_or(NULL_HEADER_KEY)?;
        copy_field(body, out)?;
    }
    if body.position() != end {
        return Err(WRONG_LENGTH);
    }
    // The record's length goes before it, and is known only now.
    let fields_bytes = out.len() - start;
    put_varint(out, fields_bytes as i64);
    let length_bytes = out.len() - start - fields_bytes;
    out[start..].rotate_right(length_bytes);
    Ok(())
}

/// Says whether the field is there. Any negative length stands for null.
fn copy_field(body: &mut Body<'_>, out: &mut Vec<u8>) -> Result<bool, BatchError> {
    let length = varint::<32>(body)?.max(-1);
    put_varint(out, length);
    body.pass(length.max(0) as usize, |piece| out.extend_from_slice(piece))?;
    Ok(length >= 0)
}

fn count(body: &mut Body<'_>) -> Result<usize, BatchError> {
    usize::try_from(varint::<32>(body)?).map_err(|_| BAD_LENGTH)
}

/// A zigzag varint as Java reads it, which drops the last byte's bits beyond `BITS`.
fn varint<const BITS: u32>(body: &mut Body<'_>) -> Result<i64, BatchError> {
    let mut zigzag = 0_u64;
    for shift in (0..BITS).step_by(7) {
        let byte = body.byte()?;
        zigzag |= (u64::from(byte & 0x7f) << shift) & (u64::MAX >> (64 - BITS));
        if byte & 0x80 == 0 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(BAD_VARINT)
}
