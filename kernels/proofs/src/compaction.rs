use sakia_harness::{any, any_of, assume, cover, proofs, wide};
use sakia_kernels::compaction::*;

proofs!(
    retain_decision_keeps_exactly_what_a_reader_needs,
    compute_horizon_waits_the_whole_retention_once,
    compute_horizon_then_retain_keeps_a_tombstone_for_the_whole_retention,
);

fn any_record() -> RetainFacts {
    RetainFacts {
        kind: any_of(&[RecordKind::Value, RecordKind::Tombstone, RecordKind::Keyless, RecordKind::Marker]),
        offset: any(),
        newest_of_key: any(),
        aborted: any(),
        transaction_has_records: any(),
        horizon_ms: any(),
        now_ms: any(),
    }
}

fn retain_decision_keeps_exactly_what_a_reader_needs() {
    let record = any_record();
    let is = |kind| record.kind == kind;
    let newest = (wide(record.newest_of_key.unwrap_or(record.offset)) - wide(record.offset) < 1) & !record.aborted;
    let time_left = record.horizon_ms.map_or(1, |horizon| wide(horizon) - wide(record.now_ms)) > 0;
    let needed_for_ever = (is(RecordKind::Value) & newest) | (is(RecordKind::Marker) & record.transaction_has_records);
    let only_a_sign = (is(RecordKind::Tombstone) & newest) | (is(RecordKind::Marker) & !record.transaction_has_records);

    let decision = retain_decision(record);
    assert_eq!(decision == Retain::Keep, needed_for_ever);
    assert_eq!(decision == Retain::KeepUntilHorizon, only_a_sign & time_left);
}

fn compute_horizon_waits_the_whole_retention_once() {
    let now_ms: i64 = any();
    let retention_ms: i64 = any();
    let horizon = compute_horizon(None, now_ms, retention_ms);
    let due = wide(now_ms) + if retention_ms.is_positive() { wide(retention_ms) } else { 0 };
    assert!(wide(horizon) == due || (horizon == i64::MAX && due > wide(horizon)));
    assert_eq!(compute_horizon(Some(horizon), any(), any()), horizon);
}

/// A chain: the first pass keeps a key's last tombstone, and a later one drops it exactly when its time is over.
fn compute_horizon_then_retain_keeps_a_tombstone_for_the_whole_retention() {
    let first = RetainFacts {
        kind: RecordKind::Tombstone,
        newest_of_key: None,
        aborted: false,
        horizon_ms: None,
        ..any_record()
    };
    let retention_ms: i64 = any();
    let later_ms: i64 = any();
    assume((retention_ms >= 0) & (later_ms < i64::MAX));
    assert!(retain_decision(first) == Retain::KeepUntilHorizon);
    let horizon_ms = Some(compute_horizon(None, first.now_ms, retention_ms));
    let dropped = retain_decision(RetainFacts { horizon_ms, now_ms: later_ms, ..first }) == Retain::Drop;
    assert_eq!(dropped, wide(later_ms) - wide(first.now_ms) >= wide(retention_ms));
    cover(dropped);
}
