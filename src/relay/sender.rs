//! Sends records and tracks them until they are acknowledged.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::injected_bug::InjectedBug;
use super::progress::{Progress, Ticket, WINDOW_BYTES};
use super::rejected_records::ItemId;
use crate::kafka::{DeliveryReport, Producer, ProducerRecord, checkpoint_topic};
use crate::model::{Checkpoint, Delivery, Event, Fault};
use crate::telemetry::{Buffer, Meter, MeteredEvent, ProgressReport, TopicLabel};

/// How long to wait for a failed producer's remaining delivery reports.
const LAST_REPORTS_DEADLINE: Duration = Duration::from_secs(1);
const COLLECT_INTERVAL: Duration = Duration::from_millis(100);

pub struct Tag {
    item_id: ItemId,
    queued_at: Duration,
    /// `None` for a record that is not an event, such as a checkpoint.
    metered_event: Option<MeteredEvent>,
}

pub struct Sender {
    pub progress: Progress<Tag>,
    pub meter: Meter,
    producer: Producer,
    delivery: Delivery,
    started: Instant,
    committing_since: Option<Duration>,
    collected_at: Duration,
    last_queued_at: Duration,
    /// The first ticket after the last checkpoint's.
    next_transaction_from: Ticket,
    reports: Vec<DeliveryReport>,
    refusals: Vec<(ItemId, String)>,
    /// The first failure. After it nothing is sent and, above all, nothing is committed.
    failure: Option<Fault>,
    checkpoint_topic: String,
    checkpoint_key: String,
}

impl Sender {
    pub fn new(
        producer: Producer,
        checkpoint: &Checkpoint,
        checkpoint_topic: &str,
        meter: Meter,
    ) -> Self {
        Sender {
            progress: Progress::new(
                checkpoint.position,
                checkpoint.delivery,
                InjectedBug::from_environment(),
            ),
            meter,
            producer,
            delivery: checkpoint.delivery,
            started: Instant::now(),
            committing_since: None,
            collected_at: Duration::ZERO,
            last_queued_at: Duration::ZERO,
            next_transaction_from: 0,
            reports: Vec::new(),
            refusals: Vec::new(),
            failure: None,
            checkpoint_topic: checkpoint_topic.to_owned(),
            checkpoint_key: checkpoint_topic::new_key(checkpoint.term),
        }
    }

    pub fn producer(&self) -> &Producer {
        &self.producer
    }

    /// Builds the telemetry data for the event that is sent next.
    pub fn metered_event(
        &mut self,
        event: &Event<'_>,
        record: &ProducerRecord<'_>,
        topic: TopicLabel,
        item_id: ItemId,
    ) -> MeteredEvent {
        let bytes = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        let is_live = matches!(item_id, ItemId::Change(_));
        self.meter.metered_event(self.progress.next_ticket(), event, topic, bytes, is_live)
    }

    pub fn send(
        &mut self,
        record: &ProducerRecord<'_>,
        bytes: usize,
        item_id: ItemId,
        metered_event: Option<MeteredEvent>,
    ) -> Result<(), Fault> {
        self.check()?;
        let queued = self.producer.send(record, self.progress.next_ticket());
        self.record_failure(queued)?;
        let queued_at = self.age();
        self.last_queued_at = queued_at;
        self.progress.sent(bytes, Tag { item_id, queued_at, metered_event }, queued_at);
        Ok(())
    }

    /// Writes or removes a key of the checkpoint topic other than our checkpoint's.
    pub fn send_to_checkpoint_topic(
        &mut self,
        key: &str,
        value: Option<&[u8]>,
    ) -> Result<(), Fault> {
        let topic = self.checkpoint_topic.clone();
        let record = checkpoint_topic::record(&topic, key, value);
        self.send(&record, record.bytes(), ItemId::Internal, None)
    }

    /// Sets the checkpoint's position and queues it. This ends the Kafka transaction, so no earlier
    /// commit may be in progress.
    pub fn send_checkpoint(&mut self, checkpoint: &mut Checkpoint) -> Result<(), Fault> {
        self.check()?;
        assert!(!self.is_committing(), "this checkpoint would be taken for committed too soon");
        checkpoint.position = self.progress.checkpoint_position();
        let json = checkpoint.to_json();
        let (bytes, ticket) = (json.len(), self.progress.next_ticket());
        let (topic, key) = (&self.checkpoint_topic, &self.checkpoint_key);
        let queued = self.producer.send_checkpoint(topic, key, json, ticket);
        let commits = self.record_failure(queued)?;
        let queued_at = self.age();
        self.progress.sent_checkpoint(
            bytes,
            Tag { item_id: ItemId::Internal, queued_at, metered_event: None },
            queued_at,
        );
        self.next_transaction_from = self.progress.next_ticket();
        self.committing_since = commits.then_some(queued_at);
        Ok(())
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_committing(&self) -> bool {
        self.committing_since.is_some()
    }

    /// Sends what is queued without waiting for its batches to fill.
    pub fn start_flush(&mut self) {
        self.producer.start_flush();
    }

    pub fn mark_dirty(&mut self) {
        self.progress.mark_dirty(self.age());
    }

    pub fn checkpoint_is_due(&self, input_idle: bool) -> bool {
        self.progress.checkpoint_is_due(self.age(), input_idle)
    }

    /// When the oldest unacknowledged record or unfinished commit was queued.
    pub fn unconfirmed_since(&self) -> Option<Instant> {
        let record = self.progress.oldest_unconfirmed().map(|tag| tag.queued_at);
        record.into_iter().chain(self.committing_since).min().map(|since| self.started + since)
    }

    /// Brings the status up to date.
    pub fn update_status(&mut self) {
        let event = |tag: &Tag| Some((tag.metered_event?, self.started + tag.queued_at));
        let progress_report = ProgressReport {
            oldest: self.progress.unconfirmed().find_map(event),
            durable: self.progress.durable(),
            buffer: Buffer { bytes: self.progress.window_bytes(), limit_bytes: WINDOW_BYTES },
        };
        self.meter.update_status(progress_report);
    }

    /// Whether records have been queued for too long without collecting delivery reports.
    pub fn is_overdue_to_collect(&self) -> bool {
        self.last_queued_at > self.collected_at + COLLECT_INTERVAL
    }

    /// Processes the delivery reports and a finished commit. Returns whether there were any.
    pub fn collect_reports(&mut self) -> Result<bool, Fault> {
        self.collected_at = self.age();
        // Checks the commit first, so that the reports taken include all of its records.
        let committed = if self.has_failed() { Ok(false) } else { self.producer.finish_commit() };
        self.producer.take_reports(&mut self.reports);
        let any = !self.reports.is_empty() || committed == Ok(true);
        self.meter_reports(committed == Ok(true));
        for report in self.reports.drain(..) {
            let Some(failure) = report.failure() else {
                self.progress.confirm(report.ticket);
                continue;
            };
            self.failure.get_or_insert(failure);
            if !report.has_ticket() {
                continue;
            }
            let item_id = self.progress.tag(report.ticket).item_id;
            self.refusals.extend(report.refusal().map(|reason| (item_id, reason)));
        }
        match committed {
            Ok(true) => {
                self.committing_since = None;
                self.progress.committed();
            }
            Ok(false) => {}
            Err(fault) => drop(self.failure.get_or_insert(fault)),
        }
        if !any && self.failure.is_none() {
            self.failure = self.producer.check().err();
        }
        self.check().map(|()| any)
    }

    /// Updates the metrics from the reports. A commit can arrive with the first reports of the next
    /// transaction, whose records are not committed yet.
    fn meter_reports(&mut self, has_committed: bool) {
        if has_committed {
            self.meter_deliveries(0..self.next_transaction_from);
            self.meter.confirm_delivered();
            return self.meter_deliveries(self.next_transaction_from..Ticket::MAX);
        }
        self.meter_deliveries(0..Ticket::MAX);
        if self.delivery == Delivery::AtLeastOnce {
            self.meter.confirm_delivered();
        }
    }

    fn meter_deliveries(&mut self, tickets: Range<Ticket>) {
        let is_among =
            |report: &&DeliveryReport| report.has_ticket() && tickets.contains(&report.ticket);
        for report in self.reports.iter().filter(is_among) {
            if let (None, Some(metered_event)) =
                (report.failure(), self.progress.tag(report.ticket).metered_event)
            {
                self.meter.delivered(report.ticket, metered_event);
            }
        }
    }

    pub fn has_unconfirmed_events(&self) -> bool {
        self.progress.unconfirmed().any(|tag| tag.metered_event.is_some())
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Returns the records whose batches the broker refused because of their content.
    pub async fn into_refusals(mut self) -> Vec<(ItemId, String)> {
        let deadline = Instant::now() + LAST_REPORTS_DEADLINE;
        while self.has_failed()
            && self.producer.has_unreported_records()
            && Instant::now() < deadline
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let _ = self.collect_reports();
        self.update_status();
        self.refusals
    }

    fn check(&self) -> Result<(), Fault> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn record_failure<T>(&mut self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        outcome.inspect_err(|fault| self.failure = Some(fault.clone()))
    }
}
