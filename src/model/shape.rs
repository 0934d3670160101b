//! The table schema that records are encoded with. It is stored with dead letters.

use serde::{Deserialize, Serialize};

use super::{ColumnDefinition, TableName};

/// A table's columns and key at the time some of its rows were written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub database: String,
    pub table: TableName,
    pub columns: Vec<ColumnDefinition>,
    /// Indexes into `columns`, in key order. Empty for a table without a key.
    pub key: Vec<usize>,
}

impl Shape {
    pub fn key_names(&self) -> impl Iterator<Item = &String> {
        self.key.iter().map(|at| &self.columns[*at].name)
    }

    /// Removes the named columns, except key columns. Also returns the former index of each
    /// remaining column.
    pub fn without(self, names: &[String]) -> (Shape, Vec<usize>) {
        let stays = |at: &usize| self.key.contains(at) || !names.contains(&self.columns[*at].name);
        let places = Vec::from_iter((0..self.columns.len()).filter(stays));
        let columns = places.iter().map(|at| self.columns[*at].clone()).collect();
        let key = self.key.iter().map(|at| places.partition_point(|it| it < at)).collect();
        (Shape { columns, key, ..self }, places)
    }
}
