//! A section's time and transaction indexes against its batches, and a log's extents against each other.

use std::collections::BTreeSet;

use sakia_kernels::restore_sidecar::{
    AbortFacts, TimeFacts, restore_time_index_entry_valid, restore_txn_index_entry_valid,
};
use sakia_records::{BatchError, Header, Marker, Outcome};
use sakia_state::{Log, Offset};
use sakia_tiering::segment::Index;

use crate::reader::{Part, Span};

/// Reading the part has tested the offset index already.
pub(crate) fn check(part: &Part) -> Result<(), &'static str> {
    let (Some(index), []) = (&part.index, part.lost.as_slice()) else { return Ok(()) };
    check_batches(&part.span, index, part.batches().map(|(header, batch)| (header, Marker::read(&batch))))
}

/// `batches` are all of the span's, each with the marker that it holds.
pub(super) fn check_batches(
    span: &Span,
    index: &Index,
    batches: impl Iterator<Item = (Header, Result<Option<Marker>, BatchError>)>,
) -> Result<(), &'static str> {
    let extent = &span.extent;
    let offsets = span.offsets;
    let Some(section) = extent.section() else { return Ok(()) };
    if index.partition() != span.partition {
        return Err("an index belongs to another partition");
    }
    let mut previous_marker = None;
    // Once for each section.
    for aborted in index.aborts().iter().take_while(|_| offsets.base == extent.offsets.base) {
        let first_offset = aborted.first_offset;
        let marker_offset = aborted.marker_offset;
        let known_end = section.known_end;
        if !restore_txn_index_entry_valid(AbortFacts {
            first_offset,
            marker_offset,
            previous_marker,
            section: extent.offsets.into(),
            known_end,
        }) {
            return Err("a list of aborted transactions is out of order, or strays from its section");
        }
        previous_marker = Some(marker_offset);
    }

    let mut batches = batches.peekable();
    let mut writing = BTreeSet::new();
    let blocks = &index.blocks()[index.block_at(offsets).unwrap_or(0)..];
    for block in blocks.iter().take_while(|block| Offset(block.end_offset) <= offsets.end) {
        let mut in_batches = i64::MIN;
        while let Some((header, marker)) = batches.next_if(|(header, _)| header.end_offset() <= block.end_offset) {
            in_batches = in_batches.max(header.max_timestamp);
            let Some(marker) = marker.map_err(|_| "a marker does not parse")? else {
                writing.extend((header.is_transactional() && header.record_count > 0).then_some(header.producer_id));
                continue;
            };
            let is_abort = marker.outcome == Outcome::Abort;
            let has_records = writing.remove(&marker.producer_id);
            let agrees = match index.aborts().binary_search_by_key(&header.base_offset, |it| it.marker_offset) {
                Ok(listed) => is_abort && index.aborts()[listed].producer_id == marker.producer_id,
                Err(_) => !(is_abort && has_records),
            };
            if !agrees {
                return Err("a list of aborted transactions disagrees with the markers");
            }
        }
        let facts = TimeFacts { indexed: block.max_timestamp, in_batches, of_section: extent.max_timestamp };
        if !restore_time_index_entry_valid(facts) {
            return Err("a time index disagrees with its batches");
        }
    }
    Ok(())
}

/// The first offset at which a log's extents overlap, or leave a hole that compaction cannot have made.
pub(super) fn first_discontinuity(log: &Log) -> Option<Offset> {
    let mut end = None;
    let mut is_tiered = true;
    for extent in log.extents().iter() {
        let base = extent.offsets.base;
        if end.is_some_and(|end| base < end || (base > end && !is_tiered)) || base >= extent.offsets.end {
            return end.or(Some(base));
        }
        end = Some(extent.offsets.end);
        is_tiered = extent.is_remote();
    }
    Some(end.unwrap_or(log.start())).filter(|end| *end != log.end())
}
