//! Keeps later records from overtaking a producer's first record to each partition. No I/O.
//!
//! A broker accepts any sequence number from a producer that is new to the partition. If it refused
//! the first batch, it would still append the second, and only a transaction could undo that.

use std::collections::HashMap;

use super::MOST_TOPICS;

/// After this idle time, a partition counts as new again. A broker forgets an idle producer after
/// `producer.id.expiration.ms`, a day by default.
const REMEMBERED_MS: i64 = 10 * 60 * 1000;

#[derive(Clone, Copy)]
struct Contact {
    /// The drain count at the partition's first record, which is acknowledged by the next drain.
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
            // The map is full or the partition count changed. Starting over needs a drain first.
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

    /// Call once the broker has acknowledged every record.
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
