//! The records that each kind of change produces.

use serde_json::json;

use super::fixtures::*;
use crate::harness::*;

const PEOPLE: &str = "CREATE TABLE people (id int PRIMARY KEY, name text, secret text);";

#[test]
fn inserts_updates_deletes_and_truncates_need_no_outbox() {
    let scenario = capturing(Scenario::new(), &["people"], PEOPLE);
    scenario.set("tables.exclude_columns", json!(["people.secret"])).set("tables.truncates", true);
    let _relay = scenario.start();
    scenario.db.execute(
        "BEGIN; INSERT INTO people VALUES (1, 'a', 's'); UPDATE people SET name = NULL;
         SAVEPOINT s; DELETE FROM people; ROLLBACK TO s;
         UPDATE people SET id = 2, name = 'b'; DELETE FROM people; COMMIT; TRUNCATE people",
    );
    let expected = json!([
        [{"id": 1}, "c", null, {"id": 1, "name": "a"}],
        [{"id": 1}, "u", null, {"id": 1, "name": null}],
        [{"id": 1}, "d", {"id": 1, "name": null}, null],
        [{"id": 1}],
        [{"id": 2}, "c", null, {"id": 2, "name": "b"}],
        [{"id": 2}, "d", {"id": 2, "name": null}, null],
        [{"id": 2}],
        [null, "t", null, null],
    ]);
    assert_eq!(change_events(&scenario, "people", 8), expected);
    let records = in_order(&scenario, "people", 8);
    assert_eq!(records[3].header("__debezium.newkey"), Some(r#"{"id":2}"#));
    assert_eq!(records[4].header("__debezium.oldkey"), Some(r#"{"id":1}"#));
    assert_eq!(records[0].header_names(), ["postrider.position"]);
}

#[test]
fn bare_rows_end_in_a_tombstone_and_an_unpublished_truncate_is_logged() {
    let scenario = capturing(Scenario::new(), &["people"], PEOPLE);
    scenario.set("tables.record", "row").set("tables.include_columns", json!(["/.*\\.(id|name)/"]));
    let relay = scenario.start();
    scenario
        .db
        .execute("INSERT INTO people VALUES (1, 'a', 's'); DELETE FROM people; TRUNCATE people");
    relay.wait_for_log("public.people was truncated");
    scenario.wait_until_caught_up();
    let records = in_order(&scenario, "people", 2);
    let values: Vec<_> = records.iter().map(Record::value_text).collect();
    assert_eq!(values, [Some(r#"{"id":1,"name":"a"}"#), None]);
}

#[test]
fn each_replica_identity_gives_a_key_and_no_false_null() {
    let tables = ["plain", "whole", "indexed", "keyless"];
    let sql = tables.map(|table| {
        let key = if table == "keyless" { "" } else { "PRIMARY KEY" };
        format!(
            "CREATE TABLE {table} (id int {key}, code text NOT NULL, big text);
             ALTER TABLE {table} ALTER big SET STORAGE EXTERNAL;"
        )
    });
    let identities = "ALTER TABLE whole REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL;
        CREATE UNIQUE INDEX code ON indexed (code); ALTER TABLE indexed REPLICA IDENTITY USING INDEX code";
    let scenario = capturing(Scenario::new(), &tables, &(sql.concat() + identities));
    scenario.set("tables.tombstones", false);
    let _relay = scenario.start();
    let big = "x".repeat(3000);
    for table in tables {
        scenario.db.execute(&format!(
            "INSERT INTO {table} VALUES (1, 'a', '{big}'); UPDATE {table} SET id = id; DELETE FROM {table}"
        ));
    }
    let row = json!({"id": 1, "code": "a", "big": big});
    let partial = json!({"id": 1, "code": "a", "big": UNAVAILABLE});
    let row_history = |key, before, after, last| {
        json!([[key, "c", null, row], [key, "u", before, after], [key, "d", last, null]])
    };
    let (id, none) = (json!({"id": 1}), json!(null));
    let by_id = json!({"id": 1, "code": "", "big": null});
    assert_eq!(change_events(&scenario, "plain", 3), row_history(&id, &none, &partial, &by_id));
    assert_eq!(change_events(&scenario, "whole", 3), row_history(&id, &row, &row, &row));
    assert_eq!(change_events(&scenario, "keyless", 3), row_history(&none, &row, &row, &row));
    let (code, by_code) = (json!({"code": "a"}), json!({"id": 0, "code": "a", "big": null}));
    assert_eq!(
        change_events(&scenario, "indexed", 3),
        row_history(&code, &none, &partial, &by_code)
    );
}

#[test]
fn partitions_are_published_under_their_root_table() {
    let scenario = capturing(
        Scenario::new(),
        &["/public\\.(sales|parent).*/"],
        "CREATE TABLE sales (id int, note text, PRIMARY KEY (id)) PARTITION BY RANGE (id);
         CREATE TABLE sales_1 (note text, id int NOT NULL);
         ALTER TABLE sales ATTACH PARTITION sales_1 FOR VALUES FROM (0) TO (10);
         CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (parent);
         INSERT INTO sales VALUES (1, 'old'); INSERT INTO parent VALUES (1); INSERT INTO heir VALUES (2)",
    );
    let _relay = scenario.start();
    scenario.db.execute(
        "CREATE TABLE sales_2 PARTITION OF sales FOR VALUES FROM (10) TO (20);
         UPDATE sales SET id = 11; UPDATE heir SET id = 3",
    );
    let expected = json!([
        [{"id": 1}, "r", null, {"id": 1, "note": "old"}],
        [{"id": 1}, "d", {"id": 1, "note": null}, null],
        [{"id": 1}],
        [{"id": 11}, "c", null, {"id": 11, "note": "old"}],
    ]);
    assert_eq!(change_events(&scenario, "sales", 4), expected);
    assert_eq!(change_events(&scenario, "parent", 1), json!([[{"id": 1}, "r", null, {"id": 1}]]));
    assert!(!scenario.kafka.topics().contains(&topic_of(&scenario, "sales_1")));
}

#[test]
fn rows_keep_the_table_schema_that_they_were_written_with() {
    let scenario = capturing(Scenario::new(), &["people"], PEOPLE);
    scenario.set("tables.format", "avro").set("tables.key_format", "json");
    scenario.db.execute("ALTER TABLE people REPLICA IDENTITY FULL");
    scenario.start().stop();
    scenario.db.execute(
        "INSERT INTO people VALUES (1, NULL, 's'); UPDATE people SET name = 'a';
         ALTER TABLE people ALTER name SET NOT NULL, DROP secret, ADD age int;
         ALTER TABLE people RENAME id TO number; INSERT INTO people VALUES (2, 'b', 7)",
    );
    let _relay = scenario.start();
    let records = in_order(&scenario, "people", 5);
    // The renamed key brings a snapshot too.
    let changes = records.iter().filter(|it| scenario.decode(it)["op"] != "r");
    let seen = changes.map(|it| json!([it.key_text(), scenario.decode(it)["after"]]));
    let expected = [
        json!([r#"{"id":1}"#, {"id": 1, "name": null, "secret": "s"}]),
        json!([r#"{"id":1}"#, {"id": 1, "name": "a", "secret": "s"}]),
        json!([r#"{"number":2}"#, {"number": 2, "name": "b", "age": 7}]),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
}

#[test]
fn tables_and_two_outboxes_share_one_slot_and_an_outbox_needs_no_key() {
    let scenario = Scenario::new();
    scenario.db.execute(&format!("{PEOPLE} CREATE TABLE second (LIKE outbox INCLUDING DEFAULTS)"));
    let outbox = |table| json!({"table": table, "topic": scenario.topic()});
    scenario.set("outbox", json!([outbox("outbox"), outbox("second")]));
    add_tables(&scenario, &["/.*/"]);
    let _relay = scenario.start();
    scenario.insert(order("customer-1"));
    scenario.db.execute(
        "INSERT INTO second SELECT * FROM outbox; DELETE FROM second; DELETE FROM outbox;
         INSERT INTO people VALUES (1)",
    );
    assert_eq!(change_events(&scenario, "people", 1)[0][1], "c");
    assert_eq!(scenario.wait_for_records(2).len(), 2);
    let published = format!(
        "SELECT tablename FROM pg_publication_tables WHERE pubname = '{}'",
        publication_of(&scenario)
    );
    assert_eq!(scenario.db.column(&published), ["people"]);
}
