//! A change to a captured table's row, before it is encoded as a Kafka record.

use serde::{Deserialize, Serialize};

use super::Lsn;

/// One column's value, in PostgreSQL's text form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that an update did not change, and which the WAL therefore lacks.
    Unchanged,
    Text(&'a str),
}

impl<'a> Cell<'a> {
    pub fn text(self) -> Option<&'a str> {
        match self {
            Cell::Text(text) => Some(text),
            Cell::Null | Cell::Unchanged => None,
        }
    }
}

impl<'a> From<Option<&'a str>> for Cell<'a> {
    fn from(value: Option<&'a str>) -> Self {
        value.map_or(Cell::Null, Cell::Text)
    }
}

/// The content of one record. Each row has a cell for every column of the table's `TableSchema`.
#[derive(Clone, Copy, Debug)]
pub struct RowChange<'a> {
    pub operation: Operation,
    /// The old row. Only the replica identity's columns are filled in, unless it is `FULL`.
    pub before: Option<&'a [Cell<'a>]>,
    pub after: Option<&'a [Cell<'a>]>,
    /// When the key changes, the row under the other key: the new one for the delete and its
    /// tombstone, and the old one for the create.
    pub counterpart: Option<&'a [Cell<'a>]>,
    pub source_info: SourceInfo,
}

impl<'a> RowChange<'a> {
    /// `rows` are `before`, `after` and `counterpart`.
    pub fn of(
        operation: Operation,
        rows: &'a [Option<Vec<Cell<'a>>>; 3],
        source_info: SourceInfo,
    ) -> Self {
        let [before, after, counterpart] = rows.each_ref().map(Option::as_deref);
        RowChange { operation, before, after, counterpart, source_info }
    }

    /// The row that the record's key comes from. A truncate has none.
    pub fn keyed_row(&self) -> Option<&'a [Cell<'a>]> {
        self.after.or(self.before)
    }
}

/// Stored with dead letters, so the names never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Operation {
    Create,
    Update,
    Delete,
    /// Follows a delete, and has its `before`.
    Tombstone,
    Truncate,
    Read(SnapshotMarker),
}

impl Operation {
    /// The name that a dead letter stores as its event type.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A row's position within a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SnapshotMarker {
    First,
    FirstOfTable,
    Within,
    LastOfTable,
    Last,
    /// The row is from a snapshot that runs while streaming continues.
    Incremental,
}

/// Where and when a change was made. For a snapshot's row, where and when it was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceInfo {
    pub commit_time_us: i64,
    pub xid: u32,
    /// The change's own LSN, which does not follow commit order.
    pub lsn: Lsn,
    /// The end LSN of the previous transaction, if this leader has read one.
    pub last_commit_lsn: Option<Lsn>,
    /// `None` unless `tables.transaction_metadata` is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction: Option<TransactionPlace>,
}

/// A change's number among the published changes of its transaction, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionPlace {
    pub commit_lsn: Lsn,
    pub among_all: u64,
    pub in_table: u64,
}

#[test]
fn stored_operations_keep_their_spelling() {
    use Operation::*;
    let all = [Create, Update, Delete, Tombstone, Truncate, Read(SnapshotMarker::Last)];
    assert_eq!(all.map(Operation::name).join(" "), "create update delete tombstone truncate read");
}
