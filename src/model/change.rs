//! Rows as PostgreSQL sends them.

use tokio_postgres::types::Type;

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
    /// A length or a precision, as `pg_attribute.atttypmod` has it.
    pub type_modifier: i32,
    /// Whether an update or a delete tells its old value. Only the stream says so.
    pub is_identity: bool,
}

impl Relation {
    /// Those of these columns that tell which row is older: `created_at`, and an `id` that is a number.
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
