//! Writes some of a table's columns as a struct: a key, or a row.

use std::collections::HashMap;

use crate::codec::connect::{Column, Notation, Schema, ValueWriter, legal_name, unicode_name};
use crate::config::{Names, ValueMapping};
use crate::model::{BadEvent, BadKind, Cell, ColumnDefinition, printable};

/// Which values may be missing from a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AllowedMissing {
    /// For keys, where a substituted value could equal another row's key.
    None,
    UnchangedValues,
    /// For the old row of a change, which may have only its replica identity columns.
    Any,
}

pub struct Row {
    notation: Notation,
    fields: Vec<Field>,
}

struct Field {
    /// The index in the table's columns.
    index: usize,
    column_name: String,
    name: String,
    /// The bytes that precede the value. They start with a comma unless the notation is Avro.
    prefix: Vec<u8>,
    column: Column,
}

impl Row {
    /// `columns` are paired with their indexes in the table.
    pub fn new<'a>(
        columns: impl Iterator<Item = (usize, &'a ColumnDefinition)>,
        mapping: &ValueMapping,
        notation: Notation,
        names: Names,
    ) -> Result<Row, BadEvent> {
        let mut taken = HashMap::new();
        let mut fields = Vec::new();
        for (index, definition) in columns {
            let column_name = definition.name.clone();
            let name = match names {
                Names::Verbatim => column_name.clone(),
                Names::Avro => legal_name(&column_name),
                Names::AvroUnicode => unicode_name(&column_name),
            };
            if let Some(other) = taken.insert(name.clone(), &definition.name) {
                let reason = format!(
                    "columns \"{other}\" and \"{column_name}\" are both {name} as Avro names; \
                     set tables.field_names = \"avro-unicode\", or leave one out with tables.exclude_columns"
                );
                return Err(BadEvent::new(BadKind::SchemaRefused, printable(&reason)));
            }
            let mut prefix = Vec::new();
            ValueWriter::new(notation, &mut prefix).member(&name, false);
            let column = Column::new(definition, mapping);
            fields.push(Field { index, column_name, name, prefix, column });
        }
        Ok(Row { notation, fields })
    }

    /// Whether the column at this index in the table can have that value in a record.
    pub fn can_write(&self, index: usize, cell: Cell) -> bool {
        let field = self.fields.iter().find(|field| field.index == index);
        field.is_none_or(|it| it.column.write(self.notation, cell, &mut Vec::new()).is_ok())
    }

    pub fn schema(&self, name: &str) -> Schema {
        Schema::structure(name, self.fields.iter().map(|it| (&it.name, it.column.schema().clone())))
    }

    pub fn write(
        &self,
        cells: &[Cell],
        allowed_missing: AllowedMissing,
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        self.write_with_optional(cells, allowed_missing, &[], out)
    }

    /// The required fields at the indexes in `optional` are unions with null in the Avro schema.
    /// They always get a value, so that a consumer whose schema requires them can read the row.
    pub fn write_with_optional(
        &self,
        cells: &[Cell],
        allowed_missing: AllowedMissing,
        optional: &[usize],
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        ValueWriter::new(self.notation, out).open_struct();
        let mut skipped_comma = usize::from(self.notation != Notation::Avro);
        for (index, field) in self.fields.iter().enumerate() {
            let cell = match cells.get(field.index) {
                None => return Err(field.value_error("no value, since the row is too short")),
                Some(Cell::Unchanged) if allowed_missing == AllowedMissing::None => {
                    return Err(
                        field.value_error("a large value that the WAL lacks, and is in the key")
                    );
                }
                Some(Cell::Null)
                    if allowed_missing != AllowedMissing::Any
                        && !field.column.schema().optional =>
                {
                    return Err(field.value_error("no value, though it is NOT NULL"));
                }
                Some(&cell) => cell,
            };
            if self.notation == Notation::Text && field.column.is_null(cell) {
                continue;
            }
            out.extend_from_slice(&field.prefix[std::mem::take(&mut skipped_comma)..]);
            if optional.contains(&index) {
                ValueWriter::new(self.notation, out)
                    .present(field.column.schema().nullability_if_optional());
            }
            field
                .column
                .write(self.notation, cell, out)
                .map_err(|value_error| field.value_error(value_error))?;
        }
        ValueWriter::new(self.notation, out).close_struct();
        Ok(())
    }
}

impl Field {
    #[cold]
    fn value_error(&self, value_error: &str) -> BadEvent {
        let name = printable(&self.column_name);
        BadEvent::new(BadKind::SchemaMismatch, format!("column \"{name}\" holds {value_error}"))
    }
}
