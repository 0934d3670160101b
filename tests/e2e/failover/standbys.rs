//! Leadership and takeover among several processes with the same relay name.

use super::{Checkpoint, checkpoints, wait_for_progress, wait_until_busy};
use crate::commands::support::Diagnosis;
use crate::harness::*;
use crate::tables::fixtures::{Fold, capturing, in_order};

fn start_standby(scenario: &Scenario) -> Relay {
    let standby = scenario.spawn();
    standby.wait_for_state("standby");
    standby
}

/// Freezes the leader under load until its standby has taken over. Returns both, and the writers.
fn replace_frozen_leader(scenario: &Scenario) -> (Relay, Relay, Writers) {
    let leader = scenario.set("postgres.timeout", "3s").start();
    let standby = start_standby(scenario.unset("postgres.timeout"));
    let writers = scenario.write(Load::seeded(51));
    wait_until_busy(scenario, &writers);
    leader.freeze();
    standby.wait_for_state("streaming");
    wait_for_progress(scenario, &writers);
    (leader, standby, writers)
}

fn last_term(checkpoints: &[Checkpoint]) -> u64 {
    checkpoints.iter().map(|checkpoint| checkpoint.term).max().unwrap()
}

#[test]
fn one_of_three_processes_leads_and_the_others_take_over_in_turn() {
    for delivery in Delivery::BOTH {
        let scenario = Scenario::new();
        scenario.set("delivery", delivery.name());
        let mut relays = Vec::from([(); 3].map(|()| scenario.spawn()));
        let take_leader = |relays: &mut Vec<Relay>| {
            let leader = wait_for("one leader among standbys", || {
                let standbys = relays.iter().filter(|relay| relay.is_in("standby")).count();
                let leader = relays.iter().position(|relay| relay.is_in("streaming"));
                leader.filter(|_| standbys == relays.len() - 1)
            });
            relays.remove(leader)
        };
        let mut leader = take_leader(&mut relays);
        assert_eq!(relays[0].get("/ready").unwrap().status, 200);
        let writers = scenario.write(Load::seeded(52));
        while !relays.is_empty() {
            wait_until_busy(&scenario, &writers);
            leader.kill();
            leader = take_leader(&mut relays);
        }
        scenario.verify(&writers.finish());
        assert_eq!(last_term(&checkpoints(&scenario)), 3, "a term to each leader, and no more");
    }
}

#[test]
fn a_woken_leader_commits_nothing_and_stands_by_without_fencing_its_successor() {
    let scenario = Scenario::new();
    let (woken, successor, writers) =
        replace_frozen_leader(scenario.set("delivery", "exactly-once"));
    let term = last_term(&checkpoints(&scenario));
    woken.thaw();
    woken.wait_for_state("standby");
    for _ in 0..3 {
        wait_for_progress(&scenario, &writers);
    }
    assert!(woken.is_in("standby") && successor.is_in("streaming"));
    let checkpoints = checkpoints(&scenario);
    assert!(checkpoints.is_sorted_by_key(|checkpoint| checkpoint.term), "{checkpoints:?}");
    assert_eq!(last_term(&checkpoints), term);

    successor.kill();
    scenario.verify(&writers.finish());
}

#[test]
fn a_late_checkpoint_of_an_earlier_leader_cannot_move_the_position_back() {
    let scenario = Scenario::new();
    let (frozen, successor, writers) = replace_frozen_leader(&scenario);
    successor.stop();
    frozen.kill();
    let before = checkpoints(&scenario);
    let highest = *before.iter().max_by_key(|it| (it.term, it.lsn)).unwrap();
    let topic = scenario.checkpoint_topic();
    let is_of_first = |it: &Record| it.key_text().is_some_and(|key| key.starts_with("term-1-"));
    let stale = scenario.kafka.read(&topic).into_iter().find(is_of_first).unwrap();
    scenario.kafka.produce(&topic, stale.key.as_deref(), stale.value.as_deref());
    let _relay = scenario.start();
    wait_for_progress(&scenario, &writers);

    let since = checkpoints(&scenario).split_off(before.len());
    assert!(since[0].lsn < highest.lsn, "nothing was tested: {since:?}");
    assert_eq!((since[1].term, since[1].lsn), (highest.term + 1, highest.lsn));
    scenario.verify(&writers.finish());
}

#[test]
fn an_unfenced_woken_leader_sends_no_stale_row_and_doctor_advises_exactly_once() {
    let scenario = capturing(
        Scenario::new(),
        &["accounts"],
        "CREATE TABLE accounts (id int PRIMARY KEY, version int);
         INSERT INTO accounts SELECT n, 1 FROM generate_series(1, 50) n",
    );
    let leader = scenario.set("postgres.timeout", "3s").start();
    let standby = start_standby(scenario.unset("postgres.timeout"));
    scenario.wait_until_caught_up();
    leader.freeze();
    for version in [2, 3] {
        scenario.db.execute(&format!("UPDATE accounts SET version = {version}"));
        in_order(&scenario, "accounts", 50 * version);
    }
    leader.thaw();
    leader.wait_for_state("standby");
    assert!(standby.is_in("streaming"));
    let diagnosis = Diagnosis::of(&scenario);
    let fold = Fold::of(&scenario, "accounts");
    fold.assert_equals(&scenario.db, "accounts");
    assert_eq!(fold.out_of_sequence, [""; 0]);
    assert!(diagnosis.finds("warning", "delivery", "has a standby").contains("exactly-once"));
}
