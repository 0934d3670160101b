//! This build finishes the work that a release left: see "Compatibility" in docs/guides/development.md.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::stored_state::{self, COPY_RESENDS};
use crate::harness::*;
use crate::letters::letter_fixtures::{
    dlq, field_values, ids_of, open_letters, replay_corrected, wait_for_letters,
};
use crate::tables::fixtures::{add_tables, in_order, topic_of};

/// Unfinished work under one version of the checkpoint.
struct Case {
    /// Also the relay's name and the fixture's folder.
    name: &'static str,
    configure: fn(&Scenario),
    /// Runs a relay, and stops it with work left.
    leave: fn(&Scenario),
    /// Runs a relay on what `leave` left, with empty topics.
    finish: fn(&Scenario),
}

const OUTBOX: Case = Case {
    name: "outbox",
    configure: |scenario| {
        scenario.set("delivery", "exactly-once");
    },
    leave: leave_outbox,
    finish: finish_outbox,
};

fn leave_outbox(scenario: &Scenario) {
    let relay = scenario.start();
    let ids = scenario.insert_all(&[order("held").invalid(), order("held"), order("resent")]);
    wait_for_letters(scenario, 2);
    scenario.wait_until_caught_up();
    // The first resend adds its table to the publication.
    scenario.run(&["resend", &ids[2]]).success();
    scenario.wait_until_caught_up();
    relay.stop();
    scenario.db.execute(COPY_RESENDS);
    scenario.run(&["resend", &ids[2], "--wait", "0s"]).success();
}

fn finish_outbox(scenario: &Scenario) {
    let rows_of = |key| {
        let sql = format!("SELECT id FROM outbox WHERE aggregateid = '{key}' ORDER BY created_at");
        scenario.db.column(&sql)
    };
    scenario.insert(order("held"));
    let relay = scenario.start();
    let letters = wait_for_letters(scenario, 3);
    assert_eq!(field_values(&letters, "kind"), ["misfit", "held", "held"]);
    let resent = scenario.wait_for_records(1);
    assert_eq!(ids_of(scenario, "resent"), rows_of("resent"));
    assert_eq!(scenario.decode(&resent[0])["order_id"], resent[0].id());

    replay_corrected(scenario, &rows_of("held")[0], &[]).success();
    assert_eq!(scenario.wait_for_records(4).len(), 4);
    assert_eq!(ids_of(scenario, "held"), rows_of("held"));
    assert_no_gap(scenario, &relay);
}

const TABLES: Case = Case {
    name: "tables",
    configure: |scenario| {
        add_tables(scenario, &["notes", "items"]);
        let topic = scenario.topic_of("{aggregatetype}");
        let outboxes = json!([{"topic": topic}, {"message_prefix": "outbox", "topic": topic}]);
        scenario.set("outbox", outboxes);
    },
    leave: leave_tables,
    finish: finish_tables,
};

fn leave_tables(scenario: &Scenario) {
    scenario.db.execute(
        "CREATE TABLE notes (id int PRIMARY KEY, body text); CREATE TABLE items (LIKE notes INCLUDING ALL);
         INSERT INTO items SELECT n, CASE n WHEN 4 THEN repeat('x', 2000) END FROM generate_series(1, 6) n",
    );
    for table in ["notes", "items"] {
        let topic = topic_of(scenario, table);
        scenario.kafka.create_topic_with(&topic, 1, &[("max.message.bytes", "2000")]);
    }
    let relay = scenario.set("tables.include", json!(["notes"])).start();
    scenario.db.execute("INSERT INTO notes VALUES (1, repeat('x', 2000)), (2, 'resent')");
    scenario.db.execute("UPDATE notes SET body = 'held' WHERE id = 1");
    wait_for_letters(scenario, 2);
    scenario.run(&["resend", "--table", "notes"]);
    scenario.wait_until_caught_up();
    relay.stop();

    // The snapshot of `items` stops at its large row.
    scenario.set("tables.include", json!(["notes", "items"])).set("bad_events.policy", "stop");
    let relay = scenario.spawn();
    relay.wait_until("a checkpoint in the middle of the snapshot", || {
        stored_state::checkpoint(scenario).unwrap().1.contains(r#"[["id","3"]]"#)
    });
    relay.stop();
    scenario.db.execute(COPY_RESENDS);
    scenario.run(&["resend", "--table", "notes", "--wait", "0s"]).success();
}

fn finish_tables(scenario: &Scenario) {
    let changes = |table, count| {
        let records = scenario.kafka.wait_for_records(&topic_of(scenario, table), count);
        let values = records.iter().map(Record::value_json);
        Vec::from_iter(values.map(|it| json!([it["op"], it["after"]["id"], it["after"]["body"]])))
    };
    scenario.set("kafka.topics.partitions", 1);
    let relay = scenario.start();
    let large = "x".repeat(2000);
    assert_eq!(in_order(scenario, "items", 3).len(), 3);
    let rest = [json!(["r", 4, large]), json!(["r", 5, null]), json!(["r", 6, null])];
    assert_eq!(changes("items", 3), rest);
    assert_eq!(in_order(scenario, "notes", 1).len(), 1);
    assert_eq!(changes("notes", 1), [json!(["r", 2, "resent"])]);

    // Each of the two snapshots has left a held row behind the update.
    let letters = open_letters(scenario);
    assert_eq!(field_values(&letters, "kind"), ["record-refused", "held", "held", "held"]);
    dlq(scenario, &["replay", "--all"]).success();
    let [update, read] = ["u", "r"].map(|operation| json!([operation, 1, "held"]));
    assert_eq!(changes("notes", 5)[1..], [json!(["c", 1, large]), update, read.clone(), read]);
    assert_no_gap(scenario, &relay);
}

fn assert_no_gap(scenario: &Scenario, relay: &Relay) {
    wait_for_letters(scenario, 0);
    scenario.wait_until_caught_up();
    let status = scenario.run(&["status", "--json"]).success().json();
    assert!(status["gaps"].as_array().is_none_or(Vec::is_empty), "{status:#}");
    relay.stop();
}

impl Case {
    fn scenario(&self, postgres: Arc<Postgres>, kafka: Arc<Kafka>) -> Scenario {
        let scenario = Scenario::named(self.name, postgres, kafka);
        (self.configure)(&scenario);
        scenario
    }

    fn finish_from(&self, release: &Path, kafka: Arc<Kafka>) {
        let scenario = self.scenario(Postgres::private(), kafka);
        stored_state::load(&scenario, &release.join(self.name));
        (self.finish)(&scenario);
    }
}

fn finish_all(release: &Path) {
    let kafka = Kafka::private();
    for case in [OUTBOX, TABLES] {
        case.finish_from(release, kafka.clone());
    }
}

#[test]
fn work_that_each_release_left_is_finished() {
    let releases = repository().join("tests/e2e/compatibility/releases").read_dir().unwrap();
    let releases = Vec::from_iter(releases.map(|entry| entry.unwrap().path()));
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| finish_all(release));
}

#[test]
fn work_that_this_build_left_is_finished() {
    let temporary = Folder::new("release");
    let release = std::env::var_os("POSTRIDER_DEV_SAVE_STATE").map(PathBuf::from);
    let release = release.as_deref().unwrap_or(&temporary);
    for case in [OUTBOX, TABLES] {
        let scenario = case.scenario(Postgres::private(), Kafka::shared());
        (case.leave)(&scenario);
        stored_state::save(&scenario, &release.join(case.name));
    }
    finish_all(release);
}
