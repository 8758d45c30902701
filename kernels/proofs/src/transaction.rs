use sakia_harness::{Table, any, any_of, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::transaction::*;

use crate::{any_range, holds};

proofs!(
    first_unstable_offset_is_the_lowest_of_all,
    aborted_transaction_overlaps_exactly_when_an_offset_is_shared,
    transaction_completion_decision_ends_each_transaction_once,
    transaction_completion_decision_then_its_retry_changes_nothing,
    should_abort_idle_transaction_exactly_after_its_time_out,
);

fn any_status() -> TransactionStatus {
    use TransactionStatus::*;
    any_of(&[Empty, Open, Committed, Aborted])
}

fn any_request() -> CompletionFacts {
    let claim = any_of(&[Claim::Current, Claim::Previous, Claim::Other]);
    CompletionFacts { status: any_status(), claim, commit: any(), bumps_epoch: any() }
}

fn first_unstable_offset_is_the_lowest_of_all() {
    // The result is at least any bound that all first offsets meet, so it is no lower than the lowest of them.
    let (bound, index): (i64, usize) = (any(), any());
    let firsts = Table::any(|_| any::<i64>().max(bound));
    let lowest_so_far = |(next, lowest): (usize, usize)| index >= next || firsts.at(lowest) <= firsts.at(index);
    match with_invariant(lowest_so_far, || first_unstable_offset(firsts.len, |at| firsts.at(at))) {
        Some(lowest) => {
            assert!(lowest >= bound);
            assert!(index >= firsts.len || lowest <= firsts.at(index));
            cover(index < firsts.len && lowest < firsts.at(index));
        }
        None => assert!(index >= firsts.len),
    }
}

fn aborted_transaction_overlaps_exactly_when_an_offset_is_shared() {
    let (transaction, fetched, offset) = (any_range(), any_range(), any());
    let shared = |offset| holds(transaction, offset) && holds(fetched, offset);
    if aborted_transaction_overlaps(transaction, fetched) {
        assert!(shared(transaction.base) || shared(fetched.base));
    } else {
        assert!(!shared(offset));
    }
}

fn transaction_completion_decision_ends_each_transaction_once() {
    let request = any_request();
    let (holder, open) = (request.claim == Claim::Current, request.status == TransactionStatus::Open);
    let committed = request.status == TransactionStatus::Committed;
    let ended = committed || request.status == TransactionStatus::Aborted;
    // Who may ask again about a transaction that has ended: its holder, under the epoch that it ended it with.
    let asks_again = request.claim == if request.bumps_epoch { Claim::Previous } else { Claim::Current };

    let decision = transaction_completion_decision(request);
    assert_eq!(decision == Completion::Complete, holder && (open || (request.bumps_epoch && !request.commit)));
    assert_eq!(decision == Completion::Repeat, asks_again && ended && committed == request.commit);
    assert_eq!(decision == Completion::Fenced, !(holder || (asks_again && ended)));
}

/// A chain: under version 2, a delayed EndTxn cannot end the next transaction.
fn transaction_completion_decision_then_its_retry_changes_nothing() {
    let first = any_request();
    assume(transaction_completion_decision(first) == Completion::Complete);
    let claim = if first.bumps_epoch { Claim::Previous } else { Claim::Current };
    let status = if first.commit { TransactionStatus::Committed } else { TransactionStatus::Aborted };
    assert!(transaction_completion_decision(CompletionFacts { claim, status, ..first }) == Completion::Repeat);
    let late = CompletionFacts { claim, status: any_status(), ..first };
    assert!(!first.bumps_epoch || transaction_completion_decision(late) != Completion::Complete);
}

fn should_abort_idle_transaction_exactly_after_its_time_out() {
    let (status, started_ms, timeout_ms, now_ms): (_, i64, i32, i64) = (any_status(), any(), any(), any());
    let age = wide(now_ms) - wide(started_ms);
    let late = age > 0 && age > wide(timeout_ms);
    assert_eq!(
        should_abort_idle_transaction(status, started_ms, timeout_ms, now_ms),
        status == TransactionStatus::Open && late
    );
}
