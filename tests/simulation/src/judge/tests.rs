//! Each of the ledger's checks can fail.

use std::sync::Arc;

use sakia_state::proto::acknowledgement::Kind as Ack;
use uuid::Uuid;

use super::*;
use crate::run::{Check, Run};

fn place(policy: Policy) -> Place {
    Place { topic: Topic { name: "t", id: Uuid::nil(), policy }, index: 0 }
}

/// The checks that fail when `story` is told of three records of one writer and key, the last a tombstone.
fn failures(policy: Policy, story: impl FnOnce(&mut Ledger, Place)) -> Vec<Check> {
    let run = Arc::new(Run::new(0, false));
    let place = place(policy);
    let mut ledger = Ledger::new(&run);
    for length in [Some(1), Some(1), None] {
        ledger.send(Sent {
            place,
            writer: Some(1),
            transaction: None,
            key: 0,
            schema_id: None,
            length,
            timestamp: 100,
        });
    }
    story(&mut ledger, place);
    run.report().violations.iter().map(|violation| violation.check).collect()
}

fn finding(policy: Policy, cells: &[(i64, Value)], then: impl FnOnce(&mut Ledger, Place)) -> Vec<Check> {
    failures(policy, |ledger, place| {
        cells.iter().for_each(|&(offset, value)| ledger.found(place, offset, Cell::Record(value)));
        then(ledger, place);
    })
}

#[test]
fn accounts_of_a_log_must_agree() {
    let found = |cells: &[(i64, Value)]| finding(Policy::Keep, cells, |_, _| ());
    assert_eq!(found(&[(0, 0), (1, 1), (0, 0)]), []);
    assert_eq!(found(&[(0, 0), (0, 1)])[0], Check::TwoValues);
    assert_eq!(found(&[(0, 0), (1, 0)]), [Check::Duplicate]);
    assert_eq!(found(&[(0, 1), (1, 0)]), [Check::Reordered]);
    assert_eq!(found(&[(0, 9)]), [Check::Phantom]);
    assert_eq!(finding(Policy::Keep, &[(0, 0)], |ledger, _| ledger.refused(0)), [Check::Phantom]);
    assert_eq!(failures(Policy::Keep, |ledger, place| ledger.passed_over(place, 3..4)), [Check::Skipped]);
}

#[test]
fn a_log_starts_late_only_for_a_reason() {
    finding(Policy::Keep, &[(0, 0), (1, 1)], |ledger, place| {
        assert!(!ledger.may_start_at(place, 1, i64::MAX));
        ledger.trim_asked(place, 1);
        assert!(ledger.may_start_at(place, 1, 0) && !ledger.may_start_at(place, 2, 0));
    });
    finding(Policy::Expire(50), &[(0, 0)], |ledger, place| {
        assert!(!ledger.may_start_at(place, 1, 149) && ledger.may_start_at(place, 1, 150));
    });
}

#[test]
fn compaction_keeps_each_keys_newest_record_and_revives_none() {
    let read = |cells: &[(i64, Value)], present: &[i64]| {
        finding(Policy::Compact, cells, |ledger, place| ledger.check_compacted(place, present, 2))
    };
    assert_eq!(read(&[(0, 0), (1, 1)], &[1]), []);
    assert_eq!(read(&[(0, 0), (1, 1)], &[0]), [Check::Lost]);
    assert_eq!(read(&[(0, 0), (1, 2)], &[]), []);
    assert_eq!(read(&[(0, 0), (1, 2)], &[0]), [Check::Phantom]);
}

#[test]
fn a_transaction_has_one_end_and_commits_only_if_asked() {
    use Verdict::*;
    let told = |verdicts: &[Verdict]| {
        failures(Policy::Keep, |ledger, _| {
            let transaction = ledger.begin();
            verdicts.iter().for_each(|verdict| ledger.judged(transaction, *verdict));
        })
    };
    assert_eq!(told(&[CommitAsked, Committed, Committed]), []);
    assert_eq!(told(&[Committed]), [Check::Isolation]);
    assert_eq!(told(&[CommitAsked, Committed, Aborted]), [Check::Isolation]);
    assert_eq!(told(&[Aborted, CommitAsked, Committed]), [Check::Isolation]);
}

#[test]
fn a_committed_offset_is_the_newest_that_the_owner_was_promised() {
    let told = |story: fn(&mut Groups, (&'static str, Place))| {
        let run = Arc::new(Run::new(0, false));
        let partition = ("g", place(Policy::Keep));
        let mut groups = Groups::new(&run);
        groups.assigned(partition, "a", 2);
        for _ in 0..2 {
            let offset = groups.begin_commit(partition, "a", 2);
            groups.end_commit(offset, true);
        }
        story(&mut groups, partition);
        run.report().violations.iter().map(|violation| violation.check).collect::<Vec<_>>()
    };
    assert_eq!(told(|groups, partition| groups.fetched(partition.1, u64::MAX, 2)), []);
    assert_eq!(told(|groups, partition| groups.fetched(partition.1, u64::MAX, 1)), [Check::StaleNo]);
    assert_eq!(told(|groups, partition| groups.fetched(partition.1, u64::MAX, 3)), [Check::Phantom]);
    assert_eq!(told(|groups, partition| groups.assigned(partition, "b", 2)), [Check::Fencing]);
    let zombie = |groups: &mut Groups, partition| {
        let offset = groups.begin_commit(partition, "b", 1);
        groups.end_commit(offset, true);
    };
    assert_eq!(told(zombie), [Check::Fencing]);
}

/// The checks that fail when `story` follows the first delivery of a record, to member 1, under a limit of 2.
fn after_a_loan(story: impl FnOnce(&mut Shares, Item)) -> Vec<Check> {
    let run = Arc::new(Run::new(0, false));
    let item = Item { place: place(Policy::Keep), offset: 0 };
    let mut shares = Shares::new(&run, 2);
    deliver(&mut shares, item, 1, 0);
    story(&mut shares, item);
    run.report().violations.iter().map(|violation| violation.check).collect()
}

fn deliver(shares: &mut Shares, item: Item, delivery: u32, cluster_ms: i64) {
    let asked = shares.moment(cluster_ms);
    let arrived = shares.moment(cluster_ms);
    shares.delivered(item, delivery, asked, arrived);
}

fn acknowledge(shares: &mut Shares, item: Item, ack: Ack, answer: Answer) {
    let now = shares.moment(0);
    shares.acknowledged(item, 1, 1, ack, answer, now);
}

#[test]
fn a_record_is_lent_again_only_after_its_lock_or_a_release_that_may_have_arrived() {
    let lent_again = |cluster_ms, release| {
        after_a_loan(|shares, item| {
            acknowledge(shares, item, Ack::Release, release);
            deliver(shares, item, 2, cluster_ms);
            let asked = shares.moment(cluster_ms);
            shares.held(item, 1, 1, asked, 1000);
        })
    };
    assert_eq!(lent_again(999, Answer::Refused), [Check::TwoHolders]);
    assert_eq!(lent_again(1000, Answer::Refused), []);
    assert_eq!(lent_again(999, Answer::Unknown), []);
}

#[test]
fn deliveries_are_counted_up_to_the_limit_and_end_with_a_confirmed_accept() {
    let delivered = |delivery, accept| {
        after_a_loan(|shares, item| {
            acknowledge(shares, item, Ack::Accept, accept);
            deliver(shares, item, delivery, 0);
        })
    };
    assert_eq!(delivered(2, Answer::Unknown), []);
    assert_eq!(delivered(2, Answer::Confirmed), [Check::Redelivered]);
    assert_eq!(delivered(1, Answer::Refused), [Check::Miscounted]);
    assert_eq!(delivered(3, Answer::Refused), [Check::Miscounted]);
}

#[test]
fn a_record_is_accepted_or_has_one_dead_letter() {
    let ended = |ack, answer, letters| {
        after_a_loan(|shares, item| {
            acknowledge(shares, item, ack, answer);
            (0..letters).for_each(|_| shares.lettered(item, Letter { deliveries: 1, is_rejected: true }));
            shares.check_finished(item, true, false);
        })
    };
    assert_eq!(ended(Ack::Accept, Answer::Taken, 0), []);
    assert_eq!(ended(Ack::Accept, Answer::Taken, 1), [Check::Phantom]);
    assert_eq!(ended(Ack::Accept, Answer::Refused, 0), [Check::Lost]);
    assert_eq!(ended(Ack::Reject, Answer::Taken, 0), [Check::Lost]);
    assert_eq!(ended(Ack::Reject, Answer::Taken, 1), []);
    assert_eq!(ended(Ack::Reject, Answer::Taken, 2), [Check::Duplicate]);
}

#[test]
fn a_cut_holds_what_was_acknowledged_and_all_of_a_transaction_or_none() {
    let judge = |ends: [i64; 2], open: [&[i64]; 2], is_acknowledged: bool| {
        failures(Policy::Keep, |ledger, first| {
            let places = [first, Place { index: 1, ..first }];
            let nothing = ledger.acknowledged(&places);
            let transaction = ledger.begin();
            for place in places {
                let value = ledger.send(Sent { place, transaction: Some(transaction), ..ledger.sent(0).unwrap() });
                ledger.found(place, 0, Cell::Record(value));
            }
            ledger.judged(transaction, Verdict::CommitAsked);
            ledger.judged(transaction, Verdict::Committed);
            let cut = [0, 1].map(|at| (places[at], (ends[at], open[at].iter().copied().collect()))).into();
            ledger.check_cut_holds(&cut, &if is_acknowledged { ledger.acknowledged(&places) } else { nothing });
            ledger.check_cut_splits_nothing(&cut);
        })
    };
    assert_eq!(judge([2, 2], [&[], &[]], true), []);
    assert_eq!(judge([1, 0], [&[0], &[]], false), []);
    assert_eq!(judge([0, 0], [&[], &[]], true), [Check::Lost]);
    assert_eq!(judge([1, 1], [&[0], &[0]], true), [Check::Lost]);
    assert_eq!(judge([1, 0], [&[], &[]], false), [Check::Isolation]);
    assert_eq!(judge([1, 1], [&[0], &[]], false), [Check::Isolation]);
}
