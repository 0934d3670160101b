//! Probes and metrics. Nothing here changes state.

mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;

use crate::monitor::Monitor;

type Shared = State<Arc<Monitor>>;

pub async fn serve(address: SocketAddr, monitor: Arc<Monitor>) {
    let routes = Router::new()
        .route("/live", get(live))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(monitor);
    server::serve(address, routes).await;
}

async fn live(State(monitor): Shared) -> impl IntoResponse {
    let is_live = monitor.status.facts().is_live(Instant::now());
    verdict(is_live, if is_live { "live" } else { "stuck" })
}

async fn ready(State(monitor): Shared) -> impl IntoResponse {
    let facts = monitor.status.facts();
    verdict(facts.is_ready(Instant::now()), facts.state.name())
}

fn verdict(passes: bool, word: &str) -> (StatusCode, String) {
    (if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{word}\n"))
}

async fn metrics(State(monitor): Shared) -> impl IntoResponse {
    let text = monitor.status.metrics(&monitor.config);
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
}
