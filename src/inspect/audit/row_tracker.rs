//! Tracks which of an outbox's rows have been found in Kafka, in nine bytes a row.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::codec;
use crate::config::KeyFormat;
use crate::inspect::outbox_row::Row;
use crate::inspect::topic_retention::KeyHistory;
use crate::kafka::ConsumerRecord;

/// Identifies rows by a 64-bit digest of topic and id, with a new random hash key in each run. The
/// chance that a missing row collides with one of a billion records is below one in ten billion.
#[derive(Default)]
pub struct RowTracker {
    hasher: RandomState,
    digests: Vec<u64>,
    is_found: Vec<bool>,
    unfound: usize,
    /// For compacted topics only, by a digest of topic and key.
    histories: HashMap<u64, KeyHistory>,
    pub records_read: u64,
}

impl RowTracker {
    pub fn digest(&self, topic: &str, name: &[u8]) -> u64 {
        self.hasher.hash_one((topic, name))
    }

    pub fn expect(&mut self, topic: &str, row: &Row, is_compacted: bool) {
        self.digests.push(self.digest(topic, row.sent_id().as_bytes()));
        if let Some(key) = row.sent_key().filter(|_| is_compacted) {
            let history = self.histories.entry(self.digest(topic, key.as_bytes())).or_default();
            if row.is_tombstone {
                history.last_tombstone_row_ms = history.last_tombstone_row_ms.max(row.time_ms);
            }
        }
    }

    /// Sorts the digests for lookup. Call after the last row and before the first record.
    pub fn finish_rows(&mut self) {
        self.digests.sort_unstable();
        self.digests.dedup();
        self.digests.shrink_to_fit();
        self.is_found = vec![false; self.digests.len()];
        self.unfound = self.digests.len();
    }

    pub fn is_complete(&self) -> bool {
        self.unfound == 0
    }

    pub fn mark_found(&mut self, topic: &str, format: KeyFormat, record: &ConsumerRecord<'_>) {
        self.records_read += 1;
        if let Some(index) = record.header("id").and_then(|id| self.index(topic, id))
            && !std::mem::replace(&mut self.is_found[index], true)
        {
            self.unfound -= 1;
        }
        if !self.histories.is_empty()
            && let Some(key) = record.key().map(|key| codec::of(format).key_text(key))
            && let Some(history) = self.histories.get_mut(&self.digest(topic, key.as_bytes()))
        {
            history.last_record_ms = history.last_record_ms.max(record.timestamp_ms());
        }
    }

    pub fn has_found(&self, topic: &str, id: &str) -> bool {
        self.index(topic, id.as_bytes()).is_some_and(|index| self.is_found[index])
    }

    pub fn history(&self, topic: &str, key: Option<&str>) -> KeyHistory {
        let found = key.and_then(|key| self.histories.get(&self.digest(topic, key.as_bytes())));
        found.copied().unwrap_or_default()
    }

    fn index(&self, topic: &str, id: &[u8]) -> Option<usize> {
        self.digests.binary_search(&self.digest(topic, id)).ok()
    }
}
