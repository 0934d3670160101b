//! Decodes a table's records as a consumer would. All of it runs on a topic scan's thread.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::runtime::Handle;

use super::keys::has_field;
use super::row_encoder::RecordOrigin;
use super::{KeyIndex, KeyState, LatestRecord, Mark, RecordKeys, RowEncoder};
use crate::codec::{DecodedAs, without_schema};
use crate::config::Config;
use crate::kafka::{ConsumerRecord, OffsetRange};
use crate::model::{Fault, POSITION_HEADER, REFERENCE_HEADER, Side};
use crate::plan::ValueContent;
use crate::registry::{Decoded, Decoder};

pub struct Reader {
    decoder: Decoder,
    runtime: Handle,
    topic: String,
    topic_prefix: String,
    /// A registry failure. It stops the scan, since every record would then appear unreadable.
    outage: Option<Fault>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    op: &'a str,
    #[serde(rename = "source")]
    _source: IgnoredAny,
}

impl Reader {
    pub fn new(config: &Config, topic: &str) -> Result<Reader, Fault> {
        // An outbox's topic template may match this topic too, and would select the wrong formats.
        let tables_alone = Config { outboxes: Vec::new(), ..config.clone() };
        Ok(Reader {
            decoder: Decoder::new(&tables_alone)?,
            runtime: Handle::current(),
            topic: topic.into(),
            topic_prefix: config
                .tables
                .as_ref()
                .map(|it| it.topic_prefix.clone())
                .unwrap_or_default(),

            outage: None,
        })
    }

    pub fn can_continue(&self) -> bool {
        self.outage.is_none()
    }

    pub fn check_outage(&self) -> Result<(), Fault> {
        self.outage.clone().map_or(Ok(()), |fault| Err(fault.about(Side::Registry)))
    }

    /// Returns the record's key as JSON. `None` if it has no key, or the key cannot be decoded.
    pub fn key(&mut self, record: &ConsumerRecord<'_>) -> Option<String> {
        let decoded = self.runtime.block_on(self.decoder.key(&self.topic, record.key()));
        self.payload(decoded)
    }

    fn value(&mut self, record: &ConsumerRecord<'_>) -> Option<String> {
        let is_reference = record.header(REFERENCE_HEADER.0).is_some();
        let decoding = self.decoder.value(&self.topic, record.value(), is_reference);
        let decoded = self.runtime.block_on(decoding);
        self.payload(decoded)
    }

    /// `None` if the record's value cannot be decoded.
    fn content(&mut self, record: &ConsumerRecord<'_>, table: &RowEncoder) -> Option<ValueContent> {
        match record.value() {
            None => Some(ValueContent::default()),
            Some(_) => table.values.read(&self.value(record)?),
        }
    }

    /// Named like a dead letter's event type. `None` for a record without the envelope.
    pub fn operation(&mut self, record: &ConsumerRecord<'_>) -> Option<&'static str> {
        if record.value().is_none() {
            return Some("tombstone");
        }
        let json = self.value(record)?;
        let operations =
            [("c", "create"), ("u", "update"), ("d", "delete"), ("r", "read"), ("t", "truncate")];
        let Envelope { op, .. } = serde_json::from_str(&json).ok()?;
        operations.into_iter().find(|(code, _)| *code == op).map(|(_, name)| name)
    }

    /// Whether the record is the table's. `None` if it does not say.
    pub fn is_of(&mut self, record: &ConsumerRecord<'_>, table: &RowEncoder) -> Option<bool> {
        if let RecordOrigin::Topic = table.origin {
            return Some(true);
        }
        if let (RecordOrigin::KeyField(name, value), Some(key)) = (&table.origin, self.key(record))
            && let Some(is_own) = has_field(&key, name, value)
        {
            return Some(is_own);
        }
        let (prefix, source) = self.content(record, table)?.source?;
        Some(source == *table.plan.table() && prefix == self.topic_prefix)
    }

    fn payload(&mut self, decoded: Decoded) -> Option<String> {
        self.outage = self.outage.take().or(decoded.outage);
        let json = decoded
            .json
            .filter(|_| decoded.error.is_none() && decoded.decoded_as != DecodedAs::Base64)?;
        without_schema(json.get()).map(str::to_owned)
    }
}

/// A topic's last truncate record. It is in one partition, but applies to all of them.
struct Truncate {
    position: Option<Vec<u8>>,
    time_ms: i64,
    is_recent: bool,
}

impl Truncate {
    /// Whether the truncate comes after `record`. `None` if that is unknown: without position
    /// headers, a transaction's records all have the same timestamp.
    fn follows(&self, record: &ConsumerRecord<'_>) -> Option<bool> {
        match self.position.as_deref().zip(record.header(POSITION_HEADER)) {
            Some((own, other)) => Some(own > other),
            None => {
                record.timestamp_ms().filter(|it| *it != self.time_ms).map(|it| self.time_ms > it)
            }
        }
    }
}

/// The state of a scan that reduces a topic to the latest record of each key.
pub struct Fold {
    pub reader: Reader,
    pub key_index: KeyIndex,
    pub records_read: u64,
    /// The offset of the record that most recently became its key's latest.
    pub last_offset: i64,
    row_encoder: Arc<RowEncoder>,
    record_keys: RecordKeys,
    /// The partitions' offset ranges from before the snapshot.
    before: Vec<OffsetRange>,
    truncate: Option<Truncate>,
}

impl Fold {
    pub(super) fn new(
        reader: Reader,
        (row_encoder, record_keys): (Arc<RowEncoder>, RecordKeys),
        before: &[OffsetRange],
        key_index: KeyIndex,
    ) -> Fold {
        Fold {
            reader,
            key_index,
            records_read: 0,
            record_keys,
            last_offset: 0,
            row_encoder,
            before: before.to_vec(),
            truncate: None,
        }
    }

    fn is_recent(&self, record: &ConsumerRecord<'_>) -> bool {
        let own = usize::try_from(record.partition()).ok().and_then(|at| self.before.get(at));
        own.is_none_or(|before| record.offset() >= before.end)
    }

    pub(super) fn note_truncate(&mut self, record: &ConsumerRecord<'_>) -> bool {
        if record.key().is_none()
            && self.reader.content(record, &self.row_encoder).is_some_and(|it| it.is_truncate)
            && self.reader.is_of(record, &self.row_encoder) == Some(true)
            && self.truncate.as_ref().is_none_or(|known| known.follows(record) != Some(true))
        {
            self.truncate = Some(Truncate {
                position: record.header(POSITION_HEADER).map(<[u8]>::to_vec),
                time_ms: record.timestamp_ms().unwrap_or_default(),
                is_recent: self.is_recent(record),
            });
        }
        self.reader.can_continue()
    }

    pub(super) fn apply(&mut self, record: &ConsumerRecord<'_>) -> bool {
        self.records_read += 1;
        if let Some(key) =
            self.record_keys.of_record(record).filter(|key| self.key_index.shard.has(*key))
        {
            let last = self.read(record);
            self.key_index.add_record(key, last);
            self.last_offset = record.offset();
        }
        self.reader.can_continue()
    }

    fn read(&mut self, record: &ConsumerRecord<'_>) -> LatestRecord {
        let is_truncated = self.truncate.as_ref().map_or(Some(false), |it| it.follows(record));
        let key_state = match is_truncated {
            Some(false) => self.key_state(record),
            Some(true) => Some(KeyState::Deleted),
            None => None,
        };
        let is_truncated_recently =
            is_truncated != Some(false) && self.truncate.as_ref().is_some_and(|it| it.is_recent);
        LatestRecord {
            key_state: key_state.unwrap_or(KeyState::Unreadable),
            time_ms: record.timestamp_ms().unwrap_or_default(),
            partition: record.partition(),
            is_recent: self.is_recent(record) || is_truncated_recently,
            mark: Mark::Unmatched,
        }
    }

    fn key_state(&mut self, record: &ConsumerRecord<'_>) -> Option<KeyState> {
        let Some(row) = self.reader.content(record, &self.row_encoder)?.row else {
            return Some(KeyState::Deleted);
        };
        let (digest, mask) = self.row_encoder.digest_record(&row)?;
        Some(KeyState::Row { digest, mask: self.key_index.intern_mask(mask)? })
    }
}
