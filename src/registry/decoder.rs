//! Decodes a record's key and value to JSON for display.
//!
//! The format is detected from the bytes, since a topic keeps records from earlier settings.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schema_registry_converter::schema_registry_common::{BytesResult, get_bytes_result};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::client::{Registry, unusable};
use crate::codec::avro::{Plan, check_json};
use crate::codec::built_in::{WRAPPER, read_wrapped};
use crate::codec::{no_registry, schema};
use crate::config::{Config, Converter, Encoding, Format, KeyFormat, Outbox, TableRecords, Tables};
use crate::model::{Fault, FaultKind};
use crate::plan::template;
use crate::storage::{Reference, Storage};

const MAX_READERS: usize = 1_000;
/// Failed lookups are cached, so that a registry outage does not cost one timeout per record.
const FAILURE_CACHE_TTL: Duration = Duration::from_secs(5);

/// How bytes were turned into JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DecodedAs {
    #[default]
    Null,
    Avro,
    Json,
    Text,
    Base64,
}

#[derive(Default)]
pub struct Decoded {
    /// Single-line JSON. Bytes that could not be decoded appear as text or Base64.
    pub json: Option<Box<RawValue>>,
    pub decoded_as: DecodedAs,
    pub schema_id: Option<u32>,
    pub record: Option<String>,
    pub reference: Option<Reference>,
    pub error: Option<String>,
    /// Set if decoding failed because the registry could not be queried.
    pub outage: Option<Fault>,
}

struct Reader {
    plan: Plan,
    record: Option<String>,
    layout: Layout,
}

enum Layout {
    Datum,
    Wrapper,
    /// Confluent's clients write a top-level `bytes` without its length.
    BareBytes,
}

pub struct Decoder {
    outboxes: Vec<Outbox>,
    tables: Option<Tables>,
    registry: Option<Registry>,
    storage: Option<Storage>,
    readers: HashMap<u32, (Instant, Result<Arc<Reader>, Fault>)>,
}

impl Decoder {
    pub fn new(config: &Config) -> Result<Decoder, Fault> {
        Ok(Decoder {
            outboxes: config.outboxes.clone(),
            tables: config.tables.clone(),
            registry: config.registry.as_ref().map(Registry::new),
            storage: config.large_payloads.as_ref().map(Storage::new),
            readers: HashMap::new(),
        })
    }

    pub async fn key(&mut self, topic: &str, key: Option<&[u8]>) -> Decoded {
        let Some(key) = key else { return Decoded::default() };
        let is_avro = self.all_writers(
            topic,
            |outbox| outbox.key_format == KeyFormat::Avro && !outbox.raw_key_bytes,
            |tables| tables.key_format == Converter::Avro,
        );
        let is_json = self.all_writers(
            topic,
            |outbox| matches!(outbox.key_format, KeyFormat::Json | KeyFormat::JsonWithSchema),
            |tables| matches!(tables.key_format, Converter::Json | Converter::JsonWithSchema),
        );
        let plain = if is_json { json_or_text } else { text };
        self.decode(key, is_avro, plain).await
    }

    pub async fn value(
        &mut self,
        topic: &str,
        value: Option<&[u8]>,
        is_reference: bool,
    ) -> Decoded {
        let Some(value) = value else { return Decoded::default() };
        let is_avro = self.all_writers(
            topic,
            |outbox| {
                matches!(outbox.format, Format::Avro | Format::AvroWrapped)
                    && !outbox.raw_value_bytes
            },
            |tables| tables.format == Converter::Avro,
        );
        if !is_reference {
            return self.decode(value, is_avro, json_or_text).await;
        }
        match self.fetch_reference(value).await {
            Ok((reference, stored)) => Decoded {
                reference: Some(reference),
                ..self.decode(&stored, is_avro, json_or_text).await
            },
            Err(fault) => Decoded { error: Some(fault.to_string()), ..json_or_text(value) },
        }
    }

    /// Whether any outbox or captured table writes to `topic`, and all that do pass their test.
    fn all_writers(
        &self,
        topic: &str,
        outbox_test: fn(&Encoding) -> bool,
        tables_test: fn(&TableRecords) -> bool,
    ) -> bool {
        let outboxes = self.outboxes.iter().filter(|outbox| template::fits(&outbox.topic, topic));
        let tables = self.tables.iter().filter(|tables| {
            topic.strip_prefix(&tables.topic_prefix).is_some_and(|rest| rest.starts_with('.'))
        });
        let results = outboxes.map(|outbox| outbox_test(&outbox.encoding));
        let results = results.chain(tables.map(|tables| tables_test(&tables.records)));
        results.reduce(|a, b| a && b).unwrap_or(false)
    }

    async fn fetch_reference(&mut self, value: &[u8]) -> Result<(Reference, Vec<u8>), Fault> {
        let reference = Reference::parse(value)?;
        let unset = || Fault::config("following a reference needs the [large_payloads] settings");
        let stored = self.storage.as_mut().ok_or_else(unset)?.get(&reference).await?;
        Ok((reference, stored))
    }

    async fn decode(
        &mut self,
        bytes: &[u8],
        is_avro: bool,
        plain: fn(&[u8]) -> Decoded,
    ) -> Decoded {
        let decoded = match get_bytes_result(Some(bytes)) {
            BytesResult::Valid(id, datum) => self.datum(id, datum).await,
            _ => Err(Fault::failed("it does not start with a zero byte and a schema id")),
        };
        // A failure to decode is an error only if the topic is configured for Avro.
        decoded.unwrap_or_else(|fault| Decoded {
            error: is_avro.then(|| fault.to_string()),
            outage: Some(fault).filter(|it| is_avro && it.kind != FaultKind::Failed),
            ..plain(bytes)
        })
    }

    async fn datum(&mut self, id: u32, datum: &[u8]) -> Result<Decoded, Fault> {
        let reader = self.reader(id).await?;
        let json = || {
            let json = reader.plan.decode(datum);
            json.map_err(|error| Fault::failed(format!("it does not fit schema {id}: {error}")))
        };
        let decoded = match reader.layout {
            Layout::Datum => {
                let json =
                    RawValue::from_string(json()?).map_err(|e| Fault::failed(e.to_string()))?;
                Decoded { json: Some(json), decoded_as: DecodedAs::Avro, ..Decoded::default() }
            }
            Layout::Wrapper => json().map(|_| json_or_text(read_wrapped(datum)))?,
            Layout::BareBytes => json_or_text(datum),
        };
        Ok(Decoded { schema_id: Some(id), record: reader.record.clone(), ..decoded })
    }

    async fn reader(&mut self, id: u32) -> Result<Arc<Reader>, Fault> {
        if let Some((since, known)) = self.readers.get(&id)
            && (known.is_ok() || since.elapsed() < FAILURE_CACHE_TTL)
        {
            return known.clone();
        }
        let reader = self.fetch_reader(id).await.map(Arc::new);
        if self.readers.len() >= MAX_READERS {
            self.readers.clear();
        }
        self.readers.insert(id, (Instant::now(), reader.clone()));
        reader
    }

    async fn fetch_reader(&self, id: u32) -> Result<Reader, Fault> {
        let registry = self.registry.as_ref().ok_or_else(no_registry)?;
        let unknown = || Fault::failed(format!("the registry has no schema {id}"));
        let (record, normalized) = registry.fetch_id(id).await?.ok_or_else(unknown)?;
        let plan = schema::compile(&normalized.to_string()).map_err(|reason| unusable(&reason))?;
        let layout = match &normalized {
            normalized if *normalized == WRAPPER.normalized => Layout::Wrapper,
            normalized if normalized == "bytes" || normalized["type"] == "bytes" => {
                Layout::BareBytes
            }
            _ => Layout::Datum,
        };
        Ok(Reader { plan, record, layout })
    }
}

fn json_or_text(bytes: &[u8]) -> Decoded {
    let json = str::from_utf8(bytes).ok().filter(|_| check_json(bytes).is_ok());
    match json.and_then(|json| RawValue::from_string(without_spacing(json)).ok()) {
        Some(json) => {
            Decoded { json: Some(json), decoded_as: DecodedAs::Json, ..Decoded::default() }
        }
        None => text(bytes),
    }
}

fn text(bytes: &[u8]) -> Decoded {
    let (json, decoded_as) = match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => (to_raw_value(text), DecodedAs::Text),
        _ => (to_raw_value(&STANDARD.encode(bytes)), DecodedAs::Base64),
    };
    Decoded { json: json.ok(), decoded_as, ..Decoded::default() }
}

/// Removes whitespace outside strings. Parsing and printing the JSON would round large numbers.
fn without_spacing(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let keep = |character: &char| {
        in_string ^= *character == '"' && !escaped;
        escaped = *character == '\\' && !escaped;
        in_string || !character.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::built_in::write_wrapped;

    #[test]
    fn json_is_put_on_one_line_with_its_numbers_and_strings_untouched() {
        let shown = json_or_text(b"{\n \"a \\\" b\\\\\" : 12345678901234567.89\r\n}").json.unwrap();
        assert_eq!(shown.get(), r#"{"a \" b\\":12345678901234567.89}"#);
    }

    #[test]
    fn wrapped_payload_of_any_length_comes_back_whole() {
        for payload in [vec![], vec![b'a'; 63], vec![b'a'; 64], vec![0xFF; 20_000]] {
            let mut datum = Vec::new();
            write_wrapped(&payload, &mut datum);
            assert!(WRAPPER.plan.decode(&datum).is_ok());
            assert_eq!(read_wrapped(&datum), payload);
        }
    }
}
