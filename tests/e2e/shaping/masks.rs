//! A masked value leaves the database nowhere in the clear.

use serde_json::json;

use super::{assert_refused, pairs, shaped};
use crate::harness::*;
use crate::letters::letter_fixtures::{dlq, wait_for_letters};
use crate::tables::fixtures::*;

const PEOPLE: &str = "
    CREATE TABLE people (email text PRIMARY KEY, name text, age int NOT NULL, note text, big text);
    ALTER TABLE people REPLICA IDENTITY FULL;";

/// RFC 4231's second example: the key "Jefe", and this text.
const EMAIL: &str = "what do ya want for nothing?";
const HASHED: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

fn masked(rows: &str) -> Scenario {
    let mask = json!({"email": "hash", "name": "redact", "age": "redact", "note": "truncate:3"});
    let rule = json!({"match": ["people"], "mask": mask, "rename": {"email": "who"}});
    let scenario = shaped(&["people"], &format!("{PEOPLE} {rows}"), json!([rule]));
    scenario.set("tables.mask_key", "Jefe");
    scenario
}

/// Asserts that no topic, table or log of the relay has any of the `secrets`.
#[track_caller]
fn assert_nowhere(scenario: &Scenario, relay: &Relay, secrets: &[&str]) {
    let mut places = scenario.db.column("SELECT l::text FROM postrider.dead_letters l");
    places.push(relay.log());
    for topic in scenario.kafka.topics().iter().filter(|it| it.contains(&scenario.name)) {
        for Record { key, value, headers, .. } in scenario.kafka.read(topic) {
            let parts = headers.into_iter().map(|(_, value)| value).chain([key, value]).flatten();
            places.extend(parts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
        }
    }
    for (place, secret) in places.iter().flat_map(|place| secrets.iter().map(move |it| (place, it)))
    {
        assert!(!place.contains(secret), "{secret} is in {place}");
    }
}

#[test]
fn snapshot_stream_trace_and_audit_agree_on_masks_and_names() {
    let scenario =
        masked(&format!("INSERT INTO people VALUES ('{EMAIL}', 'Adaeze', 41, 'żółwik')"));
    let relay = scenario.start();
    scenario.db.execute("UPDATE people SET name = NULL");
    let row = |name| json!({"who": HASHED, "name": name, "age": 0, "note": "żół", "big": null});
    let key = json!({"who": HASHED});
    assert_eq!(
        change_events(&scenario, "people", 2),
        json!([[key, "r", null, row(Some(""))], [key, "u", row(Some("")), row(None)]])
    );
    scenario.run(&["audit"]).success();
    let trace = scenario.run(&["trace", "--table", "people", "--key", EMAIL]).success();
    assert!(trace.stdout.contains("published"), "{}", trace.stdout);

    scenario.db.execute("UPDATE people SET email = 'second@example.com'; DELETE FROM people");
    let records = in_order(&scenario, "people", 7);
    assert_eq!(records[4].header("__debezium.oldkey"), Some(&*key.to_string()));
    assert_nowhere(&scenario, &relay, &[EMAIL, "second@", "Adaeze", "żółw", "Jefe"]);
}

#[test]
fn dead_letter_stores_masked_values_and_its_replay_masks_them_once() {
    let scenario = masked("");
    let topic = topic_of(&scenario, "people");
    scenario.kafka.create_topic_with(&topic, 1, &[("max.message.bytes", "4000")]);
    let relay = scenario.start();
    scenario.db.execute(&format!(
        "INSERT INTO people VALUES ('{EMAIL}', 'Adaeze', 41, 'private', repeat('x', 5000))"
    ));
    wait_for_letters(&scenario, 1);
    assert_nowhere(&scenario, &relay, &[EMAIL, "Adaeze", "private"]);
    assert_eq!(dlq(&scenario, &["replay", "--all", "--set", "note=in the clear"]).status, 2);
    dlq(&scenario, &["replay", "--all", "--set", "big=short"]).success();
    let after = json!({"who": HASHED, "name": "", "age": 0, "note": "pri", "big": "short"});
    assert_eq!(change_events(&scenario, "people", 1), json!([[{"who": HASHED}, "c", null, after]]));
}

#[test]
fn masked_column_that_is_renamed_does_not_go_out_in_the_clear() {
    let scenario = masked("");
    let relay = scenario.start();
    scenario.db.execute(
        "ALTER TABLE people RENAME name TO full_name; INSERT INTO people VALUES ('a', 'Adaeze', 1)",
    );
    relay.wait_for_state("blocked");
    relay.wait_for_log("names column name of public.people");
    assert_nowhere(&scenario, &relay, &["Adaeze"]);
    relay.stop();

    let rule =
        json!({"match": ["people"], "record": "row", "mask": {"full_name": "redact:someone"}});
    scenario.set("tables.rules", json!([rule]));
    let relay = scenario.start();
    relay.wait_until("the row under the new mask", || {
        let records = in_order(&scenario, "people", 1);
        records.last().unwrap().value_json()["full_name"] == "someone"
    });
    assert_nowhere(&scenario, &relay, &["Adaeze"]);
}

#[test]
fn rule_on_a_parent_holds_for_its_partitions_and_a_later_rule_overrides_only_what_it_sets() {
    let scenario = shaped(
        &["/public\\.cards_.*/"],
        "CREATE TABLE cards (id int PRIMARY KEY, pan text, pin text) PARTITION BY RANGE (id);
         CREATE TABLE cards_low PARTITION OF cards DEFAULT;
         INSERT INTO cards VALUES (1, '4111', '1234')",
        json!([
            {"match": ["cards"], "record": "row", "mask": {"pan": "redact", "pin": "redact"}},
            {"match": ["cards_low"], "mask": {"pan": "truncate:1"}},
        ]),
    );
    let _relay = scenario.start();
    scenario.db.execute("INSERT INTO cards VALUES (2, '5500', '9999')");
    assert_eq!(
        pairs(&scenario, &topic_of(&scenario, "cards_low"), 2),
        json!([
            [{"id": 1}, {"id": 1, "pan": "4", "pin": ""}],
            [{"id": 2}, {"id": 2, "pan": "5", "pin": ""}],
        ])
    );
}

#[test]
fn rule_that_cannot_apply_is_refused_with_the_near_match() {
    let scenario = masked("");
    let of_people = |key: &str, value| json!([{"match": ["people"], key: value}]);
    for (rules, words) in [
        (json!([{"match": ["peple"], "mask": {"name": "redact"}}]), &["peple", "did you mean"][..]),
        (of_people("mask", json!({"nmae": "redact"})), &["nmae", "did you mean", "name"]),
        (of_people("rename", json!({"nmae": "x"})), &["nmae", "did you mean"]),
        (of_people("rename", json!({"name": "age"})), &["both age"]),
        (of_people("mask", json!({"age": "truncate:1"})), &["int4", "text and bytea"]),
        (of_people("mask", json!({"email": "redact"})), &["would merge rows"]),
        (of_people("mask", json!({"name": "hsah"})), &["did you mean", "hash"]),
        (of_people("where", json!("nmae = 'x'")), &["nmae", "did you mean"]),
        (of_people("topic", json!("{tabel}")), &["did you mean", "table"]),
    ] {
        assert_refused(&scenario, rules, words);
    }
    scenario.unset("tables.mask_key");
    assert_refused(&scenario, of_people("mask", json!({"name": "hash"})), &["tables.mask_key"]);
}
