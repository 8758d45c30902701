//! The name of every object. Numbers are zero-padded, so names sort as their numbers do.

use sakia_state::proto::ObjectName;
use sakia_state::{ObjectId, Slot};

pub const CLUSTER: &str = "cluster";
pub const JOURNAL: &str = "journal";
pub const WAL: &str = "wal";
pub const CHECKPOINTS: &str = "checkpoints";
pub const FLOORS: &str = "floors";
pub const MEMBERS: &str = "members";

/// Self-hosted stores list a flat million slowly.
pub const ENTRIES_PER_FOLDER: u64 = 1000;

pub fn entry_folder(slot: Slot) -> String {
    format!("{JOURNAL}/{:017}", slot.0 / ENTRIES_PER_FOLDER)
}

pub fn entry(slot: Slot) -> String {
    format!("{}/{:020}", entry_folder(slot), slot.0)
}

pub fn checkpoint(slot: Slot) -> String {
    format!("{CHECKPOINTS}/{:020}", slot.0)
}

pub fn checkpoint_part(name: ObjectName) -> String {
    named(&format!("{CHECKPOINTS}/parts"), name)
}

pub fn floor(number: u64) -> String {
    format!("{FLOORS}/{number:020}")
}

pub fn member(nonce: u64) -> String {
    format!("{MEMBERS}/{nonce:016x}")
}

pub fn object(object: ObjectId) -> String {
    match object {
        ObjectId::Entry(slot) => entry(slot),
        ObjectId::Upload(name) => named(WAL, name),
    }
}

fn named(folder: &str, name: ObjectName) -> String {
    format!("{folder}/{:020}-{:016x}-{:012}", name.birth, name.nonce, name.counter)
}

/// The slot of a key that `make` could have made, and of no other.
pub fn slot_in(key: &str, make: fn(Slot) -> String) -> Option<Slot> {
    let slot = Slot(key.rsplit('/').next()?.parse().ok()?);
    (make(slot) == key).then_some(slot)
}
