//! Keeping a producer's first record to each partition ahead of the rest. Nothing here does I/O.
//!
//! A broker takes any sequence number from a producer that it has not met in that partition. If it
//! turned the first batch away, the second would land, and only a transaction could take it back.

use std::collections::HashMap;

use super::MOST_TOPICS;

/// A broker forgets a silent producer after `producer.id.expiration.ms`, a day by default.
const REMEMBERED_MS: i64 = 10 * 60 * 1000;

#[derive(Clone, Copy)]
struct Contact {
    /// The partition's first record is confirmed once there have been more drains than this.
    drains_before: u64,
    last_ms: i64,
}

#[derive(Default)]
pub struct FirstRecords {
    contacts: HashMap<String, Vec<Option<Contact>>, foldhash::fast::RandomState>,
    drains: u64,
}

impl FirstRecords {
    /// Whether a record for this partition may be sent now. If not, it may after a drain.
    pub fn admit(&mut self, topic: &str, partitions: usize, partition: usize, now_ms: i64) -> bool {
        let Some(contacts) = self.contacts.get_mut(topic).filter(|it| it.len() == partitions)
        else {
            // Without room, or with keys in new places, nothing may be in flight to start afresh.
            if self.contacts.len() >= MOST_TOPICS || self.contacts.remove(topic).is_some() {
                return false;
            }
            self.contacts.insert(topic.to_owned(), vec![None; partitions]);
            return self.admit(topic, partitions, partition, now_ms);
        };
        match &mut contacts[partition] {
            Some(contact) if contact.drains_before == self.drains => return false,
            Some(contact) if now_ms - contact.last_ms < REMEMBERED_MS => contact.last_ms = now_ms,
            stranger => *stranger = Some(Contact { drains_before: self.drains, last_ms: now_ms }),
        }
        true
    }

    /// The broker has confirmed every record.
    pub fn drained(&mut self) {
        self.drains += 1;
        if self.contacts.len() >= MOST_TOPICS {
            self.contacts.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn second_record_waits_for_a_drain_and_so_again_after_a_long_silence() {
        let mut first = FirstRecords::default();
        for now_ms in [0, REMEMBERED_MS] {
            assert!(first.admit("t", 1, 0, now_ms));
            assert!(!first.admit("t", 1, 0, now_ms));
            assert!(first.admit("other", 1, 0, now_ms));
            first.drained();
            assert!(first.admit("t", 1, 0, now_ms) && first.admit("t", 1, 0, now_ms));
        }
    }
}
