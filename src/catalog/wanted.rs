//! Which table names the configuration selects.

use crate::config::Config;
use crate::dead_letters::migrations;
use crate::model::TableName;
use crate::plan::RESENDS_TABLE;
use crate::postgres::PAUSES_TABLE;

/// Whether the configuration asks for the changes of a table with this name.
pub fn is_wanted(config: &Config, table: &TableName) -> bool {
    config.tables.as_ref().is_some_and(|tables| tables.rank(table).is_some())
        && !is_reserved(config, table)
}

/// Whether the table is an outbox or one of the relay's own. No pattern selects those.
pub fn is_reserved(config: &Config, table: &TableName) -> bool {
    is_relays_own(config, table)
        || config
            .outboxes
            .iter()
            .any(|outbox| outbox.table == *table || outbox.matches_table(table))
}

pub fn is_relays_own(config: &Config, table: &TableName) -> bool {
    table.schema == config.postgres.schema
        && (migrations::TABLES.contains(&table.name.as_str())
            || [RESENDS_TABLE, PAUSES_TABLE].contains(&table.name.as_str()))
}
