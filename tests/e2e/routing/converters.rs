//! What cannot be compared with real Debezium: Avro, which follows Confluent's documented mapping,
//! and the plain outbox style.

use serde_json::{Value, json};

use super::letters;
use crate::harness::{Event, Record, Scenario, order};

fn schema_and_datum<'a>(scenario: &Scenario, framed: &'a Option<Vec<u8>>) -> (Value, &'a [u8]) {
    let record = Record { value: framed.clone(), ..Record::default() };
    let schema = serde_json::from_str(&scenario.registry.schema(record.schema_id())).unwrap();
    (schema, &framed.as_ref().unwrap()[5..])
}

#[test]
fn avro_has_each_columns_own_schema_unless_the_payload_is_expanded() {
    let scenario = Scenario::new();
    scenario.db.execute(
        "CREATE TABLE texts (id int, aggregateid text NOT NULL, payload jsonb);
         CREATE TABLE blobs (id int, aggregateid int8, payload bytea NOT NULL);
         CREATE TABLE wrapped (id int, aggregateid text, kind text, payload text, n int NOT NULL)",
    );
    let outbox = |table: &str| {
        let columns = json!({"type": false});
        json!({"table": table, "style": "debezium", "topic": scenario.topic_of(table), "columns": columns})
    };
    let mut wrapped = outbox("wrapped");
    (wrapped["envelope"], wrapped["topic"]) = (json!(["n"]), scenario.topic_of("{kind}").into());
    let declared = json!({"style": "debezium", "expand": true, "topic": scenario.topic()});
    scenario
        .set("outbox", json!([outbox("texts"), outbox("blobs"), wrapped, declared]))
        .set("encoding.key_format", "avro")
        .set("registry.subject", "topic")
        .set("kafka.topics.create", true)
        .set("kafka.topics.partitions", 1);
    let _relay = scenario.start();
    scenario.db.execute(
        r#"INSERT INTO texts VALUES (1, '42', '{"a":1}'), (2, '42', NULL);
           INSERT INTO blobs VALUES (1, 21, '\xff00'), (2, NULL, '');
           INSERT INTO wrapped VALUES (1, 'k', 'wrapped', 'x', 1)"#,
    );
    scenario.insert_all(&[order("k"), order("bad").invalid()]);
    scenario.wait_until_caught_up();
    let read = |table| scenario.kafka.read(&scenario.topic_of(table));

    let texts = read("texts");
    assert_eq!(schema_and_datum(&scenario, &texts[0].key), (json!("string"), &b"\x0442"[..]));
    let json_type =
        json!({"type": "string", "connect.version": 1, "connect.name": "io.debezium.data.Json"});
    let expected = (json!(["null", json_type]), &b"\x02\x10{\"a\": 1}"[..]);
    assert_eq!(schema_and_datum(&scenario, &texts[0].value), expected);
    assert_eq!(texts[1].value, None);

    let blobs = read("blobs");
    assert_eq!(
        schema_and_datum(&scenario, &blobs[0].key),
        (json!(["null", "long"]), &b"\x02\x2A"[..])
    );
    assert_eq!(schema_and_datum(&scenario, &blobs[0].value), (json!("bytes"), &b"\xFF\0"[..]));
    assert_eq!(blobs[1].key, None);

    let wrapped = read("wrapped");
    let (schema, datum) = schema_and_datum(&scenario, &wrapped[0].value);
    assert_eq!(schema["connect.name"], format!("{}.public.wrapped.wrapped.Value", scenario.name));
    assert_eq!(datum, b"\x02\x02x\x02");

    assert_eq!(scenario.decode(&scenario.records()[0])["currency"], "BRL");
    assert_eq!(letters(&scenario)[0]["kind"], "misfit");

    let tail = ["tail", &scenario.topic_of("texts"), "--from-beginning", "--count", "1", "--json"];
    let shown = scenario.run(&tail).success().json();
    assert_eq!((&shown["key"], &shown["value"]), (&json!("42"), &json!(r#"{"a": 1}"#)));
}

#[test]
fn the_plain_style_takes_a_pattern_and_tombstones_for_blank_payloads() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE text");
    scenario
        .set("outbox.topic_pattern", "(?i)(ORDER)s")
        .set("outbox.topic_replacement", "$1")
        .set("outbox.tombstone_on_empty", true);
    let _relay = scenario.start();
    let blank = Event { payload: Some(" \n".into()), ..order("k") };
    scenario.insert_all(&[order("k").with_aggregate_type("orders"), blank]);
    let records = scenario.wait_for_records(2);
    assert_eq!(scenario.decode(&records[0])["currency"], "BRL");
    assert_eq!(records[1].value, None);
    assert_eq!(scenario.run(&["audit", "--json"]).success().json()["counts"]["published"], 2);
}
