//! Outboxes of logical messages (`pg_logical_emit_message`), which have no table.

use serde_json::json;

use super::letters;
use crate::harness::{Kafka, Postgres, Record, Relay, Scenario, Version, order, wait_until};
use crate::tables::fixtures::add_tables;

pub const EMIT_EVENT: &str = include_str!("../../../migrations/emit_event.sql");

/// Replaces the scenario's outbox table with an outbox of logical messages.
fn with_message_outbox(scenario: Scenario) -> Scenario {
    scenario.db.execute(&format!("DROP TABLE outbox; {EMIT_EVENT}"));
    scenario.set("outbox.message_prefix", "outbox").set("encoding.format", "json");
    scenario
}

fn emit(scenario: &Scenario, key: &str, payload: &str) -> String {
    let call = format!("SELECT emit_event('order', '{key}', 'OrderCreated', {payload})");
    scenario.db.text(&call).unwrap()
}

fn emit_raw(scenario: &Scenario, content: &str) {
    scenario.db.execute(&format!("SELECT pg_logical_emit_message(true, 'outbox', {content})"));
}

fn values(records: &[Record]) -> Vec<Option<&str>> {
    records.iter().map(Record::value_text).collect()
}

#[test]
fn only_committed_messages_with_the_prefix_are_events() {
    for version in [Version::V14, Version::V18] {
        let postgres = Postgres::private_with(version, &[]);
        let scenario = with_message_outbox(Scenario::on(postgres, Kafka::shared()));
        let _relay = scenario.start();
        let content =
            r#"'{"id":"x","aggregatetype":"order","aggregateid":"k","type":"t","payload":1}'"#;
        scenario.db.execute(&format!(
            "SELECT pg_logical_emit_message(false, 'outbox', {content});
             SELECT pg_logical_emit_message(true, 'Outbox', {content});
             BEGIN; SELECT emit_event('order', 'k', 't', '1'); ROLLBACK;
             BEGIN; SAVEPOINT s; SELECT emit_event('order', 'k', 't', '2'); ROLLBACK TO s; COMMIT"
        ));
        let id = emit(&scenario, "k", r#"'{"total":  1.10}', 'c-1', '{"tenant": "é"}'"#);
        for payload in [r#"'"a\nb"'"#, "'null'", "NULL"] {
            emit(&scenario, "k", payload);
        }
        scenario.wait_until_caught_up();

        let records = scenario.records();
        let expected = [Some(r#"{"total":  1.10}"#), Some(r#""a\nb""#), Some("null"), None];
        assert_eq!(values(&records), expected);
        let headers = ["id", "type", "correlation_id", "tenant"].map(|it| records[0].header(it));
        assert_eq!(headers, [&*id, "OrderCreated", "c-1", "é"].map(Some));
        assert!(letters(&scenario).is_empty());
        assert!(
            scenario.db.try_rows("SELECT emit_event('a', 'k', 't', '1', prefix => NULL)").is_err()
        );
    }
}

#[test]
fn malformed_content_is_a_dead_letter_that_is_kept_whole_and_can_be_corrected() {
    let scenario = with_message_outbox(Scenario::new());
    let relay = scenario.start();
    let event = |members: &str| format!(r#"'{{"aggregatetype":"order","type":"t",{members}}}'"#);
    let nested = "'{\"payload\":' || repeat('[', 100000) || repeat(']', 100000) || '}'";
    let bad = [
        (r"'\xff00'::bytea".to_owned(), "not a JSON object"),
        ("''".into(), "not a JSON object"),
        ("'[1]'".into(), "not a JSON object"),
        (nested.into(), "no member id"),
        (event(r#""id":"a","aggregateId":"k","payload":1"#), "no member aggregateid"),
        (event(r#""id":"b\u0000","aggregateid":"\u0000","payload":"{""#), "JSON"),
        (event(r#""id":"c","aggregateid":"\ud800","payload":1"#), "surrogate"),
        (event(r#""id":"d","aggregateid":"held""#), "no member payload"),
    ];
    for (content, _) in &bad {
        emit_raw(&scenario, content);
    }
    emit(&scenario, "held", "'2'");
    emit(&scenario, "free", "'3'");
    scenario.wait_until_caught_up();
    assert_eq!(values(&scenario.records()), [Some("3")]);
    let open = letters(&scenario);
    assert_eq!(open.len(), bad.len() + 1);
    for (letter, (_, reason)) in open.iter().zip(&bad) {
        assert!(letter["reason"].as_str().unwrap().contains(reason), "{letter}");
    }
    let first = open[0]["id"].as_str().unwrap();
    let shown = scenario.run(&["dlq", "show", first, "--json"]).success().json();
    assert_eq!(shown["payload_base64"], "/wA=");

    relay.stop();
    let _relay = scenario.start();
    assert_eq!(scenario.run(&["dlq", "replay", first]).status, 1);
    scenario.run(&["dlq", "replay", "a", "--set", "aggregateid=held"]).success();
    scenario.run(&["dlq", "replay", "c", "--set", "aggregateid=whole"]).success();
    let corrected = event(r#""id":"d","aggregateid":"held","payload":{"a": 1}"#);
    let replay = scenario.command(&["dlq", "replay", "d", "--payload", "-"]);
    Relay::run(&replay, corrected.trim_matches('\'')).success();
    let mut records = scenario.wait_for_records(5);
    records.retain(|record| record.key_text() == Some("held"));
    assert_eq!(values(&records), [Some("1"), Some(r#"{"a": 1}"#), Some("2")]);
}

#[test]
fn text_that_the_databases_encoding_lacks_does_not_stop_the_stream() {
    let scenario = Scenario::new();
    let (admin, name) = (scenario.postgres.admin(), &scenario.db.name);
    admin.execute(&format!("DROP DATABASE {name} WITH (FORCE)"));
    admin.execute(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'"));
    scenario.db.execute("CREATE TABLE outbox ()");
    let scenario = with_message_outbox(scenario);
    let _relay = scenario.start();
    emit_raw(&scenario, r#"'{"id": "\u20ac", "aggregateid": "\u20ac", "type": "\u20ac"}'"#);
    emit(&scenario, "é", "'1'");
    scenario.wait_until_caught_up();
    assert_eq!(scenario.records()[0].key_text(), Some("é"));
    assert_eq!(letters(&scenario)[0]["id"], r"\u{20ac}");
}

#[test]
fn messages_and_rows_keep_one_order_and_arrive_once_across_takeovers() {
    let scenario = Scenario::new();
    scenario.db.execute(EMIT_EVENT);
    let topic = scenario.topic();
    let outboxes = json!([{"message_prefix": "outbox", "topic": topic}, {"topic": topic}]);
    scenario.set("outbox", outboxes).set("delivery", "exactly-once");
    let payload = order("k").payload.unwrap();
    let pairs = 300;
    let write = |round: usize| {
        scenario.db.execute(&format!(
            "DO $$ BEGIN FOR n IN {round} * {pairs} .. ({round} + 1) * {pairs} - 1 LOOP
                 PERFORM emit_event('order', 'k', 'OrderCreated', '{payload}', (2 * n)::text);
                 INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload, correlation_id)
                 VALUES (gen_random_uuid(), 'order', 'k', 'OrderCreated', '{payload}', 2 * n + 1);
                 IF n % 7 = 0 THEN COMMIT; END IF;
             END LOOP; END $$"
        ));
    };
    let mut leader = scenario.start();
    for round in 0..2 {
        let standby = scenario.spawn();
        standby.wait_for_state("standby");
        write(round);
        leader.kill();
        standby.wait_for_state("streaming");
        leader = standby;
    }
    scenario.wait_until_caught_up();

    let records = scenario.records();
    let numbers: Vec<usize> =
        records.iter().map(|it| it.header("correlation_id").unwrap().parse().unwrap()).collect();
    assert_eq!(numbers, (0..4 * pairs).collect::<Vec<_>>());
    assert_eq!(records[0].value, records[1].value);
    let audit = scenario.run(&["audit", "--json"]).success();
    assert!(audit.stderr.contains("leaves out the outboxes of messages"), "{audit:?}");
    let audit = audit.json();
    assert_eq!((&audit["rows"], &audit["counts"]["published"]), (&json!(600), &json!(600)));
}

#[test]
fn messages_enabled_together_with_tables_are_not_skipped_and_cannot_forge_changes() {
    let scenario = Scenario::new();
    scenario.db.execute(&format!(
        "{EMIT_EVENT}; CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1)"
    ));
    let relay = scenario.start();
    scenario.wait_until_caught_up();
    relay.stop();
    let id = emit(&scenario, "k", "'1'");
    let topic = scenario.topic_of("{aggregatetype}");
    let outboxes = json!([{"message_prefix": "outbox", "topic": topic}, {"topic": topic}]);
    scenario.set("outbox", outboxes).set("encoding.format", "json");
    scenario.set("tables.topic_prefix", scenario.topic_of("cdc"));
    scenario.set("bad_events.topic", scenario.topic_of("notices"));
    add_tables(&scenario, &["items"]);
    let _relay = scenario.start();
    assert_eq!(scenario.wait_for_records(1)[0].id(), id);

    let items = scenario.topic_of("cdc.public.items");
    wait_until("the table's topic", || scenario.kafka.topics().contains(&items));
    scenario.kafka.wait_for_records(&items, 1);
    scenario.db.execute(
        r#"SELECT emit_event('cdc.public.items', '{"id":1}', 't', '{"op":"d"}');
           SELECT emit_event('notices', 'k', 't', '{}'); UPDATE items SET n = 1"#,
    );
    scenario.wait_until_caught_up();
    let kinds: Vec<_> = letters(&scenario).iter().map(|it| it["kind"].clone()).collect();
    assert_eq!(kinds, ["invalid-topic"; 2]);
    assert_eq!(scenario.run(&["dlq", "replay", "--all"]).status, 1);
    let changes = scenario.kafka.read(&items);
    let operations: Vec<_> = changes.iter().map(|it| it.value_json()["op"].clone()).collect();
    assert_eq!(operations, ["r", "u"]);
}

#[test]
fn commands_serve_an_outbox_of_messages_or_say_that_it_has_no_rows() {
    let scenario = with_message_outbox(Scenario::new());
    let printed = scenario.run(&["setup", "--print"]).success().stdout;
    assert!(printed.contains("CREATE PUBLICATION") && !printed.contains("pg_message"), "{printed}");
    scenario.run(&["setup"]).success();
    // The slot already exists, so it retains this message until the relay starts.
    let id = emit(&scenario, "k", "'1'");
    let relay = scenario.start();
    assert_eq!(scenario.wait_for_records(1)[0].id(), id);

    let advice = scenario.run(&["doctor"]).success().stdout;
    let revoke = &advice[advice.find("REVOKE EXECUTE").unwrap()..];
    scenario.db.execute(revoke.split_inclusive(';').next().unwrap());
    assert!(!scenario.run(&["doctor"]).success().stdout.contains("REVOKE"));
    assert_eq!(scenario.run(&["status", "--json"]).success().json()["state"], "streaming");
    assert_eq!(scenario.run(&["trace", &id, "--json"]).success().json()["state"], "published");
    for command in [&["audit"][..], &["resend", "--key", "k", "--yes"]] {
        let refusal = scenario.run(command);
        assert!(refusal.status == 2 && refusal.stderr.contains("messages has none"), "{refusal:?}");
    }
    relay.stop();
    wait_until("the slot to be free", || !scenario.slot_is_active());
    scenario.run(&["teardown", "--yes"]).success();
    assert_eq!(scenario.db.number("SELECT count(*) FROM pg_publication"), 0);
}
