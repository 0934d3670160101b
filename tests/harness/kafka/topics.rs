//! Creating, changing and describing topics. Each change returns once it is visible.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, NewTopic,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, FutureProducer, FutureRecord, Producer};

use super::{Kafka, metadata};
use crate::harness::{WAIT_TIMEOUT, wait_for, wait_until};

impl Kafka {
    #[track_caller]
    pub fn create_topic(&self, topic: &str, partitions: usize) {
        self.create_topic_with(topic, partitions, &[]);
    }

    #[track_caller]
    pub fn create_topic_with(&self, topic: &str, partitions: usize, config: &[(&str, &str)]) {
        let new =
            NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(self.size() as i32));
        let new = config.iter().fold(new, |new, (name, value)| new.set(name, value));
        block_on(self.admin().create_topics([&new], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(topic, partitions);
    }

    /// A topic with one partition on each of these brokers, and no other replica.
    #[track_caller]
    pub fn create_topic_on(&self, topic: &str, brokers: &[usize], config: &[(&str, &str)]) {
        let replicas = Vec::from_iter(brokers.iter().map(|broker| [*broker as i32]));
        let replicas = Vec::from_iter(replicas.iter().map(|it| &it[..]));
        let new = NewTopic::new(topic, brokers.len() as i32, TopicReplication::Variable(&replicas));
        let new = new.set("min.insync.replicas", "1");
        let new = config.iter().fold(new, |new, (name, value)| new.set(name, value));
        block_on(self.admin().create_topics([&new], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(topic, brokers.len());
    }

    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &options())).unwrap().remove(0).unwrap();
        wait_until("the topic to go", || !self.topics().iter().any(|name| name == topic));
    }

    /// Raises the number of partitions to `total`.
    #[track_caller]
    pub fn add_partitions(&self, topic: &str, total: usize) {
        let new = NewPartitions::new(topic, total);
        block_on(self.admin().create_partitions([&new], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(topic, total);
    }

    /// Changes these settings and keeps the others.
    #[track_caller]
    pub fn alter_topic(&self, topic: &str, changes: &[(&str, &str)]) {
        let mut config = self.topic_config(topic);
        config.extend(changes.iter().map(|&(name, value)| (name.into(), value.into())));
        let alter = AlterConfig::new(ResourceSpecifier::Topic(topic));
        let alter = config.iter().fold(alter, |alter, (name, value)| alter.set(name, value));
        block_on(self.admin().alter_configs([&alter], &options())).unwrap().remove(0).unwrap();
        wait_until("the topic's new settings", || self.topic_config(topic) == config);
    }

    /// The topic's own configuration overrides, without broker defaults.
    #[track_caller]
    pub fn topic_config(&self, topic: &str) -> BTreeMap<String, String> {
        let resource = ResourceSpecifier::Topic(topic);
        let described = block_on(self.admin().describe_configs([&resource], &options()));
        let entries = described.unwrap().remove(0).unwrap().entries.into_iter();
        entries
            .filter(|entry| entry.source == ConfigSource::DynamicTopic)
            .filter_map(|entry| Some((entry.name, entry.value?)))
            .collect()
    }

    pub fn topics(&self) -> Vec<String> {
        let client = self.client_config().create().unwrap();
        let metadata = wait_for("Kafka's metadata", || metadata(&client, None));
        metadata.topics().iter().map(|topic| topic.name().into()).collect()
    }

    /// For each partition, its leader if it has one. Empty for a missing topic.
    pub fn leaders(&self, topic: &str) -> Vec<Option<usize>> {
        let client = self.client_config().create().unwrap();
        let metadata = wait_for("Kafka's metadata", || metadata(&client, Some(topic)));
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        partitions.map(|partition| partition.leader().try_into().ok()).collect()
    }

    pub fn partitions(&self, topic: &str) -> usize {
        self.leaders(topic).len()
    }

    /// The number of replicas of the first partition.
    pub fn replicas(&self, topic: &str) -> usize {
        let client = self.client_config().create().unwrap();
        let metadata = wait_for("Kafka's metadata", || metadata(&client, Some(topic)));
        metadata.topics()[0].partitions()[0].replicas().len()
    }

    /// Whether the partition's last stable offset is behind its high watermark.
    pub fn has_open_transaction(&self, topic: &str, partition: i32) -> bool {
        let [high, stable] = ["read_uncommitted", "read_committed"].map(|level| {
            let client: BaseConsumer =
                self.client_config().set("isolation.level", level).create().unwrap();
            let ask = || client.fetch_watermarks(topic, partition, Duration::from_secs(1)).ok();
            wait_for("a partition's end", ask).1
        });
        stable < high
    }

    /// Creates a transactional producer, which fences any other with this transactional id.
    #[track_caller]
    pub fn transactional_producer(&self, id: &str) -> BaseProducer {
        let producer: BaseProducer =
            self.client_config().set("transactional.id", id).create().unwrap();
        producer.init_transactions(WAIT_TIMEOUT).unwrap();
        producer
    }

    /// The transaction coordinator, or `None` before the first transaction. `__transaction_state`
    /// has one partition here, so one broker coordinates them all.
    pub fn transaction_coordinator(&self) -> Option<usize> {
        *self.leaders("__transaction_state").first()?
    }

    /// Writes one record from a producer other than the relay's.
    #[track_caller]
    pub fn produce(&self, topic: &str, key: Option<&[u8]>, value: Option<&[u8]>) {
        let producer: FutureProducer = self.client_config().create().unwrap();
        let mut record = FutureRecord::<[u8], [u8]>::to(topic);
        (record.key, record.payload) = (key, value);
        block_on(producer.send(record, WAIT_TIMEOUT)).unwrap();
    }

    /// Waits until every partition serves offset requests. Metadata names a leader shortly before
    /// that leader is ready.
    fn wait_for_leaders(&self, topic: &str, partitions: usize) {
        let client: BaseConsumer = self.client_config().create().unwrap();
        wait_until("the topic's partitions", || {
            metadata(&client, Some(topic))
                .is_some_and(|it| it.topics()[0].partitions().len() == partitions)
        });
        for partition in 0..partitions as i32 {
            wait_for("a partition's leader", || {
                client.fetch_watermarks(topic, partition, Duration::from_secs(1)).ok()
            });
        }
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().unwrap()
    }
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(WAIT_TIMEOUT))
        .operation_timeout(Some(WAIT_TIMEOUT / 2))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.unwrap().block_on(future)
}
