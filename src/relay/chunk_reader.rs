//! Reads a table beside the stream, each chunk in a transaction of its own.
//!
//! A standby's snapshot does not list open transactions. So there a chunk is placed by the replay
//! positions before and after it, and read again if a commit between them changes one of its rows.

use std::rc::Rc;

use futures_util::future::try_join;

use crate::config::Config;
use crate::item::{ChunkQuery, RowAnswer};
use crate::model::{Fault, KeyRange, Lsn, Rows, TableSchema};
use crate::plan::TablePlan;
use crate::ports::{Catalog, RowStream, TableQuery};
use crate::source::{BATCH_BYTES, CHUNK_BYTES};

pub const WRITER: &str = "a transaction that wrote to it; pg_stat_activity shows which";
pub const CHANGING: &str = "it to stop changing";

pub struct ChunkReader<D: Catalog> {
    connection: D,
    rows: Option<D::Rows>,
    /// Whether the last query on this connection has returned a chunk, and so a current plan.
    has_read_chunk: bool,
}

impl<D: Catalog> ChunkReader<D> {
    pub async fn connect(database: &D) -> Result<Self, Fault> {
        Ok(ChunkReader {
            connection: database.another_for_chunks().await?,
            rows: None,
            has_read_chunk: false,
        })
    }

    /// More rows of a chunk without a limit.
    pub async fn more(&mut self) -> Result<Rows, Fault> {
        self.rows.as_mut().expect("a query is running").next_rows(BATCH_BYTES).await
    }

    pub async fn chunk(
        &mut self,
        config: &Config,
        database: &D,
        query: ChunkQuery,
    ) -> Result<RowAnswer, Fault> {
        // Under steady writes with a synchronous standby, the newest commit is seldom visible yet.
        let seen = match query.published.is_empty() {
            true => None,
            false => Some(self.connection.xid_snapshot(&query.published).await?),
        };
        let mut next = None;
        if let Some(plan) = query.plan.clone().filter(|_| self.has_read_chunk) {
            next = self.next_chunk(database, &query, plan).await.ok().flatten();
            if next.is_none() {
                self.rows = None;
                self.connection.end().await?;
            }
        }
        let opened = match next {
            Some(answer) => Ok(answer),
            // Takes each step in turn, which tells what has changed or failed.
            None => self.open_chunk(config, database, &query).await,
        };
        self.has_read_chunk = matches!(opened, Ok(RowAnswer::Opened { .. }));
        let answer = match opened {
            Err(fault) if fault.is_lock_timeout() => RowAnswer::Deferred("a lock on it", seen),
            // A privilege is missing, or the table was altered since the scan.
            Err(fault) if fault.is_about_statement() => RowAnswer::Blocked(fault),
            Ok(RowAnswer::Deferred(cause, _)) => RowAnswer::Deferred(cause, seen),
            answer => answer?,
        };
        match &answer {
            RowAnswer::Opened { .. } if query.limit.is_none() => {}
            // Reconnects, since the rest of the query's rows could take long to arrive.
            RowAnswer::Opened { rows, .. } if !rows.is_last => {
                self.rows = None;
                *self = ChunkReader::connect(database).await?;
            }
            _ => {
                self.rows = None;
                self.connection.end().await?;
            }
        }
        Ok(answer)
    }

    /// Reads a chunk in one round trip, on the assumption that nothing has changed since the last.
    async fn next_chunk(
        &mut self,
        database: &D,
        query: &ChunkQuery,
        plan: Rc<TablePlan>,
    ) -> Result<Option<RowAnswer>, Fault> {
        match self.connection.begin_next_chunk(table_query(query, &plan)).await? {
            Some((xid_snapshot, rows)) if query.is_visible_in(&xid_snapshot) => {
                let rows = self.read_chunk(database, rows, xid_snapshot.lsn).await?;
                Ok(Some(RowAnswer::Opened { plan, xid_snapshot, rows }))
            }
            _ => Ok(None),
        }
    }

    /// Also lets the stream reach the chunk's `lsn`.
    async fn read_chunk(&mut self, database: &D, rows: D::Rows, lsn: Lsn) -> Result<Rows, Fault> {
        let reading = self.rows.insert(rows).next_rows(CHUNK_BYTES);
        Ok(try_join(reading, database.flush_wal(lsn)).await?.0)
    }

    async fn open_chunk(
        &mut self,
        config: &Config,
        database: &D,
        query: &ChunkQuery,
    ) -> Result<RowAnswer, Fault> {
        let ChunkQuery { table, member, plan, .. } = query;
        self.connection.begin(None).await?;
        let xid_snapshot = self.connection.xid_snapshot(&[]).await?;
        if !query.is_visible_in(&xid_snapshot) {
            return Ok(RowAnswer::Deferred(WRITER, None));
        }
        if self.connection.lock_table(table, *member).await?.is_none() {
            return Ok(RowAnswer::Deferred(CHANGING, None));
        }
        let table_schema = self.connection.table_schema(table).await?;
        let Some(plan) = plan_for(config, table_schema, plan.clone()) else {
            return Ok(RowAnswer::Deferred(CHANGING, None));
        };
        let rows = self.connection.table_rows(table_query(query, &plan)).await?;
        let rows = match query.limit {
            Some(_) => self.read_chunk(database, rows, xid_snapshot.lsn).await?,
            None => self.rows.insert(rows).next_rows(BATCH_BYTES).await?,
        };
        Ok(RowAnswer::Opened { plan, xid_snapshot, rows })
    }
}

fn table_query<'a>(query: &'a ChunkQuery, plan: &'a TablePlan) -> TableQuery<'a> {
    let range = KeyRange { after: &query.after, through: &[], limit: query.limit };
    TableQuery { table: &query.table, member: query.member, plan, range }
}

/// Reuses the `earlier` plan if the table's schema is the same.
fn plan_for(
    config: &Config,
    table_schema: Option<TableSchema>,
    earlier: Option<Rc<TablePlan>>,
) -> Option<Rc<TablePlan>> {
    let (table_schema, tables) = table_schema.zip(config.tables.as_ref())?;
    let same = earlier.filter(|plan| plan.table_schema() == Some(&table_schema));
    Some(same.unwrap_or_else(|| Rc::new(TablePlan::for_table(tables, table_schema))))
}
