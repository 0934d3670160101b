//! Reading the rows that a table held before the slot began.

use futures_util::{Stream, TryStreamExt};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::types::Type;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::database::sql_fault;
use super::{Database, catalog};
use crate::model::{Fault, Relation, TableName};

/// A connection that sees the database as of one moment.
pub struct Snapshot(Database);

impl Snapshot {
    /// As of the snapshot that a new slot `exported`, or else as of now.
    pub async fn open(database: Database, exported: Option<&str>) -> Result<Self, Fault> {
        let import = exported
            .map(|name| format!("SET TRANSACTION SNAPSHOT {};", escape_literal(name)))
            .unwrap_or_default();
        // With row security off, a policy that would hide rows is an error.
        let statements = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {import}
             SET LOCAL row_security = off; SET LOCAL idle_in_transaction_session_timeout = 0;"
        );
        database.run("open a snapshot", &statements).await?;
        Ok(Snapshot(database))
    }

    pub async fn has_rows(&self, table: &TableName) -> Result<bool, Fault> {
        Ok(catalog::count_rows(&self.0, table, 1).await? > 0)
    }

    /// Streams the rows, in the text form that the WAL would give, oldest first as far as the
    /// table can tell: by `created_at`, by an `id` that is a number, then by place on disk.
    pub async fn rows(
        &self,
        relation: &Relation,
        created_at: Option<&str>,
        id: Option<&str>,
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow, Fault>> + use<>, Fault> {
        let column = |name| relation.columns.iter().find(|column| Some(&*column.name) == name);
        let integers = [Type::INT2.oid(), Type::INT4.oid(), Type::INT8.oid()];
        let order: String =
            [column(created_at), column(id).filter(|id| integers.contains(&id.type_oid))]
                .into_iter()
                .flatten()
                .map(|column| escape_identifier(&column.name) + ", ")
                .collect();
        let columns: Vec<_> = relation.columns.iter().map(|c| escape_identifier(&c.name)).collect();
        let statement = format!(
            "SELECT {} FROM {} ORDER BY {order}tableoid, ctid",
            columns.join(", "),
            relation.table.quoted()
        );
        let doing = format!("read the rows of {}", relation.table);
        let messages = self.0.sql.simple_query_raw(&statement).await;
        let messages = messages.map_err(|error| sql_fault(&doing, &error))?;
        Ok(messages.map_err(move |error| sql_fault(&doing, &error)).try_filter_map(|message| {
            std::future::ready(Ok(match message {
                SimpleQueryMessage::Row(row) => Some(row),
                _ => None,
            }))
        }))
    }
}
