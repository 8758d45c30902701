//! Latencies, kept to three significant digits however many there are.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

#[derive(Debug, Clone)]
pub struct Latencies(Histogram<u64>);

/// In milliseconds.
#[derive(Debug, Clone, Serialize)]
pub struct Percentiles {
    pub samples: u64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    /// Points for a plot: the nines of a percentile (1 for p90, 2 for p99), and its latency.
    #[serde(skip)]
    pub curve: Vec<(f64, f64)>,
}

impl Default for Latencies {
    #[expect(clippy::expect_used, reason = "only a precision above 5 digits is refused")]
    fn default() -> Self {
        Latencies(Histogram::new(3).expect("3 digits are allowed"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.record_many(latency.as_nanos() as u64, 1);
    }

    pub fn record_many(&mut self, latency_ns: u64, count: u64) {
        // It grows to fit any value that a count of microseconds can have.
        let _ = self.0.record_n(latency_ns / 1000, count);
    }

    pub fn merge(&mut self, other: &Latencies) {
        let _ = self.0.add(&other.0);
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1000.0;
        let nines = (0..=80).map(|step| f64::from(step) / 20.0);
        (!self.0.is_empty()).then(|| Percentiles {
            samples: self.0.len(),
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
            curve: nines.map(|nines| (nines, at(1.0 - 10f64.powf(-nines)))).collect(),
        })
    }
}
