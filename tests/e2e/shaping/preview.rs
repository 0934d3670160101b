//! `postrider preview`.

use serde_json::{Value, json};

use crate::harness::*;
use crate::tables::fixtures::*;

fn lines(output: &Output) -> Vec<Value> {
    output.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn preview_shows_what_the_relay_then_publishes_and_creates_nothing() {
    let scenario = Scenario::new();
    scenario.db.execute(
        "CREATE TABLE people (id int PRIMARY KEY, name text);
         INSERT INTO people SELECT id, E'A\\x1bda' FROM generate_series(1, 9) id",
    );
    let id = scenario.insert(order("customer-1"));
    add_tables(&scenario, &["people"]);
    let rule = json!({"match": ["people"], "record": "row", "where": "id > 1", "mask": {"name": "truncate:2"}});
    scenario.set("tables.rules", json!([rule])).set("tables.format", "avro");
    scenario.set("outbox.existing_rows", "publish");

    let shown = lines(&scenario.run(&["preview", "--json", "--limit", "2"]).success());
    assert_eq!(
        Vec::from_iter(shown.iter().map(|it| &it["table"])),
        ["public.outbox", "public.people", "public.people"]
    );
    assert_eq!(shown[0]["headers"][0], json!(["id", id]));
    assert_eq!(
        [&shown[1]["key"], &shown[1]["value"]],
        [&json!({"id": 2}), &json!({"id": 2, "name": "A\u{1b}"})]
    );
    let text = scenario.run(&["preview", "--table", "people"]).success().stdout;
    assert_eq!(text.matches("public.people -> ").count(), 5);
    assert!(!text.contains('\u{1b}'), "{text}");

    let created = "SELECT count(*) FROM (SELECT FROM pg_publication UNION ALL
        SELECT FROM pg_replication_slots WHERE database = current_database() UNION ALL
        SELECT FROM pg_namespace WHERE nspname = 'postrider') t";
    assert_eq!(scenario.db.number(created), 0);
    let is_own = |name: &String| {
        name.starts_with(&format!("{}.", scenario.name))
            || name.contains(&format!(".{}.", scenario.name))
    };
    assert_eq!(
        Vec::from_iter(scenario.kafka.topics().into_iter().filter(is_own)),
        [scenario.topic()]
    );
    assert!(!scenario.registry.subjects().iter().any(is_own));

    let _relay = scenario.start();
    let event = &scenario.wait_for_records(1)[0];
    assert_eq!(
        json!([shown[0]["topic"], shown[0]["key"], shown[0]["value"]["currency"]]),
        json!([event.topic, event.key_text(), scenario.decode(event)["currency"]])
    );
    let row = &in_order(&scenario, "people", 8)[0];
    assert_eq!(
        json!([shown[1]["topic"], shown[1]["value"]]),
        json!([row.topic, scenario.decode(row)])
    );
}

#[test]
fn preview_names_bad_rows_and_unknown_tables() {
    let scenario = Scenario::new();
    scenario.insert(order("customer-1"));
    scenario.db.execute("UPDATE outbox SET payload = '{}'");
    let output = scenario.run(&["preview", "--json"]);
    assert_eq!(output.status, 1, "{output:#?}");
    assert!(lines(&output)[0]["error"].as_str().unwrap().contains("$."), "{}", output.stdout);
    let output = scenario.run(&["preview", "--table", "outbx"]);
    assert!(output.status == 2 && output.stderr.contains("public.outbox"), "{output:#?}");
}
