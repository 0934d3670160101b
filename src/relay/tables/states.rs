//! Which tables need a snapshot. Nothing here does I/O.

use std::collections::BTreeMap;

use super::Chosen;
use crate::model::{SnapshotProgress, TableState};

/// Brings the checkpoint's `states` into line with the tables that are `chosen` now. One that is
/// new, or may have missed changes, starts a snapshot if `needs_snapshot` says so. Gives the names
/// whose state was replaced or removed.
pub fn take_up(
    states: &mut BTreeMap<String, TableState>,
    chosen: &[Chosen],
    needs_snapshot: impl Fn(&Chosen) -> bool,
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
                let snapshot = needs_snapshot(table).then(|| table.fresh_snapshot());
                TableState { mark: table.mark.clone(), snapshot }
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
            "{name} or its publication was changed or replaced, and changes may have been missed. \
             A snapshot does not mend missed deletes: `postrider audit` finds them"
        );
    } else {
        tracing::info!("publishing the changes of {name}");
    }
    if table.keying.key != table.primary_key {
        tracing::warn!("the records of {name} are keyed by ({})", table.keying.key.join(", "));
    }
}
