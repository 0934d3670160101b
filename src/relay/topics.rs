//! The leader's cache of metadata for the topics that it writes to.

mod first_records;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use first_records::FirstRecords;
use futures_util::FutureExt;
use tokio::task::JoinSet;

use crate::config::Kafka;
use crate::kafka::{Cluster, Limits, ProducerRecord, TopicPlan, check_topic_name, partition_of};
use crate::model::{BadEvent, BadKind, Failure, Fault, Side};
use crate::telemetry::{Status, TopicLabel};

/// The limit on each list of topics here. A topic beyond it costs a lookup, and is not polled.
pub const MAX_TOPICS: usize = 2000;
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Every poll checks missing topics. Every fifth also checks known ones.
const POLLS_PER_FULL_POLL: u32 = 5;
/// Limits older than this are read again before an event is rejected for exceeding them.
const MAX_LIMITS_AGE: Duration = Duration::from_secs(2);
/// Limits older than this are read again before a late event's timestamp is checked.
const MAX_TIME_LIMITS_AGE: Duration = Duration::from_secs(60);

struct KnownTopic {
    limits: Limits,
    label: TopicLabel,
    partitions: usize,
    read_at: Instant,
}

/// The result of a background poll of topic metadata.
#[derive(Default)]
pub struct TopicUpdate {
    pub appeared: Vec<String>,
    pub unreachable: Option<Fault>,
}

type PollResult = Result<Vec<(String, Option<usize>)>, Fault>;

pub struct Topics<'a> {
    kafka: &'a Kafka,
    status: &'a Status,
    cluster: Cluster,
    known: HashMap<String, KnownTopic, foldhash::fast::RandomState>,
    /// When each topic was first found missing. `None` once the grace period has passed.
    missing: HashMap<String, Option<Instant>>,
    partition_counts: BTreeMap<String, usize>,
    counts_are_stored: bool,
    /// Topics known to have no open transaction of an earlier leader. `None` if none can exist.
    checked: Option<BTreeSet<String>>,
    /// A topic outside `checked` that has an open transaction, which only a recovery can end.
    pub to_check: Option<String>,
    pub partition_changes: u64,
    first_records: FirstRecords,
    poll: JoinSet<PollResult>,
    polled_at: Instant,
    polls: u32,
    has_warned_of_limits: bool,
}

impl<'a> Topics<'a> {
    /// `awaited` are topics that dead letters wait for.
    pub fn new(
        kafka: &'a Kafka,
        status: &'a Status,
        cluster: Cluster,
        partition_counts: BTreeMap<String, usize>,
        checked: Option<BTreeSet<String>>,
        awaited: Vec<String>,
    ) -> Self {
        Topics {
            kafka,
            status,
            cluster,
            known: HashMap::default(),
            missing: awaited.into_iter().map(|topic| (topic, None)).collect(),
            partition_counts,
            counts_are_stored: true,
            checked,
            to_check: None,
            partition_changes: 0,
            first_records: FirstRecords::default(),
            poll: JoinSet::new(),
            polled_at: Instant::now(),
            polls: 0,
            has_warned_of_limits: false,
        }
    }

    /// Checks that the topic exists, and returns its limits. A record for a missing topic would
    /// fail only after later records had been sent.
    pub async fn ready(&mut self, topic: &str) -> Result<(Limits, TopicLabel), Failure> {
        if let Some(known) = self.known.get(topic) {
            return Ok((known.limits, known.label));
        }
        check_topic_name(topic)?;
        if topic == self.kafka.checkpoint_topic {
            return Err(BadEvent::new(
                BadKind::InvalidTopic,
                "the topic is the relay's checkpoint topic",
            )
            .into());
        }
        if self.missing.get(topic) == Some(&None) && !self.kafka.topics.create {
            return Err(missing(topic).into());
        }
        Box::pin(self.look_up(topic)).await
    }

    async fn look_up(&mut self, topic: &str) -> Result<(Limits, TopicLabel), Failure> {
        let count = match self.cluster.partitions(topic).await? {
            Some(_) if self.missing.contains_key(topic) => {
                self.cluster.await_leaders(topic).await?
            }
            Some(count) => count,
            None if self.kafka.topics.create => {
                self.cluster.create(&TopicPlan::for_events(topic, &self.kafka.topics)).await?
            }
            None => return Err(self.note_missing(topic)),
        };
        self.note_partitions(topic, count);
        if let Some(checked) = self.checked.as_mut().filter(|it| !it.contains(topic)) {
            // If its abort marker was lost, our next commit would publish its records.
            if self.cluster.has_open_transaction(topic, count).await? {
                self.to_check = Some(topic.to_owned());
                let fault =
                    Fault::wait(Side::Kafka, format!("a transaction is open on topic {topic}"));
                return Err(fault.into());
            }
            checked.insert(topic.to_owned());
        }
        let limits = self.cluster.limits(topic).await?;
        if !limits.are_known && !std::mem::replace(&mut self.has_warned_of_limits, true) {
            tracing::warn!(
                "cannot read the settings of topic {topic}, so late events get the present time, and \
                 only the broker finds those that are too large. Fix: grant this user DescribeConfigs"
            );
        }
        if self.known.len() >= MAX_TOPICS {
            self.known.clear();
        }
        let label = self.status.topic_label(topic);
        let known = KnownTopic { limits, label, partitions: count, read_at: Instant::now() };
        self.known.insert(topic.to_owned(), known);
        Ok((limits, label))
    }

    /// Whether the record could overtake one in flight. If not, it counts as sent. Call `ready` for
    /// its topic first.
    pub fn could_overtake(&mut self, record: &ProducerRecord<'_>, now_ms: i64) -> bool {
        let Some((key, known)) = record.key.zip(self.known.get(record.topic)) else { return false };
        let partition = record.partition.unwrap_or_else(|| partition_of(key, known.partitions));
        !self.first_records.admit(record.topic, known.partitions, partition as usize, now_ms)
    }

    /// Checks that the partition exists, which the producer would report too late. Call `ready` for
    /// the topic first.
    pub fn check_partition(&self, topic: &str, partition: i32) -> Result<(), BadEvent> {
        match self.known.get(topic).map(|known| known.partitions) {
            Some(count) if partition as usize >= count => Err(BadEvent::new(
                BadKind::RecordRefused,
                format!(
                    "the event is for partition {partition}, and {topic} has {count}, numbered from 0"
                ),
            )),
            _ => Ok(()),
        }
    }

    pub fn note_drained(&mut self) {
        self.first_records.drained();
    }

    /// Records that the topic is missing. Its events count as bad only after a grace period, since
    /// a broker that has just restarted does not know all topics yet.
    fn note_missing(&mut self, topic: &str) -> Failure {
        if self.missing.len() >= MAX_TOPICS && !self.missing.contains_key(topic) {
            self.missing.clear();
        }
        let grace = self.kafka.topics.missing_after;
        let since = self.missing.entry(topic.to_owned()).or_insert(Some(Instant::now()));
        since.take_if(|since| since.elapsed() >= grace);
        if since.is_none() {
            return missing(topic).into();
        }
        Fault::wait(Side::Kafka, format!("topic {topic} does not exist"))
            .why(format!("Its events count as bad after {}.", humantime::format_duration(grace)))
            .fix("create it, or set kafka.topics.create = true")
            .into()
    }

    /// Drops the topic's cached metadata unless it was just read. Returns whether it was dropped.
    pub fn invalidate_if_stale(&mut self, topic: &str) -> bool {
        self.forget_if_older(topic, MAX_LIMITS_AGE)
    }

    /// Drops the topic's cached metadata if it is old, since its retention may have been shortened.
    pub fn prepare_for_late_event(&mut self, topic: &str) {
        self.forget_if_older(topic, MAX_TIME_LIMITS_AGE);
    }

    fn forget_if_older(&mut self, topic: &str, age: Duration) -> bool {
        let is_stale = self.known.get(topic).is_some_and(|known| known.read_at.elapsed() > age);
        is_stale && self.known.remove(topic).is_some()
    }

    /// Refreshes the topic's metadata for a replay, since the topic may just have been fixed.
    pub async fn refresh_metadata(&mut self, topic: &str) {
        self.known.remove(topic);
        if self.missing.contains_key(topic) {
            // Any error occurs again when the topic is used.
            let _ = self.look_up(topic).await;
        }
    }

    fn note_partitions(&mut self, topic: &str, count: usize) {
        let before = self.partition_counts.get(topic).copied();
        if before == Some(count) || before.is_none() && self.partition_counts.len() >= MAX_TOPICS {
            return;
        }
        if let Some(before) = before {
            self.partition_changes += 1;
            tracing::error!(
                "the partition count of topic {topic} changed from {before} to {count}. Keys now go to \
                 other partitions, so consumers can see a key's new events before its older ones"
            );
        }
        self.partition_counts.insert(topic.to_owned(), count);
        self.counts_are_stored = false;
    }

    /// The partition counts, if they have changed since they were last taken.
    pub fn unstored_counts(&mut self) -> Option<&BTreeMap<String, usize>> {
        (!std::mem::replace(&mut self.counts_are_stored, true)).then_some(&self.partition_counts)
    }

    /// Starts a background poll if one is due, and returns the result of one that has finished.
    pub fn update(&mut self) -> Option<TopicUpdate> {
        if self.poll.is_empty() && self.polled_at.elapsed() >= POLL_INTERVAL {
            self.start_poll();
        }
        let poll = self.poll.join_next().now_or_never()??.ok()?;
        self.polled_at = Instant::now();
        let mut update =
            TopicUpdate { unreachable: poll.as_ref().err().cloned(), ..TopicUpdate::default() };
        for (topic, count) in poll.unwrap_or_default() {
            let Some(count) = count else {
                self.known.remove(&topic);
                continue;
            };
            self.note_partitions(&topic, count);
            if let Some(known) = self.known.get_mut(&topic) {
                known.partitions = count;
            }
            if self.missing.remove(&topic).is_some() {
                update.appeared.push(topic);
            }
        }
        Some(update)
    }

    fn start_poll(&mut self) {
        self.polls += 1;
        let is_full = self.polls.is_multiple_of(POLLS_PER_FULL_POLL);
        let known = self.known.keys().filter(|topic| is_full && !self.missing.contains_key(*topic));
        let topics: Vec<_> = (self.missing.keys().map(|topic| (topic.clone(), true)))
            .chain(known.map(|topic| (topic.clone(), false)))
            .collect();
        let (cluster, probe) = (self.cluster.clone(), self.kafka.checkpoint_topic.clone());
        self.poll.spawn(async move {
            cluster.partitions(&probe).await?;
            let mut found = Vec::new();
            for (topic, was_missing) in topics {
                let count = match cluster.partitions(&topic).await {
                    Ok(Some(_)) if was_missing => cluster.await_leaders(&topic).await.map(Some),
                    other => other,
                };
                found.extend(count.map(|count| (topic, count)));
            }
            Ok(found)
        });
    }
}

fn missing(topic: &str) -> BadEvent {
    BadEvent::new(BadKind::MissingTopic, format!("topic {topic} does not exist"))
}
