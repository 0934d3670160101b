//! A relay under a new name has a new checkpoint, a new slot and other dead letters.

use super::assert_has;
use crate::commands::support::Diagnosis;
use crate::harness::*;
use crate::letters::letter_fixtures::{ids_of, replay_corrected, wait_for_letters};

#[test]
fn a_renamed_relay_blocks_until_its_old_name_is_retired() {
    let scenario = Scenario::new();
    let relay = scenario.set("outbox.existing_rows", "skip").start();
    let mut ids = scenario.insert_all(&[order("k").invalid(), order("k")]);
    wait_for_letters(&scenario, 2);
    relay.stop();
    let unpublished = scenario.insert(order("j"));

    let (old, new) = (scenario.name.as_str(), format!("{}_renamed", scenario.name));
    let assert_blocks = |work: &str| {
        let relay = scenario.set("name", &*new).spawn();
        relay.wait_until("a start or a block", || {
            relay.is_in("streaming") || relay.is_in("blocked")
        });
        assert_has(&relay.log(), &[&format!("the stopped relay \"{old}\" has {work}")]);
        let diagnosis = Diagnosis::of(&scenario);
        assert_has(diagnosis.finds("error", "renamed", work), &["set name back", "teardown"]);
    };
    assert_blocks("open dead letters of public.outbox");
    // Reusing the old slot would keep the unpublished event, but not the dead letters.
    scenario.set("postgres.slot", scenario.slot());
    assert_blocks("open dead letters");
    scenario.unset("postgres.slot");

    let relay = scenario.set("name", old).start();
    replay_corrected(&scenario, &ids[0], &[]).success();
    wait_for_letters(&scenario, 0);
    scenario.wait_until_caught_up();
    relay.stop();
    assert_blocks("slot");
    scenario.set("name", old).run(&["teardown", "--yes"]).success();
    let _relay = scenario.set("name", new).start();
    ids.push(scenario.insert(order("k")));
    scenario.wait_for_records(4);
    assert_eq!((ids_of(&scenario, "k"), ids_of(&scenario, "j")), (ids, vec![unpublished]));
}

#[test]
fn a_rename_is_noticed_without_the_relays_tables() {
    let scenario = Scenario::new();
    scenario.set("outbox.existing_rows", "skip").set("bad_events.policy", "stop").start().stop();
    scenario.insert(order("unpublished"));
    let relay = scenario.set("name", format!("{}_renamed", scenario.name)).spawn();
    relay.wait_until("a start or a block", || relay.is_in("streaming") || relay.is_in("blocked"));
    assert_has(&relay.log(), &[&format!("the stopped relay \"{}\" has slot", scenario.name)]);
}

#[test]
fn a_relay_that_keeps_its_slot_under_a_new_name_is_not_told_to_tear_it_down() {
    let scenario = Scenario::new();
    scenario.start().stop();
    let id = scenario.insert(order("unpublished"));
    scenario
        .set("postgres.slot", scenario.slot())
        .set("postgres.publication", scenario.publication());
    let relay = scenario.set("name", format!("{}_renamed", scenario.name)).start();
    assert_eq!(scenario.wait_for_records(1)[0].id(), id);
    assert!(!relay.log().contains("teardown"), "{}", relay.log());
}
