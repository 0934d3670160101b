//! Publishes one event: sends it as a record, dead-letters it, or pauses until it can be sent.

use std::borrow::Cow;
use std::time::Duration;

use super::{Leader, LeaderExit};
use crate::codec::EncodeError;
use crate::config::{Config, Policy};
use crate::kafka::{Limits, ProducerRecord};
use crate::model::{
    BadEvent, BadKind, Delivery, Event, Failure, Fault, FaultKind, Operation, POSITION_HEADER,
    REFERENCE_HEADER, Row, RowChange, TableName,
};
use crate::plan::{Captured, Layout, Origin, TableFormat};
use crate::relay::backoff::Backoff;
use crate::relay::rejected_records::ItemId;
use crate::relay::topics::MAX_TOPICS;
use crate::relay::watch::await_lease;
use crate::telemetry::{State, TopicLabel, now_ms};

const MAX_PAUSE: Duration = Duration::from_secs(5);
/// An event this old may be near its topic's timestamp limits.
const LATE_MS: i64 = 5000;
/// Ids are cut to this length in messages, since the application can write any length.
const MAX_ID_SHOWN: usize = 200;

/// Why one attempt to publish an event failed.
pub(super) enum PublishError {
    /// The leader continues.
    Failure(Failure),
    LeaderExit(LeaderExit),
}

impl<T: Into<Failure>> From<T> for PublishError {
    fn from(failure: T) -> Self {
        PublishError::Failure(failure.into())
    }
}

impl From<LeaderExit> for PublishError {
    fn from(exit: LeaderExit) -> Self {
        PublishError::LeaderExit(exit)
    }
}

/// What an event was made from.
#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Row { layout: &'a Layout, row: &'a Row<'a> },
    Change { format: &'a TableFormat, change: &'a RowChange<'a> },
}

impl<'a> Content<'a> {
    pub fn table(self, config: &'a Config) -> &'a TableName {
        match self {
            Content::Row { layout, .. } => &config.outboxes[layout.outbox].table,
            Content::Change { format, .. } => &format.table_schema().table,
        }
    }

    /// The bad-event policy for this content. A table's change holds its key, so that an old row
    /// never overwrites a newer one. A truncate has no single key to hold, so it stops the relay.
    pub fn policy(self, config: &Config) -> Policy {
        match (self, config.bad_events.policy) {
            (Content::Change { change, .. }, _) if change.operation == Operation::Truncate => {
                Policy::Stop
            }
            (Content::Change { .. }, Policy::DeadLetter) => Policy::HoldKey,
            (_, policy) => policy,
        }
    }
}

pub(super) struct Item<'a> {
    pub event: Event<'a>,
    pub bad_event: Option<BadEvent>,
    pub content: Content<'a>,
    pub commit_time_ms: i64,
    pub item_id: ItemId,
}

enum SendOutcome {
    Sent,
    /// The record could overtake one in flight, or make a batch too large for its topic.
    NeedsDrain,
}

impl Leader<'_> {
    pub(super) async fn publish(
        &mut self,
        layout: &Layout,
        row: &Row<'_>,
        origin: Origin<'_>,
        item_id: ItemId,
    ) -> Result<(), LeaderExit> {
        let Captured { event, bad_event } = layout.capture(row, origin);
        let (content, commit_time_ms) = (Content::Row { layout, row }, origin.commit_time_ms);
        self.deliver(&Item { event, bad_event, content, commit_time_ms, item_id }).await
    }

    /// Returns once the event is queued or dead-lettered. Retries for as long as that takes.
    pub(super) async fn deliver(&mut self, item: &Item<'_>) -> Result<(), LeaderExit> {
        let mut backoff = Backoff::up_to(MAX_PAUSE);
        loop {
            let fault = match self.try_deliver(item).await {
                Ok(()) => break,
                Err(PublishError::LeaderExit(exit)) => return Err(exit),
                Err(PublishError::Failure(Failure::Fault(fault))) => fault,
                Err(PublishError::Failure(Failure::Bad(bad))) => stopped_by(item, &bad),
            };
            let state = if fault.kind == FaultKind::Wait { State::Waiting } else { State::Blocked };
            Box::pin(self.pause(state, fault, backoff.pause())).await?;
        }
        self.clear_obstacle();
        Ok(())
    }

    async fn try_deliver(&mut self, item: &Item<'_>) -> Result<(), PublishError> {
        let Item { ref event, ref bad_event, content, item_id, .. } = *item;
        if self.holds.has_letter_at(event.position) {
            return Box::pin(self.repeat_notice(item)).await;
        }
        let policy = content.policy(&self.relay.config);
        let is_held = policy != Policy::DeadLetter
            && event.key.as_ref().is_some_and(|key| self.holds.is_held(&event.topic, key));
        let bad = match bad_event {
            _ if is_held => BadEvent::new(
                BadKind::Held,
                "an earlier event with its topic and key is a dead letter",
            ),
            Some(bad_event) => bad_event.clone(),
            None => match self.send_event(content, event, item_id).await {
                Err(PublishError::Failure(Failure::Bad(bad))) => bad,
                outcome => return outcome,
            },
        };
        if policy == Policy::Stop && !is_held {
            return Err(bad.into());
        }
        Box::pin(self.dead_letter(item, &bad)).await?;
        self.retained.rejected_records.forget(item_id);
        Ok(())
    }

    pub(super) async fn send_event(
        &mut self,
        content: Content<'_>,
        event: &Event<'_>,
        item_id: ItemId,
    ) -> Result<(), PublishError> {
        let rows = match content {
            Content::Row { .. } => None,
            Content::Change { change, .. } => Some((change.before, change.after)),
        };
        let record_content = (&event.topic, &event.key, &event.payload, rows);
        let send_alone = self.retained.rejected_records.must_send_alone(item_id, record_content)?;
        if send_alone {
            // Checkpoints first: a refusal ends the term, and earlier records should not be resent.
            Box::pin(self.flush_and_checkpoint()).await?;
        }
        self.make_room().await?;
        if now_ms() - event.timestamp_ms > LATE_MS {
            self.topics.prepare_for_late_event(&event.topic);
        }
        loop {
            let (limits, label) = self.prepare_topic(&event.topic).await?;
            match self.try_send(content, event, item_id, limits, label).await {
                Ok(SendOutcome::Sent) => break,
                Ok(SendOutcome::NeedsDrain) => {
                    self.drain().await?;
                    self.topics.note_drained();
                }
                Err(PublishError::Failure(Failure::Bad(bad)))
                    if bad.kind == BadKind::RecordRefused
                        && self.topics.invalidate_if_stale(&event.topic) => {}
                Err(error) => return Err(error),
            }
        }
        if send_alone {
            self.sent_alone = Some(item_id);
        }
        Ok(())
    }

    pub(super) async fn prepare_topic(
        &mut self,
        topic: &str,
    ) -> Result<(Limits, TopicLabel), PublishError> {
        self.topics.ready(topic).await.map_err(|failure| match self.topics.to_check.take() {
            Some(topic) => {
                self.retained.topics_to_check.insert(topic);
                LeaderExit::Restart.into()
            }
            None => failure.into(),
        })
    }

    /// Waits for the ack of a record retried alone. Call after its position has advanced.
    pub(super) async fn await_retry_ack(&mut self) -> Result<(), LeaderExit> {
        if let Some(item_id) = self.sent_alone.take() {
            self.drain().await?;
            self.retained.rejected_records.forget(item_id);
        }
        Ok(())
    }

    async fn try_send(
        &mut self,
        content: Content<'_>,
        event: &Event<'_>,
        item_id: ItemId,
        limits: Limits,
        label: TopicLabel,
    ) -> Result<SendOutcome, PublishError> {
        let encoder = &mut self.retained.encoder;
        let mut encoded = loop {
            let encoded = match content {
                Content::Row { layout, .. } => layout.encode(encoder, event),
                Content::Change { format, change } => format.encode(encoder, change),
            };
            match encoded {
                Ok(encoded) => break encoded,
                Err(EncodeError::Failure(failure)) => return Err(failure.into()),
                Err(EncodeError::NeedsSchema(spec)) => {
                    let cache = self.retained.schema_cache.as_ref().expect("it gave the schemas");
                    Box::pin(cache.resolve(&spec)).await?;
                }
            }
        };
        let (reference, mut reference_header) = (&mut Vec::new(), None);
        if let (Some(value), Some(storage)) = (encoded.value, &mut self.retained.storage)
            && storage.exceeds_threshold(value)
        {
            *reference = Box::pin(storage.put(value)).await?;
            (encoded.value, reference_header) =
                (Some(reference.as_slice()), Some(REFERENCE_HEADER));
        }
        let mut headers = Vec::with_capacity(event.headers.len() + 3);
        let position = match content {
            Content::Row { .. } => {
                headers.push(("id", event.id_header()));
                None
            }
            Content::Change { .. } => Some(Cow::Borrowed(&*event.id)),
        };
        let position = (self.relay.config.kafka.position_header)
            .then(|| position.unwrap_or_else(|| event.position.to_string().into()));
        headers.extend(event.headers.iter().map(|header| (&*header.name, header.value.as_deref())));
        headers.extend(position.as_deref().map(|position| (POSITION_HEADER, Some(position))));
        headers.extend(
            [encoded.extra_header, reference_header]
                .into_iter()
                .flatten()
                .map(|(name, value)| (name, Some(value))),
        );
        let now_ms = now_ms();
        let has_unconfirmed = || self.sender.has_unconfirmed_events();
        // The record is kept meanwhile: encoding it again could take as long as a pause each time.
        if !self.lease.admits(now_ms, has_unconfirmed) {
            Box::pin(await_lease(&mut self.lease, &self.database, self.holder, has_unconfirmed))
                .await
                .map_err(LeaderExit::Fault)?;
        }
        let timestamp_ms = match event.has_own_timestamp {
            true => event.timestamp_ms,
            false => limits.safe_time(event.timestamp_ms, now_ms),
        };
        let record = ProducerRecord {
            topic: &event.topic,
            partition: event.partition,
            key: encoded.key,
            value: encoded.value,
            headers: &headers,
            timestamp_ms: Some(timestamp_ms),
        };
        let bytes = record.bytes();
        limits.check_record(&record, bytes, now_ms)?;
        if let Some(partition) = record.partition {
            self.topics.check_partition(&event.topic, partition)?;
        }
        // A topic's limit is on a whole batch, and librdkafka has one batch size for all topics.
        if let Some(limit) =
            limits.max_bytes.filter(|limit| *limit < self.sender.producer().batch_bytes())
        {
            if self.small_topic_bytes.len() >= MAX_TOPICS {
                return Ok(SendOutcome::NeedsDrain);
            }
            let in_flight = self.small_topic_bytes.entry(event.topic.to_string()).or_default();
            if *in_flight + bytes > limit {
                return Ok(SendOutcome::NeedsDrain);
            }
            *in_flight += bytes;
        }
        if self.checkpoint.delivery == Delivery::AtLeastOnce
            && self.topics.could_overtake(&record, now_ms)
        {
            return Ok(SendOutcome::NeedsDrain);
        }
        let metered_event = self.sender.metered_event(event, &record, label, item_id);
        self.sender
            .send(&record, bytes, item_id, Some(metered_event))
            .map_err(LeaderExit::Fault)?;
        Ok(SendOutcome::Sent)
    }
}

pub(super) fn shown_id(id: &str) -> &str {
    &id[..id.floor_char_boundary(MAX_ID_SHOWN)]
}

fn stopped_by(Item { event, content, .. }: &Item<'_>, bad: &BadEvent) -> Fault {
    if let Content::Change { format, change } = content
        && change.operation == Operation::Truncate
    {
        let table = &format.table_schema().table;
        return Fault::block(format!("a truncate of {table} cannot be published: {}", bad.reason))
            .why("As a dead letter it would remove newer rows when it is replayed.")
            .fix("fix the schema or the topic, or set tables.truncates = false if consumers may keep the truncated rows");
    }
    Fault::block(format!("event {} cannot be published: {}", shown_id(&event.id), bad.reason))
        .why("It stays in the WAL, and all later events wait behind it, since bad_events.policy is \"stop\".")
        .fix("fix the schema or the topic, or set bad_events.policy = \"hold-key\" to keep it as a dead letter")
}
