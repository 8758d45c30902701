//! The checks that a producer's batch passes before it may enter a log, after Kafka's `LogValidator`.

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::header::{ATTRIBUTES_AT, DELETE_HORIZON, LOG_APPEND_TIME, NO_TIMESTAMP, first_batch};
use crate::iterate::MORE_THAN_COUNTED;
use crate::layout::Layout;
use crate::source::{Body, Source};
use crate::{BatchError, Codec, HEADER_BYTES, Header, crc32c_continued, crc32c_joined};

/// Below this, reading a batch again is quicker than joining its checksum to another.
const JOINED_BYTES_MIN: usize = 4 << 10;

/// What the topic, the broker and the request's version allow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rules {
    /// The topic's `max.message.bytes`: the whole batch as it was sent.
    pub batch_bytes_max: usize,
    /// The most that a compressed batch's records may expand to.
    pub decompressed_bytes_max: usize,
    /// True on a compacted topic.
    pub key_required: bool,
    /// The timestamps allowed by `message.timestamp.before.max.ms` and `message.timestamp.after.max.ms`; all of them
    /// on a `LogAppendTime` topic. A record with no timestamp (-1) always passes.
    pub timestamps: RangeInclusive<i64>,
    /// True from Produce version 7.
    pub zstd_allowed: bool,
}

impl Default for Rules {
    /// Kafka's default size limit, 64 MiB once decompressed, and no other restriction.
    fn default() -> Self {
        Rules {
            batch_bytes_max: 1_048_588,
            decompressed_bytes_max: 64 << 20,
            key_required: false,
            timestamps: i64::MIN..=i64::MAX,
            zstd_allowed: true,
        }
    }
}

/// One batch whose header tells the truth about its records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValidBatch {
    pub header: Header,
    pub bytes: Bytes,
}

impl ValidBatch {
    /// The CRC-32C of a run of bytes whose own is `before`, followed by this batch.
    pub fn checksum_after(&self, before: u32) -> u32 {
        if self.bytes.len() < JOINED_BYTES_MIN {
            return crc32c_continued(before, &self.bytes);
        }
        let (uncovered, covered) = self.bytes.split_at(ATTRIBUTES_AT);
        crc32c_joined(crc32c_continued(before, uncovered), self.header.crc, covered.len() as u64)
    }
}

/// Checks the records of one partition in a Produce request of version 3 or later.
///
/// The bytes are returned as they came, unless the header misstates the newest timestamp or claims what only a broker
/// may (log append time, a delete horizon). Then they are copied and the header is corrected.
pub fn validate(records: Bytes, rules: &Rules) -> Result<ValidBatch, BatchError> {
    if records.is_empty() {
        return Err(BatchError::Invalid("a partition's records must be one batch, and there is none"));
    }
    let (mut header, batch) = first_batch(&records)?;
    if header.length < records.len() {
        first_batch(&records[header.length..])?;
        return Err(BatchError::Invalid("a partition's records must be one batch, and there are more"));
    }
    if header.length > rules.batch_bytes_max {
        return Err(BatchError::TooLarge { bytes: header.length, bytes_max: rules.batch_bytes_max });
    }
    header.verify(batch)?;
    check_header(&header, rules)?;
    let max_timestamp = match header.codec().open(&batch[HEADER_BYTES..], rules.decompressed_bytes_max)? {
        Body::Plain(source) => check_records(source, &header, rules)?,
        Body::Stream(source) => check_records(source, &header, rules)?,
    };

    let attributes = header.attributes & !(LOG_APPEND_TIME | DELETE_HORIZON);
    if (header.attributes, header.max_timestamp) == (attributes, max_timestamp) {
        return Ok(ValidBatch { header, bytes: records });
    }
    (header.attributes, header.max_timestamp) = (attributes, max_timestamp);
    let mut corrected = batch.to_vec();
    header.write(&mut corrected);
    Ok(ValidBatch { header, bytes: corrected.into() })
}

fn check_header(header: &Header, rules: &Rules) -> Result<(), BatchError> {
    if header.codec() == Codec::Zstd && !rules.zstd_allowed {
        return Err(BatchError::ZstdNotAllowed);
    }
    let has_producer = header.producer_id >= 0;
    let reason = if header.base_offset != 0 {
        "a producer's base offset must be 0"
    } else if header.record_count <= 0 {
        "it has no records"
    } else if header.last_offset_delta != header.record_count - 1 {
        "its record count does not match its last offset delta"
    } else if header.is_control() {
        "clients may not write control batches"
    } else if header.producer_id < -1 {
        "its producer id is below -1"
    } else if has_producer && (header.producer_epoch < 0 || header.base_sequence < 0) {
        "it has a producer id, but a negative epoch or sequence"
    } else if header.is_transactional() && !has_producer {
        "it is transactional, but has no producer id"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(reason))
}

/// Parses every record, and returns the newest timestamp.
fn check_records(mut source: impl Source, header: &Header, rules: &Rules) -> Result<i64, BatchError> {
    let earliest = *rules.timestamps.start();
    let latest = *rules.timestamps.end();
    let mut max_timestamp = NO_TIMESTAMP;
    for index in 0..header.record_count {
        let record = Layout::read(&mut source)?;
        if record.offset_delta != index {
            return Err(BatchError::Invalid("its records' offsets are not consecutive"));
        }
        if rules.key_required && record.key.is_none() {
            return Err(BatchError::Invalid("a compacted topic accepts no record without a key"));
        }
        // Clients wrap when they take the delta, and again when they add it.
        let timestamp = header.base_timestamp.wrapping_add(record.timestamp_delta);
        if (timestamp < earliest || timestamp > latest) && timestamp != NO_TIMESTAMP {
            return Err(BatchError::Timestamp { index, timestamp, earliest, latest });
        }
        max_timestamp = max_timestamp.max(timestamp);
    }
    if !source.at_end()? {
        return Err(MORE_THAN_COUNTED);
    }
    Ok(max_timestamp)
}
