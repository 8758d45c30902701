//! The flags of a load, and what they ask of `sakia-load`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{ArgAction, Args, value_parser};
use sakia_client::{Address, Cluster, Error};
use sakia_fleet::cost::Prices;
use sakia_load::{Billing, Load, Meter, RECORD_BYTES_MAX, Rate, ReadBack, STAMP_BYTES, Shape};
use sakia_records::Codec;

use crate::commands::arguments::{codec, key_and_value};
use crate::commands::connect::Connect;
use crate::secrets::secret;
use crate::settings::values;

const REQUEST_BYTES_MAX: u64 = 64 << 20;
const BATCH_LIMIT: &str = "max.message.bytes";
/// Kafka's default for that setting holds a batch with this many bytes of records.
const USUAL_BATCH_BYTES: u64 = 1_000_000;
const DURATION_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// The cluster to measure.
#[derive(Debug, Args)]
pub struct Target {
    /// Kafka's client.id; with zone=NAME in it, Sakia steers the load to that zone's brokers [default: sakia]
    #[arg(long, value_name = "TEXT", value_parser = values::word, help_heading = "Connection")]
    client_id: Option<String>,

    #[command(flatten)]
    pub(super) connect: Connect,
}

impl Target {
    pub async fn cluster(&mut self) -> Result<Cluster, Error> {
        self.connect.access.client_id.clone_from(&self.client_id);
        self.connect.cluster().await
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// Bytes of values a second, from all producers together; max sends as fast as the brokers acknowledge
    #[arg(short, long, value_name = "SIZE|max", default_value = "10MiB", value_parser = rate)]
    pub rate: Rate,

    /// Search for the highest rate at which 99 records in 100 are acknowledged within this time
    #[arg(long, value_name = "DURATION", conflicts_with = "rate", value_parser = nonzero_duration)]
    pub latency_goal: Option<Duration>,

    /// The rates that a search tries, after a first trial at max
    #[arg(long, value_name = "COUNT", default_value = "6", requires = "latency_goal", conflicts_with = "rate")]
    #[arg(value_parser = value_parser!(u32).range(1..=20))]
    pub steps: u32,

    /// How long each trial is measured
    #[arg(short, long, value_name = "DURATION", default_value = "10s", value_parser = nonzero_duration)]
    pub duration: Duration,

    /// How long the load runs before that
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub warmup: Duration,

    /// End a trial early once it has written this much, warm-up included
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub limit: Option<u64>,

    #[command(flatten)]
    pub shape: ShapeFlags,

    /// Consumers that share the partitions and read along; with 0, the records are read back afterwards
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = value_parser!(u32).range(..=1000))]
    consumers: u32,

    /// Read nothing back, and leave the check to a later `sakia bench read`
    #[arg(long, requires = "keep", conflicts_with = "consumers")]
    pub no_read: bool,

    #[command(flatten)]
    pub topic: TopicFlags,

    #[command(flatten)]
    pub meter: MeterFlags,

    /// Print the report as JSON
    #[arg(long, help_heading = "Report")]
    pub json: bool,

    /// Also draw it into this SVG file
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub plot: Option<PathBuf>,
}

impl LoadFlags {
    pub fn consumers(&self) -> u32 {
        if self.no_read { 0 } else { self.consumers }
    }

    /// The load on a topic that has this many partitions.
    pub fn load(&self, partitions: usize, stall_timeout: Duration) -> Load {
        Load {
            warmup: self.warmup,
            duration: self.duration,
            limit_bytes: self.limit,
            shape: self.shape.shape(),
            active_partitions: self.topic.active_partitions.map_or(partitions, |count| count as usize),
            has_other_writers: self.topic.existing,
            read_back: match self.consumers {
                _ if self.no_read => ReadBack::Never,
                0 => ReadBack::Afterwards,
                consumers => ReadBack::Live { consumers: consumers as usize },
            },
            stall_timeout,
        }
    }

    /// Refuses flags that contradict each other.
    pub fn validate(&self) -> anyhow::Result<()> {
        let TopicFlags { partitions, active_partitions, existing, .. } = self.topic;
        let fit = existing || active_partitions.is_none_or(|active| active <= partitions);
        ensure!(fit, "--active-partitions is above the topic's {partitions} partitions");
        if let (Rate::BytesPerSecond(rate), Some(limit), None) = (self.rate, self.limit, self.latency_goal) {
            let lasts = limit as f64 > rate as f64 * self.warmup.as_secs_f64();
            ensure!(lasts, "the load would end within its warm-up; raise --limit or shorten --warmup");
        }
        Ok(())
    }

    /// Those of `--config`, and room for the largest batch if it may need more than usual.
    pub fn topic_settings(&self) -> Vec<(String, String)> {
        let mut settings = self.topic.config.clone();
        let largest = self.shape.record_size.max(self.shape.request_size);
        if largest > USUAL_BATCH_BYTES && settings.iter().all(|(name, _)| name != BATCH_LIMIT) {
            settings.push((BATCH_LIMIT.to_owned(), (2 * largest).to_string()));
        }
        settings
    }
}

/// How records are sent.
#[derive(Debug, Clone, Copy, Args)]
pub struct ShapeFlags {
    /// The bytes of each value, from 32B to 4MiB
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = record_size)]
    pub record_size: u64,

    /// Each has a connection to every leader
    #[arg(long, value_name = "COUNT", default_value = "4", value_parser = value_parser!(u32).range(1..=1000))]
    pub producers: u32,

    /// How to compress batches; the values themselves do not compress
    #[arg(short = 'z', long, default_value = "none", ignore_case = true, value_parser = codec())]
    pub codec: Codec,

    /// Whether batches are numbered, which allows five in flight for each producer and partition
    #[arg(long, value_name = "true|false", default_value = "true", value_parser = values::switch)]
    #[arg(action = ArgAction::Set)]
    pub idempotence: bool,

    /// What one partition gets before the next has its turn, or more if that would leave records waiting
    #[arg(long, value_name = "SIZE", default_value = "16KiB", value_parser = values::size)]
    pub batch_size: u64,

    /// The most to put in a request
    #[arg(long, value_name = "SIZE", default_value = "1MB", value_parser = request_size)]
    pub request_size: u64,

    /// The most requests in flight on a connection
    #[arg(long, value_name = "COUNT", default_value = "64", value_parser = value_parser!(u32).range(1..=10_000))]
    pub in_flight: u32,

    /// The least time between two requests of a producer that are not full
    #[arg(long, value_name = "DURATION", default_value = "5ms", value_parser = duration)]
    pub linger: Duration,
}

impl ShapeFlags {
    fn shape(&self) -> Shape {
        Shape {
            record_bytes: self.record_size,
            producers: self.producers,
            codec: self.codec,
            idempotence: self.idempotence,
            batch_bytes: self.batch_size,
            request_bytes: self.request_size,
            in_flight: self.in_flight,
            linger: self.linger,
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Topic")]
pub struct TopicFlags {
    /// The topic to create, and to delete afterwards [default: sakia-bench- and a random number]
    #[arg(long, value_name = "NAME")]
    pub topic: Option<String>,

    /// Its partitions
    #[arg(short, long, value_name = "COUNT", default_value = "16", value_parser = values::partitions)]
    pub partitions: u32,

    /// Use only this many of them [default: all]
    #[arg(long, value_name = "COUNT", value_parser = values::partitions)]
    pub active_partitions: Option<u32>,

    /// A Kafka topic setting; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub config: Vec<(String, String)>,

    /// Do not delete the topic
    #[arg(long)]
    pub keep: bool,

    /// Add the records to --topic, which exists; they stay there
    #[arg(long, requires = "topic", conflicts_with_all = ["partitions", "config"])]
    pub existing: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Report")]
pub struct MeterFlags {
    /// The HTTP address of every Sakia broker, with commas between them; adds CPU, memory, store requests and the bill
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = http_address)]
    pub metrics: Vec<Address>,

    /// A file with the token that those addresses require [default: SAKIA_HTTP_TOKEN, or no token]
    #[arg(long, value_name = "FILE", env = "SAKIA_HTTP_TOKEN_FILE")]
    http_token_file: Option<PathBuf>,

    /// Dollars for 1,000 PUT or LIST requests [default: 0.005]
    #[arg(long, value_name = "DOLLARS", value_parser = price)]
    put_price: Option<f64>,

    /// Dollars for 1,000 GET requests [default: 0.0004]
    #[arg(long, value_name = "DOLLARS", value_parser = price)]
    get_price: Option<f64>,

    /// Dollars for keeping a GiB for a month [default: 0.023]
    #[arg(long, value_name = "DOLLARS", value_parser = price)]
    storage_price: Option<f64>,

    /// How long the bill or the estimate assumes that records are kept
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = values::duration)]
    billed_retention: Duration,
}

impl MeterFlags {
    pub fn meter(&self) -> anyhow::Result<Meter> {
        let prices = self.put_price.or(self.get_price).or(self.storage_price).map(|_| Prices {
            per_1000_puts: self.put_price.unwrap_or(Prices::S3.per_1000_puts),
            per_1000_gets: self.get_price.unwrap_or(Prices::S3.per_1000_gets),
            per_gib_month: self.storage_price.unwrap_or(Prices::S3.per_gib_month),
        });
        let billing = Billing { prices, retention: self.billed_retention };
        let file = self.http_token_file.clone();
        Meter::new(&self.metrics, move || secret("--http-token-file", file.as_deref(), "SAKIA_HTTP_TOKEN"), billing)
    }
}

/// Also takes the URL that a broker prints as it starts.
fn http_address(text: &str) -> Result<Address, String> {
    let text = text.strip_prefix("http://").unwrap_or(text);
    text.trim_end_matches("metrics").trim_end_matches('/').parse()
}

fn price(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|price| (0.0..1e6).contains(price)).ok_or("write a number such as 0.005")
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    if text.eq_ignore_ascii_case("max") {
        return Ok(Rate::Max);
    }
    // A bare number could as well mean records.
    let size = Some(text.strip_suffix("/s").unwrap_or(text)).filter(|size| size.ends_with(char::is_alphabetic));
    size.map_or(Ok(()), values::check_size_unit)?;
    let bytes = size.and_then(|size| values::size(size).ok()).filter(|bytes| *bytes <= 1 << 40);
    bytes.map(Rate::BytesPerSecond).ok_or("write a size with its unit, such as 50MiB, up to 1TiB; or max")
}

fn record_size(text: &str) -> Result<u64, &'static str> {
    let allowed = STAMP_BYTES as u64..=RECORD_BYTES_MAX as u64;
    Some(values::size(text)?).filter(|bytes| allowed.contains(bytes)).ok_or("write a size from 32B to 4MiB")
}

fn request_size(text: &str) -> Result<u64, &'static str> {
    Some(values::size(text)?).filter(|bytes| *bytes <= REQUEST_BYTES_MAX).ok_or("write at most 64MiB")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    Some(values::duration(text)?).filter(|duration| *duration <= DURATION_MAX).ok_or("write at most 7d")
}

pub fn nonzero_duration(text: &str) -> Result<Duration, &'static str> {
    values::interval(text).and_then(|_| duration(text))
}
