//! A Connect schema, and its JSON as `JsonConverter` writes it.

use super::value_writer::{Notation, ValueWriter};

#[derive(Clone, Debug)]
pub struct Schema {
    pub kind: Kind,
    pub optional: bool,
    pub name: Option<String>,
    pub version: Option<i32>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(&'static str, String)>,
    /// The default value, encoded as JSON.
    pub default: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    String,
    Bytes,
    Array(Box<Schema>),
    /// Its keys are strings.
    Map(Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

/// The position of null in an optional value's Avro union. A default must fit the first branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nullability {
    Required,
    NullFirst,
    NullLast,
}

impl Schema {
    pub fn of(kind: Kind) -> Schema {
        Schema {
            kind,
            optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: Vec::new(),
            default: None,
        }
    }

    pub fn structure<Name: Into<String>>(
        name: &str,
        fields: impl IntoIterator<Item = (Name, Schema)>,
    ) -> Schema {
        let fields = fields.into_iter().map(|(name, schema)| (name.into(), schema));
        Schema { name: Some(name.into()), ..Schema::of(Kind::Struct(fields.collect())) }
    }

    pub fn enumeration(allowed: String) -> Schema {
        let parameters = vec![("allowed", allowed)];
        Schema { parameters, ..Schema::of(Kind::String).named("io.debezium.data.Enum", 1) }
    }

    pub fn optional(self) -> Schema {
        Schema { optional: true, ..self }
    }

    pub fn named(self, name: &str, version: i32) -> Schema {
        Schema { name: Some(name.into()), version: Some(version), ..self }
    }

    pub fn versioned(self, version: i32) -> Schema {
        Schema { version: Some(version), ..self }
    }

    pub fn nullability(&self) -> Nullability {
        if self.optional { self.nullability_if_optional() } else { Nullability::Required }
    }

    pub fn nullability_if_optional(&self) -> Nullability {
        if self.default.is_some() { Nullability::NullLast } else { Nullability::NullFirst }
    }

    /// The JSON that precedes a value with an embedded schema. The caller adds `}` after the value.
    pub fn json_opening(&self) -> Vec<u8> {
        let mut out = b"{\"schema\":".to_vec();
        self.write_json(None, &mut ValueWriter::new(Notation::Json, &mut out));
        out.extend_from_slice(b",\"payload\":");
        out
    }

    fn write_json(&self, field: Option<&str>, writer: &mut ValueWriter) {
        writer.raw(b"{\"type\":");
        writer.string(self.kind.json_name());
        match &self.kind {
            Kind::Array(items) => {
                writer.member("items", false);
                items.write_json(None, writer);
            }
            Kind::Map(values) => {
                writer.member("keys", false);
                Schema::of(Kind::String).write_json(None, writer);
                writer.member("values", false);
                values.write_json(None, writer);
            }
            Kind::Struct(fields) => {
                writer.member("fields", false);
                let mut list = writer.open_list();
                for (name, schema) in fields {
                    writer.item(&mut list);
                    schema.write_json(Some(name), writer);
                }
                writer.close(list);
            }
            _ => {}
        }
        writer.member("optional", false);
        writer.boolean(self.optional);
        write_text("name", self.name.as_deref(), writer);
        if let Some(version) = self.version {
            writer.member("version", false);
            writer.integer(version.into());
        }
        write_text("doc", self.doc, writer);
        if !self.parameters.is_empty() {
            writer.member("parameters", false);
            let mut map = writer.open_map();
            for (name, value) in &self.parameters {
                writer.entry(name, &mut map);
                writer.string(value);
            }
            writer.close(map);
        }
        if let Some(default) = &self.default {
            writer.member("default", false);
            writer.raw(default);
        }
        write_text("field", field, writer);
        writer.raw(b"}");
    }
}

fn write_text(name: &str, text: Option<&str>, writer: &mut ValueWriter) {
    if let Some(text) = text {
        writer.member(name, false);
        writer.string(text);
    }
}

impl Kind {
    pub(super) fn json_name(&self) -> &'static str {
        match self {
            Kind::Boolean => "boolean",
            Kind::Int16 => "int16",
            Kind::Int32 => "int32",
            Kind::Int64 => "int64",
            Kind::Float32 => "float",
            Kind::Float64 => "double",
            Kind::String => "string",
            Kind::Bytes => "bytes",
            Kind::Array(_) => "array",
            Kind::Map(_) => "map",
            Kind::Struct(_) => "struct",
        }
    }
}
