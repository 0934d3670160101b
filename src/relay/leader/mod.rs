//! The leader during one term, from its first checkpoint to its exit. Any failure ends the term,
//! and the next term starts from the checkpoint.

mod backfill;
mod changes;
mod checkpointing;
mod dispatch;
mod existing_rows;
mod letters;
mod messages;
mod periodic_tasks;
mod publishing;
mod removing;
mod replay;
mod resending;
mod snapshot_rows;
mod stored_rows;
mod streaming;
mod switching;
mod table_work;
mod waiting;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use switching::Switch;
use table_work::TableWork;
use tokio::time::{Interval, MissedTickBehavior};

use super::leadership::Leadership;
use super::lease::Lease;
use super::rejected_records::ItemId;
use super::retention::Retention;
use super::sender::Sender;
use super::tables::CapturedTable;
use super::topics::{MAX_TOPICS, Topics};
use super::watch::{CatalogState, Watch, WatchContext};
use super::{Relay, RetainedState, recovery};
use crate::dead_letters::{Holds, OrderingKey, Store};
use crate::model::{Checkpoint, Exclusions, Fault, FaultKind, Relation};
use crate::postgres::{ChangeStream, Database, Snapshot};
use crate::telemetry::{Meter, State};

pub use letters::LetterLog;

const TICK: Duration = Duration::from_millis(100);
/// After a failure in PostgreSQL, how long records in flight get to reach a checkpoint.
const WIND_DOWN_DEADLINE: Duration = Duration::from_secs(3);

/// Why the leader exits.
pub enum LeaderExit {
    Stop,
    /// The checkpoint has new stream options, or a topic needs a recovery.
    Restart,
    Fault(Fault),
    /// PostgreSQL cannot decode what comes next, for this reason.
    Unreadable(String),
}

/// How a term ended, if not with a fault.
pub enum LeaderOutcome {
    Stopped,
    Restarting,
}

impl From<Fault> for LeaderExit {
    fn from(fault: Fault) -> Self {
        LeaderExit::Fault(fault)
    }
}

struct Leader<'a> {
    relay: &'a Relay,
    retained: &'a mut RetainedState,
    database: Arc<Database>,
    stream: ChangeStream,
    holder: i32,
    lease: Lease,
    watch: Watch,
    retention: Option<Retention>,
    /// The outboxes' tables.
    tables: Vec<Relation>,
    table_work: TableWork<'a>,
    exclusions: Arc<Mutex<Exclusions>>,

    sender: Sender,
    topics: Topics<'a>,
    /// Bytes sent since the last drain, for each topic whose size limit is below the batch size.
    small_topic_bytes: HashMap<String, usize>,
    sent_alone: Option<ItemId>,
    /// The timestamp for the records of the transaction that is being read.
    transaction_time_ms: i64,
    checkpoint: Checkpoint,
    /// Whether this term has stored a checkpoint.
    has_checkpoint: bool,

    letters: Option<Store>,
    holds: Holds,
    /// Dead letters that have been replayed, and are not closed yet.
    replayed: Vec<(i64, OrderingKey)>,

    ticker: Interval,
    schedule: periodic_tasks::Schedule,
    /// What keeps events from flowing, other than a slow broker.
    obstacle: Option<(State, Fault)>,
    kafka_unreachable: Option<Fault>,
    last_report: Instant,
    is_winding_down: bool,
}

/// Relays until asked to stop, or until the fault that it returns.
pub async fn lead(
    relay: &Relay,
    retained: &mut RetainedState,
    leadership: Leadership,
) -> Result<LeaderOutcome, Fault> {
    let (mut leader, start) = Leader::new(relay, retained, leadership).await?;
    let Err(exit) = leader.run(start).await;
    leader.end(exit).await
}

/// Stores the new leader's first checkpoint, and exits.
pub async fn initialize(
    relay: &Relay,
    retained: &mut RetainedState,
    leadership: Leadership,
) -> Result<(), Fault> {
    let (mut leader, start) = Leader::new(relay, retained, leadership).await?;
    let exit = leader.first_checkpoint(&start).await.err();
    leader.end(exit.unwrap_or(LeaderExit::Stop)).await.map(drop)
}

/// Data that only the start of a term needs.
struct Start {
    earlier_keys: Vec<String>,
    snapshot: Option<Snapshot>,
    first_tables: Vec<CapturedTable>,
}

impl<'a> Leader<'a> {
    async fn new(
        relay: &'a Relay,
        retained: &'a mut RetainedState,
        leadership: Leadership,
    ) -> Result<(Self, Start), Fault> {
        let config = &relay.config;
        let Leadership { stream, holder, checkpoint, letters, .. } = leadership;
        let (holds, awaited) = match &letters {
            Some(store) => (
                store.load_holds(checkpoint.position).await?,
                store.missing_topics(MAX_TOPICS).await?,
            ),
            None => Default::default(),
        };
        let database = Arc::new(leadership.database.with_deadline(config.postgres.timeout));
        let lease = Lease::new(checkpoint.delivery);
        let exclusions = Arc::new(Mutex::new(checkpoint.exclusions.clone()));
        let watch_context = WatchContext {
            config: config.clone(),
            connector: relay.connector.clone(),
            database: database.clone(),
            holder,
            confirmation: lease.confirmation.clone(),
            exclusions: exclusions.clone(),
        };
        let meter = Meter::new(&relay.status, checkpoint.term);
        let mut ticker = tokio::time::interval(TICK);
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut leader = Leader {
            relay,
            retained,
            database,
            watch: Watch::start(watch_context, stream.hang_up()),
            retention: Retention::start(config, &relay.connector, holder, &checkpoint),
            stream,
            holder,
            lease,
            exclusions,
            tables: leadership.tables,
            table_work: TableWork::new(
                leadership.selection.captured.clone(),
                Switch::between(&checkpoint.source.stream_options, leadership.wanted_options),
            ),
            sender: Sender::new(
                leadership.producer,
                &checkpoint,
                &config.kafka.checkpoint_topic,
                meter,
            ),
            topics: Topics::new(
                &config.kafka,
                &relay.status,
                leadership.cluster,
                leadership.partition_counts,
                leadership.checked_topics,
                awaited,
            ),
            small_topic_bytes: HashMap::new(),
            sent_alone: None,
            transaction_time_ms: 0,
            checkpoint,
            has_checkpoint: false,
            letters,
            holds,
            replayed: Vec::new(),
            ticker,
            schedule: periodic_tasks::Schedule::new(),
            obstacle: None,
            kafka_unreachable: None,
            last_report: Instant::now(),
            is_winding_down: false,
        };
        leader.apply_catalog_state(CatalogState {
            coverage: leadership.coverage,
            selection: leadership.selection,
        });
        let Leadership { earlier_keys, snapshot, first_tables, .. } = leadership;
        Ok((leader, Start { earlier_keys, snapshot, first_tables }))
    }

    async fn run(&mut self, start: Start) -> Result<std::convert::Infallible, LeaderExit> {
        self.first_checkpoint(&start).await?;
        tracing::info!(
            "leading in term {}, from {}",
            self.checkpoint.term,
            self.checkpoint.position.lsn
        );
        self.request_orphan_replays().await?;
        self.pause_at_max_open().await?;
        self.show_state();
        if let Some(snapshot) = start.snapshot {
            self.publish_existing_rows(&snapshot).await?;
            self.publish_first_snapshot(&snapshot, &start.first_tables).await?;
        }
        self.work_on_tables_if_due().await?;
        self.stream().await
    }

    async fn wind_down(&mut self) -> Result<(), LeaderExit> {
        self.confirm_leadership().await?;
        self.flush_and_checkpoint().await
    }

    /// Ends the term. Stores a last checkpoint if the producer still works, so that the next term
    /// repeats nothing.
    async fn end(mut self, exit: LeaderExit) -> Result<LeaderOutcome, Fault> {
        self.is_winding_down = true;
        let (deadline, outcome) = match exit {
            LeaderExit::Stop => (self.relay.config.shutdown_timeout, Ok(LeaderOutcome::Stopped)),
            LeaderExit::Restart => (WIND_DOWN_DEADLINE, Ok(LeaderOutcome::Restarting)),
            LeaderExit::Fault(fault) => (WIND_DOWN_DEADLINE, Err(fault)),
            LeaderExit::Unreadable(reason) => {
                let fault = recovery::unreadable(&reason);
                self.checkpoint.unreadable = Some(reason);
                (WIND_DOWN_DEADLINE, Err(fault))
            }
        };
        if outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::Wait) {
            self.stream.hang_up().now();
        }
        let is_flushed = !self.sender.has_failed()
            && matches!(tokio::time::timeout(deadline, self.wind_down()).await, Ok(Ok(())));
        if self.lease.may_have_sent_late && self.relay.config.tables.is_some() {
            tracing::error!(
                "this process was paused with records on their way, and then lost its leadership. \
                 They may have landed behind newer ones: run `postrider audit --repair` for the \
                 tables. delivery = \"exactly-once\" rules this out"
            );
        }
        if outcome.is_ok() && !is_flushed {
            tracing::warn!(
                "stopped with events unconfirmed; they are still in the WAL, and the next start sends them"
            );
        }
        // Drops the producer first: it must not send its queued records while the stream closes.
        self.retained.rejected_records.add_refusals(self.sender.into_refusals().await);
        self.stream.close().await;
        outcome
    }
}
