//! Counts a transaction's changes, and gives its BEGIN and END records.

use super::captured_relation::{CapturedRelation, Reading};
use super::context::Context;
use crate::config::Tables;
use crate::item::{Item, ItemId, StateChange};
use crate::model::{Change, Checkpoint, Lsn, Operation, Position, TableName, TransactionPlace};
use crate::plan::{Boundary, PlannedRow, TransactionFormat};

pub struct TransactionMetadata {
    format: TransactionFormat,
    commit_lsn: Lsn,
    /// In the order of their first changes. It has at most one entry for each captured table.
    counts: Vec<(TableName, u64)>,
    total: u64,
    /// Whether the BEGIN record is out, and the END record is not.
    is_open: bool,
    /// Whether no position, and nothing else in the checkpoint, says so yet.
    is_ahead: bool,
    /// The last of the current message's changes that the counts include. A truncate has several.
    counted: Option<usize>,
    /// Set if the item that was peeked is one of these records.
    offered: Option<Offered>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offered {
    Begin,
    /// With the commit's end LSN.
    End(Lsn),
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
            counted: None,
            offered: None,
        })
    }

    /// `begun` is the transaction whose BEGIN record the checkpoint knows of.
    pub fn begin(&mut self, commit_lsn: Lsn, begun: Option<Lsn>) {
        self.counts.clear();
        (self.commit_lsn, self.total, self.is_open) = (commit_lsn, 0, begun == Some(commit_lsn));
    }

    pub fn begin_message(&mut self) {
        self.counted = None;
    }

    /// Call before each peek, which may give another item than the last one.
    pub fn withdraw_offer(&mut self) {
        self.offered = None;
    }

    /// Passes the item that was peeked, and returns it if it was a BEGIN or an END record.
    pub fn advance(&mut self) -> Option<Offered> {
        let passed = self.offered.take();
        self.is_ahead = passed == Some(Offered::Begin);
        self.is_open = passed.map_or(self.is_open, |it| it == Offered::Begin);
        passed
    }

    /// Whether a BEGIN record has to come before the next change. If so, it is the offered item.
    pub fn offer_begin(&mut self) -> bool {
        self.offered = (!self.is_open).then_some(Offered::Begin);
        !self.is_open
    }

    /// Like `offer_begin`, for an END record before the commit.
    pub fn offer_end(&mut self, end_lsn: Lsn) -> bool {
        self.offered = self.is_open.then_some(Offered::End(end_lsn));
        self.is_open
    }

    /// Counts the message's change at `index`, once however often it is peeked.
    pub fn count_once(&mut self, index: usize, table: &TableName, events: u64) {
        if self.counted.replace(index) != Some(index) {
            self.count(table, events);
        }
    }

    /// Counts a change, or with `None` a truncate, that an earlier leader has published.
    pub fn count_published(
        &mut self,
        captured: &CapturedRelation,
        change: Option<&Change<'_>>,
        checkpoint: &Checkpoint,
    ) {
        let suspension = checkpoint.suspended.get(&captured.table.to_string());
        let count = match (&captured.reading, change) {
            _ if suspension.is_some_and(|it| it.since <= self.commit_lsn) => 0,
            (Reading::Planned(it), Some(change)) => it
                .plan
                .project(change.clone())
                .map_or(0, |change| events(it.plan.operations(&change))),
            (Reading::Planned(it), None) => (it.plan.publishes_truncates() && !it.is_child).into(),
            (Reading::NeedsKey, _) => 1,
            (Reading::Ignored | Reading::Unreadable(_), _) => 0,
        };
        self.count(&captured.table, count);
    }

    fn count(&mut self, table: &TableName, events: u64) {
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

    /// The record that is offered.
    pub fn boundary<'a>(
        &'a self,
        context: &'a Context<'_>,
        position: Position,
        xid: u32,
        commit_time_ms: i64,
    ) -> Item<'a> {
        let counts = self.is_open.then_some(&self.counts[..]);
        let boundary = Boundary { xid, commit_lsn: self.commit_lsn, commit_time_ms, counts };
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
