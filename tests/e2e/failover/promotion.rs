//! PostgreSQL is replaced by a replica or by a copy.

use super::{wait_for_progress, wait_until_busy};
use crate::harness::*;

/// Points the relay and the test at whichever of these servers accepts writes.
fn use_any_of(scenario: &mut Scenario, servers: &[&Postgres]) {
    scenario.db = scenario.db.at(&Vec::from_iter(servers.iter().map(|server| server.address())));
    scenario.set("postgres.url", scenario.db.url());
}

fn publish_one(scenario: &Scenario, ledger: &mut Ledger) {
    ledger.expect(&scenario.insert(order("key")), Some("key"));
    scenario.wait_for_records(ledger.len());
}

/// Advances the WAL to its next segment.
fn skip_wal(db: &Database) {
    db.execute("SELECT pg_logical_emit_message(true, 'test', ''); SELECT pg_switch_wal()");
    db.execute("SELECT pg_logical_emit_message(true, 'test', '')");
}

#[track_caller]
fn assert_blocks(scenario: &Scenario, reason: &str) {
    let exited = scenario.run(&["run", "--exit-on-blocked"]);
    assert_eq!(exited.status, 3, "{}", exited.stderr);
    assert!(exited.stderr.contains(reason) && exited.stderr.contains("accept-gap"), "{exited:?}");
}

#[track_caller]
fn assert_resumes_after_accept_gap(scenario: &Scenario, mut ledger: Ledger) {
    scenario.run(&["accept-gap", "--yes"]).success();
    let _relay = scenario.start();
    publish_one(scenario, &mut ledger);
    assert_eq!(scenario.verify(&ledger).records, ledger.len());
}

#[test]
fn with_a_failover_slot_a_promotion_loses_and_repeats_nothing() {
    let primary = Postgres::private_with(Version::V18, &[]);
    let mut scenario = Scenario::on(primary.clone(), Kafka::shared());
    let replica = primary.failover_replica();
    primary.commit_synchronously_to(&replica);
    use_any_of(&mut scenario, &[&replica, &primary]);
    let relay = scenario.set("delivery", "exactly-once").start();
    let writers = scenario.write(Load::seeded(61));
    replica.wait_for_synced_slot(&primary, &scenario.slot());
    wait_until_busy(&scenario, &writers);

    primary.crash();
    relay.wait_for_state("waiting");
    replica.promote();
    wait_for_progress(&scenario, &writers);
    scenario.verify(&writers.finish());
    assert!(!relay.log().contains("blocked"), "{}", relay.log());
}

#[test]
fn a_promoted_replica_without_the_slot_blocks() {
    let mut scenario = Scenario::with_private_postgres();
    let (primary, mut ledger) = (scenario.postgres.clone(), Ledger::new());
    let replica = primary.replica();
    use_any_of(&mut scenario, &[&primary, &replica]);
    let relay = scenario.start();
    publish_one(&scenario, &mut ledger);
    relay.stop();
    replica.catch_up_with(&primary);
    primary.crash();
    replica.promote();

    assert_blocks(&scenario, "without a synced copy");
    assert_eq!(scenario.slot_position(), None);
    assert_resumes_after_accept_gap(&scenario, ledger);
}

#[test]
fn a_checkpoint_past_the_fork_blocks_though_the_slot_and_the_wal_would_pass() {
    let mut scenario = Scenario::with_private_postgres();
    let (primary, mut ledger) = (scenario.postgres.clone(), Ledger::new());
    let relay = scenario.start();
    let replica = primary.replica();
    replica.promote();
    skip_wal(&scenario.db);
    publish_one(&scenario, &mut ledger);
    relay.stop();
    primary.crash();

    use_any_of(&mut scenario, &[&primary, &replica]);
    let slot = scenario.slot();
    scenario
        .db
        .execute(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    ledger.expect(&scenario.insert(order("below the checkpoint")), Some("below the checkpoint"));
    (0..2).for_each(|_| skip_wal(&scenario.db));
    assert_blocks(&scenario, "past the fork");
    assert_resumes_after_accept_gap(&scenario, ledger);
}

#[test]
fn a_server_restored_from_a_base_backup_blocks() {
    let mut scenario = Scenario::with_private_postgres();
    let (relay, mut ledger) = (scenario.start(), Ledger::new());
    let restored = scenario.postgres.base_backup();
    publish_one(&scenario, &mut ledger);
    relay.stop();
    restored.start();
    use_any_of(&mut scenario, &[&restored]);

    assert_blocks(&scenario, "restored from a backup");
    assert_resumes_after_accept_gap(&scenario, ledger);
}

#[test]
fn a_server_restored_with_its_slot_blocks_even_after_its_wal_passes_the_checkpoint() {
    let mut scenario = Scenario::with_private_postgres();
    scenario.start().stop();
    let restored = scenario.postgres.copy_of_files();
    let (relay, mut ledger) = (scenario.start(), Ledger::new());
    skip_wal(&scenario.db);
    publish_one(&scenario, &mut ledger);
    relay.stop();
    restored.start();
    use_any_of(&mut scenario, &[&restored]);
    ledger.expect(&scenario.insert(order("below the checkpoint")), Some("below the checkpoint"));

    assert_blocks(&scenario, "past the end of the WAL");
    (0..2).for_each(|_| skip_wal(&scenario.db));
    assert_blocks(&scenario, "past the end of the WAL");
    assert_resumes_after_accept_gap(&scenario, ledger);
}
