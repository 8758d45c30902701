//! Indexes and pages that have been read and checked, in bounded memory. The oldest goes first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use sakia_state::ObjectId;

/// What an entry costs beyond its rows.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// A segment, and a position in it.
type Place = (ObjectId, u64);

pub(crate) struct Parsed<T: ?Sized> {
    bytes_max: usize,
    entries: Mutex<Entries<T>>,
}

struct Entries<T: ?Sized> {
    by_place: BTreeMap<Place, Arc<T>>,
    /// Each with its size.
    order: VecDeque<(Place, usize)>,
    bytes: usize,
}

impl<T: ?Sized> Parsed<T> {
    pub(crate) fn new(bytes_max: usize) -> Self {
        Parsed {
            bytes_max,
            entries: Mutex::new(Entries { by_place: BTreeMap::new(), order: VecDeque::new(), bytes: 0 }),
        }
    }

    pub(crate) fn get(&self, place: Place) -> Option<Arc<T>> {
        self.entries.lock().by_place.get(&place).cloned()
    }

    pub(crate) fn insert(&self, place: Place, value: &Arc<T>, bytes: usize) {
        let mut entries = self.entries.lock();
        if entries.by_place.insert(place, Arc::clone(value)).is_none() {
            entries.order.push_back((place, bytes + ENTRY_OVERHEAD_BYTES));
            entries.bytes += bytes + ENTRY_OVERHEAD_BYTES;
        }
        while entries.bytes > self.bytes_max
            && entries.order.len() > 1
            && let Some((oldest, bytes)) = entries.order.pop_front()
        {
            entries.by_place.remove(&oldest);
            entries.bytes -= bytes;
        }
    }
}
