//! SIGTERM and SIGINT.

use std::time::Duration;

use rustix::process::Signal;

use super::{insert_bulk, orders};
use crate::harness::{Delivery, Kafka, Ledger, Load, Postgres, Proxy, Scenario, wait_until};

#[test]
fn after_a_signal_under_load_the_next_start_repeats_nothing() {
    for delivery in Delivery::BOTH {
        let scenario = Scenario::new();
        let mut relay = scenario.set("delivery", delivery.name()).start();
        let writers = scenario.write(Load { rate: 1000, ..Load::seeded(5) });
        for signal in [Signal::TERM, Signal::INT, Signal::TERM] {
            writers.wait_for_more(300);
            relay.signal(signal);
            assert_eq!(relay.wait(), 0);
            relay = scenario.start();
        }
        let result = scenario.verify(&writers.finish());
        assert_eq!(result.duplicated, [""; 0]);
    }
}

#[test]
fn a_signal_inside_a_large_transaction_resumes_in_its_middle() {
    let scenario = Scenario::new();
    let link = Proxy::to(&scenario.postgres.address());
    let relay = scenario.set("postgres.url", scenario.db.at(&[link.address()]).url()).start();
    link.delay(Duration::from_millis(50));
    let ledger = insert_bulk(&scenario, 4000, 5000);
    scenario.wait_for_records(1);
    relay.stop();
    let published = scenario.records().len();
    assert!(published < ledger.len(), "the signal came too late to test anything");

    link.heal();
    let _relay = scenario.start();
    assert_eq!(scenario.verify(&ledger).records, ledger.len());
}

#[test]
fn a_broker_that_does_not_answer_holds_up_the_exit_only_until_the_deadline() {
    let scenario = Scenario::on(Postgres::shared(), Kafka::builder().proxied().start());
    let relay = scenario.set("shutdown_timeout", "1s").start();
    let events = orders(6, 2);
    scenario.insert_all(&events[..1]);
    scenario.wait_for_records(1);
    scenario.kafka.proxy(0).cut();
    scenario.insert_all(&events[1..]);
    wait_until("an unconfirmed record", || {
        relay.metric("postrider_oldest_unconfirmed_seconds") > Some(0.0)
    });

    relay.stop();
    assert!(relay.log().contains("still in the WAL"), "{}", relay.log());
    scenario.kafka.proxy(0).heal();
    let _relay = scenario.start();
    scenario.verify(&Ledger::of(&events));
}
