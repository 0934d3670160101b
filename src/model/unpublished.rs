//! Which outbox rows the relay may have passed by. Audits and retention go by this.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unpublished {
    /// For each outbox that the relay has met, where its events start. `None` is its first row.
    pub skipped: BTreeMap<String, Option<Cutoff>>,
    /// Any row from before this time may have fallen into a gap.
    pub gap_closed_ms: Option<i64>,
    /// The tables that it has met and that are no outboxes now. The slot passes their rows.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<String>,
}

/// The moment at which the relay took up a table without reading its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutoff {
    /// The first transaction after it. `None` once the relay has moved to another server.
    pub xid: Option<u64>,
    pub time_ms: i64,
}

impl Unpublished {
    pub fn is_empty(&self) -> bool {
        *self == Unpublished::default()
    }

    pub fn cutoff(&self, table: &str) -> Option<Cutoff> {
        self.skipped.get(table).copied().flatten()
    }

    pub fn close_gap(&mut self, now_ms: i64) {
        self.gap_closed_ms = self.gap_closed_ms.max(Some(now_ms));
    }

    /// Another server numbers its transactions afresh.
    pub fn forget_xids(&mut self) {
        self.skipped.values_mut().flatten().for_each(|cutoff| cutoff.xid = None);
    }
}
