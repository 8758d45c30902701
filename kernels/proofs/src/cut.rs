use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::checkpoint::{CheckpointObject, checkpoint_id_retained};
use sakia_kernels::cut::*;
use sakia_kernels::pin::{PinFacts, pin_admission};
use sakia_kernels::storage::{StoredObject, diskless_object_reclaimable};

proofs!(
    cut_classification_promises_a_whole_cut_exactly_while_a_pin_or_the_history_keeps_it,
    cut_classification_gives_up_exactly_the_cuts_that_no_pin_can_save,
    cut_target_count_decision_admits_exactly_what_stays_within_both_limits,
    cut_expired_keeps_exactly_the_newest,
    cut_expired_lets_go_of_the_same_cuts_at_once_or_one_by_one,
);

fn any_cut() -> CutFacts {
    CutFacts { slot: any(), floor_slot: any(), has_pin: any() }
}

fn count(number: usize) -> i128 {
    wide(number as u64)
}

fn cut_classification_promises_a_whole_cut_exactly_while_a_pin_or_the_history_keeps_it() {
    let cut = any_cut();
    let reach = cut_classification(cut);
    assert_eq!(reach == CutReach::Pinned, cut.has_pin);
    // Its state is a checkpoint at or before it, and the entries from there on.
    let is_kept = |slot| checkpoint_id_retained(CheckpointObject::Checkpoint { slot }, cut.floor_slot);
    assert_eq!(reach == CutReach::InHistory, !cut.has_pin & is_kept(cut.slot));

    let (checkpoint, slot): (u64, u64) = any();
    let is_replayed = is_kept(checkpoint) & (checkpoint..=cut.slot).contains(&slot);
    let entry = StoredObject::Entry { slot, takeover: any(), live_bytes: any() };
    assert!(!is_replayed | ((reach != CutReach::OffsetsOnly) & !diskless_object_reclaimable(entry, cut.floor_slot)));
}

/// Floors rise, so such a cut never comes back.
fn cut_classification_gives_up_exactly_the_cuts_that_no_pin_can_save() {
    let cut = any_cut();
    let is_given_up = |cut| cut_classification(cut) == CutReach::OffsetsOnly;
    let pin = PinFacts { slot: cut.slot, floor_number: 0, floor_slot: cut.floor_slot, is_covered: cut.has_pin };
    assert_eq!(is_given_up(cut), pin_admission(pin).is_none());
    let floor_slot = any();
    assume(floor_slot >= cut.floor_slot);
    assert!(!is_given_up(cut) | is_given_up(CutFacts { floor_slot, ..cut }));
}

fn cut_target_count_decision_admits_exactly_what_stays_within_both_limits() {
    let ((partitions, other_partitions, partitions_max), (other_cuts, cuts_max)) = any();
    let facts = CutSizeFacts { partitions, other_partitions, partitions_max, other_cuts, cuts_max };
    let cuts_fit = count(cuts_max) - count(other_cuts) >= 1;
    let partitions_fit = count(partitions_max) - count(other_partitions) >= count(partitions);
    match cut_target_count_decision(facts) {
        CutSize::Fits => assert!(cuts_fit & partitions_fit),
        CutSize::TooManyCuts => assert!(!cuts_fit),
        CutSize::TooManyPartitions => assert!(cuts_fit & !partitions_fit),
    }
}

fn cut_expired_keeps_exactly_the_newest() {
    let (index, cuts, keep): (usize, usize, usize) = any();
    let newer = count(cuts) - count(index) - 1;
    assert_eq!(cut_expired(index, cuts, keep), (newer >= 1) & (newer >= count(keep)));
}

/// So the cuts that are left stay until another is taken.
fn cut_expired_lets_go_of_the_same_cuts_at_once_or_one_by_one() {
    let (index, cuts, keep): (usize, usize, usize) = any();
    assume((1..cuts).contains(&index));
    let is_expired = cut_expired(index, cuts, keep);
    assert!(!is_expired | cut_expired(index - 1, cuts, keep));
    assert_eq!(cut_expired(index - 1, cuts - 1, keep), is_expired);
    cover(is_expired);
}
