//! The main path on the oldest and the newest PostgreSQL and Kafka, whatever the other tests use.

use std::sync::Arc;

use crate::commands::support::{Diagnosis, json};
use crate::harness::*;
use crate::letters::letter_fixtures::{replay_corrected, wait_for_letters};
use crate::tables::fixtures::{Fold, add_tables, in_order};

fn assert_main_path(version: Version, major: i64, kafka: Arc<Kafka>) {
    let postgres = Postgres::private_with(version, &[]);
    assert_eq!(postgres.admin().number("SHOW server_version_num") / 10_000, major);
    for delivery in ["at-least-once", "exactly-once"] {
        let scenario = Scenario::on(postgres.clone(), kafka.clone());
        scenario.db.execute(
            "CREATE TABLE items (id int PRIMARY KEY, version int); INSERT INTO items VALUES (1, 1), (2, 1)",
        );
        add_tables(&scenario, &["items"]);
        let relay = survives_a_kill(scenario.set("delivery", delivery));
        dead_letters_and_replays_a_bad_event(&scenario);
        captures_a_table(&scenario);
        relay.stop();
        Diagnosis::of(&scenario).has_no_error();
    }
}

fn survives_a_kill(scenario: &Scenario) -> Relay {
    let relay = scenario.start();
    let writers = scenario.write(Load { rate: 300, ..Load::seeded(3) });
    writers.wait_for_more(100);
    relay.kill();
    writers.wait_for_more(100);
    let relay = scenario.start();
    writers.wait_for_more(100);
    scenario.verify(&writers.finish());
    relay
}

fn dead_letters_and_replays_a_bad_event(scenario: &Scenario) {
    let ids = scenario.insert_all(&[order("bad").invalid(), order("bad")]);
    wait_for_letters(scenario, 2);
    replay_corrected(scenario, &ids[0], &[]).success();
    let records = scenario.records();
    let replayed = records.iter().filter(|record| record.key_text() == Some("bad"));
    assert_eq!(replayed.map(Record::id).collect::<Vec<_>>(), ids);
    assert_eq!(json(scenario, &["trace", &ids[1]], 0)["state"], "published");
}

fn captures_a_table(scenario: &Scenario) {
    in_order(scenario, "items", 2);
    scenario.db.execute(
        "INSERT INTO items VALUES (3, 1); UPDATE items SET version = 2; DELETE FROM items WHERE id = 2",
    );
    scenario.wait_until_caught_up();
    Fold::of(scenario, "items").assert_equals(&scenario.db, "items");
}

#[test]
fn the_main_path_works_on_postgresql_14_and_kafka_3() {
    let kafka = Kafka::builder().version(KafkaVersion::V3).start();
    assert_main_path(Version::V14, 14, kafka);
}

#[test]
fn the_main_path_works_on_postgresql_18_and_kafka_4() {
    let kafka = Kafka::builder().version(KafkaVersion::V4_4).start();
    assert_main_path(Version::V18, 18, kafka);
}

#[test]
fn a_type_named_like_a_function_does_not_stop_a_connection_to_postgresql_18() {
    let scenario = Scenario::on(Postgres::private_with(Version::V18, &[]), Kafka::shared());
    scenario.db.execute("CREATE DOMAIN count AS int");
    let _relay = scenario.start();
    scenario.insert(order("key"));
    scenario.wait_for_records(1);
}
