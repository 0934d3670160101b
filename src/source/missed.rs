//! What the checkpoint is told when the stream lacks rows or values that a topic needs.

use super::captured_relation::diverged;
use super::context::{Context, Downstream};
use crate::item::StateChange;
use crate::model::{Cell, Change, Cutoff, Divergence, Gap, Lsn, TableName};

/// Whether a row has moved to another key without its TOASTed values, during a snapshot that may
/// have passed that key.
pub fn needs_second_pass(
    table: &TableName,
    change: &Change<'_>,
    downstream: &Downstream<'_>,
) -> bool {
    let state = || downstream.checkpoint.tables.get(&table.to_string());
    change.after.as_ref().is_some_and(|row| row.contains(&Cell::Unchanged))
        && state().is_some_and(|state| state.snapshot.is_some() && state.second_pass.is_none())
}

/// A relay that removes stale keys also repairs a table's gaps, as it does skipped changes.
pub fn repair_of(
    note: &StateChange,
    commit_lsn: Lsn,
    context: &Context<'_>,
    downstream: &Downstream<'_>,
) -> Option<StateChange> {
    let StateChange::Gap(Gap { table, .. }) = note else { return None };
    context.captured_table(table)?;
    context.config.tables.as_ref().filter(|tables| tables.removes_stale_keys)?;
    diverged(table, Divergence::SkippedChanges, commit_lsn, context, downstream.checkpoint)
}

/// A row filter turns an update into an insert, which lacks the large values that it left unchanged.
pub fn incomplete_row(outbox: &TableName, downstream: &Downstream<'_>) -> StateChange {
    let reason = "a row passed a row filter by an update, and came without its large values".into();
    gap(outbox, reason, downstream)
}

/// A truncate's record empties the whole topic. So it is sent once, and only if all children are
/// among the truncated `oids`. Otherwise this returns the gap.
pub fn partial_truncate(
    (table, is_child): (&TableName, bool),
    oids: &[u32],
    context: &Context<'_>,
    downstream: &Downstream<'_>,
) -> Option<StateChange> {
    let captured = context.selection.table(table);
    let is_whole = match captured.filter(|it| it.has_had_children && !it.is_partitioned) {
        Some(it) => it.children.iter().chain([&it.oid]).all(|oid| oids.contains(oid)),
        None => !is_child,
    };
    let reason = "a part of it was truncated, and its topic still has those rows";
    (!is_whole).then(|| gap(table, reason.into(), downstream))
}

fn gap(table: &TableName, reason: String, downstream: &Downstream<'_>) -> StateChange {
    let now = Cutoff { xid: None, time_ms: downstream.now.unix_ms() };
    StateChange::Gap(Gap::closed(table, reason, now))
}
