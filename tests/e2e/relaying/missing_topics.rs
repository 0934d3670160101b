//! Events whose topics do not exist.

use super::assert_has;
use crate::harness::*;
use crate::letters::letter_fixtures::{count, wait_for_count};
use crate::tables::fixtures::{add_tables, topic_of, wait_for_ids};

fn for_missing_topics(topics: usize) -> Vec<Event> {
    (0..topics).map(|n| order("key").with_aggregate_type(&format!("typo{n}"))).collect()
}

#[test]
fn a_missing_topic_holds_only_its_own_events_and_they_keep_their_order() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let refunds = |count| {
        Vec::from_iter(
            (0..count).map(|n| order(&format!("key-{}", n % 3)).with_aggregate_type("refund")),
        )
    };
    let mut ids = scenario.insert_all(&refunds(6));
    scenario.insert_all(&[for_missing_topics(1000), vec![order("key")]].concat());
    scenario.wait_for_records(1);
    assert!(!relay.log().contains("waiting: "), "{}", relay.log());
    wait_for_count(&scenario, "closed_at IS NULL", 1006);

    let topic = scenario.topic_of("refund");
    scenario.kafka.create_topic(&topic, 1);
    while count(&scenario, "closed_at IS NOT NULL") == 0 {
        ids.extend(scenario.insert_all(&refunds(3)));
    }
    let records = scenario.kafka.wait_for_records(&topic, ids.len());
    assert!(records.iter().map(Record::id).eq(&ids));
}

#[test]
fn missing_topics_share_one_grace_period_and_the_stream_survives_it() {
    let scenario = Scenario::new();
    let relay = scenario.set("kafka.topics.missing_after", "8s").start();
    scenario.insert_all(&for_missing_topics(30));
    relay.wait_for_log("waiting: ");
    // More than the replication connection's buffers hold piles up meanwhile.
    let large = || order("key").with_field("customer_id", "x".repeat(20_000));
    (0..20).for_each(|_| drop(scenario.insert_all(&[(); 20].map(|()| large()))));
    scenario.wait_for_records(400);
    assert_eq!(relay.metric("postrider_leaderships_total"), Some(1.0), "{}", relay.log());
}

#[test]
fn a_topic_that_was_in_use_is_waited_for() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    scenario.insert(order("key"));
    scenario.wait_until_caught_up();
    relay.stop();
    scenario.kafka.delete_topic(&scenario.topic());
    let id = scenario.insert(order("key"));
    let relay = scenario.spawn();
    assert_has(&relay.wait_for_log("waiting: "), &[&scenario.topic(), "does not exist"]);
    scenario.kafka.create_topic(&scenario.topic(), 3);
    assert_eq!(scenario.wait_for_records(1)[0].id(), id);
}

#[test]
fn many_new_topics_are_created_while_the_stream_goes_on() {
    let scenario = Scenario::new();
    let _relay =
        scenario.set("kafka.topics.create", true).set("kafka.topics.partitions", 1).start();
    let ids = scenario.insert_all(&for_missing_topics(60));
    scenario.insert(order("key"));
    scenario.wait_for_records(1);
    let last = scenario.kafka.wait_for_records(&scenario.topic_of("typo59"), 1);
    assert_eq!(last[0].id(), ids[59]);
    wait_for_count(&scenario, "closed_at IS NULL", 0);
    assert!(count(&scenario, "closed_as = 'replayed'") > 0);
}

#[test]
fn a_snapshot_waits_for_its_topic_and_the_outbox_does_not() {
    let scenario = Scenario::new();
    add_tables(&scenario, &["/public\\.items/"]);
    let relay = scenario.set("kafka.topics.create", false).start();
    scenario
        .db
        .execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1), (2)");
    relay.wait_for_log("the snapshot of public.items waits");
    scenario.db.execute("DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (3)");
    scenario.insert(order("key"));
    scenario.wait_for_records(1);
    scenario.kafka.create_topic(&topic_of(&scenario, "items"), 3);
    wait_for_ids(&scenario, "items", &[1, 3]);
}
