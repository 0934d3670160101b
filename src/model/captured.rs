//! The captured tables, and where the rows of a table in the stream go.

use std::sync::Arc;

use super::{
    CatalogColumn, ColumnDefinition, CurrentKey, Fault, Gap, KeyChange, KeyInfo, Lsn, Member,
    Relation, Relatives, SnapshotProgress, SuspendedTable, TableName, TableSchema,
};

/// A table whose changes are published. The publication sends all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapturedTable {
    pub oid: u32,
    pub name: TableName,
    pub database: String,
    pub relatives: Relatives,
    pub topic: String,
    /// Whether a rule sends another table's records there too, or may.
    pub shares_topic: bool,
    pub filter: Option<RowFilter>,
    pub is_partitioned: bool,
    pub key_info: KeyInfo,
    pub primary_key: Vec<String>,
    pub current_key: CurrentKey,
    /// A catalog fingerprint. It changes if changes may have been missed, or if the key changed.
    pub mark: String,
    /// The key's columns and the others that are published, by number.
    pub columns: Vec<CatalogColumn>,
    /// The highest column number so far, and that of a dropped column.
    pub last_column: i16,
    pub last_dropped_column: i16,
    /// The table's `relfilenode`, which a rewrite changes.
    pub file: u32,
    /// What keeps the relay's role from reading the table's rows.
    pub snapshot_obstacle: Option<Fault>,
    pub estimated_rows: u64,
    pub has_had_children: bool,
    /// The children whose changes go to its topic.
    pub children: Vec<u32>,
    /// The table, its partitions and those children. Empty if only its publication entry matters.
    pub members: Vec<Member>,
    pub has_excluded_columns: bool,
    /// Columns that are excluded or masked under another name, or as those of a related table, and
    /// those that the publication's column list leaves out.
    pub withheld: Vec<String>,
}

/// Chooses the rows of a table that are published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowFilter {
    Configured(String),
    /// The filter of the publication's entry with this OID. Reading its text locks the table.
    OfListing(u32),
}

/// The result of a catalog scan.
#[derive(Clone, Default)]
pub struct Selection {
    /// Shared, so that a scan that finds no change neither copies nor compares them.
    pub captured: Arc<Vec<CapturedTable>>,
    /// Each with whether it exists.
    pub suspended: Vec<(SuspendedTable, bool)>,
    /// Rows that the configuration asks for, but that are not published.
    pub open_gaps: Vec<Gap>,
    /// Read after the catalog. A change that commits from here on is newer than the scan.
    pub lsn: Lsn,
}

impl Selection {
    pub fn table(&self, name: &TableName) -> Option<&CapturedTable> {
        self.captured.iter().find(|table| table.name == *name)
    }
}

impl CapturedTable {
    pub fn is_read_like(&self, other: &CapturedTable) -> bool {
        (self.oid, &self.key_info, &self.withheld) == (other.oid, &other.key_info, &other.withheld)
            && (&self.relatives, &self.filter) == (&other.relatives, &other.filter)
            && Member::marks(&self.members) == Member::marks(&other.members)
    }

    /// The key's columns, in key order.
    pub fn key(&self) -> impl Iterator<Item = &CatalogColumn> {
        let column = |name: &String| self.columns.iter().find(|it| it.definition.name == *name);
        self.key_info.key.iter().filter_map(column)
    }

    /// The table schema of its published columns.
    pub fn schema(&self) -> TableSchema {
        let columns = self.columns.iter().map(|it| it.definition.clone()).collect();
        let schema =
            TableSchema::new(self.database.clone(), self.name.clone(), columns, Vec::new());
        let key = self.key_info.key.iter().filter_map(|name| schema.index_of(name)).collect();
        TableSchema { key, relatives: self.relatives.clone(), ..schema }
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
    Captured(Box<CapturedRoute>),
    /// The table's key was replaced around this time, and the route depends on which one applies.
    NeedsKey(TableName, KeyChange),
    /// The changes are those of a captured table, and cannot be published.
    Unreadable(TableName, Fault),
    Ignored,
    /// The commit that created or altered it is not visible yet, so the catalog would be wrong.
    NotVisible,
}

pub struct CapturedRoute {
    pub table_schema: TableSchema,
    /// For each column of the table schema, its index in the stream's rows.
    pub indexes: Vec<usize>,
    /// Whether the rows are those of an inheritance child.
    pub is_child: bool,
    /// The numbers of the columns that the table has now.
    pub column_numbers: Vec<i16>,
    /// The catalog was read after this.
    pub lsn: Lsn,
}
