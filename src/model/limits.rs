//! A topic's limits on records. Checking them before sending keeps one bad record from failing its
//! whole batch.

use super::{BadEvent, BadKind, ProducerRecord, topic_name_problem};

/// The limit on any record. By default, brokers close the connection on a larger request.
pub const MAX_RECORD_BYTES: usize = 100_000_000;
/// The limit on each list of topics that a leader keeps.
pub const MAX_TOPICS: usize = 2000;
/// A batch size that a topic with unknown settings is taken to allow.
pub const SMALL_BATCH_BYTES: usize = 128 << 10;

/// Allows for clock skew: the broker decides on a timestamp that is this close to a limit.
const CLOCK_MARGIN_MS: i64 = 5 * 60 * 1000;

/// If a topic's settings are unknown, a timestamp is kept only if it is this close to now.
const UNKNOWN_TOLERANCE_MS: i64 = 60 * 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// False if reading the topic's configuration is denied. Other fields are then `None` or false.
    pub are_known: bool,
    pub max_bytes: Option<usize>,
    pub compacts: bool,
    pub deletes: bool,
    max_age_ms: Option<i64>,
    max_lead_ms: Option<i64>,
    /// How long after its timestamp a record is safe from retention and compaction.
    min_lifetime_ms: Option<i64>,
}

impl Limits {
    /// `text` returns one of the topic's settings.
    pub fn read<'a>(text: impl Fn(&str) -> Option<&'a str>) -> Limits {
        let Some(policy) = text("cleanup.policy") else { return Limits::default() };
        let (compacts, deletes) = (policy.contains("compact"), policy.contains("delete"));
        let uses_our_times = text("message.timestamp.type") != Some("LogAppendTime");
        let time = |name| text(name).filter(|_| uses_our_times)?.parse::<i64>().ok();
        // Kafka 3 also has one setting for both directions.
        let limit =
            |name| time(name).into_iter().chain(time("message.timestamp.difference.max.ms")).min();
        let retention = time("retention.ms").filter(|ms| deletes && *ms >= 0);
        let compaction_lag = time("min.compaction.lag.ms").filter(|ms| compacts && *ms > 0);
        Limits {
            are_known: true,
            max_bytes: text("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
            compacts,
            deletes,
            max_age_ms: limit("message.timestamp.before.max.ms"),
            max_lead_ms: limit("message.timestamp.after.max.ms"),
            min_lifetime_ms: retention.into_iter().chain(compaction_lag).min(),
        }
    }

    /// Returns `time_ms`, or `now_ms` if its distance from now is over half of a topic limit. A
    /// broker can reject a record for its timestamp, and counts retention from it.
    pub fn safe_time(&self, time_ms: i64, now_ms: i64) -> i64 {
        let age_ms = now_ms.saturating_sub(time_ms);
        let fits = |limit: Option<i64>, ms: i64| limit.is_none_or(|limit| ms <= limit / 2);
        let is_safe = if self.are_known {
            fits(self.min_lifetime_ms, age_ms)
                && fits(self.max_age_ms, age_ms)
                && fits(self.max_lead_ms, -age_ms)
        } else {
            age_ms.abs() <= UNKNOWN_TOLERANCE_MS
        };
        if is_safe { time_ms } else { now_ms }
    }

    /// Checks a record against the limits. `bytes` is its uncompressed size, as in Java's client.
    pub fn check_record(
        &self,
        record: &ProducerRecord<'_>,
        bytes: usize,
        now_ms: i64,
    ) -> Result<(), BadEvent> {
        let topic = record.topic;
        let max_bytes = self.max_bytes.unwrap_or(usize::MAX).min(MAX_RECORD_BYTES);
        let lead_ms = record.timestamp_ms.map_or(0, |time| time.saturating_sub(now_ms));
        let is_past = |limit: Option<i64>, distance_ms: i64| {
            limit.is_some_and(|limit| distance_ms > limit.saturating_add(CLOCK_MARGIN_MS))
        };
        let reason = if bytes > max_bytes {
            format!(
                "the record is larger ({bytes} bytes) than the {max_bytes} that {topic} takes; \
                 raise its max.message.bytes, or set up [large_payloads]"
            )
        } else if self.compacts && record.key.is_none() {
            format!("the record has no key, and {topic} is compacted")
        } else if is_past(self.max_lead_ms, lead_ms) {
            format!("the timestamp is further ahead than message.timestamp.after.max.ms of {topic}")
        } else if is_past(self.max_age_ms, -lead_ms) {
            format!("the timestamp is older than message.timestamp.before.max.ms of {topic}")
        } else {
            return Ok(());
        };
        Err(BadEvent::new(BadKind::RecordRefused, reason))
    }
}

pub fn check_topic_name(name: &str) -> Result<(), BadEvent> {
    let problem = match topic_name_problem(name) {
        Some(flaw) => flaw,
        None if name.starts_with("__") => "starts with \"__\", as Kafka's own topics do",
        None => return Ok(()),
    };
    Err(BadEvent::new(BadKind::InvalidTopic, format!("the topic's name {problem}")))
}
