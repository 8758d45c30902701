//! Aborted transactions: which batches are theirs, which of them a reader is told of, and when one may be forgotten.

use crate::OffsetRange;
use crate::iterate::iterate;
use crate::transaction::aborted_transaction_overlaps;

/// An aborted transaction in one partition.
#[derive(Debug, Clone, Copy)]
pub struct Abort {
    pub producer_id: i64,
    pub first_offset: i64,
    pub marker_offset: i64,
    /// The last stable offset just after the marker: every later abort begins at or above it.
    pub stable_offset: i64,
}

/// A batch of records, or a marker.
#[derive(Debug, Clone, Copy)]
pub struct BatchOrigin {
    pub producer_id: i64,
    pub base_offset: i64,
    pub transactional: bool,
}

/// Whether a batch is part of this aborted transaction, as its marker is.
pub fn abort_covers_batch(abort: Abort, batch: BatchOrigin) -> bool {
    batch.transactional
        && batch.producer_id == abort.producer_id
        && abort.first_offset <= batch.base_offset
        && batch.base_offset <= abort.marker_offset
}

/// Finds the aborted transaction that a batch is part of, if any. The caller sorts them by producer id, then by marker.
pub fn batch_abort_index(batch: BatchOrigin, len: usize, abort_at: impl Fn(usize) -> Abort) -> Option<usize> {
    let comes_before = |index: usize| {
        let abort = abort_at(index);
        (abort.producer_id < batch.producer_id)
            | ((abort.producer_id == batch.producer_id) & (abort.marker_offset < batch.base_offset))
    };
    let (index, _) = iterate(
        (0, len),
        |(low, high): (usize, usize)| {
            low <= high && high <= len && (low == 0 || comes_before(low - 1)) && (high == len || !comes_before(high))
        },
        |(low, high)| high - low,
        |(low, high)| {
            if low == high {
                return None;
            }
            let middle = low + ((high - low) >> 1);
            Some(if comes_before(middle) { (middle + 1, high) } else { (low, middle) })
        },
    );
    if index < len && abort_covers_batch(abort_at(index), batch) { Some(index) } else { None }
}

#[derive(Debug, Clone, Copy)]
pub struct AbortScanStep {
    /// The reader must be told of this abort.
    pub listed: bool,
    /// No abort with a later marker reaches into what is read.
    pub is_last: bool,
}

/// Takes one step through a partition's aborts, in the order of their markers, for a reader of the offsets in `read`.
pub fn abort_scan_step(abort: Abort, read: OffsetRange) -> AbortScanStep {
    let span = OffsetRange { base: abort.first_offset, end: abort.marker_offset.saturating_add(1) };
    AbortScanStep { listed: aborted_transaction_overlaps(span, read), is_last: abort.stable_offset >= read.end }
}

/// An extent of a log.
#[derive(Debug, Clone, Copy)]
pub struct ExtentKnowledge {
    pub offsets: OffsetRange,
    /// For a section of a segment, the log's end when it was written. `None` for an extent in the WAL.
    pub known_end: Option<i64>,
}

/// Whether readers of an extent depend on the state to tell them of an abort.
///
/// Only a section lists aborts itself, and only those whose marker was in the log when it was written.
pub fn extent_needs_abort(extent: ExtentKnowledge, abort: Abort) -> bool {
    let reaches_in = abort.first_offset < extent.offsets.end && extent.offsets.base <= abort.marker_offset;
    reaches_in && extent.known_end.is_none_or(|known_end| known_end <= abort.marker_offset)
}

/// Whether the state may forget an abort, because none of the log's extents needs it.
///
/// The extents are given in order, from the first that ends after the transaction's first offset.
pub fn abort_may_be_forgotten(abort: Abort, len: usize, extent_at: impl Fn(usize) -> ExtentKnowledge) -> bool {
    let is_past_marker = |index: usize| index == len || extent_at(index).offsets.base > abort.marker_offset;
    let passes = |index: usize| !is_past_marker(index) && !extent_needs_abort(extent_at(index), abort);
    let step = |index: usize| if passes(index) { Some(index + 1) } else { None };
    is_past_marker(iterate(0, |index| index <= len, |index| len - index, step))
}
