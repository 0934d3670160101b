//! Runs the commands of the guides as they are written.

use serde_json::Value;

use crate::applications::markdown::blocks;
use crate::configuring::init::first_record;
use crate::harness::*;
use crate::letters::letter_fixtures::{count, ids_of, wait_for_letters};
use crate::outboxes::frameworks::QUARKUS;
use crate::relaying::assert_has;
use crate::tables::fixtures::{add_tables, in_order, topic_of};

#[track_caller]
fn follow(scenario: &Scenario, script: &str) -> String {
    Process::run(&shell(&scenario.folder, script)).success().stdout
}

#[test]
fn both_ways_of_bulk_repair_publish_the_corrected_events_in_order() {
    let guide = include_str!("../../../docs/guides/bulk-repair.md");
    let [summary, with_file, update, from_outbox] = blocks(guide, ["sh", "sh", "sql", "sh"]);
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE json"); // As in migrations/outbox.sql.
    let _relay = scenario.start();
    let bad_deploy = || {
        let as_string = |amount: &str| order("k").with_field("amount_cents", amount);
        let ids = scenario.insert_all(&[as_string("1"), as_string("2"), order("k")]);
        wait_for_letters(&scenario, 3);
        ids
    };
    let mut ids = bad_deploy();
    assert_has(&follow(&scenario, summary), &["2  misfit: $.amount_cents"]);
    follow(&scenario, with_file);
    ids.extend(bad_deploy());
    scenario.db.execute(update);
    follow(&scenario, from_outbox);

    let records = scenario.wait_for_records(6);
    let amounts = records.iter().map(|it| scenario.decode(it)["amount_cents"].take());
    assert_eq!(Vec::<Value>::from_iter(amounts), [1, 2, 1990, 1, 2, 1990]);
    assert_eq!(ids_of(&scenario, "k"), ids);
}

#[test]
fn a_key_is_erased_and_its_letter_purged() {
    let [erase, purge] = blocks(include_str!("../../../docs/guides/erasing.md"), ["sh", "sh"]);
    let scenario = Scenario::new();
    let _relay = scenario.start();
    scenario.insert(order("customer-42").invalid());
    wait_for_letters(&scenario, 1);
    follow(&scenario, erase);
    assert_eq!(
        count(&scenario, "closed_as = 'discarded' AND dead_letters::text !~ 'customer-42'"),
        1
    );
    scenario.db.execute("UPDATE postrider.dead_letters SET closed_at = now() - interval '31 days'");
    follow(&scenario, purge);
    assert_eq!(count(&scenario, "true"), 0);
}

#[test]
fn a_relay_is_paused_and_resumed() {
    let [pause, resume] = blocks(include_str!("../../../docs/guides/pausing.md"), ["sh", "sh"]);
    let scenario = Scenario::new();
    let _relay = scenario.start();
    assert_has(&follow(&scenario, pause), &["broker upgrade", "max_slot_wal_keep_size"]);
    let id = scenario.insert(order("k"));
    follow(&scenario, resume);
    assert_eq!(scenario.wait_for_records(1)[0].id(), id);
}

#[test]
fn another_cluster_gets_the_later_events_the_open_letters_and_whole_tables() {
    let [keep, hand_over] = blocks(include_str!("../../../docs/guides/moving.md"), ["sh", "sh"]);
    let (scenario, other) = (Scenario::new(), Kafka::private());
    scenario.db.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)");
    add_tables(&scenario, &["items"]);
    let relay = scenario.start();
    let before = scenario.insert_all(&[order("a"), order("b").invalid(), order("b")]);
    wait_for_letters(&scenario, 2);
    in_order(&scenario, "items", 1);
    scenario.wait_until_caught_up();
    relay.stop();
    let meanwhile = scenario.insert(order("a"));

    follow(&scenario, keep);
    other.create_topic(&scenario.topic(), 1);
    other.create_topic(&topic_of(&scenario, "items"), 3);
    scenario.set("kafka.brokers", other.brokers());
    follow(&scenario, hand_over);
    let relay = scenario.start();
    other.wait_for_records(&scenario.topic(), 1);
    scenario.run(&["dlq", "discard", &before[1]]).success();
    let moved = other.wait_for_records(&scenario.topic(), 2);
    assert_eq!(Vec::from_iter(moved.iter().map(Record::id)), [&meanwhile, &before[2]]);
    assert_eq!(other.wait_for_records(&topic_of(&scenario, "items"), 1)[0].value_json()["op"], "r");

    relay.stop();
    assert_eq!(scenario.run(&["run", "--exit-on-blocked", "--config", "old.toml"]).status, 3);
    assert_eq!(Vec::from_iter(scenario.records().iter().map(Record::id)), [&before[0]]);
}

/// A scenario with one customer, whose configuration ends with `toml`.
fn with_customers(toml: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario.db.execute(
        "CREATE TABLE customers (id int PRIMARY KEY, email text, name text, password_hash text);
         INSERT INTO customers VALUES (1, 'clear email', 'clear name', 'clear password')",
    );
    scenario.set("kafka.topics.create", true);
    let config = std::fs::read_to_string(scenario.folder.join("postrider.toml")).unwrap();
    scenario.folder.write("postrider.toml", config + toml);
    scenario
}

#[test]
fn an_added_table_equals_its_topic() {
    let guide = include_str!("../../../docs/guides/adding-a-table.md");
    let [toml, prepare, audit] = blocks(guide, ["toml", "sh", "sh"]);
    let scenario = with_customers(toml);
    assert_has(&follow(&scenario, prepare), &["clear email"]);
    let _relay = scenario.start();
    in_order(&scenario, "customers", 1);
    assert_has(&follow(&scenario, audit), &["published"]);
}

#[test]
fn masked_columns_show_nothing_in_the_clear() {
    let guide = include_str!("../../../docs/guides/masking.md");
    let [make_key, toml, preview] = blocks(guide, ["sh", "toml", "sh"]);
    let records = follow(&with_customers(toml), &format!("{make_key}{preview}"));
    assert!(records.contains("email") && !records.contains("clear"), "{records}");
}

#[test]
fn a_frameworks_outbox_is_found_previewed_and_relayed() {
    let [prepare, start] = blocks(include_str!("../../../docs/guides/frameworks.md"), ["sh", "sh"]);
    let (scenario, folder) = (Scenario::new(), Folder::new("framework"));
    scenario.db.execute(&format!(
        r#"DROP TABLE outbox; {QUARKUS};
           INSERT INTO outboxevent VALUES (gen_random_uuid(), '{}', 'k', 'Created', now(), '{{"total":19}}')"#,
        scenario.name
    ));
    let database =
        format!("postgres://postgres@{}/{}", scenario.postgres.address(), scenario.db.name);
    let prepare = (prepare.replace("=...", &format!("='{}'", scenario.postgres.password())))
        .replace("postgres://relay@db/shop", &database)
        .replace("kafka:9092", &scenario.kafka.brokers());
    assert_has(&Process::run(&shell(&folder, &prepare)).success().stdout, &[r#""total":19"#]);
    let export = prepare.lines().next().unwrap();
    let start = format!("{export}\n{}", start.replace("postrider run", "exec postrider run"));
    let relay = Relay::spawn(&mut shell(&folder, &start));
    let record = first_record(&scenario, &relay, &format!("outbox.event.{}", scenario.name));
    assert_eq!((record.key_text(), record.value_text()), (Some("k"), Some(r#"{"total":19}"#)));
}

#[test]
fn a_rolling_restart_under_load_repeats_nothing_and_status_shows_each_release() {
    let [check, status] = blocks(include_str!("../../../docs/guides/upgrading.md"), ["sh", "sh"]);
    let (scenario, release) = (Scenario::new(), env!("CARGO_PKG_VERSION"));
    let standing_by = || {
        let relay = scenario.spawn();
        relay.wait_for_state("standby");
        relay
    };
    let (leader, standby) = (scenario.start(), standing_by());
    let writers = scenario.write(Load::seeded(61));
    assert_has(&follow(&scenario, check), &[release]);
    standby.stop();
    let successor = standing_by();
    writers.wait_for_more(50);
    leader.stop();
    successor.wait_for_state("streaming");
    let _standby = standing_by();
    wait_until("both processes", || {
        let report = follow(&scenario, status);
        report.contains("streaming") && report.matches(release).count() == 2
    });
    let ledger = writers.finish();
    scenario.verify(&ledger);
    ledger.check(&scenario.records(), Delivery::ExactlyOnce).assert_clean();
}

#[test]
fn an_event_is_traced_audited_and_resent() {
    let guide = include_str!("../../../docs/guides/finding-events.md");
    let [find, resend, for_table] = blocks(guide, ["sh"; 3]);
    let scenario = with_customers("[tables]\ninclude = ['public.customers']");
    let _relay = scenario.start();
    let id = scenario.insert(order("k"));
    scenario.wait_until_caught_up();
    let of_event = |script: &str| script.replace("9b2f6c1e-5a0d-4f43-8c57-0d3e7a41b9aa", &id);
    assert_has(&follow(&scenario, &of_event(find)), &["streaming", "published"]);
    follow(&scenario, &of_event(resend));
    assert_eq!(Vec::from_iter(scenario.wait_for_records(2).iter().map(Record::id)), [&id, &id]);
    assert_has(&follow(&scenario, for_table), &["published"]);
    in_order(&scenario, "customers", 2);
}
