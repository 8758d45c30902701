//! One load at one rate, from connecting to the verdict on what was read back.

use std::sync::{Arc, OnceLock};

use anyhow::ensure;
use bytesize::MIB;
use futures::future::try_join_all;
use sakia_client::{Cluster, Error, Isolation, LATEST, Topic};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use crate::environment::Environment;
use crate::latency::Percentiles;
use crate::load::{Load, Rate, ReadBack};
use crate::meter::Meter;
use crate::payload;
use crate::reader::{Offsets, Reader, Received, Scope};
use crate::schedule::Schedule;
use crate::tally::Check;
use crate::usage::{Pages, Usage, Work, cpu_per_gib};
use crate::writer::{Writer, Written};

/// The consumers that read the records back under [`ReadBack::Afterwards`].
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
    /// The part of those two latencies that passed before the record was sent.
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

/// Runs trials of one load on one topic.
pub struct Runner<'a> {
    pub cluster: &'a mut Cluster,
    pub topic: Topic,
    pub load: Load,
    pub meter: &'a Meter,
    pub environment: &'a Environment,
}

/// The brokers' metrics and this process's CPU time, at one moment.
struct Sample {
    pages: Pages,
    cpu_seconds: Option<f64>,
}

/// What the producers did, and the samples at the two ends of the measured time.
struct WritePhase {
    written: Written,
    ended: Instant,
    before: Sample,
    after: Sample,
}

impl Runner<'_> {
    pub async fn trial(&mut self, rate: Rate) -> anyhow::Result<Trial> {
        payload::prepare();
        let Runner { load, meter, environment, .. } = *self;
        let shape = load.shape;
        let id = environment.host.random() as u32;
        let scope = Scope { trial: Some(id), has_other_writers: load.has_other_writers };
        let starts = self.ends().await?;
        let consumers = if let ReadBack::Live { consumers } = load.read_back { consumers } else { 0 };
        let readers =
            Reader::connect_all(self.cluster, &self.topic.name, &starts, consumers, true, scope, environment).await?;
        let connect = |index| {
            let host = Arc::clone(&environment.host);
            Writer::connect(self.cluster.unconnected_copy(), self.topic.clone(), &load, id, index, host)
        };
        let writers = try_join_all((0..shape.producers).map(connect)).await?;

        let bytes_per_second = if let Rate::BytesPerSecond(bytes) = rate { Some(bytes as f64) } else { None };
        let per_second = bytes_per_second.map(|bytes| bytes / shape.record_bytes as f64);
        let records_max = load.limit_bytes.map_or(u64::MAX, |bytes| bytes.div_ceil(shape.record_bytes));
        let at_start = self.sample().await;
        let schedule = Arc::new(Schedule::start(load.warmup, load.duration, per_second, shape.producers, records_max));
        let ends = Arc::new(OnceLock::new());
        let follow = |reader: Reader| reader.follow(Arc::clone(&schedule), Arc::clone(&ends), load.stall_timeout);
        let writing = async {
            let phase = self.write(writers, &schedule, at_start).await?;
            let found = self.ends().await?;
            ends.get_or_init(|| found);
            Ok(phase)
        };
        let (WritePhase { written, ended, before, after }, mut received) =
            tokio::try_join!(writing, environment.in_parallel(readers, follow))?;
        let seconds = ended.duration_since(schedule.instant(schedule.warm_ns)).as_secs_f64();
        ensure!(seconds > 0.0, "the load ended within its warm-up; raise --limit or shorten --warmup");
        if load.read_back == ReadBack::Afterwards {
            let name = &self.topic.name;
            let readers =
                Reader::connect_all(self.cluster, name, &starts, READERS_AFTERWARDS, false, scope, environment).await?;
            received = environment.in_parallel(readers, Reader::read_to_end).await?;
        }

        let received = Received::merged(received);
        let may_repeat = !shape.idempotence && written.retries > 0;
        let records: u64 = written.timeline.values().sum();
        let bytes = records * shape.record_bytes;
        let mebibytes = |records: u64| (records * shape.record_bytes) as f64 / MIB as f64;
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
            end_to_end_ms: received.end_to_end.percentiles(),
            queued_ms: written.queued.percentiles(),
            generator_cpu_seconds_per_gib: cpu_per_gib(before.cpu_seconds, after.cpu_seconds, bytes),
            check: (load.read_back != ReadBack::Never).then(|| received.tally.judge(&written.streams, may_repeat)),
            sakia: Usage::between(&before.pages, &after.pages, Work::Writing, bytes, seconds, &meter.billing),
        })
    }

    /// Runs the producers to the end of the schedule. With no warm-up, the measured time begins with `at_start`.
    async fn write(
        &self,
        writers: Vec<Writer>,
        schedule: &Arc<Schedule>,
        at_start: Sample,
    ) -> anyhow::Result<WritePhase> {
        let writing = async {
            let written = self.environment.in_parallel(writers, |writer| writer.run(Arc::clone(schedule))).await?;
            if schedule.interval_ns.is_some() && !schedule.is_at_limit() {
                sleep_until(schedule.instant(schedule.end_ns)).await;
            }
            anyhow::Ok((written, Instant::now()))
        };
        let warming = async {
            if self.load.warmup.is_zero() {
                return Ok(at_start);
            }
            sleep_until(schedule.instant(schedule.warm_ns)).await;
            Ok(self.sample().await)
        };
        let ((written, ended), before) = tokio::try_join!(writing, warming)?;
        let after = self.sample().await;
        Ok(WritePhase { written: Written::merged(written), ended, before, after })
    }

    async fn sample(&self) -> Sample {
        Sample { pages: self.meter.scrape_if_possible().await, cpu_seconds: (self.environment.cpu_seconds)() }
    }

    async fn ends(&mut self) -> Result<Offsets, Error> {
        let partitions: Vec<_> = (0..self.load.active_partitions as i32).collect();
        self.cluster.offsets(&mut self.topic, LATEST, Isolation::Uncommitted, &partitions).await
    }
}
