//! A request to publish a row again, which reaches the relay through the WAL.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::outbox_columns::{BYTEA, TEXT};
use crate::config::Outbox;
use crate::model::{Relation, RelationColumn, Row};

/// The relay's table that carries the requests.
pub const RESENDS_TABLE: &str = "resends";
/// The header of a resent event, and the column that a request adds to the row to set it. This and
/// [`TOPIC_COLUMN`] are columns so that they are stored if the event becomes a dead letter.
pub const RESENT_HEADER: &str = "postrider.resent";
/// The column that overrides the event's topic.
pub const TOPIC_COLUMN: &str = "postrider.topic";

/// The member that makes a request for a captured table a [`Removal`] instead of a snapshot.
pub const REMOVAL_MEMBER: &str = "postrider.removal.1";

/// One of the two records that remove a key from a table's topic.
#[derive(Serialize, Deserialize)]
pub struct Removal {
    /// Each key column, with its value as text.
    pub key: BTreeMap<String, String>,
    pub is_tombstone: bool,
}

pub struct ResendRequest<'a> {
    pub relay: &'a str,
    pub outbox: &'a str,
    columns: Map<String, Value>,
    has_binary_payload: bool,
}

impl<'a> ResendRequest<'a> {
    /// Parses a row of the resends table. `None` if it is not a valid request.
    pub fn read(resends: &Relation, row: &Row<'a>) -> Option<ResendRequest<'a>> {
        let value =
            |name: &str| *row.get(resends.columns.iter().position(|it| it.name == name)?)?;
        Some(ResendRequest {
            relay: value("relay")?,
            outbox: value("outbox")?,
            columns: serde_json::from_str(value("columns")?).ok()?,
            has_binary_payload: value("binary_payload")? == "t",
        })
    }

    pub fn removal(&self) -> Option<Removal> {
        Removal::deserialize(self.columns.get(REMOVAL_MEMBER)?).ok()
    }

    /// The request as a row of the outbox's table.
    pub fn as_row(&self, outbox: &Outbox) -> (Relation, Box<Row<'_>>) {
        let binary = outbox.columns.payload.as_ref().filter(|_| self.has_binary_payload);
        let (columns, row): (Vec<_>, Vec<_>) = (self.columns.iter())
            .map(|(name, value)| {
                let type_oid = if binary.is_some_and(|it| it.name == *name) { BYTEA } else { TEXT };
                (RelationColumn::new(name, type_oid), value.as_str())
            })
            .unzip();
        (Relation { oid: 0, table: outbox.table.clone(), columns }, row.into())
    }
}
