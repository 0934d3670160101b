//! Constant headers, times in headers, and a payload wrapped with other columns.

use serde_json::json;

use super::fixtures::*;
use crate::harness::*;

#[test]
fn constant_headers_yield_to_a_rows_own() {
    let scenario = Scenario::new();
    scenario.set("outbox.constant_headers", json!({"app.name": "shop", "version": 2}));
    let _relay = scenario.start();
    let own = Event { headers: Some(json!({"version": "3"})), ..order("a") };
    let ids = scenario.insert_all(&[order("a"), own]);
    for ((record, id), version) in in_order(&scenario, 2).iter().zip(ids).zip(["2", "3"]) {
        assert_eq!(
            headers_of(record),
            json!({"id": id, "type": "OrderCreated", "app.name": "shop", "version": version})
        );
    }
}

#[test]
fn times_in_headers_are_rfc_3339_wherever_the_row_comes_from() {
    let scenario = Scenario::new();
    scenario.db.execute(
        "ALTER TABLE outbox ADD zoned timestamptz DEFAULT '2026-01-02 03:04:05.25+02',
             ADD local timestamp DEFAULT '2026-01-02 03:04:05', ADD note text DEFAULT '2026-01-02 03:04:05'",
    );
    scenario
        .set("outbox.headers", json!(["zoned", "local", "note"]))
        .set("outbox.header_times", "rfc3339");
    scenario.set("encoding.assume_timezone", "-03:00").set("outbox.existing_rows", "publish");
    let existing = scenario.insert(order("a"));
    let _relay = scenario.start();
    scenario.insert(order("a"));
    scenario.run(&["resend", &existing]).success();
    scenario.db.execute("ALTER TABLE outbox ALTER zoned SET DEFAULT 'infinity'");
    let endless = scenario.insert(order("a"));
    assert_mentions(
        &wait_for_letters(&scenario, 1)[0]["reason"].to_string(),
        &["zoned", "RFC 3339"],
    );
    dlq(&scenario, &["replay", &endless, "--set", "zoned=2026-01-02 01:04:05.25+00"]).success();
    for record in in_order(&scenario, 4) {
        assert_eq!(
            ["zoned", "local", "note"].map(|name| record.header(name).unwrap()),
            ["2026-01-02T01:04:05.25Z", "2026-01-02T06:04:05Z", "2026-01-02 03:04:05"]
        );
    }
}

#[test]
fn a_replayed_payload_is_wrapped_once_and_a_tombstone_not_at_all() {
    let scenario = Scenario::new();
    scenario
        .set("outbox.wrap", json!({"payload": "json", "type": "text", "correlation_id": "json"}));
    let _relay = scenario.set("encoding.format", "json").start();
    let event = order("a").with_payload("[1]");
    let bad = Event { correlation_id: Some("{".into()), ..order("a").with_payload("[2]") };
    let ids = scenario.insert_all(&[event, Event { payload: None, ..order("a") }, bad]);
    assert_mentions(
        &wait_for_letters(&scenario, 1)[0]["reason"].to_string(),
        &["correlation_id is not JSON"],
    );
    dlq(&scenario, &["replay", &ids[2], "--set", "correlation_id={}"]).success();
    let records = in_order(&scenario, 3);
    assert_eq!(
        records[0].value_json(),
        json!({"payload": [1], "type": "OrderCreated", "correlation_id": null})
    );
    assert_eq!(records[1].value, None);
    assert_eq!(
        records[2].value_json(),
        json!({"payload": [2], "type": "OrderCreated", "correlation_id": {}})
    );
}
