//! Kafka's compression codecs.
//!
//! Whatever a batch claims, decompressing it holds at most this much memory:
//!
//! | codec | memory |
//! |---|---|
//! | gzip | a window of 32 KiB |
//! | snappy | one block, at most 22 times its compressed size and within the limit on decompressed bytes |
//! | lz4 | one block, at most 255 times its compressed size and at most 4 MiB |
//! | zstd | a window of at most 32 MiB, less under a lower limit on decompressed bytes |

mod framing;
mod lz4;
mod snappy;
mod zstd;

use std::io::{self, BufWriter, IntoInnerError, Write};

use crate::BatchError;
use crate::error::UNDECODABLE;
use crate::source::{Body, Plain, Stream};

/// How a batch's records are compressed. The numbers are Kafka's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    /// The codec's name in a producer's `compression.type`.
    pub fn name(self) -> &'static str {
        match self {
            Codec::None => "none",
            Codec::Gzip => "gzip",
            Codec::Snappy => "snappy",
            Codec::Lz4 => "lz4",
            Codec::Zstd => "zstd",
        }
    }

    pub(crate) fn from_id(id: i16) -> Option<Codec> {
        Codec::ALL.into_iter().find(|codec| *codec as i16 == id)
    }

    /// Starts reading the bytes that follow a batch's header.
    #[inline]
    pub(crate) fn open(self, bytes: &[u8], decompressed_bytes_max: usize) -> Result<Body<'_>, BatchError> {
        let stream = match self {
            Codec::None => return Ok(Body::Plain(Plain::new(bytes))),
            Codec::Gzip => Some(Stream::new(flate2::bufread::MultiGzDecoder::new(bytes), decompressed_bytes_max)),
            Codec::Snappy => snappy::open(bytes, decompressed_bytes_max),
            Codec::Lz4 => lz4::open(bytes, decompressed_bytes_max),
            Codec::Zstd => zstd::open(bytes, decompressed_bytes_max),
        };
        stream.map(Body::Stream).ok_or(UNDECODABLE)
    }

    /// Appends `records`, compressed, to `batch`.
    pub(crate) fn compress(self, records: &[u8], batch: &mut Vec<u8>) -> io::Result<()> {
        self.compress_from(None, records.len(), batch, |encoder| encoder.write_all(records))
    }

    /// As [`Codec::compress`], for the `length` bytes that `write` writes. A `level` is Kafka's.
    pub(crate) fn compress_from(
        self,
        level: Option<i32>,
        length: usize,
        batch: &mut impl Write,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Codec::None => write(batch),
            Codec::Gzip => {
                let level = level.and_then(|level| u32::try_from(level).ok());
                let level =
                    level.map_or_else(flate2::Compression::default, |level| flate2::Compression::new(level.min(9)));
                fill(flate2::write::GzEncoder::new(batch, level), write)?.try_finish()
            }
            Codec::Snappy => fill(snappy::Encoder::new(batch)?, write).map(drop),
            Codec::Lz4 => fill(lz4::encoder(level, batch)?, write)?.finish().1,
            Codec::Zstd => fill(zstd::encoder(level, length, batch)?, write)?.finish().map(drop),
        }
    }
}

/// Gathers small writes into blocks, since each write costs an encoder much.
fn fill<Encoder: Write>(encoder: Encoder, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Encoder> {
    let mut buffered = BufWriter::with_capacity(snappy::XERIAL_BLOCK_BYTES, encoder);
    write(&mut buffered)?;
    buffered.into_inner().map_err(IntoInnerError::into_error)
}
