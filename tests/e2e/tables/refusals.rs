//! Tables and publications that the relay refuses or blocks on.

use serde_json::json;

use super::fixtures::*;
use crate::commands::support::Diagnosis;
use crate::harness::*;
use crate::schemas::schema_fixtures::assert_mentions;

#[test]
fn a_table_that_cannot_be_published_safely_is_refused_before_anything_is_created() {
    let scenario = capturing(
        Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared()),
        &["good"],
        "CREATE TABLE good (id int PRIMARY KEY, password text);
         CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1);
         CREATE TABLE silenced (id int PRIMARY KEY); ALTER TABLE silenced REPLICA IDENTITY NOTHING;
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY);
         CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
         ALTER TABLE computed REPLICA IDENTITY FULL;
         CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         ALTER TABLE parted REPLICA IDENTITY FULL;
         CREATE TABLE heap (n int) PARTITION BY HASH (n); ALTER TABLE heap REPLICA IDENTITY FULL;
         CREATE TABLE \"a b\" (id int PRIMARY KEY); CREATE TABLE a_b (id int PRIMARY KEY)",
    );
    let refused = |words: &[&str]| {
        let output = scenario.run(&["run"]);
        assert_eq!(output.status, 2, "{}", output.stderr);
        assert_mentions(&output.stderr, words);
    };
    for (table, words) in [
        ("keyless", ["public.keyless has no replica identity", "REPLICA IDENTITY FULL"]),
        ("silenced", ["public.silenced has no replica identity", "REPLICA IDENTITY DEFAULT"]),
        ("deferred", ["public.deferred has no replica identity", "deferrable"]),
        ("unlogged", ["writes no WAL", "SET LOGGED"]),
        ("computed", ["generated column twice", "REPLICA IDENTITY DEFAULT"]),
        ("parted", ["partition public.part has another replica identity", "FULL"]),
        ("heap", ["is partitioned, and has no primary key", "A new partition"]),
        ("goods", ["does not exist", "did you mean public.good?"]),
        ("/public.a.b/", ["would share topic", "tables.exclude"]),
    ] {
        scenario.set("tables.include", json!(["good", table]));
        refused(&words);
    }
    scenario.set("tables.include", "good").set("tables.exclude_columns", "good.pasword");
    refused(&["pasword", "did you mean password?"]);
    let created =
        "SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots";
    assert_eq!(scenario.db.column(created), [""; 0]);
    scenario.db.execute("UPDATE keyless SET n = 2; DELETE FROM keyless");
}

#[test]
fn a_new_table_that_matches_a_pattern_is_captured_once_it_has_a_replica_identity() {
    let scenario = capturing(Scenario::new(), &["/public\\.shop_.*/"], "");
    let relay = scenario.start();
    scenario.db.execute("CREATE TABLE shop_a (id int); INSERT INTO shop_a VALUES (1)");
    relay.wait_for_log("public.shop_a is suspended: public.shop_a has no replica identity");
    scenario.db.execute("UPDATE shop_a SET id = 2; ALTER TABLE shop_a ADD PRIMARY KEY (id)");
    assert_eq!(change_events(&scenario, "shop_a", 1), json!([[{"id": 2}, "r", null, {"id": 2}]]));

    // An excluded table is dropped from the publication, so it may lose its key again.
    relay.stop();
    scenario.set("tables.exclude", "shop_a");
    let _relay = scenario.start();
    scenario.db.execute("ALTER TABLE shop_a DROP CONSTRAINT shop_a_pkey; UPDATE shop_a SET id = 3");
}

#[test]
fn a_user_managed_publication_is_never_altered_and_a_gap_in_it_is_repaired() {
    let scenario = capturing(
        Scenario::new(),
        &["people"],
        "CREATE TABLE people (id int PRIMARY KEY, version int); INSERT INTO people VALUES (1, 0);
         CREATE PUBLICATION theirs WITH (publish = 'insert')",
    );
    scenario.set("tables.publication", "theirs");
    let relay = scenario.spawn();
    relay.wait_for_log("does not have public.people");
    scenario.db.execute("ALTER PUBLICATION theirs ADD TABLE people");
    relay.wait_for_log("does not publish any update");
    scenario.db.execute("ALTER PUBLICATION theirs SET (publish = 'insert, update, delete')");
    relay.wait_for_state("streaming");

    scenario.db.execute("ALTER PUBLICATION theirs DROP TABLE people");
    scenario.db.execute("UPDATE people SET version = 1");
    scenario.db.execute("ALTER PUBLICATION theirs ADD TABLE people");
    relay.wait_for_log("publication was changed");
    assert_eq!(change_events(&scenario, "people", 2)[1][3], json!({"id": 1, "version": 1}));
}

#[test]
fn no_fix_for_a_narrowed_publication_publishes_more_than_it_says() {
    let scenario = capturing(
        Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared()),
        &["people"],
        "CREATE TABLE people (id int PRIMARY KEY, email text, ssn text);
         CREATE PUBLICATION theirs FOR TABLE people (id, email) WHERE (id < 100)",
    );
    // The relay honours the filter and the column list, so no fix widens them.
    Diagnosis::of(scenario.set("tables.publication", "theirs")).has_no_error();
    Diagnosis::of(scenario.set("tables.exclude_columns", "people.ssn")).has_no_error();

    scenario.db.execute("ALTER TABLE people RENAME ssn TO tax_id");
    let diagnosis = Diagnosis::of(&scenario);
    assert_mentions(diagnosis.finds("error", "tables", "ssn"), &["renamed", "only if"]);
}

#[test]
fn a_locked_new_table_holds_up_no_other_and_its_first_rows_are_never_skipped() {
    let tables = "CREATE TABLE shop_a (id int PRIMARY KEY); INSERT INTO shop_a VALUES (1)";
    let scenario = capturing(Scenario::new(), &["/public\\.shop_.*/"], tables);
    scenario.set("tables.existing_rows", "skip");
    scenario.start().stop();
    scenario.db.execute(&tables.replace("shop_a", "shop_b"));
    let mut indexer = scenario.db.connect();
    indexer.batch_execute("BEGIN; LOCK shop_b IN SHARE MODE").unwrap();
    let relay = scenario.start();
    relay.wait_for_log("capturing public.shop_b waits for a lock");
    scenario.db.execute("INSERT INTO shop_a VALUES (2)");
    assert_eq!(change_events(&scenario, "shop_a", 1), json!([[{"id": 2}, "c", null, {"id": 2}]]));
    indexer.batch_execute("COMMIT").unwrap();
    assert_eq!(change_events(&scenario, "shop_b", 1), json!([[{"id": 1}, "r", null, {"id": 1}]]));
}

#[test]
fn adding_tables_does_not_quietly_turn_the_default_outbox_off() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE people (id int PRIMARY KEY)");
    scenario.unset("outbox").start().stop();
    add_tables(&scenario, &["people"]);
    let output = scenario.run(&["run"]);
    assert_eq!(output.status, 2, "{}", output.stderr);
    assert_mentions(&output.stderr, &["public.outbox was an outbox", "add [outbox]"]);
    scenario.db.execute(&format!("ALTER PUBLICATION {} DROP TABLE outbox", scenario.publication()));
    scenario.start();
}
