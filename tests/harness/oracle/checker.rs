//! Compares Kafka records with a ledger.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use super::ledger::{Ledger, Rank};
use crate::harness::Record;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// Duplicates are allowed, and order is checked on each event's first appearance.
    AtLeastOnce,
    ExactlyOnce,
}

impl Delivery {
    pub const BOTH: [Self; 2] = [Self::AtLeastOnce, Self::ExactlyOnce];

    /// The mode's name in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::AtLeastOnce => "at-least-once",
            Self::ExactlyOnce => "exactly-once",
        }
    }
}

impl FromStr for Delivery {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::BOTH.into_iter().find(|delivery| delivery.name() == name);
        known.ok_or("use at-least-once or exactly-once".into())
    }
}

/// The result of comparing records with a ledger. Each list contains event ids.
pub struct CheckResult {
    pub delivery: Delivery,
    pub expected: usize,
    pub records: usize,
    pub lost: Vec<String>,
    /// Events that arrived although they were rolled back, withdrawn or never written.
    pub phantom: Vec<String>,
    /// Events that arrived again, listed once per duplicate.
    pub duplicated: Vec<String>,
    /// Events that arrived after a later event with the same key, or in a different partition.
    pub out_of_order: Vec<String>,
    /// Events that arrived with a different key or payload than was written.
    pub corrupted: Vec<String>,
    /// Events that the slot passed before they were in Kafka. Only checked with a
    /// [`SlotWatch`](super::SlotWatch).
    pub confirmed_early: Vec<String>,
    has_slot_samples: bool,
}

impl CheckResult {
    pub fn is_clean(&self) -> bool {
        [&self.lost, &self.phantom, &self.out_of_order, &self.corrupted, &self.confirmed_early]
            .iter()
            .all(|ids| ids.is_empty())
            && (self.delivery == Delivery::AtLeastOnce || self.duplicated.is_empty())
    }

    #[track_caller]
    pub fn assert_clean(self) -> Self {
        assert!(self.expected > 0, "the ledger is empty, so the verdict proves nothing");
        assert!(self.is_clean(), "{self:?}");
        self
    }

    pub fn findings(&self) -> [(&str, &[String]); 6] {
        [
            ("lost", &self.lost),
            ("phantom", &self.phantom),
            ("duplicated", &self.duplicated),
            ("out of order", &self.out_of_order),
            ("corrupted", &self.corrupted),
            ("confirmed early", &self.confirmed_early),
        ]
    }
}

impl fmt::Display for CheckResult {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let counts = self.findings().map(|(name, ids)| format!("{} {name}", ids.len()));
        // Omits "confirmed early" if there are no slot samples, since it was not checked.
        let counts = counts[..counts.len() - usize::from(!self.has_slot_samples)].join(", ");
        write!(formatter, "{} events, {} records: {counts}", self.expected, self.records)
    }
}

impl fmt::Debug for CheckResult {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}, {self}", self.delivery.name())?;
        for (name, ids) in self.findings().iter().filter(|(_, ids)| !ids.is_empty()) {
            write!(formatter, "\n  {name}, such as {}", ids[..ids.len().min(5)].join(", "))?;
        }
        Ok(())
    }
}

struct KeyProgress {
    partition: i32,
    highest: Rank,
}

/// Compares records with a ledger. Pass each partition's records in offset order; partitions may
/// interleave.
pub struct Checker<'a> {
    ledger: &'a Ledger,
    seen: HashSet<&'a str>,
    keys: HashMap<(String, &'a str), KeyProgress>,
    result: CheckResult,
}

impl<'a> Checker<'a> {
    pub fn new(ledger: &'a Ledger, delivery: Delivery) -> Self {
        let result = CheckResult {
            delivery,
            expected: ledger.len(),
            records: 0,
            lost: Vec::new(),
            phantom: Vec::new(),
            duplicated: Vec::new(),
            out_of_order: Vec::new(),
            corrupted: Vec::new(),
            confirmed_early: Vec::new(),
            has_slot_samples: !ledger.samples.is_empty(),
        };
        Self { ledger, seen: HashSet::with_capacity(ledger.len()), keys: HashMap::new(), result }
    }

    pub fn observe(&mut self, record: &Record) {
        self.result.records += 1;
        let id = record.header("id").unwrap_or("(no id)");
        let Some((id, entry)) = self.ledger.entries.get_key_value(id) else {
            return self.result.phantom.push(id.into());
        };
        let contains_id = || {
            record.value.iter().flat_map(|it| it.windows(id.len())).any(|it| it == id.as_bytes())
        };
        if record.key.as_deref() != entry.key.as_deref().map(str::as_bytes)
            || (entry.carries_id && !contains_id())
        {
            self.result.corrupted.push(id.clone());
        }
        if !self.seen.insert(id) {
            return self.result.duplicated.push(id.clone());
        }
        let sample = self.ledger.first_sample_past(entry);
        if sample.is_some_and(|it| record.offset >= it.ends[record.partition as usize]) {
            self.result.confirmed_early.push(id.clone());
        }
        let Some(key) = &entry.key else { return };
        let first = KeyProgress { partition: record.partition, highest: entry.rank };
        let progress = self.keys.entry((record.topic.clone(), key)).or_insert(first);
        if entry.rank < progress.highest || record.partition != progress.partition {
            self.result.out_of_order.push(id.clone());
        }
        progress.highest = progress.highest.max(entry.rank);
    }

    /// How many expected events have not been seen yet.
    pub fn missing(&self) -> usize {
        self.ledger.len() - self.seen.len()
    }

    pub fn result(mut self) -> CheckResult {
        if self.missing() > 0 {
            let mut lost: Vec<_> = self
                .ledger
                .entries
                .iter()
                .filter(|(id, _)| !self.seen.contains(id.as_str()))
                .collect();
            lost.sort_by_key(|(_, entry)| entry.rank);
            let passed =
                lost.iter().filter(|(_, entry)| self.ledger.first_sample_past(entry).is_some());
            self.result.confirmed_early.extend(passed.map(|(id, _)| id.to_string()));
            self.result.lost = lost.into_iter().map(|(id, _)| id.clone()).collect();
        }
        self.result
    }
}
