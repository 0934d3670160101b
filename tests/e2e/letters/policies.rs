//! What each bad-event policy does with the events that follow a bad one.

use super::letter_fixtures::*;
use crate::harness::*;

#[test]
fn hold_key_holds_one_key_of_one_topic_across_a_restart() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    scenario.kafka.create_topic(&scenario.topic_of("other"), 1);
    let relay = scenario.start();
    let keyless = |event| Event { key: None, ..event };
    let (bad, first, second) = (order("k").invalid(), order("k"), order("k"));
    scenario.insert_all(&[bad.clone(), first.clone(), keyless(order("").invalid())]);
    wait_for_letters(&scenario, 3);
    relay.kill();

    let _relay = scenario.start();
    scenario.insert_all(&[second.clone(), order("k").with_aggregate_type("other")]);
    publish(&scenario, keyless(order("")));
    publish(&scenario, order("free"));
    scenario.kafka.wait_for_records(&scenario.topic_of("other"), 1);
    assert_eq!(
        field_values(&wait_for_letters(&scenario, 4), "kind"),
        ["misfit", "held", "misfit", "held"]
    );
    assert_eq!(ids_of(&scenario, "k"), [] as [&str; 0]);

    assert_eq!(dlq(&scenario, &["discard", &bad.id]).success().stdout, "1 discarded\n");
    let third = publish(&scenario, order("k"));
    assert_eq!(ids_of(&scenario, "k"), [&first.id, &second.id, third.id()]);
    assert_eq!(count(&scenario, "true"), 4);
}

#[test]
fn dead_letter_policy_lets_the_keys_later_events_pass() {
    let scenario = Scenario::new();
    let _relay = scenario.set("bad_events.policy", "dead-letter").start();
    let ids = scenario.insert_all(&[order("k").invalid(), order("k").invalid(), order("k")]);
    assert_eq!(field_values(&wait_for_letters(&scenario, 2), "kind"), ["misfit", "misfit"]);
    replay_corrected(&scenario, &ids[1], &[]).success();
    assert_eq!(ids_of(&scenario, "k"), [&*ids[2], &ids[1]]);
    assert_eq!(field_values(&open_letters(&scenario), "id"), ids[..1]);
}

#[test]
fn stop_policy_blocks_with_the_id_and_the_reason_and_resumes_once_fixed() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    let relay = scenario.set("bad_events.policy", "stop").start();
    let events = [order("a"), order("b").with_field("note", "hunter2"), order("c")];
    let ids = events.clone().map(|event| scenario.insert(event));
    relay.wait_for_state("blocked");
    assert_mentions(&relay.wait_for_log("blocked"), &[&ids[1], "$.note", "hold-key"]);
    assert_eq!(relay.get("/ready").unwrap().status, 503);
    assert_eq!(scenario.wait_for_records(1).len(), 1);
    assert!(!relay.log().contains("hunter2"));
    relay.stop();

    let output = scenario.run(&["run", "--exit-on-blocked"]);
    assert_eq!(output.status, 3, "{output:?}");
    assert_mentions(&output.stderr, &[&ids[1], "$.note"]);

    let relay = scenario.spawn();
    relay.wait_for_state("blocked");
    scenario.write_schema("OrderCreated", order_schema(&[optional("note")]));
    relay.wait_for_state("streaming");
    scenario.verify(&Ledger::of(&events));
    assert!(scenario.db.is_true("SELECT to_regnamespace('postrider') IS NULL"));
    assert_eq!(dlq(&scenario, &["list"]).success().stdout, "No dead letters.\n");
}

#[test]
fn max_open_pauses_also_inside_a_transaction_and_after_a_restart_until_a_replay() {
    for delivery in Delivery::BOTH {
        let scenario = scenario_with_delivery(delivery);
        let relay = scenario.set("bad_events.max_open", 3).start();
        let mut events = vec![order("k").invalid()];
        events.extend(["k", "k", "k", "free", "k"].map(order));
        scenario.insert_all(&events);
        relay.wait_for_state("paused");
        assert_mentions(&relay.wait_for_log("paused"), &["bad_events.max_open", "dlq replay"]);
        wait_for_letters(&scenario, 3);
        relay.kill();

        let relay = scenario.spawn();
        relay.wait_for_state("paused");
        replay_corrected(&scenario, &events[0].id, &[]).success();
        scenario.verify(&Ledger::of(&events));
        relay.wait_for_state("streaming");
        assert_eq!(count(&scenario, "true"), 3);
    }
}
