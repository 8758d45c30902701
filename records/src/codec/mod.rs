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

mod lz4;
mod snappy;
mod zstd;

use std::io::{self, Write};

use crate::BatchError;
use crate::source::{Body, Plain, Stream, UNDECODABLE};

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
        match self {
            Codec::None => batch.write_all(records),
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(batch, flate2::Compression::default());
                encoder.write_all(records)?;
                encoder.try_finish()
            }
            Codec::Snappy => snappy::compress(records, batch),
            Codec::Lz4 => lz4::compress(records, batch),
            Codec::Zstd => zstd::compress(records, batch),
        }
    }
}
