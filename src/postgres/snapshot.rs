//! A read-only REPEATABLE READ transaction, for reading an outbox's existing rows.

use futures_util::Stream;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::SimpleQueryRow;

use super::{Database, catalog};
use crate::model::{Fault, Relation, TableName};

/// A connection that sees the database as of one moment.
pub struct Snapshot(Database);

impl Snapshot {
    /// Uses the snapshot that a new slot `exported`, or else takes a new one.
    pub async fn open(database: Database, exported: Option<&str>) -> Result<Self, Fault> {
        Snapshot::begin(&database, exported).await?;
        Ok(Snapshot(database))
    }

    /// Begins the transaction on a borrowed connection, which can be reused after a ROLLBACK.
    pub async fn begin(database: &Database, exported: Option<&str>) -> Result<(), Fault> {
        let import = exported
            .map(|name| format!("SET TRANSACTION SNAPSHOT {};", escape_literal(name)))
            .unwrap_or_default();
        // With row security off, a policy that would hide rows is an error.
        let statements = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {import}
             SET LOCAL row_security = off; SET LOCAL idle_in_transaction_session_timeout = 0;"
        );
        database.run("open a snapshot", &statements).await
    }

    pub fn database(&self) -> &Database {
        &self.0
    }

    pub async fn has_rows(&self, table: &TableName) -> Result<bool, Fault> {
        Ok(catalog::count_rows(&self.0, table, 1).await? > 0)
    }

    /// Streams the rows in pgoutput's text form. They come oldest first as far as that is known: by
    /// [`Relation::ordering`], then by physical location.
    pub async fn rows(
        &self,
        relation: &Relation,
        created_at: Option<&str>,
        id: Option<&str>,
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow, Fault>> + use<>, Fault> {
        let order: String =
            relation.ordering(created_at, id).map(|name| escape_identifier(name) + ", ").collect();
        let columns: Vec<_> = relation.columns.iter().map(|c| escape_identifier(&c.name)).collect();
        let statement = format!(
            "SELECT {} FROM {} ORDER BY {order}tableoid, ctid",
            columns.join(", "),
            relation.table.quoted()
        );
        self.0.stream(format!("read the rows of {}", relation.table), &statement).await
    }
}
