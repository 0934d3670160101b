//! Which topic and partition an event goes to.

use serde_json::json;

use super::assert_has;
use crate::harness::{Scenario, order};

#[test]
fn keys_go_where_java_clients_put_them() {
    // From Utils.toPositive(Utils.murmur2(key)) % 12 in Kafka's Java client.
    let expected = [
        ("", 9),
        ("a", 4),
        ("ab", 2),
        ("abc", 3),
        ("abcd", 8),
        ("customer-1", 9),
        ("São Paulo", 0),
        ("5b1f0c1e-7a52-4c0b-9d57-0a6e3f2c8d41", 3),
    ];
    let scenario = Scenario::new();
    scenario.kafka.add_partitions(&scenario.topic(), 12);
    let _relay = scenario.start();
    scenario.insert_all(&expected.map(|(key, _)| order(key)));
    let records = scenario.wait_for_records(expected.len());
    for (key, partition) in expected {
        let record = records.iter().find(|record| record.key_text() == Some(key)).unwrap();
        assert_eq!(record.partition, partition, "{key:?}");
    }
}

#[test]
fn a_missing_topic_is_created_where_that_is_turned_on() {
    let scenario = Scenario::new();
    let topics = json!({"create": true, "partitions": 2, "config": {"retention.ms": "86400000"}});
    let _relay = scenario.set("kafka.topics", topics).start();
    let events = [(); 3].map(|()| order("key").with_aggregate_type("refund"));
    let ids = scenario.insert_all(&events);

    let topic = scenario.topic_of("refund");
    let records = scenario.kafka.wait_for_records(&topic, 3);
    assert!(records.iter().map(|record| record.id()).eq(&ids));
    assert_eq!(scenario.kafka.partitions(&topic), 2);
    assert_eq!(scenario.kafka.topic_config(&topic)["retention.ms"], "86400000");
}

#[test]
fn a_missing_topic_is_waited_for_where_that_is_set_and_nothing_overtakes_its_event() {
    let scenario = Scenario::new();
    let relay = scenario.set("kafka.topics.missing_after", "10m").start();
    let ids = scenario.insert_all(&[order("key").with_aggregate_type("refund"), order("key")]);
    let topic = scenario.topic_of("refund");
    assert_has(&relay.wait_for_log("waiting: "), &[&topic, "kafka.topics.create"]);
    assert!(scenario.records().is_empty() && !scenario.kafka.topics().contains(&topic));

    scenario.kafka.create_topic(&topic, 1);
    assert_eq!(scenario.kafka.wait_for_records(&topic, 1)[0].id(), ids[0]);
    assert_eq!(scenario.wait_for_records(1)[0].id(), ids[1]);
}
