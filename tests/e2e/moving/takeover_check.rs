//! The comparison of the relay's first record in a topic with the last one there.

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
