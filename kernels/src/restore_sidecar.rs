//! A section's three indexes rise, and stay inside it.

use crate::OffsetRange;

/// A place between two batches of a section.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IndexPoint {
    pub offset: i64,
    pub position: u64,
}

/// Whether a block that begins at `start` may end at `end`, in a section that ends at `limit`.
pub fn restore_offset_index_entry_valid(start: IndexPoint, end: IndexPoint, limit: IndexPoint) -> bool {
    (start.offset < end.offset)
        & (start.position < end.position)
        & (end.offset <= limit.offset)
        & (end.position <= limit.position)
        // Offsets and bytes run out together.
        & ((end.offset == limit.offset) == (end.position == limit.position))
}

/// The newest timestamp of one block, as three sources give it.
#[derive(Debug, Clone, Copy)]
pub struct TimeFacts {
    pub indexed: i64,
    pub in_batches: i64,
    pub of_section: i64,
}

/// Whether a search by time stops at the section and the block whenever it should, and at the block only then.
pub fn restore_time_index_entry_valid(facts: TimeFacts) -> bool {
    facts.indexed == facts.in_batches && facts.indexed <= facts.of_section
}

/// One row of a section's list of aborted transactions.
#[derive(Debug, Clone, Copy)]
pub struct AbortFacts {
    pub first_offset: i64,
    pub marker_offset: i64,
    pub previous_marker: Option<i64>,
    pub section: OffsetRange,
    /// The log's end when the section was written.
    pub known_end: i64,
}

pub fn restore_txn_index_entry_valid(facts: AbortFacts) -> bool {
    let rises = match facts.previous_marker {
        Some(previous) => previous < facts.marker_offset,
        None => true,
    };
    rises
        & (facts.first_offset < facts.marker_offset)
        & (facts.marker_offset < facts.known_end)
        & (facts.first_offset < facts.section.end)
        & (facts.section.base <= facts.marker_offset)
}
