//! The result of tracing one event.

use std::collections::BTreeSet;

use serde::Serialize;

use super::search::Hit;
use crate::dead_letters::Summary;
use crate::inspect::{
    EventStatus, KafkaView, Part, Unseen, consumer_groups, time_text, value_or_unseen,
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Trace {
    /// `None` when nothing was found for a correlation id.
    pub id: Option<String>,
    pub state: EventStatus,
    /// The state in a sentence.
    pub detail: String,
    pub outbox: Option<String>,
    /// `None` if the table could not be checked.
    pub in_table: Option<bool>,
    pub created_at: Option<String>,
    pub topic: Option<String>,
    pub key: Option<String>,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<String>,
    /// Whether the record that was found is a resent copy.
    pub resent: bool,
    pub dead_letter: Option<Summary>,
    pub consumer_groups: Vec<GroupProgress>,
    pub records_read: u64,
    /// For a correlation id, whether events that have no row may be missing from the answer.
    pub may_lack_events: bool,
    pub unseen: Vec<Unseen>,
    /// Whether the search for a table's row stopped at the record limit.
    #[serde(skip)]
    pub(super) is_cut_short: bool,
}

/// A consumer group's committed offset. Being past the event does not prove that it was processed.
#[derive(Clone, Debug, Serialize)]
pub struct GroupProgress {
    pub group: String,
    pub committed: Option<i64>,
    pub passed: bool,
}

impl Trace {
    pub(super) fn of(id: Option<String>) -> Trace {
        Trace { id, ..Trace::default() }
    }

    /// The sentence for an event that is a dead letter, or was one.
    pub(super) fn letter_detail(&self, state: EventStatus) -> Option<String> {
        let Summary { reason, held_by, .. } = self.dead_letter.as_ref()?;
        Some(match (state, held_by) {
            (EventStatus::DeadLetter, _) => format!("It is a dead letter: {reason}."),
            (EventStatus::Held, Some(id)) => {
                format!("It waits behind dead letter {id}, which has the same topic and key.")
            }
            (EventStatus::Held, None) => {
                "The dead letter that held it is closed, and the relay is to replay it.".into()
            }
            (EventStatus::Discarded, _) => {
                format!("It was a dead letter, and was discarded: {reason}.")
            }
            _ => return None,
        })
    }

    pub(super) fn letter_status(&self) -> Option<EventStatus> {
        self.dead_letter
            .as_ref()
            .and_then(|letter| EventStatus::of_letter(&letter.state, &letter.kind))
    }

    pub(super) fn published_at(self, hit: Hit) -> Trace {
        let Hit { id, topic, partition, offset, timestamp_ms, key, event_type, is_resent } = hit;
        Trace {
            id: self.id.or(id),
            state: EventStatus::Published,
            detail: format!("It is in topic {topic}, partition {partition}, at offset {offset}."),
            topic: Some(topic),
            key: key.or(self.key),
            event_type: event_type.or(self.event_type),
            partition: Some(partition),
            offset: Some(offset),
            timestamp: timestamp_ms.and_then(time_text),
            resent: is_resent,
            ..self
        }
    }
}

/// Adds how far each consumer group has got to the traces of published events.
pub(super) async fn add_groups(
    kafka: &KafkaView<'_>,
    traces: &mut [Trace],
    unseen: &mut Vec<Unseen>,
) {
    let published = traces.iter().filter(|trace| trace.offset.is_some());
    let topics: BTreeSet<_> = published.filter_map(|trace| trace.topic.as_deref()).collect();
    let topics = kafka.only(|topic| topics.contains(topic));
    let lags = consumer_groups::lags(&kafka.observer, &topics).await;
    for lag in value_or_unseen(Part::ConsumerGroups, lags, unseen).unwrap_or_default() {
        for trace in traces.iter_mut().filter(|it| it.topic.as_ref() == Some(&lag.topic)) {
            let own = lag.partitions.iter().find(|it| Some(it.partition) == trace.partition);
            trace.consumer_groups.extend(own.map(|own| GroupProgress {
                group: lag.group.clone(),
                committed: own.committed,
                passed: own.committed > trace.offset,
            }));
        }
    }
}
