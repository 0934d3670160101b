//! Finds a dead letter's payload under the current configuration.
//!
//! A dead letter stores its payload apart from the other columns, without the column's name. That
//! column is the table's first one that the dead letter lacks, since new columns come last.

use std::borrow::Cow;

use tokio_postgres::types::Type;

use super::outbox_columns::{is_blank, used_columns};
use super::stored_change::CHANGE_COLUMN;
use crate::config::Outbox;
use crate::model::{RelationColumn, StoredLetter};

const PAYLOAD_FIX: &str = "give the payload with --payload, or change outbox.columns.payload back";

/// The current columns of an outbox table.
pub struct OutboxColumns {
    pub columns: Vec<RelationColumn>,
    /// The publication's column list. No dead letter has a column outside it.
    pub published: Option<Vec<String>>,
    pub has_dropped_columns: bool,
}

impl OutboxColumns {
    fn find(&self, name: &str) -> Option<&RelationColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// A dead letter has every column as text. A member of a `bytea` is in the bytes.
    pub(super) fn restore_binary_type(&self, stored: &mut RelationColumn) {
        if self.find(&stored.name).is_some_and(|column| column.type_oid == Type::BYTEA.oid()) {
            stored.type_oid = Type::BYTEA.oid();
        }
    }

    /// The current name of the column that `letter` stored as its payload.
    fn payload_column_of(&self, letter: &StoredLetter) -> Option<&str> {
        let is_published = |name| self.published.as_ref().is_none_or(|list| list.contains(name));
        let mut names = self.columns.iter().map(|column| &column.name);
        let lacking = names.find(|&name| is_published(name) && !letter.columns.contains_key(name));
        lacking.map(String::as_str)
    }

    /// Whether one of the dead letter's values may now be in a column that replaced the payload
    /// column.
    fn may_have_moved_a_value_of(&self, letter: &StoredLetter) -> bool {
        self.has_dropped_columns
            && letter.columns.iter().any(|(name, value)| {
                !value.is_null() && !name.starts_with("postrider.") && self.find(name).is_none()
            })
    }

    /// Returns the payload of a row of `outbox`, or `None` for a tombstone. The error says why the
    /// dead letter must stay open. The payload must not be a member.
    pub fn payload_of<'a>(
        &self,
        letter: &'a StoredLetter,
        outbox: &Outbox,
    ) -> Result<Option<Cow<'a, [u8]>>, String> {
        if letter.columns.contains_key(CHANGE_COLUMN) {
            return Err(format!(
                "the letter is a change of table {}, which is now an outbox; \
                 replay it while [tables] has that table",
                letter.outbox
            ));
        }
        let stored = letter.payload.as_deref().map(Cow::Borrowed);
        let Some(column) = &outbox.columns.payload else {
            return match stored {
                Some(_) => Err("the letter has a payload, and outbox.columns.payload is false; \
                                name its column there"
                    .into()),
                None => Ok(None),
            };
        };
        let (name, former) = (column.name.as_str(), self.payload_column_of(letter));
        if letter.has_corrected_payload {
            return Ok(stored);
        }
        let Some(value) = letter.columns.get(name) else {
            if former == Some(name) && (stored.is_some() || !self.may_have_moved_a_value_of(letter))
            {
                return Ok(stored);
            }
            return Err(format!(
                "the letter does not have column {name}, and its payload may be another column's; \
                 {PAYLOAD_FIX}"
            ));
        };
        let is_needed = |former: &&str| stored.is_some() && used_columns(outbox).contains(former);
        if let Some(former) = former.filter(is_needed) {
            return Err(format!(
                "column {former} was the payload when the row was written; give it with --set"
            ));
        }
        match value.as_str().filter(|text| !(outbox.tombstone_on_empty && is_blank(text))) {
            Some(text) => Ok(Some(bytes(text, self.find(name)))),
            None if stored.is_none() => Ok(None),
            None => Err(format!(
                "the letter has a payload, and would be a tombstone since column {name} is empty; \
                 {PAYLOAD_FIX}"
            )),
        }
    }
}

fn bytes<'a>(text: &'a str, column: Option<&RelationColumn>) -> Cow<'a, [u8]> {
    let is_bytea = column.is_some_and(|column| column.type_oid == Type::BYTEA.oid());
    let decoded = text.strip_prefix("\\x").filter(|_| is_bytea).and_then(|it| hex::decode(it).ok());
    decoded.map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned)
}
