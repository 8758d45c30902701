//! The fixed part at the front of a batch: reading it, writing it and changing it in place.

use bytes::{Buf, BufMut};

use crate::{BatchError, Codec, crc32c};

/// The bytes of a batch before its first record.
pub const HEADER_BYTES: usize = 61;

/// The least that follows the length field in any format: an empty message of format 0.
const MESSAGE_BYTES_MIN: usize = 14;
/// The length field counts the bytes after itself.
const LENGTH_END: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
/// The checksum covers everything from here on.
pub(crate) const ATTRIBUTES_AT: usize = 21;
const MAX_TIMESTAMP_AT: usize = 35;
const MAGIC: u8 = 2;

pub(crate) const BATCH_BYTES_MAX: usize = i32::MAX as usize;
pub(crate) const NO_TIMESTAMP: i64 = -1;

pub(crate) const CODEC_BITS: i16 = 0x07;
pub(crate) const LOG_APPEND_TIME: i16 = 0x08;
pub(crate) const TRANSACTIONAL: i16 = 0x10;
pub(crate) const CONTROL: i16 = 0x20;
pub(crate) const DELETE_HORIZON: i16 = 0x40;

const CUT_SHORT: BatchError = BatchError::Corrupt("it is cut short");
const TOO_SHORT: BatchError = BatchError::Corrupt("its length is less than a header's");
const NO_FORMAT: BatchError = BatchError::Corrupt("its magic byte names no message format");
const NO_CODEC: BatchError = BatchError::Corrupt("its attributes name no compression codec");

/// The header of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub base_offset: i64,
    /// The bytes of the whole batch, this header included.
    pub length: usize,
    pub leader_epoch: i32,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    /// Reads the header at the front of `bytes`. The records need not follow, and the checksum is not tested.
    pub fn parse(bytes: &[u8]) -> Result<Header, BatchError> {
        // Every format keeps its magic here, and an old message can be shorter than our header.
        match *bytes.get(MAGIC_AT).ok_or(CUT_SHORT)? {
            MAGIC => {}
            magic @ (0 | 1) => return Err(BatchError::OldFormat { magic }),
            _ => return Err(NO_FORMAT),
        }
        let mut fields = bytes.get(..HEADER_BYTES).ok_or(CUT_SHORT)?;
        let base_offset = fields.get_i64();
        let length = usize::try_from(fields.get_i32()).map_or(0, |rest| LENGTH_END + rest);
        let leader_epoch = fields.get_i32();
        fields.advance(size_of_val(&MAGIC));
        let header = Header {
            base_offset,
            length,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: fields.get_i64(),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
        };
        if length < HEADER_BYTES {
            return Err(TOO_SHORT);
        }
        if Codec::from_id(header.attributes & CODEC_BITS).is_none() {
            return Err(NO_CODEC);
        }
        Ok(header)
    }

    /// How the records are compressed. [`Header::parse`] has refused the ids that name no codec.
    pub fn codec(&self) -> Codec {
        Codec::from_id(self.attributes & CODEC_BITS).unwrap_or_default()
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// Whether `max_timestamp` stands for every record's timestamp.
    pub(crate) fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// The time after which compaction may drop the batch's tombstones and markers, once it has set one.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    /// The offset after the last one that the batch covers.
    pub fn end_offset(&self) -> i64 {
        self.base_offset.saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    /// Writes this header over the front of `batch`, taking its length and checksum from `batch`.
    pub(crate) fn write(&mut self, batch: &mut [u8]) {
        self.length = batch.len();
        let mut fields = &mut batch[..HEADER_BYTES];
        fields.put_i64(self.base_offset);
        fields.put_i32((self.length - LENGTH_END) as i32);
        fields.put_i32(self.leader_epoch);
        fields.put_u8(MAGIC);
        fields.put_u32(0);
        fields.put_i16(self.attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp);
        fields.put_i64(self.max_timestamp);
        fields.put_i64(self.producer_id);
        fields.put_i16(self.producer_epoch);
        fields.put_i32(self.base_sequence);
        fields.put_i32(self.record_count);
        self.crc = write_checksum(batch);
    }

    pub(crate) fn verify(&self, batch: &[u8]) -> Result<(), BatchError> {
        if crc32c(&batch[ATTRIBUTES_AT..]) != self.crc {
            return Err(BatchError::Corrupt("its checksum does not match"));
        }
        Ok(())
    }
}

/// The header and the bytes of the batch at the front of `bytes`.
pub(crate) fn first_batch(bytes: &[u8]) -> Result<(Header, &[u8]), BatchError> {
    let header = Header::parse(bytes)?;
    Ok((header, bytes.get(..header.length).ok_or(CUT_SHORT)?))
}

/// The header of the one batch that a producer sent for a partition. As in Kafka, bytes that are less than the batch
/// which they announce are no batch, whether they come first or after it.
pub(crate) fn only_batch(bytes: &[u8]) -> Result<Header, BatchError> {
    let none = BatchError::Invalid("a partition's records must be one whole batch, and there is none");
    let (batch, rest) = bytes.split_at(whole_length(bytes)?.ok_or(none)?);
    let header = Header::parse(batch).map_err(|error| match error {
        // Clients send a corrupt batch again, which cannot help if it arrived as it was sent.
        NO_CODEC if crc32c(&batch[ATTRIBUTES_AT..]) == (&batch[CRC_AT..]).get_u32() => {
            BatchError::Invalid("its attributes name no compression codec")
        }
        error => error,
    })?;
    match whole_length(rest)? {
        None => Ok(header),
        Some(_) => Err(BatchError::Invalid("a partition's records must be one batch, and there are more")),
    }
}

/// The length of the batch or the old message at the front of `bytes`, if all of it is there.
fn whole_length(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    let Some(mut front) = bytes.get(..LENGTH_END) else { return Ok(None) };
    let _base_offset = front.get_i64();
    let rest = usize::try_from(front.get_i32()).ok().filter(|rest| *rest >= MESSAGE_BYTES_MIN).ok_or(TOO_SHORT)?;
    if bytes.get(MAGIC_AT).is_some_and(|magic| *magic > MAGIC) {
        return Err(NO_FORMAT);
    }
    Ok(Some(LENGTH_END + rest).filter(|length| *length <= bytes.len()))
}

/// The batches that lie end to end in `bytes`. Checksums are not tested. An error, such as a last batch that is cut
/// short, is the final item.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<(Header, &[u8]), BatchError>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let batch = first_batch(bytes);
        bytes = batch.map_or(&[], |(header, _)| &bytes[header.length..]);
        Some(batch)
    })
}

/// Tests that `batch` is exactly one batch and that its checksum matches.
pub fn verify_checksum(batch: &[u8]) -> Result<(), BatchError> {
    let header = Header::parse(batch)?;
    if header.length != batch.len() {
        return Err(BatchError::Corrupt("its length field does not match its bytes"));
    }
    header.verify(batch)
}

/// The CRC-32C of the header bytes that a batch's own checksum leaves out, and of that checksum.
pub fn header_checksum(batch: &[u8]) -> u32 {
    crc32c(batch.get(..ATTRIBUTES_AT).unwrap_or(batch))
}

/// Gives a batch its place in a log. Both fields lie outside the checksum.
///
/// # Panics
/// If `batch` is shorter than a header.
pub fn patch(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    (&mut batch[..LENGTH_END]).put_i64(base_offset);
    (&mut batch[LENGTH_END..MAGIC_AT]).put_i32(leader_epoch);
}

/// Makes `time_ms` the timestamp of every record, as a topic with `message.timestamp.type=LogAppendTime` demands.
/// `batch` is exactly one batch, whose checksum the caller has tested: it is computed anew.
///
/// # Panics
/// If `batch` is shorter than a header.
pub fn stamp_log_append_time(batch: &mut [u8], time_ms: i64) {
    let attributes = (&batch[ATTRIBUTES_AT..]).get_i16();
    (&mut batch[ATTRIBUTES_AT..]).put_i16(attributes | LOG_APPEND_TIME);
    (&mut batch[MAX_TIMESTAMP_AT..]).put_i64(time_ms);
    write_checksum(batch);
}

fn write_checksum(batch: &mut [u8]) -> u32 {
    let crc = crc32c(&batch[ATTRIBUTES_AT..]);
    (&mut batch[CRC_AT..]).put_u32(crc);
    crc
}
