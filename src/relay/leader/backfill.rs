//! Takes an incremental snapshot of a table while streaming continues.
//!
//! Rows are read in chunks, each in its own transaction snapshot. A chunk is kept until the stream
//! has passed that snapshot, so that its rows follow every change that they contain. If a newer
//! change to one of them arrives first, that row is published just before the change. So a key's
//! records never go back in time, and nothing is written to the database.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio_postgres::SimpleQueryRow;

use super::changes::CapturedLayout;
use super::snapshot_rows::RowOrigin;
use super::{Leader, LeaderExit};
use crate::config::Tables;
use crate::model::{Change, Fault, Lsn, SnapshotMarker, TableSchema, lock};
use crate::plan::changes::key_text;
use crate::postgres::xid_snapshot::{self, XidSnapshot};
use crate::postgres::{Database, Snapshot};
use crate::relay::tables::CapturedTable;

/// The size limit of a chunk. One row may exceed it.
const CHUNK_BYTES: usize = 4 << 20;
const BOOKKEEPING_BYTES_PER_COLUMN: usize = 32;
const BOOKKEEPING_BYTES_PER_ROW: usize = 128;
const FIRST_CHUNK_ROWS: usize = 32;
/// Past this many tracked xids, it is cheaper to ask the server which transactions are writing.
const MAX_AWAITED_XIDS: usize = 100_000;
/// The lock timeout is short because the stream is not read while a chunk is.
const SESSION_SETTINGS: &str = "SET lock_timeout = '50ms'; SET idle_session_timeout = 0";
const WAIT_WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Backfill<'a> {
    pub table: CapturedTable,
    database: Database,
    layout: Option<CapturedLayout<'a>>,
    /// Transactions that may have written before the table was in the publication, or whose changes
    /// an earlier leader published. A chunk must see them.
    writers: Vec<u32>,
    /// Transactions whose changes this leader has published. A chunk must see them too.
    published: Vec<u32>,
    xid_snapshot: XidSnapshot,
    /// With exclusions, the LSN that the stream must reach before the first chunk is read. Earlier
    /// WAL may show that the table or a column had an excluded name.
    start_lsn: Option<Lsn>,
    chunk: Option<Chunk>,
    chunk_rows: usize,
    waiting_since: Option<Instant>,
}

struct Chunk {
    rows: Vec<SimpleQueryRow>,
    /// The rows that are not yet published, by key. Built when a change first needs it.
    unpublished: Option<HashMap<String, usize>>,
    origin: RowOrigin,
    is_cut_short: bool,
    is_last: bool,
}

/// Why no chunk can be read just now.
struct WaitReason(&'static str);

impl Backfill<'_> {
    /// The LSN that the stream must reach before the snapshot can continue.
    pub fn awaited_lsn(&self) -> Option<Lsn> {
        self.chunk.as_ref().map(|_| self.xid_snapshot.lsn).or(self.start_lsn)
    }

    /// Waits briefly for published transactions to become visible. Under steady writes with a
    /// synchronous standby, the newest commit seldom is yet.
    async fn await_visibility(&mut self) -> Result<(), Fault> {
        if !self.published.is_empty() {
            self.xid_snapshot = XidSnapshot::after(&self.database, &self.published).await?;
            self.published.retain(|xid| !self.xid_snapshot.sees(*xid));
        }
        Ok(())
    }
}

impl<'a> Leader<'a> {
    pub(super) async fn start_backfill(
        &mut self,
        table: CapturedTable,
    ) -> Result<Backfill<'a>, Fault> {
        let database = self.connect_for_chunks().await?;
        let writers = xid_snapshot::writers(&database, Some(table.oid)).await?;
        let xid_snapshot = XidSnapshot::take(&database).await?;
        let has_exclusions = self.relay.config.tables.as_ref().is_some_and(Tables::has_exclusions);
        if has_exclusions {
            xid_snapshot.flush_wal(&database).await?;
        }
        Ok(Backfill {
            published: Vec::new(),
            writers,
            start_lsn: has_exclusions.then_some(xid_snapshot.lsn),
            xid_snapshot,
            table,
            database,
            layout: None,
            chunk: None,
            chunk_rows: FIRST_CHUNK_ROWS,
            waiting_since: None,
        })
    }

    async fn connect_for_chunks(&self) -> Result<Database, Fault> {
        let database = self.database.another(&self.relay.connector).await?;
        database.run("prepare a snapshot", SESSION_SETTINGS).await?;
        Ok(database)
    }

    /// Publishes the chunk that is due, if there is one, and reads the next.
    pub(super) async fn advance(&mut self, mut backfill: Backfill<'a>) -> Result<(), LeaderExit> {
        backfill.start_lsn.take_if(|lsn| self.sender.progress.read().lsn >= *lsn);
        if backfill.start_lsn.is_some() {
            self.table_work.backfill = Some(backfill);
            return Ok(());
        }
        if let Some((chunk, layout)) = backfill.chunk.take().zip(backfill.layout.as_mut()) {
            self.publish_chunk(layout, &chunk).await?;
            if chunk.is_last {
                return self.finish_snapshot().await;
            }
        }
        backfill.await_visibility().await?;
        Snapshot::begin(&backfill.database, None).await?;
        let outcome = match self.read_chunk(&mut backfill).await {
            Err(LeaderExit::Fault(fault)) if fault.is_lock_timeout() => {
                Err(WaitReason("a lock on it"))
            }
            outcome => outcome?,
        };
        if backfill.chunk.as_ref().is_some_and(|chunk| chunk.is_cut_short) {
            // Reconnects, since the rest of the query's rows could take long to arrive.
            backfill.database = self.connect_for_chunks().await?;
        } else {
            backfill.database.run("end a snapshot", "ROLLBACK").await?;
        }
        match outcome {
            Ok(()) if backfill.chunk.is_none() => return Ok(()),
            Ok(()) => {
                backfill.waiting_since = None;
                backfill.xid_snapshot.flush_wal(&backfill.database).await?;
            }
            Err(WaitReason(cause)) => {
                let since = backfill.waiting_since.get_or_insert_with(Instant::now);
                if since.elapsed() >= WAIT_WARNING_INTERVAL {
                    *since = Instant::now();
                    tracing::warn!("the snapshot of {} waits for {cause}", backfill.table.name);
                }
                self.table_work.defer();
            }
        }
        self.table_work.backfill = Some(backfill);
        Ok(())
    }

    /// Reads the next chunk. A table without a key has no chunks, and is published whole at once.
    async fn read_chunk(
        &mut self,
        backfill: &mut Backfill<'a>,
    ) -> Result<Result<(), WaitReason>, LeaderExit> {
        let Backfill { table, database, xid_snapshot, writers, published, .. } = backfill;
        *xid_snapshot = XidSnapshot::take(database).await?;
        if !writers.iter().chain(&*published).all(|xid| xid_snapshot.sees(*xid)) {
            return Ok(Err(WaitReason(
                "a transaction that wrote to it; pg_stat_activity shows which",
            )));
        }
        let settings = self.relay.config.tables.as_ref();
        if settings.is_some_and(|it| table.has_new_exclusion(it, &lock(&self.exclusions))) {
            return Ok(Err(WaitReason("the next scan of the catalog, which applies an exclusion")));
        }
        let source = table.rows_of(database, self.snapshot_member(table));
        let layout = match source.pin().await? {
            Some(_) => self.open_table(database, table, backfill.layout.take()).await?,
            None => None,
        };
        let Some(layout) = layout else { return Ok(Err(WaitReason("it to stop changing"))) };
        if table.key_info.key.is_empty() {
            let place = |_, _| SnapshotMarker::Incremental;
            return self.publish_whole_table(database, table, layout, place).await.map(Ok);
        }

        let after = self.table_work.cursor.as_ref().map_or(&[][..], |it| &it.progress.last_key);
        let (tables, limit) = (layout.tables, backfill.chunk_rows);
        let is_kept = |column: &str| tables.keeps_column(&table.name, column);
        let mut source =
            pin!(source.read(layout.table_schema(), is_kept, after, Some(limit)).await?);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES
            && let Some(row) = self.next_row(&mut source).await?
        {
            bytes += row_bytes(&row);
            rows.push(row);
        }
        let is_cut_short = bytes >= CHUNK_BYTES;
        let is_last = !is_cut_short && rows.len() < limit;
        // Aims a little below the limit, since rows read past it are discarded.
        let fitting = rows.len() * (CHUNK_BYTES / 8 * 7) / bytes.max(1);
        backfill.chunk_rows = fitting.clamp(1, limit * 8);
        let origin = RowOrigin::now(table, xid_snapshot);
        backfill.chunk = Some(Chunk { rows, unpublished: None, origin, is_cut_short, is_last });
        backfill.layout = Some(layout);
        Ok(Ok(()))
    }

    async fn publish_chunk(
        &mut self,
        layout: &mut CapturedLayout<'_>,
        chunk: &Chunk,
    ) -> Result<(), LeaderExit> {
        for row in &chunk.rows {
            let is_unpublished = (chunk.unpublished.as_ref()).is_none_or(|keys| {
                keys.contains_key(&*key_text(layout.table_schema(), |at| row.get(at)))
            });
            if is_unpublished {
                self.publish_row(layout, row, SnapshotMarker::Incremental, chunk.origin).await?;
            }
            self.advance_cursor(layout.table_schema(), row).await?;
        }
        self.update_snapshot_progress().await
    }

    /// Publishes the chunk's row that a newer `change` is about to overtake. Call before publishing
    /// a change of the table, or with `None` before a truncate.
    pub(super) async fn publish_overtaken_row(
        &mut self,
        table_schema: &TableSchema,
        change: Option<&Change<'_>>,
        xid: u32,
    ) -> Result<(), LeaderExit> {
        let is_concerned = |it: &mut Backfill<'_>| {
            it.table.name == table_schema.table && !it.xid_snapshot.sees(xid)
        };
        let Some(mut backfill) = self.table_work.backfill.take_if(is_concerned) else {
            return Ok(());
        };
        if backfill.published.last() != Some(&xid) {
            backfill.published.push(xid);
        }
        let change = change.filter(|_| table_schema.key_names().eq(&backfill.table.key_info.key));
        match (change, &mut backfill.chunk, &mut backfill.layout) {
            (Some(change), Some(Chunk { rows, unpublished, origin, .. }), Some(layout)) => {
                let unpublished = unpublished.get_or_insert_with(|| {
                    let key = |row: &SimpleQueryRow| {
                        key_text(layout.table_schema(), |at| row.get(at)).into_owned()
                    };
                    rows.iter().map(key).zip(0..).collect()
                });
                let row = change.before.as_ref().or(change.after.as_ref());
                let key = row.map(|row| key_text(table_schema, |at| row[at].text()));
                if let Some(place) = key.and_then(|key| unpublished.remove(&*key)) {
                    self.publish_row(layout, &rows[place], SnapshotMarker::Incremental, *origin)
                        .await?;
                    self.after_event().await?;
                }
            }
            // The rows that this makes stale are unknown, so the chunk is read again.
            _ => backfill.chunk = None,
        }
        self.table_work.backfill =
            Some(backfill).filter(|it| it.published.len() <= MAX_AWAITED_XIDS);
        Ok(())
    }
}

fn row_bytes(row: &SimpleQueryRow) -> usize {
    let column = |at| row.get(at).map_or(0, str::len) + BOOKKEEPING_BYTES_PER_COLUMN;
    BOOKKEEPING_BYTES_PER_ROW + (0..row.len()).map(column).sum::<usize>()
}
