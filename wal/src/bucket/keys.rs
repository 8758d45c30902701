//! The name of every object. Numbers are zero-padded, so names sort as their numbers do.

use sakia_state::proto::ObjectName;
use sakia_state::{ObjectId, Slot};
use sakia_store::Scope;

pub const CLUSTER: &str = sakia_store::CLUSTER_KEY;
pub const RESTORE: &str = "restore";
pub const MANIFEST: &str = "manifest";
pub const SECRET: &str = "secret";
/// Only a fork has it.
pub const DETACHED: &str = "detached";
/// Only a WAL store has it.
pub const OWNER: &str = "owner";
pub const MOVES: &str = "moves";
pub const JOURNAL: &str = "journal";
pub const WAL: &str = "wal";
pub const SEGMENTS: &str = "segments";
pub const CHECKPOINTS: &str = "checkpoints";
pub const FLOORS: &str = "floors";
pub const AUDIT: &str = "audit";
pub const MEMBERS: &str = "members";
pub const PROBES: &str = "probes";
const RELEASED: &str = "released";
const PINNED: &str = "pinned";

/// Self-hosted stores list a flat million slowly.
pub(crate) const ENTRIES_PER_FOLDER: u64 = 1000;

pub(crate) fn entry_folder(slot: Slot) -> String {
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

pub fn audit(number: u64) -> String {
    format!("{AUDIT}/{number:020}")
}

pub fn member(nonce: u64) -> String {
    format!("{MEMBERS}/{nonce:016x}")
}

pub fn object(object: ObjectId) -> String {
    match object {
        ObjectId::Entry(slot) => entry(slot),
        ObjectId::Upload(name) => named(WAL, name),
        ObjectId::Segment(name) => named(SEGMENTS, name),
    }
}

fn named(folder: &str, name: ObjectName) -> String {
    format!("{folder}/{:020}-{:016x}-{:012}", name.birth, name.nonce, name.counter)
}

/// The entries from a slot on.
pub fn entries_from(slot: Slot) -> Scope {
    Scope::folder(JOURNAL).after(slot_before(slot, entry))
}

/// The entries from a slot to the end of its folder.
pub(crate) fn rest_of_entry_folder(slot: Slot) -> Scope {
    let folder = Scope::folder(&entry_folder(slot));
    // Not every store takes a lower bound from outside the prefix.
    if slot.0.is_multiple_of(ENTRIES_PER_FOLDER) { folder } else { folder.after(slot_before(slot, entry)) }
}

/// The checkpoints from a slot on, without their parts.
pub fn checkpoints_from(slot: Slot) -> Scope {
    Scope { prefix: format!("{CHECKPOINTS}/0"), after: slot_before(slot, checkpoint) }
}

/// The uploads or the segments that were born at a slot or later.
pub fn born_from(folder: &str, birth: u64) -> Scope {
    Scope::folder(folder).after(format!("{folder}/{birth:020}"))
}

/// Whether a scope has only entries from a slot on, or only uploads that were born after it.
pub(super) fn is_wal_from(scope: &Scope, slot: Slot) -> bool {
    let start = scope.prefix.as_str().max(&scope.after);
    match scope.prefix.split('/').next() {
        Some(JOURNAL) => *start >= *entries_from(slot).after,
        Some(WAL) => *start >= *born_from(WAL, slot.next().0).after,
        _ => false,
    }
}

fn slot_before(slot: Slot, make: fn(Slot) -> String) -> String {
    slot.0.checked_sub(1).map(Slot).map(make).unwrap_or_default()
}

/// The slot of a key that `make` could have made, and of no other.
pub fn slot_in(key: &str, make: fn(Slot) -> String) -> Option<Slot> {
    let slot = Slot(key.rsplit('/').next()?.parse().ok()?);
    (make(slot) == key).then_some(slot)
}

/// What a key names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Cluster,
    Restore,
    Manifest,
    Secret,
    Detached,
    Object(ObjectId),
    Checkpoint(Slot),
    CheckpointPart(ObjectName),
    /// The state that a pin keeps.
    Snapshot(ObjectName),
    Floor(u64),
    Audit(u64),
    Member(u64),
    Probe(u64),
    Move(Slot),
    /// The store that the WAL moved to in this slot is no longer needed.
    Released(Slot),
}

impl Key {
    /// Reads a key that Sakia could have written, and no other.
    pub fn parse(key: &str) -> Option<Key> {
        let last = key.rsplit('/').next()?;
        let number = last.parse().ok();
        let nonce = u64::from_str_radix(last, 16).ok();
        let parsed = match key.split('/').next()? {
            CLUSTER => Key::Cluster,
            RESTORE => Key::Restore,
            MANIFEST => Key::Manifest,
            SECRET => Key::Secret,
            DETACHED => Key::Detached,
            JOURNAL => Key::Object(ObjectId::Entry(Slot(number?))),
            WAL => Key::Object(ObjectId::Upload(name_in(last)?)),
            SEGMENTS => Key::Object(ObjectId::Segment(name_in(last)?)),
            CHECKPOINTS if key.contains(PINNED) => Key::Snapshot(name_in(last)?),
            CHECKPOINTS => number.map(|slot| Key::Checkpoint(Slot(slot))).or(name_in(last).map(Key::CheckpointPart))?,
            FLOORS => Key::Floor(number?),
            AUDIT => Key::Audit(number?),
            MEMBERS => Key::Member(nonce?),
            PROBES => Key::Probe(nonce?),
            MOVES => number.map(Slot).map(if key.contains(RELEASED) { Key::Released } else { Key::Move })?,
            _ => return None,
        };
        (parsed.text() == key).then_some(parsed)
    }

    pub fn text(self) -> String {
        match self {
            Key::Cluster => CLUSTER.into(),
            Key::Restore => RESTORE.into(),
            Key::Manifest => MANIFEST.into(),
            Key::Secret => SECRET.into(),
            Key::Detached => DETACHED.into(),
            Key::Object(id) => object(id),
            Key::Checkpoint(slot) => checkpoint(slot),
            Key::CheckpointPart(name) => checkpoint_part(name),
            Key::Snapshot(name) => named(&format!("{CHECKPOINTS}/{PINNED}"), name),
            Key::Floor(number) => floor(number),
            Key::Audit(number) => audit(number),
            Key::Member(nonce) => member(nonce),
            Key::Probe(nonce) => format!("{PROBES}/{nonce:016x}"),
            Key::Move(slot) => format!("{MOVES}/{:020}", slot.0),
            Key::Released(slot) => format!("{MOVES}/{RELEASED}/{:020}", slot.0),
        }
    }
}

fn name_in(text: &str) -> Option<ObjectName> {
    let mut fields = text.split('-');
    let mut field = |radix| u64::from_str_radix(fields.next()?, radix).ok();
    Some(ObjectName { birth: field(10)?, nonce: field(16)?, counter: field(10)? })
}
