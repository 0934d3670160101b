//! The state that the checkpoint stores for each captured table.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Definition, MemberMarks, StaleKeys};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableState {
    /// Changes when the table leaves the publication and returns.
    pub mark: String,
    /// Present until all of the table's existing rows are published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotProgress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_pass: Option<SecondPass>,
    /// The partition or the child that `snapshot` reads. `None` is the whole table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_of: Option<u32>,
    /// The partitions and children to snapshot next.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queued_members: Vec<u32>,
    /// `None` in a checkpoint from an earlier release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<MemberMarks>,
    /// Columns that are left out because they are excluded under another name, or in a related
    /// table. Commands rely on this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    /// Whether `existing_rows = "skip"` has left the table's existing rows unpublished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_skipped_rows: bool,
    /// `None` in a checkpoint from an earlier release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<Definition>,
    /// The columns that were dropped since the last snapshot, and that records may still have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_columns: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale_keys: Option<StaleKeys>,
    #[serde(default, skip_serializing_if = "RulesMark::is_empty")]
    pub rules: RulesMark,
}

/// What the rules did to the table's records when it was last scanned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RulesMark {
    /// A digest of the topic, if a rule chose it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<u32>,
    /// A digest of the masks, names and types that rules gave its columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<u32>,
    /// Whether the publication's filter on it came from a rule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_filtered: bool,
}

impl RulesMark {
    fn is_empty(&self) -> bool {
        *self == RulesMark::default()
    }
}

impl TableState {
    /// The table's OID, which starts its mark.
    pub fn oid(&self) -> u32 {
        self.mark.split('.').next().and_then(|oid| oid.parse().ok()).unwrap_or_default()
    }

    /// Whether a snapshot of the whole table is still to publish its first row.
    pub fn awaits_whole_snapshot(&self) -> bool {
        self.snapshot_of.is_none() && self.snapshot.as_ref().is_some_and(|it| it.rows == 0)
    }

    /// Restarts the snapshot from the first row of the whole table.
    pub fn restart_snapshot(&mut self, fresh: SnapshotProgress) {
        (self.snapshot, self.second_pass, self.snapshot_of) = (Some(fresh), None, None);
        self.queued_members.clear();
        self.dropped_columns.clear();
        self.has_skipped_rows = false;
    }

    pub fn queue_snapshot_of(&mut self, member: u32) {
        if !self.queued_members.contains(&member) {
            self.queued_members.push(member);
        }
        if self.snapshot.is_none() {
            self.start_next_snapshot();
        }
    }

    /// Cancels the snapshots of members that no longer exist.
    pub fn retain_members(&mut self, exists: impl Fn(u32) -> bool) {
        self.queued_members.retain(|member| exists(*member));
        if self.snapshot_of.is_some_and(|member| !exists(member)) {
            self.start_next_snapshot();
        }
    }

    /// Call when the snapshot has published its last row.
    pub fn finish_pass(&mut self, rows: u64) {
        if self.second_pass != Some(SecondPass::Due) {
            return self.start_next_snapshot();
        }
        self.snapshot = Some(SnapshotProgress { estimated_rows: rows, ..Default::default() });
        self.second_pass = Some(SecondPass::Running);
    }

    fn start_next_snapshot(&mut self) {
        self.snapshot_of = (!self.queued_members.is_empty()).then(|| self.queued_members.remove(0));
        self.snapshot = self.snapshot_of.map(|_| SnapshotProgress::default());
        self.second_pass = None;
    }
}

/// A second snapshot of a table. It is needed when an update moves a row from a key that the
/// snapshot has not reached to one that it has passed, and the WAL lacks the row's TOASTed values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecondPass {
    Due,
    Running,
}

/// How far a snapshot has got. Rows are read in key order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotProgress {
    /// Each key column, with its value in the last published row.
    pub last_key: Vec<(String, String)>,
    pub rows: u64,
    /// From the table's statistics. Zero if it has none.
    pub estimated_rows: u64,
}

impl fmt::Display for SnapshotProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.estimated_rows {
            estimate if estimate > self.rows => write!(f, "{} of about {estimate} rows", self.rows),
            _ => write!(f, "{} rows", self.rows),
        }
    }
}

/// An unfinished snapshot, as reports show it. The last key is omitted: it is application data.
#[derive(Clone, Debug, Serialize)]
pub struct PendingSnapshot {
    pub table: String,
    pub rows: u64,
    /// `None` for a table without statistics.
    pub estimated_rows: Option<u64>,
}

impl PendingSnapshot {
    pub fn new(table: &str, progress: &SnapshotProgress) -> Self {
        let estimated_rows = Some(progress.estimated_rows).filter(|rows| *rows > 0);
        PendingSnapshot { table: table.into(), rows: progress.rows, estimated_rows }
    }
}
