//! The comparison of the relay's first record in a topic with the last one there.

use serde_json::json;

use crate::harness::*;
use crate::tables::fixtures::*;

#[test]
fn relay_blocks_on_a_topic_whose_last_record_has_another_form() {
    let tables = "CREATE TABLE same (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)";
    let scenario = capturing(Scenario::new(), &["same", "other"], tables);
    scenario.set("kafka.check_takeover", true).set("tables.record", "row");
    let with_schema = br#"{"schema":{},"payload":{"id":0}}"#;
    for (table, key) in [("same", &br#"{"id":0}"#[..]), ("other", with_schema)] {
        let topic = topic_of(&scenario, table);
        scenario.kafka.create_topic(&topic, 1);
        scenario.kafka.produce(&topic, Some(key), Some(br#"{"id":0}"#));
        scenario.kafka.produce(&topic, Some(key), None);
    }
    let relay = scenario.start();
    scenario.db.execute("INSERT INTO same VALUES (1); INSERT INTO other VALUES (1)");
    relay.wait_for_state("blocked");
    relay.wait_for_log(
        "is a JSON object of id beside its schema, and the relay's would be a JSON object of id",
    );
    assert_eq!(scenario.kafka.read(&topic_of(&scenario, "other")).len(), 2);
    relay.stop();

    let _relay = scenario.set("kafka.check_takeover", false).start();
    scenario.kafka.wait_for_records(&topic_of(&scenario, "other"), 3);
    scenario.kafka.wait_for_records(&topic_of(&scenario, "same"), 3);
}

#[test]
fn delete_truncate_or_routed_table_is_no_mismatch() {
    let names = ["deleted", "deleting", "truncated", "shared"];
    let tables = names
        .map(|it| format!("CREATE TABLE {it} (id int PRIMARY KEY); INSERT INTO {it} VALUES (1);"));
    let scenario = capturing(Scenario::new(), &names, &tables.concat());
    let routed =
        json!({"match": ["archive"], "optional": true, "topic": topic_of(&scenario, "shared")});
    scenario.set("tables.rules", json!([routed])).set("kafka.check_takeover", true);
    scenario.set("tables.record", "row").set("tables.deletes", "null");
    scenario.set("tables.tombstones", false).set("tables.existing_rows", "skip");
    let (row, wider) = (r#"{"id":0}"#, r#"{"id":0,"year":1}"#);
    for (table, (key, value)) in names.iter().zip([
        (Some(row), "null"),
        (Some(row), row),
        (None, r#"{"op":"t"}"#),
        (Some(wider), wider),
    ]) {
        let topic = topic_of(&scenario, table);
        scenario.kafka.create_topic(&topic, 1);
        scenario.kafka.produce(&topic, key.map(str::as_bytes), Some(value.as_bytes()));
    }
    let _relay = scenario.start();
    scenario.db.execute("DELETE FROM deleting");
    scenario.db.execute(&names.map(|it| format!("INSERT INTO {it} VALUES (2);")).concat());
    for table in names {
        scenario.kafka.wait_for_records(&topic_of(&scenario, table), 2);
    }
}
