use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use sakia_store::{Created, Pages, Scope, StoreError};

use super::*;

/// Counts the bytes that are read of its segments.
#[derive(Default)]
struct Target {
    store: MemoryStore,
    damages_segments: bool,
    /// Segments cannot be read until the journal has been stored.
    hides_segments: AtomicBool,
    read_bytes: AtomicU64,
}

#[async_trait]
impl Store for Target {
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.hides_segments.fetch_and(!key.starts_with(keys::JOURNAL), Ordering::SeqCst);
        let mut bytes = bytes.to_vec();
        if self.damages_segments && key.starts_with(keys::SEGMENTS) {
            bytes[100] ^= 1;
        }
        self.store.create(key, bytes.into()).await
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        let found = self.store.get(key, part).await?;
        if key.starts_with(keys::SEGMENTS) {
            if self.hides_segments.load(Ordering::SeqCst) {
                return Err(StoreError::Refused("not yet".into()));
            }
            self.read_bytes.fetch_add(found.as_ref().map_or(0, Bytes::len) as u64, Ordering::SeqCst);
        }
        Ok(found)
    }

    fn pages(&self, scope: Scope) -> Pages {
        self.store.pages(scope)
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        self.store.delete(keys).await
    }
}

async fn restore_into(target: &Arc<Target>) -> Result<Restored, ArchiveError> {
    let world = World::new();
    let broker = world.idle_broker(HOUR, 64 << 20).await;
    let partitions = broker.topic("t", 2, &[]).await;
    broker.fill(&partitions, 30, 100_000).await;
    world.stop_all();
    restored(&world, store_of(&objects_of(&world.store)), &(target.clone() as _), Default::default()).await
}

#[tokio::test(start_paused = true)]
async fn a_restore_reads_its_copy_back_once_even_if_it_cannot_while_it_writes() {
    for hides in [false, true] {
        let target = Arc::new(Target { hides_segments: hides.into(), ..Target::default() });
        let written = restore_into(&target).await.unwrap().written_bytes;
        let read = target.read_bytes.load(Ordering::SeqCst);
        assert!(6_000_000 < written && written <= read && read < written * 5 / 4, "{read} of {written}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_the_target_damages_never_becomes_a_cluster() {
    for hides in [false, true] {
        let target = Arc::new(Target { damages_segments: true, hides_segments: hides.into(), ..Target::default() });
        let error = restore_into(&target).await.unwrap_err().to_string();
        assert!(error.contains(keys::SEGMENTS) && error.contains("fails its checksum"), "{error}");
        assert!(!objects_of(&target.store).contains_key(keys::CLUSTER));
    }
}
