//! Read-only access to one relay's event topics and checkpoint.

use crate::config::Config;
use crate::kafka::checkpoint_topic::Reader;
use crate::kafka::{Observer, OffsetRange, PartitionsByTopic};
use crate::model::{Checkpoint, Fault};
use crate::plan::{may_be_table_topic, template};
use crate::ports::CheckpointReader;

/// This many offsets at the checkpoint topic's end include a record, despite transaction markers.
const LAST_OFFSETS: i64 = 16;

/// Whether `topic` may hold this relay's events. A template such as `{topic}` matches every name,
/// so the topics that hold no events are excluded explicitly.
pub fn carries_events(config: &Config, topic: &str) -> bool {
    let is_checkpoint = topic == config.kafka.checkpoint_topic
        || topic.starts_with("postrider.") && topic.ends_with(".checkpoint");
    let is_internal = topic.starts_with("__") || topic == "_schemas";
    !is_checkpoint
        && !is_internal
        && config.bad_events.topic.as_deref() != Some(topic)
        && (carries_changes(config, topic)
            || config.outboxes.iter().any(|outbox| template::fits(&outbox.topic, topic)))
}

/// Whether `topic` is named like a captured table's topic.
pub fn carries_changes(config: &Config, topic: &str) -> bool {
    config.tables.as_ref().is_some_and(|tables| may_be_table_topic(tables, topic))
}

pub struct KafkaView<'a> {
    config: &'a Config,
    pub observer: Observer,
    /// Every topic that the login may see.
    pub topics: PartitionsByTopic,
}

impl<'a> KafkaView<'a> {
    pub async fn open(config: &'a Config) -> Result<KafkaView<'a>, Fault> {
        KafkaView::with_observer(config, Observer::new(&config.kafka)?).await
    }

    pub async fn with_checkpoint(
        config: &'a Config,
    ) -> Result<(KafkaView<'a>, Option<Checkpoint>), Fault> {
        let view = KafkaView::open(config).await?;
        let checkpoint = view.checkpoint().await?;
        Ok((view, checkpoint))
    }

    pub async fn with_observer(
        config: &'a Config,
        observer: Observer,
    ) -> Result<KafkaView<'a>, Fault> {
        Ok(KafkaView { config, topics: observer.topics().await?, observer })
    }

    pub fn only(&self, is_wanted: impl Fn(&str) -> bool) -> PartitionsByTopic {
        let wanted = self.topics.iter().filter(|(topic, _)| is_wanted(topic));
        wanted.map(|(topic, partitions)| (topic.clone(), partitions.clone())).collect()
    }

    pub fn event_topics(&self) -> PartitionsByTopic {
        self.only(|topic| carries_events(self.config, topic))
    }

    /// Returns the stored checkpoint, even if it belongs to another relay. While a Kafka
    /// transaction is open, there may be a later one.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>, Fault> {
        let topic = &self.config.kafka.checkpoint_topic;
        if !self.topics.contains_key(topic) {
            return self.observer.check_absent(topic).await.map(|()| None);
        }
        Ok(Reader::new(&self.config.kafka)?.peek().await?.checkpoint())
    }

    /// Waits for open transactions, then reads the checkpoint. The result is no older than the
    /// slot's position before the call.
    pub async fn settled_checkpoint(&self) -> Result<Option<Checkpoint>, Fault> {
        let own = self.only(|name| name == self.config.kafka.checkpoint_topic);
        self.observer.stable_offset_ranges(&own).await?;
        self.checkpoint().await
    }

    pub async fn checkpoint_written_ms(&self) -> Result<Option<i64>, Fault> {
        let topic = &self.config.kafka.checkpoint_topic;
        let offset_ranges = self.observer.offset_ranges(&self.only(|name| name == topic)).await?;
        let last: Vec<OffsetRange> =
            offset_ranges.into_values().flatten().map(|it| it.last(LAST_OFFSETS)).collect();
        let latest = self.observer.scan(topic, &last, None, |latest, record| {
            *latest = record.timestamp_ms().max(*latest);
            true
        });
        latest.await
    }
}
