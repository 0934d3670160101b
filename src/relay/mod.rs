//! The relay itself: the pipeline, its progress, leader election, and failure handling.

mod backoff;
mod coverage;
mod injected_bug;
mod leader;
pub mod leadership;
mod lease;
mod pace;
pub mod predecessors;
mod progress;
pub mod provision;
pub mod recovery;
mod rejected_records;
mod retention;
mod sender;
#[cfg(test)]
mod simulation;
pub mod skipped;
mod state_reporter;
pub mod tables;
mod topics;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backoff::Backoff;
use leader::{LeaderOutcome, LetterLog};
use leadership::Leadership;
use rejected_records::RejectedRecords;
use tokio::sync::watch::Receiver;

use crate::codec::Encoder;
use crate::config::Config;
use crate::model::{Fault, FaultKind, Side};
use crate::postgres::connect::Connector;
use crate::postgres::{Database, slot};
use crate::registry::SchemaCache;
use crate::storage::Storage;
use crate::telemetry::{State, Status};

const MAX_PAUSE: Duration = Duration::from_secs(10);
/// A term that lasted this long does not count as a failed attempt, so the backoff is reset.
const STABLE_TERM: Duration = Duration::from_secs(5);
const STANDBY_POLL: Duration = Duration::from_millis(200);
/// A standby reconnects this often, so that it cannot delay a smart shutdown of PostgreSQL.
const STANDBY_CONNECTION_LIFE: Duration = Duration::from_secs(15);
/// Time allowed after the shutdown timeout, for closing the stream.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

pub struct Relay {
    config: Arc<Config>,
    connector: Connector,
    status: Arc<Status>,
    /// Turns true when the relay is to stop.
    stop: Receiver<bool>,
    exit_on_blocked: bool,
}

/// State that this process keeps from one term to the next.
struct RetainedState {
    encoder: Encoder,
    schema_cache: Option<SchemaCache>,
    storage: Option<Storage>,
    /// Starts out true, since schemas may have changed while the relay was down.
    has_new_schemas: bool,
    rejected_records: RejectedRecords,
    letter_log: LetterLog,
    /// Topics on which an open transaction was found. Every later recovery checks them.
    topics_to_check: BTreeSet<String>,
}

impl Relay {
    pub fn new(
        config: Config,
        status: Arc<Status>,
        stop: Receiver<bool>,
        exit_on_blocked: bool,
    ) -> Result<Self, Fault> {
        let connector = Connector::new(&config.postgres, &config.name)?;
        Ok(Relay { config: Arc::new(config), connector, status, stop, exit_on_blocked })
    }

    fn retained(&self) -> Result<RetainedState, Fault> {
        let schema_cache = SchemaCache::start(&self.config)?;
        Ok(RetainedState {
            encoder: Encoder::new(&self.config, schema_cache.as_ref().map(SchemaCache::schemas)),
            schema_cache,
            storage: self.config.large_payloads.as_ref().map(Storage::new),
            has_new_schemas: true,
            rejected_records: RejectedRecords::default(),
            letter_log: LetterLog::default(),
            topics_to_check: BTreeSet::new(),
        })
    }

    /// Relays until asked to stop. Fails only on a wrong configuration, or when blocked if
    /// `exit_on_blocked` is set.
    pub async fn run(&self) -> Result<(), Fault> {
        let mut retained = self.retained()?;
        let mut state_reporter = tokio::task::JoinSet::new();
        state_reporter.spawn(state_reporter::report_state(
            self.connector.clone(),
            self.config.name.clone(),
            self.status.clone(),
        ));
        let mut backoff = Backoff::up_to(MAX_PAUSE);
        let mut has_started = false;
        loop {
            let election = self.await_leadership(&retained, &mut has_started, &mut backoff);
            let Some(elected) = self.unless_stopped(election).await else { return Ok(()) };
            let since = Instant::now();
            let outcome = match elected {
                Ok(leadership) => self.lead(&mut retained, leadership).await,
                Err(fault) => Err(fault),
            };
            let fault = match outcome {
                Ok(LeaderOutcome::Stopped) => return Ok(()),
                Ok(LeaderOutcome::Restarting) => continue,
                Err(fault) => fault,
            };
            if since.elapsed() > STABLE_TERM || retained.rejected_records.take_has_new_refusals() {
                backoff.reset();
            }
            match fault.kind {
                FaultKind::Wait => self.status.enter(State::Waiting, Some(&fault)),
                FaultKind::Config if !has_started => return Err(fault),
                _ if self.exit_on_blocked => return Err(Fault { kind: FaultKind::Block, ..fault }),
                _ => self.status.enter(State::Blocked, Some(&fault)),
            }
            if self.unless_stopped(tokio::time::sleep(backoff.pause())).await.is_none() {
                return Ok(());
            }
        }
    }

    /// Creates the slot and stores its first checkpoint, as a first start does, without relaying.
    pub async fn initialize(&self) -> Result<(), Fault> {
        let database = Database::connect(&self.connector).await?;
        match leadership::acquire_leadership(
            &self.config,
            &self.connector,
            database,
            &BTreeSet::new(),
            &Err,
        )
        .await?
        {
            Some(leadership) => leader::initialize(self, &mut self.retained()?, leadership).await,
            None => Err(Fault::failed(
                "a relay with this name is starting, and creates the slot itself",
            )),
        }
    }

    async fn lead(
        &self,
        retained: &mut RetainedState,
        leadership: Leadership,
    ) -> Result<LeaderOutcome, Fault> {
        // The leader checks the stop signal only between calls, and a call can outlast the timeout.
        let overdue = async {
            self.unless_stopped(std::future::pending::<()>()).await;
            tokio::time::sleep(self.config.shutdown_timeout + CLOSE_GRACE).await;
        };
        tokio::select! {
            outcome = leader::lead(self, retained, leadership) => outcome,
            () = overdue => {
                tracing::warn!("stopped at the deadline; what is unconfirmed is still in the WAL");
                Ok(LeaderOutcome::Stopped)
            }
        }
    }

    /// Waits as a standby while another process has the slot, then becomes the leader.
    async fn await_leadership(
        &self,
        retained: &RetainedState,
        has_started: &mut bool,
        backoff: &mut Backoff,
    ) -> Result<Leadership, Fault> {
        let name = &self.config.postgres.slot;
        loop {
            let database = Database::connect(&self.connector)
                .await?
                .with_deadline(self.config.postgres.timeout);
            let connected_at = Instant::now();
            let mut holder = slot::find(&database, name).await?.and_then(|slot| slot.holder);
            while let Some(process) =
                holder.filter(|_| connected_at.elapsed() < STANDBY_CONNECTION_LIFE)
            {
                *has_started = true;
                let reason =
                    Fault::wait(Side::Other, format!("server process {process} has slot {name}"));
                self.status.enter(State::Standby, Some(&reason));
                if connected_at.elapsed() > STABLE_TERM {
                    backoff.reset();
                }
                tokio::time::sleep(STANDBY_POLL).await;
                holder = slot::find(&database, name).await?.and_then(|slot| slot.holder);
            }
            if holder.is_some() {
                continue;
            }
            if let Some(leadership) = leadership::acquire_leadership(
                &self.config,
                &self.connector,
                database,
                &retained.topics_to_check,
                &|fault| {
                    self.status.enter(State::Waiting, Some(&fault));
                    Ok(())
                },
            )
            .await?
            {
                *has_started = true;
                return Ok(leadership);
            }
            tokio::time::sleep(STANDBY_POLL).await;
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut stop = self.stop.clone();
        tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => None,
            value = work => Some(value),
        }
    }
}
