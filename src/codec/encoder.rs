//! Encodes an event as a Kafka record.

mod changes;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::avro::{Options, SchemaMismatch, Scratch, check_json, write_bytes};
use super::built_in::write_wrapped;
use super::generated::Candidates;
use super::large::{REFERENCE_HEADER, Storage};
use super::registry::Registry;
use super::resolver::{MAX_BINDINGS, Part, Resolver, WriterSpec};
use super::watch;
use super::writer::Writer;
use crate::config::{Config, Encoding, Format, KeyFormat};
use crate::model::{BadEvent, BadKind, EncodedPart, Event, Failure, Fault, Framing, Record};

/// Limit on a topic, event type and schema version combined. It bounds the size of a cache key.
const MAX_NAME_BYTES: usize = 1_000;
/// Limit on a schema generated from columns, which is also part of a cache key.
const MAX_SCHEMA_BYTES: usize = 64 << 10;
/// A buffer that a large event has grown is shrunk to this size before it is reused.
const MAX_IDLE_BUFFER_BYTES: usize = 4 << 20;

pub struct Encoder {
    outboxes: Vec<(Encoding, Options)>,
    schemas: Schemas,
    storage: Option<Storage>,
    reported_changes: u64,
    scratch: Scratch,
    key: Vec<u8>,
    value: Vec<u8>,
    other_key: Vec<u8>,
    reference: Vec<u8>,
    _watchers: JoinSet<()>,
}

impl Encoder {
    /// Reads the schema folders and starts watching them, so it needs a runtime. No network.
    pub fn new(config: &Config) -> Result<Encoder, Fault> {
        let encodings = config.outboxes.iter().map(|outbox| &outbox.encoding);
        let needs_registry = config.section_with_avro().is_some();
        let mut watchers = JoinSet::new();
        let resolver = needs_registry.then(|| watch::start(config, &mut watchers)).transpose()?;
        Ok(Encoder {
            outboxes: encodings.map(|encoding| (encoding.clone(), options(encoding))).collect(),
            schemas: Schemas { resolver, ..Schemas::default() },
            storage: config.large_payloads.as_ref().map(Storage::new),
            reported_changes: 0,
            scratch: Scratch::default(),
            key: Vec::new(),
            value: Vec::new(),
            other_key: Vec::new(),
            reference: Vec::new(),
            _watchers: watchers,
        })
    }

    /// Encodes an event of `config.outboxes[outbox]`. Cancel-safe. Waits only to resolve a schema
    /// on first use and to upload a large payload, and retries no request.
    pub async fn encode<'a>(
        &'a mut self,
        outbox: usize,
        event: &'a Event<'_>,
    ) -> Result<Record<'a>, Failure> {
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
                    Some(self.schemas.frame(&request, payload, &mut self.value).await?)
                }
            },
            (Some(payload), Format::Json | Format::JsonWithSchema) => {
                check_json(payload).map_err(|mismatch| bad_payload(&mismatch, None))?;
                Some(payload)
            }
            (Some(payload), Format::AvroWrapped) => {
                let writer = self.schemas.writer(&request(Role::Wrapper)).await?;
                self.value.extend_from_slice(&writer.prefix);
                write_wrapped(payload, &mut self.value);
                Some(self.value.as_slice())
            }
            (Some(payload), Format::Avro) => {
                let request = request(Role::Value);
                let writer = self.schemas.writer(&request).await?;
                self.value.extend_from_slice(&writer.prefix);
                let written =
                    writer.plan.encode(payload, options, &mut self.scratch, &mut self.value);
                if let Err(mismatch) = written {
                    let bad = bad_payload(&mismatch, Some(writer));
                    return Err(self.schemas.classify_failure(&request, bad));
                }
                Some(self.value.as_slice())
            }
        };

        let key = match (event.key.as_deref(), encoding.key_format) {
            _ if let Some(converted) = converted => match &converted.key {
                None => None,
                Some(EncodedPart { bytes, framing: Framing::Avro(schema) }) => {
                    let request = request(Role::Generated { is_key: true, schema });
                    Some(self.schemas.frame(&request, bytes, &mut self.key).await?)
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
                self.key.extend_from_slice(&self.schemas.writer(&request(Role::Key)).await?.prefix);
                write_bytes(key.as_bytes(), &mut self.key);
                Some(self.key.as_slice())
            }
        };

        if let (Some(value), Some(storage)) = (value, &mut self.storage)
            && storage.exceeds_threshold(value)
        {
            self.reference = Box::pin(storage.put(value)).await?;
            let value = Some(self.reference.as_slice());
            return Ok(Record { key, value, extra_headers: [None, Some(REFERENCE_HEADER)] });
        }
        Ok(Record { key, value, extra_headers: [None; 2] })
    }

    /// Whether a schema has changed since the last call, which may fix bad events. Does no I/O.
    pub fn take_schema_change(&mut self) -> bool {
        let changes = self.schemas.resolver.as_ref().map_or(0, |resolver| resolver.changes());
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role<'a> {
    Key,
    Wrapper,
    Value,
    Generated { is_key: bool, schema: &'a str },
}

/// The inputs that select a schema for one event's key or value.
struct Request<'a> {
    outbox: usize,
    encoding: &'a Encoding,
    event: &'a Event<'a>,
    role: Role<'a>,
}

impl Request<'_> {
    /// Writes the writer's cache key. Its parts are separated by bytes that never occur in UTF-8.
    fn write_cache_key(&self, cache_key: &mut Vec<u8>) -> Result<(), BadEvent> {
        reset(cache_key);
        cache_key.extend_from_slice(&self.outbox.to_le_bytes());
        cache_key.push(match self.role {
            Role::Key => 0,
            Role::Wrapper => 1,
            Role::Value => 2,
            Role::Generated { is_key, .. } => 3 + u8::from(is_key),
        });
        cache_key.extend_from_slice(self.event.topic.as_bytes());
        if self.role == Role::Value {
            for (mark, text) in [(0xFE, &self.event.event_type), (0xFF, &self.event.schema_version)]
            {
                if let Some(text) = text {
                    cache_key.push(mark);
                    cache_key.extend_from_slice(text.as_bytes());
                }
            }
        }
        if cache_key.len() > MAX_NAME_BYTES {
            let reason = format!("topic, type and schema version exceed {MAX_NAME_BYTES} bytes");
            return Err(BadEvent::new(BadKind::InvalidRow, reason));
        }
        if let Role::Generated { schema, .. } = self.role {
            if schema.len() > MAX_SCHEMA_BYTES {
                let reason = format!("the columns make a schema of over {MAX_SCHEMA_BYTES} bytes");
                return Err(BadEvent::new(BadKind::InvalidRow, reason));
            }
            cache_key.push(0xFD);
            cache_key.extend_from_slice(schema.as_bytes());
        }
        Ok(())
    }

    fn spec(&self) -> Result<WriterSpec, BadEvent> {
        let part = match self.role {
            Role::Key => Part::Key,
            Role::Wrapper => Part::Wrapper,
            Role::Generated { is_key, schema } => {
                Part::Generated(Candidates::only(is_key, schema)?)
            }
            Role::Value => {
                let event_type = self.event.event_type.as_deref();
                let mapped = self.encoding.types.get(event_type.unwrap_or(&self.event.topic));
                let record = mapped.map(String::as_str).or(event_type).map(str::to_owned);
                Part::Value { record, version: self.version()? }
            }
        };
        Ok(WriterSpec { outbox: self.outbox, topic: self.event.topic.to_string(), part })
    }

    fn version(&self) -> Result<Option<u32>, BadEvent> {
        let text = self.event.schema_version.as_deref().unwrap_or_default().trim();
        match text.parse::<i32>() {
            Ok(version @ 1..) => Ok(Some(version.unsigned_abs())),
            _ if text.is_empty() => Ok(None),
            _ => Err(BadEvent::new(
                BadKind::InvalidRow,
                "the schema version must be NULL or a whole number from 1 to 2147483647",
            )),
        }
    }
}

/// A cache of the resolver's writers. A cache hit takes no lock and does not allocate.
#[derive(Default)]
struct Schemas {
    resolver: Option<Arc<Resolver>>,
    changes: u64,
    indexes: HashMap<Vec<u8>, usize, foldhash::fast::RandomState>,
    writers: Vec<Arc<Writer>>,
    cache_key: Vec<u8>,
}

impl Schemas {
    async fn writer(&mut self, request: &Request<'_>) -> Result<&Writer, Failure> {
        let resolver = self.resolver.as_ref().ok_or_else(Registry::not_configured)?;
        let changes = resolver.changes();
        if changes != self.changes || self.writers.len() > MAX_BINDINGS {
            self.indexes.clear();
            self.writers.clear();
            self.changes = changes;
        }
        request.write_cache_key(&mut self.cache_key)?;
        let index = match self.indexes.get(&self.cache_key) {
            Some(&index) => index,
            None => {
                // Boxed, to keep the future of the usual path small.
                self.writers.push(Box::pin(resolver.resolve(&request.spec()?)).await?);
                self.indexes.insert(self.cache_key.clone(), self.writers.len() - 1);
                self.writers.len() - 1
            }
        };
        self.writers[index].rule_guard.check()?;
        Ok(&self.writers[index])
    }

    async fn frame<'o>(
        &mut self,
        request: &Request<'_>,
        datum: &[u8],
        out: &'o mut Vec<u8>,
    ) -> Result<&'o [u8], Failure> {
        out.extend_from_slice(&self.writer(request).await?.prefix);
        out.extend_from_slice(datum);
        Ok(out)
    }

    /// Blames a schema mismatch on a registry outage if there is one, since the registry may have a
    /// newer schema that the event fits. Otherwise the event is bad.
    fn classify_failure(&self, request: &Request<'_>, bad: BadEvent) -> Failure {
        let outage = || self.resolver.as_ref()?.outage(&request.spec().ok()?);
        match (bad.kind == BadKind::SchemaMismatch).then(outage).flatten() {
            Some(fault) => fault.into(),
            None => bad.into(),
        }
    }
}
