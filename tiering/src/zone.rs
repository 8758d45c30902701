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
use sakia_wal::proto::{CacheRead, CachedBytes};
use sakia_wal::{Node, PeerCache};

use crate::load::Loader;
use crate::local::{LocalTier, ReadKind};

/// The neighbour may have to go to the store itself. After this long, the asking broker does.
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether a neighbour has been asked for an object. Its lock is held until the answer comes.
type Asked = tokio::sync::Mutex<bool>;

pub(crate) struct Zone {
    node: Arc<Node>,
    local: Arc<LocalTier>,
    loader: Arc<Loader>,
    /// The objects that readers are waiting for.
    requests: Mutex<BTreeMap<ObjectId, Weak<Asked>>>,
}

impl Zone {
    /// It answers the neighbours for as long as it lives.
    pub(crate) fn new(node: Arc<Node>, local: Arc<LocalTier>, loader: Arc<Loader>) -> Arc<Zone> {
        let zone = Arc::new(Zone { node, local, loader, requests: Mutex::default() });
        zone.node.serve_cache_reads(Arc::downgrade(&zone) as _);
        zone
    }

    fn request_for(&self, object: ObjectId) -> Arc<Asked> {
        let mut requests = self.requests.lock();
        requests.retain(|_, request| request.strong_count() > 0);
        let request = requests.get(&object).and_then(Weak::upgrade).unwrap_or_default();
        requests.insert(object, Arc::downgrade(&request));
        request
    }

    /// Unchecked bytes from the broker of this zone that has the object, or is to fetch it, unless that is this one.
    pub(crate) async fn load(&self, state: &State, object: ObjectId, range: &Range<u64>) -> Option<Vec<Bytes>> {
        let neighbour = self.neighbour(state, object)?;
        let request = self.request_for(object);
        let mut asked = request.lock().await;
        if !std::mem::replace(&mut *asked, true) {
            let (entry, upload) = match object {
                ObjectId::Entry(slot) => (slot.0, None),
                ObjectId::Upload(name) => (0, Some(name)),
                ObjectId::Segment(_) => return None,
            };
            let wanted = CacheRead { entry, upload, start: range.start, end: range.end };
            let cached = self.node.read_peer_cache(neighbour, wanted, NEIGHBOUR_TIMEOUT).await?;
            metrics::counter!("sakia_zone_shared_bytes_total").increment(cached.bytes.len() as u64);
            self.local.insert(object, cached.position, &[cached.bytes], ReadKind::Tail);
        }
        self.local.get(object, range)
    }

    fn neighbour<'state>(&self, state: &'state State, object: ObjectId) -> Option<&'state Process> {
        let zone = &state.member(self.node.nonce())?.member.zone;
        let (writer, key) = match object {
            ObjectId::Entry(slot) => (state.sequencer().map(|sequencer| sequencer.nonce), slot.0),
            ObjectId::Upload(name) | ObjectId::Segment(name) => (Some(name.nonce), name.nonce ^ name.counter),
        };
        let writer = writer.and_then(|nonce| state.member(nonce)).filter(|writer| writer.member.zone == *zone);
        let neighbour = writer.or_else(|| state.steering(Some(zone)).owner(key))?;
        neighbour
            .member
            .process
            .as_ref()
            .filter(|process| neighbour.member.zone == *zone && process.nonce != self.node.nonce())
    }
}

#[async_trait]
impl PeerCache for Zone {
    async fn read(&self, wanted: CacheRead) -> Option<CachedBytes> {
        let object = wanted.upload.map_or(ObjectId::Entry(Slot(wanted.entry)), ObjectId::Upload);
        let range = wanted.start..wanted.end.max(wanted.start);
        let piece = match self.local.piece(object, &range) {
            Some(piece) => piece,
            None => self.loader.load_whole(&self.node.state(), object, &range).await.ok()?,
        };
        Some(CachedBytes { position: piece.start, bytes: piece.bytes })
    }
}
