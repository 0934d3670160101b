//! `postrider init`: a relay must run with the files that it writes.

use std::fs;

use serde_json::json;

use crate::harness::{Folder, Output, Port, Record, Relay, Scenario, literal, order};

/// Runs `init` for the scenario's servers, into its folder `new`.
pub fn init(scenario: &Scenario, more: &[&str]) -> Output {
    let (url, brokers, registry) =
        (scenario.db.url(), scenario.kafka.brokers(), scenario.registry.url());
    let servers =
        ["init", "new", "--database", &url, "--brokers", &brokers, "--registry", &registry];
    scenario.run(&[&servers, more].concat())
}

pub fn without_outbox() -> Scenario {
    let scenario = Scenario::new();
    scenario.db.execute("DROP TABLE outbox");
    scenario
}

pub fn start(scenario: &Scenario) -> Relay {
    let mut command = scenario.command(&["run", "--config", "new/postrider.toml"]);
    let relay =
        Relay::spawn(command.env("POSTRIDER_POSTGRES__PASSWORD", scenario.postgres.password()));
    relay.wait_for_state("streaming");
    relay
}

/// Waits for the relay to create `topic`, and returns the topic's first record.
pub fn first_record(scenario: &Scenario, relay: &Relay, topic: &str) -> Record {
    relay.wait_until("the topic", || scenario.kafka.topics().iter().any(|name| name == topic));
    scenario.kafka.wait_for_records(topic, 1).remove(0)
}

pub fn read(folder: &Folder, path: &str) -> String {
    fs::read_to_string(folder.join(path)).unwrap()
}

#[test]
fn an_empty_database_gets_a_migration_and_a_relay_that_runs() {
    let scenario = without_outbox();
    let output = init(&scenario, &["--table", "Shop.Events"]).success();
    assert!(output.stdout.contains("POSTRIDER_POSTGRES__PASSWORD"), "{}", output.stdout);
    let everything = read(&scenario.folder, "new/postrider.toml") + &output.stdout + &output.stderr;
    assert!(!everything.contains(scenario.postgres.password()));

    scenario.db.execute(&read(&scenario.folder, "new/migrations/outbox.sql"));
    let relay = start(&scenario);
    scenario.db.execute(&format!(
        r#"INSERT INTO "Shop"."Events" (aggregatetype, aggregateid, type, payload)
           VALUES ('{}', 'key', 'OrderCreated', {})"#,
        scenario.name,
        literal(&order("key").payload.unwrap())
    ));
    let record = first_record(&scenario, &relay, &format!("outbox.event.{}", scenario.name));
    assert_eq!(scenario.decode(&record)["currency"], "BRL");
}

#[test]
fn a_table_with_other_names_is_found_and_its_columns_are_mapped() {
    let scenario = without_outbox();
    scenario.db.execute(
        r#"CREATE SCHEMA app;
           CREATE TABLE app."OutboxMessages" (seq bigserial PRIMARY KEY, "AggregateType" text,
               agregate_id text, "Event Type" text, doc jsonb, "CorrelationId" text, headers int)"#,
    );
    init(&scenario, &[]).success();
    assert!(!scenario.folder.join("new/migrations").exists());
    let relay = start(&scenario);
    scenario.db.execute(&format!(
        r#"INSERT INTO app."OutboxMessages" VALUES (7, '{}', 'key', 'OrderCreated', {}, 'c-1', 5)"#,
        scenario.name,
        literal(&order("key").payload.unwrap())
    ));
    let record = first_record(&scenario, &relay, &format!("outbox.event.{}", scenario.name));
    assert_eq!((record.id(), record.key_text()), ("7", Some("key")));
    assert_eq!(record.header("type"), Some("OrderCreated"));
    assert_eq!(record.header("correlation_id"), Some("c-1"));
    assert_eq!(scenario.decode(&record)["amount_cents"], 1990);
}

#[test]
fn a_bare_table_is_relayed_as_json() {
    let scenario = without_outbox();
    scenario.db.execute("CREATE TABLE outbox (topic text, key text, payload jsonb)");
    init(&scenario, &[]).success();
    let _relay = start(&scenario);
    scenario.db.execute(&format!("INSERT INTO outbox VALUES ('{}', 'k', '[1]')", scenario.topic()));
    let record = scenario.wait_for_records(1).remove(0);
    assert_eq!((record.key_text(), record.value_json()), (Some("k"), json!([1])));
}

#[test]
fn rows_that_have_no_schema_yet_are_published_wrapped() {
    let scenario = Scenario::new();
    let event = order("key").with_aggregate_type(&scenario.name).with_type("Unheard");
    let id = scenario.insert(event.with_payload(r#"{"old": true}"#));
    assert!(init(&scenario, &[]).success().stdout.contains("existing_rows"));
    let relay = start(&scenario);
    let record = first_record(&scenario, &relay, &format!("outbox.event.{}", scenario.name));
    assert_eq!(record.id(), id);
    assert!(scenario.decode(&record).to_string().contains("old"));
}

#[test]
fn an_ambiguous_or_unsuitable_table_is_refused() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE outbox_locks (id int)");
    for (arguments, message) in [
        (&[][..], "public.outbox, public.outbox_locks"),
        (&["--table", "outbox_locks"], "looks like a payload"),
    ] {
        let output = init(&scenario, arguments);
        assert!(output.status == 2 && output.stderr.contains(message), "{}", output.stderr);
    }
    assert!(!scenario.folder.join("new").exists());
}

#[test]
fn nothing_is_written_on_a_dry_run_or_overwritten_without_force() {
    let folder = Folder::new("init");
    let run = |arguments: &[&str]| Relay::run(&Relay::command(&folder, arguments), "");
    let dry_run = run(&["init", "--dry-run"]).success();
    assert_eq!(fs::read_dir(&*folder).unwrap().count(), 0);

    folder.write("migrations/outbox.sql", "mine");
    let refusal = run(&["init"]);
    assert!(refusal.status == 2 && refusal.stderr.contains("--force"), "{}", refusal.stderr);
    assert_eq!(read(&folder, "migrations/outbox.sql"), "mine");
    assert!(!folder.join("postrider.toml").exists());

    run(&["init", "--force"]).success();
    for file in ["postrider.toml", "schemas/OrderCreated.avsc", "migrations/outbox.sql"] {
        assert!(dry_run.stdout.contains(&read(&folder, file)), "{file}");
    }
    run(&["init"]).success();
}

#[test]
fn arguments_cannot_inject_settings_and_passwords_are_not_written() {
    let (folder, nobody) = (Folder::new("init"), Port::reserve());
    let run = |arguments: &[&str]| Relay::run(&Relay::command(&folder, arguments), "");
    let injected = run(&["init", "--name", "a\"\ndelivery = \"exactly-once"]);
    assert!(injected.status == 2 && injected.stderr.contains("name"), "{}", injected.stderr);
    let unreachable =
        run(&["init", "--database", &format!("postgres://u:hunter2@{}/d", nobody.address())]);
    assert!(unreachable.status == 1 && !unreachable.stderr.contains("hunter2"));
    assert_eq!(fs::read_dir(&*folder).unwrap().count(), 0);

    let registry = format!("http://u:hunter2@{}", nobody.address());
    let output = run(&["init", "--registry", &registry]).success();
    assert!(output.stdout.contains("POSTRIDER_REGISTRY__PASSWORD"));
    assert!(!(read(&folder, "postrider.toml") + &output.stdout).contains("hunter2"));
}
