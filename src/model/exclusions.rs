//! What the checkpoint remembers of excluded tables and columns, so that they stay excluded when
//! they are renamed, detached or dropped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Lsn, Slot, TableName};

/// By table OID. Only a table that an exclusion concerns has an entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exclusions(pub BTreeMap<u32, TableHistory>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableHistory {
    /// The names that an exclusion matches, among those that it and its ancestors have had.
    pub names: Vec<TableName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<ColumnHistory>,
    /// All of its columns, if it has had partitions or children. A detached one has them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_columns: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dropped: bool,
    /// The WAL has no rows of a dropped table past this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_lsn: Option<Lsn>,
}

/// An excluded column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnHistory {
    /// Its `attnum`, which a rename keeps.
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
