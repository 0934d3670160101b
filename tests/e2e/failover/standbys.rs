//! Leadership and takeover among several processes with the same relay name.

use super::{terms, wait_for_progress, wait_until_busy};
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

fn last_term(scenario: &Scenario) -> u64 {
    terms(scenario).into_iter().max().unwrap()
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
        assert_eq!(last_term(&scenario), 3, "a term to each leader, and no more");
    }
}

#[test]
fn a_woken_leader_commits_nothing_and_stands_by_without_fencing_its_successor() {
    let scenario = Scenario::new();
    let (woken, successor, writers) =
        replace_frozen_leader(scenario.set("delivery", "exactly-once"));
    let term = last_term(&scenario);
    woken.thaw();
    woken.wait_for_state("standby");
    for _ in 0..3 {
        wait_for_progress(&scenario, &writers);
    }
    assert!(woken.is_in("standby") && successor.is_in("streaming"));
    let terms = terms(&scenario);
    assert!(terms.is_sorted() && terms.last() == Some(&term), "{terms:?}");

    successor.kill();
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
