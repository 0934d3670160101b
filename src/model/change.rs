//! Rows as PostgreSQL sends them.

use tokio_postgres::types::Type;

use super::{Cell, TableName};

/// A table's columns at the time its rows were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub table: TableName,
    pub identity: ReplicaIdentity,
    pub columns: Vec<RelationColumn>,
}

/// The table's `REPLICA IDENTITY` setting. Only the replication stream gives another than `Default`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaIdentity {
    Default,
    Index,
    Full,
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    /// A length or a precision, from `pg_attribute.atttypmod`.
    pub type_modifier: i32,
    /// Whether the column is in the replica identity, so that updates and deletes carry its old
    /// value. Set only for relations from the replication stream.
    pub is_identity: bool,
}

impl Relation {
    pub fn new(oid: u32, table: TableName, columns: Vec<RelationColumn>) -> Relation {
        Relation { oid, table, identity: ReplicaIdentity::Default, columns }
    }

    /// The columns that order rows by age: `created_at`, then `id` if it is an integer.
    pub fn ordering(
        &self,
        created_at: Option<&str>,
        id: Option<&str>,
    ) -> impl Iterator<Item = &str> + use<'_> {
        let column = |name| self.columns.iter().find(|column| Some(&*column.name) == name);
        let integers = [Type::INT2.oid(), Type::INT4.oid(), Type::INT8.oid()];
        let columns = [column(created_at), column(id).filter(|id| integers.contains(&id.type_oid))];
        columns.into_iter().flatten().map(|column| column.name.as_str())
    }
}

impl RelationColumn {
    pub fn new(name: impl Into<String>, type_oid: u32) -> Self {
        RelationColumn { name: name.into(), type_oid, type_modifier: -1, is_identity: false }
    }

    pub fn is_json(&self) -> bool {
        [Type::JSON.oid(), Type::JSONB.oid()].contains(&self.type_oid)
    }
}

/// An inserted row: each column in PostgreSQL's text form, in the order of its [`Relation`].
pub type Row<'a> = [Option<&'a str>];

/// An insert, an update or a delete.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change<'a> {
    pub is_insert: bool,
    /// The old row. An update has it only if a replica identity column changed, or under
    /// `REPLICA IDENTITY FULL`.
    pub before: Option<Vec<Cell<'a>>>,
    pub after: Option<Vec<Cell<'a>>>,
}

impl<'a> Change<'a> {
    pub const MAX_POSITIONS: usize = 3;

    pub fn insert(row: Vec<Cell<'a>>) -> Self {
        Change { is_insert: true, before: None, after: Some(row) }
    }

    /// The number of positions that the change takes, one per possible record: a delete, its
    /// tombstone, and the row under a new key. It depends only on the WAL, so that no setting or
    /// catalog change renumbers a transaction.
    pub fn positions(&self) -> usize {
        2 * usize::from(self.before.is_some()) + usize::from(self.after.is_some())
    }

    /// Returns the change with only the cells at these indexes.
    pub fn select(&self, indexes: &[usize]) -> Change<'a> {
        let select = |row: &Vec<Cell<'a>>| indexes.iter().map(|at| row[*at]).collect();
        let (before, after) = (self.before.as_ref().map(select), self.after.as_ref().map(select));
        Change { is_insert: self.is_insert, before, after }
    }

    pub fn has_width(&self, columns: usize) -> bool {
        self.before.iter().chain(&self.after).all(|row| row.len() == columns)
    }
}
