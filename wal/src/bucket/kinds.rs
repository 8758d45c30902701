//! What belongs under each key.

use sakia_state::ObjectId;

use super::frame::{Flaw, Kind, Opened};
use super::keys::Key;
use crate::proto::{
    AuditBody, CheckpointBody, EntryBody, FloorBody, MemberBody, MoveBody, PartBody, SegmentBody, UploadBody,
};

impl Key {
    /// A probe has no frame.
    pub fn kind(self) -> Option<Kind> {
        Some(match self {
            Key::Cluster => Kind::Cluster,
            Key::Restore => Kind::Restore,
            Key::Manifest => Kind::Manifest,
            Key::Secret => Kind::Secret,
            Key::Detached => Kind::Detached,
            Key::Object(ObjectId::Entry(_)) => Kind::Entry,
            Key::Object(ObjectId::Upload(_)) => Kind::Upload,
            Key::Object(ObjectId::Segment(_)) => Kind::Segment,
            Key::Checkpoint(_) | Key::Snapshot(_) => Kind::Checkpoint,
            Key::CheckpointPart(_) => Kind::CheckpointPart,
            Key::Floor(_) => Kind::Floor,
            Key::Audit(_) => Kind::Audit,
            Key::Member(_) => Kind::Member,
            Key::Move(_) | Key::Released(_) => Kind::Move,
            Key::Probe(_) => return None,
        })
    }

    /// Tests that the body names the object as this key does. A copy under another key passes every checksum.
    pub fn check_name(self, opened: &Opened) -> Result<(), Flaw> {
        let is_named = match self {
            Key::Object(ObjectId::Entry(slot)) => opened.body::<EntryBody>()?.slot == slot.0,
            Key::Object(ObjectId::Upload(name)) => opened.body::<UploadBody>()?.name == Some(name),
            Key::Object(ObjectId::Segment(name)) => opened.body::<SegmentBody>()?.name == Some(name),
            Key::Checkpoint(slot) => opened.body::<CheckpointBody>()?.slot == slot.0,
            Key::Snapshot(name) => opened.body::<CheckpointBody>()?.name == Some(name),
            Key::CheckpointPart(name) => opened.body::<PartBody>()?.name == Some(name),
            Key::Floor(number) => opened.body::<FloorBody>()?.number == number,
            Key::Audit(number) => opened.body::<AuditBody>()?.number == number,
            Key::Member(nonce) => opened.body::<MemberBody>()?.process.is_some_and(|process| process.nonce == nonce),
            Key::Move(slot) | Key::Released(slot) => opened.body::<MoveBody>()?.slot == slot.0,
            Key::Cluster | Key::Restore | Key::Manifest | Key::Secret | Key::Detached | Key::Probe(_) => true,
        };
        if is_named { Ok(()) } else { Err("it is not the object that its key names".into()) }
    }
}
