//! Confluent's Avro converter is not available here, so these tests compare the relay's Avro with
//! its JSON, which equals Debezium's.

use std::collections::HashMap;
use std::thread;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::*;

/// Every table except `defaults`, whose values depend on the clock.
const DETERMINISTIC_TABLES: &str =
    "numbers strings times others arrays required Odd-Keys keyless toasted toasted_by_mode";

fn schema_id(framed: &[u8]) -> u32 {
    assert_eq!(framed[0], 0);
    u32::from_be_bytes(framed[1..5].try_into().unwrap())
}

/// Decodes a framed value with apache-avro, and converts it to Kafka Connect's JSON form.
fn decoded(scenario: &Scenario, schemas: &mut HashMap<u32, Schema>, framed: &[u8]) -> Value {
    let fetch = |id: &u32| Schema::parse_str(&scenario.registry.schema(*id)).unwrap();
    let schema = schemas.entry(schema_id(framed)).or_insert_with_key(fetch);
    let mut datum = &framed[5..];
    let value = GenericDatumReader::builder(schema).build().unwrap().read_value(&mut datum);
    assert!(datum.is_empty());
    as_connect_json(value.unwrap())
}

fn as_connect_json(value: Avro) -> Value {
    let number = |text: String| match text.as_str() {
        "NaN" => json!("NaN"),
        "inf" | "-inf" => json!(text.replace("inf", "Infinity")),
        _ => text.parse().unwrap(),
    };
    let member = |(name, value)| (name, as_connect_json(value));
    match value {
        Avro::Union(_, value) => as_connect_json(*value),
        // Java prints the smallest float with two digits.
        Avro::Float(value) if value.is_subnormal() => number(format!("{value:.1e}")),
        Avro::Float(value) => number(format!("{value:?}")),
        Avro::Double(value) => number(format!("{value:?}")),
        Avro::Bytes(bytes) => STANDARD.encode(bytes).into(),
        Avro::Decimal(decimal) => STANDARD.encode(Vec::try_from(decimal).unwrap()).into(),
        Avro::Array(items) => items.into_iter().map(as_connect_json).collect(),
        Avro::Map(entries) => entries.into_iter().map(member).collect(),
        Avro::Record(fields) => fields.into_iter().map(member).collect(),
        other => other.try_into().unwrap(),
    }
}

/// Rounds every float, since the last digit that serde_json parses depends on how it was written.
fn round_floats(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(round_floats),
        Value::Object(members) => members.values_mut().for_each(round_floats),
        _ if value.is_f64() => *value = format!("{:.12e}", value.as_f64().unwrap()).into(),
        _ => {}
    }
}

/// Relays the test tables in `format`. Returns each record's key, headers and value, without the
/// parts that differ between runs.
fn published(format: &str, modes: &[(&str, Value)]) -> Vec<Value> {
    let scenario = scenario_with_tables(TABLES, modes);
    scenario.set("tables.format", format).set("tables.field_names", "avro");
    let _relay = scenario.set("tables.debezium_quirks", true).start();
    scenario.db.execute(ROWS);
    scenario.db.execute(CHANGES);
    let mut schemas = HashMap::new();
    let mut read = |bytes: &Option<Vec<u8>>| match bytes {
        Some(bytes) if format == "avro" => decoded(&scenario, &mut schemas, bytes),
        Some(bytes) => serde_json::from_slice(bytes).unwrap(),
        None => Value::Null,
    };
    let comparable = |record: Record| {
        let value = read(&record.value);
        let source = ["snapshot", "schema", "table", "origin"].map(|name| &value["source"][name]);
        let members = ["before", "after", "op"].map(|name| &value[name]);
        let headers = ["__debezium.oldkey", "__debezium.newkey"].map(|name| record.header(name));
        let mut parts = json!([read(&record.key), headers, source, members]);
        round_floats(&mut parts);
        parts
    };
    scenario.wait_until_caught_up();
    let topics = DETERMINISTIC_TABLES.split(' ').map(|table| topic_of(&scenario, table));
    topics.flat_map(|topic| scenario.kafka.read(&topic)).map(comparable).collect()
}

#[test]
fn avro_holds_the_same_values_as_json() {
    let other_modes = [
        ("decimals", json!("double")),
        ("times", json!("connect")),
        ("binary", json!("base64")),
        ("hstore", json!("map")),
        ("replace_nulls", json!(true)),
    ];
    for modes in [&[][..], &other_modes] {
        let (avro, json) = thread::scope(|scope| {
            let json = scope.spawn(|| published("json", modes));
            (published("avro", modes), json.join().unwrap())
        });
        assert!(avro.len() == json.len() && avro.len() > 100, "{} and {}", avro.len(), json.len());
        let differing = avro.iter().zip(&json).filter(|(avro, json)| avro != json);
        let shown: Vec<_> = differing.map(|(avro, json)| format!("{avro}\n{json}")).collect();
        assert!(shown.is_empty(), "{}", shown.join("\n\n"));
    }
}

#[test]
fn python_and_tail_decode_envelopes_and_keys() {
    let scenario = scenario_with_tables(TABLES, &[]);
    scenario.set("tables.include", ["required", "defaults"]);
    let _relay = scenario.start();
    scenario.db.execute(ROWS);
    scenario.db.execute(CHANGES);
    let through_python = |table| -> Vec<Value> {
        let count = records(&scenario, table).len();
        let mut command = python();
        command.args(["-c", include_str!("../schemas/python_client.py")]);
        command.args([
            scenario.kafka.brokers(),
            scenario.registry.url(),
            topic_of(&scenario, table),
        ]);
        let output = Process::run(command.arg(count.to_string()).env("NO_PROXY", "127.0.0.1"));
        output.success().stdout.lines().map(|line| line.parse().unwrap()).collect()
    };

    let [created, deleted, tombstone] = &through_python("required")[..] else { panic!() };
    let picked = ["fixed", "cash", "plain", "day", "stamp6", "list", "single"];
    assert_eq!(
        json!(picked.map(|name| &created["value"]["after"][name])),
        json!(["-12.34", "3.00", "é", 18262, 1_577_836_800_000_000_i64, [1, null], 1.5])
    );
    let source = &created["value"]["source"];
    assert_eq!((&source["table"], &source["snapshot"]), (&json!("required"), &json!("false")));
    let sequence: Value = source["sequence"].as_str().unwrap().parse().unwrap();
    assert_eq!(sequence[1], source["lsn"].to_string());
    assert_eq!((&deleted["value"]["op"], &deleted["key"]), (&json!("d"), &json!({"id": 1})));
    assert_eq!(tombstone, &json!({"key": {"id": 1}, "value": null}));

    let defaults = through_python("defaults");
    let given =
        |index: usize| json!(["ints", "fixed"].map(|it| &defaults[index]["value"]["after"][it]));
    assert_eq!([given(0), given(1)], [json!([42, "1.50"]), json!([null, null])]);

    let topic = topic_of(&scenario, "required");
    let shown =
        scenario.run(&["tail", &topic, "--from-beginning", "--count", "1"]).success().stdout;
    assert!(shown.contains(r#""fixed":-12.34"#) && shown.contains(r#"{"id":1}"#), "{shown}");
}

/// A key's bytes include its schema id, so another schema text would move keys to other partitions.
#[test]
fn schemas_are_spelt_as_confluents_converter_spells_them() {
    let table = r#"CREATE TABLE "2-b" (id serial PRIMARY KEY, "a b" int2, price numeric(6, 2) DEFAULT -1.5,
        low numeric, high numeric, day date NOT NULL)"#;
    let scenario =
        scenario_with_tables(table, &[("record", json!("row")), ("times", json!("connect"))]);
    let _relay = scenario.set("tables.topic_prefix", format!("{}-x", scenario.name)).start();
    scenario.db.execute(r#"INSERT INTO "2-b" (day) VALUES ('2020-01-01')"#);
    let topic = format!("{}-x.public.2-b", scenario.name);
    let record = scenario.kafka.wait_for_records(&topic, 1).remove(0);
    // Parse and print the schema again, since JSON can escape a character in several ways.
    let schema = |framed: &Option<Vec<u8>>| {
        let text = scenario.registry.schema(schema_id(framed.as_ref().unwrap()));
        text.parse::<Value>().unwrap().to_string()
    };

    let namespace = format!("{}_x.public._2_b", scenario.name);
    let record_of = |name: &str, fields: Value| {
        json!({"type": "record", "name": name, "namespace": namespace, "fields": fields,
               "connect.name": format!("{namespace}.{name}")})
        .to_string()
    };
    let id = json!({"name": "id", "type": {"type": "int", "connect.default": 0}, "default": 0});
    assert_eq!(schema(&record.key), record_of("Key", json!([id])));
    let variable = "io.debezium.data.VariableScaleDecimal";
    let fields = json!([
        id,
        {"name": "a_b", "type": ["null", {"type": "int", "connect.type": "int16"}], "default": null},
        {"name": "price", "type": [{
            "type": "bytes", "scale": 2, "precision": 6, "connect.version": 1,
            "connect.parameters": {"scale": "2", "connect.decimal.precision": "6"},
            "connect.default": "\u{FF}j", "connect.name": "org.apache.kafka.connect.data.Decimal",
            "logicalType": "decimal",
        }, "null"], "default": "\u{FF}j"},
        {"name": "low", "type": ["null", {
            "type": "record", "name": "VariableScaleDecimal", "namespace": "io.debezium.data",
            "fields": [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}],
            "connect.doc": "Variable scaled decimal", "connect.version": 1, "connect.name": variable,
        }], "default": null},
        {"name": "high", "type": ["null", variable], "default": null},
        {"name": "day", "type": {
            "type": "int", "connect.version": 1, "connect.name": "org.apache.kafka.connect.data.Date",
            "logicalType": "date",
        }},
    ]);
    assert_eq!(schema(&record.value), record_of("Value", fields));
}
