//! Reading a section by its index. The fuzz targets compile this file by itself, so it uses nothing of this crate.
//!
//! Checksums form a chain that a ranged read can follow: the extent holds the index's, and the index each block's.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use sakia_kernels::index::{offset_index_lookup, time_index_lookup};
use sakia_kernels::restore::restore_batch_step;
use sakia_kernels::restore_sidecar::{IndexPoint, restore_offset_index_entry_valid};
use sakia_kernels::storage::{ByteRange, remote_read_relative_offset};
use sakia_records::{Header, batches, crc32c};
use sakia_state::proto::{Aborted, Section};
use sakia_state::{Offset, OffsetRange, PartitionId};
use sakia_wal::proto::{Block, SectionIndex};

/// A batch, and the offsets that it spans.
pub type Batch = (OffsetRange, Bytes);

/// The offsets that a stored batch says it has.
pub fn offsets_of(header: &Header) -> OffsetRange {
    OffsetRange::new(header.base_offset, header.end_offset())
}

/// A section's index, which has passed its checksum. Ranges of bytes are counted from the start of the segment.
#[derive(Debug)]
pub struct Index {
    position: u64,
    base_offset: Offset,
    stored: SectionIndex,
}

/// Where a section's batches and index lie in its segment.
pub fn section_range(section: &Section) -> Range<u64> {
    section.position..section.position.saturating_add(section.length())
}

/// Where its index alone does.
pub fn index_range(section: &Section) -> Range<u64> {
    section.position.saturating_add(section.batches_length)..section_range(section).end
}

impl Index {
    /// Checks the bytes at [`index_range`] against the extent that points to them.
    pub fn read(offsets: OffsetRange, section: &Section, bytes: &[u8]) -> Result<Index, &'static str> {
        if bytes.len() as u64 != u64::from(section.index_length) || crc32c(bytes) != section.index_checksum {
            return Err("an index fails its checksum");
        }
        let stored = SectionIndex::decode(bytes).map_err(|_| "an index does not parse")?;
        let mut start = IndexPoint { offset: offsets.base.0, position: 0 };
        let limit = IndexPoint { offset: offsets.end.0, position: section.batches_length };
        for block in &stored.blocks {
            let end = IndexPoint { offset: block.end_offset, position: block.end_position };
            let relative = ByteRange { start: start.position, end: end.position };
            remote_read_relative_offset(section.position, section.batches_length, relative)
                .filter(|_| restore_offset_index_entry_valid(start, end, limit))
                .ok_or("an index is out of order")?;
            start = end;
        }
        if start != limit || stored.blocks.is_empty() {
            return Err("an index does not cover its section");
        }
        Ok(Index { position: section.position, base_offset: offsets.base, stored })
    }

    pub fn partition(&self) -> PartitionId {
        self.stored.partition.into()
    }

    pub fn block_offsets(&self, block: usize) -> OffsetRange {
        let base = block.checked_sub(1).map_or(self.base_offset, |before| self.block_end(before));
        OffsetRange { base, end: self.block_end(block) }
    }

    /// The offset after a block's last batch.
    pub fn block_end(&self, block: usize) -> Offset {
        Offset(self.blocks()[block].end_offset)
    }

    pub fn blocks(&self) -> &[Block] {
        &self.stored.blocks
    }

    pub fn aborts(&self) -> &[Aborted] {
        &self.stored.aborts
    }

    /// The number of the block at which a read of `offsets` begins.
    pub fn block_at(&self, offsets: OffsetRange) -> Option<usize> {
        offset_index_lookup(self.blocks().len(), |at| self.blocks()[at].end_offset, offsets.into())
    }

    /// The offsets, from `from` on, of the first block that has a timestamp of at least `target`.
    pub fn offsets_at_time(&self, from: Offset, target: i64) -> Option<OffsetRange> {
        let blocks = self.blocks();
        let at =
            time_index_lookup(blocks.len(), |at| blocks[at].end_offset, |at| blocks[at].max_timestamp, from.0, target)?;
        let base = at.checked_sub(1).map_or(from, |before| self.block_end(before).max(from));
        Some(OffsetRange { base, end: self.block_end(at) })
    }

    pub fn block_range(&self, block: usize) -> Range<u64> {
        let start = block.checked_sub(1).map_or(0, |before| self.blocks()[before].end_position);
        self.position + start..self.position + self.blocks()[block].end_position
    }

    /// Checks the bytes at [`Index::block_range`], and splits them.
    pub fn batches(&self, block: usize, bytes: &Bytes) -> Result<Vec<Batch>, &'static str> {
        if crc32c(bytes) != self.blocks()[block].checksum {
            return Err("a block fails its checksum");
        }
        let mut left = self.block_offsets(block);
        let mut split = Vec::new();
        for batch in batches(bytes) {
            let (header, batch) = batch.map_err(|_| "a block does not hold whole batches")?;
            let offsets = restore_batch_step(left.into(), header.base_offset, header.last_offset_delta);
            let offsets =
                offsets.map(OffsetRange::from).ok_or("a batch overlaps another, or lies outside its block")?;
            left.base = offsets.end;
            split.push((offsets, bytes.slice_ref(batch)));
        }
        if left.base == left.end { Ok(split) } else { Err("a block does not end where its index says") }
    }

    /// Checks all the bytes at [`section_range`], and gives the index and every batch.
    pub fn read_whole(
        offsets: OffsetRange,
        section: &Section,
        bytes: &Bytes,
    ) -> Result<(Index, Vec<Batch>), &'static str> {
        let index = bytes.get(section.batches_length as usize..).ok_or("it is cut short")?;
        let index = Index::read(offsets, section, index)?;
        let mut all = Vec::new();
        for block in 0..index.blocks().len() {
            let Range { start, end } = index.block_range(block);
            let within = (start - section.position) as usize..(end - section.position) as usize;
            all.extend(index.batches(block, &bytes.slice(within))?);
        }
        Ok((index, all))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Index>() + size_of_val(self.blocks()) + size_of_val(self.aborts())
    }
}
