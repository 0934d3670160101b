//! What a topic will not take. Knowing it beforehand spares the neighbours in a refused batch.

use rdkafka::admin::ConfigResource;

use super::Outgoing;
use super::settings::LARGEST_RECORD_BYTES;
use crate::model::{BadEvent, BadKind, topic_name_flaw};

/// Our clock is not the broker's, so a timestamp this close to a limit is left for it to judge.
const CLOCK_MARGIN_MS: i64 = 5 * 60 * 1000;

/// Each is `None` or false if we may not read the topic's configuration.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub max_bytes: Option<usize>,
    pub compacts: bool,
    pub deletes: bool,
    max_age_ms: Option<i64>,
    max_lead_ms: Option<i64>,
}

impl Limits {
    pub(super) fn read(config: &ConfigResource) -> Limits {
        let text = |name| config.get(name).and_then(|entry| entry.value.as_deref());
        let policy = text("cleanup.policy").unwrap_or_default();
        let uses_our_times = text("message.timestamp.type") == Some("CreateTime");
        let time_limit = |name| text(name).filter(|_| uses_our_times)?.parse().ok();
        Limits {
            max_bytes: text("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
            compacts: policy.contains("compact"),
            deletes: policy.contains("delete"),
            max_age_ms: time_limit("message.timestamp.before.max.ms"),
            max_lead_ms: time_limit("message.timestamp.after.max.ms"),
        }
    }

    /// `bytes` is the record's size. As in Java's client, it counts before compression.
    pub fn admit(&self, record: &Outgoing<'_>, bytes: usize, now_ms: i64) -> Result<(), BadEvent> {
        let topic = record.topic;
        let max_bytes = self.max_bytes.unwrap_or(usize::MAX).min(LARGEST_RECORD_BYTES);
        let lead_ms = record.timestamp_ms.map_or(0, |time| time.saturating_sub(now_ms));
        let is_past = |limit: Option<i64>, distance_ms: i64| {
            limit.is_some_and(|limit| distance_ms > limit.saturating_add(CLOCK_MARGIN_MS))
        };
        let reason = if bytes > max_bytes {
            format!(
                "the record has {bytes} bytes and {topic} takes {max_bytes}; \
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
    let problem = match topic_name_flaw(name) {
        Some(flaw) => flaw,
        None if name.starts_with("__") => "starts with \"__\", as Kafka's own topics do",
        None => return Ok(()),
    };
    Err(BadEvent::new(BadKind::InvalidTopic, format!("the topic's name {problem}")))
}
