//! Migrations that change a table's key or its name.

use serde_json::json;

use super::fixtures::*;
use crate::commands::support::{Diagnosis, json};
use crate::harness::*;

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, code int NOT NULL, note text);
                     INSERT INTO items VALUES (1, 10), (2, 20), (3, 30);";

#[test]
fn keys_under_an_earlier_schema_id_are_surplus_until_a_repair_removes_them() {
    let scenario = migrating(&["items"], ITEMS);
    let relay = scenario.set("tables.format", "avro").start();
    scenario.db.execute("ALTER TABLE items ALTER id TYPE bigint");
    assert_mentions(
        &relay.wait_for_log("stale keys"),
        &["public.items has another key", "--repair"],
    );
    wait_until("the rows under their new keys", || reads(&scenario, "items") == 6);
    scenario.db.execute("DELETE FROM items WHERE id < 3");
    wait_for_scan(&scenario, &relay);

    let report = json(&scenario, &["audit", "--table", "items"], 1);
    assert_eq!(
        report["tables"][0]["counts"],
        json!({"published": 1, "missing": 0, "stale": 0, "surplus": 3})
    );
    assert_eq!(status(&scenario)["stale_keys"][0]["table"], "public.items");
    Diagnosis::of(&scenario).finds("warning", "stale-keys", "public.items");
    let metric = "postrider_table_stale_keys{table=\"public.items\"}";
    assert_eq!(relay.metric(metric), Some(1.0));

    json(&scenario, &["audit", "--table", "items", "--repair"], 0);
    assert_eq!(differences(&scenario, "items"), [""; 0]);
    relay.wait_until("the warning to end", || relay.metric(metric).is_none());
    json(&scenario, &["audit"], 0);
}

#[test]
fn each_change_of_a_key_ends_with_the_topic_equal_to_the_table_where_stale_keys_are_removed() {
    let migrations = [
        ("renamed", "ALTER TABLE {} RENAME id TO item_id"),
        ("widened", "ALTER TABLE {} ALTER id TYPE bigint"),
        ("rewritten", "ALTER TABLE {} ALTER id TYPE int USING id + 100"),
        ("replaced", "ALTER TABLE {} DROP CONSTRAINT {}_pkey, ADD PRIMARY KEY (code)"),
        ("extended", "ALTER TABLE {} DROP CONSTRAINT {}_pkey, ADD PRIMARY KEY (code, id)"),
    ];
    let names = migrations.map(|(name, _)| name);
    for format in ["json", "avro"] {
        let scenario = migrating(&names, &names.map(|it| ITEMS.replace("items", it)).concat());
        let relay =
            scenario.set("tables.format", format).set("tables.stale_keys", "remove").start();
        for (name, sql) in migrations {
            scenario
                .db
                .execute(&format!("{sql}; DELETE FROM {{}} WHERE code = 10").replace("{}", name));
        }
        for name in names {
            relay.wait_for_log(&format!("public.{name} has no stale keys now"));
            assert_eq!(differences(&scenario, name), [""; 0], "{name} in {format}");
            scenario.db.execute(&format!("DELETE FROM {name}"));
            wait_until_equal(&scenario, name);
        }
    }
}

#[test]
fn without_snapshots_a_renamed_key_is_a_gap_and_no_record_of_a_live_row_is_removed() {
    let scenario = migrating(&["items"], ITEMS);
    let relay =
        scenario.set("tables.existing_rows", "skip").set("tables.stale_keys", "remove").start();
    scenario.db.execute("INSERT INTO items VALUES (4, 40); ALTER TABLE items RENAME id TO item_id");
    assert_mentions(&relay.wait_for_log("may be missing"), &["public.items", "has another key"]);
    relay.wait_for_log("cannot remove the stale keys of public.items");
    assert_eq!(change_events(&scenario, "items", 1).as_array().unwrap().len(), 1);
}

#[test]
fn under_full_a_backlog_keeps_the_keys_that_its_changes_had() {
    let scenario =
        migrating(&["items"], &format!("{ITEMS} ALTER TABLE items REPLICA IDENTITY FULL"));
    scenario.start().stop();
    for sql in [
        "UPDATE items SET note = 'a' WHERE id = 1",
        "DELETE FROM items WHERE id = 2",
        "ALTER TABLE items DROP CONSTRAINT items_pkey, ADD uid serial PRIMARY KEY",
        "UPDATE items SET note = 'b' WHERE id = 1",
    ] {
        scenario.db.execute(sql);
    }
    let _relay = scenario.start();
    let events = streamed(&scenario, "items");
    let keys = Vec::from_iter(events.as_array().unwrap().iter().map(|it| it[0].clone()));
    let uid = scenario.db.number("SELECT uid FROM items WHERE id = 1");
    assert_eq!(json!(keys), json!([{"id": 1}, {"id": 2}, {"id": 2}, {"uid": uid}]));
}

#[test]
fn a_change_whose_key_cannot_be_known_blocks_or_is_made_up_for_by_a_snapshot() {
    let scenario =
        migrating(&["items"], &format!("{ITEMS} ALTER TABLE items REPLICA IDENTITY FULL"));
    scenario.start().stop();
    // Nothing tells whether the update came before or after the ALTER.
    scenario.db.execute(
        "UPDATE items SET note = 'a'; ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (code)",
    );
    let relay = scenario.spawn();
    relay.wait_for_log("the key that public.items had at the time of a change is not known");
    relay.wait_for_state("blocked");
    relay.stop();

    let _relay =
        scenario.set("tables.on_trouble", "suspend").set("tables.stale_keys", "remove").spawn();
    wait_until_equal(&scenario, "items");
    assert!(streamed(&scenario, "items").as_array().unwrap().iter().all(|it| it[1] != "u"));
}

#[test]
fn after_a_swap_the_retired_table_is_not_published_and_the_new_one_is() {
    let scenario = migrating(&["items"], ITEMS);
    let relay = scenario.set("tables.stale_keys", "remove").start();
    scenario.db.execute(
        "CREATE TABLE fresh (LIKE items INCLUDING ALL); INSERT INTO fresh VALUES (1, 11), (5, 50);
         ALTER TABLE items RENAME TO retired; ALTER TABLE fresh RENAME TO items;
         UPDATE retired SET note = 'retired'; INSERT INTO retired VALUES (9, 90, 'retired');
         INSERT INTO items VALUES (6, 60)",
    );
    relay.wait_for_log("public.items has no stale keys now");
    assert_eq!(differences(&scenario, "items"), [""; 0]);
    assert!(!change_events(&scenario, "items", 1).to_string().contains("retired"));
}

#[test]
fn keys_that_more_partitions_have_moved_are_surplus_where_they_were() {
    let table =
        "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT generate_series(1, 20)";
    let scenario = migrating(&["items"], table);
    scenario.start().stop();
    scenario.kafka.add_partitions(&topic_of(&scenario, "items"), 7);
    let _relay = scenario.start();
    scenario.db.execute("DELETE FROM items WHERE id > 1");
    scenario.wait_until_caught_up();
    assert!(!differences(&scenario, "items").is_empty());
    json(&scenario, &["audit"], 1);
    json(&scenario, &["audit", "--repair"], 0);
    assert_eq!(differences(&scenario, "items"), [""; 0]);
}

#[test]
fn a_key_whose_type_is_in_a_schema_that_the_role_may_not_use_is_read_in_chunks() {
    let scenario = migrating(
        &["/public\\.names/"],
        "CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions",
    );
    let (role, _) = run_as_owner(&scenario);
    let _relay = scenario.start();
    scenario.db.execute(&format!(
        "CREATE TABLE names (name extensions.citext, n int, PRIMARY KEY (name, n)); ALTER TABLE names OWNER TO {role};
         INSERT INTO names SELECT (ARRAY['a', 'B', 'c', 'D'])[n % 4 + 1], n FROM generate_series(1, 100) n"
    ));
    wait_until_equal(&scenario, "names");
    assert_eq!(reads(&scenario, "names"), 100);
}

#[test]
fn keys_with_a_label_that_was_renamed_are_removed() {
    let scenario = migrating(
        &["items"],
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE items (mood mood PRIMARY KEY);
         INSERT INTO items VALUES ('sad'), ('glad')",
    );
    let relay = scenario.set("tables.stale_keys", "remove").start();
    scenario.db.execute("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'");
    relay.wait_for_log("public.items has no stale keys now");
    assert_eq!(differences(&scenario, "items"), [""; 0]);
}

#[test]
fn the_search_for_stale_keys_gives_way_to_the_next_migration() {
    let scenario = capturing(
        Scenario::with_private_postgres(),
        &["items"],
        "CREATE TABLE items (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF items FOR VALUES IN (1); CREATE TABLE two PARTITION OF items FOR VALUES IN (2)",
    );
    let relay =
        scenario.set("tables.stale_keys", "remove").set("tables.existing_rows", "skip").start();
    scenario.db.execute("INSERT INTO items VALUES (1), (2)");
    // The audit gets its lock on the table, and then waits for that on the partition.
    let (mut holder, mut migration) = (scenario.db.connect(), scenario.db.connect());
    holder.batch_execute("BEGIN; LOCK two").unwrap();
    scenario.db.execute("TRUNCATE one");
    relay.wait_until("the audit to give way", || {
        let _ = migration
            .batch_execute("SET LOCAL lock_timeout = '1s'; DO 'BEGIN LOCK ONLY items; END'");
        relay.log().contains("another statement needs a lock on the table")
    });
    holder.batch_execute("COMMIT").unwrap();
    wait_for_ids(&scenario, "items", &[2]);
}

#[test]
fn a_snapshot_follows_the_tombstones_of_former_keys_whenever_the_relay_is_killed() {
    let scenario = migrating(&["items"], ITEMS);
    scenario.set("tables.format", "avro").set("delivery", "exactly-once");
    let relay = scenario.set("tables.stale_keys", "remove").start();
    let mut reader = scenario.kafka.reader(&topic_of(&scenario, "items"), Isolation::Committed);
    scenario.db.execute("ALTER TABLE items ALTER id TYPE bigint");
    while reader.next_within(WAIT_TIMEOUT).unwrap().value.is_some() {}
    relay.kill();
    scenario.spawn().wait_for_log("public.items has no stale keys now");
    let records = in_order(&scenario, "items", 1);
    assert!(records.iter().rev().take(3).all(|record| record.value.is_some()));
}

#[test]
fn changes_under_a_temporary_name_are_made_up_for_and_later_ones_flow() {
    let parted = "CREATE TABLE parted (id int PRIMARY KEY, code int) PARTITION BY HASH (id);
                  CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
                  INSERT INTO parted VALUES (1), (2)";
    let tables = ["items", "parted"];
    let scenario = migrating(&tables, &format!("{ITEMS} {parted}"));
    scenario.set("tables.stale_keys", "remove").start().stop();
    for table in tables {
        scenario.db.execute(&format!(
            "ALTER TABLE {table} RENAME TO away; DELETE FROM away WHERE id = 1; UPDATE away SET code = 5;
             ALTER TABLE away RENAME TO {table}"
        ));
    }
    let relay = scenario.spawn();
    for table in tables {
        relay.wait_for_log(&format!("public.{table} has no stale keys now"));
        assert_eq!(differences(&scenario, table), [""; 0]);
        scenario.db.execute(&format!("UPDATE {table} SET code = 6"));
        wait_until_equal(&scenario, table);
    }
}

#[test]
fn an_unpublished_truncate_and_a_reused_name_are_reported_as_stale_keys() {
    let scenario =
        migrating(&["/public\\.items.*/"], &[ITEMS, &ITEMS.replace("items", "items_2")].concat());
    let relay = scenario.start();
    scenario.db.execute("TRUNCATE items; DROP TABLE items_2");
    relay.wait_for_log("public.items was truncated, so its topic may have stale keys");
    relay.wait_for_log("public.items_2 is no longer among");
    scenario.db.execute("CREATE TABLE items_2 (id int PRIMARY KEY)");
    wait_until("both notes", || status(&scenario)["stale_keys"].as_array().unwrap().len() == 2);
}

#[test]
fn the_removal_of_a_key_from_a_locked_table_holds_up_nothing() {
    let scenario = Scenario::with_private_postgres();
    scenario.db.execute(ITEMS);
    add_tables(&scenario, &["items"]);
    let relay = scenario.set("tables.stale_keys", "remove").start();
    scenario.run(&["resend", "--table", "items"]).success();
    let mut migration = scenario.db.connect();
    migration.batch_execute("BEGIN; LOCK items").unwrap();
    ask_for_removal(&scenario, &json!({"id": "7"}));
    scenario.insert(order("a"));
    scenario.wait_for_records(1);
    relay.wait_for_log("cannot remove a key");
}
