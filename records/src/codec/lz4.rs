//! One LZ4 frame of independent blocks, the only kind that Kafka's Java client reads.
//!
//! The frame is read here and only its blocks by the library. The library's frame reader clears a buffer of the stated
//! block size, up to 4 MiB for the smallest batch, and forgives a missing end mark, which consumers do not.

use std::hash::Hasher;
use std::io::{self, Cursor, ErrorKind, Read, Write};

use ::lz4::liblz4::{BlockChecksum, BlockMode, BlockSize, ContentChecksum};
use bytes::Buf;
use twox_hash::XxHash32;

use crate::source::Stream;

pub(super) const MAGIC: &[u8] = b"\x04\x22\x4d\x18";
/// Version 1 and independent blocks, with no dictionary.
const REQUIRED_FLAGS: u8 = 0x60;
pub(super) const BLOCK_CHECKSUMS: u8 = 0x10;
pub(super) const CONTENT_SIZE: u8 = 0x08;
pub(super) const CONTENT_CHECKSUM: u8 = 0x04;
pub(super) const END_MARK: u32 = 0;
pub(super) const STORED_BLOCK: u32 = 1 << 31;

const DEFAULT_LEVEL: i32 = 9;
/// The library takes a lower level for the fast compressor.
const THOROUGH_LEVEL_MIN: i32 = 2;

/// One byte of a block adds at most this many to a match.
const EXPANSION_MAX: usize = 255;

/// The front of a frame, and the bytes after it.
pub(super) struct Descriptor<'a> {
    pub(super) flags: u8,
    pub(super) block_size: u8,
    content_bytes: Option<u64>,
    pub(super) blocks: &'a [u8],
}

impl<'a> Descriptor<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        let descriptor = bytes.strip_prefix(MAGIC)?;
        let (&[flags, block_size], mut rest) = descriptor.split_first_chunk()?;
        let content_bytes = if flags & CONTENT_SIZE == 0 { None } else { Some(rest.try_get_u64_le().ok()?) };
        let checksum = descriptor_checksum(&descriptor[..descriptor.len() - rest.len()]);
        let is_sound = rest.try_get_u8().ok()? == checksum
            && flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS;
        is_sound.then_some(Descriptor { flags, block_size, content_bytes, blocks: rest })
    }
}

pub(super) fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}

pub(super) fn open(bytes: &[u8], bytes_max: usize) -> Option<Stream<'_>> {
    let Descriptor { flags, block_size, content_bytes: content_bytes_left, blocks: rest } = Descriptor::read(bytes)?;
    let block_bytes_max = match block_size {
        0x40 => 64 << 10,
        0x50 => 256 << 10,
        0x60 => 1 << 20,
        0x70 => 4 << 20,
        _ => return None,
    };
    let decoder = Decoder {
        rest,
        block_bytes_max,
        block_checksums: flags & BLOCK_CHECKSUMS != 0,
        content_bytes_left,
        content_hasher: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
        block: Cursor::default(),
        ended: false,
    };
    Some(Stream::new(decoder, bytes_max))
}

struct Decoder<'a> {
    rest: &'a [u8],
    block_bytes_max: usize,
    block_checksums: bool,
    content_bytes_left: Option<u64>,
    content_hasher: Option<XxHash32>,
    block: Cursor<Vec<u8>>,
    ended: bool,
}

impl Decoder<'_> {
    fn next_block(&mut self) -> Option<()> {
        let word = self.rest.try_get_u32_le().ok()?;
        if word == END_MARK {
            return self.end();
        }
        let data = self.rest.split_off(..(word & !STORED_BLOCK) as usize)?;
        if data.len() > self.block_bytes_max {
            return None;
        }
        if self.block_checksums {
            self.checksum(XxHash32::oneshot(0, data))?;
        }

        self.block.set_position(0);
        let block = self.block.get_mut();
        if word & STORED_BLOCK == 0 {
            block.resize(self.block_bytes_max.min(data.len() * EXPANSION_MAX), 0);
            let length = lz4_flex::block::decompress_into(data, block).ok()?;
            block.truncate(length);
        } else {
            data.clone_into(block);
        }

        if let Some(hasher) = &mut self.content_hasher {
            hasher.write(block);
        }
        if let Some(left) = &mut self.content_bytes_left {
            *left = left.checked_sub(block.len() as u64)?;
        }
        Some(())
    }

    fn end(&mut self) -> Option<()> {
        if let Some(hasher) = self.content_hasher.take() {
            self.checksum(hasher.finish_32())?;
        }
        self.ended = true;
        (self.rest.is_empty() && matches!(self.content_bytes_left, None | Some(0))).then_some(())
    }

    fn checksum(&mut self, computed: u32) -> Option<()> {
        (self.rest.try_get_u32_le().ok()? == computed).then_some(())
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.block.read(buffer)?;
            if count > 0 || self.ended {
                return Ok(count);
            }
            self.next_block().ok_or(ErrorKind::InvalidData)?;
        }
    }
}

/// As in Kafka, the default level is the fast compressor, and every other is that level of the thorough one.
pub(super) fn encoder<Batch: Write>(level: Option<i32>, batch: Batch) -> io::Result<::lz4::Encoder<Batch>> {
    let level = level.filter(|level| *level != DEFAULT_LEVEL).map_or(0, |level| level.max(THOROUGH_LEVEL_MIN));
    ::lz4::EncoderBuilder::new()
        .level(level.cast_unsigned())
        .block_size(BlockSize::Max64KB)
        .block_mode(BlockMode::Independent)
        .block_checksum(BlockChecksum::NoBlockChecksum)
        .checksum(ContentChecksum::NoChecksum)
        .build(batch)
}
