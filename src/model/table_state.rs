//! What the checkpoint keeps for a table whose changes are published.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableState {
    /// Changes when the table leaves the publication and returns.
    pub mark: String,
    /// Present until all of its existing rows are published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotProgress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_pass: Option<SecondPass>,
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
