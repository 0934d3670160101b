//! What makes an event bad, and what the relay stores and reports about it.

use serde_json::json;

use super::letter_fixtures::*;
use crate::harness::*;

const SECRET: &str = "hunter2";

#[test]
fn each_kind_of_bad_event_is_stored_with_its_reason_and_affects_no_other_key() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE text");
    let create = |name, setting| {
        scenario.kafka.create_topic_with(&scenario.topic_of(name), 1, &[setting]);
    };
    create("compacted", ("cleanup.policy", "compact"));
    create("recent", ("message.timestamp.before.max.ms", "3600000"));
    scenario.set("kafka.topics.missing_after", "0s").set("outbox.columns.timestamp", "created_at");
    let relay = Relay::spawn(&mut scenario.command(&["run", "--log-level", "trace"]));
    relay.wait_for_state("streaming");

    let secret = |key| order(key).with_field("customer_id", SECRET);
    let cases = [
        (secret("a").with_payload(format!("{{\"card\": {SECRET}")), "invalid-json", "at byte 9"),
        (secret("b").with_field("amount_cents", SECRET), "misfit", "$.amount_cents: expected long"),
        (secret("c").with_type("OrderCraeted"), "unknown-type", "nearest is OrderCreated"),
        (secret("d").with_aggregate_type("two words"), "invalid-topic", "character"),
        (Event { aggregate_type: None, ..secret("e") }, "invalid-topic", "aggregatetype is NULL"),
        (secret("f").with_aggregate_type("absent"), "missing-topic", "absent does not exist"),
        (Event { headers: Some(json!([SECRET])), ..secret("g") }, "invalid-row", "column headers"),
        (
            secret("h").with_field("currency", incompressible_text(1_100_000)),
            "record-refused",
            "max.message.bytes",
        ),
        (
            Event { key: None, ..secret("i").with_aggregate_type("compacted") },
            "record-refused",
            "no key",
        ),
    ];
    let stale = secret("j").with_aggregate_type("recent");
    let mut ledger = Ledger::new();
    let mut events = Vec::new();
    for (bad, ..) in &cases {
        let neighbour = order("neighbour");
        ledger.expect(&neighbour.id, Some("neighbour"));
        events.extend([bad.clone(), neighbour]);
    }
    scenario.db.execute(&format!(
        "{}; {}",
        insert_sql(&events),
        insert_ahead_sql(&stale, "-1 day")
    ));

    let letters = wait_for_letters(&scenario, cases.len() + 1);
    let cases = cases.into_iter().chain([(stale, "record-refused", "timestamp is older")]);
    for (letter, (event, kind, reason)) in letters.iter().zip(cases) {
        assert_eq!((&letter["id"], &letter["kind"]), (&json!(event.id), &json!(kind)), "{letter}");
        assert_mentions(letter["reason"].as_str().unwrap(), &[reason]);
        let kept = dlq(&scenario, &["show", &event.id, "--payload"]).success().stdout;
        assert!(Some(kept) == event.payload, "the payload of {letter} differs");
        assert_mentions(&relay.log(), &[&format!("event {} is a dead letter ({kind})", event.id)]);
    }
    scenario.verify(&ledger);
    assert!(field_values(&letters, "position").is_sorted());
    relay.wait_until("the gauge", || relay.metric("postrider_dead_letters_open") == Some(10.0));
    assert!(!json!(letters).to_string().contains(SECRET));

    assert_eq!(dlq(&scenario, &["replay", "--all"]).status, 1);
    assert_eq!(count(&scenario, "attempts = 2 AND closed_at IS NULL"), 10);
    assert!(!relay.log().contains(SECRET), "{}", relay.log());
}

#[test]
fn missing_topic_is_waited_for_first_and_its_letters_are_replayed_when_it_appears() {
    let scenario = Scenario::new();
    let relay = scenario.set("kafka.topics.missing_after", "1h").start();
    let to = |topic| order("k").with_aggregate_type(topic);
    scenario.insert(to("slow"));
    relay.wait_for_state("waiting");
    scenario.kafka.create_topic(&scenario.topic_of("slow"), 1);
    scenario.kafka.wait_for_records(&scenario.topic_of("slow"), 1);
    assert_eq!(count(&scenario, "true"), 0);
    relay.stop();

    let appears = |topic, ids: &[String]| {
        scenario.kafka.create_topic(&scenario.topic_of(topic), 1);
        let records = scenario.kafka.wait_for_records(&scenario.topic_of(topic), ids.len());
        assert_eq!(records.iter().map(Record::id).collect::<Vec<_>>(), ids);
    };
    let relay = scenario.set("kafka.topics.missing_after", "300ms").start();
    let ids = scenario.insert_all(&[to("late"), to("late"), to("later")]);
    let letters = wait_for_letters(&scenario, 3);
    assert_eq!(field_values(&letters, "kind"), ["missing-topic", "held", "missing-topic"]);
    appears("late", &ids[..2]);
    relay.stop();

    let _relay = scenario.start();
    appears("later", &ids[2..]);
    wait_for_count(&scenario, "closed_as = 'replayed' AND requested_by IS NULL", 3);
}

#[test]
fn new_schema_replays_the_letters_that_waited_for_it_also_if_the_relay_was_down() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    let relay = scenario.start();
    let with = |field| order("k").with_field(field, "hello");
    let events = [with("note"), order("k"), with("coupon"), order("k")];
    let ids = scenario.insert_all(&events);
    wait_for_letters(&scenario, 4);

    scenario.write_schema("OrderCreated", order_schema(&[optional("note")]));
    let letters = wait_for_letters(&scenario, 2);
    assert_eq!(field_values(&letters, "id"), ids[2..]);
    assert_eq!(field_values(&letters, "kind"), ["misfit", "held"]);
    relay.stop();

    scenario.write_schema("OrderCreated", order_schema(&[optional("note"), optional("coupon")]));
    let _relay = scenario.start();
    wait_for_letters(&scenario, 0);
    scenario.verify(&Ledger::of(&events));
}

#[test]
fn each_letter_gets_one_notice_with_its_reason_and_origin_and_no_payload() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    let notices = scenario.topic_of("notices");
    scenario.set("bad_events.topic", notices.as_str()).set("kafka.topics.missing_after", "0s");
    let relay = scenario.start();
    let ids = scenario.insert_all(&[order("k").with_field("amount_cents", SECRET), order("k")]);
    assert_mentions(&relay.wait_for_log("notice"), &["bad_events.topic"]);
    scenario.kafka.create_topic(&notices, 1);
    let letters = wait_for_letters(&scenario, 2);
    relay.kill();

    let _relay = scenario.start();
    publish(&scenario, order("other"));
    let records = scenario.kafka.wait_for_records(&notices, 2);
    assert_eq!(records.iter().map(Record::id).collect::<Vec<_>>(), ids);
    for (notice, letter) in records.iter().zip(&letters) {
        for field in ["kind", "reason", "outbox", "topic", "key", "type", "position"] {
            assert_eq!(notice.header(&format!("postrider.{field}")), letter[field].as_str());
        }
        assert_eq!(notice.header("postrider.relay"), Some(&*scenario.name));
        assert_eq!((notice.key_text(), notice.value_text()), (Some(notice.id()), Some("{}")));
        assert!(!notice.header("postrider.reason").unwrap().contains(SECRET));
    }
}

#[test]
fn bad_existing_row_holds_later_streamed_events_of_its_key() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    let events = [order("k"), order("k").invalid(), order("k"), order("k")];
    events[..3].iter().for_each(|event| drop(scenario.insert(event.clone())));
    let _relay = scenario.set("outbox.existing_rows", "publish").start();
    scenario.insert_all(&events[3..]);
    assert_eq!(field_values(&wait_for_letters(&scenario, 3), "kind"), ["misfit", "held", "held"]);
    replay_corrected(&scenario, &events[1].id, &[]).success();
    scenario.verify(&Ledger::of(&events));
}
