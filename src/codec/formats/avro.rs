//! The format `avro`, in Confluent's wire format.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::codec::avro::{Plan, write_bytes};
use crate::codec::connect::{Notation, Schema};
use crate::codec::frame::{Frame, Framer};
use crate::codec::interface::{Codec, Context, DatumReader, Encoded, Reader, SchemaSource, as_hex};
use crate::codec::rendered::{DecodedAs, Rendered};
use crate::codec::schema::compile;
use crate::codec::writer_cache::Role;
use crate::model::{BadEvent, BadKind, Fault};

/// The wire format's prefix: a zero byte and the schema id.
pub const ID_PREFIX_BYTES: usize = 5;

pub struct Avro;

impl Codec for Avro {
    fn schema_source(&self) -> SchemaSource {
        SchemaSource::Declared
    }

    fn encode_payload<'a>(
        &self,
        payload: &'a [u8],
        context: &mut Context<'_>,
        out: &'a mut Vec<u8>,
    ) -> Encoded<'a> {
        let request = context.request(Role::Value);
        let writer = context.writers.writer(&request)?;
        out.extend_from_slice(&writer.prefix);
        match writer.plan.encode(payload, context.options, context.scratch, out) {
            Ok(()) => Ok(out),
            Err(mismatch) if mismatch.is_invalid_json() => {
                Err(BadEvent::new(BadKind::InvalidJson, mismatch.to_string()).into())
            }
            Err(mismatch) => {
                let reason =
                    format!("{mismatch} (schema {} of subject {})", writer.id, writer.subject);
                Err(context.writers.blame_mismatch(&request, reason).into())
            }
        }
    }

    fn encode_key<'a>(
        &self,
        key: &'a str,
        context: &mut Context<'_>,
        out: &'a mut Vec<u8>,
    ) -> Encoded<'a> {
        context.write_prefix(Role::Key, out)?;
        write_bytes(key.as_bytes(), out);
        Ok(out)
    }

    fn key_bytes(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn notation(&self) -> Notation {
        Notation::Avro
    }

    fn framer(&self) -> Option<Framer> {
        Some(|schema| Frame::Registered(schema.to_avro().into()))
    }

    fn key_text<'a>(&self, key: &'a [u8]) -> Cow<'a, str> {
        let datum = key.strip_prefix(&[0]).and(key.get(ID_PREFIX_BYTES..)).unwrap_or(key);
        // An optional string starts with its union branch index.
        let text = only_string(datum).or_else(|| only_string(datum.get(1..)?));
        text.map_or_else(|| as_hex(datum), Cow::Borrowed)
    }

    fn datum_reader(&self, schema: &Schema) -> Option<DatumReader> {
        let plan = compile(&schema.to_avro()).ok()?;
        Some(Box::new(move |datum| plan.decode(&datum).ok()))
    }

    fn reader(&self, id: u32, normalized: &Value) -> Option<Result<Reader, String>> {
        // Confluent's clients write a top-level `bytes` without its length.
        let is_bare_bytes = normalized == "bytes" || normalized["type"] == "bytes";
        let reader = |plan| -> Reader {
            Box::new(move |datum| {
                if is_bare_bytes {
                    return Ok(Rendered::json_or_text(datum));
                }
                let json = RawValue::from_string(decode(&plan, id, datum)?);
                let json = json.map_err(|error| Fault::failed(error.to_string()))?;
                Ok(Rendered { json: Some(json), decoded_as: DecodedAs::Avro })
            })
        };
        Some(compile(&normalized.to_string()).map(reader))
    }
}

pub fn decode(plan: &Plan, id: u32, datum: &[u8]) -> Result<String, Fault> {
    let json = plan.decode(datum);
    json.map_err(|error| Fault::failed(format!("it does not fit schema {id}: {error}")))
}

/// Decodes an Avro datum that consists of exactly one string.
fn only_string(datum: &[u8]) -> Option<&str> {
    // The length is a varint, whose last byte has its top bit clear.
    let (length, text) = datum.split_at(datum.iter().take(5).position(|byte| *byte < 0x80)? + 1);
    let zigzag = length.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7F));
    str::from_utf8(text).ok().filter(|text| zigzag == 2 * text.len() as u64)
}
