//! A request to publish a row again, which reaches the relay through the WAL.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::table::ExpectedRecords;
use crate::config::Tables;
use crate::model::{Cell, Lsn, Relation, TableSchema};

/// The relay's table that carries the requests.
pub const RESENDS_TABLE: &str = "resends";
/// The header of a resent event, and the column that a request adds to the row to set it. This and
/// [`TOPIC_COLUMN`] are columns so that they are stored if the event becomes a dead letter.
pub const RESENT_HEADER: &str = "postrider.resent";
/// The column that overrides the event's topic.
pub const TOPIC_COLUMN: &str = "postrider.topic";

/// A request about a captured table, other than for a snapshot. It is the only member of `columns`.
#[derive(Serialize, Deserialize)]
pub enum TableRequest {
    #[serde(rename = "postrider.removal.1")]
    Removal(Removal),
    #[serde(rename = "postrider.tombstone.1")]
    Tombstone(Tombstone),
    /// The topic no longer has the stale keys that were noticed at this LSN.
    #[serde(rename = "postrider.removed.1")]
    StaleKeysRemoved(Lsn),
}

/// Removes a key that no row can have, by its bytes and its partition.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tombstone {
    #[serde(with = "hex")]
    pub key: Vec<u8>,
    pub partition: i32,
}

/// One of the two records that remove a key from a table's topic.
#[derive(Clone, Serialize, Deserialize)]
pub struct Removal {
    /// Each key column, with its value as text.
    pub key: BTreeMap<String, String>,
    pub is_tombstone: bool,
}

impl Removal {
    /// The key's values in key order. `None` if the table has another key by now.
    pub fn values(&self, table_schema: &TableSchema) -> Option<Vec<String>> {
        let values: Option<Vec<_>> =
            table_schema.key_names().map(|name| self.key.get(name).cloned()).collect();
        values.filter(|values| !values.is_empty() && values.len() == self.key.len())
    }

    /// Whether one of the key's values is not a label of its column's enum.
    pub fn has_unknown_label(&self, table_schema: &TableSchema) -> bool {
        table_schema.columns.iter().any(|column| {
            let labels = column.data_type.labels.as_ref().zip(self.key.get(&column.name));
            labels.is_some_and(|(labels, value)| !labels.contains(value))
        })
    }

    /// A row with this key, and no other values.
    pub(super) fn cells(&self, table_schema: &TableSchema) -> Vec<Cell<'_>> {
        let cell = |name: &String| Cell::from(self.key.get(name).map(String::as_str));
        table_schema.columns.iter().map(|column| cell(&column.name)).collect()
    }

    /// Whether a row that was `found` has another record key. In PostgreSQL `Ann` may equal `ann`
    /// and 1.0 equals 1.00, but in the topic they are different keys.
    pub fn differs_from(
        &self,
        tables: &Tables,
        table_schema: &TableSchema,
        found: &[Cell<'_>],
    ) -> bool {
        let Ok(ExpectedRecords { key, .. }) = ExpectedRecords::of(tables, table_schema) else {
            return false;
        };
        let keys = key.json(found).zip(key.json(&self.cells(table_schema)));
        keys.is_some_and(|(own, asked)| own != asked)
    }
}

pub struct ResendRequest<'a> {
    pub relay: &'a str,
    pub outbox: &'a str,
    pub(super) columns: Map<String, Value>,
    pub(super) has_binary_payload: bool,
}

impl<'a> ResendRequest<'a> {
    /// Parses a row of the resends table. `None` if it is not a valid request.
    pub fn read(resends: &Relation, row: &[Cell<'a>]) -> Option<ResendRequest<'a>> {
        let value =
            |name: &str| row.get(resends.columns.iter().position(|it| it.name == name)?)?.text();
        Some(ResendRequest {
            relay: value("relay")?,
            outbox: value("outbox")?,
            columns: serde_json::from_str(value("columns")?).ok()?,
            has_binary_payload: value("binary_payload")? == "t",
        })
    }

    pub fn table_request(&self) -> Option<TableRequest> {
        TableRequest::deserialize(&self.columns).ok()
    }
}
