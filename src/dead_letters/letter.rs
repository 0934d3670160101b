//! A dead letter as it is written to the table, and as it is read back.

use std::error::Error;

use bytes::BytesMut;
use serde_json::{Map, Value};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

use super::OrderingKey;
use crate::model::{
    BadEvent, BadKind, Event, Lsn, Position, Relation, RelationColumn, Row, TableName,
};

const MAX_REASON_CHARS: usize = 2000;

/// A dead letter to be written. It keeps the whole row, not only the event, so that a replay can
/// correct any column.
pub struct NewLetter {
    pub(super) position: Position,
    pub(super) ordering_key: OrderingKey,
    pub(super) event_id: String,
    pub(super) topic: String,
    pub(super) key: Option<String>,
    pub(super) event_type: Option<String>,
    pub(super) outbox: String,
    pub(super) commit_time_ms: i64,
    pub(super) columns: String,
    pub(super) payload: Option<Vec<u8>>,
    pub(super) kind: BadKind,
    pub(super) reason: String,
}

impl NewLetter {
    /// `columns` are the row's columns without the payload.
    pub fn new<'a>(
        event: &Event<'_>,
        bad: &BadEvent,
        ordering_key: OrderingKey,
        outbox: &TableName,
        columns: impl Iterator<Item = (&'a str, Option<&'a str>)>,
        commit_time_ms: i64,
    ) -> Self {
        let columns: Map<_, _> =
            columns.map(|(name, value)| (name.to_owned(), value.into())).collect();
        // A logical message's text was never a column value, and may contain characters that
        // PostgreSQL cannot store.
        let text =
            |text: &str| if event.message.is_some() { escape_to_ascii(text) } else { text.into() };
        NewLetter {
            position: event.position,
            ordering_key,
            event_id: text(&event.id),
            topic: escape_to_ascii(&event.topic),
            key: event.key.as_deref().map(text),
            event_type: event.event_type.as_deref().map(text),
            outbox: outbox.to_string(),
            commit_time_ms,
            columns: Value::Object(columns).to_string(),
            payload: event.message.or(event.payload.as_deref()).map(<[u8]>::to_vec),
            kind: bad.kind,
            reason: escape_to_ascii(&bad.reason),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let texts = [&self.event_id, &self.topic, &self.columns, &self.reason];
        let texts = texts.into_iter().chain(&self.key).chain(&self.event_type);
        texts.map(String::len).sum::<usize>() + self.payload.as_ref().map_or(0, Vec::len)
    }
}

/// Truncates text and escapes it to ASCII, which is valid in every database encoding. Text from
/// outside the database may not be, and a dead letter that cannot be written stops the stream.
pub(super) fn escape_to_ascii(text: &str) -> String {
    let mut stored = String::new();
    for character in text.chars().take(MAX_REASON_CHARS) {
        if character == ' ' || character.is_ascii_graphic() {
            stored.push(character);
        } else {
            stored.extend(character.escape_default());
        }
    }
    stored
}

/// An open dead letter, with its corrections applied.
pub struct StoredLetter {
    pub number: i64,
    pub position: Position,
    pub ordering_key: OrderingKey,
    pub event_id: String,
    pub outbox: String,
    pub commit_time_ms: i64,
    pub columns: Map<String, Value>,
    pub payload: Option<Vec<u8>>,
    pub(super) has_corrected_payload: bool,
}

impl StoredLetter {
    pub(super) const COLUMNS: &str = "number, (lsn - '0/0')::int8, ordinal, lane,
        event_id, outbox, (extract(epoch FROM committed_at) * 1000)::int8,
        (columns::jsonb || corrected_columns)::text, coalesce(corrected_payload, payload),
        corrected_payload IS NOT NULL";

    pub(super) fn read(row: &tokio_postgres::Row) -> Self {
        StoredLetter {
            number: row.get(0),
            position: position_at(row, 1),
            ordering_key: row.get(3),
            event_id: row.get(4),
            outbox: row.get(5),
            commit_time_ms: row.get(6),
            columns: serde_json::from_str(row.get(7)).unwrap_or_default(),
            payload: row.get(8),
            has_corrected_payload: row.get(9),
        }
    }

    /// Rebuilds the dead letter as a row of `table`, with NULL in `payload_column`.
    pub fn as_row(
        &self,
        table: &TableName,
        payload_column: Option<&str>,
    ) -> (Relation, Box<Row<'_>>) {
        let stored = self.columns.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let (columns, row): (Vec<_>, Vec<_>) = stored
            .chain(payload_column.map(|name| (name, None)))
            .map(|(name, value)| (RelationColumn::new(name, Type::TEXT.oid()), value))
            .unzip();
        (Relation { oid: 0, table: table.clone(), columns }, row.into())
    }
}

impl ToSql for OrderingKey {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    accepts!(UUID);
    to_sql_checked!();
}

impl FromSql<'_> for OrderingKey {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(OrderingKey(raw.try_into()?))
    }

    accepts!(UUID);
}

/// Reads an LSN as a number, and the ordinal in the column after it.
pub(super) fn position_at(row: &tokio_postgres::Row, column: usize) -> Position {
    let number = |column| row.get::<_, i64>(column).cast_unsigned();
    Position { lsn: Lsn(number(column)), ordinal: number(column + 1) }
}
