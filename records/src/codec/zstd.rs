//! Zstandard, with a window of our choosing and not the sender's.

use std::io::{self, Cursor, Read, Write};

use crate::source::Stream;

const MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const FLAGS_AT: usize = 4;
/// A frame with this flag has no window descriptor: its window is its content.
const SINGLE_SEGMENT: u8 = 0x20;
const WINDOW_AT: usize = 5;

/// A smaller window would also lower the size allowed to a block.
const WINDOW_LOG_MIN: u32 = 17;
const WINDOW_LOG_MAX: u32 = 25;
/// The largest window that consumers accept.
const CONSUMER_WINDOW_LOG_MAX: u32 = 27;
/// The higher levels' tables grow with the window. With this one they take at most 18 MiB, and with their own 700 MiB.
const ENCODER_WINDOW_LOG: u32 = 20;

pub(super) fn open(bytes: &[u8], mut bytes_max: usize) -> Option<Stream<'_>> {
    let window_log = bytes_max.clamp(1 << WINDOW_LOG_MIN, 1 << WINDOW_LOG_MAX).next_power_of_two().ilog2();
    let (front, rest) = bytes.split_first_chunk::<{ WINDOW_AT + 1 }>()?;
    let mut front = *front;

    // A streaming producer at a high level asks for up to 128 MiB however little it sends. Content that fits in a
    // smaller window decodes the same there, so the decoder is shown that window and the content is held to it.
    let oversized = descriptor(window_log) + 1..=descriptor(CONSUMER_WINDOW_LOG_MAX);
    if front.starts_with(MAGIC) && front[FLAGS_AT] & SINGLE_SEGMENT == 0 && oversized.contains(&front[WINDOW_AT]) {
        front[WINDOW_AT] = descriptor(window_log);
        bytes_max = bytes_max.min(1 << window_log);
    }

    let mut decoder = ::zstd::Decoder::with_buffer(Cursor::new(front).chain(rest)).ok()?;
    decoder.window_log_max(window_log).ok()?;
    Some(Stream::new(decoder, bytes_max))
}

/// The window descriptor for `2^window_log` bytes (RFC 8878, section 3.1.1.1.2).
fn descriptor(window_log: u32) -> u8 {
    ((window_log - 10) << 3) as u8
}

pub(super) fn encoder<Batch: Write>(
    level: Option<i32>,
    length: usize,
    batch: Batch,
) -> io::Result<::zstd::Encoder<'static, Batch>> {
    let mut encoder = ::zstd::Encoder::new(batch, level.unwrap_or(::zstd::DEFAULT_COMPRESSION_LEVEL))?;
    if level.is_some_and(|level| level > ::zstd::DEFAULT_COMPRESSION_LEVEL) {
        encoder.window_log(ENCODER_WINDOW_LOG)?;
    }
    encoder.set_pledged_src_size(Some(length as u64))?;
    Ok(encoder)
}
