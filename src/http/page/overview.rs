//! The page's data that the process has in memory.

use std::time::Instant;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::condition::Condition;
use super::text::{reason, sanitize, sanitize_fix};
use super::{Shared, respond};
use crate::inspect::status::{STOPPED_EFFECT, STOPPED_FIX};
use crate::inspect::time_text;
use crate::monitor::history::{STEP, Sample};
use crate::postgres::presence::place;
use crate::telemetry::{State as RelayState, StatusData};

const MAX_SNAPSHOTS: usize = 50;

pub async fn overview(State(monitor): Shared) -> Response {
    let (facts, recent, now) = (monitor.status.facts(), monitor.history.recent(), Instant::now());
    let config = &monitor.config;
    let rates = recent.topic_rates.iter().copied().chain(std::iter::repeat(0.0));
    let mut topics: Vec<_> = facts.topics().zip(rates).collect();
    topics.retain(|((_, volume), _)| volume.events > 0);
    topics.sort_by_key(|((name, _), _)| *name);
    let topics = topics.into_iter().map(|((name, volume), rate)| {
        json!({"name": name, "events": volume.events, "bytes": volume.bytes, "rate": rate})
    });
    let series = |pick: fn(&Sample) -> Option<f64>| -> Value {
        let rounded = |value: f64| (value * 10_000.0).round() / 10_000.0;
        recent.samples.iter().map(|sample| pick(sample).map(rounded)).collect()
    };
    let mut snapshots = Vec::from_iter(&facts.snapshots);
    snapshots.sort_by_key(|it| it.rows == 0);
    let is_pending = |table: &String| facts.snapshots.iter().any(|it| it.table == *table);
    let ended = facts.ended_snapshots.iter().filter(|it| !is_pending(&it.table));
    let condition = Condition::of(&monitor, &facts, &recent, now);
    let overview = json!({
        "relay": config.name,
        "version": env!("CARGO_PKG_VERSION"),
        "delivery": config.delivery,
        "state": facts.state.name(),
        "state_seconds": (now - facts.entered_at).as_secs(),
        "reason": facts.reason.as_ref().map(reason),
        "tone": condition.tone,
        "effect": condition.effect,
        "notices": condition.notices.iter().map(reason).collect::<Value>(),
        "when_stopped": {"effect": STOPPED_EFFECT, "fix": STOPPED_FIX},
        "process": place(whoami::hostname().ok().as_deref(), Some(std::process::id())),
        "term": facts.term,
        "oldest": oldest(&facts, now),
        "oldest_unconfirmed_seconds": facts.flow.oldest_unconfirmed(now).as_secs_f64(),
        "wal": facts.slot.map(|slot| {
            json!({"retained_bytes": slot.retained_bytes, "safe_bytes": slot.safe_bytes})
        }),
        "buffer": {"bytes": facts.buffer.bytes, "limit_bytes": facts.buffer.limit_bytes},
        "dead_letters": {"open": facts.dead_letters, "limit": config.bad_events.max_open},
        "topics": topics.collect::<Value>(),
        "snapshots": snapshots.into_iter().take(MAX_SNAPSHOTS).map(|it| {
            let rate = recent.snapshot_rates.get(&it.table).filter(|_| facts.state == RelayState::Snapshotting);
            json!({"table": sanitize(&it.table), "rows": it.rows, "estimated_rows": it.estimated_rows, "rate": rate})
        }).collect::<Value>(),
        "pending_snapshots": facts.snapshots.len(),
        "ended_snapshots": ended.map(|it| {
            json!({"table": sanitize(&it.table), "rows": it.rows, "ended_at": time_text(it.time_ms)})
        }).collect::<Value>(),
        "suspended_tables": facts.suspended_tables.iter().map(|it| {
            json!({"table": sanitize(&it.table), "reason": sanitize(&it.reason), "fix": sanitize_fix(&it.fix)})
        }).collect::<Value>(),
        "history": {
            "step_seconds": STEP.as_secs(),
            "rate": series(|sample| Some(sample.events_per_second)),
            "p50": series(|sample| sample.p50_seconds),
            "p99": series(|sample| sample.p99_seconds),
            "lag": series(|sample| sample.lag_bytes.map(|bytes| bytes as f64)),
        },
    });
    respond(StatusCode::OK, &overview)
}

/// The age of the oldest event that Kafka lacks, as far as this process can know it. It learns of an
/// event only by reading it, so it knows little while it does not read the stream.
fn oldest(facts: &StatusData, now: Instant) -> Value {
    let (age, stall) = (facts.flow.oldest_unconfirmed(now), facts.flow.stalled_for(now));
    let is_reading = matches!(facts.state, RelayState::Streaming | RelayState::Snapshotting);
    let known = match facts.state {
        RelayState::Standby => "by-leader",
        _ if facts.is_stream_held && is_reading => "after-snapshot",
        _ if is_reading && stall.is_zero() => "exactly",
        _ if !age.is_zero() && !facts.is_stream_held => "at-least",
        _ => "unread",
    };
    let seconds = ["exactly", "at-least"].contains(&known).then_some(age.as_secs_f64());
    json!({"known": known, "seconds": seconds, "stalled_seconds": stall.as_secs_f64()})
}
