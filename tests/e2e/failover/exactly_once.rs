//! What a `read_committed` consumer sees in exactly-once mode.

use std::collections::HashSet;

use super::{wait_for_progress, wait_until_busy};
use crate::harness::*;

/// Uses a topic of one partition, where a skipped offset shows each transaction marker.
fn scenario_with_one_partition() -> (Scenario, String) {
    let scenario = Scenario::new();
    let topic = scenario.topic_of("single");
    scenario.kafka.create_topic(&topic, 1);
    scenario.set("delivery", "exactly-once").set("outbox.topic", topic.as_str());
    (scenario, topic)
}

fn kafka_transactions(records: &[Record]) -> Vec<&[Record]> {
    records.chunk_by(|one, next| next.offset == one.offset + 1).collect()
}

#[test]
fn kafka_transactions_carry_many_database_transactions_and_end_where_one_ends() {
    const TRANSACTIONS: usize = 400;
    const ROWS: usize = 7;
    let (scenario, topic) = scenario_with_one_partition();
    scenario.start().stop();
    let transaction = |_| {
        let rows = Vec::from_iter((0..ROWS).map(|_| order("key")));
        format!("BEGIN; {}; COMMIT;", insert_sql(&rows))
    };
    scenario.db.execute(&String::from_iter((0..TRANSACTIONS).map(transaction)));

    let _relay = scenario.start();
    let records = scenario.kafka.wait_for_records(&topic, TRANSACTIONS * ROWS);
    let sizes = Vec::from_iter(kafka_transactions(&records).iter().map(|records| records.len()));
    assert!(sizes.iter().all(|size| size % ROWS == 0), "{sizes:?}");
    assert!(sizes.len() <= TRANSACTIONS / 4, "{sizes:?}");
}

#[test]
fn a_database_transaction_past_the_size_bound_is_split() {
    let (scenario, topic) = scenario_with_one_partition();
    let _relay = scenario.set("encoding.format", "raw").unset("encoding.schemas").start();
    let ids = scenario.db.column(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload)
         SELECT gen_random_uuid(), 'order', 'key', 'Large', to_jsonb(repeat('x', 500000))
         FROM generate_series(1, 140) RETURNING id",
    );
    let records = scenario.kafka.wait_for_records(&topic, ids.len());
    assert_eq!(Vec::from_iter(records.iter().map(Record::id)), ids);
    assert!(kafka_transactions(&records).len() > 1);
}

#[test]
fn a_database_transaction_past_the_time_bound_is_split_and_resumes_midway_after_a_kill() {
    let scenario = Scenario::new();
    scenario.set("delivery", "exactly-once").set("kafka.topics.missing_after", "10m");
    let relay = scenario.start();
    let mut events = Vec::from_iter((0..101).map(|number| order(&format!("key-{}", number % 7))));
    events[50] = order("key").with_aggregate_type("late");
    scenario.insert_all(&events);
    assert_eq!(scenario.wait_for_records(50).len(), 50);
    relay.kill();

    let late_topic = scenario.topic_of("late");
    scenario.kafka.create_topic(&late_topic, 1);
    let _relay = scenario.start();
    let late = events.remove(50);
    scenario.verify(&Ledger::of(&events));
    let records = scenario.kafka.wait_for_records(&late_topic, 1);
    Ledger::of(&[late]).check(&records, Delivery::ExactlyOnce).assert_clean();
}

#[test]
fn the_mode_can_change_either_way_after_a_stop_or_a_kill() {
    let scenario = Scenario::new();
    let mut relay = scenario.start();
    let writers = scenario.write(Load::seeded(22));
    let mut change_both_ways = |end: fn(&Relay)| {
        for delivery in [Delivery::ExactlyOnce, Delivery::AtLeastOnce] {
            wait_until_busy(&scenario, &writers);
            end(&relay);
            relay = scenario.set("delivery", delivery.name()).start();
        }
        wait_for_progress(&scenario, &writers);
    };
    change_both_ways(Relay::stop);
    let records = scenario.records();
    assert_eq!(records.iter().map(Record::id).collect::<HashSet<_>>().len(), records.len());
    change_both_ways(|relay| relay.kill());
    scenario.verify(&writers.finish());
}
