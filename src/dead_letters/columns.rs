//! Converts between the columns of the dead-letter table and the model's types.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

use crate::model::{Lsn, OrderingKey, Position, StoredLetter};

/// The select list that [`stored_letter`] reads.
pub const STORED_LETTER: &str = "number, (lsn - '0/0')::int8, ordinal, lane,
    event_id, outbox, (extract(epoch FROM committed_at) * 1000)::int8,
    (columns::jsonb || corrected_columns)::text, coalesce(corrected_payload, payload),
    corrected_payload IS NOT NULL, ARRAY(SELECT jsonb_object_keys(corrected_columns))";

pub fn stored_letter(row: &Row) -> StoredLetter {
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
        corrected_columns: row.get(10),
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
pub fn position_at(row: &Row, column: usize) -> Position {
    let number = |column| row.get::<_, i64>(column).cast_unsigned();
    Position { lsn: Lsn(number(column)), ordinal: number(column + 1) }
}
