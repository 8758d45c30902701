//! Showing that a piece of a section is sound while it streams past. What is wrong with one that is not, and what is
//! lost with it, takes [`Piece::decode`] and its bytes.

use std::ops::Range;

use sakia_kernels::restore::restore_batch_step;
use sakia_records::{Skimmed, Skimmer, crc32c_continued, crc32c_joined};
use sakia_state::Offset;
use sakia_tiering::segment::Index;

use super::indexes;
use crate::reader::{Piece, Span};

/// Takes the bytes at [`Piece::location`], cut anywhere.
pub(crate) struct Skim<'piece> {
    piece: &'piece Piece,
    batches: Skimmer,
    /// How many bytes of batches are still to come.
    awaited_bytes: u64,
    /// Of a whole section, whose index follows its batches.
    index: Vec<u8>,
}

impl<'piece> Skim<'piece> {
    /// `None` for a piece that is of no section.
    pub(crate) fn of(piece: &'piece Piece) -> Option<Self> {
        let (section, (_, range)) = piece.span.extent.section().zip(piece.location())?;
        let awaited_bytes = if piece.blocks.is_some() { range.end - range.start } else { section.batches_length };
        Some(Skim { piece, batches: Skimmer::default(), awaited_bytes, index: Vec::new() })
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let (batches, index) = bytes.split_at(self.awaited_bytes.min(bytes.len() as u64) as usize);
        self.awaited_bytes -= batches.len() as u64;
        self.batches.push(batches);
        self.index.extend_from_slice(index);
    }

    /// The checksum of all the piece's bytes, if they pass every test.
    pub(crate) fn finish(self) -> Option<u32> {
        let span = &self.piece.span;
        let batches = self.batches.finish()?;
        if let Some((index, blocks)) = &self.piece.blocks {
            return check(span, index, blocks.clone(), &batches);
        }
        let index = Index::read(span.extent.offsets, span.extent.section()?, &self.index).ok()?;
        Some(crc32c_continued(check(span, &index, 0..index.blocks().len(), &batches)?, &self.index))
    }
}

/// Tests the blocks as [`Index::batches`] does, and gives the checksum of them all.
fn check(span: &Span, index: &Index, blocks: Range<usize>, batches: &[Skimmed]) -> Option<u32> {
    let mut rest = batches.iter();
    let mut checksum = 0;
    for block in blocks {
        let mut bytes = index.block_range(block);
        let mut offsets = index.block_offsets(block);
        let expected = crc32c_joined(checksum, index.blocks()[block].checksum, bytes.end - bytes.start);
        while bytes.start < bytes.end {
            let Skimmed { header, checksum_so_far, .. } = rest.next()?;
            offsets.base =
                Offset(restore_batch_step(offsets.into(), header.base_offset, header.last_offset_delta)?.end);
            bytes.start += header.length as u64;
            checksum = *checksum_so_far;
        }
        if bytes.start != bytes.end || offsets.base != offsets.end || checksum != expected {
            return None;
        }
    }
    indexes::check_batches(span, index, batches.iter().map(|batch| (batch.header, Ok(batch.marker)))).ok()?;
    Some(checksum)
}
