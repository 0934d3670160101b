//! The events that must reach Kafka. Any other event that arrives is reported as a phantom.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{CheckResult, Checker, Delivery, SlotSample};
use crate::harness::{Event, Isolation, Kafka, Lsn, Record, WAIT_TIMEOUT};

/// Orders the events of one key: by the transaction's commit order, then by the index within it.
pub(super) type Rank = (u64, u32);

pub(super) struct Entry {
    pub key: Option<String>,
    pub rank: Rank,
    /// Whether the payload contains the event's id, which lets the checker detect a swapped value.
    pub carries_id: bool,
    /// The event must be in Kafka once the slot reaches this LSN. `None` if the commit's LSN is
    /// unknown, or if the event may be held as a dead letter.
    pub due_at: Option<Lsn>,
}

#[derive(Default)]
pub struct Ledger {
    pub(super) entries: HashMap<String, Entry>,
    /// Sorted by slot position.
    pub(super) samples: Vec<SlotSample>,
    last_turn: u64,
}

impl Ledger {
    pub fn new() -> Self {
        Self::default()
    }

    /// Expects these events, committed in this order.
    pub fn of(events: &[Event]) -> Self {
        let mut ledger = Self::new();
        ledger.expect_all(events);
        ledger
    }

    /// Expects an event that was committed after all those expected so far.
    pub fn expect(&mut self, id: &str, key: Option<&str>) {
        let rank = (self.last_turn + 1, 0);
        self.enter(
            id.into(),
            Entry { key: key.map(String::from), rank, carries_id: false, due_at: None },
        );
    }

    pub fn expect_all(&mut self, events: &[Event]) {
        for event in events {
            self.expect(&event.id, event.key.as_deref());
        }
    }

    /// Marks an event as one that must not arrive: it was discarded, or stays a dead letter.
    pub fn withdraw(&mut self, id: &str) {
        assert!(self.entries.remove(id).is_some(), "{id} was never expected");
    }

    /// Supplies slot samples, so that the checker also detects events that were confirmed early.
    pub fn set_slot_samples(&mut self, samples: Vec<SlotSample>) {
        self.samples = samples;
    }

    /// The first sample in which the slot had passed this event.
    pub(super) fn first_sample_past(&self, entry: &Entry) -> Option<&SlotSample> {
        let due_at = entry.due_at?;
        self.samples.get(self.samples.partition_point(|sample| sample.slot < due_at))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn enter(&mut self, id: String, entry: Entry) {
        self.last_turn = self.last_turn.max(entry.rank.0);
        assert!(self.entries.insert(id, entry).is_none(), "an id is expected twice");
    }

    /// Checks records that have already been read. Each partition's must be in offset order.
    pub fn check(&self, records: &[Record], delivery: Delivery) -> CheckResult {
        let mut checker = Checker::new(self, delivery);
        records.iter().for_each(|record| checker.observe(record));
        checker.result()
    }

    /// Waits until every event is in `topic`, or the relay `is_done`, or no record arrives before
    /// the timeout. Then checks the whole topic.
    pub fn check_topic(
        &self,
        kafka: &Kafka,
        topic: &str,
        delivery: Delivery,
        mut is_done: impl FnMut() -> bool,
    ) -> CheckResult {
        // A transaction's records become visible a little after its commit is confirmed.
        const MARKER_GRACE: Duration = Duration::from_secs(5);
        let mut reader = kafka.reader(topic, Isolation::Committed);
        let mut arrivals = Checker::new(self, delivery);
        let (mut quiet_since, mut timeout) = (Instant::now(), WAIT_TIMEOUT);
        while arrivals.missing() > 0 && quiet_since.elapsed() < timeout {
            if let Some(record) = reader.next_within(Duration::from_millis(500)) {
                arrivals.observe(&record);
                quiet_since = Instant::now();
            } else if timeout == WAIT_TIMEOUT && is_done() {
                (quiet_since, timeout) = (Instant::now(), MARKER_GRACE);
            }
        }
        drop((reader, arrivals));
        let mut checker = Checker::new(self, delivery);
        kafka.scan(topic, Isolation::Committed, |record| checker.observe(&record));
        checker.result()
    }
}
