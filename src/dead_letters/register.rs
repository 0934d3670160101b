//! What reports on the outbox need to know of the dead letters.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::migrations::Installed;
use crate::config::Config;
use crate::model::Fault;
use crate::postgres::Database;

pub struct Register {
    /// What follows FROM to give this relay's letters as `l`, up to and including a WHERE clause.
    pub source: String,
}

impl Register {
    /// `None` when the relay has no tables, and so no letters.
    pub async fn open(database: &Database, config: &Config) -> Result<Option<Register>, Fault> {
        let schema = &config.postgres.schema;
        let source = format!(
            "{}.dead_letters l WHERE l.relay = {}",
            escape_identifier(schema),
            escape_literal(&config.name)
        );
        Ok(Installed::find(database, schema).await?.has_tables().then_some(Register { source }))
    }

    /// The open letters, and the held ones among them.
    pub async fn count_open(database: &Database, config: &Config) -> Result<(i64, i64), Fault> {
        let Some(Register { source }) = Register::open(database, config).await? else {
            return Ok((0, 0));
        };
        let statement = format!(
            "SELECT count(*), count(*) FILTER (WHERE kind = 'held') FROM {source} AND closed_at IS NULL"
        );
        let row = database.query_one("count the dead letters", &statement, &[]).await?;
        Ok((row.get(0), row.get(1)))
    }
}
