//! Answers the snapshot source's queries, on connections of its own.

use super::chunk_reader::{CHANGING, ChunkReader, WRITER};
use super::first_reader::FirstReader;
use crate::config::{Config, Tables};
use crate::item::{ChunkQuery, RowAnswer, RowQuery};
use crate::model::{Fault, Lsn, XidSnapshot};
use crate::ports::Catalog;

pub enum SnapshotReader<D: Catalog> {
    /// It has no connection, and so neither a snapshot nor locks.
    Closed,
    First(Box<FirstReader<D>>),
    Chunks(ChunkReader<D>),
}

impl<D: Catalog> SnapshotReader<D> {
    /// `database` is the leader's connection, which is outside any snapshot.
    pub async fn answer(
        &mut self,
        config: &Config,
        database: &D,
        query: RowQuery,
    ) -> Result<RowAnswer, Fault> {
        use SnapshotReader::{Chunks, Closed, First};
        match (query, &mut *self) {
            (RowQuery::Outbox { index, relation }, First(first)) => {
                first.outbox(config, database, index, relation).await
            }
            (RowQuery::Table { table, member }, First(first)) => {
                let answer = first.table(config, database, table, member).await?;
                Ok(answer.unwrap_or(RowAnswer::Deferred(CHANGING, None)))
            }
            (RowQuery::Table { .. }, _) => Ok(RowAnswer::Deferred(CHANGING, None)),
            (RowQuery::More, First(first)) => first.more().await.map(RowAnswer::More),
            (RowQuery::More, Chunks(chunks)) => chunks.more().await.map(RowAnswer::More),
            (RowQuery::Writers(table_oid), _) => {
                *self = Closed;
                *self = Chunks(ChunkReader::connect(database).await?);
                let writers = database.writers(Some(table_oid)).await?;
                let now = database.xid_snapshot(&[]).await?;
                // Earlier WAL may show that the table or a column had an excluded name.
                let has_exclusions = config.tables.as_ref().is_some_and(Tables::has_exclusions);
                if has_exclusions || database.reads_replica() {
                    return after_stream(database, writers, now).await;
                }
                Ok(RowAnswer::Writers(writers, now, Lsn(0)))
            }
            // A replica cannot tell which transactions have ended. So the primary is asked, and the
            // stream then shows when the replica has got as far.
            (RowQuery::Chunk(query), _)
                if database.reads_replica() && !query.writers.is_empty() =>
            {
                let now = database.xid_snapshot(&[]).await?;
                match now.sees_all(&query.writers) {
                    true => after_stream(database, Vec::new(), now).await,
                    false => Ok(RowAnswer::Deferred(WRITER, None)),
                }
            }
            // A replica has replayed all that it has streamed.
            (RowQuery::Chunk(query), Chunks(chunks)) if database.reads_replica() => {
                chunks.chunk(config, database, ChunkQuery { published: Vec::new(), ..query }).await
            }
            (RowQuery::Chunk(query), Chunks(chunks)) => chunks.chunk(config, database, query).await,
            _ => unreachable!("a pass starts in the first snapshot, or with `Writers`"),
        }
    }
}

/// Has the first chunk wait until the stream has reached `now`.
async fn after_stream(
    database: &impl Catalog,
    writers: Vec<u32>,
    now: XidSnapshot,
) -> Result<RowAnswer, Fault> {
    let lsn = now.lsn;
    database.flush_wal(lsn).await?;
    Ok(RowAnswer::Writers(writers, now, lsn))
}
