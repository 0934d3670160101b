//! Removes old outbox rows that are published. It runs as a background task of the leader.
//!
//! Each round records which transactions have ended and where the WAL ends, waits for the slot to
//! pass that LSN, and then considers only the rows of those transactions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::pruning::{self, MAX_ROWS_PER_PASS, Pruner};
use super::table::{ROW, Table};
use super::time_column::TimeColumn;
use crate::catalog::Provision;
use crate::config::{Config, Outbox};
use crate::dead_letters::DeadLetterQuery;
use crate::model::{Checkpoint, Fault, Side, XidSnapshot};
use crate::ports;
use crate::postgres::connect::Connector;
use crate::postgres::xid_snapshot::{self, written_before};
use crate::postgres::{Database, SlotHealth};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(60);
const SLOT_POLL: Duration = Duration::from_millis(250);
/// A round that waits longer for the slot is abandoned, which frees its connection.
const SLOT_TIMEOUT: Duration = Duration::from_secs(20);
/// The server's timeout is shorter than ours, so no statement keeps running after we give up.
const SETTINGS: &str =
    "SET lock_timeout = '2s'; SET statement_timeout = '10min'; SET row_security = off";
const ANSWER_DEADLINE: Duration = Duration::from_secs(630);

/// A handle on the retention task. Dropping it stops the task.
pub struct Retention {
    checkpoint: watch::Sender<Checkpoint>,
    _task: JoinSet<()>,
}

struct RetentionTask {
    config: Arc<Config>,
    connector: Connector,
    /// The server process through which this leader holds the slot.
    holder: i32,
    checkpoint: watch::Receiver<Checkpoint>,
}

impl Retention {
    /// `None` unless an outbox has a retention.
    pub fn start(
        config: &Arc<Config>,
        connector: &Connector,
        holder: i32,
        checkpoint: &Checkpoint,
    ) -> Option<Retention> {
        let shortest = config.outboxes.iter().filter_map(|outbox| outbox.retention).min()?;
        let (sender, checkpoint) = watch::channel(checkpoint.clone());
        let retention_task = RetentionTask {
            config: config.clone(),
            connector: connector.clone(),
            holder,
            checkpoint,
        };
        let mut task = JoinSet::new();
        task.spawn(retention_task.run((shortest / 10).clamp(MIN_INTERVAL, MAX_INTERVAL)));
        Some(Retention { checkpoint: sender, _task: task })
    }
}

impl ports::Retention for Retention {
    fn note(&self, checkpoint: &Checkpoint) {
        self.checkpoint.send_replace(checkpoint.clone());
    }
}

impl RetentionTask {
    async fn run(self, interval: Duration) {
        let mut last_fault = None;
        // The first pause is short, or a relay that restarts often would never remove a row.
        let mut pause = MIN_INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            let outcome = self.round().await;
            // Pauses longer after a slow search, which dominates on a large unindexed table.
            pause = outcome.as_ref().map_or(interval, |search_time| interval.max(*search_time * 4));
            let fault = outcome.err();
            if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::warn!("outbox.retention is held up: {fault}");
            }
            last_fault = fault;
        }
    }

    /// Runs one round, and returns how long the last search for rows took.
    async fn round(&self) -> Result<Duration, Fault> {
        let database = Database::connect(&self.connector).await?.with_deadline(ANSWER_DEADLINE);
        database.run("prepare to remove rows", SETTINGS).await?;
        let horizon = xid_snapshot::take(&database).await?;
        if !self.slot_passes(&database, &horizon).await? {
            return Ok(Duration::ZERO);
        }
        // The slot also passes rows that the publication left out. The leader records such a gap
        // within seconds. Until then the marks differ, and nothing is removed.
        let coverage = Provision { config: &self.config, database: &database }.coverage().await?;
        let checkpoint = self.checkpoint.borrow().clone();
        if !coverage.is_noted_in(&checkpoint) {
            return Ok(Duration::ZERO);
        }
        let (mut search_time, mut failure) = (Duration::ZERO, None);
        for outbox in self.config.table_outboxes() {
            match self.prune(&database, outbox, &horizon, &checkpoint).await {
                Ok(time) => search_time += time,
                Err(fault) => failure = failure.or(Some(fault)),
            }
        }
        failure.map_or(Ok(search_time), Err)
    }

    async fn slot_passes(&self, database: &Database, horizon: &XidSnapshot) -> Result<bool, Fault> {
        let deadline = Instant::now() + SLOT_TIMEOUT;
        while Instant::now() < deadline {
            let slot = SlotHealth::find(database, &self.config.postgres.slot).await?;
            let is_ours = |slot: &SlotHealth| {
                slot.holder.as_ref().is_some_and(|it| it.process_id == self.holder)
            };
            match slot.filter(is_ours) {
                Some(slot) if slot.confirmed >= horizon.lsn => return Ok(true),
                Some(_) => tokio::time::sleep(SLOT_POLL).await,
                None => return Ok(false),
            }
        }
        Err(Fault::wait(
            Side::Other,
            format!("the relay is more than {} s behind", SLOT_TIMEOUT.as_secs()),
        ))
    }

    async fn prune(
        &self,
        database: &Database,
        outbox: &Outbox,
        horizon: &XidSnapshot,
        checkpoint: &Checkpoint,
    ) -> Result<Duration, Fault> {
        let name = outbox.table.to_string();
        let Some(retention) =
            outbox.retention.filter(|_| !checkpoint.pending_tables.contains(&name))
        else {
            return Ok(Duration::ZERO);
        };
        let table = Table::describe(database, outbox).await?;
        let time_column = table.require_created_at("outbox.retention")?;
        let cutoff_ms = horizon.time_ms - retention.as_millis() as i64;
        let dead_letters = DeadLetterQuery::open(database, &self.config).await?;
        let removable =
            removable(&table, time_column, cutoff_ms, horizon, checkpoint, dead_letters);
        let pruner = Pruner { database, table: &table, removable: &removable };
        let mut start = Instant::now();
        if pruning::can_drop_partitions(database, &table, time_column).await? {
            for partition in pruner.drop_partitions(time_column, cutoff_ms).await? {
                tracing::info!(
                    "dropped {partition}, a partition of {name} that is past outbox.retention"
                );
            }
            return Ok(start.elapsed());
        }
        loop {
            let (found, deleted) = pruner.delete_rows().await?;
            if deleted > 0 {
                tracing::debug!("removed {deleted} rows of {name} that are past outbox.retention");
            }
            if found < MAX_ROWS_PER_PASS || deleted == 0 {
                return Ok(start.elapsed().min(MAX_INTERVAL));
            }
            start = Instant::now();
        }
    }
}

/// The SQL condition for rows that are old, and are known to be published or discarded.
fn removable(
    table: &Table<'_>,
    time_column: &TimeColumn,
    cutoff_ms: i64,
    horizon: &XidSnapshot,
    checkpoint: &Checkpoint,
    letters: Option<DeadLetterQuery>,
) -> String {
    let unpublished = &checkpoint.unpublished;
    let mut conditions = vec![
        table.filter(),
        format!("{} < {}", time_column.sql, time_column.literal(cutoff_ms)),
        written_before(ROW, horizon.oldest_running_xid as u32),
        format!("NOT ({})", table.precedes(unpublished.cutoff(&table.name()), horizon.next_xid)),
    ];
    // Also compares the time, since an update or a table rewrite changes a skipped row's xid.
    if let Some(cutoff) = unpublished.cutoff(&table.name()) {
        conditions.push(format!("{} >= {}", time_column.sql, time_column.literal(cutoff.time_ms)));
    }
    if let Some(closed_ms) = unpublished.gap_closed_ms {
        conditions.push(format!(
            "{} >= {}",
            time_column.sql,
            time_column.literal(time_column.latest_at(closed_ms))
        ));
    }
    // Also compares the xid, since a row in a gap can have a timestamp in the future.
    if let Some(closed) = unpublished.closed_gap(&table.name()) {
        conditions.push(format!("NOT ({})", table.precedes(Some(closed), horizon.next_xid)));
    }
    // Skips a table attached during the round. One that retention has detached has no parent.
    let members = checkpoint.members.get(&table.name()).into_iter().flat_map(|it| it.keys());
    let members: Vec<_> = members.chain([&table.relation.oid]).map(u32::to_string).collect();
    conditions.push(format!(
        "({ROW}.tableoid IN ({}) OR {ROW}.tableoid NOT IN (SELECT inhrelid FROM pg_inherits))",
        members.join(", ")
    ));
    if let Some(DeadLetterQuery { source }) = letters {
        // OFFSET 0 prevents a join, which leaves one lookup in the event id index per row.
        conditions.push(format!(
            "NOT EXISTS (SELECT FROM {source} AND l.closed_as IS NULL AND l.outbox = {} AND l.event_id = {} OFFSET 0)",
            escape_literal(&table.name()),
            table.text_of(&table.outbox.columns.id)
        ));
    }
    conditions.join(" AND ")
}
