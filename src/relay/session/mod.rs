//! The leader during one term, from its first checkpoint to its exit. Any failure ends the term,
//! and the next term starts from the checkpoint.

mod backfill;
mod changes;
mod checkpointing;
mod chores;
mod dispatch;
mod existing_rows;
mod letters;
mod messages;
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
use super::retention::Retention;
use super::sender::Sender;
use super::suspects::Subject;
use super::tables::Chosen;
use super::topics::{MOST_TOPICS, Topics};
use super::watch::{Found, Watch, Watched};
use super::{Memory, Relay, recovery};
use crate::dead_letters::{Holds, Lane, Store};
use crate::model::{Checkpoint, Exclusions, Fault, FaultKind, Relation};
use crate::postgres::{ChangeStream, Database, Snapshot};
use crate::telemetry::{Meter, State};

pub use letters::LetterLog;

const TICK: Duration = Duration::from_millis(100);
/// After a failure in PostgreSQL, how long records in flight get to reach a checkpoint.
const WIND_DOWN_DEADLINE: Duration = Duration::from_secs(3);

/// Why the leader exits.
pub enum Halt {
    Stop,
    /// The checkpoint has new stream options, or a topic needs a recovery.
    Renew,
    Fault(Fault),
    /// PostgreSQL cannot decode what comes next, for this reason.
    Unreadable(String),
}

/// How a term ended, if not with a fault.
pub enum Ending {
    Stopped,
    Renewed,
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Halt::Fault(fault)
    }
}

struct Session<'a> {
    relay: &'a Relay,
    memory: &'a mut Memory,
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
    sent_alone: Option<Subject>,
    /// The timestamp for the records of the transaction that is being read.
    transaction_time_ms: i64,
    checkpoint: Checkpoint,
    /// Whether this term has stored a checkpoint.
    has_checkpoint: bool,

    letters: Option<Store>,
    holds: Holds,
    /// Dead letters that have been replayed, and are not closed yet.
    replayed: Vec<(i64, Lane)>,

    ticker: Interval,
    schedule: chores::Schedule,
    /// What keeps events from flowing, other than a slow broker.
    obstacle: Option<(State, Fault)>,
    kafka_unreachable: Option<Fault>,
    last_report: Instant,
    is_winding_down: bool,
}

/// Relays until asked to stop, or until the fault that it returns.
pub async fn lead(
    relay: &Relay,
    memory: &mut Memory,
    leadership: Leadership,
) -> Result<Ending, Fault> {
    let (mut session, start) = Session::new(relay, memory, leadership).await?;
    let Err(halt) = session.run(start).await;
    session.end(halt).await
}

/// Stores the new leader's first checkpoint, and exits.
pub async fn establish(
    relay: &Relay,
    memory: &mut Memory,
    leadership: Leadership,
) -> Result<(), Fault> {
    let (mut session, start) = Session::new(relay, memory, leadership).await?;
    let halt = session.first_checkpoint(&start).await.err();
    session.end(halt.unwrap_or(Halt::Stop)).await.map(drop)
}

/// Data that only the start of a term needs.
struct Start {
    earlier_keys: Vec<String>,
    snapshot: Option<Snapshot>,
    first_tables: Vec<Chosen>,
}

impl<'a> Session<'a> {
    async fn new(
        relay: &'a Relay,
        memory: &'a mut Memory,
        leadership: Leadership,
    ) -> Result<(Self, Start), Fault> {
        let config = &relay.config;
        let Leadership { stream, holder, checkpoint, letters, .. } = leadership;
        let (holds, awaited) = match &letters {
            Some(store) => (
                store.load_holds(checkpoint.position).await?,
                store.awaited_topics(MOST_TOPICS).await?,
            ),
            None => Default::default(),
        };
        let database = Arc::new(leadership.database.with_deadline(config.postgres.timeout));
        let lease = Lease::new(checkpoint.delivery);
        let exclusions = Arc::new(Mutex::new(checkpoint.exclusions.clone()));
        let watched = Watched {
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
        let mut session = Session {
            relay,
            memory,
            database,
            watch: Watch::start(watched, stream.hang_up()),
            retention: Retention::start(config, &relay.connector, holder, &checkpoint),
            stream,
            holder,
            lease,
            exclusions,
            tables: leadership.tables,
            table_work: TableWork::new(
                leadership.selection.chosen.clone(),
                Switch::between(&checkpoint.source.reading, leadership.wanted_reading),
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
            schedule: chores::Schedule::new(),
            obstacle: None,
            kafka_unreachable: None,
            last_report: Instant::now(),
            is_winding_down: false,
        };
        session
            .note_found(Found { coverage: leadership.coverage, selection: leadership.selection });
        let Leadership { earlier_keys, snapshot, first_tables, .. } = leadership;
        Ok((session, Start { earlier_keys, snapshot, first_tables }))
    }

    async fn run(&mut self, start: Start) -> Result<std::convert::Infallible, Halt> {
        self.first_checkpoint(&start).await?;
        tracing::info!(
            "leading in term {}, from {}",
            self.checkpoint.term,
            self.checkpoint.position.lsn
        );
        self.wake_orphans().await?;
        self.pause_at_max_open().await?;
        self.show_state();
        if let Some(snapshot) = start.snapshot {
            self.publish_existing_rows(&snapshot).await?;
            self.publish_first_snapshot(&snapshot, &start.first_tables).await?;
        }
        self.work_on_tables_if_due().await?;
        self.stream().await
    }

    async fn wind_down(&mut self) -> Result<(), Halt> {
        self.confirm_leadership().await?;
        self.settle().await
    }

    /// Ends the term. Stores a last checkpoint if the producer still works, so that the next term
    /// repeats nothing.
    async fn end(mut self, halt: Halt) -> Result<Ending, Fault> {
        self.is_winding_down = true;
        let (deadline, outcome) = match halt {
            Halt::Stop => (self.relay.config.shutdown_timeout, Ok(Ending::Stopped)),
            Halt::Renew => (WIND_DOWN_DEADLINE, Ok(Ending::Renewed)),
            Halt::Fault(fault) => (WIND_DOWN_DEADLINE, Err(fault)),
            Halt::Unreadable(reason) => {
                let fault = recovery::unreadable(&reason);
                self.checkpoint.unreadable = Some(reason);
                (WIND_DOWN_DEADLINE, Err(fault))
            }
        };
        if outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::Wait) {
            self.stream.hang_up().now();
        }
        let is_settled = !self.sender.has_failed()
            && matches!(tokio::time::timeout(deadline, self.wind_down()).await, Ok(Ok(())));
        if self.lease.may_have_sent_late && self.relay.config.tables.is_some() {
            tracing::error!(
                "this process was paused with records on their way, and then lost its leadership. \
                 They may have landed behind newer ones: run `postrider audit --repair` for the \
                 tables. delivery = \"exactly-once\" rules this out"
            );
        }
        if outcome.is_ok() && !is_settled {
            tracing::warn!(
                "stopped with events unconfirmed; they are still in the WAL, and the next start sends them"
            );
        }
        // Drops the producer first: it must not send its queued records while the stream closes.
        self.memory.suspects.accuse(self.sender.into_refusals().await);
        self.stream.close().await;
        outcome
    }
}
