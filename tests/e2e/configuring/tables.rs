//! Outbox tables with various names, columns, types and partitioning.

use serde_json::{Value, json};

use crate::harness::{Event, OUTBOX_TABLE, Record, Relay, Scenario, insert_sql, literal, order};

/// A scenario whose outbox is made by `sql`.
fn with_table(sql: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario.db.execute(&format!("DROP TABLE outbox; {sql}"));
    scenario
}

fn insert_into(scenario: &Scenario, table: &str, event: Event) -> String {
    let id = event.id.clone();
    scenario.db.execute(&insert_sql(&[event]).replacen("outbox", table, 1));
    id
}

fn payload() -> String {
    literal(&order("key").payload.unwrap())
}

/// Returns the ids of all records once the relay has caught up. They are in order if the events
/// share a key.
#[track_caller]
fn published(scenario: &Scenario, at_least: usize) -> Vec<String> {
    scenario.wait_for_records(at_least);
    scenario.wait_until_caught_up();
    scenario.records().iter().map(|record| record.id().to_owned()).collect()
}

fn headers(record: &Record) -> Vec<(&str, Option<&str>)> {
    let names = record.header_names().into_iter().filter(|name| *name != "postrider.position");
    names.map(|name| (name, record.header(name))).collect()
}

#[test]
fn debeziums_table_needs_no_settings() {
    let scenario = with_table(
        "CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL,
             aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb)",
    );
    let (name, topic) = (&scenario.name, format!("outbox.event.{}", scenario.name));
    scenario.kafka.create_topic(&topic, 1);
    let _relay = scenario.unset("outbox").start();
    let id = scenario.db.text(&format!(
        "INSERT INTO outbox VALUES (gen_random_uuid(), '{name}', 'key', 'OrderCreated', {}) RETURNING id",
        payload()
    ));
    let record = scenario.kafka.wait_for_records(&topic, 1).remove(0);
    assert_eq!(headers(&record), [("id", id.as_deref()), ("type", Some("OrderCreated"))]);
    assert_eq!(record.key_text(), Some("key"));
    assert_eq!(scenario.decode(&record)["amount_cents"], 1990);
}

#[test]
fn the_recommended_table_carries_both_example_events() {
    let scenario = with_table(include_str!("../../../migrations/outbox.sql"));
    let _relay = scenario
        .set("encoding.schemas", concat!(env!("CARGO_MANIFEST_DIR"), "/config/schemas"))
        .start();
    scenario.db.execute(&format!(
        "INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES
         ('order', 'key', 'OrderCreated', {}),
         ('order', 'key', 'OrderShipped',
          json_build_object('order_id', 'o-1', 'carrier', 'post', 'shipped_at', now()))",
        payload()
    ));
    let records = scenario.wait_for_records(2);
    assert_eq!(scenario.decode(&records[0])["currency"], "BRL");
    assert_eq!(scenario.decode(&records[1])["carrier"], "post");
}

#[test]
fn columns_may_have_any_names_and_types() {
    let scenario = with_table(
        r#"CREATE TYPE kind AS ENUM ('OrderCreated');
           CREATE TABLE outbox ("Body" json, unused point, "select" bigint, "Chave Ç" int,
               "a""b" kind, "Stream" text)"#,
    );
    let columns =
        json!({ "id": "select", "key": "Chave Ç", "type": r#""a""b""#, "payload": "Body" });
    scenario.set("outbox.columns", columns).set("outbox.topic", scenario.topic_of("{Stream}"));
    let _relay = scenario.start();
    let row = format!("({}, '(1,2)', 9007199254740993, 42, 'OrderCreated', 'order')", payload());
    scenario.db.execute(&format!("INSERT INTO outbox VALUES {row}"));
    let record = scenario.wait_for_records(1).remove(0);
    assert_eq!((record.id(), record.key_text()), ("9007199254740993", Some("42")));
    assert_eq!(scenario.decode(&record)["amount_cents"], 1990);
}

#[test]
fn a_bare_table_gets_derived_ids_and_its_schema_from_the_topic() {
    let scenario = with_table("CREATE TABLE outbox (topic text, key text, payload jsonb)");
    scenario
        .set("outbox.topic", "{topic}")
        .set("outbox.columns", json!({ "id": false, "key": "key", "type": false }))
        .set("encoding.types", json!({ scenario.topic(): "OrderCreated" }));
    let _relay = scenario.start();
    let row = |key| format!("('{}', {key}, {})", scenario.topic(), payload());
    scenario.db.execute(&format!("INSERT INTO outbox VALUES {}, {}", row("'k'"), row("NULL")));
    let mut records = scenario.wait_for_records(2);
    records.sort_by_key(|record| record.key.clone());
    assert_eq!([records[0].key_text(), records[1].key_text()], [None, Some("k")]);
    let ids = [0, 1].map(|index| uuid::Uuid::parse_str(records[index].id()).unwrap());
    assert_ne!(ids[0], ids[1]);
    assert_eq!(scenario.decode(&records[0])["currency"], "BRL");
}

#[test]
fn a_partitioned_table_publishes_from_every_partition_old_and_new() {
    let scenario = with_table(
        "CREATE TABLE outbox (id uuid, aggregatetype text, aggregateid text, type text,
             payload jsonb, correlation_id text, headers jsonb) PARTITION BY LIST (correlation_id);
         CREATE TABLE early PARTITION OF outbox FOR VALUES IN ('early')",
    );
    let event = |part: &str| Event { correlation_id: Some(part.into()), ..order("key") };
    let mut ids = vec![scenario.insert(event("early"))];
    let _relay = scenario.set("outbox.existing_rows", "publish").start();
    ids.push(insert_into(&scenario, "early", event("early")));
    // An attached partition may have its columns in another order.
    scenario.db.execute(
        "CREATE TABLE late (headers jsonb, correlation_id text, payload jsonb, type text,
             aggregateid text, aggregatetype text, id uuid);
         ALTER TABLE outbox ATTACH PARTITION late FOR VALUES IN ('late');
         DROP TABLE early",
    );
    ids.push(scenario.insert(event("late")));
    ids.push(insert_into(&scenario, "late", event("late")));
    assert_eq!(published(&scenario, 4), ids);
}

#[test]
fn a_mixed_case_table_in_another_schema_is_found_with_or_without_quotes() {
    let scenario = Scenario::new();
    let table = r#""Sales"."OutboxEvents""#;
    scenario.db.execute(&format!(
        r#"CREATE SCHEMA "Sales"; CREATE TABLE {table} (LIKE outbox INCLUDING ALL);
           CREATE SCHEMA sales; CREATE TABLE sales.outboxevents (LIKE outbox INCLUDING ALL)"#
    ));
    let mut ids = Vec::new();
    for spelling in ["Sales.OutboxEvents", table] {
        let relay = scenario.set("outbox.table", spelling).start();
        scenario.insert(order("key"));
        insert_into(&scenario, "sales.outboxevents", order("key"));
        ids.push(insert_into(&scenario, table, order("key")));
        assert_eq!(published(&scenario, ids.len()), ids);
        relay.stop();
    }
}

#[test]
fn a_table_may_be_altered_while_the_relay_runs_or_is_stopped() {
    let scenario = Scenario::new();
    let alter_and_insert = |change: &str| {
        scenario.db.execute(&format!("ALTER TABLE outbox {change}"));
        scenario.insert(order("key"))
    };
    let relay = scenario.start();
    let mut ids = vec![
        scenario.insert(order("key")),
        alter_and_insert("ADD traceparent text DEFAULT 'trace-1'"),
        alter_and_insert("DROP created_at"),
        // This change rewrites the table. Its rows must not be published again.
        alter_and_insert("ALTER payload TYPE text"),
    ];
    assert_eq!(published(&scenario, 4), ids);
    relay.stop();
    ids.push(alter_and_insert("DROP aggregateid, ADD aggregateid text"));
    ids.push(alter_and_insert("DROP traceparent"));
    let _relay = scenario.start();
    assert_eq!(published(&scenario, 6), ids);

    let records = scenario.records();
    let traced: Vec<_> = records.iter().map(|r| r.header("traceparent").is_some()).collect();
    assert_eq!(traced, [false, true, true, true, true, false]);
    for (record, id) in records.iter().zip(&ids) {
        assert_eq!(record.key_text(), Some("key"));
        assert_eq!(scenario.decode(record)["order_id"], *id);
    }
}

#[test]
fn a_row_deleted_in_its_own_transaction_is_published() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let event = order("key");
    let insert = insert_sql(std::slice::from_ref(&event));
    scenario.db.execute(&format!("BEGIN; {insert}; DELETE FROM outbox; COMMIT"));
    assert_eq!(published(&scenario, 1), [event.id]);
}

#[test]
fn update_delete_and_truncate_work_without_a_key_and_publish_nothing() {
    let scenario = with_table(&OUTBOX_TABLE.replace("PRIMARY KEY", ""));
    let _relay = scenario.start();
    let mut ids = Vec::new();
    for change in ["UPDATE outbox SET type = 'Other'", "DELETE FROM outbox", "TRUNCATE outbox"] {
        ids.push(scenario.insert(order("key")));
        scenario.db.execute(change);
    }
    ids.push(scenario.insert(order("key")));
    assert_eq!(published(&scenario, 4), ids);
}

#[test]
fn a_payload_may_be_jsonb_json_text_or_bytea_and_null_is_a_tombstone() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let kinds = ["jsonb", "json", "text", "bytea"];
    for kind in kinds {
        scenario.db.execute(&format!("ALTER TABLE outbox DROP payload, ADD payload {kind}"));
        let event = order("key").with_field("customer_id", format!("{kind} ç"));
        scenario.insert_all(&[event, Event { payload: None, ..order("key") }]);
    }
    for (pair, kind) in scenario.wait_for_records(8).chunks(2).zip(kinds) {
        assert_eq!(scenario.decode(&pair[0])["customer_id"], format!("{kind} ç"));
        assert_eq!((pair[1].key_text(), &pair[1].value), (Some("key"), &None));
    }
}

#[test]
fn a_raw_bytea_payload_arrives_byte_for_byte() {
    let scenario = with_table(&OUTBOX_TABLE.replace("payload jsonb", "payload bytea"));
    let _relay = scenario.unset("registry").set("encoding", json!({ "format": "raw" })).start();
    let bytes: Vec<u8> = (0..=255).collect();
    scenario.insert(order("key").with_payload(format!("\\x{}", hex::encode(&bytes))));
    scenario.insert(order("key").with_payload(""));
    let values: Vec<_> = scenario.wait_for_records(2).into_iter().map(|r| r.value).collect();
    assert_eq!(values, [Some(bytes), Some(Vec::new())]);
}

#[test]
fn headers_come_from_the_listed_columns_and_then_from_the_headers_column() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ADD tenant int DEFAULT 7, ADD absent text");
    let _relay =
        scenario.set("outbox.headers", json!(["type:ce_type", "tenant", "absent"])).start();
    let id = scenario.insert(Event {
        correlation_id: Some("not listed".into()),
        headers: Some(json!({ "a": "é", "b": 1.5, "c": null })),
        ..order("key")
    });
    let record = scenario.wait_for_records(1).remove(0);
    let expected = [
        ("id", Some(id.as_str())),
        ("ce_type", Some("OrderCreated")),
        ("tenant", Some("7")),
        ("a", Some("é")),
        ("b", Some("1.5")),
        ("c", None),
    ];
    assert_eq!(headers(&record), expected);
    assert_eq!(record.header_names().last(), Some(&"postrider.position"));
}

#[test]
fn the_timestamp_comes_from_its_column_or_else_from_the_commit() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ADD at timestamptz DEFAULT now() - interval '1 hour'");
    let _relay = scenario.set("outbox.columns.timestamp", "at").start();
    let millis =
        |time| scenario.db.number(&format!("SELECT floor(extract(epoch FROM {time}) * 1000)"));
    scenario.insert(order("key"));
    scenario.db.execute("ALTER TABLE outbox ALTER at DROP DEFAULT");
    let before = millis("now()");
    scenario.insert(order("key"));
    let after = millis("now()");
    let records = scenario.wait_for_records(2);
    assert_eq!(records[0].timestamp, millis("(SELECT max(at) FROM outbox)"));
    assert!((before..=after).contains(&records[1].timestamp));
}

#[test]
fn several_outboxes_keep_their_own_encodings_and_one_order() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE messages (id text, key text, body jsonb)");
    let second = json!({
        "table": "messages",
        "topic": scenario.topic(),
        "columns": { "key": "key", "type": false, "payload": "body" },
        "encoding": { "format": "json" },
    });
    let _relay = scenario.set("outbox", json!([{ "topic": scenario.topic() }, second])).start();
    let (first, last) = (order("key"), order("key"));
    let ids = [first.id.clone(), "m-1".into(), last.id.clone()];
    scenario.db.execute(&format!(
        "{}; INSERT INTO messages VALUES ('m-1', 'key', '[true]'); {}",
        insert_sql(&[first]),
        insert_sql(&[last])
    ));
    assert_eq!(published(&scenario, 3), ids);
    let records = scenario.records();
    assert_eq!(records[1].value_json(), json!([true]));
    assert_eq!(scenario.decode(&records[2])["order_id"], ids[2]);
}

#[test]
fn a_latin1_database_with_odd_defaults_gives_the_same_records() {
    let scenario = Scenario::new();
    let name = &scenario.db.name;
    let admin = scenario.postgres.admin();
    admin.execute(&format!("DROP DATABASE {name} WITH (FORCE)"));
    admin.execute(&format!("CREATE DATABASE {name} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"));
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'Asia/Kathmandu'",
        "bytea_output = escape",
        "extra_float_digits = -5",
        "IntervalStyle = sql_standard",
        "standard_conforming_strings = off",
    ] {
        admin.execute(&format!("ALTER DATABASE {name} SET {setting}"));
    }
    scenario.db.execute(&OUTBOX_TABLE.replace(
        "payload jsonb",
        "payload bytea, at timestamptz DEFAULT '2026-01-02 03:04:05+00', \
         ratio float8 DEFAULT 0.30000000000000004, span interval DEFAULT '90 minutes'",
    ));
    let event = || order("ação").with_payload("ÿ");
    scenario.insert(event());
    scenario
        .set("postgres.url", format!("{}?options=-c%20DateStyle%3DGerman", scenario.db.url()))
        .set("outbox.existing_rows", "publish")
        .set("outbox.headers", json!(["at", "ratio", "span"]))
        .set("encoding.format", "raw");
    let _relay = scenario.start();
    scenario.insert(event());

    // The first is read from the table, the second from the WAL.
    for record in scenario.wait_for_records(2) {
        assert_eq!((record.key_text(), record.value.as_deref()), (Some("ação"), Some(&[0xFF][..])));
        let texts = ["at", "ratio", "span"].map(|name| record.header(name).unwrap());
        assert_eq!(texts, ["2026-01-02 03:04:05+00", "0.30000000000000004", "PT1H30M"]);
    }
}

#[test]
fn a_missing_column_is_refused_with_its_near_match_before_anything_is_created() {
    let scenario = with_table(&OUTBOX_TABLE.replace("aggregateid", "aggregate_id"));
    let refusal = |key: &str, value: Value| {
        let relay: Relay = scenario.set(key, value).spawn();
        assert_eq!(relay.wait(), 2, "{}", relay.log());
        relay.log()
    };
    let message = refusal("outbox.columns", json!({}));
    assert!(message.contains("outbox.columns.key") && message.contains("mean \"aggregate_id\""));
    scenario.set("outbox.columns", json!({ "key": "aggregate_id" }));
    let message = refusal("outbox.topic", json!("{aggregate_type}"));
    assert!(message.contains("outbox.topic") && message.contains("mean \"aggregatetype\""));
    assert_eq!(scenario.slot_position(), None);
    assert_eq!(scenario.db.number("SELECT count(*) FROM pg_publication"), 0);
}
