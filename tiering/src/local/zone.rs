//! The brokers of a zone fetch a fresh WAL object from the store once between them. Nothing crosses a zone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use sakia_state::proto::Process;
use sakia_state::{ObjectId, Slot, State};
use sakia_wal::Sharer;
use sakia_wal::proto::{Share as Wanted, Shared};

use crate::Tiers;
use crate::local::Share;

/// The neighbour may have to go to the store itself. After this long, the asker does.
const PATIENCE: Duration = Duration::from_secs(1);

/// The objects that a neighbour is being asked for, each with whether it has been.
#[derive(Default)]
pub(crate) struct Asking(Mutex<BTreeMap<ObjectId, Weak<tokio::sync::Mutex<bool>>>>);

impl Asking {
    fn turn(&self, object: ObjectId) -> Arc<tokio::sync::Mutex<bool>> {
        let mut asking = self.0.lock();
        asking.retain(|_, turn| turn.strong_count() > 0);
        let turn = asking.get(&object).and_then(Weak::upgrade).unwrap_or_default();
        asking.insert(object, Arc::downgrade(&turn));
        turn
    }
}

impl Tiers {
    /// Unchecked bytes from the broker of this zone that has the object, or is to fetch it, unless that is this one.
    pub(crate) async fn load_from_zone(&self, state: &State, object: ObjectId, range: &Range<u64>) -> Option<Bytes> {
        let keeper = self.keeper(state, object)?;
        let turn = self.asking.turn(object);
        let mut asked = turn.lock().await;
        if !std::mem::replace(&mut *asked, true) {
            let (entry, upload) = match object {
                ObjectId::Entry(slot) => (slot.0, None),
                ObjectId::Upload(name) => (0, Some(name)),
                ObjectId::Segment(_) => return None,
            };
            let wanted = Wanted { entry, upload, start: range.start, end: range.end };
            let shared = self.node.ask_to_share(keeper, wanted, PATIENCE).await?;
            metrics::counter!("sakia_zone_shared_bytes_total").increment(shared.bytes.len() as u64);
            self.local.insert(object, shared.position, shared.bytes, Share::Tail);
        }
        self.local.get(object, range)
    }

    fn keeper<'state>(&self, state: &'state State, object: ObjectId) -> Option<&'state Process> {
        let zone = &state.member(self.node.nonce())?.member.zone;
        let (writer, key) = match object {
            ObjectId::Entry(slot) => (state.sequencer().map(|sequencer| sequencer.nonce), slot.0),
            ObjectId::Upload(name) | ObjectId::Segment(name) => (Some(name.nonce), name.nonce ^ name.counter),
        };
        let writer = writer.and_then(|nonce| state.member(nonce)).filter(|writer| writer.member.zone == *zone);
        let keeper = writer.or_else(|| state.steering(Some(zone)).owner(key))?;
        keeper
            .member
            .process
            .as_ref()
            .filter(|process| keeper.member.zone == *zone && process.nonce != self.node.nonce())
    }
}

#[async_trait]
impl Sharer for Tiers {
    async fn share(&self, wanted: Wanted) -> Option<Shared> {
        let object = wanted.upload.map_or(ObjectId::Entry(Slot(wanted.entry)), ObjectId::Upload);
        let range = wanted.start..wanted.end.max(wanted.start);
        let piece = match self.local.piece(object, &range) {
            Some(piece) => piece,
            None => self.load_whole(&self.node.state(), object, &range).await.ok()?,
        };
        Some(Shared { position: piece.start, bytes: piece.bytes })
    }
}
