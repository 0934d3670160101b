//! Gives a relay's dead letters to another name.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::migrations::Installed;
use crate::config::Config;
use crate::model::Fault;
use crate::postgres::Database;

/// Whether the relay's tables know its name from a checkpoint of another `lineage`.
pub async fn is_taken(config: &Config, database: &Database, lineage: &str) -> Result<bool, Fault> {
    let schema = &config.postgres.schema;
    let statement = format!(
        "SELECT EXISTS (SELECT FROM {}.relays WHERE name = $1 AND lineage <> $2)",
        escape_identifier(schema)
    );
    Ok(Installed::find(database, schema).await?.has_tables()
        && database
            .query_value("look for other relays", &statement, &[&config.name, &lineage])
            .await?)
}

/// The SQL that gives the letters of `old` to the name `new`. It is empty without the tables.
pub async fn sql(old: &Config, database: &Database, new: &str) -> Result<String, Fault> {
    if !Installed::find(database, &old.postgres.schema).await?.has_tables() {
        return Ok(String::new());
    }
    let schema = escape_identifier(&old.postgres.schema);
    let [old, new] = [&*old.name, new].map(escape_literal);
    // Both names have a row if the old one has led again since an earlier move.
    Ok(format!(
        "DELETE FROM {schema}.relays WHERE name = {new} AND EXISTS (SELECT FROM {schema}.relays WHERE name = {old});
         UPDATE {schema}.relays SET name = {new} WHERE name = {old};
         UPDATE {schema}.dead_letters SET relay = {new} WHERE relay = {old};"
    ))
}
