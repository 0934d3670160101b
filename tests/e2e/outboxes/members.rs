//! Members of a JSON column in place of columns.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::harness::*;

/// An outbox whose every part is in the column `doc`, of this type.
fn documents(scenario: Scenario, data_type: &str) -> Scenario {
    scenario.db.execute(&format!(
        "DROP TABLE outbox;
         CREATE TABLE outbox (doc {data_type}, created_at timestamptz DEFAULT clock_timestamp())"
    ));
    let columns = json!({
        "id": member("doc", "/meta/id"),
        "key": member("doc", json!(["/meta/a~1b", "/keys/1"])),
        "type": member("doc", "/meta/type"),
        "kind": member("doc", "/meta/kind"),
        "headers": member("doc", "/headers"),
        "payload": member("doc", "/body"),
    });
    scenario.set("outbox.columns", columns).set("outbox.topic", scenario.topic_of("{kind}"));
    scenario
}

fn document(id: &str, key: &str) -> Value {
    let body: Value = order(key).with_field("order_id", id).payload.unwrap().parse().unwrap();
    json!({
        "meta": {"id": id, "a/b": key, "type": "OrderCreated", "kind": "order"},
        "headers": {"correlation_id": format!("c-{id}"), "attempt": 2},
        "body": body,
    })
}

fn edited(mut document: Value, edit: impl FnOnce(&mut Value)) -> Value {
    edit(&mut document);
    document
}

fn insert(scenario: &Scenario, documents: &[&dyn ToString]) {
    let data_type = scenario.db.text("SELECT pg_typeof((NULL::outbox).doc)").unwrap();
    let row = |document: &&dyn ToString| match data_type.as_str() {
        "bytea" => format!(r"('\x{}')", hex::encode(document.to_string())),
        _ => format!("({})", literal(&document.to_string())),
    };
    let rows = Vec::from_iter(documents.iter().map(row));
    scenario.db.execute(&format!("INSERT INTO outbox (doc) VALUES {}", rows.join(", ")));
}

#[track_caller]
fn assert_is_event(scenario: &Scenario, record: &Record, id: &str, key: &str) {
    let correlation = format!("c-{id}");
    assert_eq!(
        headers_of(record),
        json!({"id": id, "type": "OrderCreated", "correlation_id": correlation, "attempt": "2"})
    );
    assert_eq!((record.key_text(), &scenario.decode(record)["order_id"]), (Some(key), &json!(id)));
}

#[test]
fn existing_rows_the_stream_resend_trace_and_audit_agree_on_members() {
    for data_type in ["jsonb", "text", "bytea"] {
        let scenario = documents(Scenario::with_private_postgres(), data_type);
        insert(&scenario, &[&document("old", "a")]);
        let _relay = scenario.set("outbox.existing_rows", "publish").start();
        // The first pointer finds null, so the second gives the key.
        let numbered = edited(document("numbered", "b"), |it| {
            (it["meta"]["a/b"], it["keys"]) = (Value::Null, json!([6, 7]));
        });
        let tombstone = edited(document("gone", "a"), |it| it["body"] = Value::Null);
        insert(&scenario, &[&document("new", "é"), &numbered, &tombstone]);
        let records = in_order(&scenario, 4);
        for (record, (id, key)) in
            records.iter().zip([("old", "a"), ("new", "é"), ("numbered", "7")])
        {
            assert_is_event(&scenario, record, id, key);
        }
        assert_eq!((records[3].id(), &records[3].value), ("gone", &None));

        let traced = report(&scenario, &["trace", "numbered"], 0);
        assert_eq!((&traced["state"], &traced["key"]), (&json!("published"), &json!("7")));
        let traced = report(&scenario, &["trace", "--correlation-id", "c-new"], 0);
        assert_eq!(texts(&traced, "id"), ["new"]);
        assert_eq!(report(&scenario, &["audit"], 0)["counts"]["published"], 4);

        let (topic, filters) = (scenario.topic(), ["--key", "7", "--type", "OrderCreated"]);
        let resend = [&["resend", "--topic", &topic], &filters[..]].concat();
        assert_eq!(report(&scenario, &resend, 0)["rows"], 1);
        assert_is_event(&scenario, &in_order(&scenario, 5)[4], "numbered", "7");
        if data_type == "jsonb" {
            Diagnosis::of(&scenario).has_no_error();
        }
    }
}

#[test]
fn a_bad_member_makes_a_dead_letter_that_can_be_corrected() {
    for data_type in ["text", "bytea"] {
        let scenario = documents(Scenario::new(), data_type);
        let relay = scenario.start();
        let without = |id: &str, parent: &str, name: &str| {
            edited(document(id, id), |it| {
                it.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name);
            })
        };
        let misfit = edited(document("misfit", "m"), |it| it["body"]["amount_cents"] = "x".into());
        insert(
            &scenario,
            &[
                &misfit,
                &document("held", "m"),
                &without("no-topic", "/meta", "kind"),
                &without("no-payload", "", "body"),
                &without("no-id", "/meta", "id"),
                &r#"{"secret": "hunter2""#,
                &document("good", "g"),
            ],
        );
        let letters = wait_for_letters(&scenario, 6);
        let reasons = texts(&letters.clone().into(), "reason").join("\n");
        assert_mentions(
            &reasons,
            &[
                "amount_cents",
                "doc/meta/kind is NULL, and the topic needs it",
                "is absent, and is the payload",
                "doc/meta/id is NULL, and the event needs an id",
                "column doc is not JSON",
            ],
        );
        assert_eq!(ids(&in_order(&scenario, 1)), ["good"]);

        // Without a correction, a missing payload must not turn into a tombstone.
        assert_eq!(dlq(&scenario, &["replay", "no-payload"]).status, 1);
        for id in ["misfit", "no-payload"] {
            let command = scenario.command(&["dlq", "replay", id, "--payload", "-"]);
            Relay::run(&command, &document(id, "any")["body"].to_string()).success();
        }
        dlq(&scenario, &["replay", "no-topic", "--set", "doc/meta/kind=order"]).success();
        let whole = format!("doc={}", document("whole", "w"));
        let broken = letters[5]["id"].as_str().unwrap();
        dlq(&scenario, &["replay", broken, "--set", &whole]).success();
        let records = in_order(&scenario, 6);
        let expected = [
            ("misfit", "m"),
            ("held", "m"),
            ("no-topic", "no-topic"),
            ("no-payload", "no-payload"),
        ];
        for (record, (id, key)) in records.iter().zip(expected) {
            assert_is_event(&scenario, record, id, key);
        }
        assert_eq!((records[4].id(), records[4].key_text()), (broken, Some("w")));
        assert!(!relay.log().contains("hunter2"));
    }
}

#[test]
fn commands_pass_over_a_row_that_is_not_json_or_say_that_it_stops_them() {
    for (version, data_type) in [(Version::V14, "text"), (Version::V18, "bytea")] {
        let postgres = Postgres::private_with(version, &[]);
        let scenario = documents(Scenario::on(postgres, Kafka::shared()), data_type);
        let _relay = scenario.start();
        let key = r"\u0000 is no zero here";
        let good = edited(document("good", key), |it| it["note"] = "\0\0\\\0".into());
        insert(&scenario, &[&"{", &"", &format!(" {good}\n")]);
        scenario.wait_for_records(1);
        let traced = report(&scenario, &["trace", "good"], 0);
        assert_eq!((&traced["in_table"], &traced["key"]), (&json!(true), &json!(key)));
        assert_eq!(report(&scenario, &["audit"], 0)["counts"]["published"], 1);

        insert(&scenario, &[&"{bracketed}"]);
        let output = scenario.run(&["resend", "good"]);
        match version {
            Version::V14 => {
                assert_mentions(&output.stderr, &["cannot read, in doc", "delete that row"])
            }
            _ => assert_mentions(&output.stdout, &["Resent 1 event"]),
        }
    }
}

#[test]
fn a_member_of_the_payload_is_the_key_and_follows_a_corrected_payload() {
    let scenario = Scenario::new();
    let _relay = scenario.set("outbox.columns.key", member("payload", "/customer_id")).start();
    let event = |customer: &str| order("unused").with_field("customer_id", customer);
    let ids = scenario.insert_all(&[event("a"), event("b").invalid()]);
    assert_eq!(wait_for_letters(&scenario, 1)[0]["key"], "b");
    let command = scenario.command(&["dlq", "replay", &ids[1], "--payload", "-"]);
    Relay::run(&command, &event("c").payload.unwrap()).success();
    let records = in_order(&scenario, 2);
    assert_eq!(Vec::from_iter(records.iter().map(Record::key_text)), [Some("a"), Some("c")]);
}

#[test]
fn decode_chooses_how_a_string_becomes_the_payload() {
    let scenario = documents(Scenario::new(), "json");
    scenario
        .set("encoding.format", "raw")
        .unset("outbox.columns")
        .set("outbox.topic", scenario.topic());
    let cases: [(&str, &[u8]); 3] =
        [("json", b"\"AP8=\""), ("text", b"AP8="), ("base64", b"\0\xff")];
    for (index, (decode, expected)) in cases.into_iter().enumerate() {
        let payload = json!({"column": "doc", "pointer": "/body", "decode": decode});
        scenario.set(
            "outbox.columns",
            json!({"id": false, "key": false, "type": false, "payload": payload}),
        );
        let relay = scenario.start();
        insert(&scenario, &[&json!({"body": "AP8="})]);
        assert_eq!(in_order(&scenario, index + 1)[index].value.as_deref(), Some(expected));
        if decode == "base64" {
            insert(&scenario, &[&json!({"body": "?"})]);
            assert_mentions(
                &wait_for_letters(&scenario, 1)[0]["reason"].to_string(),
                &["in Base64"],
            );
        }
        relay.stop();
    }
}

#[test]
fn a_logical_message_has_members_too() {
    let scenario = documents(Scenario::new(), "json");
    let _relay = scenario.set("outbox.message_prefix", "outbox").start();
    let emit = |document: Value| {
        let content = literal(&json!({"doc": document}).to_string());
        scenario.db.execute(&format!("SELECT pg_logical_emit_message(true, 'outbox', {content})"));
    };
    emit(edited(document("lost", "b"), |it| it["meta"]["kind"] = Value::Null));
    emit(document("sent", "a"));
    assert_is_event(&scenario, &in_order(&scenario, 1)[0], "sent", "a");
    wait_for_letters(&scenario, 1);
    dlq(&scenario, &["replay", "lost", "--set", "doc/meta/kind=order"]).success();
    assert_is_event(&scenario, &in_order(&scenario, 2)[0], "lost", "b");
}

#[test]
fn members_and_constant_headers_work_in_debeziums_style() {
    let scenario = Scenario::new();
    scenario.set("outbox.style", "debezium").set("encoding.format", "json");
    let columns =
        json!({"key": member("payload", "/user"), "region": member("payload", "/region")});
    scenario.set("outbox.columns", columns).set("outbox.envelope", json!(["region"]));
    let _relay = scenario.set("outbox.constant_headers.app", "shop").start();
    let payload = r#"{"user": 7, "region": "eu"}"#;
    scenario.insert(order("unused").with_payload(payload));
    let record = in_order(&scenario, 1).remove(0);
    assert_eq!((record.key_text(), record.header("app")), (Some("7"), Some("shop")));
    assert_eq!(record.value_json(), json!({"payload": payload, "region": "eu"}));
}
