//! The HTTP ports of an export that follows: its metrics, and its catalog.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::routing::get;
use clap::Args;
use metrics::{counter, gauge};
use sakia_broker::server::http::{self, METRICS_TYPE};
use sakia_client::Address;
use sakia_lake::{Answer, Status};
use sakia_wal::Host;

use crate::bind::bind;
use crate::host::ThisHost;
use crate::secrets;

#[derive(Debug, Args)]
#[command(next_help_heading = "With --follow")]
pub(super) struct Ports {
    /// Serve the tables as a read-only Iceberg REST catalog, in the namespace `kafka`
    #[arg(long, value_name = "HOST:PORT", requires = "follow")]
    pub catalog_listen: Option<Address>,

    /// A file with the token that the catalog requires [default: SAKIA_CATALOG_TOKEN]
    #[arg(long, value_name = "FILE", requires = "catalog_listen")]
    catalog_token_file: Option<PathBuf>,

    /// Serve /healthz, and /metrics behind the token of --http-token-file or SAKIA_HTTP_TOKEN if there is one
    #[arg(long, value_name = "HOST:PORT", requires = "follow")]
    metrics_listen: Option<Address>,
}

/// What the ports show.
pub(super) struct Shown {
    pub status: Arc<Status>,
    interval: Duration,
    /// When the last round was completed, or else the run began.
    round_ms: AtomicI64,
}

impl Ports {
    /// Serves in the background until the process ends.
    pub(super) async fn open(&self, shown: &Arc<Shown>, http_token_file: Option<&Path>) -> anyhow::Result<()> {
        let host: Arc<dyn Host> = Arc::new(ThisHost);
        if let Some(address) = &self.catalog_listen {
            let token =
                secrets::token("--catalog-token-file", self.catalog_token_file.as_deref(), "SAKIA_CATALOG_TOKEN")?;
            let token =
                token.context("the catalog needs a token; give --catalog-token-file, or SAKIA_CATALOG_TOKEN")?;
            let status = Arc::clone(&shown.status);
            let answer = move |request: Request| {
                let uri = request.uri();
                let Answer { status, body } = match token.admits(request.headers()) {
                    true => status.catalog(request.method().as_str(), uri.path(), uri.query().unwrap_or_default()),
                    false => Answer::unauthorized(),
                };
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                async move { (status, [(header::CONTENT_TYPE, "application/json")], body) }
            };
            let port = bind("--catalog-listen", address, None).await?;
            tracing::info!(address = %port.bound, "the catalog listens");
            http::serve(&host, port.socket, Router::new().fallback(answer));
        }
        if let Some(address) = &self.metrics_listen {
            let token = secrets::http_token(http_token_file)?;
            let port = bind("--metrics-listen", address, None).await?;
            tracing::info!(address = %port.bound, "the metrics listen");
            let names_topics = token.is_some() || port.bound.ip().to_canonical().is_loopback();
            let shown = Arc::clone(shown);
            let scrape = move || async move { (METRICS_TYPE, http::render_afresh(|| shown.record(names_topics))) };
            http::serve(&host, port.socket, http::guarded(Router::new().route("/metrics", get(scrape)), token));
        }
        Ok(())
    }
}

impl Shown {
    pub(super) fn new(interval: Duration) -> Shown {
        Shown { status: Arc::default(), interval, round_ms: ThisHost.now_ms().into() }
    }

    pub(super) fn complete_round(&self) {
        self.round_ms.store(ThisHost.now_ms(), Ordering::Relaxed);
    }

    /// Without names, each series is the sum or the worst of all topics.
    fn record(&self, names_topics: bool) {
        gauge!("sakia_export_interval_seconds").set(self.interval);
        gauge!("sakia_export_round_timestamp_seconds").set(self.round_ms.load(Ordering::Relaxed) as f64 / 1000.0);
        let mut worst = BTreeMap::new();
        for report in self.status.reports() {
            let name = if names_topics { report.name.to_string() } else { String::new() };
            let used = worst.entry(name.clone()).or_insert(0.0);
            *used = report.retention_used.max(*used);
            let labels = [("topic", name)];
            let missed: i64 = report.missed.iter().map(|it| it.end_offset - it.first_offset).sum();
            let invalid = report.added.invalid_keys + report.added.invalid_values;
            gauge!("sakia_export_retention_used_ratio", &labels).set(*used);
            gauge!("sakia_export_lag_offsets", &labels).increment(report.lag_offsets as f64);
            gauge!("sakia_export_missed_offsets", &labels).increment(missed as f64);
            counter!("sakia_export_records_total", &labels).increment(report.added.records);
            counter!("sakia_export_invalid_total", &labels).increment(invalid);
        }
    }
}
