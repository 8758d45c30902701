//! Taking records out of a stored batch. Its span of offsets, its producer and its codec stay as they were.

use crate::builder::put_record;
use crate::header::{DELETE_HORIZON, NO_TIMESTAMP};
use crate::{BatchError, HEADER_BYTES, Header, NewRecord, Record, records};

/// The batch with only the records for which `keep` says yes, or `None` if that leaves none.
///
/// A `delete_horizon_ms` takes the place of the base timestamp, as in Kafka (KIP-534).
pub fn filter(
    batch: &[u8],
    decompressed_bytes_max: usize,
    delete_horizon_ms: Option<i64>,
    mut keep: impl FnMut(&Record<'_>) -> bool,
) -> Result<Option<Vec<u8>>, BatchError> {
    let old = Header::parse(batch)?;
    let mut header = Header {
        attributes: (old.attributes & !DELETE_HORIZON) | delete_horizon_ms.map_or(0, |_| DELETE_HORIZON),
        max_timestamp: NO_TIMESTAMP,
        record_count: 0,
        ..old
    };
    let mut kept = Vec::new();
    let mut fields = Vec::new();
    for record in records(batch, decompressed_bytes_max) {
        let record = record?;
        if !keep(&record) {
            continue;
        }
        if header.record_count == 0 {
            header.base_timestamp = delete_horizon_ms.unwrap_or(record.timestamp);
        }
        let headers: Vec<_> = record.headers().collect();
        let copy =
            NewRecord { timestamp: record.timestamp, key: record.key(), value: record.value(), headers: &headers };
        put_record(&mut kept, &mut fields, copy, header.base_timestamp, record.offset.wrapping_sub(old.base_offset));
        header.max_timestamp = header.max_timestamp.max(record.timestamp);
        header.record_count += 1;
    }
    if header.record_count == 0 {
        return Ok(None);
    }
    let mut filtered = vec![0; HEADER_BYTES];
    old.codec().compress(&kept, &mut filtered).map_err(|_| BatchError::Invalid("its records do not compress"))?;
    header.write(&mut filtered);
    Ok(Some(filtered))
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
