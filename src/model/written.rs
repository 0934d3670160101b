//! The offsets of the records that a Kafka transaction wrote.
//!
//! Each checkpoint carries them in a header. They tell a later leader which records of a hanging
//! transaction were committed. `{"version":1,"topics":{"orders":{"2":[[5,7]]}}}` is offsets 5 and 6
//! of partition 2.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Fault;

pub const OFFSETS_HEADER: &str = "postrider.offsets";
const FORMAT_VERSION: u32 = 1;

/// Half-open offset ranges in one partition. Other producers' records lie between them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges(Vec<(i64, i64)>);

impl Ranges {
    pub fn first(&self) -> i64 {
        self.0.first().map_or(0, |range| range.0)
    }

    pub fn end(&self) -> i64 {
        self.0.last().map_or(0, |range| range.1)
    }

    pub fn records(&self) -> i64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    pub fn contains(&self, offset: i64) -> bool {
        let range = self.0.get(self.0.partition_point(|(_, end)| *end <= offset));
        range.is_some_and(|(start, _)| *start <= offset)
    }
}

pub type TopicPartition = (String, i32);

/// A partition's last stable offset and high watermark.
#[derive(Clone, Copy)]
pub struct EndOffsets {
    /// The last stable offset, which stops at the first record of an open transaction.
    pub stable: i64,
    pub high: i64,
}

impl EndOffsets {
    pub fn has_open_transaction(&self) -> bool {
        self.stable < self.high
    }
}

pub type Partitions = BTreeMap<i32, Ranges>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WrittenOffsets(pub BTreeMap<String, Partitions>);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    topics: T,
}

impl WrittenOffsets {
    /// Adds one record. Call in offset order within each partition.
    pub fn add(&mut self, topic: &str, partition: i32, offset: i64) {
        let partitions = match self.0.get_mut(topic) {
            Some(partitions) => partitions,
            None => self.0.entry(topic.to_owned()).or_default(),
        };
        let Ranges(ranges) = partitions.entry(partition).or_default();
        match ranges.last_mut() {
            Some((_, end)) if *end == offset => *end += 1,
            _ => ranges.push((offset, offset + 1)),
        }
    }

    /// Adds the records of a later transaction.
    pub fn extend(&mut self, later: WrittenOffsets) {
        for (topic, partitions) in later.0 {
            let earlier = self.0.entry(topic).or_default();
            for (partition, Ranges(ranges)) in partitions {
                earlier.entry(partition).or_default().0.extend(ranges);
            }
        }
    }

    /// Removes and returns the ranges that start below their partition's `offset`.
    pub fn take_below(&mut self, offset: impl Fn(&str, i32) -> i64) -> WrittenOffsets {
        let mut below = WrittenOffsets::default();
        for (topic, partitions) in &mut self.0 {
            for (partition, Ranges(ranges)) in partitions {
                let offset = offset(topic, *partition);
                let taken = ranges.drain(..ranges.partition_point(|(start, _)| *start < offset));
                below
                    .0
                    .entry(topic.clone())
                    .or_default()
                    .insert(*partition, Ranges(taken.collect()));
            }
        }
        for offsets in [&mut below, self] {
            offsets.retain(|_, _, ranges| !ranges.0.is_empty());
        }
        below
    }

    /// For one transaction's records, since one marker ends all of those in a partition.
    pub fn keep_first_ranges(&mut self) {
        self.0.values_mut().flat_map(BTreeMap::values_mut).for_each(|ranges| ranges.0.truncate(1));
    }

    pub fn range_count(&self) -> usize {
        self.iter().map(|(.., ranges)| ranges.0.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i32, &Ranges)> {
        self.0.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(partition, ranges)| (topic.as_str(), *partition, ranges))
        })
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, i32, &Ranges) -> bool) {
        self.0.retain(|topic, partitions| {
            partitions.retain(|partition, ranges| keep(topic, *partition, ranges));
            !partitions.is_empty()
        });
    }

    pub fn to_header(&self) -> String {
        serde_json::to_string(&Versioned { version: FORMAT_VERSION, topics: &self.0 })
            .expect("the keys are text or numbers")
    }

    pub fn from_header(header: &[u8]) -> Result<WrittenOffsets, Fault> {
        match serde_json::from_slice(header) {
            Ok(Versioned { version: FORMAT_VERSION, topics }) => Ok(WrittenOffsets(topics)),
            _ => Err(Fault::block(format!("cannot read the checkpoint's {OFFSETS_HEADER} header"))
                .fix("run the release that wrote it, or a later one")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"topics":{"orders":{"2":[[5,7],[9,10]]}}}"#;

    #[test]
    fn version_1_names_exactly_the_offsets_that_were_written() {
        let mut written = WrittenOffsets::default();
        [5, 6, 9].into_iter().for_each(|offset| written.add("orders", 2, offset));
        assert_eq!(written.to_header(), VERSION_1);
        assert_eq!(WrittenOffsets::from_header(VERSION_1.as_bytes()), Ok(written.clone()));
        let ranges = &written.0["orders"][&2];
        assert_eq!(Vec::from_iter((0..12).filter(|offset| ranges.contains(*offset))), [5, 6, 9]);
        assert_eq!((ranges.first(), ranges.end(), ranges.records()), (5, 10, 3));
        assert!(WrittenOffsets::from_header(VERSION_1.replace(":1,", ":2,").as_bytes()).is_err());
    }

    #[test]
    fn a_commit_is_kept_beside_later_ones_until_the_stable_offset_passes_it() {
        let of = |offsets: &[i64]| {
            let mut written = WrittenOffsets::default();
            offsets.iter().for_each(|offset| written.add("orders", 2, *offset));
            written
        };
        let mut unverified = of(&[5, 6]);
        unverified.extend(of(&[9]));
        assert_eq!(unverified.take_below(|_, _| 5), of(&[]));
        assert_eq!(unverified.take_below(|_, _| 9), of(&[5, 6]));
        assert_eq!(unverified, of(&[9]));
    }
}
