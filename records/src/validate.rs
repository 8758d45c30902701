//! The checks that a producer's batch passes before it may enter a log, after Kafka's `LogValidator`.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::error::UNDECODABLE;
use crate::header::{ATTRIBUTES_AT, DELETE_HORIZON, LOG_APPEND_TIME, NO_TIMESTAMP, TRANSACTIONAL, only_batch};
use crate::heads::{Heads, Notes};
use crate::iterate::MORE_THAN_COUNTED;
use crate::layout::{BAD_LENGTH, BAD_VARINT, Layout};
use crate::repair::{reframe, rewrite};
use crate::source::{Body, Source};
use crate::{BatchError, Codec, HEADER_BYTES, Header, Refused, crc32c_continued, crc32c_joined};

const NOT_CONSECUTIVE: BatchError = BatchError::Invalid("its records' offsets are not consecutive");

/// Below this, reading a batch again is quicker than joining its checksum to another.
const JOINED_BYTES_MIN: usize = 4 << 10;
/// A repair may double a batch, and add this much.
const GROWTH_BYTES: usize = 4 << 10;

/// What the topic, the broker and the request's version allow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rules {
    /// The topic's `max.message.bytes`: the whole batch, as it was sent and after a repair.
    pub batch_bytes_max: usize,
    /// The most that a compressed batch's records may expand to.
    pub decompressed_bytes_max: usize,
    /// True on a compacted topic.
    pub key_required: bool,
    /// The timestamps allowed by `message.timestamp.before.max.ms` and `message.timestamp.after.max.ms`; `None`
    /// on a `LogAppendTime` topic. A record with no timestamp (-1) always passes.
    pub timestamps: Option<RangeInclusive<i64>>,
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
            timestamps: Some(i64::MIN..=i64::MAX),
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
/// A well-formed batch is returned as it came. One with a flaw that Kafka passes over is copied and made well formed.
pub fn validate(bytes: Bytes, rules: &Rules) -> Result<ValidBatch, Refused> {
    validate_noting(bytes, rules, &mut Heads::default())
}

/// As [`validate`]. If the batch is valid, `heads` has those of all its records, and after a repair perhaps more.
pub fn validate_noting(mut bytes: Bytes, rules: &Rules, heads: &mut Heads) -> Result<ValidBatch, Refused> {
    let sent = only_batch(&bytes)?;
    bytes.truncate(sent.length);
    check_header(&sent, &bytes, rules)?;
    let (max_timestamp, repaired) = match check_body(&sent, &bytes, rules, heads) {
        Ok(max_timestamp) => (max_timestamp, None),
        Err(refused) => repair(&sent, &bytes, rules, refused, heads).map(|(newest, batch)| (newest, Some(batch)))?,
    };
    let mut header = Header { max_timestamp, ..sent };
    // Only a broker may set these.
    header.attributes &= !(LOG_APPEND_TIME | DELETE_HORIZON);
    if sent.producer_id < 0 || sent.producer_epoch < 0 {
        // Kafka checks no sequence of such a batch, and counts it into no transaction.
        header.producer_id = -1;
        header.attributes &= !TRANSACTIONAL;
    }
    if header == sent && repaired.is_none() {
        return Ok(ValidBatch { header, bytes });
    }
    let mut corrected = repaired.unwrap_or_else(|| bytes.to_vec());
    header.write(&mut corrected);
    Ok(ValidBatch { header, bytes: corrected.into() })
}

/// In Kafka's order, so that a batch with two faults gets the same code.
fn check_header(header: &Header, batch: &[u8], rules: &Rules) -> Result<(), BatchError> {
    if header.codec() == Codec::Zstd && !rules.zstd_allowed {
        return Err(BatchError::ZstdNotAllowed);
    }
    if header.base_offset != 0 {
        return Err(BatchError::Invalid("a producer's base offset must be 0"));
    }
    check_size(batch, rules)?;
    header.verify(batch)?;
    let has_producer = header.producer_id >= 0;
    let epoch_min = if header.is_transactional() { 0 } else { -1 };
    let reason = if header.record_count <= 0 {
        "it has no records"
    } else if header.last_offset_delta != header.record_count - 1 {
        "its record count does not match its last offset delta"
    } else if header.is_control() {
        "clients may not write control batches"
    } else if has_producer && header.base_sequence < 0 {
        "it has a producer id, but a negative sequence"
    } else if has_producer && header.producer_epoch < epoch_min {
        return Err(BatchError::NegativeEpoch);
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(reason))
}

fn check_size(batch: &[u8], rules: &Rules) -> Result<(), BatchError> {
    if batch.len() > rules.batch_bytes_max {
        return Err(BatchError::TooLarge { bytes: batch.len(), bytes_max: rules.batch_bytes_max });
    }
    Ok(())
}

/// Mends what `check_body` has `refused`, if Kafka would take it. Returns the newest timestamp and the new batch.
#[cold]
fn repair(
    header: &Header,
    batch: &[u8],
    rules: &Rules,
    mut refused: Refused,
    heads: &mut Heads,
) -> Result<(i64, Vec<u8>), Refused> {
    let is_in_records = |refused: &Refused| matches!(refused.error, NOT_CONSECUTIVE | BAD_VARINT | BAD_LENGTH);
    let mut batch = Cow::Borrowed(batch);
    // A flaw in the records may hide one in the framing, which comes to light only at the end.
    if (is_in_records(&refused) || refused.error == UNDECODABLE)
        && let Some(reframed) = reframe(header, &batch, rules.decompressed_bytes_max)
    {
        match check_body(header, &reframed, rules, heads) {
            Ok(max_timestamp) => return Ok((max_timestamp, reframed)),
            Err(still) => refused = still,
        }
        batch = reframed.into();
    }
    if !is_in_records(&refused) {
        return Err(refused);
    }
    let rewritten = rewrite(header, &batch, rules.decompressed_bytes_max)?;
    let max_timestamp = check_body(header, &rewritten, rules, heads)?;
    check_size(&rewritten, rules)?;
    // Memory, room and quotas were charged for the bytes that were sent (R12).
    if rewritten.len() > 2 * header.length + GROWTH_BYTES {
        return Err(BatchError::Invalid("it is malformed, and would be more than twice as large if repaired").into());
    }
    Ok((max_timestamp, rewritten))
}

/// Parses every record, and returns the newest timestamp.
fn check_body(header: &Header, batch: &[u8], rules: &Rules, heads: &mut Heads) -> Result<i64, Refused> {
    let body = &batch[HEADER_BYTES..];
    if header.codec().ends_early_in_java(body) {
        return Err(UNDECODABLE.into());
    }
    match header.codec().open(body, rules.decompressed_bytes_max)? {
        Body::Plain(source) if heads.are_wanted() => check_records(source, header, rules, heads),
        Body::Stream(source) if heads.are_wanted() => check_records(source, header, rules, heads),
        Body::Plain(source) => check_records(source, header, rules, &mut ()),
        Body::Stream(source) => check_records(source, header, rules, &mut ()),
    }
}

fn check_records(
    mut source: impl Source,
    header: &Header,
    rules: &Rules,
    notes: &mut impl Notes,
) -> Result<i64, Refused> {
    let (earliest, latest) = rules.timestamps.clone().unwrap_or(i64::MIN..=i64::MAX).into_inner();
    let out_of_range = |timestamp| {
        let is_allowed = (earliest <= timestamp && timestamp <= latest) || timestamp == NO_TIMESTAMP;
        (!is_allowed).then_some(BatchError::Timestamp { timestamp, earliest, latest })
    };
    // Kafka forgives a claim of log append time only if it can judge the claimed time as every record's own.
    let bad_claim = match header.is_log_append_time() {
        false => None,
        true if rules.timestamps.is_none() || header.max_timestamp == NO_TIMESTAMP => Some(BatchError::TimestampType),
        true => out_of_range(header.max_timestamp),
    };
    let mut max_timestamp = NO_TIMESTAMP;
    let mut refused = None;
    for index in 0..header.record_count {
        let record = Layout::read_noting(&mut source, notes).map_err(|error| Refused::unreadable(index, error))?;
        if record.offset_delta != index {
            return Err(NOT_CONSECUTIVE.into());
        }
        // Clients wrap when they take the delta, and again when they add it.
        let timestamp = header.base_timestamp.wrapping_add(record.timestamp_delta);
        max_timestamp = max_timestamp.max(timestamp);
        if rules.key_required && record.key.is_none() {
            refused = Some(Refused::and_record(refused, index, BatchError::NoKey));
        } else if let Some(error) = bad_claim.or_else(|| out_of_range(timestamp)) {
            refused = Some(Refused::and_record(refused, index, error));
        }
    }
    if !source.at_end()? {
        return Err(MORE_THAN_COUNTED.into());
    }
    refused.map_or(Ok(max_timestamp), Err)
}
