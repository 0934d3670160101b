//! The records of the checkpoint topic: one key per leader, base records, and partition counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Delivery, Fault, ProducerRecord, Side, TableState, WrittenOffsets};

/// The key of barrier records, which are always tombstones.
pub const BARRIER_KEY: &str = "barrier";

pub const PARTITION: i32 = 0;
/// The key that stores each event topic's partition count.
pub const PARTITION_COUNTS_KEY: &str = "partitions";

const BASE_PREFIX: &str = "base-";
const BASE_VERSION: u64 = 3;

/// Returns a key unique to this leader. A frozen leader may have taken the same term.
pub fn new_key(term: u64) -> String {
    format!("term-{term}-{:08x}", fastrand::u32(..))
}

/// Returns a key for one base record. No other leader names it, so only its own or a later one
/// deletes it.
pub fn new_base_key(term: u64) -> String {
    format!("{BASE_PREFIX}{term}-{:016x}", fastrand::u64(..))
}

/// The value of a base record. Its version is a checkpoint's, on which an earlier release blocks.
#[derive(Serialize, Deserialize)]
struct Base<T> {
    version: u64,
    tables: T,
}

pub fn base_json(tables: &BTreeMap<String, TableState>) -> Vec<u8> {
    serde_json::to_vec(&Base { version: BASE_VERSION, tables }).expect("the keys are text")
}

/// Builds a record for the checkpoint topic. A `value` of `None` deletes the key.
pub fn record<'a>(topic: &'a str, key: &'a str, value: Option<&'a [u8]>) -> ProducerRecord<'a> {
    let key = Some(key.as_bytes());
    ProducerRecord {
        topic,
        partition: Some(PARTITION),
        key,
        value,
        headers: &[],
        timestamp_ms: None,
    }
}

/// Builds a tombstone that leaves the topic's contents unchanged.
pub fn barrier(topic: &str) -> ProducerRecord<'_> {
    record(topic, BARRIER_KEY, None)
}

/// Whether the key is a checkpoint's. Call only for records that are not tombstones.
pub fn is_checkpoint(key: &str) -> bool {
    key != PARTITION_COUNTS_KEY && !key.starts_with(BASE_PREFIX)
}

/// A checkpoint with its record's key and offsets header.
#[derive(Clone)]
pub struct StoredCheckpoint {
    pub key: String,
    pub checkpoint: Checkpoint,
    /// The offsets of the records that may lack commit markers. `None` if the checkpoint was
    /// written by an earlier release or by a non-transactional producer.
    pub written: Option<WrittenOffsets>,
}

impl StoredCheckpoint {
    /// Reads a record that may be in a hanging transaction. `None` if it is no checkpoint, or if an
    /// at-least-once leader wrote it behind that transaction.
    pub fn read_transactional(
        key: &str,
        json: Option<&[u8]>,
        offsets: Option<&[u8]>,
    ) -> Option<Result<Self, Fault>> {
        let read = StoredCheckpoint::read(key, json.filter(|_| is_checkpoint(key))?, offsets);
        let is_outside =
            read.as_ref().is_ok_and(|it| it.checkpoint.delivery == Delivery::AtLeastOnce);
        (!is_outside).then_some(read)
    }

    /// Chooses among records in offset order. A process that was frozen can write an old checkpoint
    /// behind a hanging one, so the last is not always the newest. An error wins.
    pub fn newest(records: Vec<Result<Self, Fault>>) -> Result<Option<Self>, Fault> {
        let read = records.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(read.into_iter().max_by_key(|it| it.checkpoint.rank()))
    }

    /// A checkpoint that names no offsets. Store it only when none of the relay's transactions is
    /// hanging.
    pub fn new(checkpoint: &Checkpoint) -> StoredCheckpoint {
        let (key, written) = (new_key(checkpoint.term), Some(WrittenOffsets::default()));
        StoredCheckpoint { key, checkpoint: checkpoint.clone(), written }
    }

    pub fn read(key: &str, json: &[u8], offsets: Option<&[u8]>) -> Result<StoredCheckpoint, Fault> {
        Ok(StoredCheckpoint {
            key: key.to_owned(),
            checkpoint: Checkpoint::from_json(json)?,
            written: offsets.map(WrittenOffsets::from_header).transpose()?,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct PartitionCounts {
    version: u32,
    topics: BTreeMap<String, usize>,
}

pub fn partition_counts_json(topics: &BTreeMap<String, usize>) -> Vec<u8> {
    serde_json::to_vec(&PartitionCounts { version: 1, topics: topics.clone() })
        .expect("the keys are text")
}

/// The last record of one key.
#[derive(Clone)]
pub struct Latest {
    pub offset: i64,
    pub value: Vec<u8>,
    /// The value of its offsets header.
    pub offsets: Option<Vec<u8>>,
}

/// Tells whether the records read from some offset to the end include the newest checkpoint.
///
/// A deposed leader's record can land after its successor's, so the last one is not enough. But a
/// leader has one checkpoint under way at a time, and sends it only just after it has confirmed that
/// it leads. If it sent one long after another was acknowledged, every later term follows that one.
#[derive(Default)]
pub struct Tail {
    /// By key, the times of its first two records and of its last two.
    times_ms: BTreeMap<String, Vec<i64>>,
    has_lasting_term: bool,
    has_counts: bool,
}

impl Tail {
    /// Several times the lease of a leader.
    const LASTING_MS: i64 = 10_000;

    /// Call for each record that is no tombstone, in order.
    pub fn note(&mut self, key: &str, time_ms: i64) {
        if !is_checkpoint(key) {
            self.has_counts |= key == PARTITION_COUNTS_KEY;
            return;
        }
        let times = self.times_ms.entry(key.to_owned()).or_default();
        if times.len() == 4 {
            times.remove(2);
        }
        times.push(time_ms);
        // A freeze can fall between the check and the timestamp. So the first record was
        // acknowledged by the second's time, and the last was checked after the third's.
        self.has_lasting_term |=
            matches!(times[..], [_, second, third, _] if third - second >= Self::LASTING_MS);
    }

    pub fn is_enough(&self) -> bool {
        self.has_lasting_term && self.has_counts
    }
}

/// What the topic holds.
#[derive(Default)]
pub struct Contents {
    pub newest: Option<StoredCheckpoint>,
    /// The keys of the leaders' checkpoints and base records.
    pub keys: Vec<String>,
    pub partition_counts: BTreeMap<String, usize>,
    pub bases: BTreeMap<String, Vec<u8>>,
}

impl Contents {
    pub fn read(latest: &BTreeMap<String, Latest>) -> Result<Contents, Fault> {
        let mut contents = Contents::default();
        let mut candidates = Vec::new();
        let mut records = Vec::from_iter(latest);
        // Of two checkpoints with equal rank, the later must win: it may name other offsets.
        records.sort_by_key(|(_, record)| record.offset);
        for (key, Latest { value, offsets, .. }) in records {
            if is_checkpoint(key) {
                candidates.push(StoredCheckpoint::read(key, value, offsets.as_deref())?);
                contents.keys.push(key.clone());
            } else if key.starts_with(BASE_PREFIX) {
                contents.bases.insert(key.clone(), value.clone());
                contents.keys.push(key.clone());
            } else {
                // Unreadable counts never block the relay. A topic missing from them is checked for
                // open transactions later.
                let counts = serde_json::from_slice::<PartitionCounts>(value);
                contents.partition_counts = counts.map(|counts| counts.topics).unwrap_or_default();
            }
        }
        let newest = candidates.into_iter().max_by_key(|it| it.checkpoint.rank());
        contents.newest = newest.map(|newest| contents.with_base(newest)).transpose()?;
        Ok(contents)
    }

    /// Adds the tables of the base record that the checkpoint names, if any.
    pub fn with_base(&self, mut stored: StoredCheckpoint) -> Result<StoredCheckpoint, Fault> {
        let Some(reference) = stored.checkpoint.base.take() else { return Ok(stored) };
        let base = self.bases.get(&reference.key).map(|json| serde_json::from_slice(json));
        // Compaction can remove it while the topic is read, once a later checkpoint names another.
        let Some(Ok(Base::<BTreeMap<_, _>> { version: BASE_VERSION, mut tables })) = base else {
            let what = format!("the checkpoint topic has no readable record {}", reference.key);
            return Err(Fault::wait(Side::Kafka, what)
                .why("It has the states of the checkpoint's tables.")
                .fix("if this lasts, name a new kafka.checkpoint_topic and then run `postrider audit --repair`; events may repeat"));
        };
        reference.removed.iter().for_each(|table| drop(tables.remove(table)));
        tables.append(&mut stored.checkpoint.tables);
        stored.checkpoint.tables = tables;
        Ok(stored)
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.newest.as_ref().map(|stored| stored.checkpoint.clone())
    }
}
