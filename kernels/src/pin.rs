//! Pins: which state a floor may begin to keep, and what may then be deleted.

use crate::iterate::iterate;
use crate::storage::{StoredObject, diskless_object_reclaimable};

/// A state that is to be pinned, and the newest floor.
#[derive(Debug, Clone, Copy)]
pub struct PinFacts {
    pub slot: u64,
    pub floor_number: u64,
    pub floor_slot: u64,
    /// That floor has another pin, which keeps all that this one would.
    pub is_covered: bool,
}

/// The number of the floor that may add the pin, if no floor so far has let anything of its state go.
///
/// The pin stands only once its maker has created that floor, which repeats the checkpoint of the one before it.
pub fn pin_admission(facts: PinFacts) -> Option<u64> {
    if facts.slot < facts.floor_slot && !facts.is_covered {
        return None;
    }
    facts.floor_number.checked_add(1)
}

/// Whether neither a state from the floor on nor any of the floor's pins needs an object (R8).
///
/// `pinned_bytes` gives how many of the object's bytes each pin's state refers to.
pub fn unpinned_object_reclaimable(
    object: StoredObject,
    floor: u64,
    pins: usize,
    pinned_bytes: impl Fn(usize) -> u64,
) -> bool {
    let step = |index: usize| if index < pins && pinned_bytes(index) == 0 { Some(index + 1) } else { None };
    diskless_object_reclaimable(object, floor) && iterate(0, |index| index <= pins, |index| pins - index, step) == pins
}
