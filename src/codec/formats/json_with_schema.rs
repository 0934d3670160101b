//! The format `json-with-schema`: an object with a typed value and its Kafka Connect schema.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::Json;
use crate::codec::connect::{Notation, Schema};
use crate::codec::frame::{Frame, Framer};
use crate::codec::interface::{Codec, Context, DatumReader, Encoded, as_hex};

pub struct JsonWithSchema;

impl Codec for JsonWithSchema {
    fn encode_payload<'a>(
        &self,
        payload: &'a [u8],
        context: &mut Context<'_>,
        out: &'a mut Vec<u8>,
    ) -> Encoded<'a> {
        Json.encode_payload(payload, context, out)
    }

    fn encode_key<'a>(
        &self,
        key: &'a str,
        context: &mut Context<'_>,
        out: &'a mut Vec<u8>,
    ) -> Encoded<'a> {
        Json.encode_key(key, context, out)
    }

    fn key_bytes(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn notation(&self) -> Notation {
        Notation::Json
    }

    fn framer(&self) -> Option<Framer> {
        Some(|schema| Frame::Embedded { opening: schema.json_opening().into(), closing: b"}" })
    }

    fn key_text<'a>(&self, key: &'a [u8]) -> Cow<'a, str> {
        payload(key).map_or_else(|| as_hex(key), |json| Json.key_text(json.as_bytes()))
    }

    fn datum_reader(&self, schema: &Schema) -> Option<DatumReader> {
        Json.datum_reader(schema)
    }
}

/// A table's decoded key or value without its embedded schema, if it has one. The record shows that
/// and the configuration does not, since a topic keeps records from earlier settings.
pub fn without_schema(json: &str) -> Option<&str> {
    // A column's value is never a schema, so a bare row cannot have this prefix.
    match json.starts_with(r#"{"schema":{"type":""#) {
        true => payload(json.as_bytes()),
        false => Some(json),
    }
}

fn payload(json: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    struct WithSchema<'a> {
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    serde_json::from_slice(json).ok().map(|WithSchema { payload }| payload.get())
}
