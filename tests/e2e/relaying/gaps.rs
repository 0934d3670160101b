//! When continuing could lose events, the relay blocks until a person decides.

use super::{assert_has, orders};
use crate::harness::{
    Delivery, Kafka, Ledger, OUTBOX_TABLE, Postgres, Relay, Scenario, Version, order, wait_until,
};
use crate::letters::letter_fixtures::{
    field_values, kill_at, replay_corrected, scenario_with_delivery, wait_for_letters,
};
use crate::tables::fixtures::while_repeating;

/// Publishes one event and stops, leaving a slot and a checkpoint.
fn run_once(scenario: &Scenario) -> Ledger {
    let relay = scenario.start();
    let events = orders(1, 1);
    scenario.insert_all(&events);
    scenario.wait_for_records(1);
    relay.stop();
    wait_until("the slot to be free", || !scenario.slot_is_active());
    Ledger::of(&events)
}

#[track_caller]
fn start_blocked(scenario: &Scenario, reasons: &[&str]) -> Relay {
    let relay = scenario.spawn();
    relay.wait_for_state("blocked");
    assert_has(&relay.wait_for_log("blocked: "), reasons);
    assert_eq!(relay.get("/ready").unwrap().status, 503);
    assert_eq!(relay.get("/live").unwrap().status, 200);
    relay
}

#[track_caller]
fn assert_resumes_after_accept_gap(scenario: &Scenario, relay: &Relay, mut ledger: Ledger) {
    scenario.run(&["accept-gap", "--yes"]).success();
    relay.wait_for_state("streaming");
    let later = orders(2, 1);
    scenario.insert_all(&later);
    ledger.expect_all(&later);
    assert_eq!(scenario.verify(&ledger).records, ledger.len());
}

#[test]
fn a_dropped_slot_blocks_until_a_person_accepts_the_gap() {
    let scenario = Scenario::new();
    let ledger = run_once(&scenario);
    scenario.db.execute(&format!("SELECT pg_drop_replication_slot('{}')", scenario.slot()));
    scenario.insert(order("in the gap"));

    let exited = scenario.run(&["run", "--exit-on-blocked"]);
    assert_eq!(exited.status, 3);
    assert_has(&exited.stderr, &["does not exist", "fix: run `postrider accept-gap`"]);
    assert_eq!(scenario.run(&["setup"]).status, 3);
    let relay = start_blocked(&scenario, &[&scenario.slot(), "It was dropped"]);
    let plan = scenario.run(&["accept-gap", "--dry-run"]).success().stdout;
    assert_has(&plan, &["a new slot", "lost for good", "cannot be undone"]);
    assert_ne!(Relay::run(&scenario.command(&["accept-gap"]), "n\n").status, 0);
    assert_eq!(scenario.slot_position(), None);

    assert_resumes_after_accept_gap(&scenario, &relay, ledger);
    relay.stop();
    assert_has(&scenario.run(&["accept-gap", "--yes"]).success().stdout, &["no gap"]);
}

#[test]
fn replayed_and_open_letters_keep_their_state_across_an_accepted_gap() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    let relay = scenario.start();
    let events = [order("a").invalid(), order("b").with_aggregate_type("!")];
    let ids = scenario.insert_all(&events);
    wait_for_letters(&scenario, 2);
    let replay = || drop(replay_corrected(&scenario, &ids[0], &["--wait", "0s"]).success());
    kill_at(&scenario, &relay, "UPDATE OF closed_at", false, replay);
    wait_until("the slot to be free", || !scenario.slot_is_active());
    scenario.db.execute(&format!("SELECT pg_drop_replication_slot('{}')", scenario.slot()));
    scenario.run(&["accept-gap", "--yes"]).success();

    let relay = scenario.start();
    assert_eq!(field_values(&wait_for_letters(&scenario, 1), "id"), ids[1..]);
    assert_eq!(scenario.records().len(), 1);
    relay.stop();

    // Under the `stop` policy, only the checkpoint tells the relay that it has dead letters.
    wait_until("the slot to be free", || !scenario.slot_is_active());
    scenario.db.execute(&format!("SELECT pg_drop_replication_slot('{}')", scenario.slot()));
    scenario.set("bad_events.policy", "stop").run(&["accept-gap", "--yes"]).success();
    let _relay = scenario.start();
    let replay = ["dlq", "replay", &ids[1], "--set", "aggregatetype=order", "--wait", "5s"];
    assert_eq!(scenario.run(&replay).success().stdout, "1 replayed\n");
}

#[test]
fn accept_gap_leaves_the_checkpoint_of_a_relay_that_runs_on_another_database() {
    let production = Scenario::new();
    let dry = production.run(&["accept-gap", "--dry-run"]).success();
    assert!(!production.kafka.topics().contains(&production.checkpoint_topic()), "{dry:?}");

    let relay = production.start();
    let staging = Scenario::new();
    staging.set("name", production.name.as_str()).set("postgres.slot", staging.slot());
    let insert = "INSERT INTO outbox (id, aggregatetype) VALUES (gen_random_uuid(), 'order')";
    let accept = || staging.run(&["accept-gap", "--yes"]);
    let refused = while_repeating(&production.db, insert, accept);
    assert_eq!((refused.status, staging.slot_position()), (1, None), "{refused:?}");
    assert_has(&refused.stderr, &["is running", &production.db.name]);
    assert!(relay.is_in("streaming"));
}

#[test]
fn a_slot_that_someone_else_moved_or_replaced_blocks() {
    let advance = "SELECT pg_replication_slot_advance('SLOT', pg_current_wal_lsn())";
    let replace = "SELECT pg_drop_replication_slot('SLOT');
                   SELECT pg_create_logical_replication_slot('SLOT', 'pgoutput')";
    for interference in [advance, replace] {
        let scenario = Scenario::new();
        let mut ledger = run_once(&scenario);
        scenario.insert(order("in the gap"));
        scenario.db.execute(&interference.replace("SLOT", &scenario.slot()));
        let kept = orders(1, 1);
        scenario.insert_all(&kept);
        ledger.expect_all(&kept);

        let relay = start_blocked(&scenario, &["ahead of the checkpoint", "accept-gap"]);
        assert_eq!(scenario.records().len(), 1);
        assert_resumes_after_accept_gap(&scenario, &relay, ledger);
    }
}

#[test]
fn an_invalidated_slot_blocks() {
    let postgres = Postgres::private_with(Version::chosen(), &[("max_slot_wal_keep_size", "1MB")]);
    let scenario = Scenario::on(postgres, Kafka::shared());
    let ledger = run_once(&scenario);
    wait_until("the slot to be lost", || {
        scenario.insert(order("in the gap"));
        scenario.db.execute("SELECT pg_switch_wal()");
        scenario.db.execute("CHECKPOINT");
        scenario.db.slot_value(&scenario.slot(), "wal_status").as_deref() == Some("lost")
    });
    let relay = start_blocked(&scenario, &["was invalidated", "max_slot_wal_keep_size"]);
    assert_resumes_after_accept_gap(&scenario, &relay, ledger);
}

#[test]
fn another_database_behind_the_address_blocks_and_is_left_alone() {
    let scenario = Scenario::new();
    let ledger = run_once(&scenario);
    let other_server = Postgres::private();
    other_server.admin().execute(&format!("CREATE DATABASE {}", scenario.db.name));
    let stranger = other_server.database(&scenario.db.name);
    stranger.execute(OUTBOX_TABLE);

    scenario.set("postgres.url", stranger.url());
    start_blocked(&scenario, &["another database", "postgres.url"]).stop();
    let created = "SELECT (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM pg_replication_slots)";
    assert_eq!(stranger.number(created), 0);

    let _relay = scenario.set("postgres.url", scenario.db.url()).start();
    scenario.wait_until_caught_up();
    assert_eq!(scenario.verify(&ledger).records, 1);
}

#[test]
fn a_publication_that_stops_covering_the_table_blocks_until_its_fix_is_run() {
    let scenario = Scenario::new();
    let mut ledger = run_once(&scenario);
    let relay = scenario.start();
    let alter = format!("ALTER PUBLICATION \"{}\"", scenario.publication());
    let cases = [
        ("DROP TABLE outbox", "ADD TABLE \"public\".\"outbox\";"),
        ("SET (publish = 'update')", "SET (publish = 'insert, update');"),
    ];
    for (breaking_sql, repair_sql) in cases {
        scenario.db.execute(&format!("{alter} {breaking_sql}"));
        relay.wait_for_state("blocked");
        let fix = format!("{alter} {repair_sql}");
        assert_has(&relay.wait_for_log(&fix), &["does not publish inserts into public.outbox"]);
        scenario.db.execute(&fix);
        relay.wait_for_state("streaming");
        let events = orders(1, 1);
        scenario.insert_all(&events);
        ledger.expect_all(&events);
        scenario.verify(&ledger);
    }
    assert_eq!(relay.log().matches("may be missing").count(), 2);
}

#[test]
fn a_publication_gap_that_has_closed_is_a_warning() {
    let scenario = Scenario::new();
    let mut ledger = run_once(&scenario);
    let alter = format!("ALTER PUBLICATION {}", scenario.publication());
    scenario.db.execute(&format!("{alter} DROP TABLE outbox"));
    scenario.insert(order("in the gap"));
    scenario.db.execute(&format!("{alter} ADD TABLE outbox"));
    let later = orders(1, 1);
    scenario.insert_all(&later);
    ledger.expect_all(&later);

    let relay = scenario.start();
    assert_has(&relay.wait_for_log("may be missing"), &["WARN", "public.outbox"]);
    scenario.verify(&ledger);
}

#[test]
fn rows_written_while_the_publication_did_not_exist_block() {
    for version in [Version::chosen(), Version::V18] {
        let scenario = Scenario::on(Postgres::private_with(version, &[]), Kafka::shared());
        let ledger = run_once(&scenario);
        let name = scenario.publication();
        scenario.db.execute(&format!("DROP PUBLICATION {name}"));
        scenario.insert(order("in the gap"));
        let relay = start_blocked(&scenario, &["does not exist", "CREATE PUBLICATION"]);

        scenario.db.execute(&format!("CREATE PUBLICATION {name} FOR TABLE outbox"));
        relay.wait_for_log("cannot decode");
        assert_resumes_after_accept_gap(&scenario, &relay, ledger);
    }
}

#[test]
fn a_checkpoint_topic_that_holds_something_else_blocks() {
    let scenario = Scenario::new();
    let topic = scenario.checkpoint_topic();
    scenario.kafka.create_topic(&topic, 1);
    start_blocked(&scenario, &["deletes old records", "compact"]).stop();
    scenario.kafka.alter_topic(&topic, &[("cleanup.policy", "compact")]);
    scenario.kafka.produce(&topic, Some(b"key"), Some(b"not ours"));
    start_blocked(&scenario, &["not a checkpoint", "kafka.checkpoint_topic"]);
    assert_eq!(scenario.slot_position(), None);
}
