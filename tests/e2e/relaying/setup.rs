//! `postrider setup`, and a relay that may create nothing.

use std::process::Command;

use super::{assert_has, orders};
use crate::harness::{Ledger, Login, Process, Scenario};

#[track_caller]
fn relays_what_is_written_before_it_starts(scenario: &Scenario) {
    let events = orders(3, 2);
    scenario.insert_all(&events);
    let _relay = scenario.start();
    scenario.verify(&Ledger::of(&events));
}

#[test]
fn setup_creates_what_a_relay_that_may_not_would_lack() {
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
    let script = scenario.run(&["setup", "--print"]).success().stdout;
    assert_has(&script, &["kafka-topics.sh", "kafka-acls.sh", &scenario.checkpoint_topic()]);
    assert_eq!(scenario.slot_position(), None);

    let mut psql = Command::new(scenario.postgres.version().program("psql"));
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &scenario.db.url(), "--file"]);
    Process::run(psql.arg(scenario.folder.write("setup.sql", script))).success();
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
