//! One piece of an object as a file: blocks, each followed by a checksum that also covers its place and the file's name.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

use bytes::Bytes;
use sakia_records::crc32c;
use sakia_store::length;

const BLOCK_BYTES: usize = 64 << 10;
const CHECKSUM_BYTES: usize = 4;
const STORED_BLOCK_BYTES: u64 = (BLOCK_BYTES + CHECKSUM_BYTES) as u64;
pub(super) const UNFINISHED: &str = "unfinished";
/// The pieces hold records, which no other user may read.
pub(super) const FOLDER_MODE: u32 = 0o700;

/// How many bytes of the object a file of this size holds.
pub(super) fn content_bytes(file_bytes: u64) -> u64 {
    file_bytes.saturating_sub(file_bytes.div_ceil(STORED_BLOCK_BYTES) * CHECKSUM_BYTES as u64)
}

/// What a piece takes on a disk with 4 KiB blocks.
pub(super) fn disk_bytes(content_bytes: u64) -> u64 {
    (content_bytes + content_bytes.div_ceil(BLOCK_BYTES as u64) * CHECKSUM_BYTES as u64).next_multiple_of(4096)
}

fn checksum(name: &str, index: u64, block: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (crc32c(block) ^ crc32c(name.as_bytes()).wrapping_add(index as u32)).to_be_bytes()
}

pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)
}

/// Nothing is synced: a file that a crash leaves torn fails its checksums.
pub(super) fn write(folder: &Path, name: &str, content: &[Bytes]) -> io::Result<()> {
    make_folder(folder)?;
    let unfinished = folder.join(UNFINISHED);
    let written = File::create(&unfinished).and_then(|file| {
        let mut file = BufWriter::with_capacity(4 * STORED_BLOCK_BYTES as usize, file);
        let mut pieces = content.iter();
        let mut piece: &[u8] = &[];
        let mut block = Vec::with_capacity(BLOCK_BYTES);
        for index in 0..length(content).div_ceil(BLOCK_BYTES as u64) {
            block.clear();
            while block.len() < BLOCK_BYTES
                && let Some(rest) = if piece.is_empty() { pieces.next().map(|it| &it[..]) } else { Some(piece) }
            {
                let taken;
                (taken, piece) = rest.split_at(rest.len().min(BLOCK_BYTES - block.len()));
                block.extend_from_slice(taken);
            }
            file.write_all(&block)?;
            file.write_all(&checksum(name, index, &block))?;
        }
        file.flush()?;
        fs::rename(&unfinished, folder.join(name))
    });
    written.inspect_err(|_| drop(fs::remove_file(&unfinished)))
}

/// Reads and checks `range` of a piece's content.
pub(super) fn read(folder: &Path, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
    let file = File::open(folder.join(name))?;
    let blocks = range.start / BLOCK_BYTES as u64..range.end.div_ceil(BLOCK_BYTES as u64);
    let start = blocks.start * STORED_BLOCK_BYTES;
    let mut stored =
        vec![0; (blocks.end * STORED_BLOCK_BYTES).min(file.metadata()?.len()).saturating_sub(start) as usize];
    file.read_exact_at(&mut stored, start)?;
    let mut skip = range.start as usize % BLOCK_BYTES;
    let wanted = (range.end - range.start) as usize;
    let mut content = Vec::with_capacity(wanted);
    for (index, block) in blocks.zip(stored.chunks(STORED_BLOCK_BYTES as usize)) {
        let sound = block.split_last_chunk().filter(|(block, found)| **found == checksum(name, index, block));
        let (block, _) = sound.ok_or(io::ErrorKind::InvalidData)?;
        let rest = block.get(std::mem::take(&mut skip)..).unwrap_or_default();
        content.extend_from_slice(&rest[..rest.len().min(wanted - content.len())]);
    }
    if content.len() == wanted { Ok(content) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
