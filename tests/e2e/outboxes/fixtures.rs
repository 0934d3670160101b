//! Helpers for the tests of shaped outboxes.

use serde_json::{Value, json};

pub use crate::commands::support::{Diagnosis, json as report, texts};
use crate::harness::*;
pub use crate::letters::letter_fixtures::{
    assert_mentions, dlq, replay_corrected, wait_for_letters,
};

/// A scenario on a PostgreSQL of its own that has row filters.
pub fn with_row_filters() -> Scenario {
    Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared())
}

pub fn member(column: &str, pointer: impl Into<Value>) -> Value {
    json!({"column": column, "pointer": pointer.into()})
}

/// The record's headers, without the relay's `postrider.*`.
pub fn headers_of(record: &Record) -> Value {
    let own = record.headers.iter().filter(|(name, _)| !name.starts_with("postrider."));
    let text = |bytes: &Vec<u8>| String::from_utf8(bytes.clone()).unwrap();
    let headers: serde_json::Map<_, _> =
        own.clone().map(|(name, value)| (name.clone(), value.as_ref().map(text).into())).collect();
    assert_eq!(headers.len(), own.count(), "a header is repeated: {:?}", record.header_names());
    headers.into()
}

/// Waits for `count` records in the scenario's topic, and returns them in the order of their positions.
/// A replayed event keeps its position.
#[track_caller]
pub fn in_order(scenario: &Scenario, count: usize) -> Vec<Record> {
    let mut records = scenario.wait_for_records(count);
    records.sort_by_key(|record| record.header("postrider.position").map(String::from));
    records
}

pub fn ids(records: &[Record]) -> Vec<&str> {
    records.iter().map(Record::id).collect()
}

/// Asserts that the command ends with exit status 2, and that its error has each of the `parts`.
#[track_caller]
pub fn assert_refused(output: Output, parts: &[&str]) {
    assert_eq!(output.status, 2, "{parts:?}: {output:#?}");
    assert_mentions(&output.stderr, parts);
}
