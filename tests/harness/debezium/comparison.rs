//! Compares two sets of records byte for byte, except for timestamps, positions and versions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::value::RawValue;

use crate::harness::Record;

const TIMES: [&str; 3] = ["ts_ms", "ts_us", "ts_ns"];
const IN_MARKED_ROW: [&str; 2] = ["source_ts_ms", "lsn"];
const IN_SOURCE: [&str; 7] = ["version", "ts_ms", "ts_us", "ts_ns", "sequence", "lsn", "xmin"];
const MAX_DIFFERENCES_SHOWN: usize = 8;
const CONTEXT_CHARACTERS: usize = 120;

/// The records of both sides, each sorted by topic, partition and offset.
#[derive(Clone, Default)]
pub struct Comparison {
    pub debezium: Vec<Record>,
    pub postrider: Vec<Record>,
}

/// A topic and a partition. The partition is `None` for keyless records, which may go to any.
type TopicPartition = (String, Option<i32>);

/// The key, the headers and the value, in an escaped form that keeps every difference.
type Parts = [String; 3];

impl Comparison {
    /// Asserts that both sides have the same records, and returns how many.
    #[track_caller]
    pub fn assert_same(&self) -> usize {
        assert!(!self.debezium.is_empty(), "Debezium gave no record, so nothing was compared");
        let differences = self.differences();
        assert!(
            differences.is_empty(),
            "{} differences between Debezium's {} records and Postrider's {}:\n{}",
            differences.len(),
            self.debezium.len(),
            self.postrider.len(),
            differences[..differences.len().min(MAX_DIFFERENCES_SHOWN)].join("\n")
        );
        self.debezium.len()
    }

    pub fn differences(&self) -> Vec<String> {
        let theirs = by_partition(&self.debezium, |name| name.starts_with("__debezium.context."));
        let ours = by_partition(&self.postrider, |_| false);
        let mut differences = Vec::new();
        for topic_partition in theirs.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
            let sides =
                [&theirs, &ours].map(|side| side.get(topic_partition).map_or(&[][..], |it| it));
            let partition =
                topic_partition.1.map_or("no key".into(), |it| format!("partition {it}"));
            for index in 0..sides[0].len().max(sides[1].len()) {
                let found = difference(sides[0].get(index), sides[1].get(index));
                differences.extend(
                    found.map(|it| {
                        format!("{}, {partition}, record {index}{it}", topic_partition.0)
                    }),
                );
            }
        }
        differences
    }
}

fn by_partition(
    records: &[Record],
    is_masked: fn(&str) -> bool,
) -> BTreeMap<TopicPartition, Vec<Parts>> {
    let shown = |bytes: Option<&[u8]>| match bytes {
        Some(bytes) => format!("<{}>", bytes.escape_ascii()).replace("\\\"", "\""),
        None => "absent".to_owned(),
    };
    let mut partitions: BTreeMap<TopicPartition, Vec<Parts>> = BTreeMap::new();
    for record in records {
        let headers = record.headers.iter().filter(|(name, _)| !is_masked(name));
        let headers = headers.map(|(name, value)| format!("{name:?}={} ", shown(value.as_deref())));
        let value = record.value.as_deref().map(masked);
        let parts = [shown(record.key.as_deref()), headers.collect(), shown(value.as_deref())];
        let partition = record.key.is_some().then_some(record.partition);
        partitions.entry((record.topic.clone(), partition)).or_default().push(parts);
    }
    partitions
        .iter_mut()
        .filter(|(topic_partition, _)| topic_partition.1.is_none())
        .for_each(|(_, parts)| parts.sort());
    partitions
}

fn difference(theirs: Option<&Parts>, ours: Option<&Parts>) -> Option<String> {
    let (theirs, ours) = match (theirs, ours) {
        (Some(theirs), Some(ours)) => (theirs, ours),
        (Some(only), None) => return Some(format!(": only Debezium has {:.600}", only.join(" "))),
        (None, only) => return Some(format!(": only Postrider has {:.600}", only?.join(" "))),
    };
    let parts = ["key", "headers", "value"].iter().zip(theirs.iter().zip(ours));
    let lines = parts.filter(|(_, (a, b))| a != b).map(|(part, (a, b))| {
        let same = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
        let around = |text: &str| -> String {
            text.chars()
                .skip(same.saturating_sub(CONTEXT_CHARACTERS))
                .take(3 * CONTEXT_CHARACTERS)
                .collect()
        };
        format!("\n  {part}\n    Debezium:  {}\n    Postrider: {}", around(a), around(b))
    });
    let lines: String = lines.collect();
    (!lines.is_empty()).then(|| format!(", key {:.100}{lines}", theirs[0]))
}

/// Replaces each masked string with `""` and each masked number with `0`. Keeps all other bytes.
fn masked(value: &[u8]) -> Vec<u8> {
    let mut bytes = value.to_vec();
    let mut spans = str::from_utf8(value).ok().and_then(spans_to_mask).unwrap_or_default();
    spans.sort_by_key(|span| span.start);
    for span in spans.into_iter().rev() {
        let empty: &[u8] = match bytes[span.start] {
            b'"' => b"\"\"",
            b'0'..=b'9' => b"0",
            _ => continue,
        };
        bytes.splice(span, empty.iter().copied());
    }
    bytes
}

/// The byte ranges of the values to mask, or `None` if `text` is no JSON object.
fn spans_to_mask(text: &str) -> Option<Vec<Range<usize>>> {
    let mut envelope = members(text)?;
    if envelope.contains_key("schema") {
        envelope = members(envelope.get("payload")?.get())?;
    }
    // A flat record has no source, and may have the same values as fields of its own.
    let source = envelope.get("source").and_then(|it| members(it.get())).unwrap_or_default();
    let is_snapshot = envelope.get("op").is_some_and(|op| op.get() == "\"r\"");
    let in_source = IN_SOURCE.into_iter().chain(is_snapshot.then_some("txId"));
    let own = match source.is_empty() {
        true if envelope.contains_key("__deleted") => &IN_MARKED_ROW[..],
        true => &[],
        false => &TIMES,
    };
    let values =
        in_source.map(|name| source.get(name)).chain(own.iter().map(|name| envelope.get(*name)));
    let spans = values.flatten().map(|value| {
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        start..start + value.get().len()
    });
    Some(spans.collect())
}

fn members(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}
