//! Kills under load, in the default delivery mode.

use crate::harness::{Load, Scenario, SlotWatch};

/// Runs `faults` under load, and verifies the events written before, during and after them.
fn assert_survives(scenario: &Scenario, faults: impl FnOnce(&dyn Fn())) {
    let watch = SlotWatch::start(scenario);
    let writers = scenario.write(Load { rate: 500, ..Load::seeded(11) });
    writers.wait_for_more(200);
    faults(&|| writers.wait_for_more(200));
    let mut ledger = writers.finish();
    scenario.wait_until_caught_up();
    ledger.set_slot_samples(watch.take());
    scenario.verify(&ledger);
}

#[test]
fn a_killed_relay_loses_nothing() {
    let scenario = Scenario::new();
    let mut relay = scenario.start();
    assert_survives(&scenario, |write_more| {
        for _ in 0..4 {
            relay.kill();
            write_more();
            relay = scenario.start();
            write_more();
        }
    });
}

#[test]
fn a_killed_broker_loses_nothing_even_if_the_relay_dies_meanwhile() {
    let scenario = Scenario::with_private_kafka();
    let mut relay = scenario.start();
    assert_survives(&scenario, |write_more| {
        scenario.kafka.kill(0);
        write_more();
        relay.wait_for_state("waiting");
        relay.wait_for_log("Kafka");
        scenario.kafka.start(0);
        relay.wait_for_state("streaming");

        // Records that were only in the relay's memory must be read from the WAL again.
        scenario.kafka.freeze(0);
        write_more();
        relay.kill();
        scenario.kafka.restart(0);
        relay = scenario.start();
        write_more();
    });
}

#[test]
fn a_crashed_postgres_loses_nothing() {
    let scenario = Scenario::with_private_postgres();
    let relay = scenario.start();
    assert_survives(&scenario, |write_more| {
        for _ in 0..2 {
            scenario.postgres.crash();
            relay.wait_for_state("waiting");
            scenario.postgres.start();
            write_more();
            relay.wait_for_state("streaming");
        }
    });
}
