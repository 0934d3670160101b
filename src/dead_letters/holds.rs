//! Tracks which keys are held behind a dead letter. Nothing here does I/O.

use std::collections::{HashMap, VecDeque};

use sha2::{Digest, Sha256};

use crate::model::Position;

/// Dead letters with the same ordering key are published in order. It is a digest of topic and key,
/// which keeps long keys out of memory and indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane(pub [u8; 16]);

impl Lane {
    /// The digest is stored with each dead letter, so this function must never change.
    pub fn of_key(topic: &str, key: &str) -> Lane {
        let digest =
            Sha256::new().chain_update(topic).chain_update([0]).chain_update(key).finalize();
        Lane(*digest.first_chunk().expect("a digest has 32 bytes"))
    }

    /// A random ordering key, for a dead letter that is not ordered relative to any other.
    pub fn alone() -> Lane {
        Lane(fastrand::u128(..).to_be_bytes())
    }
}

/// The open dead letters as of the event being read. Each takes about 40 bytes.
#[derive(Default)]
pub struct Holds {
    open_by_lane: HashMap<Lane, u32>,
    open: u64,
    /// Dead letters that an earlier leader wrote for events not yet read again, in position order.
    ahead: VecDeque<(Position, Lane)>,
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
        self.open > 0 && self.open_by_lane.contains_key(&Lane::of_key(topic, key))
    }

    pub fn add(&mut self, lane: Lane) {
        *self.open_by_lane.entry(lane).or_default() += 1;
        self.open += 1;
    }

    pub fn remove(&mut self, lane: Lane) {
        let Some(count) = self.open_by_lane.get_mut(&lane) else { return };
        *count -= 1;
        self.open -= 1;
        if *count == 0 {
            self.open_by_lane.remove(&lane);
        }
    }

    /// Adds a dead letter that is ahead of the read position. Call in position order.
    pub fn expect(&mut self, position: Position, lane: Lane) {
        self.ahead.push_back((position, lane));
    }

    /// Makes the dead letters before `position` hold their keys.
    pub fn advance_to(&mut self, position: Position) {
        while let Some((_, lane)) = self.ahead.pop_front_if(|(at, ..)| *at < position) {
            self.add(lane);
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
    fn the_stored_lane_of_a_key_is_fixed() {
        assert_eq!(hex::encode(Lane::of_key("orders", "42").0), "7d43e714a0f5daf0e9200730d773260e");
    }

    #[test]
    fn a_letter_holds_only_the_events_after_it() {
        let at = |lsn| Position::at(Lsn(lsn));
        let mut holds = Holds::default();
        holds.expect(at(20), Lane::of_key("t", "k"));
        assert!(!holds.has_letter_at(at(10)) && !holds.is_held("t", "k"));
        assert!(holds.has_letter_at(at(20)));
        assert!(!holds.has_letter_at(at(30)) && holds.is_held("t", "k"));
        assert!(!holds.is_held("t", "other") && !holds.is_held("tk", ""));
        holds.remove(Lane::of_key("t", "k"));
        assert_eq!((holds.open(), holds.is_held("t", "k")), (0, false));
    }
}
