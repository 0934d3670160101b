//! The keys, types and tables that the catalog no longer has, or may lose, and that still matter.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::definition::digest;
use super::{CapturedTable, DataType, KeyColumn, KeyVersion, Lsn};

/// Bounds each list. A change that needs a key beyond that cannot be read, and a type is text.
const MAX_ENTRIES: usize = 2000;
/// An enum with more bytes of labels is kept without them.
const MAX_LABEL_BYTES: usize = 256;
const MAX_TABLES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerDefinitions {
    /// Each with its table's OID, oldest first.
    pub keys: Vec<(u32, KeyVersion)>,
    /// By OID, the user-defined types of published columns. One that is no longer used has the LSN
    /// after which the WAL has none of its values.
    pub types: BTreeMap<u32, (DataType, Option<Lsn>)>,
    /// Digests of the names of tables that are no longer published, oldest first.
    pub tables: Vec<u32>,
}

/// What the relay's own state says of a relation's table, at the time of one of its changes.
#[derive(Clone, Default)]
pub struct TablePast {
    /// The former keys that the change can have had, oldest first.
    pub keys: Vec<KeyVersion>,
    /// The key at the last catalog scan.
    pub scanned_key: Option<Vec<KeyColumn>>,
    /// The key of the change, once that has been chosen.
    pub chosen_key: Option<Vec<usize>>,
    pub types: BTreeMap<u32, (DataType, Option<Lsn>)>,
    /// Whether changes that cannot be read are skipped, instead of blocking the relay.
    pub may_skip: bool,
}

impl FormerDefinitions {
    pub fn is_empty(&self) -> bool {
        *self == FormerDefinitions::default()
    }

    pub fn note_gone(&mut self, table: &str) {
        self.tables.retain(|it| *it != digest(table));
        self.tables.push(digest(table));
        self.tables.drain(..self.tables.len().saturating_sub(MAX_TABLES));
    }

    pub fn has_had(&self, table: &str) -> bool {
        self.tables.contains(&digest(table))
    }

    pub fn may_have_forgotten(&self) -> bool {
        self.tables.len() == MAX_TABLES
    }

    /// Whether it has something that no change from `position` on needs.
    pub fn has_expired(&self, position: Lsn) -> bool {
        let of_types = self.types.values().filter_map(|(_, until)| *until);
        self.keys.iter().map(|(_, key)| key.until).chain(of_types).any(|until| until <= position)
    }

    /// Takes the types of a scan at `lsn`, and forgets what no change from `position` on needs.
    pub fn note_scan(&mut self, captured: &[CapturedTable], lsn: Lsn, position: Lsn) {
        self.keys.retain(|(_, key)| key.until > position);
        self.keys.truncate(MAX_ENTRIES);
        self.types.retain(|_, (_, until)| *until.get_or_insert(lsn) > position);
        let columns = captured.iter().flat_map(|table| &table.columns);
        for column in columns.filter(|it| it.has_user_type()) {
            let mut data_type = column.definition.data_type.clone();
            data_type
                .labels
                .take_if(|it| it.iter().map(String::len).sum::<usize>() > MAX_LABEL_BYTES);
            if self.types.len() < MAX_ENTRIES || self.types.contains_key(&column.type_oid) {
                self.types.insert(column.type_oid, (data_type, None));
            }
        }
    }
}
