//! The HTTP port: `/healthz` and `/readyz`, and behind an optional token `/metrics` and the status page.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::token::Token;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const SECONDS_BUCKETS: [f64; 15] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const CONNECTIONS_MAX: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts recording. A metric made before this call is never exported.
///
/// A histogram named `*_seconds` gets buckets from 0.5 ms to 30 s, and any other the powers of 4 up to 64 Mi.
pub fn record_metrics() -> anyhow::Result<PrometheusHandle> {
    let counts: Vec<f64> = (0..=13).map(|power| 4f64.powi(power)).collect();
    let metrics = PrometheusBuilder::new()
        .set_buckets(&counts)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), &SECONDS_BUCKETS)?
        .install_recorder()?;
    metrics::gauge!("sakia_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    // Samples pile up until they are folded into buckets, whether or not anyone scrapes.
    let upkept = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkept.run_upkeep();
        }
    });
    Ok(metrics)
}

/// Serves in the background until the process ends. `ready` gives the reason why clients should stay away, if any.
pub fn start(
    socket: TcpListener,
    metrics: PrometheusHandle,
    page: Router,
    token: Option<Token>,
    ready: impl Fn() -> Result<(), String> + Send + Sync + 'static,
) {
    let ready = Arc::new(ready);
    let readiness = move || async move {
        match ready() {
            Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
        }
    };
    let scrape = move || async move {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render() + &crate::process::metrics())
    };
    let guard = move |request: Request, next: Next| {
        let is_admitted = token.as_ref().is_none_or(|token| token.admits(request.headers()));
        async move { if is_admitted { next.run(request).await } else { refusal() } }
    };
    // The guard covers the routes before it.
    let router = (page.route("/metrics", get(scrape)).route_layer(from_fn(guard)))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .fallback(async || (StatusCode::NOT_FOUND, "not found; try /, /healthz, /readyz or /metrics\n"))
        .layer(map_response(async |response: Response| ([(header::CONNECTION, "close")], response)));
    tokio::spawn(axum::serve(Bounded { socket, connections: VecDeque::new() }, router).into_future());
}

fn refusal() -> Response {
    let how = "give the token as a bearer token, or as the password of any user\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"Sakia\"")], how).into_response()
}

/// Limits the number and the life of connections (R12), which axum does not. Each serves one request.
///
/// At the limit the oldest makes room, so that idle connections cannot keep a health probe waiting.
struct Bounded {
    socket: TcpListener,
    connections: VecDeque<JoinHandle<()>>,
}

impl axum::serve::Listener for Bounded {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (mut client, address) = axum::serve::Listener::accept(&mut self.socket).await;
        self.connections.retain(|connection| !connection.is_finished());
        if self.connections.len() >= CONNECTIONS_MAX
            && let Some(oldest) = self.connections.pop_front()
        {
            oldest.abort();
        }
        let (mut near, far) = duplex(16 * 1024);
        self.connections.push_back(tokio::spawn(async move {
            let _ = tokio::time::timeout(CONNECTION_TIMEOUT, copy_bidirectional(&mut client, &mut near)).await;
        }));
        (far, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
