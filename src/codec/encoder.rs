//! Encodes an event as a Kafka record.

use std::sync::Arc;

use super::avro::{Options, SchemaMismatch, Scratch, check_json, write_bytes};
use super::built_in::write_wrapped;
use super::writer::{EncodeError, Schemas, Writer};
use super::writer_cache::{Request, Role, WriterCache};
use crate::config::{Config, Encoding, Format, KeyFormat};
use crate::model::{BadEvent, BadKind, EncodedPart, Event, Framing, Record};

/// A buffer that a large event has grown is shrunk to this size before it is reused.
const MAX_IDLE_BUFFER_BYTES: usize = 4 << 20;

pub struct Encoder {
    outboxes: Vec<(Encoding, Options)>,
    writers: WriterCache,
    reported_changes: u64,
    scratch: Scratch,
    key: Vec<u8>,
    value: Vec<u8>,
    header: Vec<u8>,
}

/// Empty buffers for the parts of one record, and the schemas to write them with.
pub struct Buffers<'a> {
    pub key: &'a mut Vec<u8>,
    pub value: &'a mut Vec<u8>,
    pub header: &'a mut Vec<u8>,
    pub schemas: Option<&'a dyn Schemas>,
}

impl Encoder {
    /// `schemas` may be `None` if no format needs a registry.
    pub fn new(config: &Config, schemas: Option<Arc<dyn Schemas>>) -> Encoder {
        let encodings = config.outboxes.iter().map(|outbox| &outbox.encoding);
        Encoder {
            outboxes: encodings.map(|encoding| (encoding.clone(), options(encoding))).collect(),
            writers: WriterCache::new(schemas),
            reported_changes: 0,
            scratch: Scratch::default(),
            key: Vec::new(),
            value: Vec::new(),
            header: Vec::new(),
        }
    }

    pub(crate) fn buffers(&mut self) -> Buffers<'_> {
        let Encoder { key, value, header, writers, .. } = self;
        [&mut *key, value, header].into_iter().for_each(reset);
        Buffers { key, value, header, schemas: writers.schemas.as_deref() }
    }

    /// Encodes an event of `config.outboxes[outbox]`.
    pub(crate) fn encode_event<'a>(
        &'a mut self,
        outbox: usize,
        event: &'a Event<'_>,
    ) -> Result<Record<'a>, EncodeError> {
        let (encoding, options) = &self.outboxes[outbox];
        let request = |role| Request { outbox, encoding, event, role };
        reset(&mut self.key);
        reset(&mut self.value);

        let converted = event.converted.as_deref();
        let (payload, format, schema) = match converted.map(|converted| &converted.value) {
            None => (event.payload.as_deref(), encoding.format, None),
            Some(None) => (None, Format::Raw, None),
            Some(Some(written)) => match &written.framing {
                Framing::None => (Some(&*written.bytes), Format::Raw, None),
                Framing::Avro(schema) => (Some(&*written.bytes), Format::Raw, Some(&**schema)),
                Framing::Declared => (Some(&*written.bytes), Format::Avro, None),
            },
        };
        let value = match (payload, format) {
            (None, _) => None,
            (Some(payload), Format::Raw) => match schema {
                None => Some(payload),
                Some(schema) => {
                    let request = request(Role::Generated { is_key: false, schema });
                    Some(self.writers.frame(&request, payload, &mut self.value)?)
                }
            },
            (Some(payload), Format::Json | Format::JsonWithSchema) => {
                check_json(payload).map_err(|mismatch| bad_payload(&mismatch, None))?;
                Some(payload)
            }
            (Some(payload), Format::AvroWrapped) => {
                let writer = self.writers.writer(&request(Role::Wrapper))?;
                self.value.extend_from_slice(&writer.prefix);
                write_wrapped(payload, &mut self.value);
                Some(self.value.as_slice())
            }
            (Some(payload), Format::Avro) => {
                let request = request(Role::Value);
                let writer = self.writers.writer(&request)?;
                self.value.extend_from_slice(&writer.prefix);
                let written =
                    writer.plan.encode(payload, options, &mut self.scratch, &mut self.value);
                if let Err(mismatch) = written {
                    let bad = bad_payload(&mismatch, Some(writer));
                    return Err(self.writers.classify_failure(&request, bad).into());
                }
                Some(self.value.as_slice())
            }
        };

        let key = match (event.key.as_deref(), encoding.key_format) {
            _ if let Some(converted) = converted => match &converted.key {
                None => None,
                Some(EncodedPart { bytes, framing: Framing::Avro(schema) }) => {
                    let request = request(Role::Generated { is_key: true, schema });
                    Some(self.writers.frame(&request, bytes, &mut self.key)?)
                }
                Some(written) => Some(&*written.bytes),
            },
            (None, _) => None,
            (Some(key), KeyFormat::Text) => Some(key.as_bytes()),
            (Some(key), KeyFormat::Json | KeyFormat::JsonWithSchema) => {
                serde_json::to_writer(&mut self.key, key).expect("a Vec takes any string");
                Some(self.key.as_slice())
            }
            (Some(key), KeyFormat::Avro) => {
                self.key.extend_from_slice(&self.writers.writer(&request(Role::Key))?.prefix);
                write_bytes(key.as_bytes(), &mut self.key);
                Some(self.key.as_slice())
            }
        };

        Ok(Record { key, value, extra_header: None })
    }

    /// Whether a schema has changed since the last call, which may fix bad events.
    pub fn take_schema_change(&mut self) -> bool {
        let changes = self.writers.schemas.as_ref().map_or(0, |schemas| schemas.changes());
        std::mem::replace(&mut self.reported_changes, changes) != changes
    }
}

pub fn options(encoding: &Encoding) -> Options {
    Options {
        ignore_unknown_fields: encoding.ignore_unknown_fields,
        assume_timezone: encoding.assume_timezone.clone(),
    }
}

fn reset(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(MAX_IDLE_BUFFER_BYTES);
}

fn bad_payload(mismatch: &SchemaMismatch, writer: Option<&Writer>) -> BadEvent {
    match writer.filter(|_| !mismatch.is_invalid_json()) {
        Some(Writer { subject, id, .. }) => BadEvent::new(
            BadKind::SchemaMismatch,
            format!("{mismatch} (schema {id} of subject {subject})"),
        ),
        None => BadEvent::new(BadKind::InvalidJson, mismatch.to_string()),
    }
}
