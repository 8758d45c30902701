//! `sakia bench read`: how fast a topic that is already written can be read.

use anyhow::ensure;
use bytesize::MIB;
use clap::{Args, value_parser};
use serde::Serialize;
use tokio::time::Instant;

use super::Target;
use super::reader::{Reader, Scope, Seen};
use super::report::{self, Row};
use super::tally::Check;
use super::trial::{cpu_per_gib, in_parallel};
use super::usage::{Meter, Usage};
use crate::client::{EARLIEST, Isolation};
use crate::process;

/// Measure how fast a topic is read from its beginning; it writes nothing
#[derive(Debug, Args)]
#[command(after_help = "Records that `sakia bench` wrote are checked for gaps, duplicates, order and content.

Example:
  sakia bench --topic old --keep --rate max --limit 4GiB --duration 10m
  sakia bench read old --consumers 8")]
pub struct Read {
    /// The topic to read
    topic: String,

    /// Consumers that share the partitions
    #[arg(long, value_name = "COUNT", default_value = "4", value_parser = value_parser!(u32).range(1..=1000))]
    consumers: u32,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    meter: Meter,

    #[command(flatten)]
    target: Target,
}

#[derive(Debug, Serialize)]
struct Report {
    seconds: f64,
    bytes: u64,
    mib_per_second: f64,
    generator_cpu_seconds_per_gib: Option<f64>,
    check: Check,
    sakia: Option<Usage>,
}

impl Read {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut cluster = self.target.cluster().await?;
        let mut topic = cluster.topic(&self.topic, false).await?;
        let partitions: Vec<_> = topic.leaders.keys().copied().collect();
        let starts = cluster.offsets(&mut topic, EARLIEST, Isolation::Uncommitted, &partitions).await?;
        let scope = Scope { trial: None, is_shared: true };
        let readers =
            Reader::connect_all(&cluster, &self.topic, &starts, self.consumers as usize, false, scope).await?;

        let (before, cpu, began) = (self.meter.scrape().await?, process::cpu_seconds(), Instant::now());
        let Seen { mut tally, bytes, .. } = Seen::merged(in_parallel(readers, Reader::read_to_end).await?);
        let seconds = began.elapsed().as_secs_f64();
        ensure!(bytes > 0, "topic {:?} holds nothing to read", self.topic);
        tally.excuse_beginnings(|partition| starts.get(&partition).is_some_and(|start| *start > 0));
        let report = Report {
            seconds,
            bytes,
            mib_per_second: bytes as f64 / MIB as f64 / seconds,
            generator_cpu_seconds_per_gib: cpu_per_gib(cpu, process::cpu_seconds(), bytes),
            check: tally.judge(&Default::default(), false),
            sakia: self.meter.usage(&before, &self.meter.scrape_if_possible().await, bytes, seconds),
        };
        if self.json {
            report::json(&report)?;
        } else {
            let read =
                format!("{:.1} MiB/s: {:.1} MiB in {seconds:.2} s", report.mib_per_second, bytes as f64 / MIB as f64);
            let mut rows: Vec<Row> = vec![("throughput", read), report::check_row(&report.check)];
            rows.extend(report.sakia.iter().flat_map(report::usage_rows));
            report::measures(rows)?;
        }
        report::require_passed(&report.check)
    }
}
