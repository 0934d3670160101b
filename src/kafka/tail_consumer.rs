//! Consumes existing and new topics without joining a group or committing offsets.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::warn;

use super::client::{Shared, connect};
use super::connection_errors::ConnectionErrors;
use crate::config::Kafka;
use crate::model::{Fault, Side};

const TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_FOR_TOPICS_EVERY: Duration = Duration::from_secs(2);

const SETTINGS: [(&str, &str); 8] = [
    // librdkafka requires a group id even for manual assignment.
    ("group.id", "postrider-tail"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("allow.auto.create.topics", "false"),
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "earliest"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "20"),
];

type Partitions = BTreeSet<(String, i32)>;

pub struct TailConsumer<F> {
    consumer: Shared<StreamConsumer<ConnectionErrors>>,
    only_topic: Option<String>,
    is_wanted: F,
    assigned: Partitions,
    listing: JoinHandle<KafkaResult<Partitions>>,
    last_warning: String,
}

impl<F: Fn(&str) -> bool> TailConsumer<F> {
    /// Starts consuming. Every record published after this returns will be read.
    pub async fn start(
        kafka: &Kafka,
        only_topic: Option<String>,
        is_wanted: F,
        from_beginning: bool,
    ) -> Result<Self, Fault> {
        let consumer = connect(kafka, &SETTINGS)?;
        let listing = list(&consumer, only_topic.clone(), Duration::ZERO);
        let (assigned, last_warning) = Default::default();
        let mut tail =
            TailConsumer { consumer, only_topic, is_wanted, assigned, listing, last_warning };
        let listed = (&mut tail.listing).await.map_err(|error| Fault::failed(error.to_string()))?;
        let start = if from_beginning { Offset::Beginning } else { Offset::End };
        let Err(error) = tail.assign_new_partitions(listed, start) else { return Ok(tail) };
        // Poll, so that librdkafka delivers the error that gives the cause.
        while tail.consumer.recv().now_or_never().is_some() {}
        let fault = Fault::wait(
            Side::Kafka,
            format!("cannot read from Kafka at {}: {error}", kafka.brokers),
        )
        .fix("check kafka.brokers, and that this login may read the topics");
        Err(tail.consumer.context().explain(fault))
    }

    pub fn topics(&self) -> Vec<&str> {
        let mut topics: Vec<_> = self.assigned.iter().map(|(topic, _)| topic.as_str()).collect();
        topics.dedup();
        topics
    }

    /// Returns the next record. During an outage it logs a warning and keeps waiting.
    pub async fn next(&mut self) -> Result<OwnedMessage, Fault> {
        loop {
            let error = tokio::select! {
                message = self.consumer.recv() => match message {
                    Ok(message) => return Ok(message.detach()),
                    Err(error) => error,
                },
                listed = &mut self.listing => {
                    let listed = listed.map_err(|error| Fault::failed(error.to_string()))?;
                    // Read a new partition from its beginning: all of it is newer than our start.
                    match self.assign_new_partitions(listed, Offset::Beginning) {
                        Ok(()) => continue,
                        Err(error) => error,
                    }
                }
            };
            match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::GroupAuthorizationFailed) => {}
                Some(RDKafkaErrorCode::TopicAuthorizationFailed | RDKafkaErrorCode::Fatal) => {
                    return Err(Fault::failed(format!("cannot read from Kafka: {error}"))
                        .fix("check that this login may read the topics"));
                }
                _ if error.to_string() == self.last_warning => {}
                _ => {
                    self.last_warning = error.to_string();
                    let fault = Fault::wait(Side::Kafka, format!("waiting for Kafka: {error}"));
                    warn!("{}", self.consumer.context().explain(fault));
                }
            }
        }
    }

    fn assign_new_partitions(
        &mut self,
        listed: KafkaResult<Partitions>,
        start: Offset,
    ) -> KafkaResult<()> {
        self.listing = list(&self.consumer, self.only_topic.clone(), LOOK_FOR_TOPICS_EVERY);
        let mut new = &listed? - &self.assigned;
        new.retain(|(topic, _)| (self.is_wanted)(topic));
        if new.is_empty() {
            return Ok(());
        }
        let mut offsets = TopicPartitionList::new();
        for (topic, partition) in &new {
            offsets.add_partition_offset(topic, *partition, start)?;
        }
        if start == Offset::End {
            // Resolve the end offsets now. By the first fetch, they could be past new events.
            offsets = self.consumer.offsets_for_times(offsets, TIMEOUT)?;
        }
        self.consumer.incremental_assign(&offsets)?;
        self.assigned.extend(new);
        Ok(())
    }
}

impl<F> Drop for TailConsumer<F> {
    fn drop(&mut self) {
        self.listing.abort();
    }
}

fn list(
    consumer: &Shared<StreamConsumer<ConnectionErrors>>,
    only_topic: Option<String>,
    delay: Duration,
) -> JoinHandle<KafkaResult<Partitions>> {
    let consumer = consumer.clone();
    let fetch = move || {
        let metadata = consumer.fetch_metadata(only_topic.as_deref(), TIMEOUT)?;
        let mut partitions = Partitions::new();
        for topic in metadata.topics() {
            let code = topic.error().map(RDKafkaErrorCode::from);
            if let Some(code @ RDKafkaErrorCode::TopicAuthorizationFailed) = code {
                return Err(KafkaError::MetadataFetch(code));
            }
            partitions
                .extend(topic.partitions().iter().map(|it| (topic.name().to_owned(), it.id())));
        }
        Ok(partitions)
    };
    tokio::spawn(async move {
        tokio::time::sleep(delay).await;
        spawn_blocking(fetch).await.unwrap_or(Err(KafkaError::Canceled))
    })
}
