//! Verify and restore, on the buckets of real nodes.

mod damage;
mod markers;
mod overtaken;
mod pages;
mod read_back;
mod restoring;
mod stamps;
mod streaming;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use sakia_state::{ObjectId, OffsetRange, PartitionId};
use sakia_store::{MemoryStore, Part, Store};
use sakia_tiering::aborts::Aborts;
use sakia_tiering::testing::*;
use sakia_wal::Host;
use sakia_wal::bucket::keys::{self, Key};

use crate::restore::{self, Plan, Restored};
use crate::verify::{self, Report, Verdict};
use crate::{Archive, ArchiveError, Progress, Span};

/// A process that is no broker.
struct Job(Arc<World>);

impl Host for Job {
    fn now_ms(&self) -> i64 {
        self.0.now_ms()
    }

    fn random(&self) -> u64 {
        static DRAWN: AtomicU64 = AtomicU64::new(1000);
        DRAWN.fetch_add(1, Ordering::SeqCst)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::runtime::Handle::current().spawn(task);
    }
}

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Progress for Warnings {
    fn begin(&self, _: &str, _: u64) {}

    fn advance(&self, _: u64) {}

    fn warn(&self, message: &str) {
        self.0.lock().push(message.into());
    }
}

/// A bucket's objects by key.
type Objects = BTreeMap<String, Bytes>;

fn objects_of(store: &dyn Store) -> Objects {
    let listed: Vec<_> = store.list("").try_collect().now_or_never().unwrap().unwrap();
    let read = |key: &str| store.get(key, Part::Whole).now_or_never().unwrap().unwrap().unwrap();
    listed.into_iter().map(|it| (it.key.clone(), read(&it.key))).collect()
}

fn store_of(objects: &Objects) -> Arc<dyn Store> {
    let store = MemoryStore::default();
    objects.iter().for_each(|(key, bytes)| drop(store.create(key, bytes.clone()).now_or_never()));
    Arc::new(store)
}

async fn open(world: &Arc<World>, store: Arc<dyn Store>) -> Arc<Archive> {
    Arc::new(Archive::open_damaged(store, Arc::new(Job(world.clone()))).await.unwrap().0)
}

async fn verified(world: &Arc<World>, store: Arc<dyn Store>, request: &verify::Request) -> Report {
    let (archive, damage) = Archive::open_damaged(store, Arc::new(Job(world.clone()))).await.unwrap();
    let mut report = verify::verify(&Arc::new(archive), request, &(Arc::new(Warnings::default()) as _)).await;
    damage.into_iter().for_each(|damage| report.failed(damage));
    report
}

async fn restored(
    world: &Arc<World>,
    source: Arc<dyn Store>,
    target: &Arc<dyn Store>,
    request: restore::Request,
) -> Result<Restored, ArchiveError> {
    let progress: Arc<dyn Progress> = Arc::new(Warnings::default());
    let plan = Plan::new(open(world, source).await, target.clone(), request, progress.as_ref()).await?;
    plan.run(target.clone(), None, &progress).await
}

/// What a `read_committed` consumer gets of each partition, were all open transactions aborted.
type Contents = BTreeMap<PartitionId, Vec<(i64, String)>>;

async fn contents(world: &Arc<World>, store: Arc<dyn Store>) -> Contents {
    let archive = open(world, store).await;
    let state = archive.head().await.unwrap().state.without_open_work(|_| true).unwrap();
    let mut contents = Contents::new();
    for (partition, log) in state.logs() {
        let mut parts = archive.scan(Span::of(partition, log, OffsetRange::new(0, i64::MAX)).collect());
        while let Some(part) = parts.try_next().await.unwrap() {
            let part = part.whole().unwrap();
            let aborts = Aborts::new(&part.aborted(log));
            let committed = part.batches().filter(|(header, _)| aborts.of(header).is_none());
            let records =
                committed.flat_map(|(_, batch)| values(&batch)).filter(|(offset, _)| *offset >= log.start().0);
            contents.entry(partition).or_default().extend(records);
        }
    }
    contents.retain(|_, records| !records.is_empty());
    contents
}

/// A stopped cluster with every kind of object: below and above its floor, live and only in its history.
async fn varied(record_bytes: usize) -> Arc<World> {
    let world = World::new();
    let first = world.broker_with(SECOND, 64 << 20).await;
    let mut partitions = first.topic("plain", 2, &[]).await;
    let shared = first.topic("shared", 1, &[]).await[0];
    partitions.push(shared);
    first.topic("audited", 1, &[]).await;
    let mut aborted = Transactor::new(&first, "a").await;
    let mut committed = Transactor::new(&first, "c").await;
    for _ in 0..3 {
        first.fill(&partitions, 40, record_bytes).await;
        aborted.write(&first, shared).await;
        committed.write(&first, shared).await;
        tiered(&world).await;
        aborted.end(&first, false).await;
        committed.end(&first, true).await;
    }
    world.rest(&[]).await;
    first.node.leave().await;
    first.machine.stop();

    let second = world.idle_broker(HOUR, 4 << 20).await;
    let doomed = second.topic("doomed", 1, &[]).await;
    second.fill(&doomed, 3, 400_000).await;
    second.delete_topic(doomed[0]).await;
    second.node.checkpoint().await.unwrap();
    second.fill(&partitions, 2, 200_000).await;
    Transactor::new(&second, "open").await.write(&second, shared).await;
    second.fill(&partitions, 2, 100).await;
    second.fill(&partitions, 1, 100).await;
    world.stop_all();
    world
}
