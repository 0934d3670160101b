//! SQL access to the dead letters for reports and other queries on the outbox.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::migrations::Installed;
use crate::config::Config;
use crate::model::Fault;
use crate::postgres::Database;

pub struct DeadLetterQuery {
    /// A SQL fragment to follow FROM, which selects this relay's dead letters as `l`. It ends in a
    /// WHERE clause, so callers can append conditions with AND.
    pub source: String,
}

impl DeadLetterQuery {
    /// Returns `None` if the relay's own tables do not exist, in which case it has no dead letters.
    pub async fn open(
        database: &Database,
        config: &Config,
    ) -> Result<Option<DeadLetterQuery>, Fault> {
        let schema = &config.postgres.schema;
        let source = format!(
            "{}.dead_letters l WHERE l.relay = {}",
            escape_identifier(schema),
            escape_literal(&config.name)
        );
        Ok(Installed::find(database, schema)
            .await?
            .has_tables()
            .then_some(DeadLetterQuery { source }))
    }

    /// Returns the number of open dead letters, and how many of those are held.
    pub async fn count_open(database: &Database, config: &Config) -> Result<(i64, i64), Fault> {
        let Some(DeadLetterQuery { source }) = DeadLetterQuery::open(database, config).await?
        else {
            return Ok((0, 0));
        };
        let statement = format!(
            "SELECT count(*), count(*) FILTER (WHERE kind = 'held') FROM {source} AND closed_at IS NULL"
        );
        let row = database.query_one("count the dead letters", &statement, &[]).await?;
        Ok((row.get(0), row.get(1)))
    }
}
