//! Counts a transaction's changes, and gives its BEGIN and END records.

use super::context::Context;
use crate::config::Tables;
use crate::item::{Item, ItemId, StateChange};
use crate::model::{Lsn, Operation, Position, SourceInfo, TableName, TransactionPlace};
use crate::plan::{Boundary, PlannedRow, TransactionFormat};

pub struct TransactionMetadata {
    format: TransactionFormat,
    commit_lsn: Lsn,
    /// In the order of their first changes. It has at most one entry for each captured table.
    counts: Vec<(TableName, u64)>,
    total: u64,
    /// Whether the BEGIN record is out, and the END record is not.
    pub is_open: bool,
    /// Whether no position, and nothing else in the checkpoint, says so yet.
    pub is_ahead: bool,
}

/// How many of a change's records count. A tombstone belongs to its delete.
pub fn events([first, tombstone, create]: [Option<Operation>; 3]) -> u64 {
    u64::from(first.or(tombstone).is_some()) + u64::from(create.is_some())
}

impl TransactionMetadata {
    /// `None` unless `tables.transaction_metadata` is on.
    pub fn new(tables: &Tables) -> Option<Self> {
        let format = TransactionFormat::new(tables)?;
        Some(TransactionMetadata {
            format,
            commit_lsn: Lsn(0),
            counts: Vec::new(),
            total: 0,
            is_open: false,
            is_ahead: false,
        })
    }

    /// `begun` is the transaction whose BEGIN record the checkpoint knows of.
    pub fn begin(&mut self, commit_lsn: Lsn, begun: Option<Lsn>) {
        self.counts.clear();
        (self.commit_lsn, self.total, self.is_open) = (commit_lsn, 0, begun == Some(commit_lsn));
    }

    pub fn count(&mut self, table: &TableName, events: u64) {
        match self.counts.iter_mut().find(|(name, _)| name == table) {
            Some((_, count)) => *count += events,
            None if events > 0 => self.counts.push((table.clone(), events)),
            None => {}
        }
        self.total += events;
        self.is_open |= events > 0;
    }

    /// The place of the table's event that is this far `back` from the last one counted.
    pub fn place(&self, table: &TableName, back: u64) -> TransactionPlace {
        let own =
            self.counts.iter().find(|(name, _)| name == table).map_or(back, |(_, count)| *count);
        TransactionPlace {
            commit_lsn: self.commit_lsn,
            among_all: self.total - back,
            in_table: own - back,
        }
    }

    /// The END record if the transaction is open, and otherwise the BEGIN record.
    pub fn boundary<'a>(
        &'a self,
        context: &'a Context<'_>,
        position: Position,
        source: SourceInfo,
        commit_time_ms: i64,
    ) -> Item<'a> {
        let counts = self.is_open.then_some(&self.counts[..]);
        let boundary =
            Boundary { xid: source.xid, commit_lsn: self.commit_lsn, commit_time_ms, counts };
        let row = PlannedRow::of_boundary(&self.format, boundary);
        Item {
            id: ItemId::Boundary(position),
            origin: context.origin(position, commit_time_ms),
            row,
        }
    }

    /// What a checkpoint between a BEGIN record and the first change needs, so as not to repeat it.
    pub fn take_note(&mut self) -> Option<StateChange> {
        std::mem::take(&mut self.is_ahead).then_some(StateChange::TransactionBegun(self.commit_lsn))
    }
}
