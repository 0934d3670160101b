//! The table schema that records are encoded with. It is stored with dead letters.

use serde::{Deserialize, Serialize};

use super::{ColumnDefinition, TableName};

/// A table's columns and key at the time some of its rows were written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    pub database: String,
    pub table: TableName,
    pub columns: Vec<ColumnDefinition>,
    /// Indexes into `columns`, in key order. Empty for a table without a key.
    pub key: Vec<usize>,
}

impl TableSchema {
    pub fn key_names(&self) -> impl Iterator<Item = &String> {
        self.key.iter().map(|at| &self.columns[*at].name)
    }

    /// Removes the named columns, except key columns. Also returns the former index of each
    /// remaining column.
    pub fn without(self, names: &[String]) -> (TableSchema, Vec<usize>) {
        let is_kept =
            |at: &usize| self.key.contains(at) || !names.contains(&self.columns[*at].name);
        let indexes = Vec::from_iter((0..self.columns.len()).filter(is_kept));
        let columns = indexes.iter().map(|at| self.columns[*at].clone()).collect();
        let key = self.key.iter().map(|at| indexes.partition_point(|it| it < at)).collect();
        (TableSchema { columns, key, ..self }, indexes)
    }
}
