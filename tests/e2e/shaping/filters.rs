//! Row filters, and the filters and column lists of an adopted publication.

use serde_json::json;

use super::{assert_refused, shaped};
use crate::harness::*;
use crate::tables::fixtures::*;

const ORDERS: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, tenant text NOT NULL, secret text);
    INSERT INTO orders VALUES (1, 'acme', 'hidden'), (2, 'other', 'hidden');";

fn filtered(filter: &str) -> serde_json::Value {
    json!([{"match": ["orders"], "where": filter}])
}

#[test]
fn row_that_enters_or_leaves_the_filter_is_created_or_deleted() {
    let sql = format!("{ORDERS} ALTER TABLE orders REPLICA IDENTITY FULL");
    let scenario = shaped(&["orders"], &sql, filtered("tenant = 'acme'"));
    let relay = scenario.start();
    scenario.db.execute(
        "INSERT INTO orders VALUES (3, 'acme'), (4, 'other');
         UPDATE orders SET tenant = 'acme' WHERE id = 2; UPDATE orders SET tenant = 'gone' WHERE id = 1",
    );
    let events = change_events(&scenario, "orders", 5);
    let seen = events.as_array().unwrap().iter().map(|it| json!([it[0]["id"], it[1]]));
    assert_eq!(
        json!(Vec::from_iter(seen)),
        json!([[1, "r"], [3, "c"], [2, "c"], [1, "d"], [1, null]])
    );
    scenario.run(&["audit"]).success();

    // Rows that a wider filter takes in have had no record yet.
    relay.stop();
    scenario.set("tables.rules", filtered("tenant IN ('acme', 'other')"));
    let _relay = scenario.start();
    wait_for_ids(&scenario, "orders", &[2, 3, 4]);

    // The manual's way to retype a column that the filter names.
    let alter = format!("ALTER PUBLICATION {}", publication_of(&scenario));
    scenario.db.execute(&format!(
        "BEGIN; {alter} DROP TABLE orders; ALTER TABLE orders ALTER tenant TYPE text USING lower(tenant);
         {alter} ADD TABLE orders WHERE (tenant IN ('acme', 'other')); COMMIT;
         INSERT INTO orders VALUES (5, 'gone'), (6, 'acme')"
    ));
    wait_for_ids(&scenario, "orders", &[2, 3, 4, 6]);
}

#[test]
fn adopted_publication_keeps_its_filter_and_its_column_list() {
    let sql = format!(
        "{ORDERS} CREATE PUBLICATION theirs FOR TABLE orders (id, tenant) WHERE (id % 2 = 1)"
    );
    let scenario = capturing(Scenario::new(), &["orders"], &sql);
    let _relay = scenario.set("tables.publication", "theirs").start();
    scenario.db.execute("INSERT INTO orders VALUES (4, 'a', 'hidden'), (5, 'b', 'hidden')");
    assert_eq!(
        change_events(&scenario, "orders", 2),
        json!([
            [{"id": 1}, "r", null, {"id": 1, "tenant": "acme"}],
            [{"id": 5}, "c", null, {"id": 5, "tenant": "b"}],
        ])
    );
    scenario.run(&["audit"]).success();

    let output = scenario.set("tables.rules", filtered("id > 3")).run(&["setup"]);
    assert!(output.status == 2 && output.stderr.contains("another row filter"), "{output:#?}");
    assert!(scenario.db.is_true(
        "SELECT rowfilter LIKE '%2%' FROM pg_publication_tables WHERE pubname = 'theirs'"
    ));
}

#[test]
fn filter_that_postgresql_cannot_keep_is_refused_with_the_reason() {
    let scenario = shaped(&["orders"], ORDERS, json!([]));
    for (filter, words) in [
        ("tenant = 'acme'", &["replica identity", "REPLICA IDENTITY FULL"][..]),
        ("id > extract(day FROM now())", &["cannot hold now()"]),
        ("id IN (SELECT 1)", &["a subquery"]),
        ("true); DROP TABLE orders; --", &["correct `where`"]),
        ("id = 1) OR (true", &["correct `where`"]),
    ] {
        assert_refused(&scenario, filtered(filter), words);
    }
    assert_eq!(scenario.db.number("SELECT count(*) FROM orders"), 2);
}

#[test]
fn filter_is_refused_if_the_outboxes_publication_sends_the_table_too() {
    let scenario = Scenario::new();
    scenario.db.execute(&format!("{ORDERS} CREATE PUBLICATION wide FOR TABLE outbox, orders"));
    add_tables(&scenario, &["orders"]);
    scenario.set("postgres.publication", "wide").set("tables.rules", filtered("id = 1"));
    let output = scenario.run(&["run"]);
    assert!(output.status == 2 && output.stderr.contains("has the table too"), "{output:#?}");
    assert!(!scenario.kafka.topics().contains(&topic_of(&scenario, "orders")));
}

#[test]
fn publication_that_was_made_by_hand_can_choose_the_tables() {
    let scenario = capturing(
        Scenario::new(),
        &["/.*/"],
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE keyless (id int);
         INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); CREATE PUBLICATION theirs FOR TABLE a",
    );
    scenario.set("tables.publication", "theirs").set("tables.only_in_publication", true);
    let relay = scenario.start();
    wait_for_ids(&scenario, "a", &[1]);
    assert!(!scenario.kafka.topics().contains(&topic_of(&scenario, "b")));
    scenario.db.execute("ALTER PUBLICATION theirs ADD TABLE b; INSERT INTO b VALUES (2)");
    in_order(&scenario, "b", 2);
    wait_for_ids(&scenario, "b", &[1, 2]);
    scenario.db.execute("ALTER PUBLICATION theirs DROP TABLE a");
    relay.wait_for_state("blocked");
}
