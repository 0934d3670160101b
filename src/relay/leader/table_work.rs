//! The leader's work on captured tables between two transactions: adding new tables, and choosing
//! the next snapshot.

use std::time::{Duration, Instant};

use super::backfill::Backfill;
use super::changes::CapturedLayout;
use super::snapshot_rows::Cursor;
use super::switching::Switch;
use super::{Leader, LeaderExit};
use crate::model::{Position, TableName};
use crate::relay::tables::{self, CaptureStart, CapturedTable};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct TableWork<'a> {
    pub captured: Vec<CapturedTable>,
    /// A newer list of tables from the watch task. It is applied only between transactions.
    pending_update: Option<Vec<CapturedTable>>,
    pub switch: Option<Switch>,
    pub backfill: Option<Backfill<'a>>,
    pub cursor: Option<Cursor>,
    /// The table's layout, cached between key removals until the snapshot that follows them.
    pub removing_from: Option<CapturedLayout<'a>>,
    pub rows_published: u64,
    /// `None` when there is nothing to do.
    next_run: Option<Instant>,
}

impl TableWork<'_> {
    pub fn new(captured: Vec<CapturedTable>, switch: Option<Switch>) -> Self {
        TableWork {
            captured,
            pending_update: None,
            switch,
            backfill: None,
            cursor: None,
            removing_from: None,
            rows_published: 0,
            next_run: Some(Instant::now()),
        }
    }

    pub fn apply_catalog_state(&mut self, captured: Vec<CapturedTable>) {
        self.pending_update = (captured != self.captured).then_some(captured);
        if self.pending_update.is_some() {
            self.next_run.get_or_insert_with(Instant::now);
        }
    }

    /// Whether an incremental snapshot of the table is in progress.
    pub fn is_reading(&self, table: &TableName) -> bool {
        self.backfill.as_ref().is_some_and(|backfill| backfill.table.name == *table)
    }

    pub fn is_due(&self, read: Position) -> bool {
        let Some(next_run) = self.next_run else { return false };
        read.is_between_transactions()
            && match self.backfill.as_ref().and_then(Backfill::awaited_lsn) {
                Some(lsn) => read.lsn >= lsn,
                None => Instant::now() >= next_run,
            }
    }

    pub fn defer(&mut self) {
        self.next_run = Some(Instant::now() + RETRY_INTERVAL);
    }

    fn forget_snapshot(&mut self, table: &str) {
        self.removing_from = None;
        self.backfill.take_if(|backfill| backfill.table.name.to_string() == table);
        self.cursor.take_if(|cursor| cursor.table == table);
    }
}

impl Leader<'_> {
    pub(super) async fn work_on_tables_if_due(&mut self) -> Result<(), LeaderExit> {
        if self.table_work.is_due(self.sender.progress.read()) {
            Box::pin(self.work_on_tables()).await?;
        }
        Ok(())
    }

    async fn work_on_tables(&mut self) -> Result<(), LeaderExit> {
        if self.table_work.switch.is_some() {
            self.table_work.defer();
            return self.switch_if_safe().await;
        }
        if let Some(captured) = self.table_work.pending_update.take() {
            self.sync_table_states(captured, CaptureStart::Later);
        }
        let backfill = match self.table_work.backfill.take() {
            Some(backfill) => backfill,
            None => {
                let is_pending = |table: &&CapturedTable| {
                    let state = self.checkpoint.tables.get(&table.name.to_string());
                    state.is_some_and(|state| state.snapshot.is_some())
                };
                let Some(table) = self.table_work.captured.iter().find(is_pending).cloned() else {
                    self.table_work.next_run = None;
                    self.show_state();
                    return Ok(());
                };
                self.start_backfill(table).await?
            }
        };
        self.advance(backfill).await
    }

    pub(super) fn sync_table_states(
        &mut self,
        captured: Vec<CapturedTable>,
        capture_start: CaptureStart,
    ) {
        let Some(settings) = &self.relay.config.tables else { return };
        for table in
            tables::sync_table_states(&mut self.checkpoint, &captured, settings, capture_start)
        {
            self.table_work.forget_snapshot(&table);
        }
        self.sender.mark_dirty();
        // A column may have been renamed, or a child added.
        let work = &mut self.table_work;
        work.backfill.take_if(|it| !captured.iter().any(|now| now.is_read_like(&it.table)));
        work.captured = captured;
    }

    /// Restarts the table's snapshot. Returns false if the table is not captured.
    pub(super) fn restart_table_snapshot(&mut self, table: &str) -> bool {
        let captured = self.table_work.captured.iter().find(|it| it.name.to_string() == table);
        let Some((captured, state)) = captured.zip(self.checkpoint.tables.get_mut(table)) else {
            return false;
        };
        state.restart_snapshot(captured.fresh_snapshot());
        self.table_work.forget_snapshot(table);
        self.table_work.next_run = Some(Instant::now());
        self.sender.mark_dirty();
        true
    }
}
