//! The latest record of each key in a topic, for as many keys as fit. Nothing here does I/O.

use std::collections::HashMap;

/// The maximum number of distinct masks. A mask lists the columns for which a record has
/// placeholders. A record that needs a further mask counts as unreadable.
const MAX_MASKS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    Row { digest: u32, mask: u16 },
    Deleted,
    Unreadable,
}

/// How far an audit has got with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Unmatched,
    Counted,
    /// Provisional, like `Stale`, until the row is known to be unchanged since the snapshot. The
    /// key's [`KeyState`] then holds the snapshot's row.
    Missing,
    Stale,
}

#[derive(Clone, Copy, Debug)]
pub struct LatestRecord {
    pub key_state: KeyState,
    pub time_ms: i64,
    pub partition: i32,
    /// Whether the key has a record that may be newer than the snapshot.
    pub is_recent: bool,
    pub mark: Mark,
}

/// A subset of the keys: those whose digests have `suffix` as their lowest `bits` bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyShard {
    bits: u32,
    suffix: u64,
}

impl KeyShard {
    pub fn only(key: u64) -> KeyShard {
        KeyShard { bits: u64::BITS, suffix: key }
    }

    pub fn has(self, key: u64) -> bool {
        (key ^ self.suffix).trailing_zeros() >= self.bits
    }
}

pub struct KeyIndex {
    pub shard: KeyShard,
    /// The subsets of keys that did not fit, left for later rounds.
    pub deferred: Vec<KeyShard>,
    pub keys: HashMap<u64, LatestRecord, foldhash::fast::RandomState>,
    max_keys: usize,
    masks: Vec<Vec<u16>>,
}

impl KeyIndex {
    pub fn new(shard: KeyShard, max_keys: usize) -> KeyIndex {
        let masks = vec![Vec::new()];
        KeyIndex { shard, deferred: Vec::new(), keys: HashMap::default(), max_keys, masks }
    }

    pub fn has_room(&self) -> bool {
        self.keys.len() < self.max_keys
    }

    /// Adds a key's next record.
    pub fn add_record(&mut self, key: u64, new: LatestRecord) {
        if let Some(known) = self.keys.get_mut(&key) {
            return *known = LatestRecord { is_recent: known.is_recent || new.is_recent, ..new };
        }
        while !self.has_room() && self.shard.has(key) {
            self.halve();
        }
        if self.shard.has(key) {
            self.keys.insert(key, new);
        }
    }

    fn halve(&mut self) {
        let KeyShard { bits, suffix } = self.shard;
        self.deferred.push(KeyShard { bits: bits + 1, suffix: suffix | 1 << bits });
        self.shard.bits += 1;
        self.keys.retain(|key, _| self.shard.has(*key));
        // Otherwise the buckets of the removed keys would make the map grow.
        self.keys.shrink_to_fit();
    }

    pub fn mask(&self, number: u16) -> &[u16] {
        &self.masks[usize::from(number)]
    }

    pub(super) fn intern_mask(&mut self, mask: Vec<u16>) -> Option<u16> {
        let known = self.masks.iter().position(|known| *known == mask);
        if known.is_none() && self.masks.len() == MAX_MASKS {
            return None;
        }
        let index = known.unwrap_or_else(|| {
            self.masks.push(mask);
            self.masks.len() - 1
        });
        index.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(time_ms: i64) -> LatestRecord {
        LatestRecord {
            key_state: KeyState::Deleted,
            time_ms,
            partition: 0,
            is_recent: false,
            mark: Mark::Unmatched,
        }
    }

    #[test]
    fn bounded_rounds_cover_each_key_once_with_its_latest_record() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut keys: Vec<u64> = std::iter::repeat_with(|| rng.u64(..)).take(1000).collect();
        let (mut shards, mut taken) = (vec![KeyShard::default()], Vec::<u64>::new());
        while let Some(shard) = shards.pop() {
            let mut key_index = KeyIndex::new(shard, 50);
            for (time_ms, key) in
                [1, 2].into_iter().flat_map(|at| keys.iter().map(move |k| (at, k)))
            {
                key_index.add_record(*key, record(time_ms));
                assert!(key_index.keys.len() <= 50);
            }
            assert!(key_index.keys.values().all(|last| last.time_ms == 2));
            taken.extend(key_index.keys.keys());
            shards.append(&mut key_index.deferred);
        }
        keys.sort_unstable();
        taken.sort_unstable();
        assert_eq!(keys, taken);
    }

    /// The memory figure in the manual depends on this size.
    #[test]
    fn a_key_takes_32_bytes() {
        assert_eq!(size_of::<(u64, LatestRecord)>(), 32);
    }
}
