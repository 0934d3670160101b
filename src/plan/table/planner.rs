//! Decides a table's columns, names and envelope in its keys and values.

use super::envelope::Envelope;
use super::row::Row;
use crate::codec::connect::{Column, Notation, Schema, legal_full_name, unicode_full_name};
use crate::codec::{self, Codec, Frame, TableFrame};
use crate::config::{Names, Tables};
use crate::model::{BadEvent, ColumnDefinition, TableSchema, digest};
use crate::plan::exclusions::keeps_column;

pub struct Plan {
    pub key: Option<Key>,
    pub value: Value,
    pub value_frame: TableFrame,
    /// The value for a delete when there is no envelope. `None` means a tombstone.
    pub deleted_row: Option<Vec<u8>>,
}

pub struct Key {
    pub frame: TableFrame,
    pub row: Row,
    pub in_header: Row,
}

pub struct Value {
    pub row: Row,
    pub envelope: Option<Envelope>,
}

pub struct Planner<'a> {
    pub tables: &'a Tables,
    pub table_schema: &'a TableSchema,
    pub topic: &'a str,
}

impl Planner<'_> {
    pub fn plan(&self) -> Result<Plan, BadEvent> {
        let records = &self.tables.records;
        let codec = codec::of(records.format);
        let (value, schema) = self.value()?;
        let mut deleted_row = None;
        // Kafka Connect's JSON converter writes null as JSON, where the others make a tombstone.
        if records.mapping.debezium_quirks && codec.notation() == Notation::Json {
            let frame = Frame::of(codec.framer(), &schema.clone().optional());
            frame.write(deleted_row.insert(Vec::new()), |out| {
                out.extend_from_slice(b"null");
                Ok(())
            })?;
        }
        let row = value.row.schema(&self.name(codec, "Value"));
        Ok(Plan {
            key: (!self.table_schema.key.is_empty()).then(|| self.key()).transpose()?,
            value,
            value_frame: TableFrame::new(codec.framer(), self.topic, &schema, Some(row)),
            deleted_row,
        })
    }

    pub fn key(&self) -> Result<Key, BadEvent> {
        let codec = codec::of(self.tables.records.key_format);
        let TableSchema { key, columns, .. } = self.table_schema;
        let columns = || key.iter().filter_map(|&it| Some((it, columns.get(it)?)));
        let row = self.row(columns(), codec, codec.notation())?;
        let schema = row.schema(&self.name(codec, "Key"));
        Ok(Key {
            frame: TableFrame::new(codec.framer(), self.topic, &schema, None),
            row,
            in_header: self.row(columns(), codec, Notation::InHeader)?,
        })
    }

    pub fn value(&self) -> Result<(Value, Schema), BadEvent> {
        let (tables, codec) = (self.tables, codec::of(self.tables.records.format));
        let kept = self.table_schema.columns.iter().enumerate().filter(|(_, column)| {
            keeps_column(tables, &self.table_schema.table, &column.name)
                && !Column::new(column, &tables.records.mapping).is_omitted()
        });
        let row = self.row(kept, codec, codec.notation())?;
        let schema = row.schema(&self.name(codec, "Value"));
        if tables.bare_rows {
            return Ok((Value { row, envelope: None }, schema));
        }
        let name = self.name(codec, "Envelope");
        let (envelope, schema) =
            Envelope::new(tables, self.table_schema, codec.notation(), &name, schema);
        Ok((Value { row, envelope: Some(envelope) }, schema))
    }

    fn row<'c>(
        &self,
        columns: impl Iterator<Item = (usize, &'c ColumnDefinition)>,
        codec: &dyn Codec,
        notation: Notation,
    ) -> Result<Row, BadEvent> {
        let records = &self.tables.records;
        Row::new(columns, &records.mapping, notation, names_in(codec, records.field_names))
    }

    fn name(&self, codec: &dyn Codec, last_part: &str) -> String {
        let name = format!("{}.{last_part}", self.topic);
        match names_in(codec, self.tables.records.schema_names) {
            Names::Verbatim => name,
            Names::Avro => legal_full_name(&name),
            Names::AvroUnicode => unicode_full_name(&name),
        }
    }
}

fn names_in(codec: &dyn Codec, configured: Names) -> Names {
    match (configured, codec.notation()) {
        (Names::Verbatim, Notation::Avro) => Names::Avro,
        (names, _) => names,
    }
}

/// A digest of all that decides the bytes of a key with these columns, apart from their values.
pub fn key_mark<'c>(tables: &Tables, key: impl Iterator<Item = &'c ColumnDefinition>) -> u32 {
    let (records, codec) = (&tables.records, codec::of(tables.records.key_format));
    // A registry has one id for key schemas that differ only in defaults and labels.
    let has_own_schema = codec.framer().is_some() && !codec.uses_registry();
    let mut columns = Vec::from_iter(key.cloned());
    for column in &mut columns {
        column.not_null = true;
        if !has_own_schema {
            (column.default, column.data_type.labels) =
                (None, column.data_type.labels.as_ref().map(|_| Vec::new()));
        }
    }
    let names = names_in(codec, records.field_names);
    let row = Row::new(columns.iter().enumerate(), &records.mapping, codec.notation(), names);
    let name: &str = if has_own_schema { records.schema_names.into() } else { "" };
    let schema = row.map(|row| row.schema(name).json_opening()).unwrap_or_default();
    digest([<&str>::from(records.key_format).as_bytes(), &schema].concat())
}
