use sakia_harness::{Table, any, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::checkpoint::{FloorFacts, checkpoint_floor_admission};
use sakia_kernels::pin::*;
use sakia_kernels::storage::{
    LifeEvent, ObjectLife, StoredObject, diskless_object_reclaimable, remote_segment_transition,
};

use crate::checkpoint::any_floor;
use crate::storage::{any_event, any_life};

proofs!(
    pin_admission_gives_the_next_floor_exactly_to_a_state_that_is_kept_so_far,
    pin_admission_finds_that_no_floor_has_let_a_segment_of_its_state_go,
    pin_admission_finds_that_no_floor_has_let_an_entry_of_its_state_go,
    pin_admission_and_a_floor_that_would_pass_it_race_for_one_key,
    checkpoint_floor_admission_never_passes_a_wanted_pin,
    unpinned_object_reclaimable_frees_nothing_that_any_pin_refers_to,
    unpinned_object_reclaimable_is_the_floors_own_word_on_what_no_pin_refers_to,
    unpinned_object_reclaimable_frees_an_ended_object_exactly_when_its_pin_is_gone,
);

fn any_pin() -> PinFacts {
    PinFacts { slot: any(), floor_number: any(), floor_slot: any(), is_covered: any() }
}

fn any_object() -> StoredObject {
    if any() {
        StoredObject::Named(any_life())
    } else {
        StoredObject::Entry { slot: any(), takeover: any(), live_bytes: any() }
    }
}

/// The slots of a state whose pin is admitted with no other pin's help, and of any floor so far.
fn any_admitted_and_floor() -> (u64, u64) {
    let pin = PinFacts { is_covered: false, ..any_pin() };
    let floor = any();
    assume(pin_admission(pin).is_some() & (floor <= pin.floor_slot));
    (pin.slot, floor)
}

/// Whether a floor with any pins at all lets the object go.
fn is_ever_freed(object: StoredObject, floor: u64) -> bool {
    let pins = Table::any(|_| any::<u64>());
    unpinned_object_reclaimable(object, floor, pins.len, |at| pins.at(at))
}

fn pin_admission_gives_the_next_floor_exactly_to_a_state_that_is_kept_so_far() {
    let pin = any_pin();
    let entries_since_floor = wide(pin.slot) - wide(pin.floor_slot);
    let is_kept = (entries_since_floor >= 0) | pin.is_covered;
    let number = pin_admission(pin);
    assert_eq!(number.is_some(), is_kept & (wide(pin.floor_number) < wide(u64::MAX)));
    assert!(number.is_none_or(|number| wide(number) - wide(pin.floor_number) == 1));
}

/// By induction over the events between the two states, whichever comes first. It holds for uploads too.
fn pin_admission_finds_that_no_floor_has_let_a_segment_of_its_state_go() {
    let (slot, floor) = any_admitted_and_floor();
    let has_ended = |life: ObjectLife| diskless_object_reclaimable(StoredObject::Named(life), floor);
    let earlier = any_life();
    let between = any_life();
    assume(!has_ended(earlier) | has_ended(between));
    let later = remote_segment_transition(between, any_event()).unwrap_or(between);
    assert!(!has_ended(earlier) | has_ended(later));

    let (at_floor, pinned) = if floor <= slot { (earlier, later) } else { (later, earlier) };
    let is_freed = is_ever_freed(StoredObject::Named(at_floor), floor);
    assert!(!is_freed | (pinned.live_bytes == 0));
    cover(is_freed);
    cover(pinned.live_bytes > 0);
}

fn pin_admission_finds_that_no_floor_has_let_an_entry_of_its_state_go() {
    let (slot, floor) = any_admitted_and_floor();
    let (entry, at_floor, pinned): (u64, u64, u64) = any();
    // Extents begin to refer to an entry's bytes only in that entry, so from then on their number only falls.
    assume(!((entry <= floor) & (floor <= slot)) | (pinned <= at_floor));
    let is_freed = is_ever_freed(StoredObject::Entry { slot: entry, takeover: any(), live_bytes: at_floor }, floor);
    let is_replayed = (floor..=slot).contains(&entry);
    assert!(!is_freed | ((pinned == 0) & !is_replayed));
    cover(is_freed);
}

/// The store takes one of the two creates. The loser reads the winner's floor and decides again.
fn pin_admission_and_a_floor_that_would_pass_it_race_for_one_key() {
    let floor = any_floor();
    let pin = PinFacts { floor_number: floor.floor_number, floor_slot: floor.floor_slot, ..any_pin() };
    let (Some(raised), Some(pinned)) = (checkpoint_floor_admission(floor), pin_admission(pin)) else { return };
    assert_eq!(raised, pinned);
    let again = pin_admission(PinFacts { floor_number: raised, floor_slot: floor.slot, is_covered: false, ..pin });
    assert_eq!(again.is_some(), (floor.slot <= pin.slot) & (raised < u64::MAX));
}

/// So, by induction over the floors, a pin that was wanted in time is admitted however late its maker comes.
fn checkpoint_floor_admission_never_passes_a_wanted_pin() {
    let floor = any_floor();
    let slot = any();
    assume(slot >= floor.pin_wanted_at);
    let raised = checkpoint_floor_admission(floor);
    if let Some(floor_number) = raised {
        let pin = PinFacts { slot, floor_number, floor_slot: floor.slot, is_covered: false };
        assert_eq!(pin_admission(pin).is_some(), floor_number < u64::MAX);
    }
    // The pin holds up only a floor that would pass it.
    let unwanted = checkpoint_floor_admission(FloorFacts { pin_wanted_at: u64::MAX, ..floor });
    assert!((raised == unwanted) | (raised.is_none() & (floor.slot > floor.pin_wanted_at)));
    cover(raised != unwanted);
}

fn unpinned_object_reclaimable_frees_nothing_that_any_pin_refers_to() {
    let pins = Table::any(|_| any::<u64>());
    let pin: usize = any();
    assume(pin < pins.len && pins.at(pin) > 0);
    let is_freed = || unpinned_object_reclaimable(any_object(), any(), pins.len, |at| pins.at(at));
    assert!(!with_invariant(|checked: usize| checked <= pin, is_freed));
}

/// So pins free nothing, and keep nothing but what they refer to.
fn unpinned_object_reclaimable_is_the_floors_own_word_on_what_no_pin_refers_to() {
    let object = any_object();
    let floor = any();
    let pins = Table::any(|_| 0);
    let is_unneeded = diskless_object_reclaimable(object, floor);
    assert_eq!(unpinned_object_reclaimable(object, floor, pins.len, |at| pins.at(at)), is_unneeded);
    assert!(!is_ever_freed(object, floor) | is_unneeded);
}

/// A state is pinned, the cluster lets go of one of its objects and goes on, and a floor passes all that.
fn unpinned_object_reclaimable_frees_an_ended_object_exactly_when_its_pin_is_gone() {
    let pinned = any_life();
    let Some(ended) = remote_segment_transition(pinned, LifeEvent::Release { bytes: pinned.live_bytes }) else {
        return;
    };
    let at_floor = remote_segment_transition(ended, any_event()).unwrap_or(ended);
    let pin: usize = any();
    let pins = Table::any(|at| if at == pin { pinned.live_bytes } else { 0 });
    let is_carried = pin < pins.len;
    let is_freed = || unpinned_object_reclaimable(StoredObject::Named(at_floor), any(), pins.len, |at| pins.at(at));
    assert_eq!(with_invariant(|checked: usize| checked <= pin, is_freed), !is_carried);
    cover(is_carried);
    cover(!is_carried);
}
