//! One extent: a range of offsets, and the place of its batches.

use crate::proto::{MarkerSource, Page, Section};
use crate::{LeaderEpoch, ObjectId, OffsetRange};

/// A range of offsets, and where its batches are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    pub offsets: OffsetRange,
    pub leader_epoch: LeaderEpoch,
    pub max_timestamp: i64,
    /// The time of the entry that committed its newest record.
    pub committed_ms: i64,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Wal(WalSource),
    /// No object holds it yet.
    Marker(MarkerSource),
    Section(Box<Section>),
    /// It stands for the extents that an index object lists.
    Page(Box<Page>),
}

impl Section {
    pub fn object(&self) -> ObjectId {
        ObjectId::Segment(self.segment.unwrap_or_default())
    }

    /// The bytes of its batches and its index.
    pub fn length(&self) -> u64 {
        self.batches_length.saturating_add(self.index_length.into())
    }
}

/// Batches as their producers sent them, without offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WalSource {
    pub object: ObjectId,
    pub position: u64,
    pub length: u64,
    /// The batches' header checksums, joined in order by [`WalSource::fold_checksum`].
    pub checksum: u32,
    /// Readers stamp the batches with the extent's `max_timestamp`.
    pub append_time: bool,
}

impl WalSource {
    /// One-to-one in each argument, so a change to any one batch changes the result. It starts from 0.
    pub fn fold_checksum(before: u32, header_checksum: u32) -> u32 {
        before.rotate_left(5).wrapping_mul(0x9e37_79b1) ^ header_checksum
    }
}

impl Extent {
    /// The object that holds the extent, and how many of its bytes. For a page, those are the bytes of its list.
    pub fn stored(&self) -> Option<(ObjectId, u64)> {
        match &self.source {
            Source::Wal(wal) => Some((wal.object, wal.length)),
            Source::Marker(_) => None,
            Source::Section(section) => Some((section.object(), section.length())),
            Source::Page(page) => Some((page.object(), page.length.into())),
        }
    }

    /// How many bytes of the bucket its records take; none for a marker.
    pub fn stored_bytes(&self) -> u64 {
        self.page().map_or(self.stored().map_or(0, |(_, length)| length), |page| page.sections_length)
    }

    /// The same without the sections' indexes.
    pub fn batch_bytes(&self) -> u64 {
        match &self.source {
            Source::Section(section) => section.batches_length,
            Source::Page(page) => page.batches_length,
            Source::Wal(_) | Source::Marker(_) => self.stored_bytes(),
        }
    }

    /// The time of the entry that committed its oldest record.
    pub fn first_committed_ms(&self) -> i64 {
        match &self.source {
            Source::Section(section) => section.first_committed_ms,
            Source::Page(page) => page.first_committed_ms,
            Source::Wal(_) | Source::Marker(_) => self.committed_ms,
        }
    }

    /// Whether it has left the WAL.
    pub fn is_remote(&self) -> bool {
        matches!(self.source, Source::Section(_) | Source::Page(_))
    }

    pub fn page(&self) -> Option<&Page> {
        if let Source::Page(page) = &self.source { Some(page) } else { None }
    }

    pub fn section(&self) -> Option<&Section> {
        if let Source::Section(section) = &self.source { Some(section) } else { None }
    }
}
