//! Renders a row as its record would be decoded, without a registry, and finds the row in a record.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::planner::{Planner, legal_for};
use super::row::{AllowedMissing, Row};
use crate::codec::{self, DatumReader};
use crate::config::{Converter, Tables};
use crate::model::{Cell, TableName, TableSchema};
use crate::plan::shape::Shape;

pub const UNENCODABLE: &str = "has columns that cannot be encoded, as `doctor` explains";

/// Renders the expected JSON of a record's key, or of the row inside its value.
pub struct ExpectedRecord {
    /// The names of the fields, in order.
    pub names: Vec<String>,
    /// The index in the table of each field's column.
    pub columns: Vec<Option<usize>>,
    row: Row,
    read: DatumReader,
}

/// How to compare a table's rows with its records.
pub struct ExpectedRecords {
    pub key: ExpectedRecord,
    pub row: ExpectedRecord,
    pub values: ValueLayout,
}

impl ExpectedRecords {
    /// The error says why they cannot be compared, as a phrase to follow the table's name.
    pub(in crate::plan) fn of(
        tables: &Tables,
        table_schema: &TableSchema,
    ) -> Result<Self, &'static str> {
        let shape = Shape::of(tables, table_schema);
        let planner = Planner { shape: &shape, table_schema };
        let (key, (value, _)) =
            planner.key().and_then(|key| Ok((key, planner.value()?))).map_err(|_| UNENCODABLE)?;
        let Some((key, _)) = key.filter(|_| !table_schema.key.is_empty()) else {
            return Err("has no key, so its records do not identify the row that they replace");
        };
        let columns = Vec::from_iter(key.fields().filter_map(|field| field.index()));
        if columns.len() != table_schema.key.len()
            || columns.iter().any(|at| !table_schema.key.contains(at))
        {
            return Err("has records that a rule keys by other columns than its rows");
        } else if shape.topic_column.is_some() {
            return Err("has records whose topic comes from a column");
        }
        let codec = codec::of(tables.records.format);
        let name = |name| shape.value.name_of(name).map(|it| legal_for(codec, it));
        let no_rows = "has records from which a rule drops the row, or whether it is deleted";
        let values = match value.row.fields().next() {
            _ if value.envelope.is_some() => ValueLayout::Envelope {
                after: name("after").ok_or(no_rows)?,
                op: name("op"),
                source: name("source"),
            },
            _ if value.marks_deletes => ValueLayout::Row {
                deleted: Some(name("__deleted").filter(|_| !value.row.is_bare).ok_or(no_rows)?),
            },
            Some(only) if value.row.is_bare => ValueLayout::Bare(only.name.clone()),
            _ => ValueLayout::Row { deleted: None },
        };
        Ok(ExpectedRecords {
            key: ExpectedRecord::new(key, tables.records.key_format).ok_or(UNENCODABLE)?,
            row: ExpectedRecord::new(value.row.of_columns(), tables.records.format)
                .ok_or(UNENCODABLE)?,
            values,
        })
    }
}

impl ExpectedRecord {
    fn new(row: Row, converter: Converter) -> Option<ExpectedRecord> {
        let (names, columns) =
            row.fields().map(|field| (field.name.clone(), field.index())).unzip();
        let read = codec::of(converter).datum_reader(&row.schema("Row"))?;
        Some(ExpectedRecord { names, columns, row, read })
    }

    /// Whether it is one field's value, and no struct.
    pub fn is_bare(&self) -> bool {
        self.row.is_bare
    }

    /// Renders JSON, which is a string for a text key. `None` if a cell does not fit its column.
    pub fn json(&self, cells: &[Cell]) -> Option<String> {
        let mut bytes = Vec::new();
        self.row.write(cells, AllowedMissing::Any, &mut bytes).ok()?;
        (self.read)(bytes)
    }
}

/// Where a record's value has its row. Each text is a field's name.
pub enum ValueLayout {
    Envelope { after: String, op: Option<String>, source: Option<String> },
    Row { deleted: Option<String> },
    Bare(String),
}

#[derive(Default)]
pub struct ValueContent {
    /// A JSON object. `None` if the record deletes the row.
    pub row: Option<String>,
    pub is_truncate: bool,
    /// The topic prefix and the table that the record names as its source.
    pub source: Option<(String, TableName)>,
}

impl ValueLayout {
    /// `None` if the decoded value has another layout.
    pub fn read(&self, json: &str) -> Option<ValueContent> {
        type Members<'a> = HashMap<String, &'a RawValue>;
        let row = |row: &str| ValueContent {
            row: Some(row.to_owned()).filter(|it| it != "null"),
            ..ValueContent::default()
        };
        match self {
            ValueLayout::Row { deleted: None } => Some(row(json)),
            _ if json == "null" => Some(row(json)),
            ValueLayout::Bare(name) => {
                Some(row(&format!("{{{}:{json}}}", serde_json::to_string(name).ok()?)))
            }
            ValueLayout::Row { deleted: Some(name) } => {
                let members: Members = serde_json::from_str(json).ok()?;
                let is_deleted =
                    members.get(name).is_some_and(|it| it.get().trim_matches('"') == "true");
                Some(row(if is_deleted { "null" } else { json }))
            }
            ValueLayout::Envelope { after, op, source } => {
                let members: Members = serde_json::from_str(json).ok()?;
                let member = |name: &Option<String>| Some(members.get(name.as_ref()?)?.get());
                #[derive(serde::Deserialize)]
                struct Source {
                    name: String,
                    schema: String,
                    table: String,
                }
                let source = member(source).and_then(|json| serde_json::from_str(json).ok());
                Some(ValueContent {
                    is_truncate: member(op) == Some("\"t\""),
                    source: source.map(|Source { name, schema, table }| {
                        (name, TableName { schema, name: table })
                    }),
                    ..row(members.get(after)?.get())
                })
            }
        }
    }
}
