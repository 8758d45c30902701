//! The records of a benchmark. Each says who wrote it and when, and its other bytes follow from that.
//!
//! So a reader can check a record with nothing remembered, and a writer can make a batch again to resend it.

use std::sync::LazyLock;

use bytes::{Buf, BufMut, BytesMut};
use sakia_records::{BatchBuilder, BatchError, Codec, HEADER_BYTES, NewRecord, Producer, crc32c};

pub const STAMP_BYTES: usize = 32;
pub const RECORD_BYTES_MAX: usize = 4 << 20;
/// The most that a record's lengths, time and offset take.
pub const FRAMING_BYTES_MAX: usize = 16;
const MAGIC: u8 = 2;
const LENGTH_AT: usize = 8;
const CRC_AT: usize = 17;

/// Bytes that do not compress. Successive records take successive slices, so a batch repeats none of them.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = Vec::with_capacity(2 * RECORD_BYTES_MAX);
    (0..RECORD_BYTES_MAX as u64 / 4).for_each(|word| noise.extend_from_slice(&mix(word).to_le_bytes()));
    noise
});

/// Makes the noise, so that no record's latency includes that.
pub fn prepare() {
    LazyLock::force(&NOISE);
}

/// SplitMix64.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// The records of one producer in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    pub partition: i32,
    pub trial: u32,
    pub producer: u32,
}

/// What a record's value begins with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub stream: Stream,
    /// Counts the stream's records from 0.
    pub number: u64,
    /// When it was meant to be sent, from the trial's start.
    pub due_ns: u64,
}

impl Stamp {
    /// The stamp of a value that begins with one, and whether its other bytes are as they were written.
    pub fn read(partition: i32, value: &[u8]) -> Option<(Stamp, bool)> {
        let (head, rest) = value.split_at_checked(STAMP_BYTES).filter(|_| value.len() <= RECORD_BYTES_MAX)?;
        let mut fields = head;
        let stream = Stream { partition, trial: fields.get_u32(), producer: fields.get_u32() };
        let stamp = Stamp { stream, number: fields.get_u64(), due_ns: fields.get_u64() };
        let (written_head, written_rest) = stamp.value(value.len());
        (head == written_head).then(|| (stamp, rest == written_rest))
    }

    /// The two parts of the value.
    pub fn value(&self, bytes: usize) -> ([u8; STAMP_BYTES], &'static [u8]) {
        let Stamp { stream, number, due_ns } = *self;
        let writer = u64::from(stream.trial) << 32 | u64::from(stream.producer);
        let seed = mix(mix(writer) ^ stream.partition as u64);
        let check = mix(mix(mix(seed ^ number) ^ due_ns) ^ bytes as u64);
        let mut head = [0; STAMP_BYTES];
        for (field, word) in head.chunks_exact_mut(8).zip([writer, number, due_ns, check]) {
            field.copy_from_slice(&word.to_be_bytes());
        }
        let length = bytes - STAMP_BYTES;
        let position = seed.wrapping_add(number.wrapping_mul(length as u64)) as usize % RECORD_BYTES_MAX;
        (head, &NOISE[position..position + length])
    }
}

/// Successive records of a stream, due at even intervals.
#[derive(Debug, Clone, Copy)]
pub struct Batch {
    pub first: Stamp,
    pub count: u64,
    pub interval_ns: f64,
    pub timestamp_ms: i64,
}

impl Batch {
    pub fn stamps(&self) -> impl Iterator<Item = Stamp> {
        let first = self.first;
        let interval_ns = self.interval_ns;
        (0..self.count).map(move |index| Stamp {
            number: first.number + index,
            due_ns: first.due_ns + (index as f64 * interval_ns) as u64,
            ..first
        })
    }
}

/// How one producer's batches are made.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    pub record_bytes: usize,
    pub codec: Codec,
    /// The id and epoch of an idempotent producer.
    pub identity: Option<(i64, i16)>,
}

impl Format {
    fn producer(&self, batch: &Batch) -> Producer {
        let (id, epoch) = self.identity.unwrap_or((-1, -1));
        let base_sequence = self.identity.map_or(-1, |_| batch.first.number as i32 & i32::MAX);
        Producer { id, epoch, base_sequence, transactional: false }
    }

    /// Writes a batch into `out`, which is empty.
    pub fn write(&self, batch: &Batch, out: &mut BytesMut) -> Result<(), BatchError> {
        match self.codec {
            Codec::None => self.write_plain(batch, out),
            _ => out.put(self.build(batch)?),
        }
        Ok(())
    }

    pub fn build(&self, batch: &Batch) -> Result<bytes::Bytes, BatchError> {
        let mut builder = BatchBuilder::new(self.codec).with_producer(self.producer(batch));
        let mut value = Vec::with_capacity(self.record_bytes);
        for stamp in batch.stamps() {
            let (head, rest) = stamp.value(self.record_bytes);
            value.clear();
            value.extend_from_slice(&head);
            value.extend_from_slice(rest);
            builder.push(NewRecord { timestamp: batch.timestamp_ms, value: Some(&value), ..NewRecord::default() });
        }
        builder.finish()
    }

    /// The same bytes as [`Format::build`], which copies each of them four times.
    fn write_plain(&self, batch: &Batch, out: &mut BytesMut) {
        let producer = self.producer(batch);
        out.reserve(HEADER_BYTES + batch.count as usize * (self.record_bytes + FRAMING_BYTES_MAX));
        // The base offset and the length; no leader epoch; the checksum and the attributes.
        out.put_bytes(0, 12);
        out.put_i32(-1);
        out.put_u8(MAGIC);
        out.put_bytes(0, 6);
        out.put_i32(batch.count as i32 - 1);
        out.put_i64(batch.timestamp_ms);
        out.put_i64(batch.timestamp_ms);
        out.put_i64(producer.id);
        out.put_i16(producer.epoch);
        out.put_i32(producer.base_sequence);
        out.put_i32(batch.count as i32);
        for (index, stamp) in batch.stamps().enumerate() {
            let (head, rest) = stamp.value(self.record_bytes);
            put_varint(out, 4 + varint_bytes(index) + varint_bytes(self.record_bytes) + self.record_bytes);
            // No attributes, and the batch's time.
            out.put_u16(0);
            put_varint(out, index);
            // A null key.
            out.put_u8(1);
            put_varint(out, self.record_bytes);
            out.put_slice(&head);
            out.put_slice(rest);
            // No headers.
            out.put_u8(0);
        }
        let length = (out.len() - LENGTH_AT - 4) as u32;
        let crc = crc32c(&out[CRC_AT + 4..]);
        (&mut out[LENGTH_AT..]).put_u32(length);
        (&mut out[CRC_AT..]).put_u32(crc);
    }
}

/// Kafka's varints are Protobuf's zigzag ones.
fn put_varint(out: &mut BytesMut, value: usize) {
    prost::encoding::encode_varint(2 * value as u64, out);
}

fn varint_bytes(value: usize) -> usize {
    prost::encoding::encoded_len_varint(2 * value as u64)
}
