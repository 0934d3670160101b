//! The page's data that comes from the servers: consumer groups, dead letters and traces.

use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::text::sanitize;
use super::{Shared, respond};
use crate::dead_letters::Summary;
use crate::inspect::consumer_groups::GroupLag;
use crate::inspect::trace::{Trace, TraceTarget};
use crate::model::Fault;
use crate::monitor::queries::{LetterPage, Letters, PAGE_LETTERS};

const MAX_ID_BYTES: usize = 1024;
const MAX_GROUPS_TRACED: usize = 50;

pub async fn groups(State(monitor): Shared) -> Response {
    rows(
        &*monitor.groups.ask().await,
        |it: &GroupLag| json!({"group": sanitize(&it.group), "state": it.state, "topic": it.topic, "lag": it.lag}),
    )
}

pub async fn letters(State(monitor): Shared) -> Response {
    answer(
        &*monitor.letters.ask().await,
        |Letters { open, held, held_keys, causes: (causes, all_causes), oldest }| {
            let causes = causes.iter().map(|it| {
                json!({
                    // A JavaScript number would round it.
                    "id": it.id.to_string(),
                    "kind": sanitize(&it.kind),
                    "reason": sanitize(&it.reason),
                    "topic": sanitize(&it.topic),
                    "failed": it.failed,
                    "held": it.held,
                })
            });
            json!({
                "open": open,
                "held": held,
                "held_keys": held_keys,
                "causes": causes.collect::<Value>(),
                "all_causes": all_causes,
                "page_size": PAGE_LETTERS,
                "rows": oldest.iter().map(letter_json).collect::<Value>(),
            })
        },
    )
}

pub async fn letter_page(
    State(monitor): Shared,
    Path((cause, number)): Path<(i64, u32)>,
) -> Response {
    match monitor.letter_pages.ask(LetterPage { cause, number }).await {
        Some(letters) => rows(&letters, letter_json),
        None => busy("another page of letters is being read"),
    }
}

fn letter_json(letter: &Summary) -> Value {
    json!({
        "id": sanitize(&letter.id),
        "topic": sanitize(&letter.topic),
        "kind": sanitize(&letter.kind),
        "reason": sanitize(&letter.reason),
        "held_by": letter.held_by.as_deref().map(sanitize),
        "committed_at": letter.committed_at,
    })
}

fn busy(cause: &str) -> Response {
    respond(
        StatusCode::TOO_MANY_REQUESTS,
        &json!({"problem": format!("{cause}; try again in a moment")}),
    )
}

pub async fn trace(State(monitor): Shared, RawQuery(query): RawQuery) -> Response {
    let Some(target) = query.as_deref().and_then(target) else {
        let usage = format!("give an id or a correlation id, of 1 to {MAX_ID_BYTES} bytes");
        return respond(StatusCode::BAD_REQUEST, &json!({"problem": usage}));
    };
    match monitor.traces.ask(target).await {
        Some(traces) => rows(&traces, trace_json),
        None => busy("another trace is running"),
    }
}

fn target(query: &str) -> Option<TraceTarget> {
    let (name, value) = query.split_once('=')?;
    let id = percent_decode_str(value).decode_utf8().ok()?.into_owned();
    match name {
        _ if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains('\0') => None,
        "id" => Some(TraceTarget::Id(id)),
        "correlation" => Some(TraceTarget::Correlation(id)),
        _ => None,
    }
}

fn trace_json(trace: &Trace) -> Value {
    let groups = trace.consumer_groups.iter().take(MAX_GROUPS_TRACED);
    let groups = groups.map(|it| json!({"group": sanitize(&it.group), "passed": it.passed}));
    let unseen = trace
        .unseen
        .iter()
        .map(|it| json!({"part": it.part.title(), "reason": sanitize(&it.reason)}));
    json!({
        "id": trace.id.as_deref().map(sanitize),
        "state": trace.state,
        "detail": sanitize(&trace.detail),
        "type": trace.event_type.as_deref().map(sanitize),
        "created_at": trace.created_at,
        "may_lack_events": trace.may_lack_events,
        "groups": groups.collect::<Value>(),
        "unseen": unseen.collect::<Value>(),
    })
}

fn rows<T>(found: &Result<Vec<T>, Fault>, row: impl Fn(&T) -> Value) -> Response {
    answer(found, |found| json!({"rows": found.iter().map(row).collect::<Value>()}))
}

/// An outage is a result to show, so its status is 200 too.
fn answer<T>(found: &Result<T, Fault>, body: impl FnOnce(&T) -> Value) -> Response {
    let problem = |fault: &Fault| json!({"problem": sanitize(&fault.to_string())});
    respond(StatusCode::OK, &found.as_ref().map_or_else(problem, body))
}
