//! Servers that are down or slow.

use std::time::Duration;

use super::{insert_bulk, orders};
use crate::harness::{
    HttpProxy, Kafka, Ledger, Postgres, Proxy, Scenario, holds_for, order, wait_until,
};

#[test]
fn a_start_waits_for_each_server_in_turn_and_says_which() {
    let scenario = Scenario::new();
    let postgres = Proxy::to(&scenario.postgres.address());
    let kafka = Proxy::to(&scenario.kafka.direct_brokers());
    let registry = HttpProxy::to(&scenario.registry.url());
    scenario
        .set("postgres.url", scenario.db.at(&[postgres.address()]).url())
        .set("kafka.brokers", kafka.address())
        .set("registry.url", registry.url());
    postgres.cut();
    kafka.cut();
    registry.answer_with(503);

    let relay = scenario.spawn();
    relay.wait_for_state("waiting");
    relay.wait_for_log("PostgreSQL");
    postgres.heal();
    relay.wait_for_log("cannot reach Kafka");
    kafka.heal();
    relay.wait_for_state("streaming");
    let events = orders(3, 1);
    scenario.insert_all(&events);
    relay.wait_for_state("waiting");
    relay.wait_for_log("503");
    registry.heal();
    scenario.verify(&Ledger::of(&events));
}

#[test]
fn back_pressure_neither_times_out_the_walsender_nor_keeps_postgres_from_stopping() {
    let kafka = Kafka::builder().proxied().start();
    let scenario = Scenario::on(Postgres::private(), kafka);
    let relay = scenario.set("postgres.timeout", "2s").start();
    let first = order("first");
    scenario.insert(first.clone());
    scenario.wait_until_caught_up();
    let walsender = || scenario.db.slot_value(&scenario.slot(), "active_pid");
    let holder = walsender();

    scenario.kafka.proxy(0).stall();
    let before = scenario.db.current_lsn();
    let mut ledger = insert_bulk(&scenario, 4000, 10_000);
    ledger.expect_all(&[first]);
    wait_until("the walsender to wait for the relay", || {
        scenario.db.is_true(
            "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'WalSenderWriteData')",
        )
    });
    relay.wait_for_state("waiting");
    holds_for(Duration::from_secs(4), "the same walsender", || walsender() == holder);
    assert!(relay.metric("postrider_oldest_unconfirmed_seconds").unwrap() > 3.0);
    let after = scenario.db.current_lsn();
    assert!(before < after && scenario.slot_position() < Some(after));

    scenario.postgres.stop();
    scenario.postgres.start();
    scenario.kafka.proxy(0).heal();
    scenario.verify(&ledger);
    assert!(!scenario.postgres.log().contains("due to replication timeout"));
}

#[test]
fn a_streaming_relay_lets_postgres_finish_a_fast_or_smart_shutdown() {
    let scenario = Scenario::with_private_postgres();
    let relay = scenario.start();
    let events = orders(2, 1);
    for (event, stop) in events.iter().zip([Postgres::stop, Postgres::stop_smart]) {
        scenario.insert(event.clone());
        stop(&scenario.postgres);
        relay.wait_for_state("waiting");
        scenario.postgres.start();
        relay.wait_for_state("streaming");
    }
    assert_eq!(scenario.verify(&Ledger::of(&events)).records, 2);
}
