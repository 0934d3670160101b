//! Several processes with one name.

use super::{Checkpoint, checkpoints, wait_for_flow, wait_until_busy};
use crate::harness::*;

fn start_standby(scenario: &Scenario) -> Relay {
    let standby = scenario.spawn();
    standby.wait_for_state("standby");
    standby
}

/// The leader, frozen, and the standby that has taken its place.
fn replace_frozen_leader(scenario: &Scenario) -> (Relay, Relay, Writers) {
    let leader = scenario.set("postgres.timeout", "3s").start();
    let standby = start_standby(scenario.unset("postgres.timeout"));
    let writers = scenario.write(Load::seeded(51));
    wait_until_busy(scenario, &writers);
    leader.freeze();
    standby.wait_for_state("streaming");
    wait_for_flow(scenario, &writers);
    (leader, standby, writers)
}

fn last_term(checkpoints: &[Checkpoint]) -> u64 {
    checkpoints.iter().map(|checkpoint| checkpoint.term).max().unwrap()
}

#[test]
fn of_three_that_start_together_one_leads_and_the_others_take_over_in_turn() {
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
        wait_for_flow(&scenario, &writers);
    }
    assert!(woken.is_in("standby") && successor.is_in("streaming"));
    let checkpoints = checkpoints(&scenario);
    assert!(checkpoints.is_sorted_by_key(|checkpoint| checkpoint.term), "{checkpoints:?}");
    assert_eq!(last_term(&checkpoints), term);

    successor.kill();
    scenario.verify(&writers.finish());
}

#[test]
fn a_woken_leader_that_nothing_fences_cannot_move_the_checkpoint_back() {
    let scenario = Scenario::new();
    let (woken, successor, writers) = replace_frozen_leader(&scenario);
    // With the successor gone, the stale checkpoint is the topic's last when it is next read.
    successor.stop();
    let before = checkpoints(&scenario);
    let highest = *before.iter().max_by_key(|it| (it.term, it.lsn)).unwrap();
    woken.thaw();
    wait_for_flow(&scenario, &writers);

    let since = checkpoints(&scenario).split_off(before.len());
    let (stale, new): (Vec<_>, Vec<Checkpoint>) =
        since.iter().partition(|it| it.term < highest.term);
    assert!(stale.last().is_some_and(|it| it.lsn < highest.lsn), "nothing was tested: {since:?}");
    assert_eq!((new[0].term, new[0].lsn), (highest.term + 1, highest.lsn));
    scenario.verify(&writers.finish());
}
