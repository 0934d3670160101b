//! What the checkpoint keeps for a table whose changes are published.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::MemberMarks;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableState {
    /// Changes when the table leaves the publication and returns.
    pub mark: String,
    /// Present until all of its existing rows are published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotProgress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_pass: Option<SecondPass>,
    /// The partition or the child that `snapshot` reads. `None` is the whole table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_of: Option<u32>,
    /// Those that are to be read after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queued_members: Vec<u32>,
    /// `None` if an earlier release stored this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<MemberMarks>,
    /// Columns that are left out for an exclusion of another name. Commands go by this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    /// Whether `existing_rows = "skip"` has left its rows unpublished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_skipped_rows: bool,
}

impl TableState {
    /// Has the whole table read from its first row.
    pub fn restart_snapshot(&mut self, fresh: SnapshotProgress) {
        (self.snapshot, self.second_pass, self.snapshot_of) = (Some(fresh), None, None);
        self.queued_members.clear();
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

    /// Gives up the snapshots of members that are gone.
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

/// A row can move from a key that a snapshot has yet to read to one that it has passed, without its
/// large values. The table is then read once more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecondPass {
    Due,
    Running,
}

/// Rows are read in the order of their keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotProgress {
    /// Each of the key's columns, and its value in the last row that is published.
    pub last_key: Vec<(String, String)>,
    pub rows: u64,
    /// By the table's statistics. Zero if it has none.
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

/// A snapshot that is not complete, as reports show it. Its last key is the application's data.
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
