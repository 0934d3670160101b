//! Rows that bypass a captured table's own WAL records: those of inheritance children, attached
//! partitions and unlogged periods.

use serde_json::json;

use super::fixtures::*;
use crate::commands::support::{assert_reports_gap, json};
use crate::harness::*;

const READINGS: &str = "
    CREATE TABLE readings (id int PRIMARY KEY, version int DEFAULT 0); CREATE SCHEMA chunks;
    CREATE TABLE chunks.one (own text, PRIMARY KEY (id)) INHERITS (readings);
    INSERT INTO readings VALUES (1); INSERT INTO chunks.one VALUES (2);";
const EVENTS: &str = "
    CREATE TABLE events (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (100);
    INSERT INTO events VALUES (1);";

#[test]
fn the_children_of_a_captured_table_go_to_its_topic_each_with_a_snapshot() {
    let captured_child =
        "CREATE TABLE apart (PRIMARY KEY (id)) INHERITS (readings); INSERT INTO apart VALUES (9)";
    let scenario =
        capturing(Scenario::new(), &["readings", "apart"], &format!("{READINGS} {captured_child}"));
    let relay = scenario.set("delivery", "exactly-once").start();
    wait_for_ids(&scenario, "readings", &[1, 2]);
    scenario.db.execute("UPDATE readings SET version = 1 WHERE id = 2");
    assert_eq!(
        change_events(&scenario, "readings", 3)[2],
        json!([{"id": 2}, "u", null, {"id": 2, "version": 1}])
    );

    // The child's first row is written before the child can be in the publication.
    scenario.db.execute(
        "CREATE TABLE chunks.two (PRIMARY KEY (id)) INHERITS (readings); INSERT INTO chunks.two VALUES (3)",
    );
    wait_for_ids(&scenario, "readings", &[1, 2, 3]);
    relay.kill();
    scenario.db.execute(
        "CREATE TABLE chunks.three (version int, id int PRIMARY KEY); INSERT INTO chunks.three VALUES (0, 4);
         ALTER TABLE chunks.three INHERIT readings; DELETE FROM readings WHERE id = 2",
    );
    let relay = scenario.start();
    wait_for_ids(&scenario, "readings", &[1, 3, 4]);
    scenario.db.execute("INSERT INTO chunks.three VALUES (7, 5); INSERT INTO apart VALUES (10)");
    wait_for_ids(&scenario, "apart", &[9, 10]);
    let fold = Fold::of(&scenario, "readings");
    fold.assert_equals(&scenario.db, "(SELECT * FROM readings WHERE id < 9)");
    assert_eq!(fold.reads, 4, "each child's snapshot reads that child alone");
    assert!(!relay.log().contains("may be missing"), "{}", relay.log());
    json(&scenario, &["audit"], 0);
}

#[test]
fn a_child_without_a_replica_identity_is_reported_and_left_out_until_it_has_one() {
    let keyless =
        "CREATE TABLE chunks.keyless () INHERITS (readings); INSERT INTO chunks.keyless VALUES (3)";
    let scenario = capturing(Scenario::new(), &["readings"], &format!("{READINGS} {keyless}"));
    let relay = scenario.start();
    let reason = "its child chunks.keyless has no replica identity";
    let fix = assert_reports_gap(&scenario, &relay, "public.readings", reason);
    // PostgreSQL would refuse this if the child were in the publication.
    scenario.db.execute("UPDATE readings SET version = 1");
    wait_for_ids(&scenario, "readings", &[1, 2]);

    scenario.db.execute(fix.split_inclusive(';').next().unwrap());
    wait_for_ids(&scenario, "readings", &[1, 2, 3]);
    Fold::of(&scenario, "readings").assert_equals(&scenario.db, "readings");
    wait_until("the gap to go", || json(&scenario, &["status"], 0)["gaps"] == json!([]));
}

#[test]
fn a_truncate_of_one_child_is_a_gap_and_does_not_empty_the_topic() {
    let scenario = capturing(Scenario::new(), &["readings"], READINGS);
    let relay = scenario.set("tables.truncates", true).start();
    scenario.db.execute("TRUNCATE chunks.one");
    assert_reports_gap(&scenario, &relay, "public.readings", "a part of it was truncated");
    scenario.db.execute("TRUNCATE readings");
    scenario.wait_until_caught_up();
    let change_events = change_events(&scenario, "readings", 3);
    let operations =
        change_events.as_array().unwrap().iter().map(|event| event[1].as_str().unwrap());
    assert_eq!(String::from_iter(operations), "rrt");
}

#[test]
fn rows_that_were_loaded_while_unlogged_are_published() {
    let table = "CREATE TABLE items (id int PRIMARY KEY, note text); INSERT INTO items VALUES (1)";
    let scenario = capturing(Scenario::new(), &["/public\\..*/"], table);
    adopt_publication_of_all_tables(&scenario);
    let relay = scenario.start();
    let load = |id| {
        scenario.db.execute(&format!(
            "ALTER TABLE items SET UNLOGGED; INSERT INTO items VALUES ({id}); ALTER TABLE items SET LOGGED"
        ));
    };
    load(2);
    wait_for_ids(&scenario, "items", &[1, 2]);
    relay.wait_for_log("public.items was rewritten");
    relay.stop();
    load(3);
    let relay = scenario.start();
    wait_for_ids(&scenario, "items", &[1, 2, 3]);
    relay.stop();

    // Neither of these rewrites can hide a row from the stream.
    scenario.db.execute("VACUUM FULL items");
    scenario.db.execute("TRUNCATE items");
    let relay = scenario.set("tables.existing_rows", "skip").start();
    scenario.wait_until_caught_up();
    assert!(!relay.log().contains("was rewritten"), "{}", relay.log());
    load(4);
    assert_reports_gap(&scenario, &relay, "public.items", "was rewritten");
}

#[test]
fn a_partition_attached_with_rows_gets_a_snapshot_and_a_new_one_needs_none() {
    let scenario = capturing(Scenario::new(), &["events"], EVENTS);
    let _relay = scenario.set("delivery", "exactly-once").start();
    scenario.db.execute(
        "CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (100) TO (200); INSERT INTO events VALUES (100);
         CREATE TABLE events_3 (LIKE events INCLUDING ALL); INSERT INTO events_3 VALUES (200);
         ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES FROM (200) TO (300)",
    );
    wait_for_ids(&scenario, "events", &[1, 100, 200]);
    scenario.db.execute(
        "ALTER TABLE events_2 SET UNLOGGED; INSERT INTO events VALUES (101); ALTER TABLE events_2 SET LOGGED",
    );
    wait_for_ids(&scenario, "events", &[1, 100, 101, 200]);
    scenario.db.execute(
        "ALTER TABLE events DETACH PARTITION events_3; INSERT INTO events_3 VALUES (201);
         ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES FROM (200) TO (300)",
    );
    wait_for_ids(&scenario, "events", &[1, 100, 101, 200, 201]);
    assert_eq!(Fold::of(&scenario, "events").reads, 1 + 1 + 2 + 2);
}
