//! A change that cannot be published holds its key.

use serde_json::json;

use super::fixtures::*;
use crate::harness::*;
use crate::letters::letter_fixtures::{dlq, field_values, wait_for_letters};

/// A scenario whose topic rejects a record with a note of 5,000 bytes.
fn with_small_topic(rows: &str) -> Scenario {
    let table = "CREATE TABLE notes (id int PRIMARY KEY, version int, note text, secret text);";
    let scenario = capturing(Scenario::new(), &["notes"], &format!("{table} {rows}"));
    let topic = topic_of(&scenario, "notes");
    scenario.kafka.create_topic_with(&topic, 1, &[("max.message.bytes", "4000")]);
    scenario.set("tables.exclude_columns", "notes.secret").set("bad_events.policy", "dead-letter");
    scenario
}

fn versions(scenario: &Scenario) -> Vec<(i64, String, Option<i64>)> {
    let records = scenario.kafka.read(&topic_of(scenario, "notes"));
    let seen = |record: &Record| {
        let value =
            record.value.as_ref().map_or(json!({"op": "tombstone"}), |_| record.value_json());
        let key: serde_json::Value = record.key_text().unwrap().parse().unwrap();
        let op = value["op"].as_str().unwrap().to_owned();
        (key["id"].as_i64().unwrap(), op, value["after"]["version"].as_i64())
    };
    records.iter().map(seen).collect()
}

#[test]
fn later_changes_of_a_bad_row_wait_behind_it_even_under_the_dead_letter_policy() {
    let scenario = with_small_topic("INSERT INTO notes VALUES (1, 0, repeat('x', 5000), 'hidden')");
    scenario.set("delivery", "exactly-once");
    let relay = scenario.start();
    scenario
        .db
        .execute("UPDATE notes SET version = 1, note = ''; UPDATE notes SET id = 2, version = 2");
    let letters = wait_for_letters(&scenario, 4);
    assert_eq!(field_values(&letters, "type"), ["read", "update", "delete", "tombstone"]);
    assert_eq!(field_values(&letters, "kind"), ["record-refused", "held", "held", "held"]);
    assert_eq!(change_events(&scenario, "notes", 1)[0][0], json!({"id": 2}));
    let has_secret = "SELECT bool_or(l::text LIKE '%hidden%') FROM postrider.dead_letters l";
    assert!(!scenario.db.is_true(has_secret));

    relay.kill();
    let _relay = scenario.start();
    let first = letters[0]["id"].as_str().unwrap();
    dlq(&scenario, &["replay", first, "--set", "note=short"]).success();
    wait_for_letters(&scenario, 0);
    let expected = [
        (2, "c", Some(2)),
        (1, "r", Some(0)),
        (1, "u", Some(1)),
        (1, "d", None),
        (1, "tombstone", None),
    ];
    assert_eq!(versions(&scenario), expected.map(|(id, op, version)| (id, op.to_owned(), version)));
    assert_eq!(
        change_events(&scenario, "notes", 5)[0][3],
        json!({"id": 1, "version": 0, "note": "short"})
    );
}

#[test]
fn a_truncate_waits_for_its_tables_dead_letters() {
    let scenario = with_small_topic("");
    scenario.set("tables.truncates", true);
    let relay = scenario.start();
    scenario.db.execute("INSERT INTO notes VALUES (1, 0, repeat('x', 5000)); TRUNCATE notes");
    relay.wait_for_state("paused");
    relay.wait_for_log("waits for that table's dead letters");
    let topic = topic_of(&scenario, "notes");
    assert!(scenario.kafka.read(&topic).is_empty());
    dlq(&scenario, &["replay", "--all", "--set", "note=short"]).success();
    let records = scenario.kafka.wait_for_records(&topic, 2);
    assert_eq!(
        records.iter().map(|it| it.value_json()["op"].clone()).collect::<Vec<_>>(),
        ["c", "t"]
    );
    relay.wait_for_state("streaming");
}
