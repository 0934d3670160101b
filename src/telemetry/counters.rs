//! Plain counters, which the leader updates without a lock and merges into the status periodically.

use std::collections::BTreeMap;
use std::sync::Arc;

use strum::VariantArray;

use crate::model::BadKind;

/// Topics past this many share the label [`OTHER_TOPICS`].
const MAX_TOPIC_LABELS: usize = 200;
/// Not a legal topic name, so it cannot collide with one.
const OTHER_TOPICS: &str = "(other)";

const LATENCY_BOUNDS_MS: [u32; 17] = [
    1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000,
    3_600_000,
];

/// An index that stands for a topic name, so that counting an event hashes no string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicLabel(u16);

/// The topic names, indexed by label.
#[derive(Clone, Default)]
pub struct TopicNames(Vec<Arc<str>>);

impl TopicNames {
    pub fn label(&mut self, topic: &str) -> TopicLabel {
        let known = self.0.iter().position(|name| **name == *topic);
        let index = known.unwrap_or(self.0.len().min(MAX_TOPIC_LABELS));
        if index == self.0.len() {
            self.0.push(if index < MAX_TOPIC_LABELS { topic } else { OTHER_TOPICS }.into());
        }
        TopicLabel(index as u16)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|name| &**name)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Volume {
    pub events: u64,
    pub bytes: u64,
}

/// A histogram of the time from commit to confirmation.
#[derive(Clone, Default)]
pub struct Latencies {
    /// One count per bucket. The last is for latencies above the highest bound.
    counts: [u64; LATENCY_BOUNDS_MS.len() + 1],
    /// Counts by rounded latency. The metric's buckets are too wide for a quantile.
    fine: BTreeMap<u64, u64>,
    sum_ms: u64,
}

impl Latencies {
    pub fn observe(&mut self, latency_ms: u64, events: u64) {
        let bucket = LATENCY_BOUNDS_MS.partition_point(|bound| u64::from(*bound) < latency_ms);
        self.counts[bucket] += events;
        *self.fine.entry(rounded(latency_ms)).or_default() += events;
        self.sum_ms += latency_ms * events;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_ms as f64 / 1000.0
    }

    /// Each bucket's upper bound in seconds, and how many fell into that bucket alone.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = LATENCY_BOUNDS_MS.iter().map(|bound| f64::from(*bound) / 1000.0);
        bounds.chain([f64::INFINITY]).zip(self.counts)
    }

    /// Returns a quantile, in seconds, of the latencies observed since `earlier`, within 3%.
    pub fn quantile_since(&self, earlier: &Latencies, share: f64) -> Option<f64> {
        let mut rank = (share * (self.count() - earlier.count()) as f64).ceil().max(1.0) as u64;
        self.fine.iter().find_map(|(latency_ms, count)| {
            rank = rank.saturating_sub(count - earlier.fine.get(latency_ms).unwrap_or(&0));
            (rank == 0).then_some(*latency_ms as f64 / 1000.0)
        })
    }
}

/// Rounds to five significant bits, which leaves under a thousand different values.
fn rounded(latency_ms: u64) -> u64 {
    let dropped = (u64::BITS - latency_ms.leading_zeros()).saturating_sub(5);
    (latency_ms >> dropped << dropped) + (1 << dropped >> 1)
}

#[derive(Clone, Default)]
pub struct Counters {
    /// Indexed by label, up to the highest label counted.
    volumes: Vec<Volume>,
    pub latencies: Latencies,
    bad_events: [u64; BadKind::VARIANTS.len()],
    pub spans_dropped: u64,
}

impl Counters {
    pub fn count_published(&mut self, TopicLabel(label): TopicLabel, volume: Volume) {
        let index = usize::from(label);
        if index >= self.volumes.len() {
            self.volumes.resize(index + 1, Volume::default());
        }
        self.volumes[index].events += volume.events;
        self.volumes[index].bytes += volume.bytes;
    }

    pub fn count_bad(&mut self, kind: BadKind) {
        self.bad_events[kind as usize] += 1;
    }

    /// Yields the volumes in label order, and then zeros forever.
    pub fn volumes(&self) -> impl Iterator<Item = Volume> {
        self.volumes.iter().copied().chain(std::iter::repeat(Volume::default()))
    }

    pub fn bad_events(&self, kind: BadKind) -> u64 {
        self.bad_events[kind as usize]
    }

    pub fn all_bad_events(&self) -> u64 {
        self.bad_events.iter().sum()
    }

    /// Adds the counts of `other` to these, and resets `other` to zero.
    pub fn merge_from(&mut self, other: &mut Counters) {
        for (label, volume) in (0..).zip(other.volumes.drain(..)) {
            self.count_published(TopicLabel(label), volume);
        }
        let Latencies { counts, fine, sum_ms } = std::mem::take(&mut other.latencies);
        for (latency_ms, count) in fine {
            *self.latencies.fine.entry(latency_ms).or_default() += count;
        }
        add(&mut self.latencies.counts, counts);
        self.latencies.sum_ms += sum_ms;
        add(&mut self.bad_events, std::mem::take(&mut other.bad_events));
        self.spans_dropped += std::mem::take(&mut other.spans_dropped);
    }
}

fn add<const N: usize>(totals: &mut [u64; N], more: [u64; N]) {
    totals.iter_mut().zip(more).for_each(|(total, more)| *total += more);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topics_past_the_bound_share_one_label_and_earlier_ones_keep_theirs() {
        let mut names = TopicNames::default();
        let labels: Vec<_> = (0..1000).map(|topic| names.label(&format!("t{topic}"))).collect();
        assert_eq!(names.iter().count(), MAX_TOPIC_LABELS + 1);
        assert_eq!(names.iter().last(), Some(OTHER_TOPICS));
        assert_eq!(names.label("t199"), labels[199]);
        assert!(labels[199] != labels[200] && labels[200] == labels[999]);
    }

    #[test]
    fn a_quantile_covers_only_what_is_new() {
        let mut earlier = Latencies::default();
        earlier.observe(3, 1000);
        let mut later = earlier.clone();
        assert_eq!(later.quantile_since(&earlier, 0.5), None);
        later.observe(90_500, 8);
        later.observe(360_000, 2);
        for (share, seconds) in [(0.5, 90.5), (0.99, 360.0)] {
            let found = later.quantile_since(&earlier, share).unwrap();
            assert!((found / seconds - 1.0).abs() < 0.03, "{found} for {seconds}");
        }
    }

    #[test]
    fn a_latency_on_a_bound_falls_into_that_bounds_bucket() {
        let mut latencies = Latencies::default();
        [0, 1, 10, 11, 3_600_001].into_iter().for_each(|ms| latencies.observe(ms, 2));
        let filled: Vec<_> = latencies.buckets().filter(|(_, count)| *count > 0).collect();
        assert_eq!(filled, [(0.001, 4), (0.01, 2), (0.025, 2), (f64::INFINITY, 2)]);
        assert_eq!((latencies.count(), latencies.sum_seconds()), (10, 7200.046));
    }
}
