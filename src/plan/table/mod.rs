//! The plan for encoding one table's changes as keys and values. It is valid for one table schema.

mod envelope;
mod expected_record;
mod row;

use std::sync::{Arc, OnceLock};

use envelope::Envelope;
pub use expected_record::ExpectedRecord;
use row::{AllowedMissing, Row};

use crate::codec::connect::{Column, Notation, Schema, legal_full_name};
use crate::codec::generated::Candidates;
use crate::codec::{Buffers, EncodeError, Encoder, Part, Schemas, Writer, WriterSpec, find_writer};
use crate::config::{Converter, Tables};
use crate::model::{BadEvent, ColumnDefinition, Operation, Record, RowChange, TableSchema};

pub struct TableFormat {
    table_schema: TableSchema,
    topic: String,
    plan: Result<Plan, BadEvent>,
}

struct Plan {
    key: Option<Key>,
    value: Value,
    value_frame: Frame,
    /// The value for a delete when there is no envelope. `None` means a tombstone.
    deleted_row: Option<Vec<u8>>,
}

struct Key {
    frame: Frame,
    row: Row,
    in_header: Row,
}

struct Value {
    row: Row,
    envelope: Option<Envelope>,
}

/// The framing around a datum.
enum Frame {
    None,
    /// The JSON that precedes the datum. A `}` follows the datum.
    JsonSchema(Vec<u8>),
    Avro(Result<WriterSpec, BadEvent>, OnceLock<Arc<Writer>>),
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

    pub fn encode<'a>(
        &'a self,
        encoder: &'a mut Encoder,
        change: &RowChange<'_>,
    ) -> Result<Record<'a>, EncodeError> {
        let plan = self.plan.as_ref().map_err(Clone::clone)?;
        let Buffers { key: key_out, value: value_out, header, schemas } = encoder.buffers();

        let mut record = Record { key: None, value: None, extra_header: None };
        if let Some((key, cells)) = plan.key.as_ref().zip(change.keyed_row()) {
            let write = |_: &_, out: &mut _| key.row.write(cells, AllowedMissing::None, out);
            record.key = Some(key.frame.write(schemas, key_out, write)?);
            if let Some(counterpart) = change.counterpart {
                key.in_header.write(counterpart, AllowedMissing::None, header)?;
                let text = str::from_utf8(header).expect("a header is made of text");
                let name = match change.operation {
                    Operation::Create => "__debezium.oldkey",
                    _ => "__debezium.newkey",
                };
                record.extra_header = Some((name, text));
            }
        }

        let Value { row, envelope } = &plan.value;
        record.value = match (envelope, change.after) {
            _ if change.operation == Operation::Tombstone => None,
            (None, None) => plan.deleted_row.as_deref(),
            (None, Some(after)) => {
                Some(plan.value_frame.write(schemas, value_out, |optional, out| {
                    row.write_with_optional(after, AllowedMissing::UnchangedValues, optional, out)
                })?)
            }
            (Some(envelope), _) => {
                Some(plan.value_frame.write(schemas, value_out, |optional, out| {
                    envelope.write(row, optional, change, out)
                })?)
            }
        };
        Ok(record)
    }

    /// The schemas to register, the key's first. Each error is why no change can be encoded.
    pub fn generated_schemas(&self) -> Result<Vec<&Result<WriterSpec, BadEvent>>, &BadEvent> {
        let plan = self.plan.as_ref()?;
        let frames = plan.key.iter().map(|key| &key.frame).chain([&plan.value_frame]);
        let specs = frames.filter_map(|frame| match frame {
            Frame::Avro(spec, _) => Some(spec),
            _ => None,
        });
        Ok(specs.collect())
    }
}

impl Frame {
    /// Frames the output of `write`, which receives the indexes of the required fields that are
    /// optional in the registered schema.
    fn write<'a>(
        &self,
        schemas: Option<&dyn Schemas>,
        out: &'a mut Vec<u8>,
        write: impl FnOnce(&[usize], &mut Vec<u8>) -> Result<(), BadEvent>,
    ) -> Result<&'a [u8], EncodeError> {
        match self {
            Frame::None => write(&[], out)?,
            Frame::JsonSchema(opening) => {
                out.extend_from_slice(opening);
                write(&[], out)?;
                out.push(b'}');
            }
            Frame::Avro(spec, known) => {
                // A refusal is not kept here: `schemas` caches and rechecks it.
                let writer = match known.get() {
                    Some(writer) => writer,
                    None => {
                        let writer = find_writer(schemas, spec.as_ref().map_err(Clone::clone)?)?;
                        known.get_or_init(|| writer)
                    }
                };
                writer.rule_guard.check()?;
                out.extend_from_slice(&writer.prefix);
                write(&writer.optional_fields, out)?;
            }
        }
        Ok(out)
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
            Converter::Avro => {
                let spec = Candidates::of_table(self.topic, schema, row).map(|candidates| {
                    let part = Part::Generated(candidates.into());
                    WriterSpec { outbox: 0, topic: self.topic.into(), part }
                });
                Frame::Avro(spec, OnceLock::new())
            }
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
