//! Several connections that read one table of the first snapshot.

use super::fixtures::*;
use crate::harness::*;

/// About 6 MB, and so several ranges. The key's order is not that of `id`.
const ITEMS: &str = "
    CREATE TABLE items (region text, id int, version int DEFAULT 0, note text, PRIMARY KEY (region, id));
    INSERT INTO items SELECT chr(97 + n % 3) || chr(39), n, 0, repeat('x', 4000) FROM generate_series(1, 1500) n";

fn with_readers(scenario: Scenario) -> Scenario {
    let scenario = capturing(scenario, &["items"], ITEMS);
    scenario.set("delivery", "exactly-once").set("tables.snapshot_readers", 3);
    scenario
}

#[test]
fn readers_share_one_moment_keep_the_order_and_resume_after_a_kill() {
    let scenario = with_readers(Scenario::new());
    let db = &scenario.db;
    // The stop policy holds the snapshot at this row, near its end.
    db.execute("UPDATE items SET note = repeat('x', 1100000) WHERE id = 1202");
    let relay = scenario.set("bad_events.policy", "stop").spawn();
    relay.wait_for_state("blocked");
    let readers = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND pid <> pg_backend_pid() AND query ~ 'FROM ONLY .* AND .* ORDER BY'";
    assert_eq!(db.number(readers), 3);
    let before = db.column(
        "SELECT id FROM items WHERE (region, id) < ('c' || chr(39), 1202) ORDER BY region, id",
    );
    let records = in_order(&scenario, "items", before.len());
    assert_eq!(
        Vec::from_iter(records.iter().map(|it| it.value_json()["after"]["id"].to_string())),
        before
    );

    relay.kill();
    db.execute("UPDATE items SET version = 1, note = 'new' WHERE id IN (5, 1202)");
    scenario.start().wait_for_log("published the 1500 existing rows of public.items");
    let fold = Fold::of(&scenario, "items");
    fold.assert_equals(db, "items");
    assert_eq!((fold.reads, fold.out_of_sequence), (1500, vec![]));
}

#[test]
fn a_reader_that_would_wait_behind_a_migration_is_left_out() {
    let scenario = with_readers(Scenario::new());
    let db = scenario.db.clone();
    db.execute("CREATE TABLE first (id int PRIMARY KEY); INSERT INTO first VALUES (1)");
    scenario.set("tables.include", ["first", "items"]);
    scenario.set("kafka.topics.create", false).set("kafka.topics.missing_after", "1h");
    scenario.kafka.create_topic(&topic_of(&scenario, "items"), 1);
    let relay = scenario.spawn();
    relay.wait_for_log("public.first does not exist");
    let migration = std::thread::spawn(move || db.execute("BEGIN; LOCK items; COMMIT"));
    let waits =
        "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'items'::regclass AND NOT granted)";
    wait_until("the migration to wait", || scenario.db.is_true(waits));

    scenario.kafka.create_topic(&topic_of(&scenario, "first"), 1);
    relay.wait_for_log("the snapshot continues with 1 of its 3 readers");
    migration.join().unwrap();
    assert_eq!(in_order(&scenario, "items", 1500).len(), 1500);
}

#[test]
fn the_last_row_is_marked_as_that() {
    let scenario = with_readers(Scenario::new());
    let _relay = scenario.start();
    let records = in_order(&scenario, "items", 1500);
    let marks = records.iter().map(|it| it.value_json()["source"]["snapshot"].clone());
    let unusual = Vec::from_iter(marks.enumerate().filter(|(_, mark)| mark != "true"));
    assert_eq!(unusual, [(0, "first".into()), (1499, "last".into())]);
}
