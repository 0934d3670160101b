//! The routes of a process with several relays. Each relay's own routes are below `/relays/NAME/`.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};

use super::page::condition::Condition;
use super::page::text::reason;
use super::{live_response, metrics_response, page, probe_response, relay_routes, token};
use crate::monitor::Monitor;
use crate::supervisor::{Listing, Roster};
use crate::telemetry::Metrics;

type Shared = State<Arc<Roster>>;

pub fn routes(roster: Arc<Roster>) -> Router {
    page::files(include_str!("page/relays.html"))
        .route("/page/relays", get(list))
        .route("/live", get(async |State(it): Shared| live_response(it.is_live(Instant::now()))))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .route("/relays/{*path}", get(of_relay))
        .with_state(roster)
}

async fn ready(State(roster): Shared) -> impl IntoResponse {
    let is_ready = roster.is_ready(Instant::now());
    probe_response(is_ready, if is_ready { "ready" } else { "waiting" })
}

async fn metrics(State(roster): Shared) -> impl IntoResponse {
    let mut metrics = Metrics::new(true);
    for Listing { file, relay, problem } in roster.listings() {
        if let Some(monitor) = relay {
            metrics.add_relay(&monitor.status, &monitor.config, monitor.consumer_lags());
        }
        metrics.add_file(&file, problem.is_some());
    }
    metrics_response(metrics)
}

/// If any relay has a token, the list needs one of them, and leaves out the relays with another.
async fn list(State(roster): Shared, headers: HeaderMap) -> Response {
    let admits = |monitor: &Arc<Monitor>| token::admits(&monitor.config, &headers);
    let protected = Vec::from_iter(roster.relays().filter(|it| it.config.http_token.is_some()));
    if !protected.is_empty() && !protected.iter().any(admits) {
        return token::refusal();
    }
    let row = |Listing { file, relay, problem }| {
        let relay = relay.map(|monitor: Arc<Monitor>| {
            let facts = monitor.status.facts();
            let condition =
                Condition::of(&monitor, &facts, &monitor.history.recent(), Instant::now());
            json!({
                "name": monitor.config.name,
                "state": facts.state.name(),
                "reason": facts.reason.as_ref().map(reason),
                "tone": condition.tone,
                "notices": condition.notices.iter().map(reason).collect::<Value>(),
                "retained_bytes": facts.slot.map(|slot| slot.retained_bytes),
                "dead_letters": facts.term.map(|_| facts.dead_letters),
            })
        });
        json!({"file": file, "relay": relay, "problem": problem.as_ref().map(reason)})
    };
    let rows = Value::from_iter(
        roster.listings().into_iter().filter(|it| it.relay.as_ref().is_none_or(admits)).map(row),
    );
    page::respond(StatusCode::OK, &json!({"version": env!("CARGO_PKG_VERSION"), "rows": rows}))
}

async fn of_relay(State(roster): Shared, mut request: Request) -> Response {
    let target =
        request.uri().path_and_query().map(|it| it.as_str().to_owned()).unwrap_or_default();
    let found = roster.relays().find_map(|monitor| {
        let rest = target.strip_prefix("/relays/")?.strip_prefix(&monitor.config.name)?;
        Some((rest.parse().ok().filter(|_| rest.starts_with('/'))?, monitor))
    });
    let Some((rest, monitor)) = found else { return StatusCode::NOT_FOUND.into_response() };
    *request.uri_mut() = rest;
    // The inner routes would otherwise also get this route's parameter.
    request.extensions_mut().clear();
    TowerToHyperService::new(relay_routes(monitor)).call(request).await.into_response()
}
