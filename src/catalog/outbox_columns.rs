//! Reads the columns of an outbox's table, as its plan needs them.

use crate::config::{Config, Outbox};
use crate::model::{ColumnDefinition, Fault, Relation, Side};
use crate::plan::OutboxColumns;
use crate::postgres::{Database, catalog, columns};

/// Replaces the relation's domains by their base types. Returns the column definitions, if
/// the outbox's records depend on them.
pub async fn resolve_types(
    database: &Database,
    outbox: &Outbox,
    relation: &mut Relation,
) -> Result<Vec<ColumnDefinition>, Fault> {
    let definitions = match outbox.needs_types() {
        true => columns::describe(database, relation).await?,
        false => Vec::new(),
    };
    catalog::resolve_domains(database, relation).await?;
    Ok(definitions)
}

/// The column definitions for a row that was stored as text, from the table's current schema.
pub async fn current_definitions(
    database: &Database,
    outbox: &Outbox,
) -> Result<Vec<ColumnDefinition>, Fault> {
    if !outbox.needs_types() {
        return Ok(Vec::new());
    }
    let relation = catalog::describe(database, &outbox.table).await?.ok_or_else(|| {
        Fault::wait(
            Side::Other,
            format!(
                "table {} does not exist, so the types of its columns cannot be read",
                outbox.table
            ),
        )
    })?;
    columns::describe(database, &relation).await
}

pub async fn outbox_columns(
    database: &Database,
    config: &Config,
    outbox: &Outbox,
) -> Result<OutboxColumns, Fault> {
    let Some(mut relation) = catalog::describe(database, &outbox.table).await? else {
        return Err(Fault::wait(Side::Postgres, format!("table {} does not exist", outbox.table))
            .why("Its columns tell which part of a dead letter is the payload."));
    };
    catalog::resolve_domains(database, &mut relation).await?;
    // `prattrs` is read through jsonb, because PostgreSQL 14 does not have that column.
    let statement = "
            SELECT (SELECT array_agg(attname::text) FROM pg_publication p
                    JOIN pg_publication_rel r ON prpubid = p.oid JOIN pg_attribute ON attrelid = prrelid
                    WHERE pubname = $2::text AND prrelid = $1 AND to_jsonb(r) -> 'prattrs' @> to_jsonb(attnum)),
                   EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND attisdropped)";
    let publication = &config.postgres.publication;
    let row =
        database.query_one("look up a table", statement, &[&relation.oid, publication]).await?;
    Ok(OutboxColumns {
        columns: relation.columns,
        published: row.get(0),
        has_dropped_columns: row.get(1),
    })
}
