//! What a reader of the bucket alone may believe of an object, and what a restore keeps of a batch.

use crate::OffsetRange;
use crate::iterate::iterate;

/// One object, as a state and the bucket each know it.
#[derive(Debug, Clone, Copy)]
pub struct ArchiveFacts {
    /// How far into it the state reaches; `None` if the state does not refer to it.
    pub needed_bytes: Option<u64>,
    /// `None` if it is absent.
    pub stored_bytes: Option<u64>,
    /// A floor, read after the object was looked for, lets it go.
    pub reclaimable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reconciled {
    Keep,
    /// Nothing refers to it.
    Exclude,
    /// Garbage collection rightly took it, so the state is out of date.
    Collected,
    Missing,
    CutShort,
}

pub fn restore_archive_reconcile(facts: ArchiveFacts) -> Reconciled {
    match (facts.needed_bytes, facts.stored_bytes) {
        (None, _) => Reconciled::Exclude,
        (Some(needed), Some(stored)) if needed <= stored => Reconciled::Keep,
        (Some(_), Some(_)) => Reconciled::CutShort,
        (Some(_), None) if facts.reclaimable => Reconciled::Collected,
        (Some(_), None) => Reconciled::Missing,
    }
}

/// The offsets of the next batch, if it lies in what is left of its place. A hole before it is allowed.
pub fn restore_batch_step(left: OffsetRange, base_offset: i64, last_offset_delta: i32) -> Option<OffsetRange> {
    if base_offset < left.base || last_offset_delta < 0 {
        return None;
    }
    let end = base_offset.checked_add(i64::from(last_offset_delta) + 1)?;
    if end <= left.end { Some(OffsetRange { base: base_offset, end }) } else { None }
}

/// What is left of a batch after the record at `offset`, if that lies in what was left before.
pub fn restore_record_coordinates(left: OffsetRange, offset: i64) -> Option<OffsetRange> {
    if left.base <= offset && offset < left.end { Some(OffsetRange { base: offset + 1, end: left.end }) } else { None }
}

/// Whether every offset of a batch lies after the last one to keep.
pub fn restore_batch_past_offset_bound(batch: OffsetRange, last_kept: Option<i64>) -> bool {
    match last_kept {
        Some(last_kept) => batch.base > last_kept,
        None => false,
    }
}

#[derive(Debug, Clone, Copy)]
pub struct SelectionFacts {
    pub offset: i64,
    pub last_kept: Option<i64>,
    /// Its key, a header or its producer is one to exclude.
    pub matched: bool,
}

/// Whether a restore keeps a record of data. The excluded ranges may overlap and come in any order.
pub fn restore_record_selected(facts: SelectionFacts, len: usize, excluded_at: impl Fn(usize) -> OffsetRange) -> bool {
    if facts.matched || matches!(facts.last_kept, Some(last_kept) if facts.offset > last_kept) {
        return false;
    }
    let passes = |index: usize| {
        let excluded = excluded_at(index);
        facts.offset < excluded.base || facts.offset >= excluded.end
    };
    let step = |index: usize| if index < len && passes(index) { Some(index + 1) } else { None };
    iterate(0, |index| index <= len, |index| len - index, step) == len
}

#[derive(Debug, Clone, Copy)]
pub struct FilterFacts {
    pub is_marker: bool,
    pub records: u32,
    pub selected: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filtered {
    Unchanged,
    Rewritten,
    Dropped,
}

/// A marker always stays: without it, a reader would never see the end of its transaction.
pub fn restore_batch_filter_decision(facts: FilterFacts) -> Filtered {
    if facts.is_marker || facts.selected >= facts.records {
        Filtered::Unchanged
    } else if facts.selected == 0 {
        Filtered::Dropped
    } else {
        Filtered::Rewritten
    }
}

/// The fields of a batch's header on which offsets and transactions depend.
#[derive(Debug, Clone, Copy)]
pub struct BatchShape {
    pub base_offset: i64,
    pub last_offset_delta: i32,
    pub attributes: i16,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

/// Whether `new` may stand for `old` with `selected` of its records: nothing else about it has changed.
pub fn restore_rewritten_batch_header(old: BatchShape, new: BatchShape, selected: u32) -> bool {
    (new.base_offset == old.base_offset)
        & (new.last_offset_delta == old.last_offset_delta)
        & (new.attributes == old.attributes)
        & (new.producer_id == old.producer_id)
        & (new.producer_epoch == old.producer_epoch)
        & (new.base_sequence == old.base_sequence)
        & (i64::from(new.record_count) == i64::from(selected))
        & (0 < new.record_count)
        & (new.record_count <= old.record_count)
}
