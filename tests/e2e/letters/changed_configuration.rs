//! Dead letters that are replayed after the configuration has changed.

use serde_json::json;

use super::letter_fixtures::*;
use crate::harness::*;
use crate::tables::fixtures::{add_tables, change_events, topic_of};

/// Commits a row whose invalid headers make it a dead letter. Its key is its id.
fn insert_bad(scenario: &Scenario, id: &str, payload: &str, body: &str) {
    scenario.db.execute(&format!(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, headers, payload, body)
         VALUES ('{id}', 'order', '{id}', '[]', {payload}, {body})"
    ));
}

fn with_two_payloads() -> Scenario {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER id TYPE text, ADD body bytea");
    scenario.set("encoding.format", "raw");
    scenario
}

fn replay(scenario: &Scenario, id: &str) -> Output {
    dlq(scenario, &["replay", id, "--set", "headers={}"])
}

#[track_caller]
fn assert_stays_open(scenario: &Scenario, id: &str, reason: &str) {
    let output = replay(scenario, id);
    assert_eq!(output.status, 1, "{id}: {output:?}");
    assert_mentions(&output.stdout, &[reason]);
}

#[track_caller]
fn value_after_replay(scenario: &Scenario, id: &str) -> Option<Vec<u8>> {
    replay(scenario, id).success();
    record_of(scenario, id).value
}

#[test]
fn a_letter_gets_the_payload_of_the_current_column_or_stays_open() {
    let scenario = with_two_payloads();
    let relay = scenario.start();
    insert_bad(&scenario, "only-body", "NULL", r"'\x00ff'");
    insert_bad(&scenario, "both", "'1'", "'new'");
    insert_bad(&scenario, "only-payload", "'2'", "NULL");
    insert_bad(&scenario, "neither", "NULL", "NULL");
    insert_bad(&scenario, "kept", "'3'", "'unused'");
    wait_for_letters(&scenario, 5);
    relay.stop();

    let relay = scenario.set("outbox.columns.payload", "body").start();
    assert_eq!(value_after_replay(&scenario, "only-body"), Some(vec![0x00, 0xFF]));
    assert_eq!(value_after_replay(&scenario, "both"), Some(b"new".into()));
    assert_eq!(value_after_replay(&scenario, "neither"), None);
    assert_stays_open(&scenario, "only-payload", "would be a tombstone");
    let corrected = scenario.command(&["dlq", "replay", "only-payload", "--payload", "-"]);
    Relay::run(&corrected, "given").success();
    assert_eq!(record_of(&scenario, "only-payload").value_text(), Some("given"));
    relay.stop();

    let relay = scenario.set("outbox.columns.payload", false).start();
    assert_stays_open(&scenario, "kept", "outbox.columns.payload is false");
    relay.stop();
    scenario.db.execute("ALTER TABLE outbox RENAME payload TO content");
    let _relay = scenario.set("outbox.columns.payload", "content").start();
    assert_eq!(value_after_replay(&scenario, "kept"), Some(b"3".into()));
}

#[test]
fn a_letter_that_lacks_the_current_payload_column_stays_open() {
    let scenario = with_two_payloads();
    let relay = scenario.start();
    insert_bad(&scenario, "empty", "NULL", "'content'");
    insert_bad(&scenario, "full", "'1'", "'content'");
    wait_for_letters(&scenario, 2);
    relay.stop();
    scenario.db.execute("ALTER TABLE outbox RENAME body TO content");
    let _relay = scenario.set("outbox.columns.payload", "content").start();
    for id in ["empty", "full"] {
        assert_stays_open(&scenario, id, "does not have column content");
    }
    assert_eq!(scenario.records(), []);
}

#[test]
fn a_tables_change_is_not_replayed_as_an_event_or_with_made_up_values() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ADD amount int DEFAULT 7");
    scenario.unset("outbox").unset("encoding");
    add_tables(&scenario, &["outbox"]);
    let topic = topic_of(&scenario, "outbox");
    scenario.kafka.create_topic_with(&topic, 1, &[("max.message.bytes", "4000")]);
    let relay = scenario.set("tables.exclude_columns", "outbox.amount").start();
    scenario.insert(Event { correlation_id: Some("x".repeat(5000)), ..order("k") });
    wait_for_letters(&scenario, 1);
    relay.stop();
    let replay = ["replay", "--all", "--set", "correlation_id=short"];

    scenario.unset("tables").set("outbox.topic", scenario.topic()).set("encoding.format", "raw");
    scenario.db.execute(&format!("ALTER PUBLICATION {} ADD TABLE outbox", scenario.publication()));
    let relay = scenario.start();
    let refused = dlq(&scenario, &replay);
    assert_eq!((refused.status, scenario.records()), (1, vec![]), "{refused:?}");
    assert_mentions(&refused.stdout, &["is now an outbox"]);
    relay.stop();

    scenario.db.execute(&format!("ALTER PUBLICATION {} DROP TABLE outbox", scenario.publication()));
    scenario.unset("outbox").unset("encoding").db.execute("DELETE FROM outbox");
    add_tables(&scenario, &["outbox"]);
    let _relay = scenario.start();
    assert_mentions(&dlq(&scenario, &replay).stdout, &["column amount was left out"]);
    dlq(&scenario, &["replay", "--all", "--set", "amount=7"]).success();
    assert_eq!(change_events(&scenario, "outbox", 1)[0][3]["amount"], json!(7));
}
