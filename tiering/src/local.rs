//! The local tier in memory. Objects never change, so it is keyed by object and range and is never stale.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_state::ObjectId;
use sakia_wal::Tail;

/// What a piece costs beyond its bytes: its keys, and the metadata that shares its allocation.
const PIECE_OVERHEAD: usize = 512;

/// Cold readers have a share of their own, and so cannot evict the tail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Share {
    Tail = 0,
    Cold = 1,
}

type Key = (ObjectId, u64);

pub struct LocalTier {
    pieces: Mutex<Pieces>,
}

struct Pieces {
    by_key: BTreeMap<Key, (Bytes, Share, u64)>,
    shares: [Queue; 2],
    clock: u64,
}

/// One share's pieces, oldest first.
struct Queue {
    by_age: BTreeMap<u64, Key>,
    bytes: usize,
    bytes_max: usize,
}

impl LocalTier {
    pub fn new(bytes_max: usize) -> Self {
        let queue = |bytes_max| Queue { by_age: BTreeMap::new(), bytes: 0, bytes_max };
        let shares = [queue(bytes_max / 3 * 2), queue(bytes_max / 3)];
        LocalTier { pieces: Mutex::new(Pieces { by_key: BTreeMap::new(), shares, clock: 0 }) }
    }

    pub(crate) fn get(&self, object: ObjectId, range: &Range<u64>) -> Option<Bytes> {
        self.pieces.lock().get(object, range)
    }

    pub(crate) fn insert(&self, object: ObjectId, position: u64, bytes: Bytes, share: Share) {
        let mut pieces = self.pieces.lock();
        let range = position..position + bytes.len() as u64;
        if pieces.get(object, &range).is_some() {
            return;
        }
        pieces.remove_within(object, range);
        pieces.clock += 1;
        let (key, age) = ((object, position), pieces.clock);
        pieces.shares[share as usize].bytes += bytes.len() + PIECE_OVERHEAD;
        pieces.shares[share as usize].by_age.insert(age, key);
        pieces.by_key.insert(key, (bytes, share, age));
        while let queue = &pieces.shares[share as usize]
            && queue.bytes > queue.bytes_max
            && let Some(&oldest) = queue.by_age.values().next()
        {
            pieces.remove(oldest);
        }
        metrics::gauge!("sakia_local_tier_bytes")
            .set(pieces.shares.iter().map(|queue| queue.bytes as f64).sum::<f64>());
    }

    pub(crate) fn forget(&self, object: ObjectId) {
        self.pieces.lock().remove_within(object, 0..u64::MAX);
    }
}

impl Tail for LocalTier {
    fn written(&self, object: ObjectId, position: u64, bytes: Bytes) {
        self.insert(object, position, bytes, Share::Tail);
    }
}

impl Pieces {
    fn get(&self, object: ObjectId, range: &Range<u64>) -> Option<Bytes> {
        let (&(_, position), (bytes, ..)) = self.by_key.range((object, 0)..=(object, range.start)).next_back()?;
        let (start, end) = ((range.start - position) as usize, (range.end - position) as usize);
        (end <= bytes.len()).then(|| bytes.slice(start..end))
    }

    /// Removes the pieces that begin in `range`, so that none hides a larger one before it.
    fn remove_within(&mut self, object: ObjectId, range: Range<u64>) {
        let keys: Vec<Key> =
            self.by_key.range((object, range.start)..(object, range.end)).map(|(key, _)| *key).collect();
        keys.into_iter().for_each(|key| self.remove(key));
    }

    fn remove(&mut self, key: Key) {
        if let Some((bytes, share, age)) = self.by_key.remove(&key) {
            self.shares[share as usize].bytes -= bytes.len() + PIECE_OVERHEAD;
            self.shares[share as usize].by_age.remove(&age);
        }
    }
}
