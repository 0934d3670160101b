//! CloudEvents, read back by the official Python SDK.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::harness::*;

fn scenario_in(mode: &str, format: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario
        .db
        .execute("ALTER TABLE outbox ALTER created_at SET DEFAULT '2026-01-02 03:04:05.678Z'");
    scenario.set("outbox.cloudevents", mode).set("encoding.format", format);
    scenario
}

fn through_the_sdk(records: &[Record]) -> Vec<Value> {
    let record = |it: &Record| json!({"headers": headers_of(it), "value": hex::encode(it.value.clone().unwrap_or_default())});
    let mut command = python();
    command.args(["-c", include_str!("read_cloudevents.py")]);
    let output =
        Process::run(command.arg(Value::from_iter(records.iter().map(record)).to_string()));
    output.success().stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn the_sdk_reads_the_same_event_in_both_modes_and_after_a_resend_or_a_replay() {
    for mode in ["binary", "structured"] {
        let scenario = scenario_in(mode, "json");
        let _relay = scenario.set("outbox.cloudevents_source", "urn:shop").start();
        let event = order("é \"1\"").with_payload(r#"{"n": 1}"#);
        let untyped =
            Event { event_type: None, key: None, ..order("").with_payload(r#"{"n": 2}"#) };
        let ids = scenario.insert_all(&[event, untyped]);
        assert_mentions(
            &wait_for_letters(&scenario, 1)[0]["reason"].to_string(),
            &["an id and a type"],
        );
        scenario.run(&["resend", &ids[0]]).success();
        dlq(&scenario, &["replay", &ids[1], "--set", "type=Late"]).success();

        let expected = |id: &str, event_type: &str, n: u8| {
            json!({
                "specversion": "1.0", "id": id, "source": "urn:shop", "type": event_type,
                "time": "2026-01-02T03:04:05.678000+00:00",
                "datacontenttype": "application/json", "data": {"n": n},
            })
        };
        let mut first = expected(&ids[0], "OrderCreated", 1);
        first["subject"] = "é \"1\"".into();
        let records = in_order(&scenario, 3);
        assert_eq!(through_the_sdk(&records), [first.clone(), expected(&ids[1], "Late", 2), first]);
        assert_eq!(records[0].key_text(), Some("é \"1\""));
        assert_eq!(records[0].header("ce_id").is_some(), mode == "binary");
        assert_eq!(report(&scenario, &["trace", &ids[0]], 0)["state"], "published");
    }
}

#[test]
fn structured_mode_carries_avro_in_base64_and_leaves_a_tombstone_empty() {
    let scenario = scenario_in("structured", "avro");
    let _relay = scenario.start();
    let ids = scenario.insert_all(&[order("a"), Event { payload: None, ..order("a") }]);
    let records = in_order(&scenario, 2);
    let event = through_the_sdk(&records[..1]).remove(0);
    assert_eq!(event["source"], format!("/{}", scenario.name));
    let data = hex::decode(event["data"].as_str().unwrap()).unwrap();
    assert_eq!(scenario.registry.decode(&data)["order_id"], ids[0]);
    assert_eq!((&records[1].value, records[1].header("content-type")), (&None, None));
}

#[test]
fn binary_mode_keeps_a_rows_content_type_and_extensions_but_not_its_attributes() {
    let scenario = scenario_in("binary", "raw");
    let _relay = scenario.start();
    let headers = json!({"content-type": "text/plain", "ce_tenant": "t", "ce_id": "forged"});
    let id = scenario.insert(Event { headers: Some(headers), ..order("a").with_payload("1") });
    let event = through_the_sdk(&in_order(&scenario, 1)).remove(0);
    let found =
        ["id", "datacontenttype", "tenant", "data"].map(|name| event[name].as_str().unwrap());
    assert_eq!(found, [&id, "text/plain", "t", "1"]);
}
