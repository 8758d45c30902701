//! The HTTP port: `/healthz` and `/readyz`, and behind an optional token `/metrics` and the status page.

mod bounded;
mod page;
mod recorder;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;
use sakia_fleet::export::Listener;
use sakia_wal::Host;
use tokio::net::TcpListener;

use self::bounded::Bounded;
pub use self::recorder::record_metrics;
pub use self::token::Token;

pub struct HttpConfig {
    pub metrics: PrometheusHandle,
    /// Gives more Prometheus text, on what the process uses of its machine.
    pub process_metrics: fn() -> String,
    /// Where the status page hears the fleet.
    pub bus: Listener,
    pub token: Option<Token>,
}

/// Serves in the background until the process ends. `ready` gives the reason why clients should stay away, if any.
pub fn start(
    host: &Arc<dyn Host>,
    socket: TcpListener,
    HttpConfig { metrics, process_metrics, bus, token }: HttpConfig,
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
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render() + &process_metrics())
    };
    let guard = move |request: Request, next: Next| {
        let is_admitted = token.as_ref().is_none_or(|token| token.admits(request.headers()));
        async move { if is_admitted { next.run(request).await } else { refusal() } }
    };
    // The guard covers the routes before it.
    let router = (page::routes(bus).route("/metrics", get(scrape)).route_layer(from_fn(guard)))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .fallback(async || (StatusCode::NOT_FOUND, "not found; try /, /healthz, /readyz or /metrics\n"))
        .layer(map_response(async |response: Response| ([(header::CONNECTION, "close")], response)));
    let server = axum::serve(Bounded::new(Arc::clone(host), socket), router);
    host.spawn(Box::pin(async { _ = server.await }));
}

fn refusal() -> Response {
    let how = "give the token as a bearer token, or as the password of any user\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"Sakia\"")], how).into_response()
}
