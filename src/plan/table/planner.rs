//! Decides a table's columns, names and envelope in its keys and values.

use std::collections::HashMap;

use super::envelope::{self, Envelope, Member};
use super::metadata::{Described, Describer};
use super::row::{Field, Row, Source};
use crate::codec::connect::{
    Column, Notation, Schema, legal_full_name, legal_name, unicode_full_name, unicode_name,
};
use crate::codec::{self, Codec, Frame, TableFrame};
use crate::config::{AddedField, Deletes, FieldEdits, Metadata, Names, RecordKind, Tables};
use crate::model::{Fault, TableSchema, digest};
use crate::plan::exclusions::keeps_column;
use crate::plan::mask::{self, Masked};
use crate::plan::shape::Shape;

pub struct Plan {
    pub key: Option<Key>,
    /// The table's own key, for the header that gives the other key when a row's changes.
    pub key_in_header: Row,
    pub value: Value,
    pub value_frame: TableFrame,
    /// The value for a delete that has no row. `None` means a tombstone.
    pub deleted_row: Option<Vec<u8>>,
    pub headers: Vec<Described>,
}

pub struct Key {
    pub frame: TableFrame,
    pub row: Row,
}

pub struct Value {
    pub row: Row,
    pub envelope: Option<Envelope>,
    /// Whether a delete gives its old row, though there is no envelope.
    pub marks_deletes: bool,
}

pub struct Planner<'a> {
    pub shape: &'a Shape<'a>,
    pub table_schema: &'a TableSchema,
}

impl Planner<'_> {
    fn tables(&self) -> &Tables {
        self.shape.tables
    }

    fn describer(&self) -> Describer<'_> {
        Describer { shape: self.shape, table_schema: self.table_schema }
    }

    pub fn plan(&self) -> Result<Plan, Fault> {
        let (records, topic) = (&self.tables().records, &self.shape.routing.topic);
        let (codec, key_codec) = (codec::of(records.format), codec::of(records.key_format));
        let (value, schema) = self.value()?;
        let row = value.row.schema(&self.name(codec, "Value"));
        let key = self.key()?.map(|(row, schema)| Key {
            frame: TableFrame::new(key_codec.framer(), topic, &schema, None),
            row,
        });
        let own_key = match self.shape.key_columns {
            Some(key) if key.is_from_value => self.table_schema.key.clone(),
            _ => self.shape.key_of(self.table_schema),
        };
        Ok(Plan {
            key,
            key_in_header: Row::new(self.columns(own_key, key_codec)?, Notation::InHeader, false),
            deleted_row: self.deleted_row(&value, &schema)?,
            value,
            value_frame: TableFrame::new(codec.framer(), topic, &schema, Some(row)),
            headers: self
                .shape
                .options
                .headers
                .iter()
                .flatten()
                .map(|it| self.describer().added(it))
                .collect(),
        })
    }

    /// Kafka Connect's JSON converter writes null as JSON, where the others make a tombstone. Its
    /// transforms leave a null's schema as it is.
    fn deleted_row(&self, value: &Value, schema: &Schema) -> Result<Option<Vec<u8>>, Fault> {
        let (options, codec) = (&self.shape.options, codec::of(self.tables().records.format));
        let is_null = match options.deletes {
            Some(deletes) => deletes == Deletes::Null,
            None => self.shape.mapping.debezium_quirks || options.kind == Some(RecordKind::After),
        };
        if !is_null || value.envelope.is_some() || codec.notation() != Notation::Json {
            return Ok(None);
        }
        let schema = match value.row.is_bare {
            true => schema.clone(),
            false => Row::new(self.kept_columns()?, codec.notation(), false)
                .schema(&self.name(codec, "Value")),
        };
        let mut bytes = Vec::new();
        let written = Frame::of(codec.framer(), &schema.optional()).write(&mut bytes, |out| {
            out.extend_from_slice(b"null");
            Ok(())
        });
        Ok(written.ok().map(|()| bytes))
    }

    /// `None` for a table whose records have no key.
    pub fn key(&self) -> Result<Option<(Row, Schema)>, Fault> {
        let (shape, codec) = (self.shape, codec::of(self.tables().records.key_format));
        let mut listed = shape.key_columns.iter().flat_map(|key| &key.names);
        if let Some(name) = listed.find(|name| self.table_schema.index_of(name).is_none()) {
            return Err(self.fault(
                format!("has no column {name} to key its records by"),
                "correct tables.rules.key.columns",
            ));
        }
        let indexes = shape.key_of(self.table_schema);
        for name in indexes.iter().map(|at| &self.table_schema.columns[*at].name) {
            if shape.mask(name).is_some_and(|mask| !mask.is_hash()) {
                let problem =
                    format!("has column {name} in its key, and its mask would merge rows");
                return Err(self.fault(problem, "a key's column can only have the mask \"hash\""));
            }
        }
        if indexes.is_empty() {
            return Ok(None);
        }
        let is_from_value = shape.key_columns.is_some_and(|key| key.is_from_value);
        let of_table = shape.routing.table_field.clone().filter(|_| !is_from_value);
        let of_table = of_table.map(|(name, text)| AddedField {
            name,
            value: Metadata::Text(text),
            is_required: true,
        });
        let added =
            of_table.iter().chain(shape.key_fields).map(|it| self.describer().added(it).into());
        let fields = self.columns(indexes, codec)?.into_iter().chain(added).collect();
        let row = self.edited(fields, ("key", &shape.key), codec)?;
        let schema = row.schema(&self.name(codec, "Key"));
        let name = schema.name.clone().filter(|_| row.is_bare || !is_from_value);
        Ok(Some((row, Schema { name, ..schema })))
    }

    fn kept_columns(&self) -> Result<Vec<Field>, Fault> {
        let TableSchema { table, columns, .. } = self.table_schema;
        let is_kept = |at: &usize| {
            let (column, mapping) = (&columns[*at], &self.shape.mapping);
            keeps_column(self.tables(), table, &column.name)
                && !Column::new(column, mapping).is_omitted()
        };
        self.columns(
            (0..columns.len()).filter(is_kept).collect(),
            codec::of(self.tables().records.format),
        )
    }

    pub fn value(&self) -> Result<(Value, Schema), Fault> {
        let (shape, codec, describer) =
            (self.shape, codec::of(self.tables().records.format), self.describer());
        let (mut fields, edits) = (self.kept_columns()?, &shape.value);
        let added = shape.options.fields.iter().flatten().map(|it| describer.added(it));
        if !shape.options.has_envelope() {
            let (marks_deletes, columns) =
                (shape.options.deletes == Some(Deletes::Mark), fields.len());
            fields.extend(
                marks_deletes
                    .then(|| describer.deleted())
                    .into_iter()
                    .chain(added)
                    .map(Field::from),
            );
            let is_as_in_envelope =
                fields.len() == columns && edits.named().count() == edits.cast.len();
            let row = self.edited(fields, ("value", edits), codec)?;
            let mut schema = row.schema(&self.name(codec, "Value"));
            schema.optional |= shape.options.kind == Some(RecordKind::After)
                && is_as_in_envelope
                && codec.notation() == Notation::Json;
            return Ok((Value { row, envelope: None, marks_deletes }, schema));
        }
        if edits.extract.is_some() || !edits.cast.is_empty() {
            return Err(self.fault(
                "has an envelope, whose fields cannot be cast or extracted",
                "set record = \"row\" in the rule",
            ));
        }
        let row = self.edited(fields, ("value", &FieldEdits::default()), codec)?;
        let mut members = envelope::members(&describer, &row.schema(&self.name(codec, "Value")));
        members.extend(added.map(Member::from));
        members.retain_mut(|member| {
            edits
                .name_of(&member.name)
                .map(|it| legal_for(codec, it))
                .map(|it| member.name = it)
                .is_some()
        });
        self.check_distinct(members.iter().map(|it| (&*it.name, &*it.name)))?;
        let (envelope, schema) = Envelope::new(
            codec.notation(),
            &self.name(codec, "Envelope"),
            members,
            describer.release(),
        );
        Ok((Value { row, envelope: Some(envelope), marks_deletes: false }, schema))
    }

    /// The names of the top-level fields of the key and of the value, before their edits.
    pub fn field_names(&self) -> Result<[Vec<String>; 2], Fault> {
        let mut unedited = Shape::of(self.tables(), self.table_schema);
        (unedited.key, unedited.value) = Default::default();
        let planner = Planner { shape: &unedited, ..*self };
        let schemas = [planner.key()?.map(|(_, schema)| schema), Some(planner.value()?.1)];
        Ok(schemas.map(|schema| schema.iter().flat_map(Schema::field_names).cloned().collect()))
    }

    /// The column at this index under its mask. `None` if it has none.
    pub fn masked(&self, index: usize) -> Result<Option<Masked>, Fault> {
        let definition = &self.table_schema.columns[index];
        let Some(mask) = self.shape.mask(&definition.name) else { return Ok(None) };
        let masked = Masked::new(mask, &self.tables().mask_key, definition, &self.shape.mapping).map_err(|types| {
            let (name, kind) = (&definition.name, mask.to_string());
            let kind = kind.split(':').next().unwrap_or_default();
            let brackets = if definition.data_type.array.is_some() { "[]" } else { "" };
            let problem = format!("has column {name} of type {}{brackets}, and the mask \"{kind}\" is for {types}", definition.data_type.name);
            self.fault(problem, "mask it with \"redact\" or \"hash\"")
        })?;
        let is_done = self.table_schema.masked.get(&definition.name) == Some(&mask.to_string());
        Ok(Some(Masked { masker: masked.masker.filter(|_| !is_done), ..masked }))
    }

    fn columns(&self, indexes: Vec<usize>, codec: &dyn Codec) -> Result<Vec<Field>, Fault> {
        let field = |index: usize| {
            let definition = &self.table_schema.columns[index];
            let (column, masker) = match self.masked(index)? {
                Some(Masked { column, masker, .. }) => (column, masker),
                None => (Column::new(definition, &self.shape.mapping), None),
            };
            let name = match (
                self.shape.renames.get(&definition.name),
                names_in(codec, self.tables().records.field_names),
            ) {
                (Some(name), _) => legal_for(codec, name),
                (None, Names::Verbatim) => definition.name.clone(),
                (None, Names::Avro) => legal_name(&definition.name),
                (None, Names::AvroUnicode) => unicode_name(&definition.name),
            };
            Ok(Field {
                name,
                column,
                source: Source::Column { index, name: definition.name.clone(), masker },
            })
        };
        indexes.into_iter().map(field).collect()
    }

    fn edited(
        &self,
        fields: Vec<Field>,
        (part, edits): (&str, &FieldEdits),
        codec: &dyn Codec,
    ) -> Result<Row, Fault> {
        let mut edited = Vec::new();
        for mut field in fields {
            let Some(name) = edits.name_of(&field.name).map(|it| legal_for(codec, it)) else {
                continue;
            };
            if let Some(&cast) = edits.cast.get(&field.name) {
                field.column = field.column.cast(cast).ok_or_else(|| {
                    let problem = format!(
                        "has field {}, whose type cannot be cast to {}",
                        field.name,
                        <&str>::from(cast)
                    );
                    self.fault(problem, &format!("take it out of tables.rules.{part}.cast"))
                })?;
            }
            edited.push(Field { name, ..field });
        }
        if let Some(name) = edits.extract.as_ref().filter(|_| edited.is_empty()) {
            return Err(self.fault(
                format!("has no field {name} in its {part}"),
                &format!("correct tables.rules.{part}.extract"),
            ));
        }
        self.check_distinct(edited.iter().map(|it| (&*it.name, it.origin())))?;
        Ok(Row::new(edited, codec.notation(), edits.extract.is_some()))
    }

    /// `fields` are pairs of a name and what has it.
    fn check_distinct<'n>(
        &self,
        fields: impl Iterator<Item = (&'n str, &'n str)>,
    ) -> Result<(), Fault> {
        let mut taken = HashMap::new();
        for (name, origin) in fields {
            let Some(other) = taken.insert(name, origin) else { continue };
            let is_by_rule = !self.shape.rules.is_empty() || other == origin;
            let (kind, fix) = match is_by_rule {
                true => (
                    "",
                    "give one of them another name in a rule's rename, or leave one out with tables.exclude_columns",
                ),
                false => (
                    " as Avro names",
                    "set tables.field_names = \"avro-unicode\", or leave one out with tables.exclude_columns",
                ),
            };
            return Err(Fault::config(format!(
                "columns \"{other}\" and \"{origin}\" are both {name}{kind}"
            ))
            .fix(fix));
        }
        Ok(())
    }

    fn fault(&self, problem: impl std::fmt::Display, fix: &str) -> Fault {
        Fault::config(format!("{} {problem}", self.table_schema.table)).fix(fix)
    }

    fn name(&self, codec: &dyn Codec, last_part: &str) -> String {
        let name = format!(
            "{}.{last_part}",
            self.shape.routing.schema_prefixes[usize::from(last_part != "Key")]
        );
        match names_in(codec, self.tables().records.schema_names) {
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

/// A name from the configuration, which changes only where the format forbids it.
pub fn legal_for(codec: &dyn Codec, name: &str) -> String {
    if codec.notation() == Notation::Avro { legal_name(name) } else { name.into() }
}

/// A digest of all that decides the bytes of the table's keys, apart from their columns' values.
pub fn key_mark(tables: &Tables, table_schema: &TableSchema) -> u32 {
    let (records, codec) = (&tables.records, codec::of(tables.records.key_format));
    // A registry has one id for key schemas that differ only in defaults and labels.
    let has_own_schema = codec.framer().is_some() && !codec.uses_registry();
    let mut plain = table_schema.clone();
    for (index, column) in plain.columns.iter_mut().enumerate() {
        column.not_null |= table_schema.key.contains(&index);
        if !has_own_schema {
            (column.default, column.data_type.labels) =
                (None, column.data_type.labels.as_ref().map(|_| Vec::new()));
        }
    }
    let shape = Shape::of(tables, table_schema);
    let mut input = <&str>::from(records.key_format).as_bytes().to_vec();
    if let Ok(Some((row, schema))) = (Planner { shape: &shape, table_schema: &plain }).key() {
        input.extend(
            Schema {
                name: schema.name.clone().filter(|_| has_own_schema && shape.routing.is_routed()),
                ..schema
            }
            .json_opening(),
        );
        if has_own_schema {
            input.extend(<&str>::from(records.schema_names).bytes());
        }
        for field in row.fields() {
            match (&field.source, shape.mask(field.origin())) {
                (Source::Column { .. }, Some(mask)) => {
                    input.extend(format!("{mask}{}", mask::key_mark(&tables.mask_key)).bytes())
                }
                (Source::Metadata(super::metadata::Value::Text(text)), _) => {
                    input.extend(text.bytes())
                }
                _ => {}
            }
        }
    }
    digest(input)
}
