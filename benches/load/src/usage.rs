//! What Sakia's brokers used during a trial, from their `/metrics`, and what that would cost.

use std::time::Duration;

use bytesize::{GIB, MIB};
use serde::Serialize;

const SECONDS_PER_MONTH: f64 = 730.0 * 3600.0;

/// What the store charges, in dollars.
#[derive(Debug, Clone, Copy)]
pub struct Prices {
    /// A LIST costs the same.
    pub per_1000_puts: f64,
    pub per_1000_gets: f64,
    pub per_gib_month: f64,
    /// How long the bill assumes that records are kept.
    pub retention: Duration,
}

/// Sums over the brokers. "Per GiB" counts the bytes of values that were acknowledged or, with no writes, read.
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
    /// When each broker's process began, which shows a restart.
    fn start_times(&self) -> impl Iterator<Item = Option<&str>> {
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

impl Usage {
    /// `None` if no broker was named, no byte moved, or a broker was away or restarted.
    pub(crate) fn between(before: &Pages, after: &Pages, bytes: u64, seconds: f64, prices: &Prices) -> Option<Usage> {
        if after.0.is_empty() || bytes == 0 || !before.start_times().eq(after.start_times()) {
            return None;
        }
        let gibibytes = bytes as f64 / GIB as f64;
        let per_gib = |name: &str, label: &str| {
            let rise = after.sum(name, label).unwrap_or(0.0) - before.sum(name, label).unwrap_or(0.0);
            (rise >= 0.0).then_some(rise / gibibytes)
        };
        let requests = |operation| per_gib("sakia_store_requests_total", &format!("operation=\"{operation}\""));
        let puts = requests("create")?;
        let gets = requests("get")?;
        let lists = requests("list")?;
        let request_dollars_per_gib = ((puts + lists) * prices.per_1000_puts + gets * prices.per_1000_gets) / 1000.0;
        let kept_gib = per_gib("sakia_produced_bytes_total", "")? / GIB as f64 * gibibytes / seconds
            * prices.retention.as_secs_f64();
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
            storage_dollars_per_month: kept_gib * prices.per_gib_month,
        })
    }
}

pub fn cpu_per_gib(before: Option<f64>, after: Option<f64>, bytes: u64) -> Option<f64> {
    Some((after? - before?) / (bytes as f64 / GIB as f64)).filter(|_| bytes > 0)
}
