use sakia_harness::{Table, any, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::OffsetRange;
use sakia_kernels::aborts::*;
use sakia_kernels::broker::{FetchFacts, fetch_visibility};
use sakia_kernels::diskless::diskless_logical_range;
use sakia_kernels::restore_sidecar::{AbortFacts, restore_txn_index_entry_valid};

use crate::{any_range, holds};

proofs!(
    abort_covers_batch_exactly_from_its_first_record_to_its_marker,
    batch_abort_index_calls_no_other_batch_aborted,
    batch_abort_index_finds_every_aborted_batch,
    abort_scan_step_lists_exactly_the_aborts_that_share_an_offset,
    abort_scan_step_stops_before_no_abort_that_is_needed,
    extent_needs_abort_exactly_if_it_shares_an_offset_and_cannot_list_it,
    abort_may_be_forgotten_only_if_every_reader_is_still_told,
    abort_may_be_forgotten_once_no_extent_needs_it,
    abort_may_be_forgotten_looks_no_further_than_the_marker,
    an_abort_that_a_trim_drops_covers_no_batch_that_is_left,
);

fn any_abort() -> Abort {
    Abort { producer_id: any(), first_offset: any(), marker_offset: any(), stable_offset: any() }
}

fn any_batch() -> BatchOrigin {
    BatchOrigin { producer_id: any(), base_offset: any(), transactional: any() }
}

fn any_extent() -> ExtentKnowledge {
    ExtentKnowledge { offsets: any_range(), known_end: any() }
}

fn spans(abort: Abort, offset: i64) -> bool {
    (wide(offset) - wide(abort.first_offset) >= 0) & (wide(abort.marker_offset) - wide(offset) >= 0)
}

fn abort_covers_batch_exactly_from_its_first_record_to_its_marker() {
    let abort = any_abort();
    let batch = any_batch();
    let writer = batch.transactional.then_some(batch.producer_id);
    assert_eq!(abort_covers_batch(abort, batch), (writer == Some(abort.producer_id)) & spans(abort, batch.base_offset));
}

/// Takes aborts in any order, so it also shows that no list causes a panic.
fn batch_abort_index_calls_no_other_batch_aborted() {
    let batch = any_batch();
    let aborts = Table::any(|_| any_abort());
    let Some(found) = batch_abort_index(batch, aborts.len, |index| aborts.at(index)) else { return };
    assert!(abort_covers_batch(aborts.at(found), batch));
}

fn batch_abort_index_finds_every_aborted_batch() {
    let own = any_abort();
    let own_index: usize = any();
    let batch = BatchOrigin { producer_id: own.producer_id, base_offset: any(), transactional: true };
    assume(spans(own, batch.base_offset));
    // The list is sorted, and a producer's transactions follow one another.
    let follows = |earlier: Abort, later: Abort| {
        let same_producer = earlier.producer_id == later.producer_id;
        let is_later = (earlier.marker_offset < later.first_offset) & (earlier.marker_offset < later.marker_offset);
        (earlier.producer_id < later.producer_id) | (same_producer & is_later)
    };
    let others = Table::any(|index| {
        let other = any_abort();
        assume(((index >= own_index) | follows(other, own)) & ((index <= own_index) | follows(own, other)));
        other
    });
    assume(own_index < others.len);
    let abort_at = |index| if index == own_index { own } else { others.at(index) };
    assert!(batch_abort_index(batch, others.len, abort_at) == Some(own_index));
}

fn abort_scan_step_lists_exactly_the_aborts_that_share_an_offset() {
    let abort = any_abort();
    let read = any_range();
    let shared = |offset| spans(abort, offset) & holds(read, offset);
    let step = abort_scan_step(abort, read);
    match step.listed {
        true => assert!(shared(abort.first_offset) | shared(read.base)),
        false => assert!(!shared(any())),
    }
    // It goes on only while an abort that begins at the stable offset could begin before the read's end.
    assert_eq!(step.is_last, wide(read.end) - wide(abort.stable_offset) < 1);
}

/// A transaction that is aborted later was either open at this one's marker, or begins after it.
fn abort_scan_step_stops_before_no_abort_that_is_needed() {
    let (log_start, log_end, first_unstable): (i64, i64, Option<i64>) = any();
    let later = any_abort();
    let was_open = first_unstable.is_some_and(|lowest| lowest <= later.first_offset);
    assume((log_start <= log_end) & (was_open | (log_end <= later.first_offset)));
    let at_marker = FetchFacts {
        fetch_offset: log_end,
        log_start,
        high_watermark: log_end,
        delivery_watermark: any(),
        first_unstable,
        read_committed: true,
    };
    let abort = Abort { stable_offset: fetch_visibility(at_marker).last_stable_offset, ..any_abort() };
    let read = any_range();
    assume((read.base >= log_start) & abort_scan_step(abort, read).is_last);
    assert!(!abort_scan_step(later, read).listed);
}

/// Whether the index of a section may list an abort, as `sakia verify` judges it.
fn can_list(extent: ExtentKnowledge, abort: Abort) -> bool {
    let Abort { first_offset, marker_offset, .. } = abort;
    extent.known_end.is_some_and(|known_end| {
        let section = extent.offsets;
        restore_txn_index_entry_valid(AbortFacts {
            first_offset,
            marker_offset,
            previous_marker: None,
            section,
            known_end,
        })
    })
}

fn extent_needs_abort_exactly_if_it_shares_an_offset_and_cannot_list_it() {
    let extent = any_extent();
    let abort = any_abort();
    assume((extent.offsets.base < extent.offsets.end) & (abort.first_offset < abort.marker_offset));
    let shares_an_offset = holds(extent.offsets, abort.first_offset) | spans(abort, extent.offsets.base);
    assert_eq!(extent_needs_abort(extent, abort), shares_an_offset & !can_list(extent, abort));
}

/// Any log whose extent at `index` has these offsets. The extents before it lie below them.
fn any_log_around(index: usize, offsets: OffsetRange) -> Table<impl Fn(usize) -> ExtentKnowledge> {
    let log = Table::any(move |other| {
        let extent = any_extent();
        let OffsetRange { base, end } = extent.offsets;
        assume((other >= index) | ((base <= end) & (end <= offsets.base)));
        if other == index { ExtentKnowledge { offsets, ..extent } } else { extent }
    });
    assume(index < log.len);
    log
}

/// Any batch of the transaction that the log still holds lies in a section that was written after the marker, and so
/// lists the abort. A read that takes the batch finds it there.
fn abort_may_be_forgotten_only_if_every_reader_is_still_told() {
    let abort = any_abort();
    let offsets = any_range();
    let batch_offset = any();
    assume((abort.first_offset < abort.marker_offset) & spans(abort, batch_offset) & holds(offsets, batch_offset));
    let index = any();
    let log = any_log_around(index, offsets);
    let is_listed = can_list(log.at(index), abort);
    let checked = |end: usize| (index >= end) | is_listed;
    let is_forgotten = with_invariant(checked, || abort_may_be_forgotten(abort, log.len, |at| log.at(at)));
    assert!(!is_forgotten | is_listed);
    cover(is_forgotten);
    let read = any_range();
    assert!(abort_scan_step(abort, read).listed | !holds(read, batch_offset));
}

/// So the state does not grow with every abort that there has ever been.
fn abort_may_be_forgotten_once_no_extent_needs_it() {
    let abort = any_abort();
    let log = Table::any(|_| {
        let extent = any_extent();
        assume(!extent_needs_abort(extent, abort));
        extent
    });
    assert!(abort_may_be_forgotten(abort, log.len, |at| log.at(at)));
    cover(log.len > 1);
}

/// So the cost is that of the transaction's own extents, however long the log is.
fn abort_may_be_forgotten_looks_no_further_than_the_marker() {
    let abort = any_abort();
    let log = Table::any(|_| any_extent());
    let beyond: usize = any();
    assume(beyond < log.len && log.at(beyond).offsets.base > abort.marker_offset);
    let extent_at = |index| {
        assert!(index <= beyond);
        log.at(index)
    };
    with_invariant(|index: usize| index <= beyond, || abort_may_be_forgotten(abort, log.len, extent_at));
}

/// A trim drops the aborts before the first whose marker is still in the log. A batch that holds the log start is read
/// whole, so it counts as left.
fn an_abort_that_a_trim_drops_covers_no_batch_that_is_left() {
    let aborts = Table::any(|_| Abort { marker_offset: any::<i64>().min(i64::MAX - 1), ..any_abort() });
    let log_start = any();
    let kept_from = diskless_logical_range(aborts.len, |index| aborts.at(index).marker_offset + 1, log_start);
    let kept_from = kept_from.unwrap_or(aborts.len);
    let index: usize = any();
    assume(index < kept_from);
    let dropped = aborts.at(index);
    // The markers rise.
    assume(dropped.marker_offset <= aborts.at(kept_from - 1).marker_offset);

    let batch = any_batch();
    let batch_end: i64 = any();
    // A marker is a batch of its own, so no batch holds it and a later offset too.
    let holds_marker = holds(OffsetRange { base: batch.base_offset, end: batch_end }, dropped.marker_offset);
    assume((batch_end > log_start) & (!holds_marker | (batch_end == dropped.marker_offset + 1)));
    assert!(!abort_covers_batch(dropped, batch));
}
