//! The leader's work on captured tables between two transactions: adding new tables, and choosing
//! the next snapshot.

use std::time::{Duration, Instant};

use super::backfill::Backfill;
use super::changes::Followed;
use super::snapshot_rows::Cursor;
use super::switching::Switch;
use super::{Halt, Session};
use crate::model::{Position, TableName};
use crate::relay::tables::{self, Chosen, Occasion};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct TableWork<'a> {
    pub chosen: Vec<Chosen>,
    /// A newer list of tables from the watch task. It is applied only between transactions.
    news: Option<Vec<Chosen>>,
    pub switch: Option<Switch>,
    pub backfill: Option<Backfill<'a>>,
    pub cursor: Option<Cursor>,
    /// The table's layout, cached between key removals until the snapshot that follows them.
    pub removing_from: Option<Followed<'a>>,
    pub rows_published: u64,
    /// `None` when there is nothing to do.
    next_turn: Option<Instant>,
}

impl TableWork<'_> {
    pub fn new(chosen: Vec<Chosen>, switch: Option<Switch>) -> Self {
        TableWork {
            chosen,
            news: None,
            switch,
            backfill: None,
            cursor: None,
            removing_from: None,
            rows_published: 0,
            next_turn: Some(Instant::now()),
        }
    }

    pub fn note_found(&mut self, chosen: Vec<Chosen>) {
        self.news = (chosen != self.chosen).then_some(chosen);
        if self.news.is_some() {
            self.next_turn.get_or_insert_with(Instant::now);
        }
    }

    /// Whether an incremental snapshot of the table is in progress.
    pub fn is_reading(&self, table: &TableName) -> bool {
        self.backfill.as_ref().is_some_and(|backfill| backfill.table.name == *table)
    }

    pub fn is_due(&self, read: Position) -> bool {
        let Some(next_turn) = self.next_turn else { return false };
        read.is_between_transactions()
            && match self.backfill.as_ref().and_then(Backfill::awaited_lsn) {
                Some(lsn) => read.lsn >= lsn,
                None => Instant::now() >= next_turn,
            }
    }

    pub fn put_off(&mut self) {
        self.next_turn = Some(Instant::now() + RETRY_INTERVAL);
    }

    fn forget_snapshot(&mut self, table: &str) {
        self.removing_from = None;
        self.backfill.take_if(|backfill| backfill.table.name.to_string() == table);
        self.cursor.take_if(|cursor| cursor.table == table);
    }
}

impl Session<'_> {
    pub(super) async fn work_on_tables_if_due(&mut self) -> Result<(), Halt> {
        if self.table_work.is_due(self.sender.progress.read()) {
            Box::pin(self.work_on_tables()).await?;
        }
        Ok(())
    }

    async fn work_on_tables(&mut self) -> Result<(), Halt> {
        if self.table_work.switch.is_some() {
            self.table_work.put_off();
            return self.switch_if_safe().await;
        }
        if let Some(chosen) = self.table_work.news.take() {
            self.take_up(chosen, Occasion::Later);
        }
        let backfill = match self.table_work.backfill.take() {
            Some(backfill) => backfill,
            None => {
                let is_pending = |table: &&Chosen| {
                    let state = self.checkpoint.tables.get(&table.name.to_string());
                    state.is_some_and(|state| state.snapshot.is_some())
                };
                let Some(table) = self.table_work.chosen.iter().find(is_pending).cloned() else {
                    self.table_work.next_turn = None;
                    self.show_state();
                    return Ok(());
                };
                self.start_backfill(table).await?
            }
        };
        self.advance(backfill).await
    }

    pub(super) fn take_up(&mut self, chosen: Vec<Chosen>, occasion: Occasion) {
        let Some(settings) = &self.relay.config.tables else { return };
        for table in tables::take_up(&mut self.checkpoint, &chosen, settings, occasion) {
            self.table_work.forget_snapshot(&table);
        }
        self.sender.touch();
        // A column may have been renamed, or a child added.
        let work = &mut self.table_work;
        work.backfill.take_if(|it| !chosen.iter().any(|now| now.is_read_like(&it.table)));
        work.chosen = chosen;
    }

    /// Restarts the table's snapshot. Returns false if the table is not captured.
    pub(super) fn snapshot_again(&mut self, table: &str) -> bool {
        let chosen = self.table_work.chosen.iter().find(|it| it.name.to_string() == table);
        let Some((chosen, state)) = chosen.zip(self.checkpoint.tables.get_mut(table)) else {
            return false;
        };
        state.restart_snapshot(chosen.fresh_snapshot());
        self.table_work.forget_snapshot(table);
        self.table_work.next_turn = Some(Instant::now());
        self.sender.touch();
        true
    }
}
