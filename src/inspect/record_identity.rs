//! What identifies an outbox row's record: its id header, its key and its partition.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::source_state::Row;
use crate::config::KeyFormat;
use crate::kafka::partition_of;
use crate::model::{Converted, Framing};

/// The Confluent wire format's prefix: a zero byte and the schema id.
const AVRO_FRAME_BYTES: usize = 5;

/// The record id and key of a Debezium-style outbox row, which differ from its columns' text.
#[derive(Clone, Debug)]
pub struct RecordIdentity {
    id: Option<String>,
    /// In the form that [`key_text`] returns.
    key: Option<String>,
    placement: Placement,
}

#[derive(Clone, Debug)]
pub enum Placement {
    /// There is no key, or the key's bytes include a schema id.
    Unknown,
    ByKey(Vec<u8>),
    Partition(i32),
}

impl RecordIdentity {
    pub fn new(format: KeyFormat, Converted { id, key, .. }: Converted) -> RecordIdentity {
        let (key, placement) = match key {
            Some(key) if matches!(key.framing, Framing::None) => {
                (Some(key_text(format, &key.bytes).into()), Placement::ByKey(key.bytes))
            }
            key => {
                let framed = key.map(|key| [&[0; AVRO_FRAME_BYTES][..], &key.bytes].concat());
                (framed.map(|key| key_text(format, &key).into()), Placement::Unknown)
            }
        };
        RecordIdentity { id: id.flatten(), key, placement }
    }
}

impl Row {
    pub fn sent_id(&self) -> &str {
        self.id_and_key.as_ref().and_then(|id_and_key| id_and_key.id.as_ref()).unwrap_or(&self.id)
    }

    pub fn sent_key(&self) -> Option<&str> {
        self.id_and_key.as_ref().map_or(&self.key, |id_and_key| &id_and_key.key).as_deref()
    }

    pub fn placement(&self, format: KeyFormat) -> Placement {
        match (self.partition, &self.id_and_key) {
            (Some(partition), _) => Placement::Partition(partition),
            (None, Some(id_and_key)) => id_and_key.placement.clone(),
            (None, None) => Placement::of_text(format, self.key.as_deref()),
        }
    }
}

impl Placement {
    /// Returns the placement of a key that is not in Debezium's style.
    pub fn of_text(format: KeyFormat, key: Option<&str>) -> Placement {
        let bytes = key.and_then(|key| match format {
            KeyFormat::Text => Some(key.into()),
            KeyFormat::Json => serde_json::to_vec(key).ok(),
            KeyFormat::JsonWithSchema | KeyFormat::Avro => None,
        });
        bytes.map_or(Placement::Unknown, Placement::ByKey)
    }

    pub fn among(&self, partitions: usize) -> Option<i32> {
        match self {
            Placement::Unknown => None,
            Placement::ByKey(key) => Some(partition_of(key, partitions)),
            Placement::Partition(partition) => Some(*partition),
        }
    }
}

#[derive(Deserialize)]
struct WithSchema<'a> {
    #[serde(borrow)]
    payload: &'a RawValue,
}

/// Decodes a record's key to text. Falls back to hex.
pub fn key_text(format: KeyFormat, key: &[u8]) -> Cow<'_, str> {
    let (bytes, text) = match format {
        KeyFormat::Text => (key, str::from_utf8(key).ok().map(Cow::Borrowed)),
        KeyFormat::Json => (key, str::from_utf8(key).ok().map(json_text)),
        KeyFormat::JsonWithSchema => (
            key,
            serde_json::from_slice(key).ok().map(|WithSchema { payload }| json_text(payload.get())),
        ),
        KeyFormat::Avro => {
            let datum = key.strip_prefix(&[0]).and(key.get(AVRO_FRAME_BYTES..)).unwrap_or(key);
            // An optional string starts with its union branch index.
            (datum, avro_text(datum).or_else(|| avro_text(datum.get(1..)?)).map(Cow::Borrowed))
        }
    };
    text.unwrap_or_else(|| format!("\\x{}", hex::encode(bytes)).into())
}

fn json_text(json: &str) -> Cow<'_, str> {
    serde_json::from_str(json).map_or(Cow::Borrowed(json), Cow::Owned)
}

/// Decodes an Avro datum that consists of exactly one string.
fn avro_text(datum: &[u8]) -> Option<&str> {
    // The length is a varint, whose last byte has its top bit clear.
    let (length, text) = datum.split_at(datum.iter().take(5).position(|byte| *byte < 0x80)? + 1);
    let zigzag = length.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7F));
    str::from_utf8(text).ok().filter(|text| zigzag == 2 * text.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_in_each_format() {
        let long = "é".repeat(100);
        let avro = [&[0, 0, 0, 0, 7, 0x90, 0x03], long.as_bytes()].concat();
        for (format, key, expected) in [
            (KeyFormat::Avro, &avro[..], &*long),
            (KeyFormat::Avro, b"\0\0\0\0\x07\x02\x04ab", "ab"),
            (KeyFormat::Avro, b"\0\0\0\0\x07\x54", "\\x54"),
            (KeyFormat::Json, br#""a\"b""#, "a\"b"),
            (KeyFormat::Json, b"42", "42"),
            (KeyFormat::JsonWithSchema, br#"{"schema":{},"payload":"a"}"#, "a"),
            (KeyFormat::Text, b"\xFF", "\\xff"),
        ] {
            assert_eq!(key_text(format, key), expected);
        }
    }
}
