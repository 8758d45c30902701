//! Mending the flaws in a compressed stream's framing that Kafka's decoders pass over, and other clients' do not.

use std::io::{self, Read};

use bytes::{Buf, BufMut};
use flate2::bufread::GzDecoder;

use super::{Codec, lz4, snappy};

impl Codec {
    /// `bytes` without those flaws. The blocks stay as they are, and may still not decompress.
    pub(crate) fn reframe(self, bytes: &[u8], decompressed_bytes_max: usize) -> Option<Vec<u8>> {
        match self {
            Codec::None | Codec::Zstd => None,
            Codec::Gzip => gzip_members(bytes, decompressed_bytes_max).map(<[u8]>::to_vec),
            Codec::Snappy => one_xerial_stream(bytes),
            Codec::Lz4 => Some(Lz4Frame::read(bytes)?.plainly()),
        }
    }

    /// Whether Java stops reading `bytes` before we do. It takes an empty LZ4 block for the end mark.
    pub(crate) fn ends_early_in_java(self, bytes: &[u8]) -> bool {
        self == Codec::Lz4 && Lz4Frame::read(bytes).is_some_and(|frame| frame.end_mark != lz4::END_MARK)
    }
}

/// The stream ends where no further member's header follows.
fn gzip_members(bytes: &[u8], bytes_max: usize) -> Option<&[u8]> {
    let mut rest = bytes;
    let mut bytes_left = bytes_max as u64;
    loop {
        let mut member = GzDecoder::new(rest);
        if member.header().is_none() {
            return Some(&bytes[..bytes.len() - rest.len()]);
        }
        let length = io::copy(&mut (&mut member).take(bytes_left.saturating_add(1)), &mut io::sink()).ok()?;
        bytes_left = bytes_left.checked_sub(length)?;
        rest = member.into_inner();
    }
}

/// The header may come again between blocks, and a tail that is too short for a block's length is no block.
fn one_xerial_stream(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut stream = Vec::with_capacity(bytes.len());
    let mut rest = bytes;
    bytes.starts_with(snappy::XERIAL_MAGIC).then_some(())?;
    while let Some(length) = rest.first_chunk() {
        if !rest.starts_with(snappy::XERIAL_MAGIC) {
            stream.put_slice(rest.split_off(..length.len() + u32::from_be_bytes(*length) as usize)?);
        } else if let header = rest.split_off(..snappy::XERIAL_HEADER_BYTES)?
            && stream.is_empty()
        {
            stream.put_slice(header);
        }
    }
    Some(stream)
}

/// What Kafka heeds of an LZ4 frame: not the content's size or checksum, nor anything after the end mark.
struct Lz4Frame<'a> {
    flags: u8,
    block_size: u8,
    blocks: &'a [u8],
    end_mark: u32,
}

impl<'a> Lz4Frame<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let lz4::Descriptor { flags, block_size, blocks, .. } = lz4::Descriptor::read(bytes)?;
        let checksum_bytes = |flag| if flags & flag == 0 { 0 } else { size_of::<u32>() };
        let mut rest = blocks;
        loop {
            let before = &blocks[..blocks.len() - rest.len()];
            let word = rest.try_get_u32_le().ok()?;
            let length = (word & !lz4::STORED_BLOCK) as usize;
            if length == 0 {
                rest.get(..checksum_bytes(lz4::CONTENT_CHECKSUM))?;
                return Some(Lz4Frame { flags, block_size, blocks: before, end_mark: word });
            }
            rest = rest.get(length + checksum_bytes(lz4::BLOCK_CHECKSUMS)..)?;
        }
    }

    fn plainly(&self) -> Vec<u8> {
        let descriptor = [self.flags & !(lz4::CONTENT_SIZE | lz4::CONTENT_CHECKSUM), self.block_size];
        [lz4::MAGIC, &descriptor, &[lz4::descriptor_checksum(&descriptor)], self.blocks, &lz4::END_MARK.to_le_bytes()]
            .concat()
    }
}
