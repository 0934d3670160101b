//! Turns a change to a table's row into up to three records.

use std::borrow::Cow;

use crate::config::Tables;
use crate::model::{Cell, Change, Event, Operation, Position, RowChange, SourceInfo, TableSchema};

/// Returns the record, if any, at each of the change's positions, in order.
pub fn records<'a>(
    tables: &Tables,
    table_schema: &TableSchema,
    change: &'a Change<'a>,
    source_info: SourceInfo,
) -> [Option<RowChange<'a>>; Change::MAX_POSITIONS] {
    let record = |operation, before, after, counterpart| RowChange {
        operation,
        before,
        after,
        counterpart,
        source_info,
    };
    let (before, after) = (change.before.as_deref(), change.after.as_deref());
    // Without the envelope, the delete's own record is the tombstone.
    let removal = |counterpart| {
        let tombstone = record(Operation::Tombstone, before, None, counterpart);
        let delete = record(Operation::Delete, before, None, counterpart);
        [
            Some(delete).filter(|_| tables.tombstones || !tables.bare_rows),
            Some(tombstone).filter(|_| tables.tombstones && !tables.bare_rows),
        ]
    };
    match (before, after) {
        (_, None) => {
            let [delete, tombstone] = removal(None);
            [delete, tombstone, None]
        }
        (Some(old), Some(new)) if table_schema.key.iter().any(|at| old[*at] != new[*at]) => {
            let [delete, tombstone] = removal(after);
            [delete, tombstone, Some(record(Operation::Create, None, after, before))]
        }
        _ => {
            let operation = if change.is_insert { Operation::Create } else { Operation::Update };
            [Some(record(operation, before, after, None)), None, None]
        }
    }
}

/// Formats a row's key. Dead letters store this text, so the format never changes. All rows of a
/// table without a key get the same text.
pub fn key_text<'a>(
    table_schema: &TableSchema,
    value: impl Fn(usize) -> Option<&'a str>,
) -> Cow<'a, str> {
    match table_schema.key[..] {
        [] => "".into(),
        [at] => value(at).unwrap_or_default().into(),
        _ => {
            let values: Vec<_> = table_schema.key.iter().map(|at| value(*at)).collect();
            serde_json::to_string(&values).expect("a list of texts is JSON").into()
        }
    }
}

/// Builds the event that the relay uses to send or dead-letter the record. Its id is its position.
pub fn event<'a>(
    topic: &'a str,
    table_schema: &TableSchema,
    change: &RowChange<'a>,
    position: Position,
) -> Event<'a> {
    Event {
        position,
        id: position.to_string().into(),
        topic: topic.into(),
        key: change.keyed_row().map(|row| key_text(table_schema, |at| row[at].text())),
        event_type: Some(change.operation.name().into()),
        timestamp_ms: change.source_info.commit_time_us.div_euclid(1000),
        ..Event::default()
    }
}

/// If the row predates a NOT NULL constraint and has NULL in that column, returns a table schema in
/// which the column is nullable.
pub fn with_nullable_columns(table_schema: &TableSchema, row: &[Cell<'_>]) -> Option<TableSchema> {
    let violations =
        || (0..row.len()).filter(|at| row[*at] == Cell::Null && table_schema.columns[*at].not_null);
    violations().next()?;
    let mut nullable = table_schema.clone();
    violations().for_each(|at| nullable.columns[at].not_null = false);
    Some(nullable)
}
