//! The leader's cache of metadata for the topics that it writes to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::config::{Config, Policy};
use crate::item::{ItemId, TopicQuery};
use crate::model::{BadEvent, BadKind, Failure, Fault, Limits, MAX_TOPICS, Side, check_topic_name};
use crate::telemetry::{Status, TopicLabel};

/// Every poll checks missing topics. Every fifth also checks known ones.
const POLLS_PER_FULL_POLL: u32 = 5;
/// With this many new topics in a [`BURST`], the stream no longer waits for each one's lookup or
/// creation. It is also the most that one poll reports as new, since each needs a replay.
pub const MANY_TOPICS: usize = 50;
const BURST: Duration = Duration::from_secs(60);
const MAX_LISTING_AGE: Duration = Duration::from_secs(2);
/// How long the stream waits for a topic that it has used before, unless that is configured.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// Topics that are found missing in such short succession share one grace period.
const SHARED_GRACE_GAP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Topic {
    pub limits: Limits,
    pub label: TopicLabel,
    pub partitions: usize,
    pub read_at: Instant,
    /// Whether `kafka.check_takeover` has yet to compare its last record.
    pub is_unchecked: bool,
}

#[derive(Default)]
struct MissingTopic {
    /// When it was first found missing. `None` once the grace period has passed.
    since: Option<Instant>,
    read_at: Option<Instant>,
}

/// Each list holds up to [`MAX_TOPICS`]. A topic beyond that costs a lookup, and is not polled.
pub struct Topics<'a> {
    config: &'a Config,
    status: &'a Status,
    known: HashMap<String, Topic, foldhash::fast::RandomState>,
    missing: HashMap<String, MissingTopic>,
    /// When the last grace period ended, or was last shared.
    grace_ended: Option<Instant>,
    /// When the current burst began, and how many new topics it has had.
    burst: Option<(Instant, usize)>,
    /// The topics that existed at that time.
    listing: Option<(Instant, BTreeMap<String, usize>)>,
    partition_counts: BTreeMap<String, usize>,
    counts_are_stored: bool,
    has_count_changed: bool,
    /// Topics known to have no open transaction of an earlier leader. `None` if none can exist.
    checked: Option<BTreeSet<String>>,
    polls: u32,
    has_warned_of_limits: bool,
}

impl<'a> Topics<'a> {
    /// `awaited` are topics that dead letters wait for.
    pub fn new(
        config: &'a Config,
        status: &'a Status,
        partition_counts: BTreeMap<String, usize>,
        checked: Option<BTreeSet<String>>,
        awaited: Vec<String>,
    ) -> Self {
        Topics {
            config,
            grace_ended: None,
            burst: None,
            listing: None,
            status,
            known: HashMap::default(),
            missing: awaited.into_iter().map(|topic| (topic, MissingTopic::default())).collect(),
            partition_counts,
            counts_are_stored: true,
            has_count_changed: false,
            checked,
            polls: 0,
            has_warned_of_limits: false,
        }
    }

    /// The topic's metadata, or `None` unless it was read within `max_age`. A record for a missing
    /// topic would fail only after later records had been sent.
    pub fn get(
        &mut self,
        topic: &str,
        (item, max_age): (ItemId, Option<Duration>),
        now: Instant,
    ) -> Result<Option<Topic>, Failure> {
        let is_fresh = |read_at: Option<Instant>| {
            max_age.is_none_or(|age| read_at.is_some_and(|read_at| now - read_at <= age))
        };
        if let Some(known) = self.known.get(topic) {
            return Ok(is_fresh(Some(known.read_at)).then_some(*known));
        }
        check_topic_name(topic)?;
        if topic == self.config.kafka.checkpoint_topic {
            let reason = "the topic is the relay's checkpoint topic";
            return Err(BadEvent::new(BadKind::InvalidTopic, reason).into());
        }
        if self.config.kafka.topics.create && !self.may_hold_back(item) {
            return Ok(None);
        }
        let is_unlisted = |(at, topics): &(Instant, BTreeMap<_, _>)| {
            now - *at <= MAX_LISTING_AGE && !topics.contains_key(topic)
        };
        match self.missing.get(topic) {
            // Only a poll ends this, so that no event overtakes the topic's dead letters.
            Some(MissingTopic { since: None, read_at })
                if !item.is_letter() || is_fresh(*read_at) =>
            {
                Err(missing(topic).into())
            }
            None if !item.is_letter() && self.listing.as_ref().is_some_and(is_unlisted) => {
                Err(self.note_missing(topic, now))
            }
            _ => Ok(None),
        }
    }

    /// Whether the item may become a dead letter while a poll creates its topic.
    fn may_hold_back(&self, item: ItemId) -> bool {
        matches!(item, ItemId::Change(_)) && self.config.bad_events.policy != Policy::Stop
    }

    pub fn query(&mut self, topic: &str, item: ItemId, now: Instant) -> TopicQuery {
        self.burst.take_if(|(since, _)| now - *since > BURST);
        let is_new =
            !self.partition_counts.contains_key(topic) && !self.missing.contains_key(topic);
        let (_, new_topics) = self.burst.get_or_insert((now, 0));
        *new_topics += usize::from(is_new);
        let lists = is_new && *new_topics > MANY_TOPICS;
        TopicQuery {
            topic: topic.to_owned(),
            was_missing: self.missing.contains_key(topic),
            checks_transactions: self.checked.as_ref().is_some_and(|it| !it.contains(topic)),
            creates: self.config.kafka.topics.create && !(lists && self.may_hold_back(item)),
            lists,
        }
    }

    pub fn note_listing(&mut self, topics: BTreeMap<String, usize>, now: Instant) {
        self.listing = Some((now, topics));
    }

    pub fn was_used(&self, topic: &str) -> bool {
        self.partition_counts.contains_key(topic)
    }

    /// How long the stream waits for a missing topic. A broker that has just restarted does not
    /// know all topics yet.
    fn grace(&self, topic: &str) -> Duration {
        let Config { kafka, bad_events, .. } = self.config;
        let waits = self.was_used(topic) || bad_events.policy == Policy::Stop;
        match kafka.topics.missing_after {
            _ if kafka.topics.create => Duration::ZERO,
            None if waits => DEFAULT_GRACE,
            configured => configured.unwrap_or_default(),
        }
    }

    pub fn note_found(&mut self, topic: String, partitions: usize, limits: Limits, now: Instant) {
        self.note_partitions(&topic, partitions);
        let is_unchecked =
            self.is_unchecked(&topic) && self.known.get(&topic).is_none_or(|it| it.is_unchecked);
        if let Some(checked) = &mut self.checked {
            checked.insert(topic.clone());
        }
        if !limits.are_known && !std::mem::replace(&mut self.has_warned_of_limits, true) {
            tracing::warn!(
                "cannot read the settings of topic {topic}, so late events get the present time, and \
                 only the broker finds those that are too large. Fix: grant this user DescribeConfigs"
            );
        }
        if self.known.len() >= MAX_TOPICS && !self.known.contains_key(&topic) {
            self.known.clear();
        }
        let label = self.status.topic_label(&topic);
        self.known.insert(topic, Topic { limits, label, partitions, read_at: now, is_unchecked });
    }

    /// Records that the topic is missing. Its events count as bad once its grace period is over.
    pub fn note_missing(&mut self, topic: &str, now: Instant) -> Failure {
        self.known.remove(topic);
        if self.missing.len() >= MAX_TOPICS && !self.missing.contains_key(topic) {
            self.missing.clear();
        }
        let (grace, new) = (self.grace(topic), MissingTopic { since: Some(now), read_at: None });
        let entry = self.missing.entry(topic.to_owned()).or_insert(new);
        entry.read_at = Some(now);
        let is_shared = self.grace_ended.is_some_and(|ended| now - ended < SHARED_GRACE_GAP);
        if entry.since.take_if(|since| now - *since >= grace || is_shared).is_some()
            && !grace.is_zero()
        {
            self.grace_ended = Some(now);
        }
        if entry.since.is_none() {
            return missing(topic).into();
        }
        Fault::wait(Side::Kafka, format!("topic {topic} does not exist"))
            .why(format!("Its events count as bad after {}.", humantime::format_duration(grace)))
            .fix("create it, or set kafka.topics.create = true")
            .into()
    }

    fn is_unchecked(&self, topic: &str) -> bool {
        self.config.kafka.checks_takeover && !self.was_used(topic)
    }

    /// Call once the topic has passed `kafka.check_takeover`. Only then does it count as used.
    pub fn note_checked(&mut self, topic: &str) {
        if let Some(known) = self.known.get_mut(topic) {
            known.is_unchecked = false;
            let count = known.partitions;
            self.store_count(topic, count);
        }
    }

    fn note_partitions(&mut self, topic: &str, count: usize) {
        if !self.is_unchecked(topic) {
            self.store_count(topic, count);
        }
    }

    fn store_count(&mut self, topic: &str, count: usize) {
        let before = self.partition_counts.get(topic).copied();
        if before == Some(count) || before.is_none() && self.partition_counts.len() >= MAX_TOPICS {
            return;
        }
        if let Some(before) = before {
            self.status.count_partition_change();
            self.has_count_changed = true;
            tracing::error!(
                "the partition count of topic {topic} changed from {before} to {count}. Keys now go to \
                 other partitions, so consumers can see a key's new events before its older ones"
            );
        }
        self.partition_counts.insert(topic.to_owned(), count);
        self.counts_are_stored = false;
    }

    /// The partition counts, if they have changed since they were last taken or `are_due` anyway.
    pub fn unstored_counts(&mut self, are_due: bool) -> Option<&BTreeMap<String, usize>> {
        (!std::mem::replace(&mut self.counts_are_stored, true) || are_due)
            .then_some(&self.partition_counts)
    }

    pub fn partitions_in_use(&self) -> usize {
        self.known.values().map(|topic| topic.partitions).sum()
    }

    /// Whether a known topic's partition count has changed since the last call.
    pub fn take_count_change(&mut self) -> bool {
        std::mem::take(&mut self.has_count_changed)
    }

    /// The topics for the next background poll, each with whether it is missing.
    pub fn next_poll(&mut self) -> Vec<(String, bool)> {
        self.polls += 1;
        self.listing = None;
        let is_full = self.polls.is_multiple_of(POLLS_PER_FULL_POLL);
        let known = self.known.keys().filter(|topic| is_full && !self.missing.contains_key(*topic));
        let mut topics: Vec<_> = (self.missing.keys().map(|topic| (topic.clone(), true)))
            .chain(known.map(|topic| (topic.clone(), false)))
            .collect();
        topics.sort_unstable();
        topics
    }

    /// Applies the partition counts that a poll found, and returns the topics that have appeared.
    /// Each still counts as missing until `release` is called.
    pub fn note_poll(&mut self, found: Vec<(String, Option<usize>)>) -> Vec<String> {
        let mut appeared = Vec::new();
        for (topic, count) in found {
            let Some(count) = count else {
                self.known.remove(&topic);
                continue;
            };
            if count > 0 {
                self.note_partitions(&topic, count);
            }
            if let Some(known) = self.known.get_mut(&topic) {
                known.partitions = count;
            }
            if self.missing.contains_key(&topic) {
                appeared.push(topic);
            }
        }
        appeared
    }

    /// Call once the dead letters of a topic that has appeared are ahead of its next event.
    pub fn release(&mut self, topic: &str) {
        self.missing.remove(topic);
        self.listing = None;
    }
}

fn missing(topic: &str) -> BadEvent {
    BadEvent::new(BadKind::MissingTopic, format!("topic {topic} does not exist"))
}
