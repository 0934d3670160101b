//! Publishes a captured table's existing rows, and tracks the snapshot's progress.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio_postgres::SimpleQueryRow;

use super::changes::CapturedLayout;
use super::{Leader, LeaderExit};
use crate::model::{
    Cell, Delivery, Fault, Lsn, Operation, Position, RowChange, SnapshotMarker, SnapshotProgress,
    SourceInfo, TableSchema,
};
use crate::postgres::xid_snapshot::XidSnapshot;
use crate::postgres::{Database, Snapshot};
use crate::relay::rejected_records::ItemId;
use crate::relay::tables::CapturedTable;

const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(10);
/// About this much is read again after a crash in at-least-once mode.
const CURSOR_INTERVAL: Duration = Duration::from_secs(1);
/// Of a position's 48-bit ordinal, this many bits count the leader's rows. The rest are its term.
const ROW_BITS: u32 = 36;
const TERM_BITS: u32 = 12;

/// The last snapshot row that was sent. A checkpoint stores it only if it covers all sent records.
pub struct Cursor {
    pub table: String,
    pub progress: SnapshotProgress,
    stored_at: Instant,
    logged_at: Instant,
}

/// Where a snapshot's rows come from.
#[derive(Clone, Copy)]
pub(super) struct RowOrigin {
    pub table_oid: u32,
    pub source_info: SourceInfo,
}

impl RowOrigin {
    pub fn now(table: &CapturedTable, xid_snapshot: &XidSnapshot) -> RowOrigin {
        let commit_time_us = jiff::Timestamp::now().as_microsecond();
        let source_info = SourceInfo {
            commit_time_us,
            xid: xid_snapshot.next_xid,
            lsn: xid_snapshot.lsn,
            last_commit_lsn: None,
        };
        RowOrigin { table_oid: table.oid, source_info }
    }
}

impl<'a> Leader<'a> {
    /// Publishes the non-empty `tables` as of the new slot's snapshot, before any change.
    pub(super) async fn publish_first_snapshot(
        &mut self,
        snapshot: &Snapshot,
        tables: &[CapturedTable],
    ) -> Result<(), LeaderExit> {
        for (index, table) in tables.iter().enumerate() {
            let (is_first, is_last) = (index == 0, index + 1 == tables.len());
            let place = |is_first_row, is_last_row| match (is_first_row, is_last_row) {
                (_, true) if is_last => SnapshotMarker::Last,
                (true, _) if is_first => SnapshotMarker::First,
                (_, true) => SnapshotMarker::LastOfTable,
                (true, _) => SnapshotMarker::FirstOfTable,
                _ => SnapshotMarker::Within,
            };
            if let Some(layout) = self.open_table(snapshot.database(), table, None).await? {
                self.publish_whole_table(snapshot.database(), table, layout, place).await?;
            }
        }
        Ok(())
    }

    /// Returns the table's layout as `database` sees it, and sets the cursor for it. `None` if the
    /// key has changed since the catalog scan. Reuses `earlier` if the schema is the same.
    pub(super) async fn open_table(
        &mut self,
        database: &Database,
        table: &CapturedTable,
        earlier: Option<CapturedLayout<'a>>,
    ) -> Result<Option<CapturedLayout<'a>>, Fault> {
        let table_schema =
            table.table_schema_in(database, &self.checkpoint.source.database).await?;
        let Some((table_schema, tables)) = table_schema.zip(self.relay.config.tables.as_ref())
        else {
            return Ok(None);
        };
        self.set_cursor(table);
        let earlier = earlier.filter(|layout| *layout.table_schema() == table_schema);
        Ok(Some(earlier.unwrap_or_else(|| CapturedLayout::new(tables, table_schema))))
    }

    /// The partition or child that the table's snapshot reads. `None` if it reads the whole table.
    pub(super) fn snapshot_member(&self, table: &CapturedTable) -> Option<u32> {
        self.checkpoint.tables.get(&table.name.to_string())?.snapshot_of
    }

    fn set_cursor(&mut self, table: &CapturedTable) {
        let name = table.name.to_string();
        let cursor = self.table_work.cursor.take().filter(|cursor| cursor.table == name);
        let mut cursor = cursor.unwrap_or_else(|| {
            let stored = self.checkpoint.tables.get(&name).and_then(|state| state.snapshot.clone());
            let progress = stored.unwrap_or_default();
            tracing::info!("publishing the existing rows of {name}; {} are done", progress.rows);
            Cursor { table: name, progress, stored_at: Instant::now(), logged_at: Instant::now() }
        });
        let columns = cursor.progress.last_key.iter().map(|(column, _)| column);
        if table.key_info.key.is_empty() || !columns.eq(&table.key_info.key) {
            cursor.progress = table.fresh_snapshot();
        }
        self.table_work.cursor = Some(cursor);
    }

    /// Publishes all rows in one pass, during which the stream is not read. `place` is called with
    /// whether a row is the first and whether it is the last.
    pub(super) async fn publish_whole_table(
        &mut self,
        database: &Database,
        table: &CapturedTable,
        mut layout: CapturedLayout<'_>,
        place: impl Fn(bool, bool) -> SnapshotMarker,
    ) -> Result<(), LeaderExit> {
        let (xid_snapshot, tables) = (XidSnapshot::take(database).await?, layout.tables);
        let is_kept = |column: &str| tables.keeps_column(&table.name, column);
        let source = table.rows_of(database, self.snapshot_member(table));
        let mut rows = pin!(source.read(layout.table_schema(), is_kept, &[], None).await?);
        let (mut next, mut is_first) = (self.next_row(&mut rows).await?, true);
        let mut origin = RowOrigin::now(table, &xid_snapshot);
        self.sender.progress.is_reading_whole_table = true;
        while let Some(row) = next {
            next = match rows.next().now_or_never() {
                Some(row) => row.transpose()?,
                None => {
                    self.update_snapshot_progress().await?;
                    origin = RowOrigin::now(table, &xid_snapshot);
                    self.next_row(&mut rows).await?
                }
            };
            let place = place(std::mem::take(&mut is_first), next.is_none());
            self.publish_row(&mut layout, &row, place, origin).await?;
            self.advance_cursor(layout.table_schema(), &row).await?;
        }
        self.sender.progress.is_reading_whole_table = false;
        self.finish_snapshot().await
    }

    pub(super) async fn next_row(
        &mut self,
        rows: &mut Pin<&mut impl Stream<Item = Result<SimpleQueryRow, Fault>>>,
    ) -> Result<Option<SimpleQueryRow>, LeaderExit> {
        if let Some(row) = rows.next().now_or_never() {
            return Ok(row.transpose()?);
        }
        loop {
            if let Some(row) = self.wait_for_io_or(async |_| rows.next().await).await? {
                return Ok(row.transpose()?);
            }
            self.checkpoint_if_due(false).await?;
        }
    }

    pub(super) async fn publish_row(
        &mut self,
        table: &mut CapturedLayout<'_>,
        row: &SimpleQueryRow,
        place: SnapshotMarker,
        RowOrigin { table_oid, source_info }: RowOrigin,
    ) -> Result<(), LeaderExit> {
        let cells: Vec<Cell<'_>> = (0..row.len()).map(|column| row.get(column).into()).collect();
        table.relax_not_null(&cells);
        let mut identity = DefaultHasher::new();
        match &table.table_schema().key[..] {
            [] => self.table_work.cursor.as_ref().map(|it| it.progress.rows).hash(&mut identity),
            key => key.iter().for_each(|at| cells[*at].hash(&mut identity)),
        }
        let item_id = ItemId::TableRow { table_oid, row: identity.finish() };
        let operation = Operation::Read(place);
        let change = RowChange {
            operation,
            before: None,
            after: Some(&cells),
            counterpart: None,
            source_info,
        };
        let position = self.next_row_position();
        self.publish_record(&table.format, &change, position, item_id).await
    }

    /// The position for a snapshot row: one byte before the current or next transaction. Commit
    /// LSNs are even, so none collides. The term separates it from an earlier leader's rows.
    fn next_row_position(&mut self) -> Position {
        let lsn = Lsn(self.sender.progress.read().lsn.0.saturating_sub(1));
        let term = self.checkpoint.term % (1 << TERM_BITS);
        self.table_work.rows_published += 1;
        Position {
            lsn,
            ordinal: term << ROW_BITS | (self.table_work.rows_published % (1 << ROW_BITS)),
        }
    }

    /// Moves the cursor past `row`. Call in key order, with no wait since the row was published.
    pub(super) async fn advance_cursor(
        &mut self,
        table_schema: &TableSchema,
        row: &SimpleQueryRow,
    ) -> Result<(), LeaderExit> {
        if let Some(Cursor { progress, .. }) = &mut self.table_work.cursor {
            if progress.last_key.is_empty() {
                progress
                    .last_key
                    .extend(table_schema.key_names().map(|name| (name.clone(), String::new())));
            }
            for ((_, value), at) in progress.last_key.iter_mut().zip(&table_schema.key) {
                row.get(*at).unwrap_or_default().clone_into(value);
            }
            progress.rows += 1;
        }
        self.after_event().await
    }

    /// Checkpoints and logs the snapshot's progress, and runs the periodic tasks, when each is due.
    pub(super) async fn update_snapshot_progress(&mut self) -> Result<(), LeaderExit> {
        self.checkpoint_if_due(false).await?;
        self.run_periodic_tasks().await?;
        let Some(cursor) = &mut self.table_work.cursor else { return Ok(()) };
        if cursor.logged_at.elapsed() >= PROGRESS_LINE_INTERVAL {
            cursor.logged_at = Instant::now();
            tracing::info!("published {} of {}", cursor.progress, cursor.table);
        }
        // In at-least-once mode, only a checkpoint with nothing in flight can store the cursor.
        if self.checkpoint.delivery == Delivery::AtLeastOnce
            && cursor.stored_at.elapsed() >= CURSOR_INTERVAL
        {
            self.flush_and_checkpoint().await?;
        }
        Ok(())
    }

    /// Copies the cursor into the checkpoint. Call only if that covers all sent records.
    pub(super) fn store_cursor(&mut self) {
        if let Some(cursor) = &mut self.table_work.cursor
            && let Some(state) = self.checkpoint.tables.get_mut(&cursor.table)
        {
            state.snapshot = Some(cursor.progress.clone());
            cursor.stored_at = Instant::now();
        }
    }

    pub(super) async fn finish_snapshot(&mut self) -> Result<(), LeaderExit> {
        // In at-least-once mode a checkpoint can be acked before the records ahead of it.
        self.drain().await?;
        let Some(Cursor { table, progress, .. }) = self.table_work.cursor.take() else {
            return Ok(());
        };
        if let Some(state) = self.checkpoint.tables.get_mut(&table) {
            if state.snapshot_of.is_none() {
                self.checkpoint.unpublished.forget_closed_gap(&table);
            }
            state.finish_pass(progress.rows);
        }
        self.flush_and_checkpoint().await?;
        tracing::info!("published the {} existing rows of {table}", progress.rows);
        Ok(())
    }
}
