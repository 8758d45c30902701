//! `sakia bench store`: what the store does with no broker, through the client that brokers use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use bytesize::{ByteSize, GIB, MIB};
use clap::{Args, value_parser};
use futures::TryStreamExt;
use futures::future::join_all;
use rand::RngCore;
use sakia_store::{Created, Location, OpenOptions, Part, StoreError};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::flags::span;
use super::latency::{Latencies, Percentiles};
use super::report;
use crate::host::interruption;
use crate::output::note;
use crate::settings::values;

const SMALL_BYTES: usize = 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(100);

/// Measure a bare store: parallel PUTs and GETs, and the latency of small ones
#[derive(Debug, Args)]
#[command(after_help = "It works in a folder of its own, bench- and a random number, and removes it.

Examples:
  sakia bench store --store s3://logs
  sakia bench store --store s3://logs --object-size 4MiB --parallel 32 --json")]
pub struct Store {
    /// A directory, s3://bucket/prefix or memory://
    #[arg(long, env = "SAKIA_STORE")]
    store: Location,

    /// The id, ARN or alias of a KMS key with which S3 encrypts new objects
    #[arg(long, value_name = "KEY", env = "SAKIA_SSE_KMS_KEY", value_parser = values::word)]
    sse_kms_key: Option<String>,

    /// The size of the large objects, up to 1GiB; a broker's full uploads have 16MiB
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = object_size)]
    object_size: u64,

    /// How many of them are in flight
    #[arg(long, value_name = "COUNT", default_value = "8", value_parser = value_parser!(u32).range(1..=1000))]
    parallel: u32,

    /// How long to write them; each is then read once
    #[arg(short, long, value_name = "DURATION", default_value = "10s", value_parser = span)]
    duration: Duration,

    /// Stop writing them early at this much
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = values::size)]
    limit: u64,

    /// How many objects of 1 KiB to write and read, one at a time
    #[arg(long, value_name = "COUNT", default_value = "100", value_parser = value_parser!(u64).range(1..=1_000_000))]
    small_objects: u64,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct Report {
    object_bytes: u64,
    parallel: u32,
    put: Phase,
    get: Phase,
    small_put: Phase,
    small_get: Phase,
}

#[derive(Debug, Serialize)]
struct Phase {
    objects: u64,
    seconds: f64,
    mib_per_second: f64,
    retries: u64,
    latency_ms: Option<Percentiles>,
}

#[derive(Clone, Copy)]
enum Action {
    Put,
    Get,
}

/// Numbered objects that all hold `body`.
#[derive(Clone)]
struct Objects {
    store: Arc<dyn sakia_store::Store>,
    stem: String,
    body: Bytes,
    stop: CancellationToken,
}

impl Store {
    pub async fn run(self) -> anyhow::Result<()> {
        let options = OpenOptions { sse_kms_key: self.sse_kms_key.clone(), ..OpenOptions::default() };
        let store =
            sakia_store::open(&self.store, &options).await.with_context(|| format!("cannot open {}", self.store))?;
        let folder = format!("bench-{:016x}", rand::random::<u64>());
        let unusable = || format!("cannot use {}", self.store);
        attempt(async || store.get(&format!("{folder}/absent"), Part::Whole).await).await.with_context(unusable)?;

        note(&format!("writing to {}, under {folder}", self.store));
        let report = self.measure(&store, &folder).await;
        let removed = attempt(async || {
            let keys: Vec<_> = store.list(&folder).map_ok(|object| object.key).try_collect().await?;
            store.delete(&keys).await
        });
        let removed = removed.await;
        let left = || format!("objects may be left under {folder} in {}", self.store);
        if removed.is_err() && report.is_err() {
            note(&left());
        }
        self.show(&report?)?;
        removed.map(drop).with_context(left)
    }

    async fn measure(&self, store: &Arc<dyn sakia_store::Store>, folder: &str) -> anyhow::Result<Report> {
        let stop = interruption(1)?;
        let objects = |kind: &str, bytes: usize| {
            let mut body = vec![0; bytes];
            rand::rng().fill_bytes(&mut body);
            Objects {
                store: Arc::clone(store),
                stem: format!("{folder}/{kind}"),
                body: body.into(),
                stop: stop.clone(),
            }
        };
        // Connections are opened, and the store's checksums tried, before anything is timed.
        objects("first", SMALL_BYTES).phase(Action::Put, self.parallel, self.parallel.into(), None).await?;
        let (small, large) = (objects("small", SMALL_BYTES), objects("large", self.object_size as usize));
        let put = large.phase(Action::Put, self.parallel, self.limit.div_ceil(self.object_size), Some(self.duration));
        let put = put.await?;
        Ok(Report {
            object_bytes: self.object_size,
            parallel: self.parallel,
            get: large.phase(Action::Get, self.parallel, put.objects, None).await?,
            put,
            small_put: small.phase(Action::Put, 1, self.small_objects, None).await?,
            small_get: small.phase(Action::Get, 1, self.small_objects, None).await?,
        })
    }

    fn show(&self, report: &Report) -> anyhow::Result<()> {
        if self.json {
            return report::json(report);
        }
        let large = format!("{}, {} at once", ByteSize(self.object_size), self.parallel);
        let phases = [
            (format!("PUT of {large}"), &report.put),
            (format!("GET of {large}"), &report.get),
            ("PUT of 1 KiB".to_owned(), &report.small_put),
            ("GET of 1 KiB".to_owned(), &report.small_get),
        ];
        let rows = phases.map(|(name, phase)| {
            let [p50, _, p99, _, max] = report::cells(phase.latency_ms.as_ref());
            let rate = format!("{:.1}", phase.mib_per_second);
            [name, phase.objects.to_string(), rate, p50, p99, max, phase.retries.to_string()]
        });
        crate::output::table(["REQUEST", "COUNT", "MiB/s", "P50 ms", "P99 ms", "MAX ms", "RETRIES"], rows)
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
        let (next, began) = (Arc::new(AtomicU64::new(0)), Instant::now());
        let work = |_| {
            let (objects, next) = (self.clone(), Arc::clone(&next));
            tokio::spawn(async move {
                let (mut latencies, mut retries) = (Latencies::default(), 0);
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
        let (mut latencies, mut retries) = (Latencies::default(), 0);
        for worker in workers {
            let worker = worker??;
            latencies.merge(&worker.0);
            retries += worker.1;
        }
        ensure!(!self.stop.is_cancelled(), "interrupted");
        let objects = next.load(Ordering::Relaxed).min(count);
        let mib_per_second = objects as f64 * self.body.len() as f64 / MIB as f64 / seconds;
        Ok(Phase { objects, seconds, mib_per_second, retries, latency_ms: latencies.percentiles() })
    }

    async fn act(&self, action: Action, number: u64) -> anyhow::Result<(Duration, u32)> {
        let (key, began) = (format!("{}-{number}", self.stem), Instant::now());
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
            Err(StoreError::Transient(_)) if attempts < ATTEMPTS => sleep(PAUSE * attempts).await,
            answer => return answer.map(|answer| (answer, attempts)),
        }
    }
}

fn object_size(text: &str) -> Result<u64, &'static str> {
    Some(values::size(text)?).filter(|bytes| *bytes <= GIB).ok_or("write at most 1GiB")
}
