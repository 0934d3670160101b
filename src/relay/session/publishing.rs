//! What becomes of one row: a record, a dead letter, or a reason to stand still.

use std::time::Duration;

use super::{Halt, Session};
use crate::capture::{Captured, Layout, Origin};
use crate::config::Policy;
use crate::kafka::{Limits, Outgoing};
use crate::model::{BadEvent, BadKind, Delivery, Event, Failure, Fault, FaultKind, Row};
use crate::relay::backoff::Backoff;
use crate::relay::suspects::Subject;
use crate::relay::topics::MOST_TOPICS;
use crate::telemetry::{State, TopicLabel};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An id is the application's text, and may be of any length.
const LONGEST_ID_SHOWN: usize = 200;

/// Why one try at an event did not succeed.
pub(super) enum Setback {
    /// The session goes on.
    Failure(Failure),
    Halt(Halt),
}

impl<T: Into<Failure>> From<T> for Setback {
    fn from(failure: T) -> Self {
        Setback::Failure(failure.into())
    }
}

impl From<Halt> for Setback {
    fn from(halt: Halt) -> Self {
        Setback::Halt(halt)
    }
}

enum Offer {
    Sent,
    /// It could overtake what is in flight, or make a batch that is too large for its topic.
    Crowded,
}

impl Session<'_> {
    /// Returns once the row is queued or is a dead letter. It never gives up on it.
    pub(super) async fn publish(
        &mut self,
        layout: &Layout,
        row: &Row<'_>,
        origin: Origin<'_>,
        subject: Subject,
    ) -> Result<(), Halt> {
        let captured = layout.capture(row, origin);
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        loop {
            let fault = match self.try_publish(layout, row, origin, &captured, subject).await {
                Ok(()) => break,
                Err(Setback::Halt(halt)) => return Err(halt),
                Err(Setback::Failure(Failure::Fault(fault))) => fault,
                Err(Setback::Failure(Failure::Bad(bad))) => stopped_by(&captured.event, &bad),
            };
            let state = if fault.kind == FaultKind::Wait { State::Waiting } else { State::Blocked };
            Box::pin(self.stay(state, fault, backoff.pause())).await?;
        }
        self.clear_obstacle();
        Ok(())
    }

    async fn try_publish(
        &mut self,
        layout: &Layout,
        row: &Row<'_>,
        origin: Origin<'_>,
        Captured { event, flaw }: &Captured<'_>,
        subject: Subject,
    ) -> Result<(), Setback> {
        if self.holds.has_letter_at(event.position) {
            return Box::pin(self.repeat_notice(event, layout)).await;
        }
        let policy = self.relay.config.bad_events.policy;
        let is_held = policy != Policy::DeadLetter
            && event.key.as_ref().is_some_and(|key| self.holds.is_held(&event.topic, key));
        let bad = match flaw {
            _ if is_held => BadEvent::new(
                BadKind::Held,
                "an earlier event with its topic and key is a dead letter",
            ),
            Some(flaw) => flaw.clone(),
            None => match self.send_event(layout.outbox, event, subject).await {
                Err(Setback::Failure(Failure::Bad(bad))) => bad,
                outcome => return outcome,
            },
        };
        if policy == Policy::Stop && !is_held {
            return Err(bad.into());
        }
        Box::pin(self.park(event, &bad, layout, row, origin)).await?;
        self.memory.suspects.dismiss(subject);
        Ok(())
    }

    pub(super) async fn send_event(
        &mut self,
        outbox: usize,
        event: &Event<'_>,
        subject: Subject,
    ) -> Result<(), Setback> {
        let goes_alone = self.memory.suspects.must_go_alone(subject, event)?;
        if goes_alone {
            // A refusal ends the session, and what came before should not have to be sent again.
            Box::pin(self.settle()).await?;
        }
        self.make_room().await?;
        loop {
            let (limits, label) = self.topics.ready(&event.topic).await?;
            match self.offer(outbox, event, subject, limits, label).await {
                Ok(Offer::Sent) => break,
                Ok(Offer::Crowded) => {
                    self.drain().await?;
                    self.topics.note_drained();
                }
                Err(Setback::Failure(Failure::Bad(bad)))
                    if bad.kind == BadKind::RecordRefused && self.topics.doubt(&event.topic) => {}
                Err(setback) => return Err(setback),
            }
        }
        if goes_alone {
            self.sent_alone = Some(subject);
        }
        Ok(())
    }

    /// Once the event that was sent alone counts as dealt with, waits for the broker's word on it.
    pub(super) async fn await_verdict(&mut self) -> Result<(), Halt> {
        if let Some(subject) = self.sent_alone.take() {
            self.drain().await?;
            self.memory.suspects.dismiss(subject);
        }
        Ok(())
    }

    async fn offer(
        &mut self,
        outbox: usize,
        event: &Event<'_>,
        subject: Subject,
        limits: Limits,
        label: TopicLabel,
    ) -> Result<Offer, Setback> {
        let encoded = self.memory.encoder.encode(outbox, event).await?;
        let position = self.relay.config.kafka.position_header.then(|| event.position.to_string());
        let mut headers = Vec::with_capacity(event.headers.len() + 3);
        headers.push(("id", Some(&*event.id)));
        headers.extend(event.headers.iter().map(|header| (&*header.name, header.value.as_deref())));
        headers.extend(position.as_deref().map(|position| ("postrider.position", Some(position))));
        headers.extend(
            encoded.extra_headers.into_iter().flatten().map(|(name, value)| (name, Some(value))),
        );
        let record = Outgoing {
            topic: &event.topic,
            partition: None,
            key: encoded.key,
            value: encoded.value,
            headers: &headers,
            timestamp_ms: Some(event.timestamp_ms),
        };
        let bytes = record.bytes();
        let now_ms = jiff::Timestamp::now().as_millisecond();
        limits.admit(&record, bytes, now_ms)?;
        // A topic's limit is on a whole batch, and librdkafka has one batch size for all topics.
        if let Some(limit) =
            limits.max_bytes.filter(|limit| *limit < self.sender.producer().batch_bytes())
        {
            if self.small_topic_bytes.len() >= MOST_TOPICS {
                return Ok(Offer::Crowded);
            }
            let in_flight = self.small_topic_bytes.entry(event.topic.to_string()).or_default();
            if *in_flight + bytes > limit {
                return Ok(Offer::Crowded);
            }
            *in_flight += bytes;
        }
        if self.checkpoint.delivery == Delivery::AtLeastOnce
            && record.key.is_some_and(|key| self.topics.could_overtake(&event.topic, key, now_ms))
        {
            return Ok(Offer::Crowded);
        }
        let note = self.sender.note(event, &record, label, subject);
        self.sender.send(&record, bytes, subject, Some(note)).map_err(Halt::Fault)?;
        Ok(Offer::Sent)
    }
}

pub(super) fn shown_id(id: &str) -> &str {
    &id[..id.floor_char_boundary(LONGEST_ID_SHOWN)]
}

fn stopped_by(event: &Event<'_>, bad: &BadEvent) -> Fault {
    Fault::block(format!("event {} cannot be published: {}", shown_id(&event.id), bad.reason))
        .why("It stays in the WAL, and all later events wait behind it, since bad_events.policy is \"stop\".")
        .fix("mend the schema or the topic, or set bad_events.policy = \"hold-key\" to keep it as a dead letter")
}
