//! `outbox.where`.

use std::time::Duration;

use serde_json::json;

use super::fixtures::*;
use crate::harness::*;

const FILTER: &str = "aggregateid <> 'hidden' -- not for Kafka";

fn keys_in_table(scenario: &Scenario) -> Vec<String> {
    scenario.db.column("SELECT DISTINCT coalesce(aggregateid, 'null') FROM outbox ORDER BY 1")
}

#[test]
fn filtered_out_rows_are_neither_published_nor_missed_nor_removed() {
    let scenario = with_row_filters();
    scenario.set("outbox.where", FILTER).set("outbox.existing_rows", "publish");
    let existing = scenario.insert_all(&[order("hidden"), order("a")]);
    let relay = scenario.start();
    // A filter that is NULL for a row leaves it out.
    let streamed =
        scenario.insert_all(&[order("hidden"), Event { key: None, ..order("") }, order("b")]);
    scenario.db.execute("UPDATE outbox SET type = type");
    assert_eq!(ids(&in_order(&scenario, 2)), [&existing[1], &streamed[2]]);

    let audit = report(&scenario, &["audit"], 0);
    assert_eq!((&audit["rows"], &audit["counts"]["published"]), (&json!(2), &json!(2)));
    assert_eq!(report(&scenario, &["resend", "--since", "1h", "--dry-run"], 0)["rows"], 2);
    assert_mentions(
        &scenario.run(&["resend", &streamed[0]]).stderr,
        &["no row that meets outbox.where"],
    );
    let traced = report(&scenario, &["trace", &streamed[0]], 0);
    assert_eq!((&traced["state"], &traced["in_table"]), (&json!("unknown"), &json!(null)));
    Diagnosis::of(&scenario).has_no_error();
    relay.stop();

    let relay = scenario.set("outbox.retention", "1s").start();
    wait_until("the published rows to go", || keys_in_table(&scenario) == ["hidden", "null"]);
    assert_eq!(
        (scenario.db.number("SELECT count(*) FROM outbox"), scenario.records().len()),
        (3, 2)
    );
    assert!(!relay.log().contains("may be missing"), "{}", relay.log());
}

#[test]
fn retention_drops_no_partition_that_has_a_filtered_out_row() {
    let scenario = with_row_filters();
    scenario.db.execute(
        "ALTER TABLE outbox RENAME TO model;
         CREATE TABLE outbox (LIKE model) PARTITION BY RANGE (created_at);
         CREATE TABLE mixed PARTITION OF outbox FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
         CREATE TABLE spent PARTITION OF outbox FOR VALUES FROM ('2020-02-01') TO ('2020-03-01')",
    );
    scenario.set("outbox.where", FILTER).set("outbox.retention", "1s").run(&["setup"]).success();
    for (day, key) in [("2020-01-05", "hidden"), ("2020-01-05", "a"), ("2020-02-05", "b")] {
        scenario.db.execute(&format!("ALTER TABLE outbox ALTER created_at SET DEFAULT '{day}'"));
        scenario.insert(order(key));
    }
    let relay = scenario.start();
    relay.wait_for_log("dropped public.spent");
    holds_for(Duration::from_secs(2), "the other partition to stay", || {
        keys_in_table(&scenario) == ["a", "hidden"]
    });
    assert_eq!(scenario.records().len(), 2);
}

#[test]
fn a_changed_filter_applies_to_later_rows_and_a_removed_one_blocks() {
    let scenario = with_row_filters();
    scenario.set("outbox.where", FILTER).start().stop();
    let earlier = scenario.insert_all(&[order("hidden"), order("a")]);
    let relay = scenario.set("outbox.where", "aggregateid <> 'a'").start();
    let later = scenario.insert_all(&[order("a"), order("hidden")]);
    assert_eq!(ids(&in_order(&scenario, 2)), [&earlier[1], &later[1]]);
    assert_eq!(texts(&report(&scenario, &["audit"], 1)["missing"], "id"), [&earlier[0]]);
    relay.stop();

    let output = scenario.unset("outbox.where").run(&["run", "--exit-on-blocked"]);
    assert_eq!(output.status, 3, "{output:#?}");
    assert_mentions(&output.stderr, &["has a row filter", "put the filter into outbox.where"]);
}

#[test]
fn an_adopted_publication_must_have_the_same_filter_in_any_spelling() {
    let scenario = with_row_filters();
    scenario.db.execute("CREATE PUBLICATION theirs FOR TABLE outbox WITH (publish = 'insert')");
    scenario.set("postgres.publication", "theirs").set("outbox.where", FILTER);
    let diagnosis = Diagnosis::of(&scenario);
    scenario.db.execute(diagnosis.finds("error", "publication", "does not have outbox.where"));
    let _relay = scenario.set("outbox.where", "(\"aggregateid\"!='hidden')").start();
    let written = scenario.insert_all(&[order("hidden"), order("a")]);
    assert_eq!(ids(&in_order(&scenario, 1)), [&written[1]]);
}

#[test]
fn a_filter_that_postgresql_cannot_apply_is_refused_before_anything_is_created() {
    let scenario = with_row_filters();
    for (filter, parts) in [
        ("agregateid = 'a'", ["agregateid", "did you mean aggregateid"]),
        ("created_at > now()", ["public.outbox", "cannot hold now()"]),
        ("id IN (SELECT id FROM outbox)", ["public.outbox", "a subquery"]),
        ("true) OR (false", ["public.outbox", "correct `where`"]),
        ("type", ["boolean", "correct `where`"]),
    ] {
        assert_refused(scenario.set("outbox.where", filter).run(&["run"]), &parts);
    }
    assert_eq!(scenario.db.number("SELECT count(*) FROM pg_publication"), 0);

    scenario.db.execute(
        "CREATE TABLE items (id int PRIMARY KEY); CREATE PUBLICATION everything FOR ALL TABLES",
    );
    scenario.set("tables", json!({"include": ["items"], "publication": "everything"}));
    assert_refused(
        scenario.set("outbox.where", FILTER).run(&["run"]),
        &["tables.publication has the table too"],
    );
    assert_eq!(scenario.slot_position(), None);

    let old = Scenario::on(Postgres::private_with(Version::V14, &[]), Kafka::shared());
    assert_refused(
        old.set("outbox.where", FILTER).run(&["run"]),
        &["PostgreSQL 14 lacks", "upgrade to 15"],
    );
}
