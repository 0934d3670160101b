//! Helpers for the tests of dead letters.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;
pub use crate::schemas::schema_fixtures::{
    assert_mentions, open_letters, optional, order_schema, publish, record_of,
};

pub fn scenario_with_delivery(delivery: Delivery) -> Scenario {
    let scenario = Scenario::new();
    scenario.set("delivery", delivery.name());
    scenario
}

/// Waits until exactly `count` dead letters are open, and returns them, oldest first.
#[track_caller]
pub fn wait_for_letters(scenario: &Scenario, count: usize) -> Vec<Value> {
    wait_for_count(scenario, "closed_at IS NULL", count);
    open_letters(scenario)
}

#[track_caller]
pub fn wait_for_count(scenario: &Scenario, condition: &str, expected: usize) {
    let what = format!("{expected} letters where {condition}");
    wait_until(&what, || count(scenario, condition) == expected);
}

#[track_caller]
pub fn count(scenario: &Scenario, condition: &str) -> usize {
    let sql = format!("SELECT count(*) FROM postrider.dead_letters WHERE {condition}");
    scenario.db.number(&sql) as usize
}

/// Returns the text of `field` in each dead letter.
#[track_caller]
pub fn field_values<'a>(letters: &'a [Value], field: &str) -> Vec<&'a str> {
    letters.iter().map(|letter| letter[field].as_str().unwrap()).collect()
}

#[track_caller]
pub fn dlq(scenario: &Scenario, arguments: &[&str]) -> Output {
    scenario.run(&[&["dlq"], arguments].concat())
}

/// The dead letters that a `dlq` command prints with `--json`, whatever its exit status.
#[track_caller]
pub fn dlq_json(scenario: &Scenario, arguments: &[&str]) -> Vec<Value> {
    dlq(scenario, &[arguments, &["--json"]].concat()).json().as_array().unwrap().clone()
}

/// Replays the dead letter of a bad order with a payload that fits the schema.
#[track_caller]
pub fn replay_corrected(scenario: &Scenario, id: &str, more: &[&str]) -> Output {
    let mut command = scenario.command(&["dlq", "replay", id, "--payload", "-"]);
    Relay::run(command.args(more), &order("fixed").with_field("order_id", id).payload.unwrap())
}

/// The ids in the scenario's topic that have this key, in their order.
#[track_caller]
pub fn ids_of(scenario: &Scenario, key: &str) -> Vec<String> {
    let records = scenario.records();
    records.iter().filter(|it| it.key_text() == Some(key)).map(|it| it.id().to_owned()).collect()
}

/// Text that lz4 cannot shrink.
pub fn incompressible_text(bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(bytes as u64);
    std::iter::repeat_with(|| rng.alphanumeric()).take(bytes).collect()
}

/// An INSERT whose `created_at` is this interval from now.
pub fn insert_ahead_sql(event: &Event, ahead: &str) -> String {
    let insert = insert_sql(std::slice::from_ref(event)).replacen("(id,", "(created_at, id,", 1);
    insert.replacen("VALUES (", &format!("VALUES (now() + '{ahead}', "), 1)
}

/// Blocks the relay's next `statement` on the dead-letter table, which `cause` brings about, and
/// kills the relay there. The statement then commits if `commits`, and fails otherwise.
pub fn kill_at(
    scenario: &Scenario,
    relay: &Relay,
    statement: &str,
    commits: bool,
    cause: impl FnOnce(),
) {
    let outcome = if commits { "RETURN NULL" } else { "RAISE 'cut off'" };
    let mut gate = scenario.db.connect();
    gate.batch_execute(&format!(
        "SELECT pg_advisory_lock(7);
         CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN PERFORM pg_advisory_xact_lock(7); {outcome}; END $$;
         CREATE TRIGGER gate AFTER {statement} ON postrider.dead_letters EXECUTE FUNCTION gate()"
    ))
    .unwrap();
    cause();
    wait_until("the relay to reach its write", || {
        scenario.db.is_true(
            "SELECT count(*) = 1 FROM pg_stat_activity
             WHERE wait_event = 'advisory' AND datname = current_database()",
        )
    });
    relay.kill();
    gate.batch_execute("SELECT pg_advisory_unlock(7)").unwrap();
    scenario.db.execute("DROP FUNCTION gate CASCADE");
}

/// Runs the binary with `arguments` on a terminal, with `typed` as its input. The result's `stdout`
/// also holds stderr.
pub fn on_a_terminal(scenario: &Scenario, arguments: &str, typed: &str) -> Output {
    let mut script = Command::new("script");
    script.args(["-qec", &format!("\"$RELAY\" {arguments}"), "/dev/null"]);
    script.env("RELAY", relay_binary()).env("SHELL", "/bin/sh").current_dir(&*scenario.folder);
    Relay::run(&script, typed)
}
