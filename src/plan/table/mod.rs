//! The plan for encoding one table's changes as keys and values. It is valid for one table schema.

mod envelope;
mod expected_record;
mod row;

use envelope::Envelope;
pub use expected_record::ExpectedRecord;
use row::{AllowedMissing, Row};

use super::connect::{Column, Notation, Schema, legal_full_name};
use super::generated::{EXCLUDE_COLUMN_FIX, Generated, Review};
use super::registry::Registry;
use crate::config::{Converter, Tables};
use crate::model::{BadEvent, Cell, ColumnDefinition, Fault, RowChange, TableSchema};

pub struct TableFormat {
    table_schema: TableSchema,
    topic: String,
    pub(super) plan: Result<Plan, BadEvent>,
}

pub(super) struct Plan {
    pub key: Option<Key>,
    value: Value,
    pub value_frame: Frame,
    /// The value for a delete when there is no envelope. `None` means a tombstone.
    pub deleted_row: Option<Vec<u8>>,
}

pub(super) struct Key {
    pub frame: Frame,
    row: Row,
    in_header: Row,
}

struct Value {
    row: Row,
    envelope: Option<Envelope>,
}

/// The framing around a datum.
pub(super) enum Frame {
    None,
    /// The JSON that precedes the datum. A `}` follows the datum.
    JsonSchema(Vec<u8>),
    Avro(Generated),
}

impl TableFormat {
    /// Builds the plan. If the table schema cannot be encoded, each change becomes a bad event.
    pub fn new(tables: &Tables, table_schema: TableSchema) -> TableFormat {
        let topic = tables.topic(&table_schema.table);
        let plan = Planner { tables, table_schema: &table_schema, topic: &topic }.plan();
        TableFormat { table_schema, topic, plan }
    }

    pub fn table_schema(&self) -> &TableSchema {
        &self.table_schema
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Reports the problems that publishing the table's changes would run into. Registers nothing.
    pub(crate) async fn review(&self, registry: Option<&Registry>) -> Result<Review, Fault> {
        let mut review = Review::default();
        let plan = match &self.plan {
            Ok(plan) => plan,
            Err(bad) => {
                return Ok(Review {
                    rejection: Some((bad.reason.clone(), EXCLUDE_COLUMN_FIX)),
                    ..review
                });
            }
        };
        for frame in plan.key.iter().map(|key| &key.frame).chain([&plan.value_frame]) {
            if let (Frame::Avro(generated), Some(registry)) = (frame, registry) {
                generated.review(registry, &mut review).await?;
            }
        }
        Ok(review)
    }
}

impl Plan {
    /// `optional` indexes the required columns that are optional in the registered schema.
    pub fn write_value(
        &self,
        optional: &[usize],
        change: &RowChange,
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        let Value { row, envelope } = &self.value;
        let after = change.after.unwrap_or_default();
        match envelope {
            Some(envelope) => envelope.write(row, optional, change, out),
            None => row.write_with_optional(after, AllowedMissing::UnchangedValues, optional, out),
        }
    }

    pub fn has_envelope(&self) -> bool {
        self.value.envelope.is_some()
    }
}

impl Key {
    pub fn write(&self, cells: &[Cell], out: &mut Vec<u8>) -> Result<(), BadEvent> {
        self.row.write(cells, AllowedMissing::None, out)
    }

    pub fn write_header(&self, cells: &[Cell], out: &mut Vec<u8>) -> Result<(), BadEvent> {
        self.in_header.write(cells, AllowedMissing::None, out)
    }
}

struct Planner<'a> {
    tables: &'a Tables,
    table_schema: &'a TableSchema,
    topic: &'a str,
}

impl Planner<'_> {
    fn plan(&self) -> Result<Plan, BadEvent> {
        let records = &self.tables.records;
        let (value, schema) = self.value()?;
        let deleted_row = match records.format {
            _ if !records.mapping.debezium_quirks => None,
            Converter::Json => Some(b"null".to_vec()),
            Converter::JsonWithSchema => {
                Some([schema.clone().optional().json_opening(), b"null}".into()].concat())
            }
            Converter::Avro | Converter::Text => None,
        };
        let row = value.row.schema(&self.name(records.format, "Value"));
        Ok(Plan {
            key: (!self.table_schema.key.is_empty()).then(|| self.key()).transpose()?,
            value,
            value_frame: self.frame(records.format, &schema, Some(row)),
            deleted_row,
        })
    }

    fn key(&self) -> Result<Key, BadEvent> {
        let converter = self.tables.records.key_format;
        let columns = || {
            self.table_schema
                .key
                .iter()
                .filter_map(|&it| Some((it, self.table_schema.columns.get(it)?)))
        };
        let row = self.row(columns(), converter, notation(converter))?;
        Ok(Key {
            frame: self.frame(converter, &row.schema(&self.name(converter, "Key")), None),
            row,
            in_header: self.row(columns(), converter, Notation::InHeader)?,
        })
    }

    fn value(&self) -> Result<(Value, Schema), BadEvent> {
        let (tables, converter) = (self.tables, self.tables.records.format);
        let kept = self.table_schema.columns.iter().enumerate().filter(|(_, column)| {
            tables.keeps_column(&self.table_schema.table, &column.name)
                && !Column::new(column, &tables.records.mapping).is_omitted()
        });
        let row = self.row(kept, converter, notation(converter))?;
        let schema = row.schema(&self.name(converter, "Value"));
        if tables.bare_rows {
            return Ok((Value { row, envelope: None }, schema));
        }
        let name = self.name(converter, "Envelope");
        let (envelope, schema) =
            Envelope::new(tables, self.table_schema, notation(converter), &name, schema);
        Ok((Value { row, envelope: Some(envelope) }, schema))
    }

    fn row<'c>(
        &self,
        columns: impl Iterator<Item = (usize, &'c ColumnDefinition)>,
        converter: Converter,
        notation: Notation,
    ) -> Result<Row, BadEvent> {
        let records = &self.tables.records;
        let legal_names = converter == Converter::Avro || records.avro_field_names;
        Row::new(columns, &records.mapping, notation, legal_names)
    }

    fn name(&self, converter: Converter, last_part: &str) -> String {
        let name = format!("{}.{last_part}", self.topic);
        if converter != Converter::Avro && !self.tables.records.avro_schema_names {
            return name;
        }
        legal_full_name(&name)
    }

    /// `row` is the schema of the row inside a value, or `None` for a key.
    fn frame(&self, converter: Converter, schema: &Schema, row: Option<Schema>) -> Frame {
        match converter {
            Converter::Json | Converter::Text => Frame::None,
            Converter::JsonWithSchema => Frame::JsonSchema(schema.json_opening()),
            Converter::Avro => Frame::Avro(Generated::new(self.topic, schema, row)),
        }
    }
}

fn notation(converter: Converter) -> Notation {
    match converter {
        Converter::Avro => Notation::Avro,
        Converter::Json | Converter::JsonWithSchema => Notation::Json,
        Converter::Text => Notation::Text,
    }
}
