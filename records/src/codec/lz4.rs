//! One LZ4 frame of independent blocks, the only kind that Kafka's Java client reads.

use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::source::Stream;

const MAGIC: &[u8] = b"\x04\x22\x4d\x18";
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const BLOCK_LENGTH_BITS: u32 = 0x7fff_ffff;

pub(super) fn open(bytes: &[u8], bytes_max: usize) -> Option<Stream<'_>> {
    after_frame(bytes)?.is_empty().then(|| Stream::new(Decoder(FrameDecoder::new(bytes)), bytes_max))
}

/// What follows the first frame. The library forgives a missing end mark and other things that consumers do not.
fn after_frame(bytes: &[u8]) -> Option<&[u8]> {
    let (&[flags, _block_size], rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    if flags & INDEPENDENT_BLOCKS == 0 {
        return None;
    }
    let optional = |flag: u8, count: usize| if flags & flag == 0 { 0 } else { count };
    let (_descriptor_checksum, mut rest) = rest.get(optional(CONTENT_SIZE, 8)..)?.split_first()?;
    loop {
        let (word, block) = rest.split_first_chunk()?;
        rest = match u32::from_le_bytes(*word) {
            0 => return block.get(optional(CONTENT_CHECKSUM, 4)..),
            word => block.get((word & BLOCK_LENGTH_BITS) as usize + optional(BLOCK_CHECKSUMS, 4)..)?,
        };
    }
}

struct Decoder<'a>(FrameDecoder<&'a [u8]>);

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The library reports an empty block as the end, which would hide the blocks after it.
        loop {
            let count = self.0.read(buffer)?;
            if count > 0 || self.0.get_ref().is_empty() {
                return Ok(count);
            }
        }
    }
}

pub(super) fn compress(records: &[u8], batch: &mut Vec<u8>) -> io::Result<()> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, batch);
    encoder.write_all(records)?;
    encoder.finish()?;
    Ok(())
}
