//! A timestamp that the relay chooses never makes a broker delete or reject the record.

use crate::harness::*;
use crate::letters::letter_fixtures::{replay_corrected, wait_for_letters};
use crate::tables::fixtures::{add_tables, in_order};

fn now_ms(scenario: &Scenario) -> i64 {
    scenario.db.number("SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint")
}

#[test]
fn a_transaction_with_a_replication_origin_gets_the_present_time() {
    let scenario = Scenario::with_private_postgres();
    scenario.db.execute(
        "CREATE TABLE items (id int PRIMARY KEY); SELECT pg_replication_origin_create('loader')",
    );
    add_tables(&scenario, &["items"]);
    // With limited retention, the relay would replace a very old timestamp anyway.
    scenario.kafka.alter_topic(&scenario.topic(), &[("retention.ms", "-1")]);
    let _relay = scenario.start();
    let start_ms = now_ms(&scenario);
    let mut loader = scenario.db.connect();
    loader.batch_execute("SELECT pg_replication_origin_session_setup('loader')").unwrap();
    loader
        .batch_execute(&format!("{}; INSERT INTO items VALUES (1)", insert_sql(&[order("key")])))
        .unwrap();
    for records in [scenario.wait_for_records(1), in_order(&scenario, "items", 1)] {
        assert!(records[0].timestamp >= start_ms, "{records:?}");
    }
}

#[test]
fn a_late_or_replayed_event_keeps_its_commit_time_only_where_the_topic_will_keep_it() {
    let scenario = Scenario::new();
    let topics = [
        ("lasting", "retention.ms", "-1"),
        ("brief", "retention.ms", "4000"),
        ("strict", "message.timestamp.before.max.ms", "4000"),
    ];
    for (name, setting, value) in topics {
        scenario.kafka.create_topic_with(&scenario.topic_of(name), 1, &[(setting, value)]);
    }
    let relay = scenario.start();
    let invalid = topics.map(|(name, ..)| order("replayed").with_aggregate_type(name).invalid());
    let letters = scenario.insert_all(&invalid);
    wait_for_letters(&scenario, 3);
    relay.stop();
    scenario.insert_all(&topics.map(|(name, ..)| order("late").with_aggregate_type(name)));
    let committed_ms = now_ms(&scenario);
    wait_until("the events to outlive the limits", || now_ms(&scenario) > committed_ms + 4000);

    let mut readers =
        topics.map(|it| scenario.kafka.reader(&scenario.topic_of(it.0), Isolation::Committed));
    let _relay = scenario.start();
    for ((reader, id), (name, ..)) in readers.iter_mut().zip(&letters).zip(topics) {
        let late = reader.next_within(WAIT_TIMEOUT).unwrap();
        replay_corrected(&scenario, id, &[]).success();
        for record in [late, reader.next_within(WAIT_TIMEOUT).unwrap()] {
            assert_eq!(record.timestamp <= committed_ms, name == "lasting", "{name}: {record:?}");
        }
    }
}
