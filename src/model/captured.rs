//! The captured tables, and where the rows of a table in the stream go.

use super::{
    ColumnDefinition, Gap, KeyInfo, Member, Relation, SnapshotProgress, TableName, TableSchema,
};

/// A table whose changes are published. The publication sends all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapturedTable {
    pub oid: u32,
    pub name: TableName,
    pub is_partitioned: bool,
    pub key_info: KeyInfo,
    pub primary_key: Vec<String>,
    /// A catalog fingerprint. It changes if changes may have been missed, or if the key changed.
    pub mark: String,
    pub estimated_rows: u64,
    pub has_had_children: bool,
    /// The children whose changes go to its topic.
    pub children: Vec<u32>,
    /// The table, its partitions and those children. Empty if only its publication entry matters.
    pub members: Vec<Member>,
    pub has_excluded_columns: bool,
    /// Columns that are excluded under another name, or as those of a related table.
    pub withheld: Vec<String>,
}

/// The result of a catalog scan.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub captured: Vec<CapturedTable>,
    /// Rows that the configuration asks for, but that are not published.
    pub open_gaps: Vec<Gap>,
}

impl CapturedTable {
    pub fn is_read_like(&self, other: &CapturedTable) -> bool {
        (self.oid, &self.key_info, &self.withheld) == (other.oid, &other.key_info, &other.withheld)
            && Member::marks(&self.members) == Member::marks(&other.members)
    }

    pub fn fresh_snapshot(&self) -> SnapshotProgress {
        SnapshotProgress { estimated_rows: self.estimated_rows, ..SnapshotProgress::default() }
    }
}

/// What the catalog says of a relation that the stream has described.
pub enum Route {
    /// `relation` has base types in place of domains.
    Outbox {
        index: usize,
        relation: Relation,
        definitions: Vec<ColumnDefinition>,
    },
    /// `indexes` has, for each column of the table schema, its index in the stream's rows.
    Captured {
        table_schema: TableSchema,
        indexes: Vec<usize>,
        is_child: bool,
    },
    Ignored,
    /// The commit that created or altered it is not visible yet, so the catalog would be wrong.
    NotVisible,
}
