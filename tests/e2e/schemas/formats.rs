//! Keys and values in each format, and their registry subjects.

use serde_json::{Value, json};

use super::schema_fixtures::*;
use crate::harness::*;

#[test]
fn one_topic_carries_several_event_types_each_under_its_own_subject() {
    let scenario = Scenario::new();
    scenario.write_schema("Refund", refund_schema());
    scenario.set("encoding.types", json!({"order.Refunded": "Refund"}));
    let _relay = scenario.start();
    let types = ["shop.Refund", "order.Refunded"];
    scenario.insert_all(&[order("k"), refund("k")]);
    scenario.insert_all(&types.map(|name| refund("k").with_type(name)));

    let records = scenario.wait_for_records(4);
    assert_eq!(scenario.decode(&records[0])["currency"], "BRL");
    for record in &records[1..] {
        assert_eq!(scenario.decode(record), json!({"cents": 250}));
    }
    assert_eq!(scenario.registry.schema(records[0].schema_id()), ORDER_CREATED);
    for subject in [order_subject(&scenario), format!("{}-shop.Refund", scenario.topic())] {
        assert_eq!(scenario.registry.versions(&subject), [1]);
    }
}

#[test]
fn topic_and_record_strategies_name_their_subjects_as_confluent_does() {
    for strategy in ["topic", "record"] {
        let scenario = Scenario::new();
        let name = format!("{}.Refund", scenario.name);
        scenario.write_schema("Refund", record(&name, &[field("cents", "long")]));
        scenario.set("registry.subject", strategy);
        let _relay = scenario.start();
        publish(&scenario, refund("k"));

        let mut subjects = scenario.registry.subjects();
        subjects.retain(|subject| subject.starts_with(&scenario.topic_of("")));
        let topic_subject = format!("{}-value", scenario.topic());
        assert_eq!(subjects, [if strategy == "topic" { topic_subject } else { name }]);
    }
}

#[test]
fn without_a_type_column_the_topic_chooses_the_schema() {
    let scenario = Scenario::new();
    scenario.write_schema("Refund", refund_schema());
    scenario.set("outbox.columns.type", false);
    scenario.set("encoding.types", json!({scenario.topic(): "Refund"}));
    let _relay = scenario.start();
    let record = publish(&scenario, refund("k").with_type("OrderCreated"));
    assert_eq!(scenario.decode(&record), json!({"cents": 250}));
}

#[test]
fn unknown_fields_and_times_without_an_offset_follow_their_settings() {
    let scenario = Scenario::new();
    scenario.set("encoding.unknown_fields", "ignore").set("encoding.assume_timezone", "-03:00");
    let _relay = scenario.start();
    let event = order("k").with_field("extra", 1).with_field("created_at", "1970-01-01 00:00:00");
    assert_eq!(scenario.decode(&publish(&scenario, event))["created_at"], 3 * 3_600_000);
}

#[test]
fn null_payload_is_a_tombstone_and_needs_no_schema() {
    let scenario = Scenario::new();
    let proxy = HttpProxy::to(&scenario.registry.url());
    scenario.set("registry.url", proxy.url());
    let _relay = scenario.start();
    let record = publish(&scenario, Event { payload: None, ..order("k").with_type("Unheard") });
    assert_eq!((record.key_text(), record.value_text()), (Some("k"), None));
    assert_eq!(proxy.requests(), [] as [String; 0]);
}

#[test]
fn json_is_passed_through_as_written_and_what_is_not_json_is_bad() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE text");
    scenario.set("encoding", json!({"format": "json", "key_format": "json"})).unset("registry");
    let _relay = scenario.start();
    let payload = "{\"b\": 12345678901234567.890,\n \"a\": \"é\"}";
    let record = publish(&scenario, order("say \"k\"").with_payload(payload));
    assert_eq!(record.value_text(), Some(payload));
    assert_eq!(record.key_text(), Some(r#""say \"k\"""#));

    let (_, reason) = insert_bad_event(&scenario, order("k").with_payload("{\"card\": hunter2}"));
    assert!(reason.contains("expected JSON") && !reason.contains("hunter2"), "{reason}");
    let line = scenario.run(&["tail", "--from-beginning", "--count", "1"]).success().stdout;
    assert_mentions(&line, &[r#"key="say \"k\"""#, r#"{"b":12345678901234567.890,"a":"é"}"#]);
}

#[test]
fn raw_sends_the_bytes_of_a_bytea_column() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL");
    scenario.set("encoding", json!({"format": "raw"})).unset("registry");
    let _relay = scenario.start();
    let record = publish(&scenario, order("k").with_payload(r"\x00ff7b"));
    assert_eq!(record.value.unwrap(), [0x00, 0xFF, 0x7B]);
    let line = &tail(&scenario, 1)[0];
    assert_eq!((&line["value"], &line["value_encoding"]), (&json!("AP97"), &json!("base64")));
}

#[test]
fn wrapped_format_takes_any_payload_under_one_built_in_schema() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL");
    scenario.set("encoding", json!({"format": "avro-wrapped"}));
    let _relay = scenario.start();
    let text = publish(&scenario, order("k").with_type("Anything").with_payload(r#"{"a": 1}"#));
    let binary = publish(&scenario, order("k").with_payload(r"\xff00"));

    assert_eq!(scenario.decode(&text), json!({"payload": r#"{"a": 1}"#}));
    assert_eq!(scenario.decode(&binary), json!({"payload": [255, 0]}));
    assert_eq!(
        scenario.registry.schema(text.schema_id()),
        r#"{"type":"record","name":"Wrapped","namespace":"postrider.v1","fields":[{"name":"payload","type":["string","bytes"]}]}"#
    );
    let subject = format!("{}-postrider.v1.Wrapped", scenario.topic());
    assert_eq!(scenario.registry.versions(&subject), [1]);
    let values: Vec<Value> = tail(&scenario, 2).iter().map(|line| line["value"].clone()).collect();
    assert_eq!(values, [json!({"a": 1}), json!("/wA=")]);
}

#[test]
fn avro_key_is_a_string_registered_under_the_topic_also_for_a_tombstone() {
    let scenario = Scenario::new();
    scenario.set("encoding.key_format", "avro");
    let _relay = scenario.start();
    let tombstone = publish(&scenario, Event { payload: None, ..order("ké") });
    assert_eq!(scenario.registry.decode(&tombstone.key.unwrap()), "ké");
    assert_eq!(scenario.registry.versions(&format!("{}-key", scenario.topic())), [1]);
    assert_eq!(tail(&scenario, 1)[0]["key"], "ké");
    assert_eq!(publish(&scenario, Event { key: None, ..order("k") }).key, None);
}

#[test]
fn each_outbox_has_its_own_encoding() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE plain (LIKE outbox INCLUDING ALL)");
    let topic = scenario.topic();
    scenario.set(
        "outbox",
        json!([{"topic": topic}, {"table": "plain", "topic": topic, "encoding": {"format": "json"}}]),
    );
    let _relay = scenario.start();
    scenario.insert(order("k"));
    scenario.db.execute(&insert_sql(&[refund("k")]).replace("INTO outbox", "INTO plain"));

    let records = scenario.wait_for_records(2);
    assert_eq!(scenario.decode(&records[0])["customer_id"], "k");
    assert_eq!(records[1].value_json(), json!({"cents": 250}));
}
