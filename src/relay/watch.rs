//! A background task that polls PostgreSQL for the state of the slot and the publications.
//!
//! The stream is not enough: it is not read while Kafka is slow, and it does not report that a
//! table left the publication.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::coverage::Coverage;
use super::lease::{Confirmation, Lease};
use super::provision::Provision;
use super::tables::Selection;
use crate::config::Config;
use crate::model::{Exclusions, Fault, Side, lock};
use crate::postgres::connect::Connector;
use crate::postgres::{Database, HangUp, slot};
use crate::telemetry::now_ms;

const CLOCK_INTERVAL: Duration = Duration::from_millis(100);
const ROUND: Duration = Duration::from_secs(1);
const ROUNDS_PER_COVERAGE_CHECK: u32 = 2;
const ROUNDS_PER_SHUTDOWN_CHECK: u32 = 15;

pub struct CatalogState {
    pub coverage: Coverage,
    pub selection: Selection,
}

/// A fault ends the term.
pub type WatchResult = Result<CatalogState, Fault>;

pub struct Watch {
    results: mpsc::Receiver<WatchResult>,
    _task: JoinSet<()>,
}

pub struct WatchContext {
    pub config: Arc<Config>,
    pub connector: Connector,
    pub database: Arc<Database>,
    pub holder: i32,
    pub confirmation: Confirmation,
    /// Shared with the leader, which also adds to them and stores them in the checkpoint.
    pub exclusions: Arc<Mutex<Exclusions>>,
}

/// Returns once the `lease` allows sending, and fails if another process may lead by now.
///
/// It asks for the lock and not the slot. PostgreSQL frees the slot when the stream ends in an
/// error, and the leader still has a checkpoint to store then.
pub async fn await_lease(
    lease: &mut Lease,
    database: &Database,
    holder: i32,
    has_unconfirmed_events: impl Fn() -> bool,
) -> Result<(), Fault> {
    while !lease.admits(now_ms(), &has_unconfirmed_events) {
        let asked_ms = now_ms();
        let mut answer = pin!(slot::is_locked_by(database, holder));
        // The clock is read meanwhile, so that a slow answer does not count as a pause.
        let is_locked = loop {
            match tokio::time::timeout(CLOCK_INTERVAL, &mut answer).await {
                Ok(is_locked) => break is_locked?,
                Err(_) => _ = lease.admits(now_ms(), &has_unconfirmed_events),
            }
        };
        if !is_locked {
            let fault =
                Fault::wait(Side::Postgres, "PostgreSQL ended the leader's replication connection");
            return Err(fault);
        }
        lease.confirmation.renew(asked_ms);
    }
    Ok(())
}

impl Watch {
    pub fn start(watch_context: WatchContext, stream: HangUp) -> Watch {
        let (sender, results) = mpsc::channel(1);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let Err(fault) = watch_context.run(&sender).await;
            // Closes the stream here: the leader may be in a long Kafka call, and a server shutdown
            // waits for the walsender. The fault is sent first if possible, so that it is reported.
            let unsent = sender.try_send(Err(fault)).err();
            stream.now();
            if let Some(unsent) = unsent {
                let _ = sender.send(unsent.into_inner()).await;
            }
        });
        Watch { results, _task: task }
    }

    /// Waits for the task's next result. Cancel-safe.
    pub async fn result(&mut self) -> WatchResult {
        let result = self.results.recv().await;
        result.unwrap_or_else(|| Err(Fault::wait(Side::Other, "the PostgreSQL polling task ended")))
    }
}

impl WatchContext {
    async fn run(
        &self,
        results: &mpsc::Sender<WatchResult>,
    ) -> Result<std::convert::Infallible, Fault> {
        let name = &self.config.postgres.slot;
        let mut round = 0_u32;
        loop {
            tokio::time::sleep(ROUND).await;
            round = round.wrapping_add(1);
            let asked_ms = now_ms();
            let slot = slot::find(&self.database, name).await?;
            let Some(slot) = slot.filter(|slot| slot.holder == Some(self.holder)) else {
                let lost = Fault::wait(
                    Side::Postgres,
                    format!("PostgreSQL ended our hold on slot {name}"),
                );
                return Err(lost);
            };
            self.confirmation.renew(asked_ms);
            lock(&self.exclusions).forget_dropped(&slot);
            if round.is_multiple_of(ROUNDS_PER_COVERAGE_CHECK) {
                let provision = Provision { config: &self.config, database: &self.database };
                let coverage = provision.coverage().await?;
                let selection = provision.ensure_tables(true, &self.exclusions).await?;
                // If the previous result is still unread, this one is dropped. A later one will do.
                let _ = results.try_send(Ok(CatalogState { coverage, selection }));
            }
            if round.is_multiple_of(ROUNDS_PER_SHUTDOWN_CHECK) {
                self.database.check_not_shutting_down(&self.connector).await?;
            }
        }
    }
}
