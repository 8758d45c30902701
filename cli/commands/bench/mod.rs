//! `sakia bench`: measures any Kafka-compatible cluster, or a bare store.
//!
//! | module | holds |
//! |---|---|
//! | [`schedule`], [`payload`], [`writer`] | when records are due, what they hold, and sending them |
//! | [`reader`], [`tally`] | reading them back, and judging what came |
//! | [`trial`], [`search`] | one load at one rate, and the choice of rates |
//! | [`usage`] | what Sakia's brokers used, and the bill |
//! | [`report`], [`plot`] | tables, JSON and SVG |
//! | [`read`], [`store`] | the two subcommands |

mod flags;
mod latency;
mod payload;
mod plot;
mod read;
mod reader;
mod report;
mod schedule;
mod search;
mod store;
mod tally;
#[cfg(test)]
mod tests;
mod trial;
mod usage;
mod writer;

use std::fs::OpenOptions;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{Arg, Args, Subcommand};
use kafka_protocol::ResponseError;

use self::flags::Load;
use self::report::{Report, Setup};
use self::search::Search;
use self::trial::{Ground, Trial};
use super::{Connect, topic};
use crate::client::{Cluster, Error};
use crate::host::interruption;
use crate::output::note;
use crate::settings::values;

/// How long a new topic may take to reach the broker that is asked about it.
const APPEARANCE_ATTEMPTS: usize = 100;
const APPEARANCE_PAUSE: Duration = Duration::from_millis(100);

/// Measure the throughput, latency and cost of any Kafka-compatible cluster
#[derive(Debug, Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "It writes to a topic of its own with acks=all, reads every record back, and deletes the topic. The exit \
status is 1 if what it read is not what it wrote, or if no rate holds the latency goal.

Examples:
  sakia bench --rate 50MiB --metrics 127.0.0.1:9090 --plot load.svg
  sakia bench --bootstrap kafka.example.com:9092 --latency-goal 500ms --producers 16
  sakia bench store --store s3://logs"
)]
pub struct Bench {
    #[command(subcommand)]
    other: Option<Other>,

    #[command(flatten)]
    load: Load,

    #[command(flatten)]
    target: Target,
}

/// The cluster to measure.
#[derive(Debug, Args)]
struct Target {
    /// Kafka's client.id; with zone=NAME in it, Sakia steers the load to that zone's brokers [default: sakia]
    #[arg(long, value_name = "TEXT", value_parser = values::word, help_heading = "Connection")]
    client_id: Option<String>,

    #[command(flatten)]
    connect: Connect,
}

impl Target {
    async fn cluster(&mut self) -> Result<Cluster, Error> {
        self.connect.access.client_id.clone_from(&self.client_id);
        self.connect.cluster().await
    }
}

#[derive(Debug, Subcommand)]
enum Other {
    Read(Box<read::Read>),
    Store(store::Store),
}

/// The flags for reaching a cluster mean nothing to `sakia bench store`.
pub fn keep_local(arg: Arg) -> Arg {
    arg.global(false)
}

impl Bench {
    pub async fn run(self) -> anyhow::Result<()> {
        payload::prepare();
        match self.other {
            Some(Other::Read(read)) => read.run().await,
            Some(Other::Store(store)) => store.run().await,
            None => self.drive().await,
        }
    }

    async fn drive(mut self) -> anyhow::Result<()> {
        // Whatever can be refused is, before any load.
        self.load.require_sense()?;
        let mut cluster = self.target.cluster().await?;
        let (load, flags) = (&self.load, &self.load.topic);
        load.meter.scrape().await?;
        if let Some(path) = &load.plot {
            let (existed, cannot) = (path.exists(), || format!("cannot write {}", path.display()));
            OpenOptions::new().create(true).append(true).open(path).with_context(cannot)?;
            if !existed {
                std::fs::remove_file(path).with_context(cannot)?;
            }
        }
        let stop = interruption(1)?;
        let name = flags.topic.clone().unwrap_or_else(|| format!("sakia-bench-{:08x}", rand::random::<u32>()));
        if !flags.existing {
            match topic::create(&mut cluster, &name, Some(flags.partitions), load.topic_settings()).await {
                // Under a name of our own making, that is an attempt whose reply was lost.
                Err(Error::Answered(ResponseError::TopicAlreadyExists, _)) if flags.topic.is_none() => {}
                Err(Error::Answered(ResponseError::TopicAlreadyExists, _)) => {
                    bail!("topic {name:?} exists; choose another, or add --existing to write to it for good")
                }
                created => created.with_context(|| format!("cannot create topic {name:?}"))?,
            }
        }

        let measured = stop.run_until_cancelled(self.measure(&mut cluster, &name)).await;
        let report = measured.context("interrupted").flatten();
        let shown = report.and_then(|report| report.show(load).and_then(|()| report.verdict()));
        if !flags.existing && !flags.keep {
            if stop.is_cancelled() {
                note(&format!("deleting topic {name}; interrupt again to leave it"));
            }
            // An interrupted request may have left the cluster's connections out of step.
            let deleted = topic::delete(&mut cluster.twin(), &name).await;
            let left = || format!("topic {name:?} is left; remove it with: sakia topic delete {name}");
            if deleted.is_err() && shown.is_err() {
                note(&left());
            }
            return shown.and(deleted.map(drop).with_context(left));
        }
        shown
    }

    async fn measure(&self, cluster: &mut Cluster, name: &str) -> anyhow::Result<Report> {
        let load = &self.load;
        for _ in 0..if load.topic.existing { 0 } else { APPEARANCE_ATTEMPTS } {
            if cluster.find_topic(name).await?.is_some() {
                break;
            }
            tokio::time::sleep(APPEARANCE_PAUSE).await;
        }
        let topic = cluster.topic(name, false).await?;
        let partitions = topic.leaders.len();
        let active_partitions = load.topic.active_partitions.map_or(partitions, |count| count as usize);
        ensure!(active_partitions <= partitions, "--active-partitions is above the topic's {partitions} partitions");
        let setup = Setup::new(load, name, partitions, active_partitions);
        let mut ground = Ground { cluster, topic, active_partitions, load, patience: self.target.connect.timeout };

        let Some(goal) = load.latency_goal else {
            note(&format!("writing to {name} for {}", humantime::format_duration(load.warmup + load.duration)));
            return Ok(Report { setup, trials: vec![ground.trial(load.rate).await?], search: None });
        };
        let mut search = Search { ack_p99_ms_max: goal.as_secs_f64() * 1000.0, best_trial: None };
        let mut trials: Vec<Trial> = Vec::new();
        let mut rate = search.advance(&trials);
        while trials.len() <= load.steps as usize && !trials.iter().any(Trial::has_failed_check) {
            note(&format!("writing to {name}: trial {} of {}", trials.len() + 1, load.steps + 1));
            trials.push(ground.trial(rate).await?);
            rate = search.advance(&trials);
        }
        if search.best_trial.and_then(|best| trials.get(best)).is_some_and(|best| search.is_too_short(best)) {
            note("the best trial was too short for a backlog to reach the goal; raise --limit or --duration");
        }
        Ok(Report { setup, trials, search: Some(search) })
    }
}
