//! Finds the outboxes and tables whose existing rows a new leader publishes ahead of the stream.

use std::time::Duration;

use futures_util::future::try_join_all;

use crate::config::{Config, ExistingRows, Policy};
use crate::model::{
    CapturedTable, Checkpoint, Fault, Relation, Selection, Side, SnapshotProgress, TableName,
    TableSchema, Time,
};
use crate::ports::{Clock, Cluster, RowReader};
use crate::source::{CaptureStart, table_update};

/// How long one attempt waits for the transactions that are writing to an outbox.
const WRITERS_TIMEOUT: Duration = Duration::from_secs(5);
/// So many tables' queries are under way at once, since each takes a round trip.
const PIPELINED_TABLES: usize = 100;

enum Found {
    Rows(TableSchema),
    NoRows,
    Later,
}

/// Updates a new leader's checkpoint to match the `captured` tables. `capture_start` is `None` until
/// the stream options match the configuration.
pub fn update_tables(
    config: &Config,
    checkpoint: &mut Checkpoint,
    selection: &Selection,
    capture_start: Option<CaptureStart>,
    now: Time,
) {
    let Some((tables, capture_start)) = config.tables.as_ref().zip(capture_start) else {
        // Forgets the tables that are no longer captured. Their changes are skipped from here on.
        let is_suspended =
            |name: &String| selection.suspended.iter().any(|(it, _)| it.table == *name);
        let is_kept = |name: &String| {
            is_suspended(name) || selection.captured.iter().any(|it| it.name.to_string() == *name)
        };
        checkpoint.tables.retain(|name, _| is_kept(name));
        checkpoint.diverged.retain(|name, _| is_kept(name));
        checkpoint.suspended.retain(|name, _| is_suspended(name));
        if config.tables.is_none() {
            checkpoint.former = Default::default();
        }
        return;
    };
    let is_known = |name: &TableName| {
        selection.table(name).is_some()
            || selection.suspended.iter().any(|(it, _)| it.table == name.to_string())
            || checkpoint.exclusions.0.values().any(|it| it.names.contains(name))
    };
    for (table, _) in tables.named_columns().filter(|(of, _)| !is_known(of)) {
        tracing::warn!(
            "[tables] names a column of {table}, and no such table is published; is it misspelt?"
        );
    }
    table_update(checkpoint, (selection, None), tables, capture_start, now.unix_ms())
        .apply_to(checkpoint);
}

/// Returns the pending tables that have rows in the snapshot that a new slot `exported`, each with
/// its schema there. Those without rows are no longer pending.
pub async fn tables(
    config: &Config,
    (exported, cluster): (&impl RowReader, &impl Cluster),
    checkpoint: &mut Checkpoint,
    captured: &[CapturedTable],
) -> Result<Vec<(CapturedTable, TableSchema)>, Fault> {
    // Otherwise the stream waits for a missing topic.
    let topics = &config.kafka.topics;
    let leaves_missing = !topics.create
        && topics.missing_after.is_none()
        && config.bad_events.policy != Policy::Stop;
    let find = async |table: &CapturedTable| match exported.lock_table(table, None).await? {
        // Its rows would all be dead letters. It is read once the topic exists.
        Some(true) if leaves_missing && cluster.partitions(&table.topic).await == Ok(None) => {
            Ok(Found::Later)
        }
        Some(true) => Ok(exported.table_schema(table).await?.map_or(Found::Later, Found::Rows)),
        Some(false) => Ok(Found::NoRows),
        // The table was rewritten or replaced since. It is read later, in another snapshot.
        None => Ok::<_, Fault>(Found::Later),
    };
    let is_pending = |table: &&CapturedTable| {
        checkpoint.tables.get(&table.name.to_string()).is_some_and(|it| it.snapshot.is_some())
    };
    let pending = Vec::from_iter(captured.iter().filter(is_pending));
    let mut with_rows = Vec::new();
    for tables in pending.chunks(PIPELINED_TABLES) {
        let all_found = try_join_all(tables.iter().map(|table| find(table))).await?;
        for (&table, found) in tables.iter().zip(all_found) {
            match found {
                Found::Rows(table_schema) => with_rows.push((table.clone(), table_schema)),
                Found::NoRows => {
                    checkpoint
                        .tables
                        .entry(table.name.to_string())
                        .and_modify(|it| it.snapshot = None);
                }
                Found::Later => {}
            }
        }
    }
    Ok(with_rows)
}

/// Returns the pending outboxes that have rows to publish, and keeps only those pending. After a
/// crash the slot's own `snapshot` is gone, and a new one is opened, which overlaps with the stream.
pub async fn outboxes<D: RowReader>(
    config: &Config,
    clock: &impl Clock,
    database: &D,
    relations: &[Relation],
    checkpoint: &mut Checkpoint,
    snapshot: &mut Option<D>,
) -> Result<Vec<(usize, Relation)>, Fault> {
    let pending = std::mem::take(&mut checkpoint.pending_tables);
    checkpoint.outbox_progress.clear();
    let is_pending = |(_, it): &(usize, &Relation)| pending.contains(&it.table.to_string());
    let pending = Vec::from_iter(relations.iter().enumerate().filter(is_pending));
    if snapshot.is_none() && !pending.is_empty() {
        for (_, outbox) in &pending {
            await_writers(clock, database, outbox).await?;
        }
        database.await_replica().await?;
        snapshot.insert(database.another().await?).begin(None).await?;
    }
    let mut with_rows = Vec::new();
    for (index, outbox) in pending {
        if let Some(snapshot) = snapshot
            && (config.outboxes[index].is_matched
                || config.outboxes[index].existing_rows != Some(ExistingRows::Skip))
            && snapshot.has_rows(&config.outboxes[index]).await?
        {
            let progress = SnapshotProgress {
                estimated_rows: snapshot.estimated_rows(outbox.oid).await?,
                ..Default::default()
            };
            checkpoint.outbox_progress.insert(outbox.table.to_string(), progress);
            checkpoint.pending_tables.push(outbox.table.to_string());
            with_rows.push((index, outbox.clone()));
        }
    }
    Ok(with_rows)
}

/// Waits for the transactions that are writing to the outbox. A row written before the outbox
/// joined the publication is not in the stream, so the snapshot has to see it.
async fn await_writers(
    clock: &impl Clock,
    database: &impl RowReader,
    outbox: &Relation,
) -> Result<(), Fault> {
    let writers = database.writers(Some(outbox.oid)).await?;
    let deadline = clock.now().instant + WRITERS_TIMEOUT;
    while clock.now().instant < deadline {
        if database.xid_snapshot(&writers).await?.sees_all(&writers) {
            return Ok(());
        }
    }
    let what =
        format!("the existing rows of {} wait for a transaction that wrote to it", outbox.table);
    Err(Fault::wait(Side::Other, what).fix("let it end; pg_stat_activity shows it"))
}
