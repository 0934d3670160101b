//! Each change's place in its transaction, and the BEGIN and END records.

use serde_json::{Value, json};

use crate::harness::*;
use crate::tables::fixtures::*;

const CHANGES: i64 = 3000;

#[test]
fn changes_are_numbered_and_counted_once_though_the_relay_is_killed_inside_the_transaction() {
    let tables = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); CREATE TABLE other (id int)";
    let scenario = capturing(Scenario::new(), &["a", "b"], tables);
    scenario.set("tables.transaction_metadata", true).set("delivery", "exactly-once");
    // Without its topic, the change of `b` keeps the relay inside the transaction.
    scenario.set("kafka.topics.create", false).set("bad_events.policy", "stop");
    let boundaries = scenario.topic_of("transaction");
    for topic in [&topic_of(&scenario, "a"), &boundaries] {
        scenario.kafka.create_topic(topic, 1);
    }
    let relay = scenario.start();
    scenario.db.execute("INSERT INTO other VALUES (1)");
    scenario.db.execute(&format!(
        "BEGIN; INSERT INTO a SELECT generate_series(1, {CHANGES}); INSERT INTO b VALUES (1);
         DELETE FROM a WHERE id = 1; COMMIT"
    ));
    relay.wait_for_log(&topic_of(&scenario, "b"));
    relay.kill();
    scenario.kafka.create_topic(&topic_of(&scenario, "b"), 1);
    let _relay = scenario.start();

    let records = scenario.kafka.wait_for_records(&boundaries, 2);
    let [begin, end] = &Vec::from_iter(records.iter().map(Record::value_json))[..] else {
        panic!("{} records of one transaction", records.len());
    };
    assert_eq!(
        [&begin["status"], &end["status"], &end["id"]],
        [&json!("BEGIN"), &json!("END"), &begin["id"]]
    );
    assert_eq!(end["event_count"], CHANGES + 2);
    assert_eq!(
        end["data_collections"],
        json!([
            {"data_collection": "public.a", "event_count": CHANGES + 1},
            {"data_collection": "public.b", "event_count": 1},
        ])
    );
    let place = |record: &Record| -> Value { record.value_json()["transaction"].take() };
    let at =
        |all, own| json!({"id": begin["id"], "total_order": all, "data_collection_order": own});
    let of_a = in_order(&scenario, "a", CHANGES as usize + 2);
    assert_eq!(place(&of_a[0]), at(1, 1));
    assert_eq!(place(&in_order(&scenario, "b", 1)[0]), at(CHANGES + 1, 1));
    assert_eq!(place(&of_a[CHANGES as usize]), at(CHANGES + 2, CHANGES + 1));
}
