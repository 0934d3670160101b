//! Reads the records of hanging and aborted transactions, and writes them again.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::error::RDKafkaErrorCode::TopicAuthorizationFailed;

use super::native_admin::topic_rights;
use super::{Cluster, ConsumerRecord, Observer, OffsetRange, Producer};
use crate::config::Kafka;
use crate::model::checkpoint_topic::{self, StoredCheckpoint};
use crate::model::{EndOffsets, Fault, OFFSETS_HEADER, Partitions, ProducerRecord, WrittenOffsets};
use crate::ports::{self, Cluster as _, Isolation};
use crate::telemetry::now_ms;

/// Copies are confirmed in batches of about this size, which bounds the producer's queue.
const BATCH_BYTES: usize = 4 << 20;

pub struct Restorer {
    committed: Observer,
    uncommitted: Observer,
}

/// The state of a copy in progress, which moves to the scan's thread.
struct Copy {
    producer: Producer,
    records: i64,
    unconfirmed_bytes: usize,
    outcome: Result<(), Fault>,
}

impl Restorer {
    pub fn new(kafka: &Kafka) -> Result<Restorer, Fault> {
        let committed = Observer::new(kafka)?;
        Ok(Restorer { uncommitted: committed.reading_uncommitted()?, committed })
    }
}

impl ports::Restorer<Producer, Cluster> for Restorer {
    async fn newest_checkpoint(&self, ends: EndOffsets) -> Result<Option<StoredCheckpoint>, Fault> {
        let topic = &self.committed.kafka.checkpoint_topic;
        let partition = checkpoint_topic::PARTITION;
        let open = [OffsetRange { partition, start: ends.stable, end: ends.high }];
        let found = self.uncommitted.scan(topic, &open, Vec::new(), |found, record| {
            let key = String::from_utf8_lossy(record.key().unwrap_or_default());
            let (json, offsets) = (record.value(), record.header(OFFSETS_HEADER));
            found.extend(StoredCheckpoint::read_transactional(&key, json, offsets));
            true
        });
        StoredCheckpoint::newest(found.await?)
    }

    async fn last_visible(
        &self,
        isolation: Isolation,
        topic: &str,
        partitions: &Partitions,
    ) -> Result<Option<BTreeMap<i32, i64>>, Fault> {
        let observer = match isolation {
            Isolation::ReadCommitted => &self.committed,
            Isolation::ReadUncommitted => &self.uncommitted,
        };
        // Asking first keeps denied reads out of the broker's log. Without an answer, the read decides.
        if matches!(topic_rights(observer, topic).await, Ok(Some(rights)) if !rights.read) {
            return Ok(None);
        }
        let (mut found, ours) = (BTreeMap::new(), Arc::new(partitions.clone()));
        // The last record is enough if it is visible. Otherwise scan the whole range.
        for offsets in [1, i64::MAX] {
            let unseen = offset_ranges(partitions)
                .into_iter()
                .filter(|it| !found.contains_key(&it.partition));
            let (unseen, ours) = (Vec::from_iter(unseen.map(|it| it.last(offsets))), ours.clone());
            let visit = move |found: &mut BTreeMap<i32, i64>, record: &ConsumerRecord<'_>| {
                if ours[&record.partition()].contains(record.offset()) {
                    found.insert(record.partition(), record.offset());
                }
                true
            };
            found = match observer.try_scan(topic, &unseen, found, visit).await {
                Err(error) if error.rdkafka_error_code() == Some(TopicAuthorizationFailed) => {
                    return Ok(None);
                }
                scanned => scanned.map_err(|error| observer.scan_fault(topic, &error))?,
            };
        }
        Ok(Some(found))
    }

    async fn copy(
        &self,
        producer: Producer,
        cluster: &Cluster,
        aborted: WrittenOffsets,
        stored: &StoredCheckpoint,
    ) -> Result<(), Fault> {
        let expected: i64 = aborted.iter().map(|(.., ranges)| ranges.records()).sum();
        let mut copy = Copy { producer, records: 0, unconfirmed_bytes: 0, outcome: Ok(()) };
        for (topic, partitions) in aborted.0 {
            let limits = cluster.limits(&topic).await?;
            let (offset_ranges, name) = (offset_ranges(&partitions), topic.clone());
            let visit = move |copy: &mut Copy, record: &ConsumerRecord<'_>| {
                if partitions[&record.partition()].contains(record.offset()) {
                    let time_ms = record.timestamp_ms().map(|it| limits.safe_time(it, now_ms()));
                    copy.outcome = copy.send(&name, record, time_ms);
                }
                copy.outcome.is_ok()
            };
            copy = self.uncommitted.scan(&topic, &offset_ranges, copy, visit).await?;
            copy.outcome.clone()?;
        }
        let (topic, json) = (&self.committed.kafka.checkpoint_topic, stored.checkpoint.to_json());
        copy.producer.commit_and_wait(topic, &stored.key, json).await?;
        tracing::warn!("restored {} records that a lost marker had left uncommitted", copy.records);
        if copy.records < expected {
            tracing::error!(
                "Kafka had already removed {} more: `postrider audit --repair` sends them again",
                expected - copy.records
            );
        }
        Ok(())
    }
}

impl Copy {
    fn send(
        &mut self,
        topic: &str,
        from: &ConsumerRecord<'_>,
        time_ms: Option<i64>,
    ) -> Result<(), Fault> {
        let record = ProducerRecord {
            topic,
            partition: Some(from.partition()),
            key: from.key(),
            value: from.value(),
            headers: &from.text_headers(),
            timestamp_ms: time_ms,
        };
        self.producer.send_unreported(&record)?;
        self.records += 1;
        self.unconfirmed_bytes += record.bytes();
        if self.unconfirmed_bytes >= BATCH_BYTES {
            self.unconfirmed_bytes = 0;
            self.producer.block_until_confirmed()?;
        }
        Ok(())
    }
}

fn offset_ranges(partitions: &Partitions) -> Vec<OffsetRange> {
    let offset_ranges = partitions.iter().map(|(partition, ranges)| OffsetRange {
        partition: *partition,
        start: ranges.first(),
        end: ranges.end(),
    });
    offset_ranges.collect()
}
