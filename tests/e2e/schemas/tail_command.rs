//! `tail`. Its output for each format is tested with that format.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::schema_fixtures::*;
use crate::harness::*;

#[test]
fn tail_prints_events_and_tombstones_and_continues_past_what_it_cannot_decode() {
    let scenario = Scenario::new();
    scenario.set("outbox.topic", scenario.topic_of("one.{aggregatetype}"));
    let topic = scenario.topic_of("one.order");
    scenario.kafka.create_topic(&topic, 1);
    scenario.kafka.produce(&topic, None, Some(b"not Avro"));
    scenario.kafka.produce(&topic, None, Some(b"\0\x7F\xFF\xFF\xFFx"));
    let _relay = scenario.start();
    let key = "k\u{1B}[2J\u{9B}";
    let ids = scenario.insert_all(&[order(key), Event { payload: None, ..order("k") }]);

    let arguments = ["tail", &topic, "--from-beginning", "--count", "4", "--json"];
    let (text, json) =
        (scenario.run(&arguments[..5]).success(), scenario.run(&arguments).success());
    let lines: Vec<Value> = json.stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines[0]["value"], "not Avro");
    assert_mentions(lines[0]["error"].as_str().unwrap(), &["zero byte"]);
    assert_mentions(lines[1]["error"].as_str().unwrap(), &["no schema 2147483647"]);
    let event = &lines[2];
    assert_eq!(
        json!([event["id"], event["key"], event["offset"], event["record"], event["error"]]),
        json!([ids[0], key, 2, "shop.OrderCreated", null])
    );
    assert_eq!(
        json!([event["value"]["currency"], event["headers"]["type"]]),
        json!(["BRL", "OrderCreated"])
    );
    assert_eq!(json!([lines[3]["value"], lines[3]["value_encoding"]]), json!([null, "null"]));

    assert_eq!(text.stdout.lines().count(), 4);
    assert_mentions(
        &text.stdout,
        &["cannot decode", &ids[0], "\"amount_cents\":1990", "(tombstone)"],
    );
    assert!(!(text.stdout + &json.stdout).contains(['\u{1B}', '\u{9B}']));
}

#[test]
fn tail_follows_new_events_on_the_outboxes_topics_and_on_new_ones() {
    let scenario = Scenario::new();
    scenario.set("kafka.checkpoint_topic", scenario.topic_of("progress"));
    let stranger = unique("stranger");
    scenario.kafka.create_topic(&stranger, 1);
    let _relay = scenario.start();
    publish(&scenario, order("old"));
    let command = scenario.command(&["tail", "--count", "2"]);
    let tail = Process::spawn(&command, &scenario.folder.join("tail.log"));
    tail.wait_until("its start", || tail.log().contains('\n'));
    assert_eq!(tail.log(), format!("Following {}.\n", scenario.topic()));

    scenario.kafka.produce(&stranger, None, Some(b"foreign"));
    let first = scenario.insert(order("a"));
    scenario.kafka.create_topic(&scenario.topic_of("late"), 2);
    let second = scenario.insert(order("b").with_aggregate_type("late"));
    assert_eq!(tail.wait(), 0);
    assert_mentions(&tail.log(), &[&first, &second]);
}

#[test]
fn tail_skips_aborted_records_and_commits_nothing() {
    let scenario = Scenario::new();
    let topic = scenario.topic();
    let mut settings = scenario.kafka.client_config();
    let producer: BaseProducer = settings.set("transactional.id", &topic).create().unwrap();
    producer.init_transactions(WAIT_TIMEOUT).unwrap();
    let send = |value: &str| {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload(value)).unwrap();
        producer.flush(WAIT_TIMEOUT).unwrap();
    };
    send("aborted");
    producer.abort_transaction(WAIT_TIMEOUT).unwrap();
    send("committed");
    producer.commit_transaction(WAIT_TIMEOUT).unwrap();
    assert_eq!(tail(&scenario, 1)[0]["value"], "committed");

    let mut settings = scenario.kafka.client_config();
    let group: BaseConsumer = settings.set("group.id", "postrider-tail").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition(&topic, 0);
    let committed = wait_for("the group's offsets", || {
        group.committed_offsets(partitions.clone(), Duration::from_secs(5)).ok()
    });
    assert_eq!(committed.elements()[0].offset(), Offset::Invalid);
}

#[test]
fn tail_says_so_when_no_broker_answers() {
    let (scenario, port) = (Scenario::new(), Port::reserve());
    let output = scenario.set("kafka.brokers", port.address()).run(&["tail"]);
    assert_eq!(output.status, 1);
    assert_mentions(&output.stderr, &[&port.address(), "kafka.brokers"]);
}
