//! A Connect schema, as `JsonConverter` writes it and as Confluent's `AvroConverter` converts it.

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::avro_text::avro_text;
use super::value_writer::{Notation, Nullability, ValueWriter};

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const DATE: &str = "org.apache.kafka.connect.data.Date";
pub const TIME: &str = "org.apache.kafka.connect.data.Time";
pub const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";
pub const SCALE: &str = "scale";
pub const PRECISION: &str = "connect.decimal.precision";

const UNSTATED_PRECISION: u32 = 64;
/// What Confluent's converter calls the record for a struct without a name.
const UNNAMED_RECORD: &str = "io.confluent.connect.avro.ConnectDefault";
const MAP_ENTRY: &str = "io.confluent.connect.avro.MapEntry";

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

/// Converts to the name that `JsonConverter` gives the type.
#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    #[strum(serialize = "float")]
    Float32,
    #[strum(serialize = "double")]
    Float64,
    String,
    Bytes,
    Array(Box<Schema>),
    /// Its keys are strings.
    Map(Box<Schema>),
    /// A map whose keys are no strings: their schema, and that of its values.
    #[strum(serialize = "map")]
    Entries(Box<[Schema; 2]>),
    /// Shared, since each table keeps its row's fields for `before`, `after` and the row itself.
    Struct(Arc<[(String, Schema)]>),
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

    pub fn timestamp() -> Schema {
        Schema::of(Kind::Int64).named(TIMESTAMP, 1)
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

    /// Empty unless it is a struct.
    pub fn field_names(&self) -> impl Iterator<Item = &String> {
        let fields = if let Kind::Struct(fields) = &self.kind { &fields[..] } else { &[] };
        fields.iter().map(|(name, _)| name)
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
        writer.string((&self.kind).into());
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
            Kind::Entries(schemas) => {
                for (name, schema) in ["keys", "values"].into_iter().zip(&**schemas) {
                    writer.member(name, false);
                    schema.write_json(None, writer);
                }
            }
            Kind::Struct(fields) => {
                writer.member("fields", false);
                let mut list = writer.open_list();
                for (name, schema) in fields.iter() {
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

    /// The Avro schema, with the converter's attributes in the converter's order. A registry also
    /// compares `connect.*` attributes, and a key's bytes contain its schema's id.
    pub fn to_avro(&self) -> String {
        avro_text(&self.avro("", &mut HashSet::new()))
    }

    fn avro(&self, namespace: &str, defined: &mut HashSet<String>) -> Value {
        let base = self.avro_base(namespace, defined);
        match self.nullability() {
            Nullability::Required => base,
            Nullability::NullFirst => json!(["null", base]),
            Nullability::NullLast => json!([base, "null"]),
        }
    }

    fn avro_base(&self, enclosing: &str, defined: &mut HashSet<String>) -> Value {
        let mut avro = json!({ "type": self.kind.avro_name() });
        match &self.kind {
            Kind::Array(items) => avro["items"] = items.avro(enclosing, defined),
            Kind::Map(values) => avro["values"] = values.avro(enclosing, defined),
            Kind::Entries(schemas) => {
                let entry = Schema::structure(
                    MAP_ENTRY,
                    ["key", "value"].into_iter().zip(*schemas.clone()),
                );
                avro["items"] = entry.avro(enclosing, defined);
                avro["items"].as_object_mut().and_then(|it| it.shift_remove("connect.name"));
            }
            Kind::Struct(fields) => {
                let full_name = self.name.as_deref().unwrap_or(UNNAMED_RECORD);
                let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
                if !defined.insert(full_name.into()) {
                    return if namespace == enclosing { name } else { full_name }.into();
                }
                avro["name"] = name.into();
                if namespace != enclosing {
                    avro["namespace"] = namespace.into();
                }
                let fields = fields.iter().map(|(name, it)| it.field(name, namespace, defined));
                avro["fields"] = fields.collect();
            }
            _ => {}
        }
        self.annotate(&mut avro);
        if avro.as_object().is_some_and(|it| it.len() == 1) { avro["type"].take() } else { avro }
    }

    fn field(&self, name: &str, namespace: &str, defined: &mut HashSet<String>) -> Value {
        let mut field = json!({ "name": name, "type": self.avro(namespace, defined) });
        if let Some(default) = self.avro_default().or(self.optional.then_some(Value::Null)) {
            field["default"] = default;
        }
        field
    }

    fn annotate(&self, avro: &mut Value) {
        let mut set = |name: &str, value: Option<Value>| {
            if let Some(value) = value {
                avro[name] = value;
            }
        };
        let number = |name| {
            let (_, value) = self.parameters.iter().find(|(known, _)| *known == name)?;
            value.parse::<u32>().ok()
        };
        let logical_type = match self.name.as_deref() {
            Some(DECIMAL) => {
                set("scale", number(SCALE).map(Value::from));
                // PostgreSQL allows a scale above the precision, and Avro does not.
                let precision = number(PRECISION).unwrap_or(UNSTATED_PRECISION);
                set("precision", Some(precision.max(number(SCALE).unwrap_or_default()).into()));
                Some("decimal")
            }
            Some(DATE) => Some("date"),
            Some(TIME) => Some("time-millis"),
            Some(TIMESTAMP) => Some("timestamp-millis"),
            _ => None,
        };
        let parameters: Map<_, _> =
            self.parameters.iter().map(|(name, it)| ((*name).into(), it.as_str().into())).collect();
        set("connect.doc", self.doc.map(Value::from));
        set("connect.version", self.version.map(Value::from));
        set("connect.parameters", (!parameters.is_empty()).then(|| parameters.into()));
        set("connect.default", self.avro_default());
        set("connect.name", self.name.as_deref().map(Value::from));
        set(
            "connect.type",
            matches!(self.kind, Kind::Int8 | Kind::Int16).then(|| <&str>::from(&self.kind).into()),
        );
        set("logicalType", logical_type.map(Value::from));
    }

    fn avro_default(&self) -> Option<Value> {
        let default: Value = serde_json::from_slice(self.default.as_ref()?).ok()?;
        if !matches!(self.kind, Kind::Bytes) {
            return Some(default);
        }
        let bytes = STANDARD.decode(default.as_str()?).ok()?;
        Some(bytes.into_iter().map(char::from).collect::<String>().into())
    }
}

fn write_text(name: &str, text: Option<&str>, writer: &mut ValueWriter) {
    if let Some(text) = text {
        writer.member(name, false);
        writer.string(text);
    }
}

impl Kind {
    fn avro_name(&self) -> &'static str {
        match self {
            Kind::Int8 | Kind::Int16 | Kind::Int32 => "int",
            Kind::Int64 => "long",
            Kind::Struct(_) => "record",
            Kind::Entries(_) => "array",
            _ => self.into(),
        }
    }
}
