use sakia_harness::{Table, any, any_of, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::producer::exact_epoch_successor;
use sakia_kernels::transaction::*;

use crate::{any_range, holds};

proofs!(
    transaction_batch_admission_admits_exactly_what_a_marker_will_decide,
    transaction_batch_admission_refuses_a_batch_that_arrives_after_its_transaction_ended,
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

fn any_batch() -> TransactionBatchFacts {
    let (partition_added, transactional, joins_transaction) = any();
    TransactionBatchFacts { holder_epoch: any(), partition_added, epoch: any(), transactional, joins_transaction }
}

/// A transactional batch that no marker follows would hold readers back for ever. A plain batch under a transactional
/// id would escape that id's aborts.
fn transaction_batch_admission_admits_exactly_what_a_marker_will_decide() {
    let facts = any_batch();
    let has_id = facts.holder_epoch.is_some();
    let is_holder = facts.holder_epoch == Some(facts.epoch);
    let gets_marker = is_holder & (facts.partition_added | facts.joins_transaction);
    let decision = transaction_batch_admission(facts);
    assert_eq!(decision == TransactionBatch::Admit, if facts.transactional { gets_marker } else { !has_id });
    assert_eq!(decision == TransactionBatch::Fenced, has_id & !is_holder);
    assert_eq!(decision == TransactionBatch::UnknownProducer, facts.transactional & !has_id);
}

/// Ending a transaction removes its partitions. Under version 2, after a time-out and for a new holder it also takes
/// the epoch away, and then the batch cannot enter a later transaction either.
fn transaction_batch_admission_refuses_a_batch_that_arrives_after_its_transaction_ended() {
    let sent = TransactionBatchFacts { transactional: true, ..any_batch() };
    assume(transaction_batch_admission(sent) == TransactionBatch::Admit);
    let bumps_epoch = sent.joins_transaction | any::<bool>();
    let arrived = match bumps_epoch {
        // When the epochs are used up, the transactional id moves to another producer id.
        true => TransactionBatchFacts {
            holder_epoch: exact_epoch_successor(sent.epoch, any()),
            partition_added: any(),
            ..sent
        },
        false => TransactionBatchFacts { partition_added: false, ..sent },
    };
    assert!(transaction_batch_admission(arrived) != TransactionBatch::Admit);
}

fn first_unstable_offset_is_the_lowest_of_all() {
    // The result is at least any bound that all first offsets meet, so it is no lower than the lowest of them.
    let bound: i64 = any();
    let index: usize = any();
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
    let transaction = any_range();
    let fetched = any_range();
    let offset = any();
    let shared = |offset| holds(transaction, offset) && holds(fetched, offset);
    if aborted_transaction_overlaps(transaction, fetched) {
        assert!(shared(transaction.base) || shared(fetched.base));
    } else {
        assert!(!shared(offset));
    }
}

fn transaction_completion_decision_ends_each_transaction_once() {
    let request = any_request();
    let holder = request.claim == Claim::Current;
    let open = request.status == TransactionStatus::Open;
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
    let status = any_status();
    let started_ms: i64 = any();
    let timeout_ms: i32 = any();
    let timeout_ms_max: i32 = any();
    let waited_ms: i64 = any();
    let now_ms: i64 = any();
    let age = wide(now_ms) - wide(started_ms);
    let is_excused = (age - wide(waited_ms) <= wide(timeout_ms))
        & (age <= wide(i64::from(timeout_ms) * 10))
        & (age <= wide(timeout_ms_max));
    let late = (age > 0) & (age > wide(timeout_ms)) & !is_excused;
    assert_eq!(
        should_abort_idle_transaction(TimeoutFacts {
            status,
            started_ms,
            timeout_ms,
            timeout_ms_max,
            waited_ms,
            now_ms
        }),
        status == TransactionStatus::Open && late
    );
}
