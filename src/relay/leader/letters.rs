//! Stores a bad event as a dead letter, and sends its notice.

use std::time::{Duration, Instant};

use super::publishing::{Content, Item, PublishError, shown_id};
use super::{Leader, LeaderExit};
use crate::config::Policy;
use crate::dead_letters::{NewLetter, OrderingKey};
use crate::kafka::ProducerRecord;
use crate::model::{BadEvent, BadKind, Event, Failure, Fault, Side};
use crate::plan::StoredChange;
use crate::relay::rejected_records::ItemId;
use crate::telemetry::State;

/// Fields are cut to this length, so that a notice fits its topic whatever the event contained.
const MAX_NOTICE_FIELD_BYTES: usize = 1024;
const LINES_PER_INTERVAL: u32 = 10;
const LOG_INTERVAL: Duration = Duration::from_secs(60);
const PAUSED_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Limits how many dead letters are logged.
#[derive(Default)]
pub struct LetterLog {
    since: Option<Instant>,
    lines: u32,
}

impl LetterLog {
    fn note(&mut self, event: &Event<'_>, bad: &BadEvent) {
        if self.since.is_none_or(|since| since.elapsed() > LOG_INTERVAL) {
            *self = LetterLog { since: Some(Instant::now()), lines: 0 };
        }
        self.lines = self.lines.saturating_add(1);
        if self.lines <= LINES_PER_INTERVAL {
            tracing::warn!(
                "event {} is a dead letter ({}): {}",
                shown_id(&event.id),
                bad.kind.name(),
                bad.reason
            );
        } else if self.lines == LINES_PER_INTERVAL + 1 {
            tracing::warn!(
                "more dead letters follow, and are not logged for a minute; `postrider dlq list` has all"
            );
        }
    }
}

impl Leader<'_> {
    pub(super) async fn dead_letter(
        &mut self,
        item: &Item<'_>,
        bad: &BadEvent,
    ) -> Result<(), PublishError> {
        let Item { ref event, content, commit_time_ms, .. } = *item;
        if let Some(store) = self.letters.as_mut().filter(|store| store.is_full()) {
            store.flush().await.map_err(LeaderExit::Fault)?;
        }
        // No wait separates the notice from the dead letter, so no checkpoint falls between them.
        self.send_notice(item, bad).await?;
        let config = &self.relay.config;
        let ordering_key = match &event.key {
            Some(key) if content.policy(config) != Policy::DeadLetter => {
                OrderingKey::of_key(&event.topic, key)
            }
            _ => OrderingKey::unique(),
        };
        let table = content.table(config);
        let letter = match content {
            Content::Row { layout, row } => {
                let columns = (layout.relation.columns.iter().zip(row).enumerate())
                    .filter(|(place, _)| Some(*place) != layout.payload_column())
                    .map(|(_, (column, value))| (column.name.as_str(), *value));
                NewLetter::new(event, bad, ordering_key, table, columns, commit_time_ms)
            }
            Content::Change { format, change } => {
                let is_kept = |column: &str| {
                    config.tables.as_ref().is_some_and(|tables| tables.keeps_column(table, column))
                };
                let columns = StoredChange::columns(format.table_schema(), change, is_kept);
                let columns = columns.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
                NewLetter::new(event, bad, ordering_key, table, columns, commit_time_ms)
            }
        };
        let store = self
            .letters
            .as_mut()
            .expect("only the stop policy runs without tables, and then no key is held");
        store.push(letter);
        self.holds.add(ordering_key);
        self.sender.meter.count_bad(bad.kind);
        self.sender.mark_dirty();
        if bad.kind != BadKind::Held {
            self.retained.letter_log.note(event, bad);
        }
        Ok(())
    }

    /// Resends the notice for an earlier leader's dead letter, in case it was never delivered.
    pub(super) async fn repeat_notice(&mut self, item: &Item<'_>) -> Result<(), PublishError> {
        if let (Some(store), Some(_)) = (&self.letters, &self.relay.config.bad_events.topic)
            && let Some(bad) =
                store.reason_at(item.event.position).await.map_err(LeaderExit::Fault)?
        {
            self.send_notice(item, &bad).await?;
        }
        Ok(())
    }

    async fn send_notice(&mut self, item: &Item<'_>, bad: &BadEvent) -> Result<(), PublishError> {
        let Item { event, content, .. } = item;
        let config = &self.relay.config;
        let Some(topic) = &config.bad_events.topic else { return Ok(()) };
        self.make_room().await?;
        self.prepare_topic(topic).await.map_err(|error| match error {
            PublishError::Failure(Failure::Bad(bad)) => Fault::wait(
                Side::Kafka,
                format!("cannot send a dead letter's notice: {}", bad.reason),
            )
            .fix("create the topic that bad_events.topic names, or remove that key")
            .into(),
            other => other,
        })?;
        self.confirm_leadership().await?;
        let (position, table) = (event.position.to_string(), content.table(config).to_string());
        let headers = [
            ("id", Some(&*event.id)),
            ("postrider.kind", Some(bad.kind.name())),
            ("postrider.reason", Some(&bad.reason)),
            ("postrider.relay", Some(&config.name)),
            ("postrider.outbox", Some(&table)),
            ("postrider.topic", Some(&event.topic)),
            ("postrider.key", event.key.as_deref()),
            ("postrider.type", event.event_type.as_deref()),
            ("postrider.position", Some(&position)),
        ]
        .map(|(name, text)| {
            (name, text.map(|text| &text[..text.floor_char_boundary(MAX_NOTICE_FIELD_BYTES)]))
        });
        let notice = ProducerRecord {
            topic,
            partition: None,
            key: headers[0].1.map(str::as_bytes),
            // Not a tombstone, which a compacted topic would remove.
            value: Some(b"{}"),
            headers: &headers,
            timestamp_ms: None,
        };
        Ok(self
            .sender
            .send(&notice, notice.bytes(), ItemId::Internal, None)
            .map_err(LeaderExit::Fault)?)
    }

    pub(super) async fn pause_at_max_open(&mut self) -> Result<(), LeaderExit> {
        let max_open = self.relay.config.bad_events.max_open;
        while self.holds.open() >= max_open {
            let fault = Fault::wait(Side::Other, format!("the open dead letters have reached bad_events.max_open, {max_open}"))
                .why("All events wait, so that a bad deploy cannot copy the whole stream into the table.")
                .fix("fix the cause and run `postrider dlq replay --all`, or discard some");
            Box::pin(self.pause(State::Paused, fault, PAUSED_CHECK_INTERVAL)).await?;
        }
        self.clear_obstacle();
        Ok(())
    }
}
