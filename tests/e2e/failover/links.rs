//! Network connections that fail silently, and topics that change while the relay runs.

use std::time::Duration;

use super::{wait_for_progress, wait_until_busy};
use crate::harness::*;

/// A Kafka request starts with a four-byte length and a two-byte API key.
fn is_end_of_transaction(request: &[u8]) -> bool {
    const END_TXN: [u8; 2] = [0, 26];
    request.get(4..6) == Some(&END_TXN)
}

#[test]
fn the_checkpoint_decides_whether_an_unanswered_commit_succeeded() {
    let scenario = Scenario::on(Postgres::shared(), Kafka::builder().proxied().start());
    let relay = scenario.set("delivery", "exactly-once").start();
    let writers = scenario.write(Load { rate: 100, ..Load::seeded(31) });
    let hidden = || {
        let written = scenario.kafka.read_with(&scenario.topic(), Isolation::Uncommitted);
        written.len().saturating_sub(scenario.records().len())
    };
    for (round, delivers) in [true, false].into_iter().enumerate() {
        wait_for_progress(&scenario, &writers);
        scenario.kafka.proxy(0).cut_at(CutTrigger { is_match: is_end_of_transaction, delivers });
        relay.wait_until("the commit to be given up", || {
            relay.log().matches("a Kafka commit was not confirmed").count() > round
        });
        assert_eq!(hidden() == 0, delivers, "the commit's true outcome");
        scenario.kafka.proxy(0).heal();
    }
    wait_for_progress(&scenario, &writers);
    scenario.verify(&writers.finish());
}

#[test]
fn a_commit_that_arrives_after_its_own_retry_cannot_end_the_next_transaction() {
    let scenario = Scenario::on(Postgres::shared(), Kafka::builder().proxied().start());
    scenario
        .set("kafka.properties.socket.timeout.ms", "2000")
        .set("kafka.topics.missing_after", "1h");
    let relay = scenario.set("delivery", "exactly-once").start();
    let (caught, is_caught) = std::sync::mpsc::channel();
    let mut caught = Some(caught);
    scenario.kafka.proxy(0).hold(move |request| {
        caught.take_if(|_| is_end_of_transaction(request)).is_some_and(|it| it.send(()).is_ok())
    });
    is_caught.recv_timeout(WAIT_TIMEOUT).unwrap();
    let mut events = vec![order("key")];
    scenario.insert_all(&events);
    scenario.wait_until_caught_up();

    // The Kafka transaction stays open while the relay waits for the last event's topic.
    events.push(order("key"));
    scenario.insert_all(&[events[1].clone(), order("key").with_aggregate_type("late")]);
    let mut reader = scenario.kafka.reader(&scenario.topic(), Isolation::Uncommitted);
    while reader.next_within(WAIT_TIMEOUT).unwrap().id() != events[1].id {}
    relay.kill();
    scenario.kafka.proxy(0).heal();
    poll(Duration::from_secs(2), || (scenario.records().len() > 1).then_some(()));
    scenario.kafka.create_topic(&scenario.topic_of("late"), 1);
    let _relay = scenario.start();
    scenario.wait_until_caught_up();
    scenario.verify(&Ledger::of(&events));
}

#[test]
fn half_open_connections_to_postgres_and_kafka_are_replaced_in_both_modes() {
    let (postgres, kafka) = (Postgres::shared(), Kafka::builder().proxied().start());
    let postgres_link = Proxy::to(&postgres.address());
    let runs = Delivery::BOTH.map(|delivery| {
        let scenario = Scenario::on(postgres.clone(), kafka.clone());
        scenario
            .set("delivery", delivery.name())
            .set("postgres.url", scenario.db.at(&[postgres_link.address()]).url())
            .set("postgres.timeout", "3s")
            .set("kafka.properties.socket.timeout.ms", "3000");
        let relay = scenario.start();
        let writers = scenario.write(Load { rate: 100, ..Load::seeded(32) });
        wait_until_busy(&scenario, &writers);
        (relay, writers, scenario)
    });
    for link in [&postgres_link, kafka.proxy(0)] {
        link.leave_half_open();
        for (_, writers, scenario) in &runs {
            wait_for_progress(scenario, writers);
        }
    }
    for (_relay, writers, scenario) in runs {
        scenario.verify(&writers.finish());
    }
}

#[test]
fn a_changed_partition_count_is_reported_whether_or_not_the_relay_was_running() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    scenario.insert(order("key"));
    scenario.wait_for_records(1);
    let is_reported = |relay: &Relay, change: &str| {
        let line = relay.wait_for_log(change);
        assert!(line.contains("ERROR") && line.contains(&scenario.topic()), "{line}");
        relay.wait_until("the metric", || {
            relay.metric("postrider_partition_count_changes_total") == Some(1.0)
        });
    };
    scenario.kafka.add_partitions(&scenario.topic(), 4);
    is_reported(&relay, "changed from 3 to 4");
    relay.stop();

    scenario.kafka.add_partitions(&scenario.topic(), 5);
    let relay = scenario.start();
    scenario.insert(order("key"));
    is_reported(&relay, "changed from 4 to 5");
    scenario.wait_for_records(2);
}
