//! Probes and metrics. Nothing here changes state.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::telemetry::Status;

const BIND_RETRY: Duration = Duration::from_secs(2);

/// A port in use is no reason to stop relaying: a standby on the same host will meet one.
pub async fn serve(address: SocketAddr, status: Arc<Status>) {
    let mut has_warned = false;
    let listener = loop {
        match TcpListener::bind(address).await {
            Ok(listener) => break listener,
            Err(error) if !std::mem::replace(&mut has_warned, true) => tracing::warn!(
                "cannot serve probes and metrics on {address} yet: {error}. Fix: free the port, or change http.listen"
            ),
            Err(_) => {}
        }
        tokio::time::sleep(BIND_RETRY).await;
    };
    let routes = Router::new()
        // It is answered by the relay's own thread, so an answer shows that this is not stuck.
        .route("/live", get(async || "live\n"))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(status);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::warn!("stopped serving probes and metrics: {error}");
    }
}

async fn ready(State(status): State<Arc<Status>>) -> impl IntoResponse {
    let (state, is_ready) = status.readiness();
    let code = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{}\n", state.name()))
}

async fn metrics(State(status): State<Arc<Status>>) -> impl IntoResponse {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], status.metrics())
}
