use serde_json::{Value, json};

use super::support::{Diagnosis, expire, insert_unseen, json, json_without, texts};
use crate::harness::{Scenario, insert_sql, order, wait_until};

/// The counts that are not zero.
fn counts(report: &Value) -> Vec<(&str, u64)> {
    let all = report["counts"].as_object().unwrap().iter();
    all.map(|(fate, count)| (fate.as_str(), count.as_u64().unwrap()))
        .filter(|(_, count)| *count > 0)
        .collect()
}

#[test]
fn audit_lists_only_missing_events_and_repair_sends_only_those() {
    // A private server keeps the slot's retained WAL below the most that `audit` will decode.
    let scenario = Scenario::with_private_postgres();
    scenario.set("outbox.existing_rows", "skip").set("delivery", "exactly-once");
    scenario.kafka.create_topic_with(
        &scenario.topic_of("state"),
        1,
        &[("cleanup.policy", "compact")],
    );
    // With `retention.bytes` set, even a recent record can have expired.
    scenario.kafka.alter_topic(&scenario.topic(), &[("retention.bytes", "1000000000")]);
    scenario.insert(order("before"));
    let relay = scenario.start();
    scenario.insert(order("a"));
    let first = scenario.wait_for_records(1).remove(0);
    let ids =
        scenario.insert_all(&[order("a"), order("b").invalid(), order("b"), order("c").invalid()]);
    scenario.wait_for_records(2);
    expire(&scenario, &first.topic, first.partition, first.offset + 1);
    let state = |key| order(key).with_aggregate_type("state");
    let lost = insert_unseen(&scenario, &[order("a"), order("a"), state("replaced")]);
    scenario.insert(state("replaced"));
    assert!(relay.wait_for_log("may be missing").contains("postrider audit"));
    scenario.run(&["dlq", "discard", &ids[3]]).success();

    let report = json(&scenario, &["audit", "--repair", "--dry-run"], 1);
    let explained = [
        ("dead-letter", 1),
        ("held", 1),
        ("discarded", 1),
        ("skipped", 1),
        ("expired", 1),
        ("compacted", 1),
    ];
    assert_eq!(counts(&report), [&[("published", 2)], &explained[..], &[("missing", 2)]].concat());
    assert_eq!(texts(&report["missing"], "id"), lost[..2]);

    let repaired = json(&scenario, &["audit", "--repair"], 0);
    assert_eq!(repaired["repair"], json!({"rows": 2, "done": true, "dead_letters": 0}));
    let records = scenario.wait_for_records(3);
    let resent: Vec<_> = records
        .iter()
        .filter(|it| it.header("postrider.resent").is_some())
        .map(|it| it.id())
        .collect();
    assert_eq!(resent, lost[..2]);

    relay.stop();
    let lost = insert_unseen(&scenario, &[order("z")]);
    let repair = || json(&scenario, &["audit", "--repair", "--wait", "0s"], 1)["repair"].take();
    assert_eq!(repair(), json!({"rows": 1, "done": false, "dead_letters": 0}));
    assert_eq!(repair(), Value::Null, "the first request still waits");
    scenario.db.execute(&format!("BEGIN; SAVEPOINT s; {}; COMMIT", insert_sql(&[order("later")])));
    let report = json(&scenario, &["audit"], 1);
    assert_eq!(
        counts(&report),
        [&[("published", 4), ("pending", 1)], &explained[..], &[("missing", 1)]].concat()
    );
    assert_eq!(texts(&report["missing"], "id"), lost);
    assert_eq!(
        scenario.db.number(
            "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
        ),
        1
    );
}

#[test]
fn after_a_lost_slot_audit_finds_the_gap_within_its_time_range() {
    let scenario = Scenario::new();
    scenario.set("outbox.existing_rows", "publish");
    scenario.insert(order("existing"));
    assert_eq!(counts(&json(&scenario, &["audit"], 0)), [("pending", 1)]);
    let relay = scenario.start();
    scenario.wait_for_records(1);
    relay.stop();
    wait_until("the slot to be free", || !scenario.slot_is_active());
    scenario.db.execute(&format!("SELECT pg_drop_replication_slot('{}')", scenario.slot()));
    let lost = scenario.insert_all(&[order("a"), order("b")]);
    scenario.db.execute(&format!(
        "UPDATE outbox SET created_at = now() - interval '3 hours' WHERE id = '{}'",
        lost[0]
    ));

    assert_eq!(texts(&json(&scenario, &["audit"], 1)["missing"], "id"), lost);
    assert_eq!(texts(&json(&scenario, &["audit", "--since", "1h"], 1)["missing"], "id"), lost[1..]);
    assert!(scenario.run(&["audit", "--repair"]).stderr.contains("accept-gap"));
    for (side, expected) in [("kafka", vec![("unknown", 3)]), ("postgres", vec![])] {
        let partial = json_without(side, &scenario, &["audit", "--repair"], 1);
        assert_eq!((texts(&partial["unseen"], "part"), counts(&partial)), (vec![side], expected));
    }

    assert!(
        scenario
            .run(&["accept-gap", "--yes"])
            .success()
            .stdout
            .contains("postrider audit --repair")
    );
    let _relay = scenario.start();
    scenario.run(&["audit", "--repair"]).success();
    assert_eq!(scenario.run(&["audit"]).success().stdout, "3 rows: 3 published, 0 missing\n");

    scenario.set("outbox.columns.id", false);
    for command in [&["audit"][..], &["resend", "--key", "a"]] {
        let refused = scenario.run(command);
        assert!(
            refused.status == 2 && refused.stderr.contains("outbox.columns.id"),
            "{refused:#?}"
        );
    }
}

/// An outbox with names that need quoting, a numeric id, and `timestamp` values that are three
/// hours ahead of the configured time zone.
const LEGACY: &str = r#""Old ""Shop"""."Out'box""#;

#[test]
fn several_outboxes_with_odd_names_ids_keys_and_times_are_traced_audited_and_pruned() {
    let scenario = Scenario::new();
    let (db, topic) = (&scenario.db, scenario.topic());
    db.execute(&format!(
        r#"CREATE SCHEMA "Old ""Shop""";
           CREATE TABLE {LEGACY} ("No" serial, "Key" int, body text, "When" timestamp, headers json);
           ALTER TABLE outbox DROP created_at, ALTER id TYPE text"#
    ));
    let columns =
        json!({"id": "No", "key": "Key", "type": false, "payload": "body", "created_at": "When"});
    let legacy = json!({"format": "raw", "key_format": "json", "assume_timezone": "-03:00"});
    scenario.set("outbox", json!([
        {"table": LEGACY, "topic": topic, "columns": columns, "encoding": legacy, "retention": "10s"},
        {"topic": scenario.topic_of("{aggregatetype}"), "encoding": {"format": "json", "key_format": "avro"}},
    ]));
    scenario.kafka.create_topic(&scenario.topic_of("plain"), 2);
    let _relay = scenario.start();
    let write = |id: u32| {
        format!(
            r#"INSERT INTO {LEGACY} VALUES ({id}, {id}, 'x', now() AT TIME ZONE 'UTC', '{{"correlation_id": "c{id}"}}');
           INSERT INTO outbox (id, aggregatetype, aggregateid, payload) VALUES ('{id}', 'plain', 'k', '1')"#
        )
    };
    db.execute(&format!("{}; INSERT INTO {LEGACY} VALUES (9, 9, 'old', now() AT TIME ZONE 'UTC' - interval '4 hours')", write(1)));
    wait_until("the old row to go", || {
        db.column(&format!(r#"SELECT "No" FROM {LEGACY}"#)) == ["1"]
    });

    // With more partitions, the record's key may now hash to another one.
    scenario.kafka.add_partitions(&topic, 7);
    let record = scenario.records().into_iter().find(|record| record.id() == "1").unwrap();
    let traced = json(&scenario, &["trace", "--correlation-id", "c1"], 0);
    assert_eq!(
        [&traced[0]["partition"], &traced[0]["key"]],
        [&json!(record.partition), &json!("1")],
        "{traced:#}"
    );
    let traced = json(&scenario, &["trace", "1", "--topic", &scenario.topic_of("plain")], 0);
    assert_eq!(
        [&traced["state"], &traced["outbox"], &traced["key"]],
        ["published", "public.outbox", "k"]
    );

    let alter = format!("ALTER PUBLICATION {}", scenario.publication());
    db.execute(&format!(
        "{alter} DROP TABLE outbox, {LEGACY}; {}; {alter} ADD TABLE outbox, {LEGACY}",
        write(2)
    ));
    let report = json(&scenario, &["audit", "--repair"], 0);
    assert_eq!(
        texts(&report["missing"], "outbox"),
        [r#"Old "Shop".Out'box"#, "public.outbox"],
        "{report:#}"
    );
    assert_eq!(scenario.run(&["audit"]).success().stdout, "4 rows: 4 published, 0 missing\n");
    let timeless = scenario.run(&["audit", "--since", "1h"]);
    assert!(timeless.status == 2 && timeless.stderr.contains("created_at"), "{timeless:#?}");
    Diagnosis::of(&scenario).has_no_error();
}
