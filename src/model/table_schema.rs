//! The table schema that records are encoded with. It is stored with dead letters.

use std::collections::BTreeMap;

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
    #[serde(default, skip_serializing_if = "Relatives::is_empty")]
    pub relatives: Relatives,
    /// In a dead letter, each column whose values are already masked, with its mask.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub masked: BTreeMap<String, String>,
}

/// The names besides its own under which a rule may apply to a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relatives {
    /// The tables that it is a partition of, or inherits from.
    pub ancestors: Vec<TableName>,
    /// Names that it or an ancestor had. Only masks and filters apply under these.
    pub former: Vec<TableName>,
}

impl Relatives {
    fn is_empty(&self) -> bool {
        self.ancestors.is_empty() && self.former.is_empty()
    }
}

impl TableSchema {
    pub fn new(
        database: String,
        table: TableName,
        columns: Vec<ColumnDefinition>,
        key: Vec<usize>,
    ) -> Self {
        TableSchema {
            database,
            table,
            columns,
            key,
            relatives: Relatives::default(),
            masked: BTreeMap::new(),
        }
    }

    pub fn index_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|it| it.name == column)
    }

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
