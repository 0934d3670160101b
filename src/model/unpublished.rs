//! Tracks the rows that the relay may not have published. Audits and retention rely on this.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Fault;

/// Bounds the checkpoint's size. The log has every gap.
const MAX_GAPS: usize = 100;
/// How long a closed gap is reported. The relay cannot tell when an outbox has been repaired.
const CLOSED_GAP_REPORT_MS: i64 = 7 * 24 * 3_600_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unpublished {
    /// For each outbox that the relay has seen, where its events start. `None` is its first row.
    pub skipped: BTreeMap<String, Option<Cutoff>>,
    /// When the latest gap closed. Any older row may have been missed.
    pub gap_closed_ms: Option<i64>,
    /// Former outboxes that are no longer configured. The slot advances past their rows.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<String>,
    /// Each table's last closed gap, and the open ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// Rows of an outbox or a table that may be missing from Kafka.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub table: String,
    pub reason: String,
    pub fix: String,
    /// `None` while rows are still being left out.
    pub closed: Option<Cutoff>,
}

impl Gap {
    pub fn open(table: &impl ToString, reason: String, fix: &str) -> Gap {
        Gap { table: table.to_string(), reason, fix: fix.into(), closed: None }
    }

    pub fn closed(table: &impl ToString, reason: String, at: Cutoff) -> Gap {
        let fix = "`postrider audit` finds them, and --repair sends them";
        Gap { closed: Some(at), ..Gap::open(table, reason, fix) }
    }

    /// A gap whose rows were dropped with their table, so that no audit can find them.
    pub fn dropped(table: &impl ToString, reason: String, at: Cutoff) -> Gap {
        let fix = "if consumers need those rows, insert them again from a backup";
        Gap { closed: Some(at), ..Gap::open(table, reason, fix) }
    }

    pub fn as_fault(&self) -> Fault {
        let effect = match self.closed {
            Some(_) => "may be missing from Kafka",
            None => "are not being published",
        };
        Fault::failed(format!("rows of {} {effect}: {}", self.table, self.reason)).fix(&self.fix)
    }
}

/// The point at which the relay started on a table without reading its rows, or a gap closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutoff {
    /// The first transaction after the cutoff. `None` once the relay has moved to another server.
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

    /// Records a gap, replacing the table's last closed one.
    pub fn note_gap(&mut self, gap: Gap) {
        self.forget_closed_gap(&gap.table);
        self.gaps.insert(0, gap);
        self.gaps.truncate(MAX_GAPS);
    }

    /// Like `note_gap`, for an outbox. Retention then keeps the rows from before the gap closed.
    pub fn note_outbox_gap(&mut self, gap: Gap) {
        gap.closed.iter().for_each(|closed| self.close_gap(closed.time_ms));
        self.note_gap(gap);
    }

    pub fn forget_closed_gap(&mut self, table: &str) {
        self.gaps.retain(|gap| gap.closed.is_none() || gap.table != table);
    }

    pub fn closed_gap(&self, table: &str) -> Option<Cutoff> {
        self.gaps.iter().filter(|gap| gap.table == table).find_map(|gap| gap.closed)
    }

    /// Replaces the open gaps, and returns those that are new.
    pub fn set_open_gaps<'a>(&mut self, open: &'a [Gap]) -> Vec<&'a Gap> {
        let open = &open[..open.len().min(MAX_GAPS / 2)];
        let new = Vec::from_iter(open.iter().filter(|gap| !self.gaps.contains(gap)));
        self.gaps.retain(|gap| gap.closed.is_some() || open.contains(gap));
        self.gaps.extend(new.iter().copied().cloned());
        new
    }

    pub fn reported_gaps(&self, now_ms: i64) -> impl Iterator<Item = &Gap> {
        let is_recent = move |closed: Cutoff| now_ms - closed.time_ms < CLOSED_GAP_REPORT_MS;
        self.gaps.iter().filter(move |gap| gap.closed.is_none_or(is_recent))
    }

    /// Clears the transaction ids, which mean nothing on another server.
    pub fn forget_xids(&mut self) {
        let of_gaps = self.gaps.iter_mut().filter_map(|gap| gap.closed.as_mut());
        self.skipped.values_mut().flatten().chain(of_gaps).for_each(|cutoff| cutoff.xid = None);
    }
}
