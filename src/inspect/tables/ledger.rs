//! The latest record of each key in a topic, for as many keys as fit. Nothing here does I/O.

use std::collections::HashMap;

/// The maximum number of distinct masks. A mask lists the columns for which a record has
/// placeholders. A record that needs a further mask counts as unreadable.
const MOST_MASKS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Says {
    Row { digest: u32, mask: u16 },
    Gone,
    Unreadable,
}

/// How far an audit has got with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Unclaimed,
    Judged,
    /// Provisional, like `Stale`, until the row is known to be unchanged since the snapshot. The
    /// key's [`Says`] then holds the snapshot's row.
    Missing,
    Stale,
}

#[derive(Clone, Copy, Debug)]
pub struct Last {
    pub says: Says,
    pub time_ms: i64,
    pub partition: i32,
    /// Whether the key has a record that may be newer than the snapshot.
    pub is_recent: bool,
    pub mark: Mark,
}

/// A subset of the keys: those whose digests have `ending` as their lowest `bits` bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slice {
    bits: u32,
    ending: u64,
}

impl Slice {
    pub fn only(key: u64) -> Slice {
        Slice { bits: u64::BITS, ending: key }
    }

    pub fn has(self, key: u64) -> bool {
        (key ^ self.ending).trailing_zeros() >= self.bits
    }
}

pub struct Ledger {
    pub slice: Slice,
    /// The subsets of keys that did not fit, left for later rounds.
    pub put_off: Vec<Slice>,
    pub keys: HashMap<u64, Last, foldhash::fast::RandomState>,
    most_keys: usize,
    masks: Vec<Vec<u16>>,
}

impl Ledger {
    pub fn new(slice: Slice, most_keys: usize) -> Ledger {
        let masks = vec![Vec::new()];
        Ledger { slice, put_off: Vec::new(), keys: HashMap::default(), most_keys, masks }
    }

    pub fn has_room(&self) -> bool {
        self.keys.len() < self.most_keys
    }

    /// Adds a record, and returns whether it is now its key's latest.
    ///
    /// Records of one partition arrive in order. If the partition count has changed, a key can be
    /// in two partitions, and then the timestamps decide.
    pub fn enter(&mut self, key: u64, new: Last) -> bool {
        if let Some(known) = self.keys.get_mut(&key) {
            let is_recent = known.is_recent || new.is_recent;
            let is_later = known.partition == new.partition || new.time_ms > known.time_ms;
            *known = Last { is_recent, ..if is_later { new } else { *known } };
            return is_later;
        }
        while !self.has_room() && self.slice.has(key) {
            self.halve();
        }
        self.slice.has(key) && self.keys.insert(key, new).is_none()
    }

    fn halve(&mut self) {
        let Slice { bits, ending } = self.slice;
        self.put_off.push(Slice { bits: bits + 1, ending: ending | 1 << bits });
        self.slice.bits += 1;
        self.keys.retain(|key, _| self.slice.has(*key));
        // Otherwise the buckets of the removed keys would make the map grow.
        self.keys.shrink_to_fit();
    }

    pub fn mask(&self, number: u16) -> &[u16] {
        &self.masks[usize::from(number)]
    }

    pub(super) fn number_mask(&mut self, mask: Vec<u16>) -> Option<u16> {
        let known = self.masks.iter().position(|known| *known == mask);
        if known.is_none() && self.masks.len() == MOST_MASKS {
            return None;
        }
        let place = known.unwrap_or_else(|| {
            self.masks.push(mask);
            self.masks.len() - 1
        });
        place.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(partition: i32, time_ms: i64) -> Last {
        Last { says: Says::Gone, time_ms, partition, is_recent: false, mark: Mark::Unclaimed }
    }

    #[test]
    fn rounds_within_the_bound_take_each_key_once_with_its_last_record() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut keys: Vec<u64> = std::iter::repeat_with(|| rng.u64(..)).take(1000).collect();
        let (mut slices, mut taken) = (vec![Slice::default()], Vec::<u64>::new());
        while let Some(slice) = slices.pop() {
            let mut ledger = Ledger::new(slice, 50);
            for (time_ms, key) in
                [1, 2].into_iter().flat_map(|at| keys.iter().map(move |k| (at, k)))
            {
                ledger.enter(*key, record(0, time_ms));
                assert!(ledger.keys.len() <= 50);
            }
            assert!(ledger.keys.values().all(|last| last.time_ms == 2));
            taken.extend(ledger.keys.keys());
            slices.append(&mut ledger.put_off);
        }
        keys.sort_unstable();
        taken.sort_unstable();
        assert_eq!(keys, taken);
    }

    #[test]
    fn offsets_order_a_partition_and_times_order_two() {
        let mut ledger = Ledger::new(Slice::default(), 1);
        let records = [(0, 5), (0, 4), (1, 3), (1, 6)];
        let is_last =
            records.map(|(partition, time_ms)| ledger.enter(9, record(partition, time_ms)));
        assert_eq!(is_last, [true, true, false, true]);
    }

    /// The memory figure in the manual depends on this size.
    #[test]
    fn a_key_takes_32_bytes() {
        assert_eq!(size_of::<(u64, Last)>(), 32);
    }
}
