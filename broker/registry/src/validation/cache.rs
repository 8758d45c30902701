//! A cache of a bounded size, which knows when each entry was made.

use std::hash::Hash;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

/// What an entry takes beside its value's own weight.
const ENTRY_BYTES: usize = 256;

pub(super) struct Cache<K, V> {
    bytes_max: usize,
    held: Mutex<Held<K, V>>,
}

struct Held<K, V> {
    entries: LruCache<K, (V, Instant, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(bytes_max: usize) -> Self {
        Cache { bytes_max, held: Mutex::new(Held { entries: LruCache::unbounded(), bytes: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<(V, Instant)> {
        self.held.lock().entries.get(key).map(|(value, made, _)| (value.clone(), *made))
    }

    /// The newest entry stays even if it is larger than the cache, or it would be made again for every batch.
    pub fn put(&self, key: K, value: V, made: Instant, weight: usize) {
        let mut held = self.held.lock();
        held.bytes += weight + ENTRY_BYTES;
        held.bytes -= held.entries.put(key, (value, made, weight + ENTRY_BYTES)).map_or(0, |(.., bytes)| bytes);
        while held.bytes > self.bytes_max && held.entries.len() > 1 {
            held.bytes -= held.entries.pop_lru().map_or(0, |(_, (.., bytes))| bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_entries_that_were_used_longest_ago_make_room() {
        let cache = Cache::new(3 * (1000 + ENTRY_BYTES));
        let held = |cache: &Cache<i32, ()>| (0..6).filter(|key| cache.get(key).is_some()).collect::<Vec<_>>();
        [0, 1, 2, 2].into_iter().for_each(|key| cache.put(key, (), Instant::now(), 1000));
        cache.get(&0);
        cache.put(3, (), Instant::now(), 1000);
        assert_eq!(held(&cache), [0, 2, 3]);
        cache.put(4, (), Instant::now(), 1 << 20);
        assert_eq!(held(&cache), [4]);
    }
}
