//! Judges how well a relay is doing, from the faults that `status` and `doctor` report too.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::inspect::wal_cost;
use crate::model::{Fault, Side, counted, open_letters};
use crate::monitor::Monitor;
use crate::monitor::history::Recent;
use crate::telemetry::{State, StatusData};

/// A start that takes longer needs attention, and so does an event that is this late.
const PATIENCE: Duration = Duration::from_secs(10);
/// The last query of the consumer groups tells this long whether Kafka is up.
const KAFKA_NEWS_AGE: Duration = Duration::from_secs(20);
const MAX_TABLE_NOTICES: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tone {
    Good,
    Calm,
    Warn,
    Bad,
}

pub struct Condition {
    pub tone: Tone,
    /// What the state means for events.
    pub effect: String,
    /// What needs attention besides the state's own reason.
    pub notices: Vec<Fault>,
}

impl Condition {
    pub fn of(monitor: &Monitor, facts: &StatusData, recent: &Recent, now: Instant) -> Condition {
        let has_fix = facts.reason.as_ref().is_some_and(|it| it.fix.is_some());
        let tone = match facts.state {
            State::Blocked => Tone::Bad,
            State::Waiting | State::Paused => Tone::Warn,
            State::Starting if now - facts.entered_at > PATIENCE => Tone::Warn,
            State::Standby | State::Snapshotting if has_fix => Tone::Warn,
            State::Starting | State::Standby | State::Snapshotting => Tone::Calm,
            State::Streaming => Tone::Good,
        };
        let mut condition =
            Condition { tone, effect: facts.state.effect().into(), notices: Vec::new() };
        if matches!(facts.state, State::Streaming | State::Snapshotting) {
            condition.note_exceptions(facts, recent, now);
        } else if let Some(slot) = facts.slot.filter(|_| tone >= Tone::Warn) {
            let safe_bytes = slot.safe_bytes.map(u64::cast_signed);
            condition.effect +=
                &format!(" {}", wal_cost(slot.retained_bytes, safe_bytes, recent.lag_growth()));
        }
        let groups = monitor.groups.newer_than(KAFKA_NEWS_AGE);
        let outage =
            groups.as_deref().and_then(|it| it.as_ref().err()).filter(|it| it.side == Side::Kafka);
        // The relay itself finds out only once PostgreSQL is back.
        let waits_for_postgres = facts.reason.as_ref().is_some_and(|it| it.side == Side::Postgres);
        condition.notices.extend(outage.filter(|_| waits_for_postgres).cloned());
        condition
    }

    /// Notes the events that do not flow, though the relay publishes.
    fn note_exceptions(&mut self, facts: &StatusData, recent: &Recent, now: Instant) {
        if facts.flow.oldest_unconfirmed(now) > PATIENCE && !facts.is_stream_held {
            let behind = Fault::failed("the relay is behind")
                .why("Events reach Kafka late, and none is lost.");
            self.notices.push(
                behind
                    .fix("`postrider status` shows whether the backlog shrinks, and when it ends"),
            );
        }
        self.notices.extend(open_letters(facts.dead_letters));
        let gaps = facts.gaps.values().map(|gap| gap.as_fault());
        let stale_keys = facts.stale_keys.iter().map(|(table, it)| it.as_fault(table));
        self.notices.extend(gaps.chain(stale_keys).take(MAX_TABLE_NOTICES));
        let suspended = facts.suspended_tables.len() as u64;
        if facts.dead_letters > 0 && recent.has_only_letters() {
            (self.tone, self.effect) = (Tone::Bad, "Every new event becomes a dead letter.".into());
        } else if suspended > 0 {
            let verb = if suspended == 1 { "is" } else { "are" };
            self.effect = format!(
                "{} {verb} suspended. Everything else goes to Kafka.",
                counted(suspended, "table")
            );
        } else if !self.notices.is_empty() && facts.state == State::Streaming {
            self.effect = "Events go to Kafka, with these exceptions.".into();
        }
        if suspended > 0 || !self.notices.is_empty() {
            self.tone = self.tone.max(Tone::Warn);
        }
    }
}
