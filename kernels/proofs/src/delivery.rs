use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::broker::{FetchFacts, TrimDecision, TrimFacts, delete_records_trim_decision, fetch_visibility};
use sakia_kernels::delivery::*;

use crate::broker::{any_fetch, any_trim};
use crate::{any_range, holds};

proofs!(
    scheduled_delivery_visible_is_never_early_and_at_most_the_margin_late,
    scheduled_delivery_visible_stays_so_and_covers_older_timestamps,
    delivery_watermark_advance_rises_over_exactly_what_is_due,
    delivery_watermark_advance_keeps_a_pending_batch_from_fetches_and_trims,
    coalesce_delivery_range_joins_exactly_neighbours_of_one_period,
    coalesce_delivery_range_delays_no_record_by_a_period_however_often_it_joins,
);

const PERIOD_MS: i128 = 256;

fn any_batches() -> DeliveryRange {
    DeliveryRange { offsets: any_range(), timestamp_ms: any() }
}

fn waited_ms(timestamp_ms: i64, wall_ms: i64) -> i128 {
    wide(wall_ms) - wide(timestamp_ms)
}

/// Any multiple of the period.
fn any_period_start() -> i128 {
    wide(any::<i64>()) * PERIOD_MS
}

fn is_in_period(start_ms: i128, timestamp_ms: i64) -> bool {
    (start_ms <= wide(timestamp_ms)) & (wide(timestamp_ms) < start_ms + PERIOD_MS)
}

fn scheduled_delivery_visible_is_never_early_and_at_most_the_margin_late() {
    let (timestamp_ms, wall_ms, true_ms): (i64, i64, i64) = any();
    let visible = scheduled_delivery_visible(timestamp_ms, wall_ms);
    assert_eq!(visible, waited_ms(timestamp_ms, wall_ms) >= 250);
    let is_ahead_within_margin = wide(wall_ms) - wide(true_ms) <= wide(DELIVERY_MARGIN_MS);
    assert!(!(visible & is_ahead_within_margin) | (true_ms >= timestamp_ms));
    cover(visible & is_ahead_within_margin);
}

/// So the newest timestamp of an extent, a block or a page speaks for all its batches.
fn scheduled_delivery_visible_stays_so_and_covers_older_timestamps() {
    let (timestamp_ms, wall_ms): (i64, i64) = any();
    let (older_ms, later_ms): (i64, i64) = any();
    assume((older_ms <= timestamp_ms) & (wall_ms <= later_ms) & scheduled_delivery_visible(timestamp_ms, wall_ms));
    assert!(scheduled_delivery_visible(older_ms, later_ms));
}

fn delivery_watermark_advance_rises_over_exactly_what_is_due() {
    let (watermark, wall_ms, offset): (i64, i64, i64) = any();
    let next = any_batches();
    let is_due = waited_ms(next.timestamp_ms, wall_ms) >= wide(DELIVERY_MARGIN_MS);
    match delivery_watermark_advance(watermark, next, wall_ms) {
        Some(advanced) => {
            assert_eq!(offset < advanced, (offset < watermark) | (is_due & (offset < next.offsets.end)));
            assert!(advanced >= next.offsets.end);
        }
        None => assert!(!is_due & (watermark < next.offsets.end)),
    }
}

/// A search that begins at the log's start passes some batches, and stops at the next.
fn delivery_watermark_advance_keeps_a_pending_batch_from_fetches_and_trims() {
    let fetch = any_fetch();
    let FetchFacts { log_start, high_watermark, .. } = fetch;
    let (due, pending) = (any_batches(), any_batches());
    let wall_ms = any();
    assume((0 <= log_start) & (log_start <= due.offsets.end) & (due.offsets.end <= pending.offsets.base));
    assume((pending.offsets.base < pending.offsets.end) & (pending.offsets.end <= high_watermark));
    let Some(delivery_watermark) = delivery_watermark_advance(log_start, due, wall_ms) else { return };
    assume(!scheduled_delivery_visible(pending.timestamp_ms, wall_ms));
    assert!(delivery_watermark_advance(delivery_watermark, pending, wall_ms).is_none());

    assert!(fetch_visibility(FetchFacts { delivery_watermark, ..fetch }).read_limit <= pending.offsets.base);
    let trim = TrimFacts { log_start, high_watermark, delivery_watermark, ..any_trim() };
    if let TrimDecision::Advance { log_start } = delete_records_trim_decision(trim) {
        assert!(log_start <= pending.offsets.base);
    }
}

fn coalesce_delivery_range_joins_exactly_neighbours_of_one_period() {
    let (first, next) = (any_batches(), any_batches());
    let start_ms = any_period_start();
    assume(is_in_period(start_ms, first.timestamp_ms));
    let joined = coalesce_delivery_range(first, next);
    let abut = first.offsets.end == next.offsets.base;
    assert_eq!(joined.is_some(), abut & is_in_period(start_ms, next.timestamp_ms));

    let Some(joined) = joined else { return };
    assert!((joined.timestamp_ms >= first.timestamp_ms) & (joined.timestamp_ms >= next.timestamp_ms));
    assert!((joined.timestamp_ms == first.timestamp_ms) | (joined.timestamp_ms == next.timestamp_ms));
    assume((first.offsets.base <= first.offsets.end) & (next.offsets.base <= next.offsets.end));
    let offset = any();
    assert_eq!(holds(joined.offsets, offset), holds(first.offsets, offset) | holds(next.offsets, offset));
}

/// By induction: a batch's range stays in the batch's own period, and at or after its timestamp.
fn coalesce_delivery_range_delays_no_record_by_a_period_however_often_it_joins() {
    let timestamp_ms: i64 = any();
    let start_ms = any_period_start();
    let keeps =
        |range: DeliveryRange| is_in_period(start_ms, range.timestamp_ms) & (timestamp_ms <= range.timestamp_ms);
    let (own, other) = (any_batches(), any_batches());
    assume(is_in_period(start_ms, timestamp_ms) & keeps(own));
    let joined = if any() { coalesce_delivery_range(own, other) } else { coalesce_delivery_range(other, own) };
    let Some(joined) = joined else { return };
    assert!(keeps(joined));
    assert!(waited_ms(timestamp_ms, joined.timestamp_ms) < PERIOD_MS);
}
