//! Rows of an outbox that its publication never sends.

use std::time::Duration;

use super::orders;
use crate::commands::support::{assert_reports_gap, json};
use crate::harness::*;

const PARTITIONED: &str = "
    ALTER TABLE outbox RENAME TO model;
    CREATE TABLE outbox (LIKE model INCLUDING DEFAULTS) PARTITION BY LIST (aggregateid);
    CREATE TABLE rest PARTITION OF outbox DEFAULT";

fn insert_into(table: &str, events: &[Event]) -> String {
    insert_sql(events).replacen("outbox", table, 1)
}

/// Asserts that the rows are reported as a gap, kept by retention, and sent by `audit --repair`.
#[track_caller]
fn assert_recoverable(scenario: &Scenario, relay: &Relay, events: &[Event], reason: &str) {
    relay.wait_for_state("streaming");
    let is_there = |id: &str| {
        scenario.db.is_true(&format!("SELECT count(*) = 1 FROM outbox WHERE id = '{id}'"))
    };
    let all_stay = || events.iter().all(|event| is_there(&event.id));
    wait_until("retention to run", || {
        let published = scenario.insert(order("published"));
        poll(Duration::from_secs(8), || (!is_there(&published)).then_some(())).is_some()
    });
    assert!(all_stay(), "retention deleted rows that were never published");
    assert_reports_gap(scenario, relay, "public.outbox", reason);
    assert_eq!(json(scenario, &["audit", "--repair"], 0)["repair"]["rows"], events.len());
    wait_until("the repaired events", || {
        let records = scenario.records();
        events.iter().all(|event| records.iter().any(|it| it.id() == event.id))
    });
}

fn with_retention() -> Scenario {
    let scenario = Scenario::with_private_postgres();
    scenario.set("outbox.retention", "2s");
    scenario
}

#[test]
fn the_first_rows_of_a_new_child_are_reported_and_kept() {
    let (scenario, events) = (with_retention(), orders(3, 1));
    let relay = scenario.start();
    let insert = insert_into("newer", &events);
    scenario.db.execute(&format!("CREATE TABLE newer () INHERITS (outbox); {insert}"));
    relay.wait_for_state("blocked");
    scenario.db.execute(&format!("ALTER PUBLICATION {} ADD TABLE newer", scenario.publication()));
    assert_recoverable(&scenario, &relay, &events, "public.newer may have had rows before");
}

#[test]
fn rows_of_an_attached_partition_or_an_unlogged_period_are_reported_and_kept() {
    let scenario = with_retention();
    scenario.db.execute(PARTITIONED);
    let relay = scenario.start();
    let events = orders(3, 1);
    scenario.db.execute(&format!(
        "CREATE TABLE loaded (LIKE model INCLUDING DEFAULTS); {};
         ALTER TABLE outbox ATTACH PARTITION loaded FOR VALUES IN ('key-0')",
        insert_into("loaded", &events)
    ));
    assert_recoverable(&scenario, &relay, &events, "public.loaded may have had rows before");

    relay.stop();
    let events = orders(2, 1);
    let insert = insert_sql(&events);
    scenario.db.execute(&format!(
        "ALTER TABLE loaded SET UNLOGGED; {insert}; ALTER TABLE loaded SET LOGGED"
    ));
    assert_recoverable(&scenario, &scenario.spawn(), &events, "public.loaded was rewritten");
}
