//! Snappy as librdkafka writes it (one raw block) and as Java does (blocks in xerial's framing).

use std::io::{self, Cursor, ErrorKind, Read, Write};

use crate::source::Stream;

pub(super) const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two versions.
pub(super) const XERIAL_HEADER_BYTES: usize = 16;
const XERIAL_VERSION: i32 = 1;
pub(super) const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

/// Snappy's densest element spends 3 bytes on a copy of 64, so a block that claims more than this is lying.
const EXPANSION_MAX: usize = 22;

pub(super) fn open(bytes: &[u8], bytes_max: usize) -> Option<Stream<'_>> {
    let (rest, framed) = match bytes.strip_prefix(XERIAL_MAGIC) {
        Some(rest) => {
            let (version, rest) = rest.split_first_chunk()?;
            let (_compatible_version, rest) = rest.split_first_chunk::<4>()?;
            (i32::from_be_bytes(*version) >= XERIAL_VERSION).then_some((rest, true))?
        }
        None => (bytes, false),
    };
    Some(Stream::new(Decoder { rest, framed, block: Cursor::default(), bytes_left: bytes_max }, bytes_max))
}

struct Decoder<'a> {
    rest: &'a [u8],
    framed: bool,
    block: Cursor<Vec<u8>>,
    bytes_left: usize,
}

impl<'a> Decoder<'a> {
    fn next_compressed(&mut self) -> Option<&'a [u8]> {
        if !self.framed {
            return Some(std::mem::take(&mut self.rest));
        }
        let length;
        (length, self.rest) = self.rest.split_first_chunk()?;
        self.rest.split_off(..u32::from_be_bytes(*length) as usize)
    }

    fn decompress_block(&mut self) -> io::Result<()> {
        let compressed = self.next_compressed().ok_or(ErrorKind::UnexpectedEof)?;
        let length = snap::raw::decompress_len(compressed)?;
        if length > compressed.len().saturating_mul(EXPANSION_MAX) {
            return Err(ErrorKind::InvalidData.into());
        }
        self.bytes_left = self.bytes_left.checked_sub(length).ok_or(ErrorKind::FileTooLarge)?;
        self.block.set_position(0);
        let block = self.block.get_mut();
        block.reserve_exact(length.saturating_sub(block.len()));
        block.resize(length, 0);
        snap::raw::Decoder::new().decompress(compressed, block)?;
        Ok(())
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.block.read(buffer)?;
            if count > 0 || self.rest.is_empty() {
                return Ok(count);
            }
            self.decompress_block()?;
        }
    }
}

/// Writes xerial's framing, which every client reads.
pub(super) struct Encoder<Batch> {
    batch: Batch,
    raw: snap::raw::Encoder,
    compressed: Vec<u8>,
}

impl<Batch: Write> Encoder<Batch> {
    pub(super) fn new(mut batch: Batch) -> io::Result<Self> {
        let version = XERIAL_VERSION.to_be_bytes();
        batch.write_all(&[XERIAL_MAGIC, &version, &version].concat())?;
        let compressed = vec![0; snap::raw::max_compress_len(XERIAL_BLOCK_BYTES)];
        Ok(Encoder { batch, raw: snap::raw::Encoder::new(), compressed })
    }
}

impl<Batch: Write> Write for Encoder<Batch> {
    /// Each call makes one block.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let block = &bytes[..bytes.len().min(XERIAL_BLOCK_BYTES)];
        let length = self.raw.compress(block, &mut self.compressed)?;
        self.batch.write_all(&(length as u32).to_be_bytes())?;
        self.batch.write_all(&self.compressed[..length])?;
        Ok(block.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
