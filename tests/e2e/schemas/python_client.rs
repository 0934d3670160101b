//! Confluent's Python client, which shares no code with the relay, reads what it publishes.

use serde_json::{Value, json};

use super::schema_fixtures::*;
use crate::harness::*;

/// Publishes `events`, which share a key, and returns their values as Python decodes them.
fn through_python(scenario: &Scenario, events: &[Event]) -> Vec<Value> {
    let _relay = scenario.set("encoding.key_format", "avro").start();
    scenario.insert_all(events);
    scenario.wait_for_records(events.len());
    let mut command = python();
    command.args(["-c", include_str!("python_client.py")]).env("NO_PROXY", "127.0.0.1");
    command.args([scenario.kafka.brokers(), scenario.registry.url(), scenario.topic()]);
    let output = Process::run(command.arg(events.len().to_string())).success();
    let lines = output.stdout.lines().map(|line| line.parse::<Value>().unwrap());
    lines.inspect(|line| assert_eq!(line["key"], "k")).map(|line| line["value"].clone()).collect()
}

#[test]
fn python_decodes_several_types_shared_types_logical_types_and_tombstones() {
    let scenario = Scenario::new();
    Diamond::new(&scenario).write_files(&scenario);
    let logical = |kind: &str, logical: &str| json!({"type": kind, "logicalType": logical});
    let fields = [
        field(
            "price",
            json!({"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}),
        ),
        field("day", logical("int", "date")),
        field("id", logical("string", "uuid")),
        field("size", json!({"type": "enum", "name": "Size", "symbols": ["S", "L"]})),
        field("tags", json!({"type": "map", "values": ["null", "double", "string"]})),
    ];
    scenario.write_schema("Quote", record("shop.Quote", &fields));
    let quote = json!({
        "price": "-12345678901234567.89",
        "day": "2026-02-28",
        "id": "7f9c24e8-3b12-4fef-91e0-56a2d5a246ec",
        "size": "L",
        "tags": {"a": null, "b": 0.5, "c": "é"},
    });
    let created = order("k");
    let events = [
        created.clone(),
        Diamond::event("k"),
        order("k").with_type("Quote").with_payload(&quote),
        Event { payload: None, ..order("k") },
    ];
    let created = json!({
        "order_id": created.id,
        "customer_id": "k",
        "amount_cents": 1990,
        "currency": "BRL",
        "created_at": "2026-01-02 03:04:05+00:00",
    });
    assert_eq!(
        through_python(&scenario, &events),
        [created, Diamond::payload(), quote, Value::Null]
    );
}

#[test]
fn python_decodes_the_wrapped_format() {
    let scenario = Scenario::new();
    scenario.set("encoding.format", "avro-wrapped");
    assert_eq!(through_python(&scenario, &[refund("k")]), [json!({"payload": "{\"cents\": 250}"})]);
}
