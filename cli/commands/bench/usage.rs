//! What Sakia's brokers used during a trial, from their `/metrics`, and what that would cost.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::{GIB, MIB};
use clap::Args;
use futures::future::try_join_all;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::address::Address;
use crate::security::secret;
use crate::settings::values;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_BYTES_MAX: u64 = 64 << 20;
const SECONDS_PER_MONTH: f64 = 730.0 * 3600.0;

#[derive(Debug, Args)]
#[command(next_help_heading = "Report")]
pub struct Meter {
    /// The HTTP address of every Sakia broker, with commas between them; adds CPU, memory, store requests and the bill
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = http_address)]
    pub metrics: Vec<Address>,

    /// A file with the token that those addresses require [default: SAKIA_HTTP_TOKEN, or no token]
    #[arg(long, value_name = "FILE", env = "SAKIA_HTTP_TOKEN_FILE")]
    pub http_token_file: Option<PathBuf>,

    /// Dollars for 1,000 PUT or LIST requests
    #[arg(long, value_name = "DOLLARS", default_value = "0.005", value_parser = price)]
    pub put_price: f64,

    /// Dollars for 1,000 GET requests
    #[arg(long, value_name = "DOLLARS", default_value = "0.0004", value_parser = price)]
    pub get_price: f64,

    /// Dollars for keeping a GiB for a month
    #[arg(long, value_name = "DOLLARS", default_value = "0.023", value_parser = price)]
    pub storage_price: f64,

    /// How long the bill assumes that records are kept
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = values::duration)]
    pub billed_retention: Duration,
}

/// Sums over the brokers. A GiB is one of values, acknowledged or else read.
#[derive(Debug, Clone, Serialize)]
pub struct Usage {
    pub brokers: usize,
    /// These three are known only of brokers on Linux. The peak is that since each broker's start.
    pub cpu_seconds_per_gib: Option<f64>,
    pub resident_mib: Option<f64>,
    pub resident_peak_mib: Option<f64>,
    pub puts_per_gib: f64,
    pub gets_per_gib: f64,
    pub lists_per_gib: f64,
    pub deletes_per_gib: f64,
    /// Bytes tiered, and bytes read from the store, for each byte of values.
    pub tiered_ratio: f64,
    pub store_read_ratio: f64,
    pub request_dollars_per_gib: f64,
    pub request_dollars_per_month: f64,
    pub storage_dollars_per_month: f64,
}

/// Each broker's page at one moment, or none if one could not be read.
pub struct Pages(pub Vec<String>);

impl Pages {
    /// What tells each broker's process from its successor.
    fn starts(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.iter().map(|page| page.lines().find(|line| line.starts_with("process_start_time_seconds ")))
    }

    /// The sum of the samples of `name` whose labels include `label`, if there are any.
    fn sum(&self, name: &str, label: &str) -> Option<f64> {
        let sample = |line: &str| {
            let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let is_wanted = (labels.is_empty() || labels.starts_with('{')) && labels.contains(label);
            value.parse::<f64>().ok().filter(|_| is_wanted)
        };
        self.0.iter().flat_map(|page| page.lines()).filter_map(sample).reduce(|sum, value| sum + value)
    }
}

impl Meter {
    pub async fn scrape(&self) -> anyhow::Result<Pages> {
        let mut addresses: Vec<_> = self.metrics.iter().collect();
        addresses.sort();
        addresses.dedup();
        let scrape = async |address: &Address| {
            let token = secret("--http-token-file", self.http_token_file.as_deref(), "SAKIA_HTTP_TOKEN")?;
            let page = tokio::time::timeout(SCRAPE_TIMEOUT, get_metrics(address, token)).await;
            let remedy =
                || format!("cannot read http://{address}/metrics; --metrics takes each broker's --http-listen");
            page.context("no answer in time").flatten().with_context(remedy)
        };
        try_join_all(addresses.into_iter().map(scrape)).await.map(Pages)
    }

    /// Once a load has begun, a broker that is away costs the report only its usage.
    pub async fn scrape_if_possible(&self) -> Pages {
        self.scrape().await.unwrap_or(Pages(Vec::new()))
    }

    /// `None` if no broker was named, no byte moved, or a broker was away or restarted.
    pub fn usage(&self, before: &Pages, after: &Pages, bytes: u64, seconds: f64) -> Option<Usage> {
        if after.0.is_empty() || bytes == 0 || !before.starts().eq(after.starts()) {
            return None;
        }
        let gibibytes = bytes as f64 / GIB as f64;
        let per_gib = |name: &str, label: &str| {
            let rise = after.sum(name, label).unwrap_or(0.0) - before.sum(name, label).unwrap_or(0.0);
            (rise >= 0.0).then_some(rise / gibibytes)
        };
        let requests = |operation| per_gib("sakia_store_requests_total", &format!("operation=\"{operation}\""));
        let (puts, gets, lists) = (requests("create")?, requests("get")?, requests("list")?);
        let request_dollars_per_gib = ((puts + lists) * self.put_price + gets * self.get_price) / 1000.0;
        let kept_gib = per_gib("sakia_produced_bytes_total", "")? / GIB as f64 * gibibytes / seconds
            * self.billed_retention.as_secs_f64();
        let cpu = per_gib("process_cpu_seconds_total", "")?;
        let mebibytes = |name| after.sum(name, "").map(|bytes| bytes / MIB as f64);
        Some(Usage {
            brokers: after.0.len(),
            cpu_seconds_per_gib: after.sum("process_cpu_seconds_total", "").map(|_| cpu),
            resident_mib: mebibytes("process_resident_memory_bytes"),
            resident_peak_mib: mebibytes("process_resident_memory_max_bytes"),
            puts_per_gib: puts,
            gets_per_gib: gets,
            lists_per_gib: lists,
            deletes_per_gib: requests("delete")?,
            tiered_ratio: per_gib("sakia_segment_bytes_written_total", "")? / GIB as f64,
            store_read_ratio: per_gib("sakia_store_bytes_total", "operation=\"get\"")? / GIB as f64,
            request_dollars_per_gib,
            request_dollars_per_month: request_dollars_per_gib * gibibytes / seconds * SECONDS_PER_MONTH,
            storage_dollars_per_month: kept_gib * self.storage_price,
        })
    }
}

/// The port speaks plain HTTP, and in version 1.0 a body simply lasts until the connection closes.
async fn get_metrics(address: &Address, token: Option<String>) -> anyhow::Result<String> {
    let mut socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
    let login = token.map_or(String::new(), |token| format!("Authorization: Bearer {}\r\n", token.trim()));
    socket.write_all(format!("GET /metrics HTTP/1.0\r\nHost: {address}\r\n{login}\r\n").as_bytes()).await?;
    let mut page = String::new();
    socket.take(PAGE_BYTES_MAX).read_to_string(&mut page).await?;
    ensure!(page.split(' ').nth(1) != Some("401"), "it wants the token of --http-token-file or SAKIA_HTTP_TOKEN");
    ensure!(page.contains("\nsakia_build_info{"), "the answer is not the metrics of a Sakia broker");
    Ok(page)
}

/// Also takes the URL that a broker prints as it starts.
fn http_address(text: &str) -> Result<Address, String> {
    let text = text.strip_prefix("http://").unwrap_or(text);
    text.trim_end_matches("metrics").trim_end_matches('/').parse()
}

fn price(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|price| (0.0..1e6).contains(price)).ok_or("write a number such as 0.005")
}
