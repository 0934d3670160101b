//! Excluded tables and columns. Each test writes a secret to one, and searches all that the relay
//! writes for it.

use serde_json::json;

use super::fixtures::*;
use crate::commands::support::assert_reports_gap;
use crate::harness::*;
use crate::letters::letter_fixtures::{assert_mentions, dlq, wait_for_letters};

const SECRET: &str = "planted-secret";
const PEOPLE: &str = "
    CREATE TABLE people (id int PRIMARY KEY, note text, ssn text) PARTITION BY RANGE (id);
    CREATE TABLE people_1 PARTITION OF people FOR VALUES FROM (0) TO (100);
    CREATE TABLE staff (id int PRIMARY KEY, note text, ssn text);
    CREATE TABLE staff_1 (PRIMARY KEY (id)) INHERITS (staff);";
const PLAIN: &str = "CREATE TABLE people (id int PRIMARY KEY, note text, ssn text);";

fn capturing_all(sql: &str) -> Scenario {
    capturing(Scenario::new(), &["/public\\..*/"], &sql.replace("SECRET", SECRET))
}

#[track_caller]
fn execute(scenario: &Scenario, sql: &str) {
    scenario.db.execute(&sql.replace("SECRET", SECRET));
}

#[track_caller]
fn assert_no_secret_in_kafka(scenario: &Scenario) {
    let has_secret = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(SECRET);
    let topics = scenario.kafka.topics().into_iter().filter(|it| it.contains(&scenario.name));
    let topics = Vec::from_iter(topics);
    assert!(topics.contains(&scenario.checkpoint_topic()));
    for topic in topics {
        for Record { key, value, headers, .. } in
            scenario.kafka.read_with(&topic, Isolation::Uncommitted)
        {
            let headers = headers.into_iter().map(|(_, value)| value);
            let parts = Vec::from_iter(headers.chain([key, value]).flatten());
            assert!(!parts.iter().any(has_secret), "the secret is in {topic}");
        }
    }
}

/// Searches the topics with their headers, the checkpoints, the dead letters and the log.
#[track_caller]
fn assert_no_secret(scenario: &Scenario, relay: &Relay) {
    assert_no_secret_in_kafka(scenario);
    let letters = scenario.db.column("SELECT l::text FROM postrider.dead_letters l");
    assert!(!letters.concat().contains(SECRET), "the secret is in a dead letter");
    assert!(!relay.log().contains(SECRET), "the secret is in the log");
}

/// Creates a table, and waits for its snapshot and for the stream to catch up.
fn wait_for_new_table_snapshot(scenario: &Scenario, relay: &Relay) {
    let table = unique("zz");
    execute(
        scenario,
        &format!("CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)"),
    );
    relay.wait_for_log(&format!("published the 1 existing rows of public.{table}"));
    relay.wait_for_state("streaming");
    scenario.wait_until_caught_up();
}

#[test]
fn the_partitions_and_children_of_an_excluded_table_stay_excluded() {
    let rows = |id| {
        format!(
            "INSERT INTO people VALUES ({id}, '', 'SECRET'); INSERT INTO staff_1 VALUES ({id}, '', 'SECRET')"
        )
    };
    let scenario = capturing_all(&format!("{PEOPLE} {}", rows(1)));
    adopt_publication_of_all_tables(&scenario);
    let relay = scenario.set("tables.exclude", json!(["public.people", "public.staff"])).start();
    execute(&scenario, &rows(2));
    wait_for_new_table_snapshot(&scenario, &relay);
    assert_no_secret(&scenario, &relay);

    relay.stop();
    for sql in [
        "CREATE TABLE people_2 PARTITION OF people FOR VALUES FROM (100) TO (200);
         INSERT INTO people VALUES (100, '', 'SECRET'); DROP TABLE people_2",
        &rows(3),
        "ALTER TABLE people DETACH PARTITION people_1; ALTER TABLE staff_1 NO INHERIT staff",
        "INSERT INTO people_1 VALUES (4, '', 'SECRET'); INSERT INTO staff_1 VALUES (4, '', 'SECRET')",
    ] {
        execute(&scenario, sql);
    }
    let relay = scenario.start();
    wait_for_new_table_snapshot(&scenario, &relay);
    assert_no_secret(&scenario, &relay);
    assert_reports_gap(&scenario, &relay, "public.people_1", "excluded as public.people");
}

#[test]
fn an_excluded_column_stays_excluded_in_partitions_children_and_dead_letters() {
    let rows = |id| {
        format!(
            "INSERT INTO people VALUES ({id}, 'a', 'SECRET'); INSERT INTO staff_1 VALUES ({id}, 'a', 'SECRET')"
        )
    };
    let scenario = capturing_all(&format!("{PEOPLE} {}", rows(1)));
    adopt_publication_of_all_tables(&scenario);
    let small = [("max.message.bytes", "4000")];
    scenario.kafka.create_topic_with(&topic_of(&scenario, "people_1"), 1, &small);
    scenario.set("tables.exclude_columns", json!(["public.people.ssn", "public.staff.ssn"]));
    let relay = scenario.start();
    execute(&scenario, &rows(2));
    execute(&scenario, "INSERT INTO people VALUES (3, repeat('x', 5000), 'SECRET')");
    wait_for_letters(&scenario, 1);
    execute(
        &scenario,
        "ALTER TABLE people DETACH PARTITION people_1; INSERT INTO people_1 VALUES (4, 'a', 'SECRET')",
    );
    wait_for_new_table_snapshot(&scenario, &relay);
    assert_no_secret(&scenario, &relay);
    wait_for_ids(&scenario, "people_1", &[1, 2, 4]);
    assert_eq!(change_events(&scenario, "staff_1", 2)[1][3], json!({"id": 2, "note": "a"}));
    let audit = scenario.run(&["audit", "--json"]);
    assert!(!audit.stdout.contains(SECRET) && audit.status == 0, "{audit:#?}");
}

#[test]
fn a_renamed_table_or_column_stays_excluded_whether_or_not_the_relay_was_running() {
    let scenario = capturing_all(&format!(
        "{PLAIN} CREATE TABLE keys (id int PRIMARY KEY, key text); INSERT INTO keys VALUES (1, 'SECRET')"
    ));
    scenario.set("tables.exclude", "public.keys");
    let relay = scenario.set("tables.exclude_columns", "/public\\.people\\.ssn/").start();
    execute(
        &scenario,
        "ALTER TABLE people RENAME ssn TO tax_id; INSERT INTO people VALUES (1, 'a', 'SECRET')",
    );
    execute(
        &scenario,
        "ALTER TABLE keys RENAME TO keys_old; INSERT INTO keys_old VALUES (2, 'SECRET')",
    );
    wait_for_new_table_snapshot(&scenario, &relay);
    assert_no_secret(&scenario, &relay);

    relay.stop();
    execute(
        &scenario,
        "ALTER TABLE people RENAME tax_id TO passing; INSERT INTO people VALUES (2, 'a', 'SECRET')",
    );
    execute(
        &scenario,
        "ALTER TABLE people RENAME passing TO last; ALTER TABLE people RENAME TO persons",
    );
    execute(&scenario, "INSERT INTO persons VALUES (3, 'a', 'SECRET')");
    let relay = scenario.start();
    wait_for_new_table_snapshot(&scenario, &relay);
    assert_no_secret(&scenario, &relay);
    wait_for_ids(&scenario, "people", &[1, 2]);
    wait_for_ids(&scenario, "persons", &[1, 2, 3]);

    // Naming a table in `tables.include` lifts the exclusion that it had under an earlier name.
    relay.stop();
    let _relay = scenario.set("tables.include", json!(["persons", "keys_old"])).start();
    wait_for_ids(&scenario, "keys_old", &[1, 2]);
}

#[test]
fn an_excluded_partition_of_a_captured_table_is_refused() {
    let sql = format!("{PEOPLE} INSERT INTO people VALUES (1, '', '{SECRET}')");
    let scenario = capturing(Scenario::new(), &["people"], &sql);
    let refused = scenario.set("tables.exclude", "public.people_1").run(&["run"]);
    assert_eq!(refused.status, 2, "{refused:#?}");
    assert_mentions(&refused.stderr, &["public.people_1 is excluded", "exclude the whole table"]);
    assert_no_secret_in_kafka(&scenario);
}

#[test]
fn an_excluded_column_that_joins_the_key_blocks() {
    let scenario = capturing_all(&format!("{PLAIN} INSERT INTO people VALUES (1, 'a', 'SECRET')"));
    let relay = scenario.set("tables.exclude_columns", "people.ssn").start();
    wait_for_new_table_snapshot(&scenario, &relay);
    execute(&scenario, "ALTER TABLE people DROP CONSTRAINT people_pkey, ADD PRIMARY KEY (id, ssn)");
    execute(&scenario, "INSERT INTO people VALUES (2, 'a', 'SECRET')");
    relay.wait_until("a block or a record", || {
        relay.is_in("blocked") || in_order(&scenario, "people", 1).len() > 1
    });
    assert_no_secret(&scenario, &relay);
    relay.wait_for_log("the excluded column ssn has become part of the key");
}

#[test]
fn a_replay_leaves_out_what_has_since_been_renamed_and_excluded() {
    let scenario = capturing_all(&format!("{PLAIN} CREATE TABLE keys (LIKE people INCLUDING ALL)"));
    for table in ["people", "keys"] {
        let small = [("max.message.bytes", "4000")];
        scenario.kafka.create_topic_with(&topic_of(&scenario, table), 1, &small);
    }
    let relay = scenario.start();
    execute(
        &scenario,
        "INSERT INTO people VALUES (1, repeat('x', 5000), 'SECRET'); INSERT INTO keys TABLE people",
    );
    wait_for_letters(&scenario, 2);
    scenario.wait_until_caught_up();
    relay.stop();

    execute(
        &scenario,
        "ALTER TABLE people RENAME ssn TO tax_id; ALTER TABLE keys RENAME TO hidden",
    );
    scenario.set("tables.exclude_columns", "people.tax_id").set("tables.exclude", "hidden");
    let _relay = scenario.start();
    let replay = dlq(&scenario, &["replay", "--all", "--set", "note=short"]);
    assert_no_secret_in_kafka(&scenario);
    assert_eq!(change_events(&scenario, "people", 1)[0][3], json!({"id": 1, "note": "short"}));
    let reason = wait_for_letters(&scenario, 1)[0]["reason"].to_string();
    assert!(replay.status == 1 && reason.contains("public.keys is no longer"), "{reason}");
}

#[test]
fn an_excluded_table_or_column_stays_excluded_after_a_time_as_a_partition() {
    let scenario = capturing_all(&format!(
        "{PEOPLE} CREATE TABLE hidden (LIKE people INCLUDING ALL); CREATE TABLE partly (LIKE hidden INCLUDING ALL)"
    ));
    scenario.set("tables.exclude", "public.hidden");
    scenario.set("tables.exclude_columns", "public.partly.ssn").start().stop();
    for (id, table) in [(1, "hidden"), (2, "partly")] {
        for sql in [
            &format!("ALTER TABLE people ATTACH PARTITION {table} FOR VALUES FROM (100) TO (200)"),
            &format!("INSERT INTO people VALUES (100, '', 'SECRET'), ({id}, '', '')"),
            "INSERT INTO people VALUES (101, '', 'SECRET')",
            &format!("ALTER TABLE people DETACH PARTITION {table}"),
        ] {
            execute(&scenario, sql);
        }
        let relay = scenario.start();
        wait_for_new_table_snapshot(&scenario, &relay);
        assert_no_secret(&scenario, &relay);
        assert_reports_gap(&scenario, &relay, "public.people", &format!("{table} has exclusions"));
        scenario.run(&["audit", "--repair"]).success();
        execute(&scenario, &format!("INSERT INTO people VALUES ({id}0, '', '')"));
        wait_for_ids(&scenario, "people", if id == 1 { &[1, 10] } else { &[1, 2, 10, 20] });
        relay.stop();
    }
}

#[test]
fn a_snapshot_leaves_out_what_had_an_excluded_name_only_in_the_unread_wal() {
    let scenario = capturing_all("");
    adopt_publication_of_all_tables(&scenario);
    scenario.set("tables.exclude", "/public\\.tmp_.*/");
    scenario.set("tables.exclude_columns", "/.*\\.ssn/").start().stop();
    for sql in [
        "CREATE TABLE tmp_keys (id int PRIMARY KEY, key text); INSERT INTO tmp_keys VALUES (1, 'SECRET')",
        &format!("{PLAIN} INSERT INTO people VALUES (1, 'a', 'SECRET')"),
        "ALTER TABLE tmp_keys RENAME TO keys; ALTER TABLE people RENAME ssn TO tax_id",
    ] {
        execute(&scenario, sql);
    }
    let relay = scenario.start();
    wait_for_new_table_snapshot(&scenario, &relay);
    assert_no_secret(&scenario, &relay);
    relay.wait_for_log("published the 1 existing rows of public.people");
}
