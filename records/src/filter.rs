//! Taking records out of a stored batch. Its span of offsets, its producer and its codec stay as they were.

use std::io;

use crate::builder::{put_deltas, put_varint};
use crate::header::{DELETE_HORIZON, NO_TIMESTAMP};
use crate::iterate::{place, walk};
use crate::source::Source;
use crate::{BatchError, HEADER_BYTES, Header, Record, layout, records};

/// As [`retain`], with the records for which `keep` says yes. It holds each record in turn.
pub fn filter(
    batch: &[u8],
    decompressed_bytes_max: usize,
    delete_horizon_ms: Option<i64>,
    mut keep: impl FnMut(&Record<'_>) -> bool,
) -> Result<Option<Vec<u8>>, BatchError> {
    let kept = records(batch, decompressed_bytes_max).map(|record| Ok(keep(&record?)));
    retain(batch, decompressed_bytes_max, delete_horizon_ms, &kept.collect::<Result<Vec<_>, BatchError>>()?)
}

/// The batch with only the records that have `true` at their place in `kept`, or `None` if that leaves none. They go
/// straight from the decompressor to the compressor, so none is ever held.
///
/// A `delete_horizon_ms` takes the place of the base timestamp, as in Kafka (KIP-534).
pub fn retain(
    batch: &[u8],
    decompressed_bytes_max: usize,
    delete_horizon_ms: Option<i64>,
    kept: &[bool],
) -> Result<Option<Vec<u8>>, BatchError> {
    let copy = |sink: &mut dyn FnMut(&[u8])| copy(batch, decompressed_bytes_max, delete_horizon_ms, kept, sink);
    // Some consumers need zstd's frame to begin with the length of its content, so that is counted first.
    let mut length = 0;
    let mut header = copy(&mut |piece| length += piece.len())?;
    if header.record_count == 0 {
        return Ok(None);
    }
    let mut filtered = vec![0; HEADER_BYTES];
    let compressed = header.codec().compress_from(None, length, &mut filtered, |encoder| {
        let mut written = Ok(());
        let mut write = |piece: &[u8]| {
            if written.is_ok() {
                written = encoder.write_all(piece);
            }
        };
        copy(&mut write).map_err(io::Error::other)?;
        written
    });
    compressed.map_err(|_| BatchError::Invalid("its records do not compress"))?;
    header.write(&mut filtered);
    Ok(Some(filtered))
}

/// Shows `sink` the bytes of the records that are kept, and gives the header for them.
fn copy(
    batch: &[u8],
    decompressed_bytes_max: usize,
    delete_horizon_ms: Option<i64>,
    kept: &[bool],
    sink: &mut dyn FnMut(&[u8]),
) -> Result<Header, BatchError> {
    let old = Header::parse(batch)?;
    let mut header = Header {
        attributes: (old.attributes & !DELETE_HORIZON) | delete_horizon_ms.map_or(0, |_| DELETE_HORIZON),
        max_timestamp: NO_TIMESTAMP,
        record_count: 0,
        ..old
    };
    let mut kept = kept.iter();
    let mut length = Vec::new();
    let mut deltas = Vec::new();
    let copied = walk(batch, decompressed_bytes_max, |old, body| {
        let end = layout::end(body)?;
        let (timestamp_delta, offset_delta) = layout::deltas(body)?;
        let rest = layout::left_until(body, end)?;
        if kept.next() != Some(&true) {
            return body.skip(rest);
        }
        let (_, timestamp) = place(old, timestamp_delta, offset_delta);
        if header.record_count == 0 {
            header.base_timestamp = delete_horizon_ms.unwrap_or(timestamp);
        }
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.record_count += 1;
        deltas.clear();
        put_deltas(&mut deltas, timestamp.wrapping_sub(header.base_timestamp), offset_delta.into());
        length.clear();
        put_varint(&mut length, (deltas.len() + rest) as i64);
        sink(&length);
        sink(&deltas);
        body.pass(rest, &mut *sink)
    });
    copied.collect::<Result<(), _>>()?;
    Ok(header)
}

/// A batch of no records and no producer over the same offsets. It moves a consumer past them at the end of a log.
pub fn emptied(batch: &Header) -> Vec<u8> {
    empty_batch(batch.base_offset, batch.last_offset_delta, batch.leader_epoch)
}

/// As [`emptied`], where there is no batch to start from.
pub fn empty_batch(base_offset: i64, last_offset_delta: i32, leader_epoch: i32) -> Vec<u8> {
    let mut empty = vec![0; HEADER_BYTES];
    Header {
        base_offset,
        length: HEADER_BYTES,
        leader_epoch,
        crc: 0,
        attributes: 0,
        last_offset_delta,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    }
    .write(&mut empty);
    empty
}
