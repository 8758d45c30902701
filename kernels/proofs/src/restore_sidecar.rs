use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::OffsetRange;
use sakia_kernels::restore_sidecar::*;
use sakia_kernels::transaction::aborted_transaction_overlaps;

use crate::{any_range, count};

proofs!(
    restore_offset_index_entry_valid_leaves_no_empty_block_and_none_outside,
    restore_time_index_entry_valid_makes_every_search_stop_rightly,
    restore_txn_index_entry_valid_lists_only_finished_aborts_that_a_fetch_needs,
);

fn any_point() -> IndexPoint {
    IndexPoint { offset: any(), position: any() }
}

fn restore_offset_index_entry_valid_leaves_no_empty_block_and_none_outside() {
    let start = any_point();
    let end = any_point();
    let limit = any_point();
    let between = |from: IndexPoint, to: IndexPoint| {
        (wide(to.offset) - wide(from.offset), wide(to.position) - wide(from.position))
    };
    let is_a_block = |(offsets, bytes): (i128, i128)| (offsets >= 1) & (bytes >= 1);
    let valid = restore_offset_index_entry_valid(start, end, limit);
    // What is left is nothing, or can be one more block.
    assert_eq!(valid, is_a_block(between(start, end)) & ((end == limit) | is_a_block(between(end, limit))));
    cover(valid & (end != limit));
}

fn restore_time_index_entry_valid_makes_every_search_stop_rightly() {
    let facts = TimeFacts { indexed: any(), in_batches: any(), of_section: any() };
    let stops_rightly = |target: i64| {
        let is_there = facts.in_batches >= target;
        ((facts.indexed >= target) == is_there) & (!is_there | (facts.of_section >= target))
    };
    match restore_time_index_entry_valid(facts) {
        true => assert!(stops_rightly(any())),
        false => assert!(!stops_rightly(facts.indexed) | !stops_rightly(facts.in_batches)),
    }
}

fn restore_txn_index_entry_valid_lists_only_finished_aborts_that_a_fetch_needs() {
    let (first_offset, marker_offset, known_end): (i64, i64, i64) = any();
    let facts = AbortFacts { first_offset, marker_offset, previous_marker: any(), section: any_range(), known_end };
    assume((count(facts.section) >= 1) & (marker_offset < i64::MAX));
    let span = OffsetRange { base: first_offset, end: marker_offset + 1 };
    let rises = facts.previous_marker.is_none_or(|previous| wide(marker_offset) - wide(previous) >= 1);
    let valid = restore_txn_index_entry_valid(facts);
    // It has a record and a marker.
    assert_eq!(
        valid,
        rises & (count(span) >= 2) & (span.end <= known_end) & aborted_transaction_overlaps(span, facts.section)
    );
    cover(valid);
}
