//! An outbox row, and what identifies its record: its id header, its key and its partition.

use super::EventStatus;
use crate::codec::{self, ID_PREFIX_BYTES};
use crate::config::KeyFormat;
use crate::model::partition_of;
use crate::model::{Converted, Framing};

/// The record id and key of a Debezium-style outbox row, which differ from its columns' text.
#[derive(Clone, Debug)]
pub struct RecordIdentity {
    pub id: Option<String>,
    /// In the form that `Codec::key_text` returns.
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
        let codec = codec::of(format);
        let (key, placement) = match key {
            Some(key) if matches!(key.framing, Framing::None) => {
                (Some(codec.key_text(&key.bytes).into()), Placement::ByKey(key.bytes))
            }
            key => {
                let framed = key.map(|key| [&[0; ID_PREFIX_BYTES][..], &key.bytes].concat());
                (framed.map(|key| codec.key_text(&key).into()), Placement::Unknown)
            }
        };
        RecordIdentity { id: id.flatten(), key, placement }
    }
}

/// An outbox row without its payload.
#[derive(Clone, Debug)]
pub struct Row {
    pub id: String,
    /// `None` if a column that the topic needs is NULL.
    pub topic: Option<String>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub created_ms: Option<i64>,
    /// A lower bound for the timestamp of the row's record, provided that the clocks agree.
    pub time_ms: Option<i64>,
    pub is_tombstone: bool,
    /// Whether the row may be in a gap, so that the relay passed it without reading it.
    pub may_be_in_gap: bool,
    /// `Skipped` or `Pending` if Kafka is not expected to have the row.
    pub explanation: Option<EventStatus>,
    pub id_and_key: Option<RecordIdentity>,
    /// The value of the row's partition column.
    pub partition: Option<i32>,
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
        let bytes = key.and_then(|key| codec::of(format).key_bytes(key));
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
