//! What a store does with no broker, measured through the client that brokers use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use bytesize::MIB;
use futures::TryStreamExt;
use futures::future::join_all;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use sakia_client::spawn;
use sakia_store::{Created, Part, Store, StoreError};
use sakia_wal::Host;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::latency::{Latencies, Percentiles};

const SMALL_BYTES: usize = 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const ATTEMPTS_MAX: u32 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Large objects are written in parallel, and then each is read once. Small ones follow, one at a time.
#[derive(Debug, Clone, Copy)]
pub struct StoreLoad {
    pub object_bytes: u64,
    pub parallel: u32,
    /// Writing large objects ends after this time, or at `limit_bytes`.
    pub duration: Duration,
    pub limit_bytes: u64,
    pub small_objects: u64,
}

#[derive(Debug, Serialize)]
pub struct StoreReport {
    pub object_bytes: u64,
    pub parallel: u32,
    pub put: Phase,
    pub get: Phase,
    pub small_put: Phase,
    pub small_get: Phase,
}

#[derive(Debug, Serialize)]
pub struct Phase {
    pub objects: u64,
    pub seconds: f64,
    pub mib_per_second: f64,
    pub retries: u64,
    pub latency_ms: Option<Percentiles>,
}

/// The folder of a store in which a benchmark works. Its name is random, so that it holds nothing else.
pub struct Folder {
    store: Arc<dyn Store>,
    host: Arc<dyn Host>,
    name: String,
}

#[derive(Clone, Copy)]
enum Action {
    Put,
    Get,
}

/// Numbered objects that all hold `body`.
#[derive(Clone)]
struct Objects {
    store: Arc<dyn Store>,
    host: Arc<dyn Host>,
    stem: String,
    body: Bytes,
    stop: CancellationToken,
}

impl Folder {
    /// Chooses a folder, and checks that the store answers. It writes nothing.
    pub async fn choose(store: Arc<dyn Store>, host: Arc<dyn Host>) -> Result<Folder, StoreError> {
        let name = format!("bench-{:016x}", host.random());
        let absent = format!("{name}/absent");
        attempt(|| store.get(&absent, Part::Whole)).await?;
        Ok(Folder { store, host, name })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `stop` ends it early with an error, once the requests in flight are answered. A failure cancels `stop`.
    pub async fn measure(&self, load: StoreLoad, stop: &CancellationToken) -> anyhow::Result<StoreReport> {
        let StoreLoad { object_bytes, parallel, duration, limit_bytes, small_objects } = load;
        let objects = |kind: &str, bytes: usize| {
            let mut body = vec![0; bytes];
            SmallRng::seed_from_u64(self.host.random()).fill_bytes(&mut body);
            Objects {
                store: Arc::clone(&self.store),
                host: Arc::clone(&self.host),
                stem: format!("{}/{kind}", self.name),
                body: body.into(),
                stop: stop.clone(),
            }
        };
        // Connections are opened, and the store's checksums tried, before anything is timed.
        objects("first", SMALL_BYTES).phase(Action::Put, parallel, parallel.into(), None).await?;
        let small = objects("small", SMALL_BYTES);
        let large = objects("large", object_bytes as usize);
        let put = large.phase(Action::Put, parallel, limit_bytes.div_ceil(object_bytes), Some(duration)).await?;
        Ok(StoreReport {
            object_bytes,
            parallel,
            get: large.phase(Action::Get, parallel, put.objects, None).await?,
            put,
            small_put: small.phase(Action::Put, 1, small_objects, None).await?,
            small_get: small.phase(Action::Get, 1, small_objects, None).await?,
        })
    }

    /// Deletes every object in the folder.
    pub async fn remove(&self) -> Result<(), StoreError> {
        let remove = async || {
            let keys: Vec<_> = self.store.list(&self.name).map_ok(|object| object.key).try_collect().await?;
            self.store.delete(&keys).await
        };
        attempt(remove).await.map(drop)
    }
}

impl Objects {
    /// Acts on the first `count` objects, or as many of them as are begun within `duration`.
    async fn phase(
        &self,
        action: Action,
        parallel: u32,
        count: u64,
        duration: Option<Duration>,
    ) -> anyhow::Result<Phase> {
        let next = Arc::new(AtomicU64::new(0));
        let began = Instant::now();
        let work = |_| {
            let objects = self.clone();
            let next = Arc::clone(&next);
            spawn(self.host.as_ref(), async move {
                let mut latencies = Latencies::default();
                let mut retries = 0;
                while !objects.stop.is_cancelled()
                    && duration.is_none_or(|duration| began.elapsed() < duration)
                    && let number = next.fetch_add(1, Ordering::Relaxed)
                    && number < count
                {
                    let acted = objects.act(action, number).await.inspect_err(|_| objects.stop.cancel());
                    let (latency, attempts) = acted?;
                    latencies.record(latency);
                    retries += u64::from(attempts - 1);
                }
                anyhow::Ok((latencies, retries))
            })
        };
        // No request is abandoned, since it could land after the folder has been removed.
        let workers = join_all((0..parallel).map(work)).await;
        let seconds = began.elapsed().as_secs_f64();
        let mut latencies = Latencies::default();
        let mut retries = 0;
        for worker in workers {
            let (its_latencies, its_retries) = worker?;
            latencies.merge(&its_latencies);
            retries += its_retries;
        }
        ensure!(!self.stop.is_cancelled(), "interrupted");
        let objects = next.load(Ordering::Relaxed).min(count);
        let mib_per_second = objects as f64 * self.body.len() as f64 / MIB as f64 / seconds;
        Ok(Phase { objects, seconds, mib_per_second, retries, latency_ms: latencies.percentiles() })
    }

    async fn act(&self, action: Action, number: u64) -> anyhow::Result<(Duration, u32)> {
        let key = format!("{}-{number}", self.stem);
        let began = Instant::now();
        match action {
            Action::Put => {
                let (created, attempts) = attempt(|| self.store.create(&key, self.body.clone())).await?;
                ensure!(created == Created::Stored || attempts > 1, "the store says that the new key {key} is taken");
                Ok((began.elapsed(), attempts))
            }
            Action::Get => {
                let (found, attempts) = attempt(|| self.store.get(&key, Part::Whole)).await?;
                let latency = began.elapsed();
                ensure!(found.as_ref() == Some(&self.body), "the store lost or changed {key}");
                Ok((latency, attempts))
            }
        }
    }
}

/// Gives the answer, and how many attempts it took.
async fn attempt<T, F>(request: impl Fn() -> F) -> Result<(T, u32), StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let mut attempts = 0;
    loop {
        attempts += 1;
        let late = |_| Err(StoreError::Transient("the store did not answer within a minute".to_owned()));
        match timeout(REQUEST_TIMEOUT, request()).await.unwrap_or_else(late) {
            Err(StoreError::Transient(_)) if attempts < ATTEMPTS_MAX => sleep(RETRY_PAUSE * attempts).await,
            answer => return answer.map(|answer| (answer, attempts)),
        }
    }
}
