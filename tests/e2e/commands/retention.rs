use std::time::Duration;

use super::support::{Diagnosis, expire, insert_unseen, json, texts};
use crate::harness::{Event, Scenario, holds_for, insert_sql, order, wait_until};

/// With a retention this short, the relay pauses only a second between retention rounds.
const RETENTION: &str = "10s";

fn keys(scenario: &Scenario) -> Vec<String> {
    scenario.db.column("SELECT DISTINCT aggregateid FROM outbox ORDER BY 1")
}

/// Commits events whose `created_at` is this far from now.
fn insert_at(scenario: &Scenario, interval: &str, events: &[Event]) {
    let sql = insert_sql(events).replace("headers) VALUES", "headers, created_at) VALUES");
    scenario.db.execute(&sql.replace("NULL)", &format!("NULL, now() + interval '{interval}')")));
}

#[test]
fn retention_removes_old_rows_only_once_they_are_published() {
    let scenario = Scenario::with_private_postgres();
    scenario.set("outbox.retention", "2s").set("outbox.existing_rows", "skip");
    scenario.set("kafka.topics.missing_after", "1h");
    insert_at(&scenario, "-1 day", &[order("skipped")]);
    let relay = scenario.start();
    scenario.wait_until_caught_up();
    scenario.db.execute("UPDATE outbox SET type = type");
    let many: Vec<_> = (0..2500).map(|_| order("old")).collect();
    insert_at(&scenario, "0 s", &many);
    insert_at(&scenario, "0 s", &[order("letter").invalid()]);
    insert_at(&scenario, "1 day", &[order("young")]);
    wait_until("the old rows to go", || keys(&scenario) == ["letter", "skipped", "young"]);
    assert_eq!(scenario.records().len(), 2501);

    // The relay is still the leader, but cannot publish this event until its topic exists.
    insert_at(&scenario, "0 s", &[order("waiting").with_aggregate_type("late")]);
    relay.wait_for_state("waiting");
    holds_for(Duration::from_secs(5), "the unpublished row to stay", || keys(&scenario).len() == 4);
    scenario.kafka.create_topic(&scenario.topic_of("late"), 1);
    wait_until("the row to go once it is published", || keys(&scenario).len() == 3);

    insert_unseen(&scenario, &[order("gap")]);
    relay.wait_for_log("may be missing");
    scenario.wait_until_caught_up();
    holds_for(Duration::from_secs(5), "the row from a gap to stay", || keys(&scenario).len() == 4);
    let diagnosis = Diagnosis::of(&scenario);
    let advice = diagnosis.finds("warning", "retention", "before a gap");
    let audit: Vec<_> = advice.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    assert_eq!(json(&scenario, &audit, 0)["repair"]["rows"], 1);
    scenario.db.execute(advice.rsplit_once(": ").unwrap().1);
    assert_eq!(keys(&scenario), ["skipped", "young"]);
    assert!(diagnosis.finds("warning", "retention", "reads all of").contains("CREATE INDEX"));
    assert!(!relay.log().contains("held up"), "{}", relay.log());
}

#[test]
fn retention_drops_old_partitions_without_blocking_inserts() {
    let scenario = Scenario::with_private_postgres();
    scenario.set("outbox.retention", RETENTION);
    scenario.db.execute(
        "ALTER TABLE outbox RENAME TO model;
         CREATE TABLE outbox (LIKE model INCLUDING DEFAULTS) PARTITION BY RANGE (created_at);
         CREATE TABLE with_letter PARTITION OF outbox FOR VALUES FROM (MINVALUE) TO (now() - interval '5 days');
         CREATE TABLE \"Spent one\" PARTITION OF outbox FOR VALUES FROM (now() - interval '5 days') TO (now() - interval '1 day');
         CREATE TABLE present PARTITION OF outbox FOR VALUES FROM (now() - interval '1 day') TO (MAXVALUE)",
    );
    scenario.run(&["setup"]).success();
    insert_at(&scenario, "-9 days", &[order("letter").invalid()]);
    insert_at(&scenario, "-3 days", &[order("old")]);

    // A long-running reader keeps the partition from being dropped. A plain DROP would wait for it
    // and block inserts meanwhile.
    let mut reader = scenario.db.connect();
    reader.batch_execute("BEGIN; SELECT count(*) FROM outbox").unwrap();
    let relay = scenario.start();
    wait_until("the detach to wait", || {
        scenario.db.is_true("SELECT bool_or(inhdetachpending) FROM pg_inherits")
    });
    scenario.db.execute(&format!("SET lock_timeout = 1; {}", insert_sql(&[order("new")])));
    relay.wait_for_log("outbox.retention is held up");
    drop(reader);

    relay.wait_for_log("dropped public.\"Spent one\"");
    assert_eq!(
        scenario
            .db
            .column("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"),
        ["model", "outbox", "present", "with_letter"]
    );
    assert_eq!(
        (keys(&scenario), scenario.records().len()),
        (vec!["letter".into(), "new".into()], 2)
    );
    assert!(!relay.log().contains("may be missing"));
}

#[test]
fn retention_drops_no_partition_of_a_table_with_a_foreign_key() {
    let scenario = Scenario::with_private_postgres();
    scenario.set("outbox.retention", RETENTION);
    scenario.db.execute(
        "ALTER TABLE outbox RENAME TO model;
         CREATE TABLE tenants (id int PRIMARY KEY);
         CREATE TABLE outbox (LIKE model INCLUDING DEFAULTS, tenant int REFERENCES tenants) PARTITION BY RANGE (created_at);
         CREATE TABLE spent PARTITION OF outbox FOR VALUES FROM (MINVALUE) TO (now() - interval '1 day')",
    );
    scenario.run(&["setup"]).success();
    insert_at(&scenario, "-3 days", &[order("old")]);
    let _relay = scenario.start();
    wait_until("the old row to go", || keys(&scenario).is_empty());
    assert_eq!(scenario.db.number("SELECT count(*) FROM pg_inherits"), 1);
}

#[test]
fn rows_written_while_a_table_was_no_outbox_are_kept_and_found_missing() {
    let scenario = Scenario::with_private_postgres();
    scenario.set("outbox.retention", RETENTION);
    scenario.db.execute(&format!(
        "CREATE TABLE other (LIKE outbox INCLUDING ALL); CREATE PUBLICATION {} FOR TABLE outbox, other",
        scenario.publication()
    ));
    let relay = scenario.start();
    insert_at(&scenario, "-1 min", &[order("a")]);
    // Empty the Kafka partition. That must not make `audit` call a later row expired.
    let first = scenario.wait_for_records(1).remove(0);
    expire(&scenario, &first.topic, first.partition, first.offset + 1);
    wait_until("the published row to go", || keys(&scenario).is_empty());
    relay.stop();

    let relay = scenario.set("outbox.table", "other").start();
    let passed = [order("a")];
    insert_at(&scenario, "-1 min", &passed);
    scenario.wait_until_caught_up();
    relay.stop();

    let relay = scenario.set("outbox.table", "outbox").start();
    relay.wait_for_log("public.outbox is an outbox again");
    holds_for(Duration::from_secs(5), "the unpublished row to stay", || keys(&scenario) == ["a"]);
    assert_eq!(texts(&json(&scenario, &["audit"], 1)["missing"], "id"), [passed[0].id.as_str()]);
    assert!(scenario.run(&["audit", "--repair"]).success().stderr.contains("after any newer"));
}
