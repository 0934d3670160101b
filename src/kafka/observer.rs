//! Reads topics, offsets and settings without joining a consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::admin::ResourceSpecifier;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{Offset, TopicPartitionList};

use super::blocking::blocking;
use super::client::{self, ANSWER_DEADLINE, Admin, Shared, options};
use super::connection_errors::{ConnectionErrors, GRANT_ACLS};
use super::scan::{self, ConsumerRecord, OffsetRange};
use crate::config::Kafka;
use crate::model::{Fault, LastRecord, Side};

const OPEN_TRANSACTION_DEADLINE: Duration = Duration::from_secs(10);

/// This many offsets at a partition's end include a value, despite markers and tombstones.
const LAST_OFFSETS: i64 = 16;
const SETTINGS: [(&str, &str); 9] = [
    // librdkafka requires a group id even for manual assignment. The group is never joined.
    ("group.id", "postrider-observer"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "earliest"),
    ("fetch.wait.max.ms", "20"),
    ("fetch.queue.backoff.ms", "5"),
    // This also bounds one fetch, which is decompressed whole and may grow tenfold.
    ("queued.max.messages.kbytes", "2048"),
];

type Client = Shared<BaseConsumer<ConnectionErrors>>;

#[derive(Clone, Debug)]
pub struct Partition {
    pub id: i32,
    pub has_leader: bool,
    pub replicas: usize,
    pub in_sync: usize,
}

/// Each topic's partitions, in the order of their ids.
pub type PartitionsByTopic = BTreeMap<String, Vec<Partition>>;
pub type OffsetRanges = BTreeMap<String, Vec<OffsetRange>>;

/// A topic's configuration. It is empty if we may not read it.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub fn number(&self, name: &str) -> Option<i64> {
        self.0.get(name)?.parse().ok()
    }

    /// Whether the setting is `value`, or is a list that has it.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_some_and(|list| list.split(',').any(|item| item.trim() == value))
    }
}

#[derive(Clone)]
pub struct Observer {
    pub(super) kafka: Arc<Kafka>,
    consumer: Client,
    pub(super) admin: Admin,
}

impl Observer {
    pub fn new(kafka: &Kafka) -> Result<Self, Fault> {
        Ok(Observer {
            kafka: Arc::new(kafka.clone()),
            consumer: consumer(kafka, "read_committed")?,
            admin: client::admin(kafka)?,
        })
    }

    /// Call after a success, before the observer is kept. Errors of an outage that has ended would
    /// otherwise be given as the cause of the next.
    pub fn forget_errors(&self) {
        while self.consumer.poll(Duration::ZERO).is_some() {}
        self.consumer.context().forget();
    }

    pub async fn cluster_id(&self) -> Result<Option<String>, Fault> {
        self.ask("reach Kafka", |it| Ok(it.client().fetch_cluster_id(ANSWER_DEADLINE))).await
    }

    /// Returns a copy that also reads open and aborted transactions.
    pub(super) fn reading_uncommitted(&self) -> Result<Self, Fault> {
        Ok(Observer { consumer: consumer(&self.kafka, "read_uncommitted")?, ..self.clone() })
    }

    /// Every topic that this login may see.
    pub async fn topics(&self) -> Result<PartitionsByTopic, Fault> {
        let metadata =
            self.ask("reach Kafka", |it| it.fetch_metadata(None, ANSWER_DEADLINE)).await?;
        let topics = metadata.topics().iter().filter(|topic| topic.error().is_none());
        Ok(topics.map(|topic| (topic.name().to_owned(), partitions_of(topic))).collect())
    }

    /// Fails if a topic missing from [`Self::topics`] is hidden by ACLs rather than absent.
    pub async fn check_absent(&self, topic: &str) -> Result<(), Fault> {
        let name = topic.to_owned();
        let lookup = move |it: &BaseConsumer<ConnectionErrors>| {
            it.fetch_metadata(Some(&name), ANSWER_DEADLINE)
        };
        let metadata = self.ask("reach Kafka", lookup).await?;
        match metadata.topics().first().and_then(MetadataTopic::error).map(RDKafkaErrorCode::from) {
            Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                Err(Fault::failed(format!("Kafka does not let this user see topic {topic}"))
                    .fix(GRANT_ACLS))
            }
            _ => Ok(()),
        }
    }

    pub async fn settings(&self, topic: &str) -> Result<Settings, Fault> {
        let resource = ResourceSpecifier::Topic(topic);
        let described = self.admin.describe_configs([&resource], &options()).await;
        let described =
            described.map_err(|error| self.fault(&format!("describe topic {topic}"), &error))?;
        let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(Settings(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()))
    }

    /// Returns each partition's offset range, which ends at its first open transaction.
    pub async fn offset_ranges(&self, topics: &PartitionsByTopic) -> Result<OffsetRanges, Fault> {
        let starts = self.offsets(topics, Offset::Beginning).await?;
        let ends = self.offsets(topics, Offset::End).await?;
        let mut offset_ranges = OffsetRanges::new();
        for ((topic, partition), end) in ends {
            let start = starts.get(&(topic.clone(), partition)).copied().unwrap_or(0);
            offset_ranges.entry(topic).or_default().push(OffsetRange { partition, start, end });
        }
        Ok(offset_ranges)
    }

    /// Like [`Self::offset_ranges`], but waits until the ranges cover everything written so far. A
    /// record missing from them is then not merely behind an open transaction.
    pub async fn stable_offset_ranges(
        &self,
        topics: &PartitionsByTopic,
    ) -> Result<OffsetRanges, Fault> {
        let written = self.reading_uncommitted()?.offsets(topics, Offset::End).await?;
        let deadline = Instant::now() + OPEN_TRANSACTION_DEADLINE;
        loop {
            let offset_ranges = self.offset_ranges(topics).await?;
            let behind = offset_ranges.iter().find(|(topic, offset_ranges)| {
                offset_ranges
                    .iter()
                    .any(|it| written.get(&((*topic).clone(), it.partition)) > Some(&it.end))
            });
            let Some((topic, _)) = behind else { return Ok(offset_ranges) };
            if Instant::now() > deadline {
                return Err(Fault::wait(Side::Kafka, format!("a transaction on topic {topic} stays open"))
                    .why("What follows it cannot be read yet.")
                    .fix("try again in a minute, with the relay running: it ends a hanging transaction of its own"));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Narrows `offset_ranges` to start at their first record with a timestamp of `time_ms` or
    /// later.
    pub async fn seek(
        &self,
        topic: &str,
        offset_ranges: &[OffsetRange],
        time_ms: i64,
    ) -> Result<Vec<OffsetRange>, Fault> {
        let partitions = offset_ranges.iter().map(|range| (topic.to_owned(), range.partition));
        let found = self.look_up(partitions.collect(), Offset::Offset(time_ms.max(0))).await?;
        let narrowed = offset_ranges.iter().map(|range| {
            let first = found.get(&(topic.to_owned(), range.partition));
            OffsetRange { start: first.map_or(range.end, |first| *first.min(&range.end)), ..*range }
        });
        Ok(narrowed.collect())
    }

    /// Calls `visit` on each record in `offset_ranges` until it returns false, then returns
    /// `state`. An observer and its clones can run only one scan at a time.
    pub async fn scan<S: Send + 'static>(
        &self,
        topic: &str,
        offset_ranges: &[OffsetRange],
        state: S,
        visit: impl FnMut(&mut S, &ConsumerRecord<'_>) -> bool + Send + 'static,
    ) -> Result<S, Fault> {
        let scanned = self.try_scan(topic, offset_ranges, state, visit).await;
        scanned.map_err(|error| self.scan_fault(topic, &error))
    }

    pub(super) async fn last_record(
        &self,
        topic: &str,
        partitions: usize,
    ) -> Result<LastRecord, Fault> {
        let all =
            Vec::from_iter((0..partitions as i32).map(|partition| (topic.to_owned(), partition)));
        let starts = self.look_up(all.clone(), Offset::Beginning).await?;
        let ends = self.look_up(all, Offset::End).await?;
        let range = |(at, end): ((String, i32), i64)| {
            OffsetRange { partition: at.1, start: starts.get(&at).copied().unwrap_or(0), end }
                .last(LAST_OFFSETS)
        };
        let keep_newest = |(time, last): &mut (Option<i64>, LastRecord),
                           record: &ConsumerRecord<'_>| {
            if let Some(value) = record
                .value()
                .filter(|it| !LastRecord::is_null(it) && record.timestamp_ms() >= *time)
            {
                *time = record.timestamp_ms();
                *last = LastRecord::Found { key: record.key().map(Vec::from), value: value.into() };
            }
            true
        };
        let ranges = Vec::from_iter(ends.into_iter().map(range));
        match self.try_scan(topic, &ranges, (None, LastRecord::None), keep_newest).await {
            Ok((_, last)) => Ok(last),
            Err(error)
                if error.rdkafka_error_code()
                    == Some(RDKafkaErrorCode::TopicAuthorizationFailed) =>
            {
                Ok(LastRecord::Denied)
            }
            Err(error) => Err(self.scan_fault(topic, &error)),
        }
    }

    pub(super) fn scan_fault(&self, topic: &str, error: &KafkaError) -> Fault {
        self.fault(&format!("read topic {topic}"), error)
    }

    /// Like [`Self::scan`], for a caller that needs the error's code.
    pub(super) async fn try_scan<S: Send + 'static>(
        &self,
        topic: &str,
        offset_ranges: &[OffsetRange],
        mut state: S,
        mut visit: impl FnMut(&mut S, &ConsumerRecord<'_>) -> bool + Send + 'static,
    ) -> KafkaResult<S> {
        let offset_ranges: Vec<_> =
            offset_ranges.iter().copied().filter(|it| it.start < it.end).collect();
        if offset_ranges.is_empty() {
            return Ok(state);
        }
        let (consumer, topic) = (self.consumer.clone(), topic.to_owned());
        blocking(move || {
            let read =
                scan::read(&consumer, &topic, &offset_ranges, |record| visit(&mut state, record));
            read.and(consumer.unassign()).map(|()| state)
        })
        .await
    }

    async fn offsets(
        &self,
        topics: &PartitionsByTopic,
        at: Offset,
    ) -> Result<BTreeMap<(String, i32), i64>, Fault> {
        let partitions = topics.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |partition| (topic.clone(), partition.id))
        });
        self.look_up(partitions.collect(), at).await
    }

    async fn look_up(
        &self,
        partitions: Vec<(String, i32)>,
        at: Offset,
    ) -> Result<BTreeMap<(String, i32), i64>, Fault> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let lookup = move |consumer: &BaseConsumer<ConnectionErrors>| {
            let mut list = TopicPartitionList::new();
            for (topic, partition) in &partitions {
                list.add_partition_offset(topic, *partition, at)?;
            }
            let mut offsets = BTreeMap::new();
            for found in consumer.offsets_for_times(list, ANSWER_DEADLINE)?.elements() {
                found.error()?;
                if let Offset::Offset(offset) = found.offset() {
                    offsets.insert((found.topic().to_owned(), found.partition()), offset);
                }
            }
            Ok(offsets)
        };
        self.ask("look up offsets in Kafka", lookup).await
    }

    async fn ask<T: Send + 'static>(
        &self,
        doing: &str,
        call: impl FnOnce(&BaseConsumer<ConnectionErrors>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let consumer = self.consumer.clone();
        blocking(move || call(&consumer)).await.map_err(|error| self.fault(doing, &error))
    }

    pub(super) fn fault(&self, doing: &str, error: &KafkaError) -> Fault {
        // Poll, so that librdkafka delivers the error that gives the cause.
        while self.consumer.poll(Duration::from_millis(1)).is_some() {}
        let code = error.rdkafka_error_code();
        let cause = code.map_or_else(|| error.to_string(), |code| code.to_string());
        let fault = Fault::wait(Side::Kafka, format!("cannot {doing}: {cause}"));
        if code == Some(RDKafkaErrorCode::TopicAuthorizationFailed) {
            return fault.fix("grant this user Describe and Read on the topic");
        }
        let fix = format!("check that {} is up, and kafka.properties", self.kafka.brokers);
        self.consumer.context().explain(fault.fix(fix))
    }
}

fn consumer(kafka: &Kafka, isolation: &str) -> Result<Client, Fault> {
    client::connect(kafka, &[&SETTINGS[..], &[("isolation.level", isolation)]].concat())
}

fn partitions_of(topic: &MetadataTopic) -> Vec<Partition> {
    let mut partitions: Vec<_> = (topic.partitions().iter())
        .map(|partition| Partition {
            id: partition.id(),
            has_leader: partition.leader() >= 0,
            replicas: partition.replicas().len(),
            // rdkafka would make a slice of a null pointer for an empty list.
            in_sync: if partition.leader() >= 0 { partition.isr().len() } else { 0 },
        })
        .collect();
    partitions.sort_by_key(|partition| partition.id);
    partitions
}
