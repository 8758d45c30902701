//! One load at one rate, from connecting to the verdict on what was read back.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::ensure;
use bytesize::{GIB, MIB};
use futures::future::try_join_all;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::flags::{Load, Rate};
use super::latency::Percentiles;
use super::reader::{Offsets, Reader, Scope, Seen};
use super::schedule::Schedule;
use super::tally::Check;
use super::usage::Usage;
use super::writer::{Writer, Written};
use crate::client::{Cluster, Error, Isolation, LATEST, Topic};
use crate::process;

/// The consumers that read the records back when none read along.
const READERS_AFTERWARDS: usize = 4;

#[derive(Debug, Clone, Serialize)]
pub struct Trial {
    /// `None` is as fast as the brokers acknowledge.
    pub offered_mib_per_second: Option<f64>,
    /// What was acknowledged from the end of the warm-up to the last acknowledgement.
    pub seconds: f64,
    pub records: u64,
    pub mib_per_second: f64,
    pub records_per_second: f64,
    pub mib_in_each_second: Vec<f64>,
    /// Records that were due and had still not left a little after the end.
    pub unsent_records: u64,
    pub retries: u64,
    pub ack_ms: Option<Percentiles>,
    pub end_to_end_ms: Option<Percentiles>,
    /// The part of both that passed before the record was sent.
    pub queued_ms: Option<Percentiles>,
    pub generator_cpu_seconds_per_gib: Option<f64>,
    pub check: Option<Check>,
    pub sakia: Option<Usage>,
}

impl Trial {
    pub fn has_failed_check(&self) -> bool {
        self.check.as_ref().is_some_and(|check| !check.passed)
    }
}

/// Where trials run.
pub struct Ground<'a> {
    pub cluster: &'a mut Cluster,
    pub topic: Topic,
    pub active_partitions: usize,
    pub load: &'a Load,
    pub patience: Duration,
}

impl Ground<'_> {
    pub async fn trial(&mut self, rate: Rate) -> anyhow::Result<Trial> {
        let (load, shape, id) = (self.load, self.load.shape, rand::random());
        let scope = Scope { trial: Some(id), is_shared: load.topic.existing };
        let starts = self.ends().await?;
        let readers =
            Reader::connect_all(self.cluster, &self.topic.name, &starts, load.consumers() as usize, true, scope);
        let readers = readers.await?;
        let connect =
            |index| Writer::connect(self.cluster.twin(), self.topic.clone(), starts.len(), shape, (id, index));
        let writers = try_join_all((0..shape.producers).map(connect)).await?;

        let bytes_per_second = if let Rate::BytesPerSecond(bytes) = rate { Some(bytes as f64) } else { None };
        let per_second = bytes_per_second.map(|bytes| bytes / shape.record_size as f64);
        let records_max = load.limit.map_or(u64::MAX, |bytes| bytes.div_ceil(shape.record_size));
        let cold = (load.meter.scrape_if_possible().await, process::cpu_seconds());
        let schedule = Arc::new(Schedule::start(load.warmup, load.duration, per_second, shape.producers, records_max));
        let ends = Arc::new(OnceLock::new());
        let patience = self.patience;
        let following =
            in_parallel(readers, |reader| reader.follow(Arc::clone(&schedule), Arc::clone(&ends), patience));
        let writing = async {
            let writing = async {
                let written = in_parallel(writers, |writer| writer.run(Arc::clone(&schedule))).await?;
                if per_second.is_some() && !schedule.is_spent() {
                    sleep_until(schedule.instant(schedule.end_ns)).await;
                }
                anyhow::Ok((written, Instant::now()))
            };
            let warming = async {
                if load.warmup.is_zero() {
                    return anyhow::Ok(cold);
                }
                sleep_until(schedule.instant(schedule.warm_ns)).await;
                Ok((load.meter.scrape_if_possible().await, process::cpu_seconds()))
            };
            let (written, before) = tokio::try_join!(writing, warming)?;
            let after = (load.meter.scrape_if_possible().await, process::cpu_seconds());
            let found = self.ends().await?;
            ends.get_or_init(|| found);
            Ok((written, before, after))
        };
        let (((all_written, ended), before, after), mut seen) = tokio::try_join!(writing, following)?;
        let mut written = Written::default();
        all_written.into_iter().for_each(|one| written.merge(one));
        let seconds = ended.duration_since(schedule.instant(schedule.warm_ns)).as_secs_f64();
        ensure!(seconds > 0.0, "the load ended within its warm-up; raise --limit or shorten --warmup");
        if load.consumers() == 0 && !load.no_read {
            let readers =
                Reader::connect_all(self.cluster, &self.topic.name, &starts, READERS_AFTERWARDS, false, scope);
            seen = in_parallel(readers.await?, Reader::read_to_end).await?;
        }

        let seen = Seen::merged(seen);
        let may_repeat = !shape.idempotence && written.retries > 0;
        let records: u64 = written.timeline.values().sum();
        let bytes = records * shape.record_size;
        let mebibytes = |records: u64| (records * shape.record_size) as f64 / MIB as f64;
        let in_second = |second| mebibytes(written.timeline.get(&second).copied().unwrap_or(0));
        Ok(Trial {
            offered_mib_per_second: bytes_per_second.map(|bytes| bytes / MIB as f64),
            seconds,
            records,
            mib_per_second: mebibytes(records) / seconds,
            records_per_second: records as f64 / seconds,
            mib_in_each_second: (0..seconds as u64).map(in_second).collect(),
            unsent_records: written.unsent,
            retries: written.retries,
            ack_ms: written.acks.percentiles(),
            end_to_end_ms: seen.end_to_end.percentiles(),
            queued_ms: written.queued.percentiles(),
            generator_cpu_seconds_per_gib: cpu_per_gib(before.1, after.1, bytes),
            check: (!load.no_read).then(|| seen.tally.judge(&written.streams, may_repeat)),
            sakia: load.meter.usage(&before.0, &after.0, bytes, seconds),
        })
    }

    async fn ends(&mut self) -> Result<Offsets, Error> {
        let partitions: Vec<_> = (0..self.active_partitions as i32).collect();
        self.cluster.offsets(&mut self.topic, LATEST, Isolation::Uncommitted, &partitions).await
    }
}

pub fn cpu_per_gib(before: Option<f64>, after: Option<f64>, bytes: u64) -> Option<f64> {
    Some((after? - before?) / (bytes as f64 / GIB as f64)).filter(|_| bytes > 0)
}

/// Gives each worker a task of its own. The first failure, or dropping the future, ends them all.
pub async fn in_parallel<W, T, F>(workers: Vec<W>, work: impl Fn(W) -> F) -> anyhow::Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let tasks = workers.into_iter().map(|worker| AbortOnDropHandle::new(tokio::spawn(work(worker))));
    try_join_all(tasks.map(async |task| anyhow::Ok(task.await??))).await
}
