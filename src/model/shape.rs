//! What a table's records are made from. It is stored with dead letters.

use serde::{Deserialize, Serialize};

use super::{ColumnDefinition, TableName};

/// A table as it was when some of its rows were written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub database: String,
    pub table: TableName,
    pub columns: Vec<ColumnDefinition>,
    /// Places in `columns`, in the key's order. Empty for a table without a key.
    pub key: Vec<usize>,
}

impl Shape {
    pub fn key_names(&self) -> impl Iterator<Item = &String> {
        self.key.iter().map(|at| &self.columns[*at].name)
    }
}
