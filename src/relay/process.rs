//! One relay process: it waits as a standby, leads, and starts over after a failure.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch::Receiver;

use super::leader::{self, LeaderOutcome, Process};
use super::leadership::{Leadership, acquire_leadership};
use super::pipeline::RetainedState;
use crate::config::Config;
use crate::model::{Fault, FaultKind, Side};
use crate::ports::{Catalog, Env};
use crate::source::Backoff;
use crate::telemetry::{State, Status};

const MAX_PAUSE: Duration = Duration::from_secs(10);
/// A term that lasted this long does not count as a failed attempt, so the backoff is reset.
const STABLE_TERM: Duration = Duration::from_secs(5);
const STANDBY_POLL: Duration = Duration::from_millis(200);
/// How often a standby asks who holds the slot.
const HOLDER_POLL: Duration = Duration::from_secs(2);
const PAUSE_POLL: Duration = Duration::from_millis(500);
/// A standby reconnects this often, so that it cannot delay a smart shutdown of PostgreSQL.
const STANDBY_CONNECTION_LIFE: Duration = Duration::from_secs(15);
/// A takeover that has failed for this long is no race with another relay.
const SLOW_TAKEOVER: Duration = Duration::from_secs(3);
/// Time allowed after the shutdown timeout, for closing the stream.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

pub struct Relay<'a, E>(Process<'a, E>);

impl<'a, E: Env> Relay<'a, E> {
    /// `stop` turns true when the relay is to stop.
    pub fn new(
        config: &'a Config,
        env: &'a E,
        status: Arc<Status>,
        stop: Receiver<bool>,
        exit_on_blocked: bool,
    ) -> Self {
        Relay(Process { config, env, status, stop, exit_on_blocked })
    }

    /// Relays until asked to stop. Fails only on a wrong configuration, or when blocked if
    /// `exit_on_blocked` is set.
    pub async fn run(&self) -> Result<(), Fault> {
        let Process { config, env, ref status, exit_on_blocked, .. } = self.0;
        let mut retained = RetainedState::new(config, env.schemas(), env.now());
        let mut backoff = Backoff::up_to(MAX_PAUSE);
        let mut has_started = false;
        loop {
            let election = self.await_leadership(&retained, &mut has_started, &mut backoff);
            let Some(elected) = self.unless_stopped(election).await else { return Ok(()) };
            let since = env.now().instant;
            let outcome = match elected {
                Ok(leadership) => self.lead(&mut retained, leadership).await,
                Err(fault) => Err(fault),
            };
            let fault = match outcome {
                Ok(LeaderOutcome::Stopped) => return Ok(()),
                Ok(LeaderOutcome::Restarting) => continue,
                Err(fault) => fault,
            };
            let was_stable = env.now().instant - since > STABLE_TERM;
            if was_stable || retained.refused_records.take_has_new_refusals() {
                backoff.reset();
            }
            match fault.kind {
                FaultKind::Wait => status.enter(State::Waiting, Some(&fault)),
                FaultKind::Config if !has_started => return Err(fault),
                _ if exit_on_blocked => return Err(Fault { kind: FaultKind::Block, ..fault }),
                _ => status.enter(State::Blocked, Some(&fault)),
            }
            if self.unless_stopped(env.sleep(backoff.pause())).await.is_none() {
                return Ok(());
            }
        }
    }

    /// Creates the slot and stores its first checkpoint, as a first start does, without relaying.
    pub async fn initialize(&self) -> Result<(), Fault> {
        let Process { config, env, ref status, .. } = self.0;
        let database = env.connect().await?;
        let Some(leadership) =
            acquire_leadership(config, env, status, database, &BTreeSet::new(), &Err).await?
        else {
            return Err(Fault::failed(
                "a relay with this name is starting, and creates the slot itself",
            ));
        };
        let mut retained = RetainedState::new(config, env.schemas(), env.now());
        leader::lead(&self.0, &mut retained, leadership, false).await.map(drop)
    }

    async fn lead(
        &self,
        retained: &mut RetainedState,
        leadership: Leadership<E>,
    ) -> Result<LeaderOutcome, Fault> {
        // After its last checkpoint, the leader still waits for the producer and the stream to close.
        let overdue = async {
            self.unless_stopped(std::future::pending::<()>()).await;
            self.0.env.sleep(self.0.config.shutdown_timeout + CLOSE_GRACE).await;
        };
        tokio::select! {
            biased;
            outcome = leader::lead(&self.0, retained, leadership, true) => outcome,
            () = overdue => {
                tracing::warn!("stopped at the deadline; what is unconfirmed is still in the WAL");
                Ok(LeaderOutcome::Stopped)
            }
        }
    }

    /// Waits while another process has the slot or the relay is paused, then becomes the leader.
    async fn await_leadership(
        &self,
        retained: &RetainedState,
        has_started: &mut bool,
        backoff: &mut Backoff,
    ) -> Result<Leadership<E>, Fault> {
        let Process { config, env, ref status, .. } = self.0;
        let on_wait = |fault| {
            status.enter(State::Waiting, Some(&fault));
            Ok(())
        };
        let mut failing_since = None;
        loop {
            let database = env.connect().await?;
            let connected_at = env.now().instant;
            let age = || env.now().instant - connected_at;
            let (mut is_free, mut described_at) = (false, None);
            while age() < STANDBY_CONNECTION_LIFE {
                let poll = if database.slot().await?.is_some_and(|slot| slot.holder.is_some()) {
                    if described_at.is_none_or(|at| age() >= at + HOLDER_POLL) {
                        status.enter(State::Standby, Some(&database.slot_holder().await?));
                        described_at = Some(age());
                    }
                    STANDBY_POLL
                } else if let Some(pause) = database.pause().await? {
                    status.enter_pause(&pause);
                    described_at = None;
                    PAUSE_POLL
                } else {
                    // Or a new `pause` would take this process to be still stopped.
                    if status.state().0 == State::Paused {
                        status.enter(State::Starting, None);
                    }
                    is_free = true;
                    break;
                };
                (*has_started, failing_since) = (true, None);
                if age() > STABLE_TERM {
                    backoff.reset();
                }
                env.sleep(poll).await;
            }
            if !is_free {
                continue;
            }
            let topics = &retained.topics_to_check;
            if let Some(leadership) =
                acquire_leadership(config, env, status, database, topics, &on_wait).await?
            {
                *has_started = true;
                return Ok(leadership);
            }
            let now = env.now().instant;
            if now - *failing_since.get_or_insert(now) > SLOW_TAKEOVER {
                status.enter(State::Waiting, Some(&lock_is_taken(&config.postgres.slot)));
            }
            env.sleep(STANDBY_POLL).await;
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut stop = self.0.stop.clone();
        tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => None,
            value = work => Some(value),
        }
    }
}

pub fn lock_is_taken(slot: &str) -> Fault {
    Fault::wait(Side::Postgres, format!("another session has the leader's lock, and does not read slot {slot}"))
        .why("It may be a process of this relay that is starting or frozen, or an `accept-gap` that waits for an answer.")
        .fix("let it finish, or stop it; pg_locks shows it with an advisory lock")
}
