//! Testing a long range of an object as it arrives. A store spends less on few large GETs than on many small ones.

use std::ops::Range;

use bytes::Bytes;
use sakia_records::{crc32c_continued, crc32c_joined};
use sakia_wal::bucket::Reader;
use sakia_wal::bucket::keys::Key;

use super::outcome::Outcome;
use super::skim::Skim;
use crate::error::ArchiveError;
use crate::progress::Progress;
use crate::reader::{Archive, PIECE_BYTES, Piece};

/// The largest segment that a broker writes fits, with its indexes.
const CHUNK_BYTES: u64 = 68 << 20;

/// A range of an object that one GET reads, with the pieces that lie in it.
#[derive(Default)]
pub(super) struct Chunk {
    range: Range<u64>,
    pieces: Vec<(Range<u64>, Piece)>,
}

/// Covers the payload and every piece, and cuts through no piece.
pub(super) fn chunks(pieces: Vec<(Range<u64>, Piece)>, payload_length: u64) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut open = Chunk::default();
    let pieces = pieces.into_iter().map(|(range, piece)| (range, Some(piece)));
    for (range, piece) in pieces.chain([(payload_length..payload_length, None)]) {
        while range.start > open.range.start && range.end - open.range.start > CHUNK_BYTES {
            open.range.end = range.start.min(open.range.start + CHUNK_BYTES).max(open.range.end);
            let next = Chunk { range: open.range.end..open.range.end, pieces: Vec::new() };
            chunks.push(std::mem::replace(&mut open, next));
        }
        open.range.end = open.range.end.max(range.end);
        open.pieces.extend(piece.map(|piece| (range, piece)));
    }
    chunks.extend((!open.range.is_empty()).then_some(open));
    chunks
}

impl Chunk {
    /// The most that a test of it holds at once, which is one piece.
    pub(super) fn memory_bytes(&self) -> u64 {
        self.pieces.iter().map(|(range, _)| range.end - range.start).fold(PIECE_BYTES, u64::max)
    }

    /// Gives the checksum of its bytes too.
    pub(super) async fn test(
        self,
        archive: &Archive,
        key: Key,
        progress: &dyn Progress,
    ) -> Result<(u32, Outcome), ArchiveError> {
        let reader = archive.bucket().reader(key.text(), self.range.clone());
        let mut pass = Pass { archive, key, progress, reader, checksum: 0 };
        let mut outcome = Outcome::default();
        for (range, piece) in self.pieces {
            if let Some(bytes) = pass.unless_sound(range, &piece).await? {
                outcome.add_part(&piece.decode(&bytes));
            }
        }
        pass.skip_to(self.range.end).await?;
        Ok((pass.checksum, Outcome { bytes: pass.reader.position() - self.range.start, ..outcome }))
    }
}

/// One way through a chunk.
struct Pass<'job> {
    archive: &'job Archive,
    key: Key,
    progress: &'job dyn Progress,
    reader: Reader<'job>,
    /// Of the bytes so far.
    checksum: u32,
}

impl Pass<'_> {
    /// Passes a piece, and gives its bytes unless it has been shown to be sound.
    async fn unless_sound(&mut self, range: Range<u64>, piece: &Piece) -> Result<Option<Bytes>, ArchiveError> {
        self.skip_to(range.start).await?;
        if self.reader.position() != range.start {
            // The object has ended before it, or it overlaps the piece before.
            return self.fetch(range).await.map(Some);
        }
        let length = range.end - range.start;
        let bytes = if let Some(mut skim) = Skim::of(piece) {
            self.read_to(range.end, |bytes| skim.push(bytes)).await?;
            if let Some(checksum) = skim.finish() {
                self.checksum = crc32c_joined(self.checksum, checksum, length);
                return Ok(None);
            }
            self.fetch(range).await?
        } else {
            let mut gathered = Vec::with_capacity(length as usize);
            self.read_to(range.end, |bytes| gathered.extend_from_slice(bytes)).await?;
            gathered.into()
        };
        self.checksum = crc32c_continued(self.checksum, &bytes);
        Ok(Some(bytes))
    }

    /// Passes bytes that only the object's own checksum covers.
    async fn skip_to(&mut self, end: u64) -> Result<(), ArchiveError> {
        let mut checksum = self.checksum;
        self.read_to(end, |bytes| checksum = crc32c_continued(checksum, bytes)).await?;
        self.checksum = checksum;
        Ok(())
    }

    async fn read_to(&mut self, end: u64, mut take: impl FnMut(&[u8])) -> Result<(), ArchiveError> {
        let counted = |bytes: &[u8]| {
            take(bytes);
            self.progress.advance(bytes.len() as u64);
        };
        if !self.reader.read_to(end, counted).await? && self.archive.was_collected(self.key).await? {
            return Err(ArchiveError::Overtaken { key: self.key.text() });
        }
        Ok(())
    }

    async fn fetch(&mut self, range: Range<u64>) -> Result<Bytes, ArchiveError> {
        Ok(self.archive.fetch_key(self.key, range).await?.unwrap_or_default())
    }
}
