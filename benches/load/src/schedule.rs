//! When records are due. At a fixed rate that is decided beforehand, so a slow broker cannot slow the load down.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// A trial's times, in nanoseconds from its start, which all its producers and consumers share.
#[derive(Debug)]
pub struct Schedule {
    start: Instant,
    /// Records that are due before this are not measured.
    pub warm_ns: u64,
    pub end_ns: u64,
    /// Between two records of one producer; `None` is as fast as the brokers take them.
    pub interval_ns: Option<f64>,
    producers: u32,
    records_left: AtomicU64,
    is_at_limit: AtomicBool,
}

impl Schedule {
    pub fn start(warmup: Duration, duration: Duration, per_second: Option<f64>, producers: u32, records: u64) -> Self {
        Schedule {
            start: Instant::now(),
            warm_ns: warmup.as_nanos() as u64,
            end_ns: (warmup + duration).as_nanos() as u64,
            interval_ns: per_second.map(|records| 1e9 * f64::from(producers) / records),
            producers,
            records_left: records.into(),
            is_at_limit: false.into(),
        }
    }

    pub fn now_ns(&self) -> u64 {
        self.ns_at(Instant::now())
    }

    pub fn ns_at(&self, instant: Instant) -> u64 {
        instant.duration_since(self.start).as_nanos() as u64
    }

    pub fn instant(&self, ns: u64) -> Instant {
        self.start + Duration::from_nanos(ns)
    }

    /// The producers take turns, so that together they are as even as one.
    fn phase(&self, producer: u32) -> f64 {
        f64::from(producer) / f64::from(self.producers)
    }

    /// When a producer's record is due, at a fixed rate.
    pub fn due_ns(&self, producer: u32, record: u64) -> Option<u64> {
        self.interval_ns.map(|interval_ns| ((record as f64 + self.phase(producer)) * interval_ns) as u64)
    }

    /// How many of a producer's records are due before this time and the end, at a fixed rate.
    pub fn due_before(&self, producer: u32, ns: u64) -> Option<u64> {
        let ns = ns.min(self.end_ns) as f64;
        self.interval_ns.map(|interval_ns| (ns / interval_ns - self.phase(producer)).ceil() as u64)
    }

    /// Takes up to `wanted` records from the limit.
    pub fn take(&self, wanted: u64) -> u64 {
        let take = |left: u64| Some(left.saturating_sub(wanted));
        let left = self.records_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).unwrap_or(0);
        self.is_at_limit.fetch_or(left <= wanted, Ordering::Relaxed);
        left.min(wanted)
    }

    pub fn is_at_limit(&self) -> bool {
        self.is_at_limit.load(Ordering::Relaxed)
    }
}
