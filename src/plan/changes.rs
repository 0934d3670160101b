//! The rules for a captured table's changes: which records each gives, and with which columns.

use std::borrow::Cow;

use super::exclusions::keeps_column;
use super::mask::Masked;
use super::outbox_columns::is_blank;
use super::shape::Shape;
use super::stored_change::StoredChange;
use super::table::{Occasion, TableFormat};
use crate::codec::connect::visit_array;
use crate::config::{Deletes, RecordKind, Tables};
use crate::model::{Cell, Change, DataType, Event, Operation, RowChange, TableSchema};

pub(super) struct ChangeRules {
    pub format: TableFormat,
    /// The columns that a record's value has.
    published: Vec<String>,
    /// For each column, its mask and how the configuration writes that.
    masks: Vec<Option<Box<(Masked, String)>>>,
    /// The records that remove a key.
    removal: [Option<Operation>; 2],
    /// The indexes of the columns whose change moves a row to another key.
    moving_key: Vec<usize>,
    /// The indexes of the columns by which dead letters hold later changes.
    ordering_key: Vec<usize>,
    topic_column: Option<usize>,
    /// The indexes of the columns that hold an enum's labels.
    enums: Vec<usize>,
    pub publishes_truncates: bool,
    pub rereads: bool,
}

impl ChangeRules {
    pub fn new(tables: &Tables, table_schema: TableSchema) -> Self {
        let shape = Shape::of(tables, &table_schema);
        let names = || table_schema.columns.iter().map(|column| &column.name);
        let published = names().filter(|name| keeps_column(tables, &table_schema.table, name));
        let masked = TableFormat::masked_columns(&shape, &table_schema).into_iter().zip(names());
        let (options, record_key) = (&shape.options, shape.key_of(&table_schema));
        let is_own_key = record_key.len() == table_schema.key.len()
            && record_key.iter().all(|at| table_schema.key.contains(at));
        let tombstone = options.has_tombstones().then_some(Operation::Tombstone);
        ChangeRules {
            published: published.cloned().collect(),
            masks: masked
                .map(|(masked, name)| Some(Box::new((masked?, shape.mask(name)?.to_string()))))
                .collect(),
            enums: (0..table_schema.columns.len())
                .filter(|at| table_schema.columns[*at].data_type.labels.is_some())
                .collect(),
            removal: match (options.kind.unwrap_or_default(), options.deletes) {
                // The delete's own record is the tombstone.
                (RecordKind::Row, None)
                | (RecordKind::Row | RecordKind::After, Some(Deletes::Tombstone)) => {
                    [tombstone.and(Some(Operation::Delete)), None]
                }
                _ => [Some(Operation::Delete), tombstone],
            },
            moving_key: if shape.key_columns.is_some_and(|it| it.is_from_value) {
                &table_schema.key
            } else {
                &record_key
            }
            .clone(),
            ordering_key: if is_own_key { table_schema.key.clone() } else { record_key },
            topic_column: shape.topic_column.and_then(|name| table_schema.index_of(name)),
            publishes_truncates: tables.truncates && options.has_envelope(),
            rereads: options.rereads == Some(true),
            format: TableFormat::of_shape(&shape, table_schema),
        }
    }

    pub fn masks(&self, column: &str) -> bool {
        let schema = self.format.table_schema();
        schema.masked.contains_key(column)
            || schema.index_of(column).is_some_and(|at| self.masks[at].is_some())
    }

    /// The cell as it may leave the database.
    fn masked<'a>(&'a self, at: usize, cell: Cell<'a>, buffer: &'a mut String) -> Cell<'a> {
        let masker = self.masks[at].as_deref().and_then(|(masked, _)| masked.masker.as_ref());
        masker.map_or(cell, |masker| masker.apply(cell, buffer))
    }

    /// Formats a row's key as a dead letter stores it.
    pub fn key_text<'a>(&self, row: &[Cell<'a>]) -> Cow<'a, str> {
        joined(&self.ordering_key, |at| match self.masks[at] {
            None => row[at].text().map(Cow::Borrowed),
            Some(_) => {
                self.masked(at, row[at], &mut String::new()).text().map(|it| it.to_owned().into())
            }
        })
    }

    /// The change as a dead letter keeps it, with its masks applied.
    pub fn stored(&self, change: &RowChange<'_>) -> StoredChange {
        let mut schema = self.format.table_schema().clone();
        for (column, (masked, mask)) in schema
            .columns
            .iter_mut()
            .zip(&self.masks)
            .filter_map(|(it, mask)| Some((it, mask.as_deref()?)))
        {
            column.clone_from(&masked.definition);
            schema.masked.insert(column.name.clone(), mask.clone());
        }
        let mut stored = StoredChange::new(&schema, change, |column| self.publishes(column));
        stored.replace_cells(|at, cell| {
            self.masks[at].as_ref()?;
            self.masked(at, cell, &mut String::new()).text().map(String::from)
        });
        stored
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
        let ([delete, tombstone], key) = (self.removal, &self.moving_key);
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
        occasion: &Occasion<'_>,
        time_ms: i64,
    ) -> Event<'a> {
        // Debezium sends a tombstone to the table's own topic, since it has no row.
        let routed = self
            .topic_column
            .filter(|_| change.operation != Operation::Tombstone || !self.format.has_quirks());
        let topic =
            routed.and_then(|at| change.keyed_row()?[at].text()).filter(|text| !is_blank(text));
        Event {
            position: occasion.position,
            id: occasion.position.to_string().into(),
            topic: topic.unwrap_or(self.format.topic()).into(),
            key: change.keyed_row().map(|row| self.key_text(row)),
            event_type: Some(change.operation.name().into()),
            headers: self.format.headers(occasion),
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

/// Formats a row's own key, in the clear.
pub fn key_text<'a>(
    table_schema: &TableSchema,
    value: impl Fn(usize) -> Option<&'a str>,
) -> Cow<'a, str> {
    joined(&table_schema.key, |at| value(at).map(Cow::Borrowed))
}

/// Dead letters store this text, so the format never changes. All rows of a table without a key get
/// the same text.
fn joined<'a>(key: &[usize], value: impl Fn(usize) -> Option<Cow<'a, str>>) -> Cow<'a, str> {
    match *key {
        [] => "".into(),
        [at] => value(at).unwrap_or_default(),
        _ => {
            let values: Vec<_> = key.iter().map(|at| value(*at)).collect();
            serde_json::to_string(&values).expect("a list of texts is JSON").into()
        }
    }
}
