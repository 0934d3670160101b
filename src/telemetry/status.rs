//! The relay's current status, shared by the log, the probes, the metrics and the status page.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use strum::VariantArray;
use tokio::sync::{mpsc, watch};

use super::counters::{Counters, TopicLabel, TopicNames, Volume};
use super::flow::Flow;
use super::span::Span;
use super::state::{State, StateLogFilter};
use crate::model::{
    Checkpoint, Fault, Gap, Lsn, Pause, PendingSnapshot, Side, Slot, StaleKeys, SuspendedTable,
    lock,
};

const MAX_STALL_WHILE_READY: Duration = Duration::from_secs(30);
/// Liveness fails after this long without a heartbeat. No task on the relay's thread runs for long
/// without yielding.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(60);
/// Liveness fails if a streaming leader does not tick for this long. Every call that it makes has a
/// much shorter timeout.
const TICK_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ENDED_SNAPSHOTS: usize = 20;

/// The slot's lag, and the WAL that it retains.
#[derive(Clone, Copy)]
pub struct SlotUsage {
    pub lag_bytes: u64,
    pub retained_bytes: u64,
    /// `None` when `max_slot_wal_keep_size` sets no limit.
    pub safe_bytes: Option<u64>,
}

/// The memory held by records that the broker has not yet confirmed.
#[derive(Clone, Copy, Default)]
pub struct Buffer {
    pub bytes: usize,
    pub limit_bytes: usize,
}

#[derive(Clone)]
pub struct EndedSnapshot {
    pub table: String,
    pub rows: u64,
    pub time_ms: i64,
}

#[derive(Clone)]
pub struct StatusData {
    pub state: State,
    pub reason: Option<Fault>,
    /// Set while an operator's pause is the reason.
    pub pause: Option<Pause>,
    pub entered_at: Instant,
    /// Whether this process has ever led or stood by.
    has_started: bool,
    pub flow: Flow,
    /// `None` unless this process leads.
    pub term: Option<u64>,
    pub leaderships: u64,
    pub counters: Counters,
    topic_names: TopicNames,
    pub buffer: Buffer,
    pub(super) buffer_share: usize,
    pub dead_letters: u64,
    pub snapshots: Vec<PendingSnapshot>,
    /// The last snapshots that this process has ended, newest first.
    pub ended_snapshots: VecDeque<EndedSnapshot>,
    /// Whether the stream is not read until a snapshot ends.
    pub is_stream_held: bool,
    pub suspended_tables: Vec<SuspendedTable>,
    /// The tables whose topics may have stale keys, apart from those that are suspended.
    pub stale_keys: Vec<(String, StaleKeys)>,
    /// For each table that has gaps, an open one, or else the first that closed.
    pub gaps: BTreeMap<String, Gap>,
    pub partition_changes: u64,
    /// How many times the relay entered the waiting state, indexed by [`Side`].
    pub waits: [u64; Side::VARIANTS.len()],
    pub blocks: u64,
    pub spans_exported: u64,
    /// `None` while the slot cannot be queried.
    pub slot: Option<SlotUsage>,
    pub(super) clock_lead_ms: i64,
    pub(super) ticked_at: Instant,
    heartbeat_at: Instant,
}

impl StatusData {
    pub fn topics(&self) -> impl Iterator<Item = (&str, Volume)> {
        self.topic_names.iter().zip(self.counters.volumes())
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.has_started
            && self.state != State::Blocked
            && (self.pause.is_some() || self.flow.stalled_for(now) < MAX_STALL_WHILE_READY)
    }

    /// Returns false only if the process itself is stuck, never because a server is down.
    pub fn is_live(&self, now: Instant) -> bool {
        let is_leader_stuck =
            self.state == State::Streaming && now - self.ticked_at >= TICK_TIMEOUT;
        now - self.heartbeat_at < HEARTBEAT_TIMEOUT && !is_leader_stuck
    }

    fn enter(&mut self, state: State, reason: Option<&Fault>, now: Instant) {
        let is_same = self.state == state
            && self.reason.as_ref().map(|fault| fault.side) == reason.map(|fault| fault.side);
        match (state, reason) {
            _ if is_same => {}
            (State::Waiting, Some(fault)) => self.waits[fault.side as usize] += 1,
            (State::Blocked, _) => self.blocks += 1,
            _ => {}
        }
        if std::mem::replace(&mut self.state, state) != state {
            self.entered_at = now;
        }
        if self.reason.as_ref() != reason {
            self.reason = reason.cloned();
        }
        if state == State::Standby {
            // Only the leader reports these.
            self.dead_letters = 0;
            self.snapshots.clear();
            self.suspended_tables.clear();
            self.stale_keys.clear();
            self.gaps.clear();
        }
        self.has_started |= state.is_healthy();
        self.flow.enter(state, now);
    }
}

pub struct Status {
    facts: Mutex<StatusData>,
    log_filter: Mutex<StateLogFilter>,
    state_changes: watch::Sender<()>,
    pub(super) spans: Option<mpsc::Sender<Span>>,
}

impl Default for Status {
    fn default() -> Self {
        Status::new(None)
    }
}

impl Status {
    pub(super) fn new(spans: Option<mpsc::Sender<Span>>) -> Self {
        let now = Instant::now();
        let facts = StatusData {
            state: State::Starting,
            reason: None,
            pause: None,
            entered_at: now,
            has_started: false,
            flow: Flow::new(now),
            term: None,
            leaderships: 0,
            counters: Counters::default(),
            topic_names: TopicNames::default(),
            buffer: Buffer::default(),
            buffer_share: usize::MAX,
            dead_letters: 0,
            snapshots: Vec::new(),
            ended_snapshots: VecDeque::new(),
            is_stream_held: false,
            suspended_tables: Vec::new(),
            stale_keys: Vec::new(),
            gaps: BTreeMap::new(),
            partition_changes: 0,
            waits: Default::default(),
            blocks: 0,
            spans_exported: 0,
            slot: None,
            clock_lead_ms: 0,
            ticked_at: now,
            heartbeat_at: now,
        };
        Status {
            facts: Mutex::new(facts),
            log_filter: Mutex::new(StateLogFilter::new(now)),
            state_changes: Default::default(),
            spans,
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, StatusData> {
        lock(&self.facts)
    }

    /// Returns a copy, so that no reader blocks the relay.
    pub fn facts(&self) -> StatusData {
        self.lock().clone()
    }

    pub fn state(&self) -> (State, Option<Fault>) {
        let facts = self.lock();
        (facts.state, facts.reason.clone())
    }

    /// Sets the state. It may be called repeatedly: only changes and periodic reminders are logged.
    pub fn enter(&self, state: State, reason: Option<&Fault>) {
        let unfixed = reason.filter(|fault| state == State::Waiting && fault.fix.is_none());
        let with_fix = unfixed.and_then(|it| {
            Some(it.clone().fix(format!("if this lasts, {}", it.side.usual_fix()?)))
        });
        self.enter_with(state, with_fix.as_ref().or(reason), None);
    }

    pub fn enter_pause(&self, pause: &Pause) {
        self.enter_with(State::Paused, Some(&pause.as_fault()), Some(pause));
    }

    fn enter_with(&self, state: State, reason: Option<&Fault>, pause: Option<&Pause>) {
        let now = Instant::now();
        let mut facts = self.lock();
        if (facts.state, facts.reason.as_ref()) != (state, reason) {
            self.state_changes.send_replace(());
        }
        facts.enter(state, reason, now);
        facts.pause = pause.cloned();
        facts.has_started |= pause.is_some();
        drop(facts);
        if lock(&self.log_filter).admits(state, reason, now) {
            state.log(reason);
        }
    }

    /// Signals each change of the state or its reason.
    pub fn state_changes(&self) -> watch::Receiver<()> {
        self.state_changes.subscribe()
    }

    /// Records a heartbeat, which shows that the relay's thread is still running.
    pub fn heartbeat(&self) {
        self.lock().heartbeat_at = Instant::now();
    }

    pub fn topic_label(&self, topic: &str) -> TopicLabel {
        self.lock().topic_names.label(topic)
    }

    pub fn set_dead_letters(&self, open: u64) {
        self.lock().dead_letters = open;
    }

    pub fn set_tables(&self, checkpoint: &Checkpoint, is_stream_held: bool) {
        let stale_keys =
            checkpoint.stale_keys().filter(|(table, _)| !checkpoint.suspended.contains_key(*table));
        let mut facts = self.lock();
        facts.snapshots = checkpoint.pending_snapshots().collect();
        facts.is_stream_held = is_stream_held;
        facts.suspended_tables = checkpoint.suspended_tables().collect();
        facts.stale_keys = stale_keys.map(|(table, it)| (table.clone(), it.clone())).collect();
    }

    pub fn set_gaps<'a>(&self, gaps: impl Iterator<Item = &'a Gap>) {
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_by_key(|gap| Reverse(gap.closed.map(|closed| closed.time_ms)));
        self.lock().gaps = gaps.into_iter().map(|gap| (gap.table.clone(), gap.clone())).collect();
    }

    pub(super) fn end_snapshot(&self, ended: EndedSnapshot) {
        let all = &mut self.lock().ended_snapshots;
        all.retain(|earlier| earlier.table != ended.table);
        all.push_front(ended);
        all.truncate(MAX_ENDED_SNAPSHOTS);
    }

    pub fn count_partition_change(&self) {
        self.lock().partition_changes += 1;
    }

    /// `None` if the slot is absent or cannot be queried.
    pub fn set_slot(&self, slot: Option<&Slot>) {
        // A slot that is being created has no position yet.
        let slot = slot.filter(|slot| slot.confirmed != Lsn::default());
        self.lock().slot = slot.map(|slot| SlotUsage {
            lag_bytes: slot.flushed.0.saturating_sub(slot.confirmed.0),
            retained_bytes: slot.retained_bytes.unwrap_or(0),
            safe_bytes: match slot.invalidated {
                Some(_) => Some(0),
                None => slot.safe_bytes.map(|bytes| bytes.max(0).cast_unsigned()),
            },
        });
    }

    pub fn set_replica_delay(&self, delay: Duration) {
        self.lock().flow.replica_delay = delay;
    }

    pub fn is_leading(&self) -> bool {
        self.lock().term.is_some()
    }

    /// Sets this relay's share of the memory for unconfirmed records, in a process with several.
    pub fn set_buffer_share(&self, bytes: usize) {
        self.lock().buffer_share = bytes;
    }

    /// Sets how far PostgreSQL's clock, the source of commit times, is ahead of ours.
    pub fn set_clock_lead(&self, lead_ms: i64) {
        self.lock().clock_lead_ms = lead_ms;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is live and ready after `seconds` in `state`, without a tick.
    fn probes(state: State, seconds: u64, has_heartbeat: bool) -> (bool, bool) {
        let mut facts = Status::default().facts();
        let start = facts.entered_at;
        let now = start + Duration::from_secs(seconds);
        facts.enter(State::Standby, None, start);
        facts.enter(state, None, start);
        facts.heartbeat_at = if has_heartbeat { now } else { start };
        (facts.is_live(now), facts.is_ready(now))
    }

    #[test]
    fn an_outage_fails_readiness_and_only_a_stuck_process_fails_liveness() {
        for state in [State::Starting, State::Waiting, State::Paused] {
            assert_eq!(probes(state, 29, true), (true, true));
            assert_eq!(probes(state, 30, true), (true, false));
            assert_eq!(probes(state, 86_400, true), (true, false));
        }
        assert_eq!(probes(State::Blocked, 0, true), (true, false));
        assert_eq!(probes(State::Standby, 86_400, true), (true, true));
        assert!(probes(State::Streaming, 59, false).0 && !probes(State::Standby, 60, false).0);
        assert!(probes(State::Streaming, 599, true).0 && !probes(State::Streaming, 600, true).0);
    }
}
