//! The local tier on disk. It may vanish, rot or fill up at any time: every failure here is only a miss.

mod file;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_store::length;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Only files in this folder of the cache directory are ever touched.
const FOLDER: &str = "sakia-cache";
const SUFFIX: &str = ".piece";
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);

/// An object's key in the store, and a position in the object.
type Key = (String, u64);

pub(crate) struct DiskTier {
    directory: Arc<Directory>,
    jobs: mpsc::Sender<Job>,
    /// Bounds the bytes that wait for a slow disk. What does not fit is not kept.
    queue_room: Arc<Semaphore>,
    queue_bytes: usize,
}

enum Job {
    Write(Key, Vec<Bytes>, OwnedSemaphorePermit),
    Remove(Key),
}

/// What readers and the one writing thread share.
struct Directory {
    folder: PathBuf,
    cluster_id: u128,
    bytes_max: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// Each piece's length, and when it was last used.
    pieces: BTreeMap<Key, (u64, u64)>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    disk_bytes: u64,
}

impl Index {
    fn insert(&mut self, key: Key, length: u64) {
        self.remove(&key);
        self.clock += 1;
        self.disk_bytes += file::disk_bytes(length);
        self.by_use.insert(self.clock, key.clone());
        self.pieces.insert(key, (length, self.clock));
    }

    fn remove(&mut self, key: &Key) {
        if let Some((length, used)) = self.pieces.remove(key) {
            self.by_use.remove(&used);
            self.disk_bytes -= file::disk_bytes(length);
        }
    }

    /// The piece that holds all of `range`, which now counts as used.
    fn find(&mut self, object: &str, range: &Range<u64>) -> Option<Key> {
        let mut before = self.pieces.range((object.to_owned(), 0)..=(object.to_owned(), range.start)).rev();
        let (key, &(length, _)) = before.find(|((_, position), (length, _))| range.end <= position + length)?;
        let key = key.clone();
        self.insert(key.clone(), length);
        Some(key)
    }
}

impl DiskTier {
    /// Takes over what an earlier run of this cluster left in `root`.
    pub(crate) fn open(root: &Path, bytes_max: u64, cluster_id: u128, queue_bytes: usize) -> std::io::Result<DiskTier> {
        let directory =
            Arc::new(Directory { folder: root.join(FOLDER), cluster_id, bytes_max, index: Mutex::default() });
        if let Err(error) = directory.read_index() {
            tracing::warn!(%error, folder = %directory.folder.display(), "cannot use --cache-dir; going on from memory and the store");
        }
        let (jobs, queue) = mpsc::channel();
        let writer = Arc::clone(&directory);
        std::thread::Builder::new().name("disk-tier".into()).spawn(move || writer.work(&queue))?;
        let queue_bytes = queue_bytes.min(u32::MAX as usize);
        Ok(DiskTier { directory, jobs, queue_bytes, queue_room: Arc::new(Semaphore::new(queue_bytes)) })
    }

    pub(crate) async fn get(&self, object: &str, range: &Range<u64>) -> Option<Bytes> {
        let key = self.directory.index.lock().find(object, range)?;
        let directory = Arc::clone(&self.directory);
        let name = self.directory.name(&key);
        let within = range.start - key.1..range.end - key.1;
        match tokio::task::spawn_blocking(move || file::read(&directory.folder, &name, within)).await.ok()? {
            Ok(content) => Some(content.into()),
            Err(error) => {
                metrics::counter!("sakia_disk_tier_errors_total").increment(1);
                tracing::debug!(%error, object, "dropping a piece of the disk tier");
                self.remove(key);
                None
            }
        }
    }

    pub(crate) fn insert(&self, object: String, position: u64, bytes: Vec<Bytes>) {
        let room = Arc::clone(&self.queue_room).try_acquire_many_owned(length(&bytes).try_into().unwrap_or(u32::MAX));
        if let Ok(room) = room {
            let _ = self.jobs.send(Job::Write((object, position), bytes, room));
        }
    }

    /// As [`DiskTier::insert`], for a whole object that may be larger than the queue.
    pub(crate) async fn insert_waiting(&self, object: String, bytes: Vec<Bytes>) {
        let room = Arc::clone(&self.queue_room).acquire_many_owned(length(&bytes).min(self.queue_bytes as u64) as u32);
        if let Ok(Ok(room)) = tokio::time::timeout(QUEUE_TIMEOUT, room).await {
            let _ = self.jobs.send(Job::Write((object, 0), bytes, room));
        }
    }

    pub(crate) fn holds(&self, object: &str, range: &Range<u64>) -> bool {
        self.directory.index.lock().find(object, range).is_some()
    }

    pub(crate) fn holds_any(&self, object: &str) -> bool {
        self.directory
            .index
            .lock()
            .pieces
            .range((object.to_owned(), 0)..=(object.to_owned(), u64::MAX))
            .next()
            .is_some()
    }

    pub(crate) fn objects(&self) -> BTreeSet<String> {
        self.directory.index.lock().pieces.keys().map(|(object, _)| object.clone()).collect()
    }

    pub(crate) fn forget(&self, object: &str) {
        let all = (object.to_owned(), 0)..=(object.to_owned(), u64::MAX);
        let keys: Vec<Key> = self.directory.index.lock().pieces.range(all).map(|(key, _)| key.clone()).collect();
        keys.into_iter().for_each(|key| self.remove(key));
    }

    fn remove(&self, key: Key) {
        self.directory.index.lock().remove(&key);
        let _ = self.jobs.send(Job::Remove(key));
    }
}

impl Directory {
    fn name(&self, (object, position): &Key) -> String {
        format!("{:032x}@{}@{position}{SUFFIX}", self.cluster_id, object.replace('/', "+"))
    }

    fn key(&self, name: &str) -> Option<Key> {
        let (object, position) = name.strip_suffix(SUFFIX)?.split_once('@')?.1.split_once('@')?;
        Some((object.replace('+', "/"), u64::from(position.parse::<u32>().ok()?))).filter(|key| self.name(key) == name)
    }

    fn read_index(&self) -> std::io::Result<()> {
        file::make_folder(&self.folder)?;
        // It may have been made open. If it is another user's, that user chose to share it.
        let _ = fs::set_permissions(&self.folder, fs::Permissions::from_mode(file::FOLDER_MODE));
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            match self.key(&name).zip(entry.metadata().ok()) {
                Some((key, metadata)) => {
                    found.push((metadata.modified().ok(), key, file::content_bytes(metadata.len())))
                }
                // Another cluster's piece, or one that a crash interrupted.
                None if name.ends_with(SUFFIX) || name == file::UNFINISHED => drop(fs::remove_file(entry.path())),
                None => {}
            }
        }
        found.sort();
        found.into_iter().for_each(|(_, key, length)| self.index.lock().insert(key, length));
        self.make_room(0);
        Ok(())
    }

    fn work(&self, jobs: &mpsc::Receiver<Job>) {
        let mut failing = false;
        for job in jobs {
            match job {
                Job::Remove(key) => self.delete(&key),
                Job::Write(key, bytes, _room) => {
                    let written = self.write(key, &bytes);
                    if let Err(error) = &written {
                        metrics::counter!("sakia_disk_tier_errors_total").increment(1);
                        if !failing {
                            tracing::warn!(%error, folder = %self.folder.display(), "cannot write to --cache-dir");
                        }
                    }
                    failing = written.is_err();
                }
            }
            metrics::gauge!("sakia_disk_tier_bytes").set(self.index.lock().disk_bytes as f64);
        }
    }

    fn write(&self, key: Key, bytes: &[Bytes]) -> std::io::Result<()> {
        let length = length(bytes);
        if file::disk_bytes(length) > self.bytes_max
            || self.index.lock().find(&key.0, &(key.1..key.1 + length)).is_some()
        {
            return Ok(());
        }
        self.make_room(file::disk_bytes(length));
        file::write(&self.folder, &self.name(&key), bytes)?;
        self.index.lock().insert(key, length);
        Ok(())
    }

    /// Deletes the least recently used pieces until `bytes` more fit.
    fn make_room(&self, bytes: u64) {
        let victim = || {
            let index = self.index.lock();
            index.by_use.values().next().filter(|_| index.disk_bytes + bytes > self.bytes_max).cloned()
        };
        while let Some(key) = victim() {
            self.delete(&key);
        }
    }

    fn delete(&self, key: &Key) {
        self.index.lock().remove(key);
        let _ = fs::remove_file(self.folder.join(self.name(key)));
    }
}
