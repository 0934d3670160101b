//! Migrations of a table's other columns, and columns that are out of the ordinary.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::commands::support::json;
use crate::harness::*;
use crate::letters::letter_fixtures::{dlq, wait_for_letters};

const MOODS: &str = "CREATE TYPE mood AS ENUM ('sad');
                     CREATE TABLE items (id int PRIMARY KEY, n int, mood mood, moods mood[]);
                     INSERT INTO items VALUES (1, 1, 'sad');";

#[test]
fn rows_that_a_migration_changes_without_wal_are_published_again() {
    let scenario = migrating(&["items"], MOODS);
    let relay = scenario.start();
    for sql in [
        "ALTER TABLE items ALTER n TYPE int USING n * 100",
        "ALTER TABLE items ADD stock int DEFAULT 3",
        "ALTER TABLE items RENAME n TO amount",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER TABLE items DROP amount, ADD amount int",
    ] {
        scenario.db.execute(sql);
        wait_until_equal(&scenario, "items");
    }
    assert_eq!(reads(&scenario, "items"), 6);
    relay.wait_for_log("public.items was rewritten, so its rows are published again");
}

#[test]
fn changes_that_alter_no_data_start_no_snapshot_and_report_no_gap() {
    let scenario = Scenario::new();
    scenario.db.execute(&format!("{MOODS} ALTER TABLE items ADD label varchar(5), ADD old int"));
    add_tables(&scenario, &["items", PROBES]);
    let relay = scenario.start();
    let role = scenario.postgres.create_role(Login::Scram, "unused", "");
    let (outboxes, tables) = (scenario.publication(), publication_of(&scenario));
    scenario.db.execute(&format!(
        "ALTER PUBLICATION {outboxes} OWNER TO {role}; ALTER PUBLICATION {tables} OWNER TO {role};
         ALTER TABLE items OWNER TO {role}; GRANT SELECT ON items TO PUBLIC; CREATE INDEX ON items (n);
         ALTER TABLE items ADD extra int, DROP old, ALTER n SET DEFAULT 7, ALTER n SET NOT NULL,
             ALTER label TYPE varchar(9), REPLICA IDENTITY FULL;
         ALTER TYPE mood ADD VALUE 'glad'"
    ));
    wait_for_scan(&scenario, &relay);
    scenario.db.execute("VACUUM FULL items");
    scenario.db.execute("UPDATE items SET mood = 'glad'");
    wait_for_scan(&scenario, &relay);
    assert_eq!(reads(&scenario, "items"), 1, "{}", relay.log());
    assert_eq!(status(&scenario)["gaps"], json!([]));
}

#[test]
fn a_new_label_goes_out_under_a_schema_that_lists_it() {
    let scenario = migrating(&["items"], MOODS);
    let _relay = scenario.set("tables.format", "json-with-schema").start();
    scenario.db.execute("INSERT INTO items VALUES (2, 2, 'sad')");
    scenario.wait_until_caught_up();
    scenario.db.execute("ALTER TYPE mood ADD VALUE 'glad'");
    scenario.db.execute("INSERT INTO items VALUES (3, 3, 'glad')");
    let value = in_order(&scenario, "items", 3)[2].value_json();
    assert_eq!(value["payload"]["after"]["mood"], "glad");
    assert_eq!(value["schema"]["fields"][1]["fields"][2]["parameters"]["allowed"], "sad,glad");
}

#[test]
fn an_array_stays_one_after_its_type_is_replaced_behind_a_backlog() {
    let scenario = migrating(&["items"], MOODS);
    scenario.start().stop();
    scenario.db.execute("INSERT INTO items VALUES (2, 2, 'sad', '{sad,sad}')");
    scenario.db.execute(
        "ALTER TYPE mood RENAME TO old_mood; CREATE TYPE mood AS ENUM ('sad', 'glad');
         ALTER TABLE items ALTER mood TYPE mood USING mood::text::mood,
             ALTER moods TYPE mood[] USING moods::text::mood[];
         DROP TYPE old_mood",
    );
    let _relay = scenario.start();
    assert_eq!(streamed(&scenario, "items")[0][3]["moods"], json!(["sad", "sad"]));
}

#[test]
fn a_decimal_whose_scale_is_above_its_precision_has_a_legal_avro_schema() {
    let table = "CREATE TABLE items (id int PRIMARY KEY, small numeric(3, 5)); INSERT INTO items VALUES (1, 0.00123)";
    let scenario = Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared());
    let scenario = capturing(scenario, &["items"], table);
    let _relay = scenario.set("tables.format", "avro").start();
    let record = in_order(&scenario, "items", 1).remove(0);
    let schema: Value = scenario.registry.schema(record.schema_id()).parse().unwrap();
    let decimal = &schema["fields"][0]["type"][1]["fields"][1]["type"][1];
    assert_eq!([&decimal["precision"], &decimal["scale"]], [5, 5]);
    assert_eq!(scenario.decode(&record)["after"]["small"], json!([123]));
}

#[test]
fn a_snapshot_has_the_generated_columns_that_the_stream_has() {
    let scenario = capturing(
        Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared()),
        &["items"],
        "CREATE TABLE items (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED,
                             thrice int GENERATED ALWAYS AS (id * 3) VIRTUAL);
         INSERT INTO items VALUES (1);
         CREATE PUBLICATION theirs FOR TABLE items WITH (publish_generated_columns = stored)",
    );
    let _relay = scenario.set("tables.publication", "theirs").start();
    scenario.db.execute("UPDATE items SET id = 1");
    let (events, row) = (change_events(&scenario, "items", 2), json!({"id": 1, "twice": 2}));
    assert_eq!([&events[0][3], &events[1][3]], [&row, &row]);
    json(&scenario, &["audit"], 0);
}

#[test]
fn under_full_the_update_that_fixes_a_nan_can_be_replayed() {
    let table = "CREATE TABLE items (id int PRIMARY KEY, v numeric(12, 2)); ALTER TABLE items REPLICA IDENTITY FULL";
    let scenario = migrating(&["items"], table);
    let _relay = scenario.start();
    scenario.db.execute("INSERT INTO items VALUES (1, 'NaN'); UPDATE items SET v = 1");
    let letters = wait_for_letters(&scenario, 2);
    let replay = |at: usize| {
        dlq(&scenario, &["replay", letters[at]["id"].as_str().unwrap(), "--set", "v=1"])
    };
    replay(0);
    assert_mentions(
        wait_for_letters(&scenario, 1)[0]["reason"].as_str().unwrap(),
        &["old row", "--set"],
    );
    replay(1).success();
    let row = json!({"id": 1, "v": "ZA=="});
    assert_eq!(
        change_events(&scenario, "items", 2),
        json!([[{"id": 1}, "c", null, row], [{"id": 1}, "u", row, row]])
    );
}

#[test]
fn the_snapshot_of_a_table_without_columns_ends() {
    let bare = "CREATE TABLE bare (); ALTER TABLE bare REPLICA IDENTITY FULL; INSERT INTO bare DEFAULT VALUES";
    let scenario = migrating(&["/public\\.bare.*/"], bare);
    let relay = scenario.start();
    scenario.db.execute(&bare.replace("bare", "bare_too"));
    wait_for_scan(&scenario, &relay);
    for table in ["bare", "bare_too"] {
        assert_eq!(change_events(&scenario, table, 1), json!([[null, "r", null, {}]]));
    }
}

#[test]
fn names_outside_ascii_get_the_topics_and_fields_that_debezium_gives_them() {
    let parity = Parity::new();
    parity.db.execute(
        "CREATE TABLE 用户 (id int PRIMARY KEY, 姓名 text, 年龄 int, a_b int, \"1st\" int);
         CREATE TABLE 订单 (id int PRIMARY KEY); CREATE TABLE order_lines (id int PRIMARY KEY)",
    );
    let pair = parity.start(
        "table.include.list=public.*
         topic.naming.strategy=io.debezium.schema.SchemaUnicodeTopicNamingStrategy
         schema.name.adjustment.mode=avro_unicode
         field.name.adjustment.mode=avro_unicode
         key.converter.schemas.enable=true
         value.converter.schemas.enable=true",
    );
    parity.db.execute(
        "INSERT INTO 用户 VALUES (1, '安娜', 30, 1, 2); INSERT INTO 订单 VALUES (1); INSERT INTO order_lines VALUES (1)",
    );
    let records = pair.finish();
    assert_eq!(records.debezium.len(), 3);
    records.assert_same();
}

#[test]
fn names_outside_ascii_can_be_published_in_avro() {
    let table = "CREATE TABLE 用户 (id int PRIMARY KEY, 姓名 text, 年龄 int); INSERT INTO 用户 VALUES (1, '安娜', 30)";
    let scenario = migrating(&["用户"], table);
    scenario.set("tables.format", "avro").set("tables.topic_names", "unicode");
    let _relay = scenario.set("tables.field_names", "avro-unicode").start();
    let topic = wait_for("the table's topic", || {
        let is_own =
            |it: &String| it.starts_with(&scenario.name) && it.ends_with(".public._u7528_u6237");
        scenario.kafka.topics().into_iter().find(is_own)
    });
    let record = scenario.kafka.wait_for_records(&topic, 1).remove(0);
    assert_eq!(
        scenario.decode(&record)["after"],
        json!({"id": 1, "_u59d3_u540d": "安娜", "_u5e74_u9f84": 30})
    );
    json(&scenario, &["audit"], 0);
}
