//! Rates and latencies, as differences between readings of the broker's own metrics. So the request path does no
//! work for the bus, and the bus and `/metrics` cannot disagree.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use metrics_exporter_prometheus::PrometheusHandle;
use sakia_fleet::report::documents::{Latency, StoreHealth, StoreUse, Traffic};

/// In readings, which are a second apart.
pub(super) const STORE_WINDOW: usize = 10;
const COST_WINDOW: usize = 300;
/// Amazon S3 Standard's list prices. Deletes are free.
const USD_PER_PUT_OR_LIST: f64 = 0.005 / 1000.0;
const USD_PER_GET: f64 = 0.0004 / 1000.0;
const SECONDS_PER_MONTH: f64 = 730.0 * 3600.0;

const GAUGES: [&str; 3] = ["sakia_connections", "sakia_local_tier_bytes", "sakia_disk_tier_bytes"];

/// Each bucket's upper bound in seconds, with how many samples were no larger.
type Buckets = Vec<(f64, f64)>;

#[derive(Default)]
struct Reading {
    at: Option<Instant>,
    produced_bytes: f64,
    fetched_bytes: f64,
    requests: f64,
    store_requests: BTreeMap<String, f64>,
    store_failures: f64,
    ack: Buckets,
    put: Buckets,
    get: Buckets,
    gauges: [f64; GAUGES.len()],
}

pub(super) struct Meters {
    metrics: PrometheusHandle,
    earlier: VecDeque<Reading>,
    latest: Reading,
}

impl Reading {
    /// Takes Prometheus's text. No label of the metrics that are read here holds a client's text.
    fn parse(text: &str) -> Reading {
        let mut reading = Reading { at: Some(Instant::now()), ..Reading::default() };
        for (series, value) in text.lines().filter_map(|line| line.rsplit_once(' ')) {
            let ((name, labels), Ok(value)) = (series.split_once('{').unwrap_or((series, "")), value.parse::<f64>())
            else {
                continue;
            };
            let label = |key: &str| Some(labels.split_once(key)?.1.strip_prefix("=\"")?.split_once('"')?.0);
            let bucket = || label("le").and_then(|bound| bound.parse().ok()).map(|bound| (bound, value));
            match name {
                "sakia_produced_bytes_total" => reading.produced_bytes += value,
                "sakia_fetched_bytes_total" => reading.fetched_bytes += value,
                "sakia_requests_total" => reading.requests += value,
                "sakia_ack_seconds_bucket" => reading.ack.extend(bucket()),
                "sakia_store_requests_total" => {
                    *reading.store_requests.entry(label("operation").unwrap_or_default().into()).or_default() += value;
                    if matches!(label("outcome"), Some("transient" | "refused")) {
                        reading.store_failures += value;
                    }
                }
                "sakia_store_request_duration_seconds_bucket" => match label("operation") {
                    Some("create") => reading.put.extend(bucket()),
                    Some("get") => reading.get.extend(bucket()),
                    _ => {}
                },
                _ => GAUGES.iter().zip(&mut reading.gauges).filter(|it| *it.0 == name).for_each(|it| *it.1 = value),
            }
        }
        reading
    }
}

/// Of the samples between two readings, interpolated within a bucket as Prometheus does.
fn latency(before: &Buckets, after: &Buckets) -> Option<Latency> {
    let since = |(at, (bound, count)): (usize, &(f64, f64))| (*bound, count - before.get(at).map_or(0.0, |it| it.1));
    let buckets: Buckets = after.iter().enumerate().map(since).collect();
    let count = buckets.last().map(|(_, count)| *count).filter(|count| *count > 0.0)?;
    let quantile_ms = |share: f64| {
        let rank = share * count;
        let mut below = (0.0, 0.0);
        for &(bound, within) in buckets.iter().filter(|(bound, _)| bound.is_finite()) {
            if within >= rank {
                return 1000.0 * (below.0 + (bound - below.0) * (rank - below.1) / (within - below.1));
            }
            below = (bound, within);
        }
        1000.0 * below.0
    };
    Some(Latency { count: count as u64, p50_ms: rounded(quantile_ms(0.5)), p99_ms: rounded(quantile_ms(0.99)) })
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

impl Meters {
    /// What the start cost is left out of every rate.
    pub fn new(metrics: PrometheusHandle) -> Meters {
        Meters { latest: Reading::parse(&metrics.render()), earlier: VecDeque::new(), metrics }
    }

    pub fn read(&mut self) {
        self.earlier.push_front(std::mem::replace(&mut self.latest, Reading::parse(&self.metrics.render())));
        self.earlier.truncate(COST_WINDOW);
    }

    /// The reading that began a window, or the first one.
    fn before(&self, window: usize) -> &Reading {
        self.earlier.iter().take(window).next_back().unwrap_or(&self.latest)
    }

    fn rate(&self, window: usize, value: impl Fn(&Reading) -> f64) -> f64 {
        let before = self.before(window);
        let seconds = self.latest.at.zip(before.at).map_or(0.0, |(now, then)| (now - then).as_secs_f64());
        if seconds > 0.0 { (value(&self.latest) - value(before)) / seconds } else { 0.0 }
    }

    pub fn gauge(&self, name: &str) -> u64 {
        GAUGES.iter().zip(self.latest.gauges).find(|(known, _)| **known == name).map_or(0, |(_, value)| value as u64)
    }

    pub fn traffic(&self, time_ms: i64) -> Traffic {
        Traffic {
            time_ms,
            produced_bytes_per_s: self.rate(1, |reading| reading.produced_bytes).round(),
            fetched_bytes_per_s: self.rate(1, |reading| reading.fetched_bytes).round(),
            requests_per_s: rounded(self.rate(1, |reading| reading.requests)),
            connections: self.gauge("sakia_connections"),
            ack: latency(&self.before(1).ack, &self.latest.ack),
        }
    }

    pub fn store_health(&self, trouble: Option<String>) -> StoreHealth {
        let before = self.before(STORE_WINDOW);
        let latest = &self.latest;
        let requests = |reading: &Reading| reading.store_requests.values().sum::<f64>();
        StoreHealth {
            requests: (requests(latest) - requests(before)) as u64,
            failures: (latest.store_failures - before.store_failures) as u64,
            put: latency(&before.put, &latest.put),
            get: latency(&before.get, &latest.get),
            trouble,
        }
    }

    pub fn store_use(&self) -> StoreUse {
        let rate = |operation| self.rate(COST_WINDOW, |it| it.store_requests.get(operation).copied().unwrap_or(0.0));
        let [puts, gets, lists, deletes] = ["create", "get", "list", "delete"].map(rate);
        StoreUse {
            puts_per_s: rounded(puts),
            gets_per_s: rounded(gets),
            lists_per_s: rounded(lists),
            deletes_per_s: rounded(deletes),
            usd_per_month: rounded(((puts + lists) * USD_PER_PUT_OR_LIST + gets * USD_PER_GET) * SECONDS_PER_MONTH),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acks(counts: [u32; 3]) -> Buckets {
        let lines = ["0.1", "0.5", "+Inf"].into_iter().zip(counts);
        let text: String =
            lines.map(|(bound, n)| format!("sakia_ack_seconds_bucket{{le=\"{bound}\"}} {n}\n")).collect();
        Reading::parse(&text).ack
    }

    #[test]
    fn latency_is_that_of_the_samples_between_two_readings() {
        let before = acks([1000, 1000, 1000]);
        assert_eq!(latency(&before, &before), None);
        let slower = latency(&before, &acks([1000, 1100, 1100]));
        assert_eq!(slower, Some(Latency { count: 100, p50_ms: 300.0, p99_ms: 496.0 }));
        let beyond = latency(&Buckets::new(), &acks([0, 0, 4]));
        assert_eq!(beyond, Some(Latency { count: 4, p50_ms: 500.0, p99_ms: 500.0 }));
    }
}
