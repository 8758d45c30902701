//! An export's surroundings: its dice, and a way to the target on which requests are slow, fail and land late.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sakia_archive::Progress;
use sakia_store::{Created, MemoryStore, Pages, Part, Scope, Store, StoreError};
use sakia_tiering::testing::World;
use sakia_wal::Host;
use tokio::time::sleep;

#[derive(Clone)]
pub struct Process {
    pub world: Arc<World>,
    pub target: Arc<MemoryStore>,
    pub dice: Arc<Mutex<StdRng>>,
    pub fault_percent: u64,
    /// Requests to the target, and the bytes that they have moved.
    pub cost: Arc<[AtomicU64; 2]>,
    pub warnings: Arc<Mutex<Vec<String>>>,
}

impl Process {
    pub fn new(world: &Arc<World>, seed: u64) -> Process {
        Process {
            world: Arc::clone(world),
            target: Arc::default(),
            dice: Arc::new(Mutex::new(StdRng::seed_from_u64(seed))),
            fault_percent: 0,
            cost: Arc::default(),
            warnings: Arc::default(),
        }
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.random() % limit
    }

    fn is_unlucky(&self) -> bool {
        self.below(100) < self.fault_percent
    }

    fn count(&self, bytes: usize) {
        self.cost[0].fetch_add(1, Ordering::Relaxed);
        self.cost[1].fetch_add(bytes as u64, Ordering::Relaxed);
    }

    /// The way there, or back.
    async fn travel(&self) -> Result<(), StoreError> {
        sleep(Duration::from_millis(self.below(if self.is_unlucky() { 15_000 } else { 10 }))).await;
        if self.is_unlucky() { Err(StoreError::Transient("an injected failure".into())) } else { Ok(()) }
    }
}

impl Host for Process {
    fn now_ms(&self) -> i64 {
        self.world.now_ms()
    }

    fn random(&self) -> u64 {
        self.dice.lock().random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::runtime::Handle::current().spawn(task);
    }
}

impl Progress for Process {
    fn begin(&self, _: &str, _: u64) {}

    fn advance(&self, _: u64) {}

    fn warn(&self, message: &str) {
        self.warnings.lock().push(message.into());
    }
}

#[async_trait]
impl Store for Process {
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.count(bytes.len());
        self.travel().await?;
        if self.is_unlucky() {
            let (target, key) = (Arc::clone(&self.target), key.to_owned());
            let late = sleep(Duration::from_millis(self.below(60_000)));
            self.spawn(late.then(async move |()| _ = target.create(&key, bytes).await).boxed());
            return Ok(Created::AlreadyExists);
        }
        let created = self.target.create(key, bytes).await;
        self.travel().await.and(created)
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        self.travel().await?;
        let found = self.target.get(key, part).await?;
        self.count(found.as_ref().map_or(0, Bytes::len));
        self.travel().await.map(|()| found)
    }

    /// What it gives may be long out of date.
    fn pages(&self, scope: Scope) -> Pages {
        let process = self.clone();
        let slow = move |page| {
            let process = process.clone();
            process.count(0);
            async move { process.travel().await.and(page) }
        };
        self.target.pages(scope).then(slow).boxed()
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        self.count(0);
        self.travel().await?;
        self.target.delete(keys).await
    }
}
