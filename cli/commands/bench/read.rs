//! `sakia bench read`: how fast a topic that is already written can be read.

use bytesize::MIB;
use clap::{Args, value_parser};
use sakia_load::{Environment, read_backlog};

use super::flags::{MeterFlags, Target};
use super::report::{self, Row};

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
    meter: MeterFlags,

    #[command(flatten)]
    target: Target,
}

impl Read {
    pub async fn run(mut self, environment: &Environment) -> anyhow::Result<()> {
        let mut cluster = self.target.cluster().await?;
        let meter = self.meter.meter()?;
        let report = read_backlog(&mut cluster, &self.topic, self.consumers as usize, &meter, environment).await?;
        if self.json {
            report::json(&report)?;
        } else {
            let mebibytes = report.bytes as f64 / MIB as f64;
            let read = format!("{:.1} MiB/s: {mebibytes:.1} MiB in {:.2} s", report.mib_per_second, report.seconds);
            let mut rows: Vec<Row> = vec![("throughput", read), report::check_row(&report.check)];
            rows.extend(report.sakia.iter().flat_map(report::usage_rows));
            report::measures(rows)?;
        }
        report::require_passed(&report.check)
    }
}
