//! Works out each captured table's state after a catalog scan, and which need a snapshot.

use std::collections::BTreeMap;

use crate::config::Tables;
use crate::item::TableUpdate;
use crate::model::{CapturedTable, Checkpoint, Cutoff, Gap, Member, TableState, Unpublished};

/// When the relay starts to capture a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CaptureStart {
    /// At a first start on an existing slot.
    Adoption,
    /// At any other time that the relay first captures tables.
    Beginning,
    Later,
}

/// What the checkpoint must become to match the `captured` tables.
pub fn table_update(
    checkpoint: &Checkpoint,
    captured: &[CapturedTable],
    tables: &Tables,
    capture_start: CaptureStart,
    now_ms: i64,
) -> TableUpdate {
    let (mut earlier, mut unpublished) =
        (checkpoint.tables.clone(), checkpoint.unpublished.clone());
    let (mut states, mut changed) = (BTreeMap::new(), Vec::new());
    let now = Cutoff { xid: None, time_ms: now_ms };
    for table in captured {
        let name = table.name.to_string();
        let mut state = match earlier.remove(&name) {
            Some(mut state) if state.mark == table.mark => {
                let before = (state.snapshot.clone(), state.snapshot_of);
                if state.has_skipped_rows && tables.snapshots && !tables.takes_over {
                    state.restart_snapshot(table.fresh_snapshot());
                }
                note_members(&mut state, table, tables, &mut unpublished, now);
                if before != (state.snapshot.clone(), state.snapshot_of) {
                    changed.push(name.clone());
                }
                state
            }
            other => {
                changed.push(name.clone());
                new_state(table, other.is_some(), tables, capture_start, &mut unpublished, now)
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
    TableUpdate { states, unpublished, restarted: changed }
}

fn new_state(
    table: &CapturedTable,
    was_known: bool,
    tables: &Tables,
    capture_start: CaptureStart,
    unpublished: &mut Unpublished,
    now: Cutoff,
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
        unpublished.note_gap(Gap::closed(&table.name, reason, now));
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
    now: Cutoff,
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
                let gap = Gap::closed(&table.name, reason, now);
                tracing::warn!("{}", gap.as_fault());
                unpublished.note_gap(gap);
            }
        }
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
