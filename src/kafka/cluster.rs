//! Looks up and creates topics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::admin::ResourceSpecifier;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::producer::Producer as _;

use super::blocking::blocking;
use super::client::{self, ANSWER_DEADLINE, Admin, Client, WeakAdmin, options};
use super::end_offsets::end_offsets;
use super::native_admin::{NewTopic, TopicRefusal, create_topic};
use super::observer::Observer;
use super::{GRANT_ACLS, Producer};
use crate::config::{Kafka, Topics};
use crate::model::{
    BadEvent, BadKind, EndOffsets, Failure, Fault, LastRecord, Limits, Side, TopicPartition, lock,
};
use crate::ports::{self, Cluster as _};

const NEW_TOPIC_POLL: Duration = Duration::from_millis(25);
/// A relay that has found its topics needs no admin client, whose threads poll even when idle.
const ADMIN_LIFE: Duration = Duration::from_secs(10);
pub const DEFAULT_REPLICAS: i32 = 3;

/// How a topic is to be created.
#[derive(Clone, Debug)]
pub struct TopicPlan {
    pub name: String,
    pub partitions: i32,
    /// `None` means three, or fewer if the cluster has too few brokers.
    pub replicas: Option<i32>,
    pub config: BTreeMap<String, String>,
    /// Settings to try in turn if the cluster's policy refuses `config`.
    pub fallbacks: Vec<BTreeMap<String, String>>,
}

impl TopicPlan {
    pub fn for_events(name: &str, topics: &Topics) -> Self {
        TopicPlan {
            name: name.to_owned(),
            partitions: topics.partitions,
            replicas: topics.replication_factor,
            config: topics.config.clone(),
            fallbacks: Vec::new(),
        }
    }

    pub fn config_for(&self, replicas: i32) -> BTreeMap<String, String> {
        with_min_in_sync(&self.config, replicas)
    }

    /// Sends CreateTopics. The default replication factor is lowered on rejection: metadata cannot
    /// give the cluster's size, because it lists only live brokers.
    pub(super) async fn submit(&self, admin: &Admin, is_dry_run: bool) -> Result<Submitted, Fault> {
        let (mut replicas, mut attempt) = (self.replicas.unwrap_or(DEFAULT_REPLICAS), 0);
        let mut policy = None;
        loop {
            let wanted = || std::iter::once(&self.config).chain(&self.fallbacks);
            // The last try leaves min.insync.replicas to the cluster too, unless the user has set it.
            let configs =
                wanted().map(|it| with_min_in_sync(it, replicas)).chain(wanted().last().cloned());
            let mut configs = Vec::from_iter(configs);
            configs.dedup();
            let config = configs[attempt.min(configs.len() - 1)].clone();
            let topic =
                NewTopic { name: self.name.clone(), partitions: self.partitions, replicas, config };
            match create_topic(admin, topic, is_dry_run).await? {
                Some(TopicRefusal { code: RDKafkaErrorCode::InvalidReplicationFactor, .. })
                    if self.replicas.is_none() && replicas > 1 =>
                {
                    replicas -= 1
                }
                Some(TopicRefusal {
                    code: RDKafkaErrorCode::PolicyViolation | RDKafkaErrorCode::InvalidConfig,
                    reason,
                }) if attempt + 1 < configs.len() => {
                    (attempt, policy) = (attempt + 1, Some(reason))
                }
                refusal => return Ok(Submitted { replicas, refusal, policy }),
            }
        }
    }
}

fn with_min_in_sync(config: &BTreeMap<String, String>, replicas: i32) -> BTreeMap<String, String> {
    let mut config = config.clone();
    if replicas >= DEFAULT_REPLICAS {
        config.entry("min.insync.replicas".into()).or_insert_with(|| "2".into());
    }
    config
}

/// The last try to create a topic.
pub(super) struct Submitted {
    replicas: i32,
    pub refusal: Option<TopicRefusal>,
    /// Why the settings before this try's were refused.
    policy: Option<String>,
}

pub struct Cluster {
    /// Metadata is fetched through the producer, to keep its metadata cache current.
    producer: Client,
    admin: Mutex<WeakAdmin>,
    kafka: Kafka,
    /// Made when a topic is first read.
    observer: OnceLock<Observer>,
}

impl Cluster {
    pub fn for_producer(producer: &Producer, kafka: &Kafka) -> Self {
        Cluster {
            producer: producer.client.clone(),
            admin: Mutex::default(),
            kafka: kafka.clone(),
            observer: OnceLock::new(),
        }
    }

    fn admin(&self) -> Result<Admin, Fault> {
        let mut kept = lock(&self.admin);
        if let Some(admin) = kept.upgrade() {
            return Ok(admin);
        }
        let admin = client::admin(&self.kafka)?;
        *kept = Arc::downgrade(&admin);
        let held = admin.clone();
        tokio::spawn(async move {
            tokio::time::sleep(ADMIN_LIFE).await;
            drop(held);
        });
        Ok(admin)
    }

    /// Creates the topic if absent. Returns the partition count once each partition has a leader.
    pub async fn create(&self, plan: &TopicPlan) -> Result<usize, Failure> {
        let name = &plan.name;
        let submitted = plan.submit(&self.admin()?, false).await;
        let Submitted { replicas, refusal, policy } =
            submitted.map_err(|fault| self.unreachable(fault.what))?;
        if let (None, Some(reason)) = (&refusal, policy) {
            tracing::info!(
                "topic {name} gets fewer of the relay's settings, for this reason: {reason}"
            );
        }
        match refusal.map(|it| (it.code, it.reason)) {
            None if plan.replicas.is_none() && replicas < DEFAULT_REPLICAS => tracing::warn!(
                "created topic {name} (partitions: {}) with a replication factor of only {replicas}, since the \
                 cluster has too few brokers. Losing one can lose events. Set \
                 kafka.topics.replication_factor if that is meant",
                plan.partitions
            ),
            None => tracing::info!(
                "created topic {name} (partitions: {}) with a replication factor of {replicas}",
                plan.partitions
            ),
            Some((RDKafkaErrorCode::TopicAlreadyExists, _)) => {}
            Some((RDKafkaErrorCode::InvalidTopic, _)) => {
                let reason = format!(
                    "Kafka refuses the name {name}, as it does one that differs from another topic's only in '.' and '_'"
                );
                return Err(BadEvent::new(BadKind::InvalidTopic, reason).into());
            }
            Some((_, error)) => {
                return Err(Fault::wait(
                    Side::Kafka,
                    format!("cannot create topic {name}: {error}"),
                )
                .fix("create it as `postrider setup --print` shows, or check kafka.topics")
                .into());
            }
        }
        Ok(self.await_leaders(name).await?)
    }

    async fn metadata(&self, topic: &str) -> Result<Metadata, Fault> {
        let (producer, topic) = (self.producer.clone(), topic.to_owned());
        blocking(move || producer.client().fetch_metadata(Some(&topic), ANSWER_DEADLINE))
            .await
            .map_err(|_| self.unreachable("cannot reach Kafka".into()))
    }

    fn unreachable(&self, what: String) -> Fault {
        self.producer.context().explain(Fault::wait(Side::Kafka, what))
    }
}

impl ports::Cluster for Cluster {
    async fn partitions(&self, topic: &str) -> Result<Option<usize>, Fault> {
        let metadata = self.metadata(topic).await?;
        let is_answer = |it: &&MetadataTopic| it.error().is_some() || !it.partitions().is_empty();
        let Some(found) = metadata.topics().first().filter(is_answer) else {
            return Err(Fault::wait(
                Side::Kafka,
                format!("Kafka gave an empty answer about topic {topic}"),
            ));
        };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len())),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(RDKafkaErrorCode::TopicAuthorizationFailed) => Err(Fault::wait(
                Side::Kafka,
                format!("Kafka does not let this user see topic {topic}"),
            )
            .fix(GRANT_ACLS)),
            Some(error) => {
                Err(Fault::wait(Side::Kafka, format!("cannot look up topic {topic}: {error}")))
            }
        }
    }

    async fn available_topics(
        &self,
        needs_leaders: bool,
    ) -> Result<BTreeMap<String, usize>, Fault> {
        let admin = self.admin()?;
        let metadata = blocking(move || admin.inner().fetch_metadata(None, ANSWER_DEADLINE)).await;
        let metadata = metadata.map_err(|_| self.unreachable("cannot reach Kafka".into()))?;
        let available = metadata.topics().iter().filter(|topic| {
            topic.error().is_none()
                && (!needs_leaders || topic.partitions().iter().all(|it| it.leader() >= 0))
        });
        Ok(available.map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect())
    }

    async fn ends(
        &self,
        partitions: Vec<TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, EndOffsets>, Fault> {
        let (producer, admin) = (self.producer.clone(), self.admin()?);
        let ends = blocking(move || {
            let asked = || partitions.iter().map(|(topic, partition)| (topic.as_str(), *partition));
            // High watermarks first. Otherwise a record that arrives between the two requests would
            // look like an open transaction.
            let high = end_offsets(&*admin, asked(), ANSWER_DEADLINE)?;
            let stable = end_offsets(&*producer, asked(), ANSWER_DEADLINE)?;
            let both = stable.into_iter().zip(high.into_values());
            Ok(both
                .map(|((partition, stable), high)| (partition, EndOffsets { stable, high }))
                .collect())
        });
        ends.await.map_err(|error: RDKafkaErrorCode| {
            self.unreachable(format!("cannot look for open transactions in Kafka: {error}"))
        })
    }

    async fn limits(&self, topic: &str) -> Result<Limits, Fault> {
        let resource = ResourceSpecifier::Topic(topic);
        let described = self.admin()?.describe_configs([&resource], &options()).await;
        let described = described
            .map_err(|error| self.unreachable(format!("cannot describe topic {topic}: {error}")))?;
        // rdkafka reports a denial as an empty list of settings.
        let config = described.iter().flatten().next();
        Ok(Limits::read(|name| config?.get(name)?.value.as_deref()))
    }

    async fn last_record(&self, topic: &str) -> Result<LastRecord, Fault> {
        let observer = match self.observer.get() {
            Some(observer) => observer,
            None => Observer::new(&self.kafka).map(|new| self.observer.get_or_init(|| new))?,
        };
        observer.last_record(topic, self.partitions(topic).await?.unwrap_or(0)).await
    }

    async fn create_topic(&self, topic: &str) -> Result<usize, Failure> {
        self.create(&TopicPlan::for_events(topic, &self.kafka.topics)).await
    }

    async fn await_leaders(&self, topic: &str) -> Result<usize, Fault> {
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
        Err(Fault::wait(Side::Kafka, format!("topic {topic} has a partition without a leader")))
    }
}
