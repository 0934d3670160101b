//! `postrider setup`, and a relay that may create nothing.

use std::process::Command;

use serde_json::json;

use super::{assert_has, orders};
use crate::commands::support::{Diagnosis, json};
use crate::harness::{Ledger, Login, Process, Scenario, insert_sql};

#[track_caller]
fn relays_what_is_written_before_it_starts(scenario: &Scenario) {
    let events = orders(3, 2);
    scenario.insert_all(&events);
    let _relay = scenario.start();
    scenario.verify(&Ledger::of(&events));
}

#[track_caller]
fn run_printed_script(scenario: &Scenario) {
    let script = scenario.run(&["setup", "--print"]).success().stdout;
    assert_has(&script, &["kafka-topics.sh", "kafka-acls.sh", &scenario.checkpoint_topic()]);
    assert_eq!(scenario.slot_position(), None);
    let mut psql = Command::new(scenario.postgres.version().program("psql"));
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &scenario.db.url(), "--file"]);
    Process::run(psql.arg(scenario.folder.write("setup.sql", script))).success();
}

#[test]
fn setup_creates_the_objects_that_the_relay_may_not_create() {
    let scenario = Scenario::new();
    let topic = scenario.topic_of("fixed");
    scenario.set("postgres.create", false).set("outbox.topic", topic.as_str());
    let planned = scenario.run(&["setup", "--dry-run"]).success().stdout;
    assert_has(&planned, &["would create publication", &topic, &scenario.slot()]);
    assert!(!scenario.kafka.topics().contains(&scenario.checkpoint_topic()));

    let refusal = scenario.run(&["run"]);
    assert_eq!(refusal.status, 2);
    assert_has(&refusal.stderr, &["postgres.create is false", "CREATE PUBLICATION"]);
    assert_eq!(scenario.db.number("SELECT count(*) FROM pg_publication"), 0);

    scenario.run(&["setup"]).success();
    assert_eq!(scenario.kafka.partitions(&topic), 6);
    assert_eq!(scenario.run(&["setup"]).success().stdout, "Nothing is missing.\n");
    scenario.set("outbox.topic", scenario.topic());
    relays_what_is_written_before_it_starts(&scenario);
}

#[test]
fn the_printed_script_is_all_that_an_ordinary_role_needs() {
    let scenario = Scenario::new();
    let role = scenario.postgres.create_role(Login::Scram, "secret", "");
    scenario.set("postgres.url", scenario.db.as_user(&role, "secret").url());
    scenario.set("postgres.create", false);
    run_printed_script(&scenario);
    relays_what_is_written_before_it_starts(&scenario);
}

#[test]
fn setup_leaves_the_slot_to_the_first_start_if_there_are_rows_to_publish() {
    let scenario = Scenario::new();
    let events = orders(3, 1);
    scenario.insert_all(&events);
    scenario.set("outbox.existing_rows", "publish");
    assert_has(&scenario.run(&["setup"]).success().stdout, &["left to the first"]);
    let _relay = scenario.start();
    scenario.verify(&Ledger::of(&events));
}

#[test]
fn existing_rows_are_published_after_the_printed_script_whoever_creates_the_slot() {
    for may_create in [true, false] {
        let scenario = Scenario::new();
        let events = orders(5, 1);
        scenario.insert_all(&events);
        scenario.set("outbox.existing_rows", "publish").set("postgres.create", may_create);
        run_printed_script(&scenario);
        let _relay = scenario.start();
        assert_eq!(scenario.verify(&Ledger::of(&events)).records, 5);
    }
}

#[test]
fn the_existing_rows_of_an_outbox_that_is_added_later_are_published() {
    let scenario = Scenario::new();
    scenario.start().stop();
    let events = orders(5, 1);
    let insert = insert_sql(&events).replacen("outbox", "second", 1);
    scenario.db.execute(&format!("CREATE TABLE second (LIKE outbox INCLUDING ALL); {insert}"));
    let topic = scenario.topic();
    let outboxes = json!([
        {"table": "outbox", "topic": topic},
        {"table": "second", "topic": topic, "existing_rows": "publish"},
    ]);
    scenario.set("outbox", outboxes).run(&["setup"]).success();
    let relay = scenario.start();
    scenario.wait_until_caught_up();
    relay.stop();
    let _relay = scenario.start();
    assert_eq!(scenario.verify(&Ledger::of(&events)).records, 5);
}

#[test]
fn existing_rows_enabled_after_the_first_start_is_reported_and_its_rows_count_as_missing() {
    let scenario = Scenario::new();
    scenario.insert_all(&orders(2, 1));
    scenario.set("outbox.existing_rows", "skip").start().stop();
    let relay = scenario.set("outbox.existing_rows", "publish").start();
    let counts = json(&scenario, &["audit"], 1)["counts"].clone();
    assert_eq!(json!([counts["missing"], counts["skipped"]]), json!([2, 0]));
    relay.wait_for_log("is not applied to public.outbox");
    assert_has(
        Diagnosis::of(&scenario).finds("warning", "existing-rows", "not applied"),
        &["--repair"],
    );
    json(&scenario, &["audit", "--repair"], 0);
    scenario.wait_for_records(2);
}
