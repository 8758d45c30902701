use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::broker::*;

proofs!(
    fetch_visibility_shows_exactly_what_is_due_and_the_isolation_level_allows,
    delete_records_trim_decision_deletes_exactly_what_was_asked_and_is_due,
    delete_records_trim_application_moves_the_journal_first,
    delete_records_trim_application_ends_whatever_the_tiers_hold,
    preferred_rebalance_admission_allows_exactly_capped_moves_into_the_zone,
);

pub fn any_fetch() -> FetchFacts {
    FetchFacts {
        fetch_offset: any(),
        log_start: any(),
        high_watermark: any(),
        delivery_watermark: any(),
        first_unstable: any(),
        read_committed: any(),
    }
}

pub fn any_trim() -> TrimFacts {
    TrimFacts {
        requested: any(),
        log_start: any(),
        high_watermark: any(),
        delivery_watermark: any(),
        deletion_allowed: any(),
    }
}

fn any_progress() -> TrimProgress {
    TrimProgress { target: any(), wal_start: any(), local_start: any() }
}

fn fetch_visibility_shows_exactly_what_is_due_and_the_isolation_level_allows() {
    let facts = any_fetch();
    let view = fetch_visibility(facts);
    assume(facts.log_start <= facts.high_watermark);
    let log = facts.log_start..=facts.high_watermark;
    assert_eq!(view.in_range, log.contains(&facts.fetch_offset));
    assert!(log.contains(&view.read_limit) && log.contains(&view.last_stable_offset));

    let record: i64 = any();
    assume((facts.log_start..facts.high_watermark).contains(&record));
    let stable = facts.first_unstable.is_none_or(|first| record < first);
    assert_eq!(record < view.last_stable_offset, stable);
    assert_eq!(record < view.read_limit, (stable || !facts.read_committed) && record < facts.delivery_watermark);
    cover(record >= view.read_limit);
}

fn delete_records_trim_decision_deletes_exactly_what_was_asked_and_is_due() {
    let facts = any_trim();
    let decision = delete_records_trim_decision(facts);
    // -1 also stands for a watermark that is not known, and nothing is trimmed to that.
    assert!(facts.high_watermark >= 0 || matches!(decision, TrimDecision::OutOfRange | TrimDecision::PolicyViolation));
    assume(0 <= facts.log_start && facts.log_start <= facts.high_watermark);
    let valid = (-1..=facts.high_watermark).contains(&facts.requested);
    assert_eq!(decision == TrimDecision::PolicyViolation, !facts.deletion_allowed);
    assert_eq!(decision == TrimDecision::OutOfRange, facts.deletion_allowed && !valid);

    let (TrimDecision::Unchanged { log_start } | TrimDecision::Advance { log_start }) = decision else { return };
    assert!((facts.log_start..=facts.high_watermark).contains(&log_start));
    assert_eq!(matches!(decision, TrimDecision::Advance { .. }), log_start != facts.log_start);
    let record: i64 = any();
    assume((facts.log_start..facts.high_watermark).contains(&record));
    let is_asked_for = facts.requested == -1 || record < facts.requested;
    assert_eq!(record < log_start, is_asked_for && record < facts.delivery_watermark);
}

fn delete_records_trim_application_moves_the_journal_first() {
    let progress = any_progress();
    let TrimProgress { target, wal_start, local_start } = progress;
    match delete_records_trim_application(progress) {
        TrimStep::TrimWal { to } => assert!(to == target && to > wal_start),
        TrimStep::TrimLocal { to } => assert!(to == wal_start && to > local_start && to >= target),
        TrimStep::Done => assert!(target <= wal_start && wal_start <= local_start),
    }
}

/// The caller reads its facts anew after each step. Others trim too, and any copy may stop being needed when the journal
/// moves, so nothing is assumed of the next facts but what the step itself has done.
fn delete_records_trim_application_ends_whatever_the_tiers_hold() {
    let mut progress = any_progress();
    if let TrimStep::TrimWal { to } = delete_records_trim_application(progress) {
        progress = TrimProgress { target: progress.target, ..any_progress() };
        assume(progress.wal_start >= to);
    }
    let copy_base: i64 = any();
    assume(copy_base >= progress.local_start);
    let mut is_dropped = false;
    if let TrimStep::TrimLocal { to } = delete_records_trim_application(progress) {
        is_dropped = copy_base < to;
        progress.local_start = any();
        assume(progress.local_start >= to);
    }
    assert_eq!(delete_records_trim_application(progress), TrimStep::Done);
    assert!(progress.wal_start >= progress.target);
    assert_eq!(is_dropped, copy_base < progress.wal_start);
    cover(is_dropped);
}

fn preferred_rebalance_admission_allows_exactly_capped_moves_into_the_zone() {
    let facts = RebalanceFacts {
        current_node: any(),
        current_in_client_zone: any(),
        target_node: any(),
        target_live: any(),
        target_in_client_zone: any(),
        moved: any(),
        moves_max: any(),
    };
    let pointless = facts.current_in_client_zone || facts.current_node == facts.target_node;
    let harmful = !facts.target_live || !facts.target_in_client_zone;
    match preferred_rebalance_admission(facts) {
        Rebalance::Move { node, moved } => {
            assert!(node == facts.target_node && !pointless && !harmful);
            assert!(wide(moved) == wide(facts.moved) + 1 && moved <= facts.moves_max);
        }
        Rebalance::Stay => assert!(pointless || harmful || wide(facts.moved) + 1 > wide(facts.moves_max)),
    }
}
