//! The results of comparing tables with their topics.

use std::collections::HashSet;
use std::fmt;

use crate::harness::{Delivery, Difference, Mismatch, RecordCounts};

pub struct TableSummary {
    pub name: &'static str,
    pub rows: usize,
    pub counts: RecordCounts,
}

pub struct TableReport {
    delivery: Delivery,
    /// Each table's counts at the end of the run.
    pub tables: Vec<TableSummary>,
    pub comparisons: usize,
    pub snapshots_requested: usize,
    /// Snapshot requests that `resend --table` failed to submit during a round's faults.
    pub failed_requests: usize,
    /// How often an at-least-once leader warned that its records may have been written late.
    pub warnings: usize,
    /// How often a table then differed, and `audit --repair` was run as the warning advises.
    pub repairs: usize,
    /// Each difference with its table's name. One that persists across comparisons counts once.
    differences: HashSet<(&'static str, Difference)>,
    /// The differences as text, in the order in which they were found.
    pub lines: Vec<String>,
}

impl TableReport {
    pub fn new(delivery: Delivery) -> Self {
        Self {
            delivery,
            tables: Vec::new(),
            comparisons: 0,
            snapshots_requested: 0,
            failed_requests: 0,
            warnings: 0,
            repairs: 0,
            differences: HashSet::new(),
            lines: Vec::new(),
        }
    }

    pub fn has(&self, table: &'static str, difference: &Difference) -> bool {
        self.differences.contains(&(table, difference.clone()))
    }

    pub fn add(&mut self, table: &'static str, difference: Difference) {
        let Difference { mismatch, key, detail } = &difference;
        let now = jiff::Timestamp::now();
        let line = format!("{mismatch} row {key} of {table} at {now:.3}: {detail}");
        if self.differences.insert((table, difference)) {
            self.lines.push(line);
        }
    }

    /// A run without changes or snapshots proves nothing, and so does not pass.
    pub fn passed(&self) -> bool {
        let total = |count: fn(&RecordCounts) -> usize| -> usize {
            self.tables.iter().map(|table| count(&table.counts)).sum()
        };
        self.differences.is_empty()
            && (self.delivery == Delivery::AtLeastOnce || total(|it| it.duplicated) == 0)
            && total(|it| it.updates) > 0
            && total(|it| it.snapshot_rows) > 0
            && (self.snapshots_requested > 0 || self.failed_requests == 0)
    }
}

impl fmt::Display for TableReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let counts = Mismatch::ALL.map(|mismatch| {
            let found = self.differences.iter().filter(|(_, it)| it.mismatch == mismatch);
            format!("{} {mismatch}", found.count())
        });
        writeln!(out, "tables, in {} comparisons: {}", self.comparisons, counts.join(", "))?;
        for line in self.lines.iter().take(5) {
            writeln!(out, "  {line}")?;
        }
        for TableSummary { name, rows, counts } in &self.tables {
            let RecordCounts { inserts, updates, deletes, key_changes, .. } = counts;
            let RecordCounts { snapshot_rows, placeholders, duplicated, .. } = counts;
            writeln!(
                out,
                "  {name}, {rows} rows: {inserts} inserts, {updates} updates, {deletes} deletes \
                 ({key_changes} key changes, {placeholders} TOAST placeholders), \
                 {snapshot_rows} snapshot rows, {duplicated} duplicated"
            )?;
        }
        let (warnings, repairs) = (self.warnings, self.repairs);
        writeln!(out, "warnings of late records: {warnings}, of which {repairs} needed a repair")?;
        let (requested, failed) = (self.snapshots_requested, self.failed_requests);
        write!(out, "snapshots during faults: {requested} requested, {failed} requests failed")
    }
}
