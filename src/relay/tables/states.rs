//! Updates the checkpoint's state for each table, and decides which need a snapshot. No I/O.

use super::CapturedTable;
use crate::config::Tables;
use crate::model::{Checkpoint, Cutoff, Gap, Member, SnapshotProgress, TableState, Unpublished};
use crate::telemetry::now_ms;

/// When the relay starts to capture a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CaptureStart {
    /// At a first start on an existing slot.
    Adoption,
    /// At any other time that the relay first captures tables.
    Beginning,
    Later,
}

/// Updates the checkpoint to match the `captured` tables. Returns the names of those whose snapshot
/// was restarted or abandoned.
pub fn sync_table_states(
    checkpoint: &mut Checkpoint,
    captured: &[CapturedTable],
    tables: &Tables,
    capture_start: CaptureStart,
) -> Vec<String> {
    let Checkpoint { tables: states, unpublished, .. } = checkpoint;
    let mut earlier = std::mem::take(states);
    let mut changed = Vec::new();
    for table in captured {
        let name = table.name.to_string();
        let mut state = match earlier.remove(&name) {
            Some(mut state) if state.mark == table.mark => {
                let before = (state.snapshot.clone(), state.snapshot_of);
                if state.has_skipped_rows && tables.snapshots && !tables.takes_over {
                    state.restart_snapshot(table.fresh_snapshot());
                }
                note_members(&mut state, table, tables, unpublished);
                if before != (state.snapshot.clone(), state.snapshot_of) {
                    changed.push(name.clone());
                }
                state
            }
            other => {
                changed.push(name.clone());
                new_state(table, other.is_some(), tables, capture_start, unpublished)
            }
        };
        state.members = Some(Member::marks(&table.members));
        state.withheld.clone_from(&table.withheld);
        states.insert(name, state);
    }
    for name in earlier.into_keys() {
        tracing::warn!("{name} is no longer among the tables whose changes are published");
        changed.push(name);
    }
    changed
}

fn new_state(
    table: &CapturedTable,
    was_known: bool,
    tables: &Tables,
    capture_start: CaptureStart,
    unpublished: &mut Unpublished,
) -> TableState {
    announce(table, was_known);
    let needs_snapshot = match capture_start {
        CaptureStart::Adoption => tables.snapshots && !tables.takes_over,
        CaptureStart::Beginning => tables.snapshots,
        // A new table's first rows are written before it can be added to the publication.
        CaptureStart::Later => {
            let is_found = !was_known && tables.named().all(|it| *it != table.name);
            tables.snapshots || is_found && tables.owns_publication
        }
    };
    if was_known && !needs_snapshot {
        let reason = "it, its key or its publication was changed or replaced".into();
        unpublished.note_gap(closed_gap(table, reason));
    }
    let mut state = TableState {
        mark: table.mark.clone(),
        snapshot: needs_snapshot.then(|| table.fresh_snapshot()),
        has_skipped_rows: !needs_snapshot && !tables.snapshots,
        ..TableState::default()
    };
    // The slot's earlier reader did not send the children's rows to this topic.
    if !needs_snapshot && tables.snapshots {
        table.children.iter().for_each(|child| state.queue_snapshot_of(*child));
    }
    state
}

/// Queues a snapshot, or records a gap, for each partition or child whose rows the WAL may lack.
fn note_members(
    state: &mut TableState,
    table: &CapturedTable,
    tables: &Tables,
    unpublished: &mut Unpublished,
) {
    state.retain_members(|oid| table.members.iter().any(|member| member.oid == oid));
    let earlier = state.members.take();
    for member in &table.members {
        let is_new_child = table.children.contains(&member.oid)
            && earlier.as_ref().is_none_or(|marks| !marks.contains_key(&member.oid));
        if is_new_child {
            tracing::info!("publishing the changes of {} as those of {}", member.name, table.name);
            // Without marks, an earlier release stored the state, so the child is not really new.
            if tables.snapshots || earlier.is_some() {
                state.queue_snapshot_of(member.oid);
            }
        } else if let Some(reason) = earlier.as_ref().and_then(|marks| member.gap_since(marks)) {
            if tables.snapshots {
                tracing::warn!(
                    "{reason}, so its rows are published again. That does not remove stale keys \
                     from the topic of {}: `postrider audit` finds them",
                    table.name
                );
                state.queue_snapshot_of(member.oid);
            } else {
                let gap = closed_gap(table, reason);
                tracing::warn!("{}", gap.as_fault());
                unpublished.note_gap(gap);
            }
        }
    }
}

fn closed_gap(table: &CapturedTable, reason: String) -> Gap {
    Gap::closed(&table.name, reason, Cutoff { xid: None, time_ms: now_ms() })
}

impl CapturedTable {
    pub fn fresh_snapshot(&self) -> SnapshotProgress {
        SnapshotProgress { estimated_rows: self.estimated_rows, ..SnapshotProgress::default() }
    }
}

fn announce(table: &CapturedTable, was_known: bool) {
    let name = &table.name;
    if was_known {
        tracing::warn!(
            "{name}, its key or its publication was changed or replaced, and changes may have been \
             missed. A snapshot does not remove stale keys: `postrider audit` finds them"
        );
    } else {
        tracing::info!("publishing the changes of {name}");
    }
    if table.key_info.key != table.primary_key {
        tracing::warn!("the records of {name} are keyed by ({})", table.key_info.key.join(", "));
    }
}
