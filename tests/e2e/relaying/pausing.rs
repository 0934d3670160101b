//! `pause` and `resume`.

use std::time::Duration;

use super::assert_has;
use crate::commands::support::{Diagnosis, json};
use crate::harness::*;
use crate::watching::browser::Browser;

#[test]
fn a_pause_holds_for_standbys_and_restarts_and_loses_and_repeats_nothing() {
    let scenario = Scenario::new();
    let (leader, standby) = (scenario.start(), scenario.spawn());
    standby.wait_for_state("standby");
    let writers = scenario.write(Load::default());
    writers.wait_for_more(20);
    let paused = scenario.run(&["pause", "--reason", "new <b>brokers"]).success().stdout;
    assert_has(&paused, &["is paused until", "of WAL for the slot", "more each hour"]);
    let published = scenario.records().len();
    assert!(leader.is_in("paused") && standby.is_in("paused"));

    leader.kill();
    let restarted = scenario.spawn();
    restarted.wait_for_state("paused");
    assert_eq!(restarted.get("/ready").unwrap().status, 200);
    assert!(restarted.metric("postrider_pause_seconds") > Some(0.0));
    let status = json(&scenario, &["status"], 0);
    assert_eq!([&status["state"], &status["pause"]["reason"]], ["paused", "new <b>brokers"]);
    assert_has(&scenario.run(&["status"]).stdout, &["of WAL for the slot", "postrider resume"]);
    assert_has(Diagnosis::of(&scenario).finds("warning", "slot", "paused the relay"), &["resume"]);
    let mut browser = Browser::open(&restarted.url("/"));
    assert_has(
        &browser.wait_for_text("#banner", "of WAL for the slot"),
        &["new <b>brokers", "postrider resume"],
    );
    browser.assert_fits("paused");
    writers.wait_for_more(20);
    holds_for(Duration::from_secs(1), "nothing to be published", || {
        scenario.records().len() == published
    });

    assert_has(&scenario.run(&["resume"]).success().stdout, &["is streaming"]);
    assert_has(&scenario.run(&["resume"]).success().stdout, &["was not paused"]);
    // The pause ended with a checkpoint, so even at-least-once delivery repeats nothing.
    let ledger = writers.finish();
    let is_done = || scenario.slot_position() >= Some(scenario.db.current_lsn());
    ledger
        .check_topic(&scenario.kafka, &scenario.topic(), Delivery::ExactlyOnce, is_done)
        .assert_clean();
    assert_eq!(restarted.metric("postrider_pause_seconds"), Some(0.0));
}

#[test]
fn a_relay_without_tables_of_its_own_pauses_while_stopped_and_a_teardown_ends_that() {
    let scenario = Scenario::new();
    scenario.set("bad_events.policy", "stop");
    assert_has(&scenario.run(&["pause"]).stderr, &["There is nothing to pause"]);
    scenario.start().stop();
    scenario.run(&["pause"]).success();
    assert_has(&scenario.run(&["status"]).stdout, &["is stopped", "paused the relay"]);
    let relay = scenario.spawn();
    relay.wait_for_state("paused");
    relay.stop();
    scenario.run(&["teardown", "--yes"]).success();
    scenario.start();
}

#[test]
fn a_pause_waits_for_the_existing_rows_which_would_otherwise_be_read_again() {
    const ROWS: usize = 60_000;
    let scenario = Scenario::new();
    scenario.db.execute(&format!(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload)
         SELECT gen_random_uuid(), 'order', n, 'OrderCreated', '{{}}' FROM generate_series(1, {ROWS}) n"
    ));
    scenario.set("outbox.existing_rows", "publish").set("encoding.format", "json");
    let relay = scenario.unset("encoding.schemas").spawn();
    relay.wait_for_state("snapshotting");
    wait_until("the slot", || scenario.slot_position().is_some());
    scenario.run(&["pause", "--wait", "5m"]).success();
    assert_eq!(scenario.records().len(), ROWS);
}
