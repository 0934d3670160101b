//! Asking the cluster about topics, and creating them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;
use rdkafka::producer::Producer as _;

use super::blocking::blocking;
use super::client::{self, Admin};
use super::producer::Client;
use super::{GRANT_ACLS, Limits, Producer};
use crate::config::{Kafka, Topics};
use crate::model::{BadEvent, BadKind, Failure, Fault};

const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const NEW_TOPIC_POLL: Duration = Duration::from_millis(25);
const USUAL_REPLICAS: usize = 3;

/// How a topic is to be created.
#[derive(Clone, Debug)]
pub struct TopicPlan {
    pub name: String,
    pub partitions: i32,
    /// `None` is three, or as many as there are brokers.
    pub replicas: Option<i32>,
    pub config: BTreeMap<String, String>,
}

impl TopicPlan {
    pub fn for_events(name: &str, topics: &Topics) -> Self {
        TopicPlan {
            name: name.to_owned(),
            partitions: topics.partitions,
            replicas: topics.replication_factor,
            config: topics.config.clone(),
        }
    }

    /// The number of replicas on a cluster of `brokers`, and the configuration that goes with it.
    pub fn sized_for(&self, brokers: usize) -> (i32, BTreeMap<String, String>) {
        let replicas = self.replicas.unwrap_or(brokers.clamp(1, USUAL_REPLICAS) as i32);
        let mut config = self.config.clone();
        if replicas >= USUAL_REPLICAS as i32 {
            config.entry("min.insync.replicas".into()).or_insert_with(|| "2".into());
        }
        (replicas, config)
    }
}

#[derive(Clone)]
pub struct Cluster {
    /// Metadata is asked through the producer, so that it learns what we learn.
    producer: Client,
    admin: Admin,
}

impl Cluster {
    pub fn beside(producer: &Producer, kafka: &Kafka) -> Result<Self, Fault> {
        Ok(Cluster { producer: producer.client.clone(), admin: client::admin(kafka)? })
    }

    /// The topic's number of partitions, or `None` if a broker says that there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Result<Option<usize>, Fault> {
        let metadata = self.metadata(topic).await?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len()).filter(|count| *count > 0)),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                Err(Fault::wait(format!("Kafka does not let this user see topic {topic}"))
                    .fix(GRANT_ACLS))
            }
            Some(error) => Err(Fault::wait(format!("cannot look up topic {topic}: {error}"))),
        }
    }

    pub async fn limits(&self, topic: &str) -> Result<Limits, Fault> {
        let resource = ResourceSpecifier::Topic(topic);
        let described = self.admin.describe_configs([&resource], &options()).await;
        let described = described
            .map_err(|error| self.unreachable(format!("cannot describe topic {topic}: {error}")))?;
        Ok(described.iter().flatten().next().map(Limits::read).unwrap_or_default())
    }

    /// Returns the number of partitions, once each has a leader. Another may have created it first.
    pub async fn create(&self, plan: &TopicPlan) -> Result<usize, Failure> {
        let name = &plan.name;
        let (replicas, config) = plan.sized_for(self.metadata(name).await?.brokers().len());
        let mut topic = NewTopic::new(name, plan.partitions, TopicReplication::Fixed(replicas));
        topic.config = config.iter().map(|(key, value)| (&**key, &**value)).collect();
        let outcomes = self.admin.create_topics([&topic], &options()).await;
        let outcomes = outcomes
            .map_err(|error| self.unreachable(format!("cannot create topic {name}: {error}")))?;
        match outcomes.into_iter().find_map(Result::err).map(|(_, error)| error) {
            None => tracing::info!(
                "created topic {name} with {} partitions and {replicas} replicas",
                plan.partitions
            ),
            Some(RDKafkaErrorCode::TopicAlreadyExists) => {}
            Some(RDKafkaErrorCode::InvalidTopic) => {
                let reason = format!(
                    "Kafka refuses the name {name}, as it does one that differs from another topic's only in '.' and '_'"
                );
                return Err(BadEvent::new(BadKind::InvalidTopic, reason).into());
            }
            Some(error) => {
                return Err(Fault::wait(format!("cannot create topic {name}: {error}"))
                    .fix("create it as `postrider setup --print` shows, or check kafka.topics")
                    .into());
            }
        }
        Ok(self.await_leaders(name).await?)
    }

    /// A broker takes any sequence number from a producer it has not met. If it turned away the
    /// first batch while it was still setting up the partition, the second would land first.
    pub async fn await_leaders(&self, topic: &str) -> Result<usize, Fault> {
        let deadline = Instant::now() + 2 * ANSWER_DEADLINE;
        while Instant::now() < deadline {
            if let Ok(Some(count)) = self.partitions(topic).await {
                let (producer, topic) = (self.producer.clone(), topic.to_owned());
                let answers = move |partition| {
                    producer.client().fetch_watermarks(&topic, partition, ANSWER_DEADLINE).is_ok()
                };
                if blocking(move || (0..count as i32).all(answers)).await {
                    return Ok(count);
                }
            }
            tokio::time::sleep(NEW_TOPIC_POLL).await;
        }
        Err(Fault::wait(format!("topic {topic} has a partition without a leader")))
    }

    async fn metadata(&self, topic: &str) -> Result<Metadata, Fault> {
        let (producer, topic) = (self.producer.clone(), topic.to_owned());
        blocking(move || producer.client().fetch_metadata(Some(&topic), ANSWER_DEADLINE))
            .await
            .map_err(|_| self.unreachable("cannot reach Kafka".into()))
    }

    fn unreachable(&self, what: String) -> Fault {
        self.producer.context().explain(Fault::wait(what))
    }
}

pub(super) fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(ANSWER_DEADLINE))
        .operation_timeout(Some(ANSWER_DEADLINE))
}
