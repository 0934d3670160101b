//! The rules for a captured table's changes: which records each gives, and with which columns.

use std::borrow::Cow;

use super::exclusions::keeps_column;
use super::table::TableFormat;
use crate::codec::connect::visit_array;
use crate::config::Tables;
use crate::model::{Cell, Change, DataType, Event, Operation, Position, RowChange, TableSchema};

pub(super) struct ChangeRules {
    pub format: TableFormat,
    /// The columns that a record's value has.
    published: Vec<String>,
    /// The records that remove a key.
    removal: [Option<Operation>; 2],
    /// The indexes of the columns that hold an enum's labels.
    enums: Vec<usize>,
}

impl ChangeRules {
    pub fn new(tables: &Tables, table_schema: TableSchema) -> Self {
        let names = table_schema.columns.iter().map(|column| &column.name);
        let published = names.filter(|name| keeps_column(tables, &table_schema.table, name));
        ChangeRules {
            published: published.cloned().collect(),
            enums: (0..table_schema.columns.len())
                .filter(|at| table_schema.columns[*at].data_type.labels.is_some())
                .collect(),
            // Without the envelope, the delete's own record is the tombstone.
            removal: [
                (tables.tombstones || !tables.bare_rows).then_some(Operation::Delete),
                (tables.tombstones && !tables.bare_rows).then_some(Operation::Tombstone),
            ],
            format: TableFormat::new(tables, table_schema),
        }
    }

    pub fn publishes(&self, column: &str) -> bool {
        self.published.iter().any(|name| name == column)
    }

    pub fn publishes_deletes(&self) -> bool {
        self.removal.iter().any(Option::is_some)
    }

    /// Whether the change has a label that its enum did not have when the plan was made.
    pub fn has_new_label(&self, change: &Change<'_>) -> bool {
        let is_new = |at: usize, text: &str| {
            let DataType { labels, array, .. } = &self.format.table_schema().columns[at].data_type;
            let is_new = |label: &str| labels.iter().flatten().all(|known| known != label);
            let Some(array) = array else { return is_new(text) };
            let mut has_new = false;
            let _malformed = visit_array(text, array.delimiter, true, |label| {
                has_new |= label.is_some_and(is_new);
                Ok(())
            });
            has_new
        };
        let rows = || change.before.iter().chain(&change.after);
        self.enums
            .iter()
            .any(|at| rows().any(|row| row[*at].text().is_some_and(|it| is_new(*at, it))))
    }

    /// The record, if any, at each of the change's positions.
    pub fn operations(&self, change: &Change<'_>) -> [Option<Operation>; Change::MAX_POSITIONS] {
        let ([delete, tombstone], key) = (self.removal, &self.format.table_schema().key);
        match (&change.before, &change.after) {
            (_, None) => [delete, tombstone, None],
            (Some(old), Some(new)) if key.iter().any(|at| old[*at] != new[*at]) => {
                [delete, tombstone, Some(Operation::Create)]
            }
            _ if change.is_insert => [Some(Operation::Create), None, None],
            _ => [Some(Operation::Update), None, None],
        }
    }

    /// Builds the event that the relay sends or dead-letters. Its id is its position.
    pub fn event<'a>(
        &'a self,
        change: &RowChange<'a>,
        position: Position,
        time_ms: i64,
    ) -> Event<'a> {
        let table_schema = self.format.table_schema();
        Event {
            position,
            id: position.to_string().into(),
            topic: self.format.topic().into(),
            key: change.keyed_row().map(|row| key_text(table_schema, |at| row[at].text())),
            event_type: Some(change.operation.name().into()),
            timestamp_ms: time_ms,
            ..Event::default()
        }
    }

    /// If the row predates a NOT NULL constraint and has NULL in that column, returns a table schema
    /// in which the column is nullable.
    pub fn schema_allowing(&self, row: &[Cell<'_>]) -> Option<TableSchema> {
        let table_schema = self.format.table_schema();
        let is_violation =
            |at: &usize| row[*at] == Cell::Null && table_schema.columns[*at].not_null;
        let violations = || (0..row.len()).filter(is_violation);
        violations().next()?;
        let mut nullable = table_schema.clone();
        violations().for_each(|at| nullable.columns[at].not_null = false);
        Some(nullable)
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
