//! The names that users' files and programs depend on, compared with the lists in `names/`.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};

use crate::commands::support::{commit_offset, insert_unseen, unreachable};
use crate::harness::*;
use crate::letters::letter_fixtures::wait_for_letters;
use crate::manual::help::Help;
use crate::tables::fixtures::{add_tables, in_order, topic_of};
use crate::watching::every_metric;

/// Members whose own members are the application's.
const USER_DATA: [&str; 6] = ["headers", "key", "value", "columns", "payload", "corrected_columns"];

fn listed(list: &str) -> BTreeSet<String> {
    let path = repository().join(format!("tests/e2e/compatibility/names/{list}.txt"));
    std::fs::read_to_string(path).unwrap().lines().map(String::from).collect()
}

#[track_caller]
fn assert_listed(list: &str, found: BTreeSet<String>) {
    let lines = |names: BTreeSet<String>| Vec::from_iter(names).join("\n");
    let (gone, new) = (lines(&listed(list) - &found), lines(&found - &listed(list)));
    assert!(gone.is_empty(), "users depend on these names, so they must stay:\n{gone}\n");
    assert!(new.is_empty(), "add these to names/{list}.txt:\n{new}\n");
}

#[test]
fn no_command_or_flag_disappears() {
    let program = Help::of_program();
    let mut found = BTreeSet::new();
    for command in program.with_subcommands() {
        let words = command.words.join(" ");
        let is_own = |flag: &&String| command.words.len() == 1 || !program.flags.contains(flag);
        found.extend(command.flags.iter().filter(is_own).map(|flag| format!("{words} {flag}")));
        found.insert(words);
    }
    assert_listed("commands", found);
}

#[test]
fn no_configuration_key_disappears() {
    assert_listed("keys", postrider::config::KEYS.iter().map(|key| key.to_string()).collect());
}

#[test]
fn no_metric_or_label_disappears() {
    let label_values = Regex::new(r#"="(\\.|[^"\\])*""#).unwrap();
    let text = every_metric();
    let samples = label_values.replace_all(&text, "");
    let samples = samples.lines().filter(|line| !line.starts_with('#'));
    assert_listed("metrics", samples.map(|line| line.split(' ').next().unwrap().into()).collect());
}

fn add_fields(found: &mut BTreeSet<String>, path: &str, value: &Value) {
    match value {
        Value::Array(items) => {
            items.iter().for_each(|item| add_fields(found, &format!("{path}[]"), item));
        }
        Value::Object(members) => {
            for (name, member) in members {
                let path = format!("{path}.{name}");
                if !USER_DATA.contains(&name.as_str()) {
                    add_fields(found, &path, member);
                }
                found.insert(path);
            }
        }
        _ => {}
    }
}

#[test]
fn no_json_field_disappears() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)");
    add_tables(&scenario, &["items"]);
    commit_offset(&scenario, &scenario.name, 0, 0);
    let relay = scenario.start();
    let ids = scenario.insert_all(&[order("a"), order("b").invalid()]);
    wait_for_letters(&scenario, 1);
    in_order(&scenario, "items", 1);
    // `audit` gets a missing event and a missing row to list.
    scenario.kafka.produce(&topic_of(&scenario, "items"), Some(br#"{"id":2}"#), Some(b"{}"));
    insert_unseen(&scenario, &[order("gap")]);
    relay.wait_for_log("may be missing");
    scenario.wait_until_caught_up();
    scenario.folder.write("payload.json", order("c").invalid().payload.unwrap());

    let mut found = BTreeSet::new();
    let mut ask = |command: &str, arguments: &[&str], variables: &[(&str, String)]| {
        let words = Vec::from_iter(command.split(' ').chain(arguments.iter().copied()));
        let mut program = scenario.command(&words);
        let output = Relay::run(program.arg("--json").envs(variables.iter().cloned()), "");
        add_fields(&mut found, &format!("{command} "), &output.json());
    };
    let topic = scenario.topic();
    for (command, arguments) in [
        ("doctor", &[] as &[&str]),
        ("status", &[]),
        ("trace", &[&ids[0]]),
        ("trace", &[&ids[1]]),
        ("trace", &["--table", "items", "--key", "1"]),
        ("tail", &[&topic, "--from-beginning", "--count", "1"]),
        ("dlq list", &[]),
        ("dlq show", &[&ids[1]]),
        ("dlq summary", &[]),
        ("dlq export", &[]),
        ("schema check", &[]),
        ("schema register", &[]),
        ("schema validate", &["payload.json"]),
        ("schema validate", &["--outbox"]),
        ("schema draft", &["--out", "drafts"]),
        ("audit", &["--repair"]),
        ("resend", &[&ids[0]]),
        ("resend", &["--table", "items"]),
        ("dlq replay", &[&ids[1]]),
        ("dlq discard", &[&ids[1]]),
        ("dlq erase", &["--key", "b", "--yes"]),
        ("dlq purge", &["--older-than", "1d"]),
    ] {
        ask(command, arguments, &[]);
    }

    // A snapshot that waits for its topic, a new key, a suspended table, and a server that cannot be
    // reached.
    relay.stop();
    scenario.db.execute("CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)");
    scenario.db.execute("ALTER TABLE items RENAME id TO item_id");
    scenario.set("tables.include", json!(["items", "late", "absent"]));
    scenario.set("kafka.topics.create", false).set("tables.on_trouble", "suspend");
    let relay = scenario.spawn();
    relay.wait_for_log("public.late does not exist");
    let closed = Port::reserve();
    ask("status", &[], &[unreachable("postgres", &scenario, &closed)]);
    assert_listed("json", found);
}
