//! Rules that filter, mask, route and flatten a table's records.

mod filters;
mod flat;
mod masks;
mod preview;
mod routing;
mod transactions;

use serde_json::{Value, json};

use crate::harness::*;
use crate::tables::fixtures::capturing;

/// Runs `sql`, and has the relay publish `tables` as JSON under `rules`.
fn shaped(tables: &[&str], sql: &str, rules: Value) -> Scenario {
    let scenario = capturing(Scenario::new(), tables, sql);
    scenario.set("tables.rules", rules);
    scenario
}

/// Waits for `count` records in `topic`, and returns `[key, value]` of each, ordered by position.
#[track_caller]
fn pairs(scenario: &Scenario, topic: &str, count: usize) -> Value {
    wait_until("the topic", || scenario.kafka.topics().iter().any(|it| it == topic));
    let mut records = scenario.kafka.wait_for_records(topic, count);
    records.sort_by(|a, b| a.header("postrider.position").cmp(&b.header("postrider.position")));
    let parsed = |text: Option<&str>| text.map_or(Value::Null, |it| it.parse().unwrap());
    records.iter().map(|it| json!([parsed(it.key_text()), parsed(it.value_text())])).collect()
}

/// Asserts that `preview`, which makes the checks of a start, refuses `rules` with these words.
#[track_caller]
fn assert_refused(scenario: &Scenario, rules: Value, words: &[&str]) {
    let output = scenario.set("tables.rules", rules).run(&["preview"]);
    assert!(output.status >= 2 && output.stdout.is_empty(), "{output:#?}");
    assert!(words.iter().all(|it| output.stderr.contains(it)), "{words:?}: {}", output.stderr);
}
