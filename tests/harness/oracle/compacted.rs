//! Compares a table with what compaction would leave of its topic.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::harness::Record;

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// Longer text values are replaced by their hash.
const MAX_TEXT_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mismatch {
    /// The table has the row, and the topic has no record of it, or ends with a tombstone.
    Missing,
    /// The topic has other values, or has the row under two keys or in two partitions.
    Stale,
    /// The topic has a key that is not in the table.
    Resurrected,
    /// A snapshot was requested, and the row has no record since.
    NotResent,
}

impl Mismatch {
    pub const ALL: [Self; 4] = [Self::Missing, Self::Stale, Self::Resurrected, Self::NotResent];
}

impl fmt::Display for Mismatch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Missing => "missing",
            Self::Stale => "stale",
            Self::Resurrected => "resurrected",
            Self::NotResent => "not resent",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Difference {
    pub mismatch: Mismatch,
    /// The values of the key's columns, with commas between them.
    pub key: String,
    /// The row and the records.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RecordCounts {
    pub inserts: usize,
    pub updates: usize,
    pub deletes: usize,
    /// Primary key changes. Each is also counted as a delete and an insert.
    pub key_changes: usize,
    pub snapshot_rows: usize,
    /// Records with a placeholder for a TOAST value.
    pub placeholders: usize,
    /// Changes whose position was seen before. The other counts leave them out.
    pub duplicated: usize,
}

/// The last offset that has been read in each partition.
pub type Offsets = HashMap<i32, i64>;

#[derive(Debug)]
struct Latest {
    key: String,
    offset: i64,
    position: String,
    /// Null for a delete that no tombstone has followed.
    row: Value,
}

/// The latest record for each key of a topic. Apply each partition's records in offset order;
/// partitions may interleave.
pub struct Compacted {
    key_columns: &'static [&'static str],
    allows_placeholders: bool,
    /// Keyed by partition and key bytes, as Kafka's compaction is.
    latest: HashMap<(i32, Vec<u8>), Latest>,
    /// Each long `body` that has arrived, by its `body_id`.
    bodies: HashMap<String, Value>,
    positions: HashSet<String>,
    pub offsets: Offsets,
    pub counts: RecordCounts,
}

/// A key's row in the table, and its latest record in each partition.
type RowAndRecords<'a> = (Option<Value>, Vec<(i32, &'a Latest)>);

impl Compacted {
    pub fn keyed_by(key_columns: &'static [&'static str]) -> Self {
        Self {
            key_columns,
            allows_placeholders: false,
            latest: HashMap::new(),
            bodies: HashMap::new(),
            positions: HashSet::new(),
            offsets: Offsets::new(),
            counts: RecordCounts::default(),
        }
    }

    /// Accepts TOAST placeholders, for a table without `REPLICA IDENTITY FULL`. A placeholder in
    /// the column `body` stands for the value of another record with the same `body_id`.
    pub fn allowing_placeholders(self, allows_placeholders: bool) -> Self {
        Self { allows_placeholders, ..self }
    }

    /// `decode` turns a key or an envelope into JSON.
    pub fn apply(&mut self, record: &Record, mut decode: impl FnMut(&[u8]) -> Value) {
        self.offsets.insert(record.partition, record.offset);
        let partition_and_key =
            (record.partition, record.key.clone().expect("a record without a key"));
        let Some(value) = &record.value else {
            self.latest.remove(&partition_and_key);
            return;
        };
        let mut envelope = decode(value);
        let position = record.header("postrider.position").expect("no position").to_owned();
        self.count(record, &envelope, &position);
        let is_long = is_long(&envelope["after"]["body"]);
        let row = shortened(envelope["after"].take());
        if is_long {
            self.bodies.insert(row["body_id"].to_string(), row["body"].clone());
        }
        let key = self.key_of(&decode(&partition_and_key.1));
        self.latest.insert(partition_and_key, Latest { key, offset: record.offset, position, row });
    }

    fn count(&mut self, record: &Record, envelope: &Value, position: &str) {
        let counts = &mut self.counts;
        match envelope["op"].as_str() {
            // Snapshots may repeat rows in either mode.
            Some("r") => counts.snapshot_rows += 1,
            _ if !self.positions.insert(position.into()) => return counts.duplicated += 1,
            Some("c") => counts.inserts += 1,
            Some("u") => counts.updates += 1,
            Some("d") => counts.deletes += 1,
            other => panic!("a record with the operation {other:?}"),
        }
        counts.key_changes += usize::from(record.header("__debezium.newkey").is_some());
        counts.placeholders += usize::from(envelope["after"]["body"] == PLACEHOLDER);
    }

    /// Compares the topic with `rows`, and returns the differences sorted by key text. With
    /// `resent_after`, every row must also have a record past those offsets.
    pub fn differences(&self, rows: &[Value], resent_after: Option<&Offsets>) -> Vec<Difference> {
        let mut keys = BTreeMap::<_, (Option<Value>, Vec<_>)>::new();
        for row in rows {
            keys.entry(self.key_of(row)).or_default().0 = Some(shortened(row.clone()));
        }
        for ((partition, _), latest) in &self.latest {
            keys.entry(latest.key.clone()).or_default().1.push((*partition, latest));
        }
        let is_old = |partition, offset| {
            resent_after.and_then(|offsets| offsets.get(&partition)).is_some_and(|it| offset <= *it)
        };
        let difference = |(key, (row, mut records)): (_, RowAndRecords<'_>)| {
            let mismatch = match (&row, &records[..]) {
                (None, _) => Mismatch::Resurrected,
                (Some(_), []) => Mismatch::Missing,
                (Some(row), [(partition, latest)])
                    if self.with_toast_value(&latest.row) == *row =>
                {
                    is_old(*partition, latest.offset).then_some(Mismatch::NotResent)?
                }
                (Some(_), _) => Mismatch::Stale,
            };
            records.sort_by_key(|(partition, latest)| (*partition, latest.offset));
            let mut detail = format!("the table has {}", row.unwrap_or_default());
            for (partition, Latest { offset, position, row, .. }) in records {
                detail += &format!("; partition {partition} has {row} at {offset}, {position}");
            }
            Some(Difference { mismatch, key, detail })
        };
        keys.into_iter().filter_map(difference).collect()
    }

    fn key_of(&self, row: &Value) -> String {
        Vec::from_iter(self.key_columns.iter().map(|name| row[name].to_string())).join(",")
    }

    fn with_toast_value(&self, row: &Value) -> Value {
        let mut row = row.clone();
        if self.allows_placeholders
            && row["body"] == PLACEHOLDER
            && let Some(body) = self.bodies.get(&row["body_id"].to_string())
        {
            row["body"] = body.clone();
        }
        row
    }
}

fn is_long(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.len() > MAX_TEXT_BYTES)
}

fn shortened(mut row: Value) -> Value {
    let values = row.as_object_mut().into_iter().flat_map(|row| row.values_mut());
    for value in values.filter(|value| is_long(value)) {
        let mut hasher = DefaultHasher::new();
        value.as_str().hash(&mut hasher);
        *value = format!("(long text with the hash {:016x})", hasher.finish()).into();
    }
    row
}
