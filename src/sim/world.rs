//! Everything outside the relay's processes, and what is due to happen next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::kafka::Kafka;
use super::letters::LetterTable;
use super::postgres::Postgres;
use super::scenario::Scenario;
use crate::model::{InjectedBug, Lsn};

#[derive(Debug)]
pub enum Step {
    /// The application commits a transaction.
    Write,
    MakeVisible(u32),
    /// The walsender sends a few frames.
    Send,
    /// A status update reaches this server process.
    Confirm(i32, Lsn),
    /// A broker serves one request of this producer.
    Serve(usize),
    /// An operator looks at the dead letters.
    Operate,
    CreateLateTopics,
    /// All processes are restarted with `[tables]`.
    AddTables,
    /// Something goes wrong, close to what this process has just done.
    Fault(usize),
    StartProcess,
    Thaw(usize),
    /// An operator pauses the relay, or resumes it.
    Pause,
    /// The offline topic has a leader again.
    ElectLeaders,
    /// Timeouts are checked, twice a second.
    Watch,
}

/// The hard cases. The schedules must reach them, or passing would prove nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HardCase {
    ResumedInsideTransaction,
    StaleCheckpointSent,
    CommitResponseLost,
    BlockedAtFork,
    RestoredAfterLostMarker,
    MarkerLostInOverlap,
    HeldLetterReplayed,
    ReplayClosedByNextLeader,
    RefusedRecordFound,
    SnapshotResumed,
    RowOvertaken,
    ReadInParallel,
    OptionsSwitched,
    PauseCompleted,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PauseState {
    None,
    Stored,
    /// `postrider pause` has returned, since every process reports the pause.
    Complete,
}

/// The state of one run of a relay process.
#[derive(Default)]
pub struct ProcessState {
    pub wake_at: Option<Duration>,
    pub is_frozen: bool,
    /// Its ports are disconnected, so that its destructors clean nothing up.
    pub has_crashed: bool,
    pub lost_lock_at: Option<Duration>,
}

pub struct World {
    pub scenario: Scenario,
    pub injected_bug: Option<InjectedBug>,
    pub rng: Rng,
    pub now: Duration,
    pub postgres: Postgres,
    pub letters: LetterTable,
    pub kafka: Kafka,
    /// By process number. A restart takes a new one.
    pub processes: Vec<ProcessState>,
    pub steps: BTreeMap<(Duration, u64), Step>,
    pub scheduled: u64,
    /// How often the process that is being polled has used its ports.
    pub calls_in_poll: u32,
    pub hard_cases: BTreeSet<HardCase>,
    /// The outbox's rows that were read in another snapshot than the slot's own, and so may repeat.
    pub reread_events: BTreeSet<usize>,
    /// Whether a process has queued an event long after it lost the leader's lock.
    pub has_sent_without_lease: bool,
    pub pause: PauseState,
    pub has_sent_in_pause: bool,
}

impl World {
    pub fn schedule(&mut self, delay: Duration, step: Step) {
        self.scheduled += 1;
        self.steps.insert((self.now + delay, self.scheduled), step);
    }

    pub fn schedule_soon(&mut self, step: Step) {
        let latency = self.latency();
        self.schedule(latency, step);
    }

    pub fn has_faults(&self) -> bool {
        self.now < self.scenario.fault_time
    }

    /// Mostly short. While there are faults, it is sometimes long.
    pub fn latency(&mut self) -> Duration {
        let factor = if self.has_faults() && self.rng.u8(..100) == 0 { 20.0 } else { 1.0 };
        self.scenario.max_latency.mul_f64(self.rng.f64().powi(3) * factor)
            + Duration::from_micros(10)
    }

    pub fn up_to_ms(&mut self, limit: u64) -> Duration {
        Duration::from_micros(self.rng.u64(..limit * 1000))
    }

    pub fn is_unlucky(&mut self) -> bool {
        self.has_faults() && self.rng.u32(..self.scenario.steps_per_fault) == 0
    }

    pub fn maybe_fault(&mut self, process: usize) {
        if self.is_unlucky() {
            self.schedule_soon(Step::Fault(process));
        }
    }

    pub fn wake(&mut self, process: usize, at: Duration) {
        let wake_at = &mut self.processes[process].wake_at;
        *wake_at = Some(wake_at.map_or(at, |other| other.min(at)));
    }

    /// Lets a broker serve the producer, if it has anything to send.
    pub fn schedule_producer(&mut self, id: usize) {
        if self.kafka.can_serve(id)
            && !std::mem::replace(&mut self.kafka.producers[id].is_scheduled, true)
        {
            let delay = self.latency() + self.kafka.down_until.saturating_sub(self.now);
            self.schedule(delay, Step::Serve(id));
        }
    }

    /// Ends the walsender, which frees the lock and the slot. The client may not be told.
    pub fn end_walsender(&mut self, closes_socket: bool) {
        if let Some(walsender) = self.postgres.walsender.take() {
            self.postgres.sockets[walsender.pid as usize].is_closed = closes_socket;
            self.processes[walsender.client].lost_lock_at = Some(self.now);
            self.wake(walsender.client, self.now);
        }
    }
}
