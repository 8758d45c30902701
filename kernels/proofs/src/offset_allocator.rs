use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::offset_allocator::*;

use crate::{any_range, count};

proofs!(
    reserve_offsets_gives_exactly_what_fits,
    wal_reservation_frontier_leaves_no_gap_and_no_overlap,
    wal_reservation_epoch_ready_only_between_its_takeover_and_the_next,
    wal_reservation_response_accepts_exactly_a_fitting_answer,
);

fn reserve_offsets_gives_exactly_what_fits() {
    let (next, wanted) = any();
    let possible = next >= 0 && wanted >= 1 && wide(next) + wide(wanted) <= wide(i64::MAX);
    let reserved = reserve_offsets(next, wanted);
    assert_eq!(reserved.is_some(), possible);
    if let Some(range) = reserved {
        assert!(range.base == next && count(range) == wide(wanted));
        cover(range.end == i64::MAX);
    }
}

fn wal_reservation_frontier_leaves_no_gap_and_no_overlap() {
    let (frontier, reservation) = (any(), any_range());
    let gap = reservation.base > frontier;
    let overlap = reservation.base < frontier;
    match wal_reservation_frontier(frontier, reservation) {
        Some(moved) => {
            assert!(frontier >= 0 && !gap && !overlap && moved > frontier);
            assert_eq!(wide(moved), wide(frontier) + count(reservation));
        }
        None => assert!(frontier < 0 || gap || overlap || count(reservation) < 1),
    }
}

/// In a journal with takeovers before ours, ours, and perhaps later ones, wherever the state has got to.
fn wal_reservation_epoch_ready_only_between_its_takeover_and_the_next() {
    let (earlier, own_epoch, later): (u64, u64, u64) = any();
    assume(earlier <= own_epoch && own_epoch < later);
    let next_slot = any();
    let applied = |slot| (0..next_slot).contains(&slot);
    let state_epoch = [later, own_epoch].into_iter().find(|&slot| applied(slot)).unwrap_or(earlier);
    match wal_reservation_epoch_ready(EpochFacts { own_epoch, state_epoch, next_slot }) {
        EpochReadiness::Behind => assert!(!applied(own_epoch)),
        EpochReadiness::Ready => assert!(applied(own_epoch) && !applied(later)),
        EpochReadiness::Deposed => assert!(applied(later)),
    }

    // Whatever the facts, a state of another epoch is never allocated from.
    let facts = EpochFacts { own_epoch, state_epoch: any(), next_slot };
    assert!(wal_reservation_epoch_ready(facts) != EpochReadiness::Ready || facts.state_epoch == own_epoch);
}

fn wal_reservation_response_accepts_exactly_a_fitting_answer() {
    let (requested, answer) = (any(), any_range());
    let fits = answer.base >= 0 && requested >= 1 && count(answer) == wide(requested);
    assert_eq!(wal_reservation_response(requested, answer), fits.then_some(answer));
    cover(fits);
}
