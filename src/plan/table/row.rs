//! Writes some of a table's columns as a struct: a key, or a row.

use super::metadata::{Described, Occasion, Value};
use crate::codec::connect::{Column, Notation, Schema, ValueWriter};
use crate::model::{BadEvent, BadKind, Cell, printable};
use crate::plan::mask::Masker;

/// Which values may be missing from a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AllowedMissing {
    /// For keys, where a substituted value could equal another row's key.
    None,
    UnchangedValues,
    /// For the old row of a change, which may have only its replica identity columns.
    Any,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub column: Column,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    /// `index` is its place among the table's columns.
    Column {
        index: usize,
        name: String,
        masker: Option<Masker>,
    },
    Metadata(Value),
}

impl From<Described> for Field {
    fn from((name, schema, value): Described) -> Field {
        Field { name, column: Column::of_schema(schema), source: Source::Metadata(value) }
    }
}

pub struct Row {
    notation: Notation,
    /// Each with the bytes that precede its value. They start with a comma unless the notation is Avro.
    fields: Box<[(Vec<u8>, Field)]>,
    /// Whether its only field is written without a struct around it.
    pub is_bare: bool,
}

impl Row {
    pub fn new(fields: Vec<Field>, notation: Notation, is_bare: bool) -> Row {
        let with_prefix = |field: Field| {
            let mut prefix = Vec::new();
            ValueWriter::new(notation, &mut prefix).member(&field.name, false);
            (prefix, field)
        };
        Row { notation, fields: fields.into_iter().map(with_prefix).collect(), is_bare }
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().map(|(_, field)| field)
    }

    /// A struct of only the fields that are columns.
    pub fn of_columns(&self) -> Row {
        Row::new(
            self.fields().filter(|it| it.index().is_some()).cloned().collect(),
            self.notation,
            false,
        )
    }

    /// Whether the column at this index in the table can have that value in a record.
    pub fn can_write(&self, index: usize, cell: Cell) -> bool {
        let field = self.fields().find(|field| field.index() == Some(index));
        field.is_none_or(|it| {
            matches!(it.source, Source::Column { masker: Some(_), .. }) || it.column.can_write(cell)
        })
    }

    pub fn schema(&self, name: &str) -> Schema {
        match self.fields().next() {
            Some(only) if self.is_bare => only.column.schema().clone(),
            _ => Schema::structure(
                name,
                self.fields().map(|it| (&it.name, it.column.schema().clone())),
            ),
        }
    }

    /// Whether it is a bare value that no record can carry: only the JSON formats write a null.
    pub fn is_absent(&self, cells: &[Cell]) -> bool {
        let is_null = |it: &Field| it.index().is_some_and(|at| it.column.is_null(cells[at]));
        self.is_bare && self.notation != Notation::Json && self.fields().all(is_null)
    }

    pub fn write(
        &self,
        cells: &[Cell],
        allowed_missing: AllowedMissing,
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        self.write_value(cells, allowed_missing, &[], None, out)
    }

    /// The required fields at the indexes in `optional` are unions with null in the Avro schema.
    /// They always get a value, so that a consumer whose schema requires them can read the row.
    /// Without an `occasion`, metadata that varies is null.
    pub fn write_value(
        &self,
        cells: &[Cell],
        allowed_missing: AllowedMissing,
        optional: &[usize],
        occasion: Option<&Occasion<'_>>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        if !self.is_bare {
            ValueWriter::new(self.notation, out).open_struct();
        }
        let (mut skipped_comma, mut buffer) =
            (usize::from(self.notation != Notation::Avro), String::new());
        for (place, (prefix, field)) in self.fields.iter().enumerate() {
            let metadata;
            let cell = match &field.source {
                Source::Column { index, masker, .. } => {
                    let cell = field.checked(cells.get(*index), allowed_missing)?;
                    masker.as_ref().map_or(cell, |masker| masker.apply(cell, &mut buffer))
                }
                Source::Metadata(Value::Text(text)) => Cell::Text(text),
                Source::Metadata(value) => {
                    metadata = occasion.and_then(|occasion| value.at(occasion).text());
                    metadata.as_deref().into()
                }
            };
            if self.notation == Notation::Text && field.column.is_null(cell) {
                continue;
            }
            if !self.is_bare {
                out.extend_from_slice(&prefix[std::mem::take(&mut skipped_comma)..]);
            }
            if optional.contains(&place) {
                ValueWriter::new(self.notation, out)
                    .present(field.column.schema().nullability_if_optional());
            }
            field
                .column
                .write(self.notation, cell, out)
                .map_err(|value_error| field.value_error(value_error))?;
        }
        if !self.is_bare {
            ValueWriter::new(self.notation, out).close_struct();
        }
        Ok(())
    }
}

impl Field {
    /// Its column's index in the table.
    pub fn index(&self) -> Option<usize> {
        match self.source {
            Source::Column { index, .. } => Some(index),
            Source::Metadata(_) => None,
        }
    }

    /// What messages call it.
    pub fn origin(&self) -> &str {
        match &self.source {
            Source::Column { name, .. } => name,
            Source::Metadata(_) => &self.name,
        }
    }

    #[inline]
    fn checked<'a>(
        &self,
        cell: Option<&Cell<'a>>,
        allowed_missing: AllowedMissing,
    ) -> Result<Cell<'a>, BadEvent> {
        match cell {
            None => Err(self.value_error("no value, since the row is too short")),
            Some(Cell::Unchanged) if allowed_missing == AllowedMissing::None => {
                Err(self.value_error("a large value that the WAL lacks, and is in the key"))
            }
            Some(Cell::Null)
                if allowed_missing != AllowedMissing::Any && !self.column.schema().optional =>
            {
                Err(self.value_error("no value, though it is NOT NULL"))
            }
            Some(&cell) => Ok(cell),
        }
    }

    #[cold]
    fn value_error(&self, value_error: &str) -> BadEvent {
        let name = printable(self.origin());
        BadEvent::new(BadKind::SchemaMismatch, format!("column \"{name}\" holds {value_error}"))
    }
}
