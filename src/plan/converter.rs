//! Writes typed values the way Kafka Connect's converters do.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::inferred::{InferenceError, Inferred};
use crate::codec::connect::{Column, Kind, Notation, Schema, ValueWriter};
use crate::config::{Converter, Format, KeyFormat};
use crate::model::{BadEvent, BadKind, Cell, EncodedPart, Framing, lock};

/// Bounds the schema cache. Envelopes have one schema per route and version.
const MAX_CACHED_SCHEMAS: usize = 1_000;
/// Bounds a cache key: an envelope's name contains a row's route, which can be of any length.
const MAX_CACHED_NAME_BYTES: usize = 1_000;

/// What is wrong with a value. It completes "column … ".
pub type Problem = String;

/// An envelope's name and version.
type SchemaKey = (String, Option<i32>);

pub enum Datum<'a> {
    Cell(&'a Column, Cell<'a>),
    Inferred(Inferred<'a>),
}

impl From<InferenceError> for Problem {
    fn from(error: InferenceError) -> Self {
        match error {
            InferenceError::Untyped => "has JSON that no schema fits, such as a mixed array".into(),
            InferenceError::LimitExceeded(problem) => problem.into(),
        }
    }
}

impl Datum<'_> {
    pub fn is_null(&self) -> bool {
        match self {
            Datum::Cell(column, cell) => column.is_null(*cell),
            Datum::Inferred(inferred) => inferred.is_null(),
        }
    }

    fn write(&self, notation: Notation, out: &mut Vec<u8>) -> Result<(), Problem> {
        match self {
            Datum::Cell(column, cell) => {
                column.write(notation, *cell, out).map_err(|unfit| format!("holds {unfit}"))
            }
            Datum::Inferred(inferred) => Ok(inferred.write(notation, out)?),
        }
    }

    /// Formats the value in a textual notation. `None` for null.
    pub fn to_text(&self, notation: Notation) -> Result<Option<String>, Problem> {
        if self.is_null() {
            return Ok(None);
        }
        let mut out = Vec::new();
        self.write(notation, &mut out)?;
        String::from_utf8(out).map(Some).map_err(|_| "is not UTF-8".into())
    }

    pub fn is_string(&self) -> bool {
        match self {
            Datum::Cell(column, _) => matches!(column.schema().kind, Kind::String),
            Datum::Inferred(inferred) => inferred.is_string(),
        }
    }

    pub fn is_nested_json(&self) -> bool {
        matches!(self, Datum::Inferred(inferred) if inferred.is_nested())
    }

    /// Whether the type is plain bytes, and not a logical type based on bytes.
    pub fn is_bytes(&self) -> bool {
        match self {
            Datum::Cell(column, _) => {
                matches!(column.schema(), Schema { kind: Kind::Bytes, name: None, .. })
            }
            Datum::Inferred(inferred) => inferred.is_null(),
        }
    }

    /// Returns a bytes value's content: its Avro form without the prefix. `None` for null.
    pub fn bytes(&self) -> Result<Option<Vec<u8>>, Problem> {
        let (Datum::Cell(column, _), false) = (self, self.is_null()) else { return Ok(None) };
        let mut out = Vec::new();
        self.write(Notation::Avro, &mut out)?;
        let numbers = 1 + usize::from(column.schema().optional);
        let ends = out.iter().enumerate().filter(|(_, byte)| **byte < 0x80);
        let start = ends.map(|(at, _)| at + 1).nth(numbers - 1).unwrap_or_default();
        out.drain(..start);
        Ok(Some(out))
    }

    fn schema(&self, name: &str) -> Result<Schema, Problem> {
        match self {
            Datum::Cell(column, _) => Ok(column.schema().clone()),
            Datum::Inferred(inferred) => Ok(inferred.schema(name)?),
        }
    }
}

/// A value, and the column that it comes from.
pub struct Field<'a> {
    pub column: &'a str,
    pub datum: Datum<'a>,
}

impl Field<'_> {
    pub fn column_error(&self) -> impl Fn(Problem) -> BadEvent {
        column_error(self.column)
    }
}

pub fn column_error(column: &str) -> impl Fn(Problem) -> BadEvent {
    move |problem| BadEvent::new(BadKind::InvalidRow, format!("column {column} {problem}"))
}

/// A record value that is a struct of several fields.
pub struct Envelope<'a> {
    pub name: String,
    pub version: Option<i32>,
    pub fields: Vec<(&'a str, Field<'a>)>,
}

/// Writes the keys or the values of one layout.
pub struct Writer {
    converter: Converter,
    passes_bytes: bool,
    /// Caches the text of each schema that depends only on the columns.
    schemas: Mutex<HashMap<SchemaKey, Arc<str>>>,
}

impl Writer {
    pub fn for_keys(format: KeyFormat, passes_bytes: bool) -> Writer {
        let converter = match format {
            KeyFormat::Text => Converter::Text,
            KeyFormat::Json => Converter::Json,
            KeyFormat::JsonWithSchema => Converter::JsonWithSchema,
            KeyFormat::Avro => Converter::Avro,
        };
        Writer { converter, passes_bytes, schemas: Mutex::default() }
    }

    pub fn for_values(format: Format, passes_bytes: bool) -> Writer {
        let converter = match format {
            Format::Raw => Converter::Text,
            Format::Json => Converter::Json,
            Format::JsonWithSchema => Converter::JsonWithSchema,
            Format::Avro | Format::AvroWrapped => Converter::Avro,
        };
        Writer { converter, passes_bytes, schemas: Mutex::default() }
    }

    /// Whether the value is bytes that are passed through unconverted.
    pub fn passes(&self, datum: &Datum<'_>) -> bool {
        (self.passes_bytes || self.converter == Converter::Text) && datum.is_bytes()
    }

    /// Writes a single value. `None` is a null key or a tombstone; the JSON converters write null
    /// as JSON instead.
    pub fn one(&self, field: &Field<'_>) -> Result<Option<EncodedPart>, BadEvent> {
        let (datum, column_error) = (&field.datum, field.column_error());
        let unframed = |bytes| EncodedPart { bytes, framing: Framing::None };
        if self.passes(datum) {
            return Ok(datum.bytes().map_err(column_error)?.map(unframed));
        }
        if datum.is_null() && matches!(self.converter, Converter::Text | Converter::Avro) {
            return Ok(None);
        }
        self.check(field)?;
        let key = matches!(datum, Datum::Cell(..)).then(Default::default);
        let schema = || datum.schema(field.column).map_err(&column_error);
        let written = self.write(key, schema, |notation, out| {
            match datum {
                // Confluent's serializer writes a top-level bytes value without its length.
                Datum::Cell(column, _)
                    if notation == Notation::Avro
                        && matches!(
                            column.schema(),
                            Schema { kind: Kind::Bytes, optional: false, .. }
                        ) =>
                {
                    datum.bytes().map(|bytes| *out = bytes.unwrap_or_default())
                }
                _ => datum.write(notation, out),
            }
            .map_err(&column_error)
        });
        written.map(Some)
    }

    pub fn envelope(&self, envelope: Envelope<'_>) -> Result<EncodedPart, BadEvent> {
        let Envelope { name, version, fields } = envelope;
        fields.iter().try_for_each(|(_, field)| self.check(field))?;
        let is_fixed = fields.iter().all(|(_, field)| matches!(field.datum, Datum::Cell(..)));
        let schema = || {
            let described = fields.iter().map(|(name, field)| {
                Ok((*name, field.datum.schema(field.column).map_err(field.column_error())?))
            });
            let described: Vec<_> = described.collect::<Result<_, BadEvent>>()?;
            Ok(Schema { version, ..Schema::structure(&name, described) })
        };
        self.write(is_fixed.then(|| (name.clone(), version)), schema, |notation, out| {
            ValueWriter::new(notation, out).open_struct();
            for (index, (name, field)) in fields.iter().enumerate() {
                ValueWriter::new(notation, out).member(name, index == 0);
                field.datum.write(notation, out).map_err(field.column_error())?;
            }
            ValueWriter::new(notation, out).close_struct();
            Ok(())
        })
    }

    fn check(&self, field: &Field<'_>) -> Result<(), BadEvent> {
        let problem = match self.converter {
            _ if !field.datum.is_nested_json() => return Ok(()),
            Converter::Json | Converter::JsonWithSchema => return Ok(()),
            Converter::Text => "is nested JSON, which has no form as text; write it as a string",
            Converter::Avro => {
                "is nested JSON, for which no Avro schema is inferred; write it as a string, or \
                 declare a schema and set outbox.expand"
            }
        };
        Err(field.column_error()(problem.into()))
    }

    /// Writes a value with the converter. The schema's text is cached under `key`, if there is one.
    fn write(
        &self,
        key: Option<SchemaKey>,
        schema: impl FnOnce() -> Result<Schema, BadEvent>,
        write: impl FnOnce(Notation, &mut Vec<u8>) -> Result<(), BadEvent>,
    ) -> Result<EncodedPart, BadEvent> {
        let (mut bytes, mut framing) = (Vec::new(), Framing::None);
        match self.converter {
            Converter::Text => write(Notation::Text, &mut bytes)?,
            Converter::Json => write(Notation::Json, &mut bytes)?,
            Converter::JsonWithSchema => {
                bytes.extend_from_slice(self.schema_text(key, schema)?.as_bytes());
                write(Notation::Json, &mut bytes)?;
                bytes.push(b'}');
            }
            Converter::Avro => {
                framing = Framing::Avro(self.schema_text(key, schema)?);
                write(Notation::Avro, &mut bytes)?;
            }
        }
        Ok(EncodedPart { bytes, framing })
    }

    fn schema_text(
        &self,
        key: Option<SchemaKey>,
        schema: impl FnOnce() -> Result<Schema, BadEvent>,
    ) -> Result<Arc<str>, BadEvent> {
        let mut cache = lock(&self.schemas);
        if let Some(text) = key.as_ref().and_then(|key| cache.get(key)) {
            return Ok(text.clone());
        }
        let text: Arc<str> = match self.converter {
            Converter::Avro => schema()?.to_avro().into(),
            _ => String::from_utf8_lossy(&schema()?.json_opening()).into(),
        };
        if cache.len() >= MAX_CACHED_SCHEMAS {
            cache.clear();
        }
        let key = key.filter(|(name, _)| name.len() <= MAX_CACHED_NAME_BYTES);
        cache.extend(key.map(|key| (key, text.clone())));
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_of_a_huge_route_is_not_cached() {
        let writer = Writer::for_values(Format::JsonWithSchema, false);
        for name in ["order".into(), "x".repeat(MAX_CACHED_NAME_BYTES + 1)] {
            writer.envelope(Envelope { name, version: None, fields: Vec::new() }).unwrap();
        }
        assert_eq!(writer.schemas.lock().unwrap().len(), 1);
    }
}
