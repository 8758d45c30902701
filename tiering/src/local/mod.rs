//! The local tier: memory, and a disk if there is one. Objects never change, so it is keyed by object and range and is
//! never stale. It may lose anything at any time.

mod disk;
mod memory;
pub(crate) mod reconcile;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_state::ObjectId;
use sakia_store::joined;
use sakia_wal::Tail;
use sakia_wal::bucket::keys;

use self::disk::DiskTier;
pub(crate) use self::memory::ReadKind;
use self::memory::{Held, Pieces};
use crate::ranges::Piece;

pub struct LocalTier {
    memory: Mutex<Pieces>,
    memory_bytes: usize,
    disk: OnceLock<DiskTier>,
}

impl LocalTier {
    pub fn new(memory_bytes: usize) -> Self {
        LocalTier { memory: Mutex::new(Pieces::new(memory_bytes)), memory_bytes, disk: OnceLock::new() }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// From now on it does with so many bytes less, which jobs are using.
    pub(crate) fn lend(&self, bytes: usize) {
        self.memory.lock().resize(self.memory_bytes.saturating_sub(bytes));
    }

    pub(crate) fn open_disk(&self, directory: &Path, bytes_max: u64, cluster_id: u128) -> std::io::Result<()> {
        // What waits to be written is mostly in the memory tier too, and shares its bytes.
        let disk = DiskTier::open(directory, bytes_max, cluster_id, self.memory_bytes / 4)?;
        self.disk.get_or_init(|| disk);
        Ok(())
    }

    /// From memory alone. No batch lies in two pieces.
    pub(crate) fn get(&self, object: ObjectId, range: &Range<u64>) -> Option<Vec<Bytes>> {
        let memory = self.memory.lock();
        memory.around(object, range).map(|(start, held)| held.slice(range.start - start..range.end - start))
    }

    /// All that memory has around `range`.
    pub(crate) fn piece(&self, object: ObjectId, range: &Range<u64>) -> Option<Piece> {
        let around =
            self.memory.lock().around(object, range).map(|(start, held)| (start, held.slice(0..held.length())));
        around.map(|(start, pieces)| Piece { start, bytes: joined(&pieces) })
    }

    /// From memory, or else from the disk.
    pub(crate) async fn read(&self, object: ObjectId, range: &Range<u64>) -> Option<Vec<Bytes>> {
        match self.get(object, range) {
            None => Some(vec![self.disk.get()?.get(&keys::object(object), range).await?]),
            held => held,
        }
    }

    pub(crate) fn holds(&self, object: ObjectId, range: &Range<u64>) -> bool {
        self.memory.lock().around(object, range).is_some()
            || self.disk.get().is_some_and(|disk| disk.holds(&keys::object(object), range))
    }

    /// Whether it has any of the object's bytes.
    pub(crate) fn holds_any(&self, object: ObjectId) -> bool {
        self.memory.lock().holds_any(object)
            || self.disk.get().is_some_and(|disk| disk.holds_any(&keys::object(object)))
    }

    pub(crate) fn insert(&self, object: ObjectId, position: u64, pieces: &[Bytes], kind: ReadKind) {
        if self.memory.lock().insert(object, position, Held::of(pieces), kind)
            && let Some(disk) = self.disk.get()
        {
            disk.insert(keys::object(object), position, pieces.to_vec());
        }
    }

    /// Puts a segment that was just written on the disk, since the WAL's copies of its records are about to go.
    pub(crate) async fn keep_segment(&self, object: ObjectId, pieces: Vec<Bytes>) {
        if let Some(disk) = self.disk.get() {
            disk.insert_waiting(keys::object(object), pieces).await;
        }
    }

    pub(crate) fn forget(&self, object: ObjectId) {
        self.memory.lock().forget(object);
        if let Some(disk) = self.disk.get() {
            disk.forget(&keys::object(object));
        }
    }

    /// The key of every object of which something is held, with its id if some of it is in memory.
    fn objects(&self) -> impl Iterator<Item = (String, Option<ObjectId>)> + use<> {
        let in_memory: BTreeSet<ObjectId> = self.memory.lock().objects().collect();
        let on_disk = self.disk.get().map(DiskTier::objects).unwrap_or_default();
        let in_memory = in_memory.into_iter().map(|object| (keys::object(object), Some(object)));
        in_memory.chain(on_disk.into_iter().map(|key| (key, None)))
    }
}

impl Tail for LocalTier {
    fn written(&self, object: ObjectId, position: u64, pieces: Vec<Bytes>) {
        self.insert(object, position, &pieces, ReadKind::Tail);
    }
}
