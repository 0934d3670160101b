//! A Connect schema, and its JSON as `JsonConverter` writes it.

use super::pen::{Notation, Pen};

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
pub enum Presence {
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

    pub fn presence(&self) -> Presence {
        if self.optional { self.presence_if_optional() } else { Presence::Required }
    }

    pub fn presence_if_optional(&self) -> Presence {
        if self.default.is_some() { Presence::NullLast } else { Presence::NullFirst }
    }

    /// The JSON that precedes a value with an embedded schema. The caller adds `}` after the value.
    pub fn json_opening(&self) -> Vec<u8> {
        let mut out = b"{\"schema\":".to_vec();
        self.write_json(None, &mut Pen::new(Notation::Json, &mut out));
        out.extend_from_slice(b",\"payload\":");
        out
    }

    fn write_json(&self, field: Option<&str>, pen: &mut Pen) {
        pen.raw(b"{\"type\":");
        pen.string(self.kind.json_name());
        match &self.kind {
            Kind::Array(items) => {
                pen.member("items", false);
                items.write_json(None, pen);
            }
            Kind::Map(values) => {
                pen.member("keys", false);
                Schema::of(Kind::String).write_json(None, pen);
                pen.member("values", false);
                values.write_json(None, pen);
            }
            Kind::Struct(fields) => {
                pen.member("fields", false);
                let mut list = pen.open_list();
                for (name, schema) in fields {
                    pen.item(&mut list);
                    schema.write_json(Some(name), pen);
                }
                pen.close(list);
            }
            _ => {}
        }
        pen.member("optional", false);
        pen.boolean(self.optional);
        write_text("name", self.name.as_deref(), pen);
        if let Some(version) = self.version {
            pen.member("version", false);
            pen.integer(version.into());
        }
        write_text("doc", self.doc, pen);
        if !self.parameters.is_empty() {
            pen.member("parameters", false);
            let mut map = pen.open_map();
            for (name, value) in &self.parameters {
                pen.entry(name, &mut map);
                pen.string(value);
            }
            pen.close(map);
        }
        if let Some(default) = &self.default {
            pen.member("default", false);
            pen.raw(default);
        }
        write_text("field", field, pen);
        pen.raw(b"}");
    }
}

fn write_text(name: &str, text: Option<&str>, pen: &mut Pen) {
    if let Some(text) = text {
        pen.member(name, false);
        pen.string(text);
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
