//! Tables that cannot be captured, and what continues meanwhile.

use serde_json::json;

use super::fixtures::*;
use crate::commands::support::Diagnosis;
use crate::harness::*;
use crate::watching::browser::Browser;

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, version int DEFAULT 0); INSERT INTO items VALUES (1), (2);";
const DROP_KEY: &str = "ALTER TABLE items DROP CONSTRAINT items_pkey";
const UPDATE: &str = "UPDATE items SET version = version + 1";

fn beside_outbox(tables: &[&str], sql: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario.db.execute(sql);
    add_tables(&scenario, &[tables, &[PROBES]].concat());
    scenario
}

#[track_caller]
fn assert_outbox_flows(scenario: &Scenario) {
    let count = scenario.records().len();
    scenario.insert(order("a"));
    scenario.wait_for_records(count + 1);
}

#[test]
fn a_table_that_loses_its_key_is_suspended_everywhere_and_resumes_with_a_snapshot() {
    let scenario = beside_outbox(&["items"], ITEMS);
    let relay =
        scenario.set("tables.on_trouble", "suspend").set("tables.stale_keys", "remove").start();
    scenario.db.execute(DROP_KEY);
    wait_until("the application's UPDATE to work", || scenario.db.try_rows(UPDATE).is_ok());
    scenario.db.execute("DELETE FROM items WHERE id = 2");
    assert_outbox_flows(&scenario);

    let (reason, fix) = ("public.items has no replica identity", "give it a primary key");
    let listed = wait_for_suspended(&scenario, &["items"]);
    assert_mentions(&format!("{} {}", listed[0]["reason"], listed[0]["fix"]), &[reason, fix]);
    assert_mentions(&scenario.run(&["status"]).stdout, &["suspended", reason, fix]);
    assert_mentions(&relay.wait_for_log("public.items is suspended"), &["WARN", reason]);
    let diagnosis = Diagnosis::of(&scenario);
    assert_mentions(diagnosis.has_no_error().finds("warning", "suspended-tables", reason), &[fix]);
    let metric = "postrider_table_suspended{table=\"public.items\"}";
    assert_eq!(relay.metric(metric), Some(1.0));
    let mut browser = Browser::open(&relay.url("/"));
    assert_mentions(
        &browser.wait_for_text("#suspended", "public.items"),
        &["no replica identity", fix],
    );
    browser.wait_for_text("#banner", "1 table is suspended");
    browser.assert_fits("suspended");
    drop(browser);

    relay.stop();
    let relay = scenario.start();
    assert_outbox_flows(&scenario);
    scenario.db.execute("ALTER TABLE items ADD PRIMARY KEY (id)");
    wait_until_equal(&scenario, "items");
    wait_for_suspended(&scenario, &[]);
    assert_eq!(relay.metric(metric), None);
}

#[test]
fn by_default_a_dropped_key_blocks_and_the_relay_says_that_the_application_is_failing() {
    let scenario = beside_outbox(&["items"], ITEMS);
    let relay = scenario.start();
    assert_mentions(
        Diagnosis::of(&scenario).finds("warning", "on-trouble", "outbox"),
        &["suspend"],
    );
    scenario.db.execute(DROP_KEY);
    relay.wait_for_state("blocked");
    relay.wait_for_log("the application's UPDATE and DELETE on it are failing");
    assert!(scenario.db.try_rows(UPDATE).is_err());
    let diagnosis = Diagnosis::of(&scenario);
    let fix = diagnosis.finds("error", "tables", "are failing");
    scenario.db.execute(&fix[fix.find("ALTER PUBLICATION").unwrap()..]);
    scenario.db.execute(UPDATE);
    scenario.db.execute("ALTER TABLE items ADD PRIMARY KEY (id)");
    wait_until_equal(&scenario, "items");
}

#[test]
fn a_table_is_never_taken_out_of_a_publication_that_is_not_the_relays() {
    let scenario =
        beside_outbox(&["items"], &format!("{ITEMS} CREATE PUBLICATION theirs FOR TABLE items"));
    let _relay =
        scenario.set("tables.on_trouble", "suspend").set("tables.publication", "theirs").start();
    scenario.db.execute(DROP_KEY);
    let listed = wait_for_suspended(&scenario, &["items"]);
    let sql = "ALTER PUBLICATION \\\"theirs\\\" DROP TABLE";
    assert_mentions(&listed[0].to_string(), &["are failing", sql]);
    assert_outbox_flows(&scenario);
    assert!(scenario.db.try_rows(UPDATE).is_err());
    Diagnosis::of(&scenario).finds("error", "suspended-tables", "are failing");

    // It has missed no change, so it needs no snapshot.
    scenario.db.execute("ALTER TABLE items ADD PRIMARY KEY (id)");
    wait_for_suspended(&scenario, &[]);
    scenario.db.execute(UPDATE);
    wait_until_equal(&scenario, "items");
    assert_eq!(reads(&scenario, "items"), 2);
}

#[test]
fn a_generated_column_that_breaks_updates_takes_its_table_out_of_the_publication() {
    let scenario = Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared());
    let scenario = capturing(
        scenario,
        &["items"],
        &format!("{ITEMS} ALTER TABLE items REPLICA IDENTITY FULL"),
    );
    let _relay = scenario.set("tables.on_trouble", "suspend").start();
    scenario.db.execute("ALTER TABLE items ADD twice int GENERATED ALWAYS AS (id * 2) STORED");
    wait_until("the application's UPDATE to work", || scenario.db.try_rows(UPDATE).is_ok());
    assert_mentions(
        &wait_for_suspended(&scenario, &["items"]).to_string(),
        &["generated column twice"],
    );
    scenario.db.execute("ALTER TABLE items DROP twice");
    wait_until_equal(&scenario, "items");
}

#[test]
fn a_scratch_table_and_a_dropped_one_block_nothing_by_default() {
    let scenario = beside_outbox(&["items", "/public\\.items_.*/"], ITEMS);
    let relay = scenario.start();
    scenario.db.execute("CREATE TABLE items_backup AS SELECT * FROM items");
    wait_for_suspended(&scenario, &["items_backup"]);
    scenario.db.execute("UPDATE items_backup SET version = 1");
    assert_outbox_flows(&scenario);
    relay.stop();
    scenario.db.execute(UPDATE);
    scenario.db.execute("DROP TABLE items_backup, items");
    let _relay = scenario.start();
    assert_outbox_flows(&scenario);
    assert_mentions(&wait_for_suspended(&scenario, &["items"]).to_string(), &["does not exist"]);
    assert_eq!(streamed(&scenario, "items").as_array().unwrap().len(), 2);
}

#[test]
fn changes_flow_while_the_role_may_not_read_the_table_and_its_snapshot_waits() {
    let scenario = beside_outbox(&["items"], ITEMS);
    let (role, _) = run_as_owner(&scenario);
    let relay = scenario.start();
    scenario.db.execute(&format!(
        "REVOKE SELECT ON items FROM {role}; ALTER TABLE items ADD stock int DEFAULT 3"
    ));
    assert_mentions(&relay.wait_for_log("the snapshot of public.items waits"), &["may not read"]);
    scenario.db.execute("INSERT INTO items VALUES (3)");
    wait_for_ids(&scenario, "items", &[1, 2, 3]);
    assert_outbox_flows(&scenario);
    relay.stop();

    let _relay = scenario.spawn();
    assert_outbox_flows(&scenario);
    assert_mentions(status(&scenario)["reason"].as_str().unwrap(), &["may not read"]);
    scenario.db.execute(&format!("GRANT SELECT ON items TO {role}"));
    wait_until_equal(&scenario, "items");
}

#[test]
fn all_problems_are_reported_in_one_go_with_a_script_that_fixes_them() {
    let scenario = migrating(
        &["a", "b", "c", "totals"],
        "CREATE TABLE a (n int); CREATE TABLE b (id int PRIMARY KEY); ALTER TABLE b REPLICA IDENTITY NOTHING;
         CREATE UNLOGGED TABLE c (id int PRIMARY KEY); CREATE MATERIALIZED VIEW totals AS SELECT 1",
    );
    let problems = [
        "public.a has no",
        "public.b has no",
        "public.c writes no",
        "totals, which is a materialized view",
    ];
    for command in [&["run"] as &[_], &["doctor"], &["setup", "--print"]] {
        let output = scenario.run(command);
        assert_mentions(&format!("{}{}", output.stdout, output.stderr), &problems);
    }
    let diagnosis = Diagnosis::of(&scenario);
    let (_, script) = diagnosis.finds("error", "tables", "4 problems").split_once('\n').unwrap();
    scenario.db.execute(script);
    scenario.set("tables.include", json!(["a", "b", "c"])).start();
}

#[test]
fn a_new_outbox_joins_the_relays_own_publication() {
    let scenario = Scenario::new();
    scenario.start().stop();
    scenario.db.execute("CREATE TABLE second (LIKE outbox INCLUDING ALL)");
    let outbox = |table| json!({"table": table, "topic": scenario.topic()});
    scenario.set("outbox", json!([outbox("outbox"), outbox("second")]));
    Diagnosis::of(&scenario).has_no_error();
    let _relay = scenario.start();
    scenario.db.execute(&insert_sql(&[order("a")]).replace("INTO outbox", "INTO second"));
    scenario.wait_for_records(1);
    assert_outbox_flows(&scenario);
}

#[test]
fn another_tables_row_filter_does_not_stop_the_outbox() {
    let scenario = Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared());
    scenario.db.execute(
        "CREATE TABLE documents (id int PRIMARY KEY, body text); ALTER TABLE documents ALTER body SET STORAGE EXTERNAL;
         INSERT INTO documents VALUES (1, repeat('x', 9000));
         CREATE PUBLICATION theirs FOR TABLE outbox, documents WHERE (id > 10)",
    );
    let _relay = scenario.set("postgres.publication", "theirs").start();
    // PostgreSQL sends this as an insert that lacks the large value.
    scenario.db.execute("UPDATE documents SET id = 11");
    assert_outbox_flows(&scenario);
}

#[test]
fn an_outbox_row_that_a_row_filter_left_incomplete_is_a_gap() {
    let scenario = Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared());
    scenario.db.execute("ALTER TABLE outbox ALTER payload SET STORAGE EXTERNAL");
    scenario.db.execute("CREATE PUBLICATION theirs FOR TABLE outbox");
    scenario.set("postgres.publication", "theirs").start().stop();
    let large = order("a").with_field("customer_id", "x".repeat(9000));
    let id = "'00000000-0000-0000-0000-000000000001'";
    scenario.db.execute(&format!("ALTER PUBLICATION theirs SET TABLE outbox WHERE (id = {id})"));
    scenario.insert(large);
    scenario.db.execute(&format!("UPDATE outbox SET id = {id}"));
    scenario.db.execute("ALTER PUBLICATION theirs SET TABLE outbox");
    let relay = scenario.start();
    relay.wait_for_log("came without its large values");
    scenario.wait_until_caught_up();
    assert_eq!(scenario.records().len(), 0);
}

#[test]
fn a_truncate_that_cannot_be_published_is_skipped_and_made_up_for() {
    let scenario = beside_outbox(&["items"], "CREATE TABLE items (id int PRIMARY KEY)");
    scenario.set("tables.on_trouble", "suspend").set("tables.stale_keys", "remove");
    let relay = scenario.set("tables.truncates", true).set("kafka.topics.create", false).start();
    scenario.db.execute("TRUNCATE items; INSERT INTO items VALUES (1); TRUNCATE items; INSERT INTO items VALUES (2)");
    assert_outbox_flows(&scenario);
    assert_mentions(
        &relay.log(),
        &["skipping a truncate of public.items: topic", "items: the table has open dead letters"],
    );
    scenario.kafka.create_topic(&topic_of(&scenario, "items"), 3);
    wait_for_ids(&scenario, "items", &[2]);
}

#[test]
fn a_scratch_table_without_a_topic_is_suspended_before_its_dead_letters_pause_the_relay() {
    let scenario = beside_outbox(&["/public\\.items/"], "CREATE TABLE items (id int PRIMARY KEY)");
    let relay = scenario.set("kafka.topics.create", false).set("bad_events.max_open", 50).start();
    scenario.db.execute(
        "INSERT INTO items SELECT generate_series(1, 200); DELETE FROM items WHERE id = 1",
    );
    assert_outbox_flows(&scenario);
    let listed = wait_for_suspended(&scenario, &["items"]);
    assert_mentions(&listed.to_string(), &["too many dead letters", "does not exist"]);
    Diagnosis::of(&scenario).finds("warning", "suspended-tables", "too many dead letters");
    assert_eq!(open_letters(&scenario).len(), 5);

    relay.stop();
    let relay = scenario.start();
    wait_for_suspended(&scenario, &["items"]);
    scenario.kafka.create_topic(&topic_of(&scenario, "items"), 3);
    relay.wait_for_log("so its topic may have stale keys");
    wait_for_ids(&scenario, "items", &Vec::from_iter(1..=200));
    scenario.run(&["audit", "--table", "items", "--repair"]).success();
    wait_until_equal(&scenario, "items");
}

#[test]
fn a_table_whose_schema_is_refused_is_suspended_before_its_dead_letters_pause_the_relay() {
    let scenario = beside_outbox(&["items"], ITEMS);
    scenario.set("tables.on_trouble", "suspend").set("tables.stale_keys", "remove");
    let _relay = scenario.set("tables.format", "avro").set("bad_events.max_open", 50).start();
    let subject = topic_of(&scenario, "items") + "-key";
    scenario.registry.set_compatibility(&subject, "BACKWARD");
    scenario.db.execute("ALTER TABLE items RENAME id TO item_id");
    (0..40).for_each(|_| scenario.db.execute(UPDATE));
    scenario.db.execute("DELETE FROM items WHERE item_id = 1");
    assert_outbox_flows(&scenario);
    wait_for_suspended(&scenario, &["items"]);
    scenario.registry.set_compatibility(&subject, "NONE");
    wait_until_equal(&scenario, "items");
    wait_for_suspended(&scenario, &[]);
}
