//! What the checkpoint remembers of excluded tables and columns, so that they stay excluded when
//! they are renamed, detached or dropped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Lsn, Slot, TableName};

/// Keyed by table OID. Only tables that an exclusion affects have an entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exclusions(pub BTreeMap<u32, TableHistory>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableHistory {
    /// The current and former names of the table and its ancestors that an exclusion matches.
    pub names: Vec<TableName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<ColumnHistory>,
    /// All of the table's columns, if it has had partitions or children. Used to recognize a
    /// detached one, which has the same columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_columns: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dropped: bool,
    /// For a dropped table, the LSN after which the WAL has none of its rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_lsn: Option<Lsn>,
}

/// An excluded column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnHistory {
    /// The column's `attnum`, which survives a rename.
    pub number: i16,
    pub names: Vec<String>,
    /// Whether it was in the records' key when the relay first published the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was_in_key: Option<bool>,
}

impl Exclusions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the dropped tables whose last rows the `slot` has passed.
    pub fn forget_dropped(&mut self, slot: &Slot) {
        self.0.retain(|_, table| {
            !table.is_dropped || slot.confirmed < *table.last_lsn.get_or_insert(slot.wal_end)
        });
    }
}
