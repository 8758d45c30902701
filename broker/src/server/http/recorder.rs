//! Records the process's metrics: all of them for `/metrics`, and a few for health as well.

use std::time::Duration;

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use metrics_util::layers::FanoutBuilder;
use sakia_wal::Host;

use crate::server::health::{SECONDS_BUCKETS, Totals};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Starts recording, once in a process. A metric made before this call is never exported.
///
/// A histogram named `*_seconds` gets buckets from 0.5 ms to 30 s, and any other the powers of 4 up to 64 Mi.
pub fn record_metrics(host: &dyn Host) -> anyhow::Result<(PrometheusHandle, Totals)> {
    let counts: Vec<f64> = (0..=13).map(|power| 4f64.powi(power)).collect();
    let exporter = PrometheusBuilder::new()
        .set_buckets(&counts)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), &SECONDS_BUCKETS)?
        .build_recorder();
    let handle = exporter.handle();
    let totals = Totals::default();
    let both = FanoutBuilder::default().add_recorder(exporter).add_recorder(totals.clone()).build();
    metrics::set_global_recorder(both).map_err(|error| anyhow::anyhow!("{error}"))?;
    metrics::gauge!("sakia_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    metrics::gauge!("sakia_store_billed").set(0);

    // Samples pile up until they are folded into buckets, whether or not anyone scrapes.
    let upkeep = handle.clone();
    host.spawn(Box::pin(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkeep.run_upkeep();
        }
    }));
    Ok((handle, totals))
}

/// Renders what `record` sets, and keeps none of it. This is for series whose labels are names that can go away.
pub fn render_afresh(record: impl FnOnce()) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, record);
    recorder.handle().render()
}
