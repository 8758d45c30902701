//! The HTTP port: `/healthz` and `/readyz`, and behind an optional token `/metrics` and the status page.

mod bounded;
mod names;
mod page;
mod recorder;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::{Next, from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;
use sakia_fleet::export::Listener;
use sakia_fleet::names::without_cause;
use sakia_wal::Host;
use tokio::net::TcpListener;

use self::bounded::Bounded;
pub use self::recorder::{record_metrics, render_afresh};
pub use self::token::Token;

pub const METRICS_TYPE: [(HeaderName, &str); 1] = [(header::CONTENT_TYPE, "text/plain; version=0.0.4")];

pub struct HttpConfig {
    pub metrics: PrometheusHandle,
    /// Gives more Prometheus text, on what the process uses of its machine.
    pub process_metrics: fn() -> String,
    /// Sets the gauges whose labels are names that can go away.
    pub named_metrics: Arc<dyn Fn() + Send + Sync>,
    /// Where the status page hears the fleet.
    pub bus: Listener,
    pub token: Option<Token>,
    /// Kafka clients must log in, and this port is beyond loopback. Only the token then shows a name or an error's text.
    pub is_exposed: bool,
}

impl HttpConfig {
    pub fn withholds_names(&self) -> bool {
        self.is_exposed && self.token.is_none()
    }

    /// Gives `/metrics` with no names, and without the gauges that take a walk through every group.
    pub fn shareable_metrics(&self) -> Box<dyn Fn() -> String + Send + Sync> {
        let metrics = self.metrics.clone();
        let process_metrics = self.process_metrics;
        Box::new(move || names::totals(&(metrics.render() + &process_metrics())))
    }
}

/// Serves in the background until the process ends. `ready` gives the reason why clients should stay away, if any.
pub fn start(
    host: &Arc<dyn Host>,
    socket: TcpListener,
    config: HttpConfig,
    ready: impl Fn() -> Result<(), String> + Send + Sync + 'static,
) {
    let withholds_names = config.withholds_names();
    let HttpConfig { metrics, process_metrics, named_metrics, bus, token, is_exposed } = config;
    let ready = Arc::new(ready);
    let probe_token = token.clone();
    let readiness = move |headers: HeaderMap| async move {
        let tells_cause = !is_exposed || probe_token.is_some_and(|token| token.admits(&headers));
        match ready() {
            Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
            Err(reason) => {
                let reason = if tells_cause { &reason } else { without_cause(&reason) };
                (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n"))
            }
        }
    };
    let scrape = move || async move {
        let text = metrics.render() + &render_afresh(&*named_metrics) + &process_metrics();
        (METRICS_TYPE, if withholds_names { names::totals(&text) } else { text })
    };
    let router = guarded(page::routes(bus, withholds_names).route("/metrics", get(scrape)), token)
        .route("/readyz", get(readiness))
        .fallback(async || (StatusCode::NOT_FOUND, "not found; try /, /healthz, /readyz or /metrics\n"));
    serve(host, socket, router);
}

/// Puts the routes behind the token, if there is one, and adds `/healthz`, which needs none.
pub fn guarded(routes: Router, token: Option<Token>) -> Router {
    let guard = move |request: Request, next: Next| {
        let is_admitted = token.as_ref().is_none_or(|token| token.admits(request.headers()));
        async move { if is_admitted { next.run(request).await } else { refusal() } }
    };
    routes.route_layer(from_fn(guard)).route("/healthz", get(async || "ok\n"))
}

/// Serves any routes in the background, within the limits on connections.
pub fn serve(host: &Arc<dyn Host>, socket: TcpListener, router: Router) {
    let router = router.layer(map_response(async |response: Response| ([(header::CONNECTION, "close")], response)));
    let server = axum::serve(Bounded::new(Arc::clone(host), socket), router);
    host.spawn(Box::pin(async { _ = server.await }));
}

fn refusal() -> Response {
    let how = "give the token as a bearer token, or as the password of any user\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"Sakia\"")], how).into_response()
}
