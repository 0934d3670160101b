//! Checks that the oracle catches the bugs that `POSTRIDER_PLANT` injects into a debug build.
#![cfg(debug_assertions)]

use super::wait_until_busy;
use crate::harness::*;

fn start_with(scenario: &Scenario, bug: &str) -> Relay {
    let relay = Relay::spawn(scenario.command(&["run"]).env("POSTRIDER_PLANT", bug));
    relay.wait_for_state("streaming");
    relay
}

#[test]
fn confirming_on_receipt_or_at_a_keepalive_is_caught_and_a_correct_relay_passes() {
    let kafka = Kafka::builder().proxied().start();
    let runs = ["confirm-on-receipt", "confirm-keepalive-early", ""].map(|bug| {
        let scenario = Scenario::on(Postgres::shared(), kafka.clone());
        let relay = start_with(&scenario, bug);
        let writers = scenario.write(Load { rate: 100, ..Load::seeded(41) });
        wait_until_busy(&scenario, &writers);
        (bug, relay, writers, SlotWatch::start(&scenario), scenario)
    });

    kafka.proxy(0).cut();
    for (bug, relay, writers, watch, scenario) in &runs {
        writers.wait_for_more(30);
        let unpublished = scenario.db.current_lsn();
        if !bug.is_empty() {
            wait_until("the slot to run ahead", || watch.highest() >= Some(unpublished));
        }
        relay.kill();
    }
    kafka.proxy(0).heal();

    for (bug, _, writers, watch, scenario) in runs {
        let mut ledger = writers.finish();
        ledger.set_slot_samples(watch.take());
        // A slot ahead of the checkpoint blocks the relay, so restart only the one without a bug.
        if bug.is_empty() {
            let _relay = scenario.start();
            scenario.verify(&ledger);
        } else {
            let result = ledger.check(&scenario.records(), Delivery::AtLeastOnce);
            assert!(!result.is_clean() && !result.confirmed_early.is_empty(), "{bug}: {result}");
        }
    }
}

#[test]
fn a_checkpoint_outside_the_transaction_is_caught() {
    let scenario = Scenario::new();
    scenario.set("delivery", "exactly-once");
    let relay = start_with(&scenario, "checkpoint-outside-transaction");
    let writers = scenario.write(Load::seeded(42));
    wait_until_busy(&scenario, &writers);
    relay.kill();
    let _relay = scenario.start();
    let result = scenario.check_topic(&writers.finish());
    assert!(!result.is_clean() && !result.duplicated.is_empty(), "{result}");
}
