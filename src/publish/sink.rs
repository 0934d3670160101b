//! Queues records with the producer, and tracks them until they are acknowledged.

use std::time::Instant;

use super::batch_limits::BatchLimits;
use super::first_records::FirstRecords;
use super::lease::Lease;
use super::producers::Producers;
use super::topics::Topic;
use super::window::{InFlight, Window};
use crate::config::Kafka;
use crate::item::{Ack, ItemId, Need, Receipt, Request};
use crate::model::{
    Checkpoint, Delivery, DeliveryReport, Durable, Event, Fault, ProducerRecord, Ticket, Time,
    checkpoint_topic, partition_of,
};
use crate::ports::Producer;
use crate::telemetry::{Meter, MeteredEvent, ProgressReport};

pub struct Sink<'a, P> {
    pub producers: Producers<'a, P>,
    delivery: Delivery,
    checkpoint_topic: &'a str,
    checkpoint_key: String,
    window: Window,
    /// The ticket of the checkpoint that is on its way, and when it was queued.
    checkpoint: Option<(Ticket, Instant)>,
    lease: Lease,
    first_records: FirstRecords,
    batch_limits: BatchLimits,
    reports: Vec<DeliveryReport>,
    refusals: Vec<(ItemId, String)>,
    /// The first failure. After it nothing is sent and, above all, nothing is committed.
    failure: Option<Fault>,
    pub meter: Meter,
}

impl<'a, P: Producer> Sink<'a, P> {
    pub fn new(producer: P, checkpoint: &Checkpoint, kafka: &'a Kafka, meter: Meter) -> Self {
        Sink {
            batch_limits: BatchLimits::new(producer.batch_bytes(), kafka.has_batch_size()),
            producers: Producers::new(producer, checkpoint.delivery, &kafka.checkpoint_topic),
            delivery: checkpoint.delivery,
            checkpoint_topic: &kafka.checkpoint_topic,
            checkpoint_key: checkpoint_topic::new_key(checkpoint.term),
            window: Window::default(),
            checkpoint: None,
            lease: Lease::new(checkpoint.delivery),
            first_records: FirstRecords::default(),
            reports: Vec::new(),
            refusals: Vec::new(),
            failure: None,
            meter,
        }
    }

    pub fn next_ticket(&self) -> Ticket {
        self.window.next_ticket()
    }

    pub fn has_room(&self) -> bool {
        self.window.has_room() && self.producers.has_room()
    }

    pub fn is_drained(&self) -> bool {
        self.window.is_empty()
    }

    /// Whether a record may be sent now, as far as leadership goes.
    pub fn has_lease(&mut self, now: Time) -> bool {
        self.lease.admits(now.unix_ms(), || self.window.has_unconfirmed_events())
    }

    pub fn renew_lease(&mut self, asked_ms: i64) {
        self.lease.renew(asked_ms);
    }

    /// Whether events were in flight during a pause, with no renewal of the lease since.
    pub fn may_have_sent_late(&self) -> bool {
        self.lease.may_have_sent_late
    }

    /// Queues an event's record of that many `bytes`.
    pub fn send(
        &mut self,
        (record, bytes): (&ProducerRecord<'_>, usize),
        topic: &Topic,
        (item_id, event): (ItemId, &Event<'_>),
        now: Time,
    ) -> Result<Receipt, Need> {
        if !self.has_lease(now) {
            return Err(Request::Lease.into());
        }
        if !self.admit(record, bytes, topic, now) {
            return Err(Need::Drain);
        }
        let size = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        let (ticket, is_live) = (self.window.next_ticket(), matches!(item_id, ItemId::Change(_)));
        let metered_event = self.meter.metered_event(ticket, event, topic.label, size, is_live);
        // The failure is stored. `Need::Drain` only stops the items until the next poll ends the
        // term.
        self.queue(record, bytes, item_id, Some(metered_event), now).map_err(|_| Need::Drain)
    }

    /// Counts the record as sent, unless it could overtake one in flight or make a batch too large.
    fn admit(
        &mut self,
        record: &ProducerRecord<'_>,
        bytes: usize,
        topic: &Topic,
        now: Time,
    ) -> bool {
        if !self.fits_batch(record, bytes, topic) {
            return false;
        }
        if let Some(key) = record.key.filter(|_| self.delivery == Delivery::AtLeastOnce) {
            let partition = record.partition.unwrap_or_else(|| partition_of(key, topic.partitions));
            let (partitions, now_ms) = (topic.partitions, now.unix_ms());
            if !self.first_records.admit(record.topic, partitions, partition as usize, now_ms) {
                return false;
            }
        }
        true
    }

    fn fits_batch(&mut self, record: &ProducerRecord<'_>, bytes: usize, topic: &Topic) -> bool {
        if self.window.is_empty() {
            self.batch_limits.drained();
            self.first_records.drained();
        }
        self.batch_limits.admit(record, bytes, topic)
    }

    pub fn send_notice(
        &mut self,
        notice: &ProducerRecord<'_>,
        topic: &Topic,
        now: Time,
    ) -> Result<Receipt, Need> {
        if !self.has_lease(now) {
            return Err(Request::Lease.into());
        }
        if !self.fits_batch(notice, notice.bytes(), topic) {
            return Err(Need::Drain);
        }
        self.queue(notice, notice.bytes(), ItemId::Internal, None, now).map_err(|_| Need::Drain)
    }

    /// Writes or removes a key of the checkpoint topic other than our checkpoint's.
    pub fn send_key(
        &mut self,
        key: &str,
        value: Option<&[u8]>,
        now: Time,
    ) -> Result<Receipt, Fault> {
        let record = checkpoint_topic::record(self.checkpoint_topic, key, value);
        self.queue(&record, record.bytes(), ItemId::Internal, None, now)
    }

    fn queue(
        &mut self,
        record: &ProducerRecord<'_>,
        bytes: usize,
        item_id: ItemId,
        metered_event: Option<MeteredEvent>,
        now: Time,
    ) -> Result<Receipt, Fault> {
        self.check()?;
        let ticket = self.window.next_ticket();
        self.producers
            .send(record, ticket)
            .inspect_err(|fault| self.failure = Some(fault.clone()))?;
        self.window.push(InFlight { item_id, queued_at: now.instant, bytes, metered_event });
        Ok(Receipt { ticket, bytes })
    }

    /// Queues a checkpoint, which ends the Kafka transaction. The last one must have been stored.
    pub fn send_checkpoint(&mut self, json: Vec<u8>, now: Time) -> Result<(), Fault> {
        self.check()?;
        assert!(self.checkpoint.is_none(), "the previous checkpoint is still in flight");
        let (ticket, bytes, queued_at) = (self.window.next_ticket(), json.len(), now.instant);
        (self.producers.send_checkpoint(
            (self.checkpoint_topic, &self.checkpoint_key),
            json,
            ticket,
        ))
        .inspect_err(|fault| self.failure = Some(fault.clone()))?;
        self.window.push(InFlight {
            item_id: ItemId::Internal,
            queued_at,
            bytes,
            metered_event: None,
        });
        self.checkpoint = Some((ticket, queued_at));
        Ok(())
    }

    /// Processes the delivery reports and a finished commit. `None` if there were none.
    pub fn poll(&mut self, now: Time) -> Result<Option<Ack>, Fault> {
        // Checks the lease first: taking the reports would hide what was in flight during a pause.
        self.has_lease(now);
        let committed = match self.failure {
            None => self.producers.poll(&mut self.reports, now.instant),
            Some(_) => Ok(false),
        };
        if self.failure.is_some() || committed.is_err() {
            self.producers.take_all_reports(&mut self.reports);
        }
        let mut has_checkpoint = committed == Ok(true);
        let has_news = has_checkpoint || !self.reports.is_empty();
        self.meter_reports(has_checkpoint, now);
        // In exactly-once mode, an acknowledged checkpoint can still be aborted.
        let awaited = self.checkpoint.filter(|_| self.delivery == Delivery::AtLeastOnce);
        for DeliveryReport { ticket, failure } in self.reports.drain(..) {
            if let Some(failure) = failure {
                let item_id = ticket.map(|ticket| self.window.get(ticket).item_id);
                self.refusals.extend(item_id.zip(failure.refusal));
                self.failure.get_or_insert(failure.fault);
            } else if let Some(ticket) = ticket {
                self.window.confirm(ticket, now.instant);
                has_checkpoint |= awaited.is_some_and(|(awaited, _)| awaited == ticket);
            }
        }
        if self.failure.is_none() {
            self.failure = if has_news {
                committed.err()
            } else {
                committed.and(self.producers.check()).err()
            };
        }
        self.check()?;
        self.checkpoint.take_if(|_| has_checkpoint);
        Ok(has_news
            .then_some(Ack { first_unconfirmed: self.window.first_ticket(), has_checkpoint }))
    }

    /// Updates the metrics from the reports, which are all of the oldest transaction.
    fn meter_reports(&mut self, has_committed: bool, now: Time) {
        let delivered = self.reports.iter().filter(|report| report.failure.is_none());
        for ticket in delivered.filter_map(|it| it.ticket) {
            if let Some(metered_event) = self.window.get(ticket).metered_event {
                self.meter.delivered(ticket, metered_event);
            }
        }
        if has_committed || self.delivery == Delivery::AtLeastOnce {
            self.meter.confirm_delivered(now.unix_ms());
        }
    }

    /// When the oldest unacknowledged record or unfinished commit was queued.
    pub fn unconfirmed_since(&self) -> Option<Instant> {
        let record = self.window.unconfirmed().next().map(|record| record.queued_at);
        record.into_iter().chain(self.checkpoint.map(|(_, since)| since)).min()
    }

    pub fn fit_window(&mut self, partitions: usize) {
        self.window.update_limit(self.meter.buffer_share(), partitions);
    }

    pub fn update_status(&mut self, durable: Durable, now: Time) {
        let oldest =
            self.window.unconfirmed().find_map(|it| Some((it.metered_event?, it.queued_at)));
        self.meter
            .update_status(ProgressReport { oldest, durable, buffer: self.window.usage() }, now);
    }

    pub fn check(&self) -> Result<(), Fault> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Returns the records whose batches the broker refused because of their content.
    pub fn into_refusals(self) -> Vec<(ItemId, String)> {
        self.refusals
    }
}
