//! How a table's rows become bytes.

mod avro;
mod evolution;
mod fidelity;
mod parity;
mod schema_ids;

use serde_json::Value;

use crate::harness::*;
use crate::schemas::schema_fixtures::open_letters;
use crate::tables::fixtures::{following, topic_of};

const TABLES: &str = include_str!("tables.sql");
const ROWS: &str = include_str!("rows.sql");
/// It leaves every table empty.
const CHANGES: &str = include_str!("changes.sql");

/// A relay for all the tables that `definitions` makes, each with a topic of one partition.
fn relay_of(definitions: &str, settings: &[(&str, Value)]) -> Scenario {
    let scenario = following(Scenario::new(), &["/public\\..*/"], definitions);
    scenario.unset("tables.format").set("kafka.topics.partitions", 1);
    for (key, value) in settings {
        scenario.set(&format!("tables.{key}"), value.clone());
    }
    scenario
}

/// All of a table's records, once the relay has passed what is committed.
fn records(scenario: &Scenario, table: &str) -> Vec<Record> {
    scenario.wait_until_caught_up();
    scenario.kafka.read(&topic_of(scenario, table))
}

/// The reasons of the open dead letters, oldest first, once there are `count`.
fn letters(scenario: &Scenario, count: usize) -> Vec<String> {
    let open = || open_letters(scenario);
    wait_until(&format!("{count} dead letters"), || open().len() == count);
    open().iter().map(|letter| letter["reason"].as_str().unwrap().into()).collect()
}
