//! Debezium-style outboxes: replays and resends, which store a row as text, and the commands that
//! look for a row's record.

use serde_json::json;

use super::letters;
use crate::harness::{Record, Scenario};

/// An outbox whose id and key are encoded differently from their text in PostgreSQL, and whose
/// topic comes from a pattern.
fn with_typed_outbox() -> Scenario {
    let scenario = Scenario::new();
    scenario.db.execute(
        "DROP TABLE outbox;
         CREATE TABLE outbox (id bytea, aggregatetype text, aggregateid timestamp, payload bytea,
                              amount numeric(5, 2) DEFAULT 1, part int, trace text)",
    );
    let outbox = json!({
        "style": "debezium", "topic": scenario.topic_of("{aggregatetype}"),
        "topic_pattern": r"(\w+)-v\d", "topic_replacement": "$1",
        "columns": {"type": false, "partition": "part", "trace_context": "trace"},
        "headers": ["amount"], "envelope": ["amount"],
        "encoding": {"format": "json-with-schema", "key_format": "json"},
    });
    scenario.set("outbox", outbox).set("kafka.position_header", false);
    scenario
}

fn without_marks(record: &Record) -> Record {
    let mut headers = record.headers.clone();
    headers.retain(|(name, _)| name != "postrider.resent");
    Record { offset: 0, timestamp: 0, headers, ..record.clone() }
}

#[test]
fn a_replay_and_a_resend_give_the_original_bytes() {
    let scenario = with_typed_outbox();
    let _relay = scenario.start();
    let insert = |route: &str| {
        scenario.db.execute(&format!(
            r"INSERT INTO outbox VALUES ('\xff01', {route}, '2026-03-01', '\x00ff', NULL, NULL,
                                         E'#saved\ntraceparent=00-ab-cd-01\nother=1')"
        ));
    };
    insert("'order-v1'");
    let first = scenario.wait_for_records(1).remove(0);
    assert_eq!(first.key_text(), Some("1772323200000000"));
    assert_eq!(first.value_json()["payload"], json!({"payload": "AP8=", "amount": "ZA=="}));
    assert_eq!(first.header_names(), ["id", "traceparent", "amount"]);
    assert_eq!((first.id(), first.header("traceparent")), ("/wE=", Some("00-ab-cd-01")));

    scenario.run(&["resend", "--topic", &scenario.topic(), "--yes"]).success();
    insert("NULL");
    scenario.wait_until_caught_up();
    scenario.run(&["dlq", "replay", r"\xff01", "--set", "aggregatetype=order-v1"]).success();
    let records: Vec<_> = scenario.wait_for_records(3).iter().map(without_marks).collect();
    assert_eq!(records, [(); 3].map(|()| without_marks(&first)));
}

#[test]
fn a_payload_that_is_no_text_is_not_replayed_as_a_tombstone() {
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE int USING 0");
    scenario.set("outbox.style", "debezium").set("outbox.expand", true);
    let _relay = scenario.start();
    scenario.db.execute(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload)
         VALUES (gen_random_uuid(), 'order', 'k', 'OrderCreated', 7)",
    );
    scenario.wait_until_caught_up();
    assert_eq!(scenario.run(&["dlq", "replay", "--all"]).status, 1);
    assert_eq!(letters(&scenario)[0]["kind"], "misfit");
    assert!(scenario.records().is_empty());
}

#[test]
fn audit_and_trace_find_typed_records_and_a_missing_partition_makes_a_letter() {
    let scenario = with_typed_outbox();
    let _relay = scenario.start();
    scenario.db.execute(
        r"INSERT INTO outbox (id, aggregatetype, aggregateid, part)
          SELECT int4send(n), 'order-v1', timestamp '2026-03-01' + n * interval '1s', nullif(n % 4, 3)
          FROM generate_series(1, 12) n;
          INSERT INTO outbox (id, aggregatetype, part) VALUES ('\xaa', 'order', 3), ('\xbb', 'order', -1)",
    );
    scenario.wait_until_caught_up();
    let records = scenario.records();
    let reasons: Vec<_> = letters(&scenario).iter().map(|it| it["reason"].to_string()).collect();
    assert!(
        reasons[0].contains("partition 3") && reasons[1].contains("column part"),
        "{reasons:?}"
    );

    let counts = scenario.run(&["audit", "--topic", &scenario.topic(), "--json"]).success().json();
    let counts = &counts["counts"];
    assert_eq!((&counts["published"], &counts["dead-letter"]), (&json!(12), &json!(2)));
    for (id, header) in [(r"\x00000002", "AAAAAg=="), (r"\x00000003", "AAAAAw==")] {
        let partition = records.iter().find(|it| it.id() == header).unwrap().partition;
        let in_partition = records.iter().filter(|it| it.partition == partition).count();
        let trace = scenario.run(&["trace", id, "--json"]).success().json();
        assert_eq!(
            (&trace["state"], &trace["partition"]),
            (&json!("published"), &json!(partition))
        );
        assert_eq!(trace["id"], id);
        assert!(trace["records_read"].as_u64().unwrap() <= in_partition as u64, "{trace}");
    }

    scenario.kafka.add_partitions(&scenario.topic(), 4);
    scenario.run(&["dlq", "replay", r"\xaa"]).success();
    assert_eq!(scenario.wait_for_records(13).last().unwrap().partition, 3);
}
