//! The reasons why a topic may lack an event that was published.

use std::collections::BTreeMap;

use super::EventStatus;
use super::outbox_row::Row;
use crate::config::KeyFormat;
use crate::kafka::{Observer, OffsetRange, Settings};
use crate::model::{Fault, Side};

/// How long before a row's time a search starts: on the first try, and on the second. The row's
/// time and its record's come from different clocks, and perhaps different time zones.
pub(super) const CLOCK_MARGINS_MS: [i64; 2] = [60_000, 26 * 3_600_000];

/// A topic's retention and compaction. The default stands for a topic that does not exist.
#[derive(Default)]
pub(super) struct TopicRetention {
    pub compacts: bool,
    /// Whether the topic's settings could not be read.
    pub is_unknown: bool,
    retention_ms: Option<i64>,
    has_size_limit: bool,
    delete_retention_ms: Option<i64>,
    partitions: usize,
    /// For each partition whose first records were deleted, the time of the oldest one left.
    oldest_record_ms: BTreeMap<i32, i64>,
}

pub(super) fn unknown_settings(topic: &str) -> Fault {
    Fault::failed(format!("this user may not read the settings of topic {topic}"))
        .about(Side::Kafka)
        .why("A record that it lacks may be missing, expired or compacted.")
        .fix("grant this user DescribeConfigs on the topic")
}

/// The times of the latest record and the latest tombstone row with a given key.
#[derive(Clone, Copy, Default)]
pub(super) struct KeyHistory {
    pub last_record_ms: Option<i64>,
    pub last_tombstone_row_ms: Option<i64>,
}

impl TopicRetention {
    pub fn new(settings: &Settings) -> TopicRetention {
        let deletes = settings.has("cleanup.policy", "delete");
        TopicRetention {
            is_unknown: settings.0.is_empty(),
            compacts: settings.has("cleanup.policy", "compact"),
            retention_ms: settings.number("retention.ms").filter(|ms| deletes && *ms >= 0),
            has_size_limit: deletes && settings.number("retention.bytes") >= Some(0),
            delete_retention_ms: settings.number("delete.retention.ms"),
            ..TopicRetention::default()
        }
    }

    /// Reads the time of the oldest record in each trimmed partition. Call after the search, so
    /// that records deleted during it count as expired.
    pub async fn read_oldest_timestamps(
        &mut self,
        observer: &Observer,
        topic: &str,
        offset_ranges: &[OffsetRange],
    ) -> Result<(), Fault> {
        self.partitions = offset_ranges.len();
        for range in offset_ranges.iter().filter(|range| range.start > 0) {
            let first =
                observer.scan(topic, std::slice::from_ref(range), i64::MAX, |first, record| {
                    *first = record.timestamp_ms().unwrap_or(i64::MAX);
                    false
                });
            self.oldest_record_ms.insert(range.partition, first.await?);
        }
        Ok(())
    }

    /// Returns the status of a row that the relay has passed, and whose record is not in the topic.
    pub fn explain_absence(
        &self,
        row: &Row,
        format: KeyFormat,
        history: KeyHistory,
        now_ms: i64,
    ) -> EventStatus {
        // The event may have been compacted, and resending it would replace its key's newer value.
        if self.is_unknown {
            return EventStatus::Unknown;
        }
        let is_older = |time_ms: Option<i64>, age_ms: Option<i64>| {
            time_ms.zip(age_ms).is_some_and(|(time, age)| now_ms.saturating_sub(time) > age)
        };
        if self.compacts && row.sent_key().is_some() {
            let is_later = |time_ms: Option<i64>| time_ms.is_some() && time_ms >= row.time_ms;
            let tombstone_ms = history.last_tombstone_row_ms;
            // Compaction removes the records before a tombstone, and later the tombstone itself.
            let is_erased =
                is_later(tombstone_ms) && is_older(tombstone_ms, self.delete_retention_ms);
            if is_later(history.last_record_ms) || is_erased {
                return EventStatus::Compacted;
            }
        }
        let partition = row.placement(format).among(self.partitions);
        let trimmed =
            self.oldest_record_ms.iter().filter(|(id, _)| partition.is_none_or(|it| it == **id));
        match (trimmed.map(|(_, since)| *since).max(), row.time_ms) {
            _ if is_older(row.time_ms, self.retention_ms) => EventStatus::Expired,
            // A gap's rows are older than the first record after the gap, and all earlier records
            // have often expired, so they look expired too. This row is within the retention time.
            (Some(_), Some(_)) if row.may_be_in_gap && !self.has_size_limit => EventStatus::Missing,
            (Some(since), Some(time)) if time <= since => EventStatus::Expired,
            (Some(_), None) => EventStatus::Unknown,
            _ => EventStatus::Missing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::partition_of;

    fn status(
        retention: &TopicRetention,
        time_ms: Option<i64>,
        history: [Option<i64>; 2],
    ) -> EventStatus {
        let row = Row {
            id: "1".into(),
            topic: None,
            key: Some("k".into()),
            event_type: None,
            created_ms: time_ms,
            time_ms,
            is_tombstone: false,
            may_be_in_gap: false,
            explanation: None,
            id_and_key: None,
            partition: None,
        };
        let history = KeyHistory { last_record_ms: history[0], last_tombstone_row_ms: history[1] };
        retention.explain_absence(&row, KeyFormat::Text, history, 1000)
    }

    #[test]
    fn only_a_later_record_or_an_old_later_tombstone_explains_compaction() {
        let retention = TopicRetention {
            compacts: true,
            delete_retention_ms: Some(100),
            ..TopicRetention::default()
        };
        for (history, expected) in [
            ([Some(500), None], EventStatus::Compacted),
            ([Some(499), None], EventStatus::Missing),
            ([None, Some(600)], EventStatus::Compacted),
            ([None, Some(950)], EventStatus::Missing),
            ([None, Some(400)], EventStatus::Missing),
        ] {
            assert_eq!(status(&retention, Some(500), history), expected, "{history:?}");
        }
    }

    #[test]
    fn only_the_keys_own_partition_explains_expiry() {
        let own = partition_of(b"k", 2);
        let trimmed = |partition| TopicRetention {
            partitions: 2,
            oldest_record_ms: [(partition, 500)].into(),
            ..TopicRetention::default()
        };
        assert_eq!(status(&trimmed(own), Some(500), [None; 2]), EventStatus::Expired);
        assert_eq!(status(&trimmed(own), Some(501), [None; 2]), EventStatus::Missing);
        assert_eq!(status(&trimmed(own), None, [None; 2]), EventStatus::Unknown);
        assert_eq!(status(&trimmed(1 - own), Some(400), [None; 2]), EventStatus::Missing);
    }
}
