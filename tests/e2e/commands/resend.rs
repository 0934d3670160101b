use serde_json::json;

use super::support::{json, json_with, json_without};
use crate::harness::{Event, Login, Record, Relay, Scenario, order};

fn resent(records: Vec<Record>) -> Vec<Record> {
    records.into_iter().filter(|record| record.header("postrider.resent").is_some()).collect()
}

#[test]
fn resent_events_equal_their_originals_except_for_the_resent_and_position_headers() {
    let scenario = Scenario::new();
    scenario.set("delivery", "exactly-once");
    let relay = scenario.start();
    let rich = Event {
        correlation_id: Some("c\\'\"é".into()),
        headers: Some(json!({"tenant": 7})),
        ..order("a")
    };
    let ids = scenario.insert_all(&[rich, Event { payload: None, ..order("a") }, order("b")]);
    let mut originals = scenario.wait_for_records(3);
    originals.retain(|record| record.key_text() == Some("a"));

    assert_eq!(scenario.run(&["resend"]).status, 2);
    assert_eq!(scenario.run(&["resend", &ids[0], "typo"]).status, 1);
    assert_eq!(
        scenario.run(&["resend", "--since", "1h", "--dry-run"]).success().stdout,
        "3 rows to resend.\n"
    );
    for (filter, rows) in [
        (["--until", "1h"], 0),
        (["--type", "OrderCreated"], 3),
        (["--type", "x'"], 0),
        (["--topic", &scenario.topic()], 3),
    ] {
        assert_eq!(
            json(&scenario, &[&["resend", "--dry-run"], &filter[..]].concat(), 0)["rows"],
            rows,
            "{filter:?}"
        );
    }
    assert_eq!(
        scenario.run(&["resend", "--key", "a"]).success().stdout,
        "2 rows to resend.\nResent 2 events.\n"
    );
    let copies = resent(scenario.wait_for_records(5));
    assert_eq!(copies.len(), 2);
    for (copy, original) in copies.iter().zip(&originals) {
        let content = |record: &Record| {
            let mut headers = record.headers.clone();
            headers.retain(|(name, _)| !name.starts_with("postrider."));
            (record.partition, record.key.clone(), record.value.clone(), headers)
        };
        assert_eq!(content(copy), content(original));
        assert!(copy.header("postrider.position") > original.header("postrider.position"));
    }

    // The request needs neither Kafka nor a running relay.
    relay.stop();
    let elsewhere = scenario.topic_of("rebuild");
    assert_eq!(scenario.run(&["resend", &ids[2], "--to", &elsewhere]).status, 2);
    scenario.kafka.create_topic(&elsewhere, 1);
    let asked = json_without(
        "kafka",
        &scenario,
        &["resend", &ids[2], "--to", &elsewhere, "--wait", "0s"],
        0,
    );
    assert_eq!(asked, json!({"rows": 1, "done": false, "dead_letters": 0}));
    let _relay = scenario.start();
    assert_eq!(resent(scenario.kafka.wait_for_records(&elsewhere, 1))[0].id(), ids[2]);
    assert_eq!(
        (scenario.records().len(), scenario.db.number("SELECT count(*) FROM postrider.resends")),
        (5, 0)
    );
}

#[test]
fn a_resent_event_waits_behind_a_held_key_and_keeps_its_resent_header() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let ids = scenario.insert_all(&[order("a"), order("a").invalid()]);
    assert_eq!(
        json(&scenario, &["resend", &ids[0]], 1),
        json!({"rows": 1, "done": true, "dead_letters": 1})
    );
    assert_eq!(scenario.records().len(), 1);
    scenario.run(&["dlq", "discard", &ids[1]]).success();
    assert_eq!(resent(scenario.wait_for_records(2))[0].id(), ids[0]);
}

#[test]
fn binary_payloads_are_resent_as_they_are_and_only_by_a_role_with_the_grant() {
    let scenario = Scenario::new();
    scenario.set("encoding.format", "raw").set("bad_events.policy", "stop");
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL");
    let _relay = scenario.start();
    let id = scenario.insert(order("a").with_payload("\\x00ff5c"));
    scenario.run(&["resend", &id]).success();
    assert_eq!(resent(scenario.wait_for_records(2))[0].value.as_deref(), Some(&b"\0\xff\\"[..]));

    let role = scenario.postgres.create_role(Login::Md5, "pw", "");
    scenario.db.execute(&format!(
        "GRANT SELECT ON outbox TO {role}; GRANT USAGE ON SCHEMA postrider TO {role};
         GRANT SELECT ON postrider.migrations, postrider.dead_letters TO {role}"
    ));
    let url = scenario.db.as_user(&role, "pw").url();
    let refused =
        Relay::run(scenario.command(&["resend", &id]).env("POSTRIDER_POSTGRES__URL", &url), "");
    assert!(refused.status == 2 && refused.stderr.contains("GRANT INSERT, DELETE"), "{refused:#?}");
    scenario.db.execute(&format!("GRANT INSERT, DELETE ON postrider.resends TO {role}"));
    json_with(&scenario, &["resend", &id], &[("POSTRIDER_POSTGRES__URL", &url)], 0);
    assert_eq!(scenario.wait_for_records(3).len(), 3);
}
