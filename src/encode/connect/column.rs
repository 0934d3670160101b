//! A column's schema, and the writer of its values.

use super::calendar::TOO_FAR;
use super::form::Form;
use super::number::NOT_FINITE;
use super::pen::{Notation, Pen};
use super::schema::{Presence, Schema};
use super::{Unfit, default, mapping, placeholder};
use crate::config::ValueMapping;
use crate::model::{Cell, ColumnDefinition};

#[derive(Clone, Debug)]
pub struct Column {
    form: Form,
    schema: Schema,
    presence: Presence,
    is_omitted: bool,
    /// The default's text, if a NULL is to be written as the default.
    instead_of_null: Option<String>,
    has_quirks: bool,
    placeholder: String,
}

impl Column {
    pub fn new(definition: &ColumnDefinition, mapping: &ValueMapping) -> Column {
        let typed = mapping::of(&definition.data_type, mapping);
        let is_omitted = typed.is_none();
        let (form, mut schema) = typed.unwrap_or_else(mapping::string);
        let has_quirks = mapping.debezium_quirks;
        let default = default::text(definition, &form);
        schema.optional = !definition.not_null;
        schema.default = default.as_deref().and_then(|text| {
            let mut json = Vec::new();
            form.write(text, has_quirks, &mut Pen::new(Notation::Json, &mut json)).ok()?;
            Some(json)
        });
        let takes_default = mapping.replace_nulls || definition.not_null;
        Column {
            form,
            presence: schema.presence(),
            is_omitted,
            instead_of_null: default.filter(|_| schema.default.is_some() && takes_default),
            schema,
            has_quirks,
            placeholder: mapping.unavailable_value.clone(),
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Whether `unknown_types` omits the column's type. A column that cannot be omitted is text.
    pub fn is_omitted(&self) -> bool {
        self.is_omitted
    }

    /// Whether the cell is written as null.
    pub fn is_null(&self, cell: Cell) -> bool {
        cell == Cell::Null && self.schema.optional && self.instead_of_null.is_none()
    }

    /// In a required column, a NULL is written as the default or else as the type's zero. After an
    /// error `out` may end in part of a value.
    pub fn write(&self, notation: Notation, cell: Cell, out: &mut Vec<u8>) -> Result<(), Unfit> {
        let start = out.len();
        let mut pen = Pen::new(notation, out);
        if self.is_null(cell) {
            pen.null(self.presence);
            return Ok(());
        }
        pen.present(self.presence);
        match (cell, &self.instead_of_null) {
            (Cell::Text(text), _) => match self.form.write(text, self.has_quirks, &mut pen) {
                Err(NOT_FINITE | TOO_FAR) if self.has_quirks && self.schema.optional => {
                    out.truncate(start);
                    self.write(notation, Cell::Null, out)
                }
                written => written,
            },
            (Cell::Null, Some(default)) => self.form.write(default, self.has_quirks, &mut pen),
            (Cell::Null, None) => self.form.write_zero(&mut pen),
            (Cell::Unchanged, _) => {
                placeholder::write(&self.form, &self.schema, &self.placeholder, &mut pen);
                Ok(())
            }
        }
    }
}
