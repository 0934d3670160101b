//! Rows that leave a table with a partition, of which the WAL has no record.

use super::fixtures::*;
use crate::commands::support::json;
use crate::harness::Scenario;

fn partitioned() -> Scenario {
    let partition = |n| {
        format!(
            "CREATE TABLE events_{n} PARTITION OF events FOR VALUES IN ({n}); INSERT INTO events VALUES ({n});"
        )
    };
    let root = "CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id);";
    migrating(&["events"], &format!("{root} {}", [1, 2, 3, 4].map(partition).concat()))
}

#[test]
fn a_dropped_partition_is_reported_and_its_rows_stay_until_a_repair() {
    let scenario = partitioned();
    let relay = scenario.start();
    scenario.db.execute("DROP TABLE events_1");
    assert_mentions(&relay.wait_for_log("stale keys"), &["public.events has lost a partition"]);
    wait_for_scan(&scenario, &relay);
    wait_for_ids(&scenario, "events", &[1, 2, 3, 4]);
    assert_eq!(reads(&scenario, "events"), 4);
    json(&scenario, &["audit", "--repair"], 0);
    wait_for_ids(&scenario, "events", &[2, 3, 4]);
}

#[test]
fn the_rows_of_detached_dropped_and_truncated_partitions_are_removed_where_that_is_on() {
    let scenario = partitioned();
    let relay = scenario.set("tables.stale_keys", "remove").start();
    scenario.db.execute("ALTER TABLE events DETACH PARTITION events_1");
    wait_for_ids(&scenario, "events", &[2, 3, 4]);
    scenario.db.execute("TRUNCATE events_2");
    wait_for_ids(&scenario, "events", &[3, 4]);

    // No catalog scan sees this partition.
    relay.stop();
    scenario.db.execute("CREATE TABLE events_5 PARTITION OF events FOR VALUES IN (5)");
    scenario.db.execute("INSERT INTO events VALUES (5)");
    scenario.db.execute("DROP TABLE events_5");
    let _relay = scenario.start();
    scenario.wait_until_caught_up();
    wait_for_ids(&scenario, "events", &[3, 4]);
    scenario.db.execute(
        "ALTER TABLE events ATTACH PARTITION events_1 FOR VALUES IN (1); DROP TABLE events_3",
    );
    wait_for_ids(&scenario, "events", &[1, 4]);
}
