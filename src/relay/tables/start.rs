//! The steps for captured tables when a process becomes the leader.

use postgres_protocol::escape::escape_identifier;

use super::{CaptureStart, CapturedTable, sync_table_states};
use crate::config::{Config, default_outbox_table};
use crate::model::{Checkpoint, Fault, StreamOptions, TableName};
use crate::postgres::{Database, Snapshot, publication};

/// Fails if `[tables]` without `[outbox]` has turned off a default outbox that was being relayed,
/// which may not be intended.
pub async fn check_default_outbox(
    config: &Config,
    database: &Database,
    last: &Checkpoint,
) -> Result<(), Fault> {
    let (outbox, name) = (default_outbox_table(), &config.postgres.publication);
    let has_own_publication = config.tables.as_ref().is_some_and(|it| it.publication != *name);
    let was_relayed = last.coverage.contains_key(&outbox.to_string());
    if !config.outboxes.is_empty() || !has_own_publication || !was_relayed {
        return Ok(());
    }
    if !publication::coverage(database, name, &outbox).await?.is_some_and(|found| found.listed) {
        return Ok(());
    }
    Err(Fault::config(format!("{outbox} was an outbox, and with [tables] it needs a section"))
        .why("Its events would be passed over.")
        .fix(format!(
            "add [outbox] with table = \"{outbox}\"; or, to retire it, ALTER PUBLICATION {} DROP TABLE {outbox};",
            escape_identifier(name)
        )))
}

/// The stream options for adopting a slot that something else created. The tables' publication is
/// added later, unless it can be assumed to be older than the slot.
pub async fn adopted_stream_options(
    config: &Config,
    database: &Database,
    wanted: &StreamOptions,
) -> Result<StreamOptions, Fault> {
    let mut stream_options = wanted.clone();
    let Some(tables) = &config.tables else { return Ok(stream_options) };
    let is_older = tables.publication == config.postgres.publication
        || tables.takes_over
            && !tables.owns_publication
            && publication::exists(database, &tables.publication).await?;
    if !is_older {
        stream_options.publications.truncate(1);
        stream_options.tables = false;
    }
    Ok(stream_options)
}

/// Updates a new leader's checkpoint to match the `captured` tables. Returns those to read in the
/// snapshot that a new slot `exported`. `capture_start` is `None` until the stream options match
/// the configuration.
pub async fn begin(
    config: &Config,
    checkpoint: &mut Checkpoint,
    captured: &[CapturedTable],
    capture_start: Option<CaptureStart>,
    exported: Option<&Snapshot>,
) -> Result<Vec<CapturedTable>, Fault> {
    let mut with_rows = Vec::new();
    let Some((tables, capture_start)) = config.tables.as_ref().zip(capture_start) else {
        // Forgets the tables that are no longer captured. Their changes are skipped from here on.
        checkpoint.tables.retain(|name, _| captured.iter().any(|it| it.name.to_string() == *name));
        return Ok(with_rows);
    };
    let is_known = |name: &TableName| {
        captured.iter().any(|it| it.name == *name)
            || checkpoint.exclusions.0.values().any(|it| it.names.contains(name))
    };
    for (table, _) in tables.named_columns().filter(|(of, _)| !is_known(of)) {
        tracing::warn!(
            "[tables] names a column of {table}, and no such table is published; is it misspelt?"
        );
    }
    sync_table_states(checkpoint, captured, tables, capture_start);
    let Some(exported) = exported else { return Ok(with_rows) };
    for table in captured {
        let state = checkpoint.tables.get_mut(&table.name.to_string());
        let Some(state) = state.filter(|state| state.snapshot.is_some()) else { continue };
        match table.rows(exported.database()).pin().await? {
            Some(true) => with_rows.push(table.clone()),
            Some(false) => state.snapshot = None,
            // The table was rewritten or replaced since. It is read later, in another snapshot.
            None => {}
        }
    }
    Ok(with_rows)
}
