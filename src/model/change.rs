//! Rows as PostgreSQL sends them.

use super::TableName;

/// A table's shape at the time its rows were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub table: TableName,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
}

/// An inserted row: each column in PostgreSQL's text form, in the order of its [`Relation`].
pub type Row<'a> = [Option<&'a str>];
