//! Tracks which keys are held behind a dead letter. Nothing here does I/O.

use std::collections::{HashMap, VecDeque};

use sha2::{Digest, Sha256};

use super::Position;

/// Dead letters with the same ordering key are published in order. It is a digest of topic and key,
/// which keeps long keys out of memory and indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OrderingKey(pub [u8; 16]);

impl OrderingKey {
    /// The digest is stored with each dead letter, so this function must never change.
    pub fn of_key(topic: &str, key: &str) -> OrderingKey {
        let digest =
            Sha256::new().chain_update(topic).chain_update([0]).chain_update(key).finalize();
        OrderingKey(*digest.first_chunk().expect("a digest has 32 bytes"))
    }

    /// A random ordering key, for a dead letter that is not ordered relative to any other.
    pub fn unique() -> OrderingKey {
        OrderingKey(fastrand::u128(..).to_be_bytes())
    }
}

/// The open dead letters as of the event being read. Each takes about 40 bytes.
#[derive(Default)]
pub struct Holds {
    open_by_key: HashMap<OrderingKey, u32>,
    open: u64,
    /// Dead letters that an earlier leader wrote for events not yet read again, in position order.
    ahead: VecDeque<(Position, OrderingKey)>,
}

impl Holds {
    pub fn open(&self) -> u64 {
        self.open
    }

    /// Counts all open dead letters, including those ahead of the read position.
    pub fn len(&self) -> u64 {
        self.open + self.ahead.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_held(&self, topic: &str, key: &str) -> bool {
        self.open > 0 && self.open_by_key.contains_key(&OrderingKey::of_key(topic, key))
    }

    pub fn add(&mut self, ordering_key: OrderingKey) {
        *self.open_by_key.entry(ordering_key).or_default() += 1;
        self.open += 1;
    }

    pub fn remove(&mut self, ordering_key: OrderingKey) {
        let Some(count) = self.open_by_key.get_mut(&ordering_key) else { return };
        *count -= 1;
        self.open -= 1;
        if *count == 0 {
            self.open_by_key.remove(&ordering_key);
        }
    }

    /// Adds a dead letter that is ahead of the read position. Call in position order.
    pub fn add_ahead(&mut self, position: Position, ordering_key: OrderingKey) {
        self.ahead.push_back((position, ordering_key));
    }

    /// Makes the dead letters before `position` hold their keys.
    pub fn advance_to(&mut self, position: Position) {
        while let Some((_, ordering_key)) = self.ahead.pop_front_if(|(at, ..)| *at < position) {
            self.add(ordering_key);
        }
    }

    pub fn has_letter_at(&mut self, position: Position) -> bool {
        self.advance_to(position);
        self.ahead.front().is_some_and(|(at, _)| *at == position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Lsn;

    #[test]
    fn the_stored_ordering_key_never_changes() {
        assert_eq!(
            hex::encode(OrderingKey::of_key("orders", "42").0),
            "7d43e714a0f5daf0e9200730d773260e"
        );
    }

    #[test]
    fn a_letter_holds_only_the_events_after_it() {
        let at = |lsn| Position::at(Lsn(lsn));
        let mut holds = Holds::default();
        holds.add_ahead(at(20), OrderingKey::of_key("t", "k"));
        assert!(!holds.has_letter_at(at(10)) && !holds.is_held("t", "k"));
        assert!(holds.has_letter_at(at(20)));
        assert!(!holds.has_letter_at(at(30)) && holds.is_held("t", "k"));
        assert!(!holds.is_held("t", "other") && !holds.is_held("tk", ""));
        holds.remove(OrderingKey::of_key("t", "k"));
        assert_eq!((holds.open(), holds.is_held("t", "k")), (0, false));
    }
}
