//! Probes, metrics and the status page. Nothing here changes state.

mod page;
mod relays;
mod server;
mod token;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;

use self::page::Shared;
use crate::model::Fault;
use crate::monitor::Monitor;
use crate::supervisor::Roster;
use crate::telemetry::{Metrics, Thread};

/// Lets the page load only its own files and data. Trusted Types make the browser refuse to parse
/// any string as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// Serves one relay, on a thread of its own.
pub fn serve_relay(address: SocketAddr, monitor: Arc<Monitor>) -> Result<Thread, Fault> {
    serve(address, relay_routes(monitor))
}

/// Serves all of a supervisor's relays, on a thread of its own.
pub fn serve_relays(address: SocketAddr, roster: Arc<Roster>) -> Result<Thread, Fault> {
    serve(address, relays::routes(roster))
}

fn serve(address: SocketAddr, routes: Router) -> Result<Thread, Fault> {
    let routes = routes.layer(map_response(add_security_headers));
    Thread::until_dropped("http", async move || server::serve(address, routes).await)
}

fn relay_routes(monitor: Arc<Monitor>) -> Router {
    page::routes()
        .route_layer(from_fn_with_state(monitor.clone(), token::require))
        .route("/live", get(live))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(monitor)
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn live(State(monitor): Shared) -> impl IntoResponse {
    live_response(monitor.status.facts().is_live(Instant::now()))
}

fn live_response(is_live: bool) -> impl IntoResponse {
    probe_response(is_live, if is_live { "live" } else { "stuck" })
}

async fn ready(State(monitor): Shared) -> impl IntoResponse {
    let facts = monitor.status.facts();
    probe_response(facts.is_ready(Instant::now()), facts.state.name())
}

fn probe_response(passes: bool, body: &str) -> (StatusCode, String) {
    (if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{body}\n"))
}

async fn metrics(State(monitor): Shared) -> impl IntoResponse {
    let mut metrics = Metrics::new(false);
    metrics.add_relay(&monitor.status, &monitor.config, monitor.consumer_lags());
    metrics_response(metrics)
}

fn metrics_response(metrics: Metrics) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], metrics.into_text())
}
