//! Probes, metrics and the status page. Nothing here changes state.

mod page;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;

use self::page::Shared;
use crate::monitor::Monitor;
use crate::telemetry::metrics_text;

/// Lets the page load only its own files and data. Trusted Types make the browser refuse to parse
/// any string as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub async fn serve(address: SocketAddr, monitor: Arc<Monitor>) {
    let routes = page::routes()
        .route("/live", get(live))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .layer(map_response(add_security_headers))
        .with_state(monitor);
    server::serve(address, routes).await;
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
    let is_live = monitor.status.facts().is_live(Instant::now());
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
    let text = metrics_text(&monitor.status, &monitor.config, monitor.consumer_lags());
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
}
