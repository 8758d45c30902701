//! The local tier in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use sakia_state::ObjectId;

use crate::ranges::Piece;

/// What a piece costs beyond its bytes: its keys, and the metadata that shares its allocation.
const PIECE_OVERHEAD: usize = 512;

/// Who bytes were read for. Each kind has its own part of the memory, so cold readers cannot evict the tail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadKind {
    Tail = 0,
    Cold = 1,
}

type Key = (ObjectId, u64);

pub(super) struct Pieces {
    by_key: BTreeMap<Key, (Bytes, ReadKind, u64)>,
    queues: [Queue; 2],
    bytes_max: usize,
    clock: u64,
}

/// The pieces of one [`ReadKind`], oldest first.
#[derive(Default)]
struct Queue {
    by_age: BTreeMap<u64, Key>,
    bytes: usize,
}

impl Pieces {
    pub(super) fn new(bytes_max: usize) -> Self {
        Pieces { by_key: BTreeMap::new(), queues: Default::default(), bytes_max, clock: 0 }
    }

    pub(super) fn resize(&mut self, bytes_max: usize) {
        self.bytes_max = bytes_max;
        self.evict();
    }

    fn evict(&mut self) {
        for (kind, thirds) in [(ReadKind::Tail, 2), (ReadKind::Cold, 1)] {
            while let queue = &self.queues[kind as usize]
                && queue.bytes > self.bytes_max / 3 * thirds
                && let Some(&oldest) = queue.by_age.values().next()
            {
                self.remove(oldest);
            }
        }
        self.report();
    }

    pub(super) fn piece(&self, object: ObjectId, range: &Range<u64>) -> Option<Piece> {
        let (&(_, start), (bytes, ..)) = self.by_key.range((object, 0)..=(object, range.start)).next_back()?;
        (range.end <= start.saturating_add(bytes.len() as u64)).then(|| Piece { start, bytes: bytes.clone() })
    }

    /// Says whether the bytes are new here.
    pub(super) fn insert(&mut self, object: ObjectId, position: u64, bytes: Bytes, kind: ReadKind) -> bool {
        let range = position..position.saturating_add(bytes.len() as u64);
        if self.piece(object, &range).is_some() {
            return false;
        }
        self.remove_within(object, range);
        self.remove((object, position));
        self.clock += 1;
        let key = (object, position);
        let age = self.clock;
        self.queues[kind as usize].bytes += bytes.len() + PIECE_OVERHEAD;
        self.queues[kind as usize].by_age.insert(age, key);
        self.by_key.insert(key, (bytes, kind, age));
        self.evict();
        true
    }

    pub(super) fn forget(&mut self, object: ObjectId) {
        self.remove_within(object, 0..u64::MAX);
        self.report();
    }

    pub(super) fn holds_any(&self, object: ObjectId) -> bool {
        self.by_key.range((object, 0)..(object, u64::MAX)).next().is_some()
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.by_key.keys().map(|(object, _)| *object)
    }

    fn report(&self) {
        metrics::gauge!("sakia_local_tier_bytes").set(self.queues.iter().map(|queue| queue.bytes as f64).sum::<f64>());
    }

    /// Removes the pieces that begin in `range`, so that none hides a larger one before it.
    fn remove_within(&mut self, object: ObjectId, range: Range<u64>) {
        let keys: Vec<Key> =
            self.by_key.range((object, range.start)..(object, range.end)).map(|(key, _)| *key).collect();
        keys.into_iter().for_each(|key| self.remove(key));
    }

    fn remove(&mut self, key: Key) {
        if let Some((bytes, kind, age)) = self.by_key.remove(&key) {
            self.queues[kind as usize].bytes -= bytes.len() + PIECE_OVERHEAD;
            self.queues[kind as usize].by_age.remove(&age);
        }
    }
}
