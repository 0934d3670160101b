//! Converts a Connect schema to Avro, as Confluent's `AvroConverter` does.
//!
//! A registry also compares `connect.*` attributes, and a key's bytes contain its schema's id. So
//! the output has the converter's attributes, in the converter's order.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::schema::{Kind, Nullability, Schema};

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const DATE: &str = "org.apache.kafka.connect.data.Date";
pub const TIME: &str = "org.apache.kafka.connect.data.Time";
pub const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";
pub const SCALE: &str = "scale";
pub const PRECISION: &str = "connect.decimal.precision";

const UNSTATED_PRECISION: u32 = 64;

/// Adjusts one part of a name as Debezium does: `_` replaces each character that Avro forbids, and
/// precedes a leading digit.
pub fn legal_name(name: &str) -> String {
    let mut legal = String::with_capacity(name.len());
    if name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
        legal.push('_');
    }
    for character in name.chars() {
        let kept = if character.is_ascii_alphanumeric() { character } else { '_' };
        legal.extend(std::iter::repeat_n(kept, character.len_utf16()));
    }
    legal
}

pub fn legal_full_name(name: &str) -> String {
    name.split('.').map(legal_name).collect::<Vec<_>>().join(".")
}

/// Serializes a schema as ASCII, so that it can be copied from a log.
pub fn avro_text(schema: &Value) -> String {
    let mut text = String::new();
    for unit in schema.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7F) => text.push(byte.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    // Apicurio takes the quotes off a default of "{}", and then refuses the schema.
    text.replace(r#"default":"{}""#, r#"default":"\u007b}""#)
}

impl Schema {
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
            Kind::Struct(fields) => {
                let full_name = self.name.as_deref().unwrap_or_default();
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
                set("precision", Some(number(PRECISION).unwrap_or(UNSTATED_PRECISION).into()));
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
        set("connect.type", matches!(self.kind, Kind::Int16).then(|| "int16".into()));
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

impl Kind {
    fn avro_name(&self) -> &'static str {
        match self {
            Kind::Int16 | Kind::Int32 => "int",
            Kind::Int64 => "long",
            Kind::Struct(_) => "record",
            _ => self.json_name(),
        }
    }
}
