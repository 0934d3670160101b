//! Works out each captured table's state after a catalog scan, and which need a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use super::migration::Migration;
use super::suspensions::suspensions;
use crate::config::Tables;
use crate::item::TableUpdate;
use crate::model::{
    CapturedTable, Checkpoint, ColumnsMark, Cutoff, Definition, Divergence, Gap, KeyVersion, Lsn,
    Member, Selection, StaleKeys, TableState, Unpublished,
};
use crate::plan::{Shape, key_mark};

/// When the relay starts to capture a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CaptureStart {
    /// At a first start on an existing slot.
    Adoption,
    /// At any other time that the relay first captures tables.
    Beginning,
    Later,
}

/// What the checkpoint must become to match a scan's `selection`. `earlier` is the scan before, if
/// this leader made it.
pub fn table_update(
    checkpoint: &Checkpoint,
    (selection, earlier): (&Selection, Option<&Selection>),
    tables: &Tables,
    capture_start: CaptureStart,
    now_ms: i64,
) -> TableUpdate {
    let (mut known, mut diverged) = (checkpoint.tables.clone(), checkpoint.diverged.clone());
    let (mut states, mut restarted, mut former) =
        (BTreeMap::new(), Vec::new(), checkpoint.former.clone());
    let suspended = suspensions(checkpoint, selection, tables);
    let mut update = Update {
        tables,
        unpublished: checkpoint.unpublished.clone(),
        now: Cutoff { xid: None, time_ms: now_ms },
        lsn: selection.lsn,
    };
    let earlier = BTreeMap::from_iter(
        earlier.iter().flat_map(|it| it.captured.iter()).map(|it| (it.oid, it)),
    );
    // The WAL may still have changes under a key that the state is about to lose.
    let mut keep_key = |state: &TableState, successor: Option<&CapturedTable>| {
        let Some(Definition(columns, ..)) = state.definition.clone() else { return };
        let key = successor.filter(|it| it.oid == state.oid()).map(|it| &it.current_key);
        if key.is_none_or(|key| key.columns != columns) {
            let replaced_by = key.and_then(|key| key.replaced(&columns));
            former
                .keys
                .push((state.oid(), KeyVersion { columns, until: selection.lsn, replaced_by }));
        }
    };
    for table in selection.captured.iter() {
        let name = table.name.to_string();
        let is_suspended = suspended.contains_key(&name);
        if checkpoint.suspended.contains_key(&name) && !is_suspended {
            tracing::info!("{name} is no longer suspended");
        }
        let schema = table.schema();
        let (key, rules) = (key_mark(tables, &schema), Shape::of(tables, &schema).mark(&schema));
        let definition = Definition(table.current_key.columns.clone(), key, ColumnsMark::of(table));
        let divergences =
            if is_suspended { None } else { diverged.remove(&name) }.unwrap_or_default();
        let (mut state, is_restarted) = match known.remove(&name) {
            Some(mut state) => {
                keep_key(&state, Some(table));
                let earlier = earlier.get(&table.oid).copied();
                let migration =
                    Migration::find(&state, (table, &definition, rules), earlier, &divergences);
                let dropped = state.definition.as_ref().and_then(|it| it.2.dropped(table, earlier));
                state.dropped_columns.extend(dropped.into_iter().flatten().cloned());
                let is_restarted = update.apply(&mut state, table, &migration);
                (state, is_restarted)
            }
            None => {
                let mut state = update.new_state(table, capture_start, &divergences);
                if checkpoint.former.has_had(&name) && !table.key_info.key.is_empty() {
                    update.warn_of_stale_keys(
                        &mut state,
                        table,
                        "has the name of an earlier table",
                    );
                } else if checkpoint.former.may_have_forgotten() && tables.removes_stale_keys {
                    update.note_stale_keys(&mut state, "may have the name of an earlier table");
                }
                (state, true)
            }
        };
        (state.mark, state.definition, state.rules) = (table.mark.clone(), Some(definition), rules);
        (state.members, state.withheld) =
            (Some(Member::marks(&table.members)), table.withheld.clone());
        // Records without a key can be neither audited nor removed.
        state.stale_keys.take_if(|_| table.key_info.key.is_empty());
        restarted.extend(is_restarted.then(|| name.clone()));
        states.insert(name, state);
    }
    let mut gone = Vec::new();
    for (name, state) in known {
        if suspended.contains_key(&name) {
            states.insert(name, state);
        } else {
            tracing::warn!("{name} is no longer among the tables whose changes are published");
            keep_key(&state, None);
            gone.push(name.clone());
            restarted.push(name);
        }
    }
    diverged.retain(|name, _| suspended.contains_key(name));
    gone.iter().for_each(|name| former.note_gone(name));
    former.note_scan(&selection.captured, selection.lsn, checkpoint.position.lsn);
    TableUpdate { states, unpublished: update.unpublished, suspended, diverged, former, restarted }
}

struct Update<'a> {
    tables: &'a Tables,
    unpublished: Unpublished,
    now: Cutoff,
    lsn: Lsn,
}

impl Update<'_> {
    fn new_state(
        &mut self,
        table: &CapturedTable,
        start: CaptureStart,
        divergences: &BTreeSet<Divergence>,
    ) -> TableState {
        let (tables, name) = (self.tables, &table.name);
        tracing::info!("publishing the changes of {name}");
        warn_of_key(table);
        let needs_snapshot = match start {
            CaptureStart::Adoption => tables.snapshots && !tables.takes_over,
            CaptureStart::Beginning => tables.snapshots,
            // A new table's first rows are written before it can be added to the publication.
            CaptureStart::Later => {
                tables.snapshots || !tables.is_named(name) && tables.owns_publication
            }
        };
        if !needs_snapshot && divergences.contains(&Divergence::SkippedChanges) {
            self.note_gap(table, "it has had changes that were not published".into());
        }
        let mut state = TableState {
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

    /// Returns whether the table's snapshot has to start again.
    fn apply(
        &mut self,
        state: &mut TableState,
        table: &CapturedTable,
        migration: &Migration,
    ) -> bool {
        let (tables, name) = (self.tables, &table.name);
        let before = (state.snapshot.clone(), state.snapshot_of);
        // A second copy of a row without a key would look like another row.
        let rows_changed = migration.rows_changed.filter(|_| !table.key_info.key.is_empty());
        let reason = migration.broken.or(rows_changed);
        let restarts = match tables.snapshots {
            true => reason.is_some() || state.has_skipped_rows && !tables.takes_over,
            false => reason.is_some() && state.snapshot.is_some(),
        } || migration.has_new_order && state.snapshot.is_some();
        match (migration.broken, migration.rows_changed) {
            (Some(reason), _) | (_, Some(reason)) if restarts => {
                tracing::warn!("{name} {reason}, so its rows are published again");
            }
            (Some(reason), _) => self.note_gap(table, format!("it {reason}")),
            (_, Some(reason)) => tracing::warn!(
                "{name} {reason}. Its topic has the earlier values until `postrider resend --table` publishes its rows again"
            ),
            (None, None) => {}
        }
        if migration.broken.is_some() {
            warn_of_key(table);
        }
        let mut stale_keys = migration.stale_keys;
        if restarts {
            state.restart_snapshot(table.fresh_snapshot());
        } else {
            stale_keys = stale_keys.or(self.note_members(state, table));
        }
        if let Some(reason) = stale_keys.filter(|_| !table.key_info.key.is_empty()) {
            self.warn_of_stale_keys(state, table, reason);
        } else if tables.removes_stale_keys && migration.has_new_file {
            self.note_stale_keys(state, "was rewritten or truncated");
        }
        restarts || before != (state.snapshot.clone(), state.snapshot_of)
    }

    /// Queues a snapshot, or records a gap, for each partition or child whose rows the WAL may
    /// lack. Returns a reason if it may lack deletes too.
    fn note_members(
        &mut self,
        state: &mut TableState,
        table: &CapturedTable,
    ) -> Option<&'static str> {
        state.retain_members(|oid| table.members.iter().any(|member| member.oid == oid));
        let (earlier, mut stale_keys) = (state.members.take(), None);
        for member in &table.members {
            let is_new = earlier.as_ref().is_none_or(|marks| !marks.contains_key(&member.oid));
            if is_new && table.children.contains(&member.oid) {
                tracing::info!(
                    "publishing the changes of {} as those of {}",
                    member.name,
                    table.name
                );
                // Without marks, an earlier release stored the state, so the child is not really new.
                if self.tables.snapshots || earlier.is_some() {
                    state.queue_snapshot_of(member.oid);
                }
            } else if let Some(reason) = earlier.as_ref().and_then(|marks| member.gap_since(marks))
            {
                if self.tables.snapshots {
                    tracing::warn!("{reason}, so its rows are published again");
                    state.queue_snapshot_of(member.oid);
                } else {
                    self.note_gap(table, reason);
                }
                if !is_new {
                    stale_keys = Some("may have lost rows that the WAL does not show");
                }
            }
        }
        stale_keys
    }

    fn note_gap(&mut self, table: &CapturedTable, reason: String) {
        let gap = Gap::closed(&table.name, reason, self.now);
        tracing::warn!("{}", gap.as_fault());
        self.unpublished.note_gap(gap);
    }

    fn warn_of_stale_keys(&self, state: &mut TableState, table: &CapturedTable, reason: &str) {
        let next = match self.tables.removes_stale_keys {
            true => "The relay will remove them",
            false => "`postrider audit` finds them, and --repair removes them",
        };
        tracing::warn!("{} {reason}, so its topic may have stale keys. {next}", table.name);
        self.note_stale_keys(state, reason);
    }

    fn note_stale_keys(&self, state: &mut TableState, reason: &str) {
        state.stale_keys = Some(StaleKeys { reason: reason.into(), since: self.lsn });
    }
}

fn warn_of_key(table: &CapturedTable) {
    if table.key_info.key.is_empty() {
        tracing::warn!("the records of {} have no key", table.name);
    } else if table.key_info.key != table.primary_key {
        tracing::warn!(
            "the records of {} are keyed by ({})",
            table.name,
            table.key_info.key.join(", ")
        );
    }
}
