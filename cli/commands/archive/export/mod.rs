//! `sakia export`: its flags, when it looks again and when it gives up, and its report.

mod ports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use sakia_archive::ArchiveError;
use sakia_lake::{Report, Request};
use sakia_store::{Backoff, Location, StoreError};
use sakia_wal::Host;
use sakia_wal::bucket::BucketError;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::ports::{Ports, Shown};
use super::{Bar, COULD_NOT_TELL, Source, Target, open_archive, with_exit_code};
use crate::commands::tree::{Fields, Node, fields, print};
use crate::host::{ThisHost, interruption};
use crate::settings::{Settings, values};
use crate::wal::address;

/// Failures in a row that end a run, unless it follows.
const FAILURES_MAX: u32 = 6;
/// A round is far more work than a request, so the pauses between rounds are this many times as long.
const PAUSE_FACTOR: u32 = 5;
/// How long a stop waits for the files that are on their way. Leaving them is safe.
const GRACE: Duration = Duration::from_secs(10);
/// About what an export needs at once. The allocator would hold back enough to near the promised 256 MiB.
const MEMORY_BYTES: u64 = 168 << 20;

/// Write topics' committed records as Parquet files or Iceberg tables; needs no broker
#[derive(Debug, Args)]
#[command(
    after_help = "A second run adds only what is new. The exit code is 1 if the store is damaged, and 2 for other failures.

Examples:
  sakia export --store s3://logs/prod --topic orders --into ./lake
  sakia export --store s3://logs/prod --topic orders,refunds --into ./lake --to-cut nightly
  sakia export --store s3://logs/prod --topic orders,refunds --into s3://lake/kafka --value-format json --follow
  sakia export --store s3://logs/prod --topic orders --into s3://lake/tables --format iceberg --value-format schema
  sakia export --topic orders --into ./tables --format iceberg -f --catalog-listen 127.0.0.1:8181 --catalog-token-file token"
)]
pub struct Export {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    target: Target,

    /// A topic to export, or several with commas between them; may be repeated
    #[arg(long, value_name = "NAME", required = true, value_delimiter = ',', help_heading = HEADING)]
    topic: Vec<String>,

    /// Loose files, or a table for each topic [default: as in the first run, or parquet]
    #[arg(long, value_name = "FORMAT", ignore_case = true, help_heading = HEADING)]
    format: Option<Output>,

    /// The type of `key`; keys not of that type go to `key_raw` [default: as in the first run, or binary]
    #[arg(long, value_name = "FORMAT", ignore_case = true, help_heading = HEADING)]
    key_format: Option<Format>,

    /// The type of `value`; values not of that type go to `value_raw` [default: as in the first run, or binary]
    #[arg(long, value_name = "FORMAT", ignore_case = true, help_heading = HEADING)]
    value_format: Option<Format>,

    /// With --format iceberg, how a table is partitioned by its timestamps [default: as in the first run, or day]
    #[arg(long, value_name = "PERIOD", ignore_case = true, help_heading = HEADING)]
    partition_by: Option<Period>,

    /// With --format iceberg, how many rounds a table stays readable as it was [default: as last given, or 100]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(2..=2000), help_heading = HEADING)]
    keep_snapshots: Option<u32>,

    /// How new files are compressed
    #[arg(long, value_name = "CODEC", default_value = "zstd", ignore_case = true, help_heading = HEADING)]
    compression: Compression,

    /// Export what was committed at this cut. A later run into the same place adds the rest
    #[arg(long, value_name = "NAME[@EPOCH]", conflicts_with = "follow", help_heading = HEADING)]
    to_cut: Option<String>,

    /// Keep adding new records until SIGINT or SIGTERM
    #[arg(short, long, help_heading = HEADING)]
    follow: bool,

    /// With --follow, the pause between rounds; each adds files for what is new
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = values::interval)]
    #[arg(requires = "follow", help_heading = HEADING)]
    interval: Duration,

    /// Print the report as JSON
    #[arg(long, help_heading = HEADING)]
    json: bool,

    #[command(flatten)]
    ports: Ports,
}

const HEADING: &str = "Export";

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    Binary,
    Text,
    Json,
    Schema,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    Parquet,
    Iceberg,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Period {
    Day,
    Hour,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Compression {
    Zstd,
    Snappy,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let run = async {
            let settings = self.source.start_with_settings()?;
            let failed = || format!("cannot export from {} into {}", settings.store, self.target.into);
            self.export(&settings).await.with_context(failed)
        };
        run.await.map_err(with_exit_code)
    }

    async fn export(&self, settings: &Settings) -> anyhow::Result<()> {
        let location = &settings.store;
        let wal = &settings.wal_access_to_read();
        self.target.check(location)?;
        let request = self.request()?;
        let stop = interruption(COULD_NOT_TELL)?;
        crate::allocator::trim_above(MEMORY_BYTES).context("cannot start threads")?;
        let shown = Arc::new(Shown::new(self.interval));
        self.ports.open(&shown, settings.http_token_file.as_deref()).await?;
        let options = self.target.options();
        let open = async |bar: &Bar| {
            let target = sakia_store::open(&self.target.into, &options);
            let archive = open_archive(location, wal).await?;
            sakia_lake::Export::open(archive, target, &request, Arc::clone(&shown.status), bar).await
        };
        let mut failures = 0;
        let mut export = loop {
            let opened = stop.run_until_cancelled(open(&Bar::new())).await;
            match opened.context(INTERRUPTED)? {
                Ok(export) => break export,
                Err(error) => pause_after(error, &mut failures, FAILURES_MAX, &stop).await?,
            }
        };
        let grace = async {
            stop.cancelled().await;
            tracing::info!("stopping");
            sleep(GRACE).await;
        };
        let result = tokio::select! {
            result = self.rounds(&mut export, &shown, &stop) => result,
            () = grace => Ok(()),
        };
        let is_cut_short = stop.is_cancelled() && !self.follow;
        print(report(&export), self.json)?;
        result?;
        ensure!(!is_cut_short, INTERRUPTED);
        Ok(())
    }

    async fn rounds(
        &self,
        export: &mut sakia_lake::Export,
        shown: &Shown,
        stop: &CancellationToken,
    ) -> Result<(), ArchiveError> {
        let records = |export: &sakia_lake::Export| export.topics().map(|topic| topic.added.records).sum::<u64>();
        let failures_max = if self.follow { u32::MAX } else { FAILURES_MAX };
        let mut failures = 0;
        while !stop.is_cancelled() {
            let before = records(export);
            let round = export.catch_up(&Bar::new(), stop).await;
            let records = records(export) - before;
            if records > 0 || round.is_ok() {
                failures = 0;
            }
            if records > 0 && self.follow {
                tracing::info!(records, "exported");
            }
            match round {
                Ok(()) if self.follow => {
                    shown.complete_round();
                    stop.run_until_cancelled(sleep(self.interval)).await;
                }
                Ok(()) => break,
                Err(error) => pause_after(error, &mut failures, failures_max, stop).await?,
            }
        }
        Ok(())
    }

    fn request(&self) -> anyhow::Result<Request> {
        for (flag, is_given) in [
            ("--partition-by", self.partition_by.is_some()),
            ("--keep-snapshots", self.keep_snapshots.is_some()),
            ("--catalog-listen", self.ports.catalog_listen.is_some()),
        ] {
            ensure!(!is_given || self.format == Some(Output::Iceberg), "{flag} needs --format iceberg");
        }
        let format = |format| match format {
            Format::Binary => sakia_lake::Format::Binary,
            Format::Text => sakia_lake::Format::Text,
            Format::Json => sakia_lake::Format::Json,
            Format::Schema => sakia_lake::Format::Schema,
        };
        let is_directory = matches!(self.target.into, Location::Directory(_));
        let location = format!("{}{}", if is_directory { "file://" } else { "" }, address(&self.target.into));
        ensure!(
            self.format != Some(Output::Iceberg) || !location.contains(['#', '?']),
            "a table names its files by {location}, which its readers would cut off at \"#\" or \"?\"; choose another \
             --into"
        );
        Ok(Request {
            location,
            has_catalog: self.ports.catalog_listen.is_some(),
            output: self.format.map(|format| match format {
                Output::Parquet => sakia_lake::Output::Parquet,
                Output::Iceberg => sakia_lake::Output::Iceberg,
            }),
            partition_by: self.partition_by.map(|period| match period {
                Period::Day => sakia_lake::Period::Day,
                Period::Hour => sakia_lake::Period::Hour,
            }),
            keep_snapshots: self.keep_snapshots,
            topics: self.topic.iter().map(|name| name.trim().to_owned()).collect(),
            cut: self.to_cut.clone(),
            key_format: self.key_format.map(format),
            value_format: self.value_format.map(format),
            compression: match self.compression {
                Compression::Zstd => sakia_lake::Compression::Zstd,
                Compression::Snappy => sakia_lake::Compression::Snappy,
            },
        })
    }
}

const INTERRUPTED: &str = "it was interrupted; run the same command again to go on";

/// Waits before the next attempt, or gives the error back if there should be none.
async fn pause_after(
    error: ArchiveError,
    failures: &mut u32,
    failures_max: u32,
    stop: &CancellationToken,
) -> Result<(), ArchiveError> {
    *failures += 1;
    let pause = Backoff::new(ThisHost.random()).pause(*failures + 1) * PAUSE_FACTOR;
    if !matches!(error, ArchiveError::Bucket(BucketError::Store(StoreError::Transient(_)))) || *failures >= failures_max
    {
        return Err(error);
    }
    if failures.is_power_of_two() {
        tracing::warn!(%error, "a store is failing; trying again");
    }
    stop.run_until_cancelled(sleep(pause)).await;
    Ok(())
}

fn report(export: &sakia_lake::Export) -> Fields {
    let formats = export.formats();
    let topics = || export.topics().cloned().collect();
    let missed = export.topics().flat_map(|topic| topic.missed.iter().map(|it| (topic.name.clone(), *it)));
    let mut report = fields! {
        cluster_id: uuid::Uuid::from_u128(export.cluster_id()).to_string(),
        key_format: formats.key_format.name(),
        value_format: formats.value_format.name(),
        topics: Node::table(topics(), |topic: &Report| fields! {
            topic: &*topic.name,
            records: topic.added.records,
            files: topic.added.files,
            invalid_keys: topic.added.invalid_keys,
            invalid_values: topic.added.invalid_values,
            unstable_offsets: topic.unstable_offsets,
        }),
        missed: Node::table(missed.collect(), |(name, missed)| fields! {
            topic: &**name,
            partition: missed.partition,
            first_offset: missed.first_offset,
            last_offset: missed.end_offset - 1,
        }),
    };
    if formats.output == sakia_lake::Output::Iceberg {
        let table = |it: &Report| fields! { topic: &*it.name, entry: it.entry, metadata: it.metadata.clone() };
        report.extend(fields! { tables: Node::table(topics(), table) });
    }
    report
}
