//! What a new leader asks the catalog about the publications that were in use before it.

use postgres_protocol::escape::escape_identifier;

use crate::config::{Config, default_outbox_table};
use crate::model::{Checkpoint, Fault, StreamOptions};
use crate::postgres::{Database, publication};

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
