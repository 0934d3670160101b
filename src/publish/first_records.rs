//! Keeps later records from overtaking a producer's first record to each partition.
//!
//! A broker accepts any sequence number from a producer that is new to the partition. If it refused
//! the first batch, it would still append the second, and only a transaction could undo that.

use std::collections::HashMap;

use crate::model::MAX_TOPICS;

/// After this idle time, a partition counts as new again. A broker forgets an idle producer after
/// `producer.id.expiration.ms`, a day by default.
const MAX_IDLE_MS: i64 = 10 * 60 * 1000;

#[derive(Clone, Copy)]
struct PartitionState {
    /// The drain count at the partition's first record, which is acknowledged by the next drain.
    drains_before: u64,
    last_ms: i64,
}

#[derive(Default)]
pub struct FirstRecords {
    states: HashMap<String, Vec<Option<PartitionState>>, foldhash::fast::RandomState>,
    drains: u64,
}

impl FirstRecords {
    /// Whether a record for this partition may be sent now. If not, it may after a drain.
    pub fn admit(&mut self, topic: &str, partitions: usize, partition: usize, now_ms: i64) -> bool {
        let Some(states) = self.states.get_mut(topic).filter(|it| it.len() == partitions) else {
            // The map is full or the partition count changed. Starting over needs a drain first.
            if self.states.len() >= MAX_TOPICS || self.states.remove(topic).is_some() {
                return false;
            }
            self.states.insert(topic.to_owned(), vec![None; partitions]);
            return self.admit(topic, partitions, partition, now_ms);
        };
        match &mut states[partition] {
            Some(state) if state.drains_before == self.drains => return false,
            Some(state) if now_ms - state.last_ms < MAX_IDLE_MS => state.last_ms = now_ms,
            unknown => {
                *unknown = Some(PartitionState { drains_before: self.drains, last_ms: now_ms })
            }
        }
        true
    }

    /// Call once the broker has acknowledged every record.
    pub fn drained(&mut self) {
        self.drains += 1;
        if self.states.len() >= MAX_TOPICS {
            self.states.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn second_record_waits_for_a_drain_and_so_again_after_a_long_silence() {
        let mut first = FirstRecords::default();
        for now_ms in [0, MAX_IDLE_MS] {
            assert!(first.admit("t", 1, 0, now_ms));
            assert!(!first.admit("t", 1, 0, now_ms));
            assert!(first.admit("other", 1, 0, now_ms));
            first.drained();
            assert!(first.admit("t", 1, 0, now_ms) && first.admit("t", 1, 0, now_ms));
        }
    }
}
