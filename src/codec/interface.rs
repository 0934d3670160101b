//! What a format implements.

use std::borrow::Cow;

use super::connect::{Notation, Schema};
use super::frame::Framer;
use super::payload::{Options, Scratch};
use super::schema::Language;
use super::writer::EncodeError;
use super::writer_cache::{Request, Role, WriterCache};
use crate::config::Encoding;
use crate::model::{BadEvent, Event};

/// One format of keys and values. The defaults are those of text without a schema.
///
/// Only `encode_payload` and `encode_key` run for each event. Read the rest when a plan is built.
pub trait Codec: Sync {
    /// The language in which applications declare this format's schemas, if they do.
    fn language(&self) -> Option<&'static dyn Language> {
        None
    }

    /// Where the schema of an outbox's payloads comes from.
    fn schema_source(&self) -> SchemaSource {
        self.language().map_or(SchemaSource::None, |_| SchemaSource::Declared)
    }

    fn uses_registry(&self) -> bool {
        self.schema_source() != SchemaSource::None
    }

    /// The media type of an outbox's values.
    fn content_type(&self) -> &'static str {
        match self.notation() {
            Notation::Json => "application/json",
            _ => "application/octet-stream",
        }
    }

    /// Encodes an outbox's payload. Returns `payload` itself, or `out`, which starts out empty.
    fn encode_payload<'a>(
        &self,
        payload: &'a [u8],
        context: &mut Context<'_>,
        out: &'a mut Vec<u8>,
    ) -> Encoded<'a>;

    /// Like `encode_payload`, for an outbox's key.
    fn encode_key<'a>(&self, key: &'a str, _: &mut Context<'_>, _: &'a mut Vec<u8>) -> Encoded<'a> {
        Ok(key.as_bytes())
    }

    /// The bytes of an outbox's key. `None` if they also depend on a schema.
    fn key_bytes(&self, key: &str) -> Option<Vec<u8>> {
        Some(key.into())
    }

    /// How typed values are written: a table's columns, and those of a Debezium-style outbox.
    fn notation(&self) -> Notation {
        Notation::Text
    }

    /// Makes the frame of a typed value from its schema. `None` if the format writes no schema, so
    /// that none needs to be built.
    fn framer(&self) -> Option<Framer> {
        None
    }

    /// Decodes an outbox's key to text, without the registry. Falls back to hex.
    fn key_text<'a>(&self, key: &'a [u8]) -> Cow<'a, str> {
        str::from_utf8(key).map_or_else(|_| as_hex(key), Cow::Borrowed)
    }

    /// A reader of unframed typed values. `None` if the format cannot express the schema.
    fn datum_reader(&self, _: &Schema) -> Option<DatumReader> {
        Some(Box::new(|datum| serde_json::to_string(str::from_utf8(&datum).ok()?).ok()))
    }
}

pub type Encoded<'a> = Result<&'a [u8], EncodeError>;

/// Renders a typed value as JSON.
pub type DatumReader = Box<dyn Fn(Vec<u8>) -> Option<String> + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SchemaSource {
    None,
    /// The relay registers a schema of its own.
    BuiltIn,
    /// The application declares schemas, in files or in the registry.
    Declared,
}

/// The outbox event that is being encoded, and the state that outlives it.
pub struct Context<'a> {
    pub outbox: usize,
    pub encoding: &'a Encoding,
    pub event: &'a Event<'a>,
    pub options: &'a Options,
    pub scratch: &'a mut Scratch,
    pub writers: &'a mut WriterCache,
}

impl<'a> Context<'a> {
    fn request(&self, role: Role<'a>) -> Request<'a> {
        Request { outbox: self.outbox, encoding: self.encoding, event: self.event, role }
    }

    /// Encodes a JSON payload with the schema that the event's type names.
    pub fn encode_declared<'o>(&mut self, payload: &[u8], out: &'o mut Vec<u8>) -> Encoded<'o> {
        let request = self.request(Role::Value);
        let writer = self.writers.writer(&request)?;
        out.extend_from_slice(&writer.prefix);
        match writer.plan.encode(payload, self.options, self.scratch, out) {
            Ok(()) => Ok(out),
            Err(mismatch) if mismatch.is_invalid_json() => {
                Err(BadEvent::new(mismatch.kind(), mismatch.to_string()).into())
            }
            Err(mismatch) => {
                let reason =
                    format!("{mismatch} (schema {} of subject {})", writer.id, writer.subject);
                Err(self.writers.blame_mismatch(&request, reason).into())
            }
        }
    }

    /// Writes the id of the schema for `role`.
    pub fn write_prefix(&mut self, role: Role<'a>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let request = self.request(role);
        out.extend_from_slice(&self.writers.writer(&request)?.prefix);
        Ok(())
    }
}

/// Formats bytes as PostgreSQL prints a `bytea`.
pub fn as_hex(bytes: &[u8]) -> Cow<'static, str> {
    format!("\\x{}", hex::encode(bytes)).into()
}
