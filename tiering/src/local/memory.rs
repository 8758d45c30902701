//! The local tier in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use sakia_state::ObjectId;

/// What a run of bytes costs beyond them: its keys, and the metadata that shares its allocation.
const RUN_OVERHEAD: usize = 512;

/// Who bytes were read for. Each kind has its own part of the memory, so cold readers cannot evict the tail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadKind {
    Tail = 0,
    Cold = 1,
}

type Key = (ObjectId, u64);

/// A run of an object's bytes in pieces, each with its end in the run.
pub(super) struct Held(Vec<(u64, Bytes)>);

impl Held {
    pub(super) fn of(pieces: &[Bytes]) -> Held {
        let ended = |end: &mut u64, piece: &Bytes| {
            *end += piece.len() as u64;
            Some((*end, piece.clone()))
        };
        Held(pieces.iter().scan(0, ended).collect())
    }

    pub(super) fn length(&self) -> u64 {
        self.0.last().map_or(0, |(end, _)| *end)
    }

    fn memory_bytes(&self) -> usize {
        self.length() as usize + size_of_val(&self.0[..]) + RUN_OVERHEAD
    }

    pub(super) fn slice(&self, range: Range<u64>) -> Vec<Bytes> {
        let from = self.0[self.0.partition_point(|(end, _)| *end <= range.start)..].iter();
        let started =
            from.map(|(end, piece)| (end - piece.len() as u64, piece)).take_while(|(start, _)| *start < range.end);
        let cut = |(start, piece): (u64, &Bytes)| {
            piece.slice(range.start.saturating_sub(start) as usize..piece.len().min((range.end - start) as usize))
        };
        started.map(cut).collect()
    }
}

pub(super) struct Pieces {
    by_key: BTreeMap<Key, (Held, ReadKind, u64)>,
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

    /// Where all that is held around `range` starts, and its pieces.
    pub(super) fn around(&self, object: ObjectId, range: &Range<u64>) -> Option<(u64, &Held)> {
        let (&(_, start), (held, ..)) = self.by_key.range((object, 0)..=(object, range.start)).next_back()?;
        (range.end <= start.saturating_add(held.length())).then_some((start, held))
    }

    /// Says whether the bytes are new here.
    pub(super) fn insert(&mut self, object: ObjectId, position: u64, held: Held, kind: ReadKind) -> bool {
        let range = position..position.saturating_add(held.length());
        if self.around(object, &range).is_some() {
            return false;
        }
        self.remove_within(object, range);
        self.remove((object, position));
        self.clock += 1;
        let key = (object, position);
        let age = self.clock;
        self.queues[kind as usize].bytes += held.memory_bytes();
        self.queues[kind as usize].by_age.insert(age, key);
        self.by_key.insert(key, (held, kind, age));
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
        if let Some((held, kind, age)) = self.by_key.remove(&key) {
            self.queues[kind as usize].bytes -= held.memory_bytes();
            self.queues[kind as usize].by_age.remove(&age);
        }
    }
}
