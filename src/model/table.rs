//! Names of tables.

use std::fmt;

use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

/// A table's name exactly as the catalog has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    /// Whether a command's argument names this table, with its schema or else in `public`.
    pub fn is_called(&self, name: &str) -> bool {
        self.to_string() == name || self.schema == "public" && self.name == name
    }

    /// The name quoted for use in SQL.
    pub fn quoted(&self) -> String {
        format!("{}.{}", escape_identifier(&self.schema), escape_identifier(&self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}
