//! `postrider move` to a new name. The manual's tests move a relay to another cluster.

use super::assert_has;
use crate::commands::support::json;
use crate::harness::*;
use crate::letters::letter_fixtures::{count, replay_corrected, wait_for_letters};
use crate::tables::fixtures::{add_tables, in_order};

#[test]
fn a_relay_that_crashed_under_load_is_renamed_with_its_letters_its_resends_and_its_tables() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)");
    add_tables(&scenario, &["items"]);
    let relay = scenario.set("delivery", "exactly-once").start();
    let of_other_topic = |event: Event| event.with_aggregate_type("other");
    let resent = scenario.insert(of_other_topic(order("r")));
    let letters = scenario.insert_all(&[order("k").invalid(), order("k")].map(of_other_topic));
    wait_for_letters(&scenario, 2);
    let writers = scenario.write(Load::default());
    writers.wait_for_more(50);
    let old_file = std::fs::read(scenario.folder.join("postrider.toml")).unwrap();
    scenario.folder.write("old.toml", old_file);
    let run_move = |more: &[&str]| scenario.run(&[&["move", "--from", "old.toml"], more].concat());
    assert_has(&run_move(&["--yes"]).stderr, &["stop the relay"]);
    relay.kill();
    scenario.run(&["resend", &resent, "--yes", "--wait", "0s"]).success();
    assert_has(&run_move(&["--yes"]).stderr, &["the same name"]);

    let (slot, new_name) = (scenario.slot(), format!("{}_renamed", scenario.name));
    scenario.set("name", &*new_name);
    let needed = [
        format!("slot = \"{slot}\"   # in [postgres]"),
        format!("topic_prefix = \"{}\"   # in [tables]", scenario.name),
    ];
    assert_has(&run_move(&["--yes"]).stderr, &[&needed[0], &needed[1]]);
    scenario.set("postgres.slot", &*slot).set("postgres.publication", &*slot);
    scenario.set("tables.topic_prefix", &*scenario.name);
    run_move(&["--dry-run"]).success();
    assert_eq!((run_move(&[]).status, count(&scenario, &format!("relay = '{new_name}'"))), (2, 0));
    for _again in 0..2 {
        assert_has(&run_move(&["--yes"]).success().stdout, &["Moved."]);
    }

    let relay = scenario.start();
    writers.wait_for_more(50);
    scenario.verify(&writers.finish());
    replay_corrected(&scenario, &letters[0], &[]).success();
    let others = scenario.kafka.wait_for_records(&scenario.topic_of("other"), 4);
    let of_key = |key| {
        Vec::from_iter(others.iter().filter(|it| it.key_text() == Some(key)).map(|it| it.id()))
    };
    assert_eq!((of_key("k"), of_key("r")), (vec![&*letters[0], &letters[1]], vec![&*resent; 2]));
    scenario.db.execute("INSERT INTO items VALUES (2)");
    assert_eq!(in_order(&scenario, "items", 2).len(), 2);
    assert_eq!(json(&scenario, &["status"], 0)["relay"], new_name);
    relay.stop();
    let old = scenario.run(&["run", "--exit-on-blocked", "--config", "old.toml"]);
    assert_eq!(old.status, 3, "{old:#?}");
}

#[test]
fn a_move_can_be_repeated_after_the_old_name_has_led_again() {
    let scenario = Scenario::new();
    scenario.set("postgres.slot", scenario.slot()).set("postgres.publication", scenario.slot());
    scenario.set("delivery", "exactly-once").start().stop();
    std::fs::copy(scenario.folder.join("postrider.toml"), scenario.folder.join("old.toml"))
        .unwrap();
    let mut ids = Vec::new();
    let mut relay_one_event = || {
        let relay = scenario.start();
        ids.push(scenario.insert(order("k")));
        scenario.wait_until_caught_up();
        relay.stop();
    };
    let new_name = format!("{}_renamed", scenario.name);
    for name_after_move in [&scenario.name, &new_name] {
        scenario.set("name", &*new_name).run(&["move", "--from", "old.toml", "--yes"]).success();
        scenario.set("name", &**name_after_move);
        relay_one_event();
    }
    assert_eq!(Vec::from_iter(scenario.records().iter().map(Record::id)), ids);
}
