//! Reading topics.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Kafka;
use crate::harness::{WAIT_TIMEOUT, wait_for};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    Committed,
    Uncommitted,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    /// The first header of this name, as text.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(candidate, _)| candidate == name)?;
        text(value)
    }

    pub fn header_names(&self) -> Vec<&str> {
        self.headers.iter().map(|(name, _)| name.as_str()).collect()
    }

    #[track_caller]
    pub fn id(&self) -> &str {
        self.header("id").expect("the record has no id header")
    }

    pub fn key_text(&self) -> Option<&str> {
        text(&self.key)
    }

    pub fn value_text(&self) -> Option<&str> {
        text(&self.value)
    }

    #[track_caller]
    pub fn value_json(&self) -> serde_json::Value {
        serde_json::from_slice(self.value.as_ref().expect("a tombstone")).expect("not JSON")
    }

    /// The schema id in a framed Avro value.
    #[track_caller]
    pub fn schema_id(&self) -> u32 {
        match self.value.as_deref() {
            Some([0, a, b, c, d, ..]) => u32::from_be_bytes([*a, *b, *c, *d]),
            other => panic!("not framed Avro: {other:?}"),
        }
    }

    fn copy_of(message: &BorrowedMessage) -> Self {
        let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
        Self {
            topic: message.topic().into(),
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis().unwrap_or(-1),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers
                .map(|header| (header.key.into(), header.value.map(Vec::from)))
                .collect(),
        }
    }
}

fn text(bytes: &Option<Vec<u8>>) -> Option<&str> {
    bytes.as_deref().map(|bytes| str::from_utf8(bytes).expect("not UTF-8"))
}

/// Consumes, from the earliest offset, the partitions that a topic had when the reader was created.
pub struct Reader {
    consumer: BaseConsumer,
    topic: String,
    partitions: usize,
    /// The partitions whose end has been reached at least once.
    ended: HashSet<i32>,
    /// Each partition's end offset, fetched at some time after the reader was created.
    ends: HashMap<i32, i64>,
    ask_for_ends_at: Instant,
}

impl Reader {
    /// Returns the next record, or `None` if none arrives within `limit`.
    pub fn next_within(&mut self, limit: Duration) -> Option<Record> {
        let deadline = Instant::now() + limit;
        loop {
            let record = self.step(deadline.saturating_duration_since(Instant::now()));
            if record.is_some() || Instant::now() >= deadline {
                return record;
            }
        }
    }

    /// Returns the next record, or `None` once every partition's end has been reached.
    #[track_caller]
    fn next_before_end(&mut self) -> Option<Record> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while self.ended.len() < self.partitions {
            assert!(Instant::now() < deadline, "cannot read the topic to its end");
            if let Some(record) = self.step(Duration::from_millis(100)) {
                if self.is_past_end(&record) {
                    self.ended.insert(record.partition);
                }
                return Some(record);
            }
        }
        None
    }

    /// Compares the record's offset with the partition's end offset. librdkafka reports EOF only
    /// after an empty fetch, which never happens on a busy partition.
    fn is_past_end(&mut self, record: &Record) -> bool {
        let partition = record.partition;
        if !self.ends.contains_key(&partition) && Instant::now() >= self.ask_for_ends_at {
            match self.consumer.fetch_watermarks(&self.topic, partition, Duration::from_secs(1)) {
                Ok((_, end)) => drop(self.ends.insert(partition, end)),
                Err(_) => self.ask_for_ends_at = Instant::now() + Duration::from_secs(1),
            }
        }
        self.ends.get(&partition).is_some_and(|end| record.offset >= *end)
    }

    /// Polls once. Ignores errors: they come from an unavailable broker, and librdkafka retries.
    fn step(&mut self, limit: Duration) -> Option<Record> {
        match self.consumer.poll(limit)? {
            Ok(message) => return Some(Record::copy_of(&message)),
            Err(KafkaError::PartitionEOF(partition)) => self.ended.insert(partition),
            Err(_) => false,
        };
        None
    }
}

impl Kafka {
    /// Waits for the topic to exist, and returns a reader at its beginning.
    #[track_caller]
    pub fn reader(&self, topic: &str, isolation: Isolation) -> Reader {
        let partitions =
            wait_for(&format!("topic {topic}"), || Some(self.partitions(topic)).filter(|&n| n > 0));
        self.assigned(topic, partitions, isolation)
    }

    /// Calls `each` for every record now in the topic, in offset order within each partition. A
    /// missing topic counts as empty.
    #[track_caller]
    pub fn scan(&self, topic: &str, isolation: Isolation, mut each: impl FnMut(Record)) {
        let mut reader = self.assigned(topic, self.partitions(topic), isolation);
        while let Some(record) = reader.next_before_end() {
            each(record);
        }
    }

    /// The topic's committed records, by partition and offset.
    #[track_caller]
    pub fn read(&self, topic: &str) -> Vec<Record> {
        self.read_with(topic, Isolation::Committed)
    }

    #[track_caller]
    pub fn read_with(&self, topic: &str, isolation: Isolation) -> Vec<Record> {
        let mut records = Vec::new();
        self.scan(topic, isolation, |record| records.push(record));
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// Waits for at least `count` committed records, then returns all there are, as `read` does.
    #[track_caller]
    pub fn wait_for_records(&self, topic: &str, count: usize) -> Vec<Record> {
        let mut reader = self.reader(topic, Isolation::Committed);
        let mut records = Vec::new();
        while records.len() < count {
            match reader.next_within(WAIT_TIMEOUT) {
                Some(record) => records.push(record),
                None => panic!("{topic} got {} of {count} records", records.len()),
            }
        }
        while let Some(record) = reader.next_before_end() {
            records.push(record);
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    fn assigned(&self, topic: &str, partitions: usize, isolation: Isolation) -> Reader {
        let level = match isolation {
            Isolation::Committed => "read_committed",
            Isolation::Uncommitted => "read_uncommitted",
        };
        let consumer: BaseConsumer = self
            .client_config()
            .set("group.id", "harness")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "earliest")
            .set("isolation.level", level)
            .set("fetch.wait.max.ms", "100")
            .set("fetch.error.backoff.ms", "100")
            .set("fetch.queue.backoff.ms", "20")
            .create()
            .unwrap();
        let mut assignment = TopicPartitionList::new();
        for partition in 0..partitions as i32 {
            assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        Reader {
            consumer,
            topic: topic.into(),
            partitions,
            ended: HashSet::new(),
            ends: HashMap::new(),
            ask_for_ends_at: Instant::now() + Duration::from_millis(300),
        }
    }
}
