//! Which tables need a snapshot. Nothing here does I/O.

use std::collections::BTreeMap;

use super::Chosen;
use crate::config::Tables;
use crate::model::{SnapshotProgress, TableState};

/// When tables are taken up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// A first start on a slot that was there.
    Adoption,
    /// Any other at which the relay begins to publish the changes of tables.
    Beginning,
    Later,
}

/// Brings the checkpoint's `states` into line with the tables that are `chosen` now. Gives the
/// names whose state was replaced or removed.
pub fn take_up(
    states: &mut BTreeMap<String, TableState>,
    chosen: &[Chosen],
    tables: &Tables,
    occasion: Occasion,
) -> Vec<String> {
    let mut earlier = std::mem::take(states);
    let mut changed = Vec::new();
    for table in chosen {
        let name = table.name.to_string();
        let state = match earlier.remove(&name) {
            Some(state) if state.mark == table.mark => state,
            other => {
                announce(table, other.is_some());
                changed.push(name.clone());
                let needs_snapshot = match occasion {
                    Occasion::Adoption => tables.snapshots && !tables.takes_over,
                    Occasion::Beginning => tables.snapshots,
                    // A new table's first rows are written before it can be put into the publication.
                    Occasion::Later => {
                        let is_found =
                            other.is_none() && tables.named().all(|it| *it != table.name);
                        tables.snapshots || is_found && tables.owns_publication
                    }
                };
                let snapshot = needs_snapshot.then(|| table.fresh_snapshot());
                TableState { mark: table.mark.clone(), snapshot, second_pass: None }
            }
        };
        states.insert(name, state);
    }
    for name in earlier.into_keys() {
        tracing::warn!("{name} is no longer among the tables whose changes are published");
        changed.push(name);
    }
    changed
}

impl Chosen {
    pub fn fresh_snapshot(&self) -> SnapshotProgress {
        SnapshotProgress { estimated_rows: self.estimated_rows, ..SnapshotProgress::default() }
    }
}

fn announce(table: &Chosen, was_known: bool) {
    let name = &table.name;
    if was_known {
        tracing::warn!(
            "{name}, its key or its publication was changed or replaced, and changes may have been \
             missed. A snapshot does not remove stale keys: `postrider audit` finds them"
        );
    } else {
        tracing::info!("publishing the changes of {name}");
    }
    if table.keying.key != table.primary_key {
        tracing::warn!("the records of {name} are keyed by ({})", table.keying.key.join(", "));
    }
}
