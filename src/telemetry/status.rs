//! Where the relay stands, for the log and for whoever asks.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::model::Fault;

/// An outage is logged again this often, or sooner if its reason changes.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const NEW_REASON_INTERVAL: Duration = Duration::from_secs(5);
const READY_WITHOUT_FLOW: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Snapshotting,
    Streaming,
    Standby,
    Waiting,
    Paused,
    Blocked,
}

impl State {
    pub(super) const ALL: [State; 7] = [
        State::Starting,
        State::Snapshotting,
        State::Streaming,
        State::Standby,
        State::Waiting,
        State::Paused,
        State::Blocked,
    ];

    pub fn name(self) -> &'static str {
        match self {
            State::Starting => "starting",
            State::Snapshotting => "snapshotting",
            State::Streaming => "streaming",
            State::Standby => "standby",
            State::Waiting => "waiting",
            State::Paused => "paused",
            State::Blocked => "blocked",
        }
    }

    fn is_healthy(self) -> bool {
        matches!(self, State::Snapshotting | State::Streaming | State::Standby)
    }
}

pub(super) struct Facts {
    pub state: State,
    logged: (Option<String>, Instant),
    unhealthy_since: Option<Instant>,
    pub unconfirmed_since: Option<Instant>,
    pub dead_letters: u64,
    pub partition_changes: u64,
}

pub struct Status(Mutex<Facts>);

impl Default for Status {
    fn default() -> Self {
        Status(Mutex::new(Facts {
            state: State::Starting,
            logged: (None, Instant::now()),
            unhealthy_since: Some(Instant::now()),
            unconfirmed_since: None,
            dead_letters: 0,
            partition_changes: 0,
        }))
    }
}

impl Status {
    pub(super) fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// May be called again and again: only news reaches the log.
    pub fn enter(&self, state: State, reason: Option<&Fault>) {
        let mut facts = self.facts();
        let what = reason.map(|fault| &fault.what);
        let has_new_reason = facts.logged.0.as_ref() != what;
        let is_news = facts.state != state
            || has_new_reason && facts.logged.1.elapsed() >= NEW_REASON_INTERVAL
            || !state.is_healthy() && facts.logged.1.elapsed() >= REMINDER_INTERVAL;
        facts.state = state;
        if state.is_healthy() {
            facts.unhealthy_since = None;
        } else {
            facts.unhealthy_since.get_or_insert_with(Instant::now);
        }
        if state == State::Standby {
            // They are the leader's to report.
            (facts.unconfirmed_since, facts.dead_letters) = (None, 0);
        }
        if !is_news {
            return;
        }
        facts.logged = (what.cloned(), Instant::now());
        drop(facts);
        let line = reason
            .map_or_else(|| state.name().to_owned(), |fault| format!("{}: {fault}", state.name()));
        match state {
            State::Blocked => tracing::error!("{line}"),
            State::Waiting | State::Paused => tracing::warn!("{line}"),
            _ => tracing::info!("{line}"),
        }
    }

    pub fn set_dead_letters(&self, open: u64) {
        self.facts().dead_letters = open;
    }

    /// While nothing flows the earlier time is kept, so that a reconnect does not reset the age.
    pub fn set_unconfirmed_since(&self, since: Option<Instant>) {
        let mut facts = self.facts();
        if facts.state.is_healthy() || facts.unconfirmed_since.is_none() {
            facts.unconfirmed_since = since;
        }
    }

    pub fn count_partition_changes(&self, changes: u64) {
        self.facts().partition_changes += changes;
    }

    /// The state, and whether it passes for ready.
    pub fn readiness(&self) -> (State, bool) {
        let facts = self.facts();
        let is_stuck =
            facts.unhealthy_since.is_some_and(|since| since.elapsed() >= READY_WITHOUT_FLOW);
        (facts.state, facts.state != State::Blocked && !is_stuck)
    }
}
