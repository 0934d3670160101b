//! The status page while something is wrong.

use std::process::Command;

use serde_json::json;

use super::browser::Browser;
use crate::commands::support::{Diagnosis, json};
use crate::harness::*;
use crate::relaying::assert_has;
use crate::tables::fixtures::add_tables;

#[test]
fn a_start_without_servers_names_each_and_claims_no_age() {
    let (scenario, closed) = (Scenario::new(), Port::reserve());
    scenario.start().stop();
    scenario.insert(order("waiting"));
    let link = Proxy::to(&scenario.postgres.address());
    scenario.set("postgres.url", scenario.db.at(&[link.address()]).url());
    let relay = scenario.set("kafka.brokers", closed.address()).spawn();
    relay.wait_for_state("waiting");
    let mut browser = Browser::open(&relay.url("/"));
    let banner = browser.wait_for_text("#banner", "of WAL for the slot");
    assert_has(&banner, &["Kafka", "Events stay in the WAL", "Fix: "]);
    assert_has(&browser.text("#oldest"), &["Not known", "have waited unread"]);
    browser.wait_for_text("#open", "0 the relay pauses");
    let fix = json(&scenario, &["status"], 0)["fix"].as_str().unwrap().to_owned();
    assert_has(&banner, &[&fix]);

    link.redirect(&closed.address());
    link.cut();
    link.heal();
    browser.wait_for_text("#what", "PostgreSQL");
    browser.wait_for_text("#notices", "Cannot reach Kafka");
    browser.assert_fits("outage");
}

#[test]
fn a_standby_names_its_leader_and_warns_of_a_foreign_reader() {
    let scenario = Scenario::new();
    let (leader, standby) = (scenario.start(), scenario.spawn());
    standby.wait_for_state("standby");
    let mut browser = Browser::open(&standby.url("/"));
    browser.wait_for_text("#what", &format!("pid {},", leader.pid()));
    assert_has(&browser.text("#about"), &[&format!("pid {}", standby.pid())]);
    assert_has(&browser.text("#oldest"), &["Not known", "only the leader"]);
    assert_eq!(browser.tone(), "calm");

    standby.freeze();
    leader.stop();
    let mut foreign = Command::new(scenario.postgres.version().program("pg_recvlogical"));
    foreign.args(["--start", "--file=/dev/null", "-o", "proto_version=1", "-o"]);
    foreign.arg(format!("publication_names={}", scenario.publication()));
    foreign.args(["--slot", &scenario.slot(), "--dbname", &scenario.db.url()]);
    wait_until("the slot to be free", || !scenario.slot_is_active());
    let _foreign = Process::spawn(&foreign, &scenario.folder.join("foreign.log"));
    wait_until("the foreign reader", || scenario.slot_is_active());
    standby.thaw();
    let warning = "\"pg_recvlogical\", which is no Postrider";
    assert_has(&browser.wait_for_text("#banner", warning), &["never publishes", "Fix: "]);
    assert_eq!(browser.tone(), "warn");
    browser.assert_fits("foreign");
    assert_has(&standby.wait_for_log(warning), &["WARN"]);
    Diagnosis::of(&scenario).finds("warning", "slot", warning);
    wait_until("status to warn", || {
        json(&scenario, &["status"], 0)["reason"].to_string().contains("no Postrider")
    });
}

#[test]
fn dead_letters_are_grouped_and_paged_and_the_banner_tells_of_them() {
    let scenario = Scenario::new();
    let relay = scenario.set("bad_events.max_open", 2000).start();
    let holder = scenario.insert(order("held").invalid());
    scenario.insert_all(&Vec::from_iter((0..25).map(|_| order("held"))));
    let lacking = |key: usize| order(&key.to_string()).with_payload(json!({"order_id": "o"}));
    scenario.insert_all(&Vec::from_iter((0..30).map(lacking)));
    let mut browser = Browser::open(&relay.url("/"));
    let letters = browser.wait_for_text("#letters", "56 open, with 25 held on 1 key.");
    assert_has(&letters, &["30 letters on", "1 letter on", "25 held behind them"]);
    assert_has(&browser.text("#letters article"), &["$.customer_id"]);
    assert_has(&browser.wait_for_text("#notices", "56 dead letters are open"), &["dlq summary"]);

    browser.focus("#letters article:nth-of-type(2) button");
    browser.press("Enter", 13);
    browser.wait_for_text("#letters table", &format!("held by {holder}"));
    browser.focus(".pager button:last-child");
    browser.press("Enter", 13);
    browser.wait_for_text(".pager", "21 to 26 of 26");
    wait_until("the last page", || {
        browser.evaluate("document.querySelectorAll('#letters tbody tr').length") == 6
    });
    assert_eq!(browser.evaluate("document.activeElement.textContent"), "Newer");
    browser.assert_fits("letters");

    wait_until("the banner to turn red", || {
        scenario.insert(lacking(0));
        browser.tone() == "bad"
    });
    assert_has(&browser.text("#banner"), &["Every new event becomes a dead letter"]);
    scenario.insert_all(&Vec::from_iter((0..2000).map(lacking)));
    browser.wait_for_text("#banner", "All events wait");
    assert!(!browser.text("#oldest").contains("no event waits"));
}

#[test]
fn snapshots_show_their_total_their_pace_their_end_and_what_they_wait_for() {
    const ROWS: usize = 20_000;
    let (scenario, link) = (Scenario::new(), Proxy::to(&Postgres::shared().address()));
    scenario.db.execute(&format!(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, payload)
         SELECT gen_random_uuid(), 'order', n, to_jsonb(repeat('x', 1000)) FROM generate_series(1, {ROWS}) n;
         ANALYZE outbox; CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)"
    ));
    scenario.set("encoding", json!({"format": "json"})).set("outbox.existing_rows", "publish");
    scenario.set("postgres.url", scenario.db.at(&[link.address()]).url());
    let mut writer = scenario.db.connect();
    writer.batch_execute("BEGIN; INSERT INTO items VALUES (2)").unwrap();
    let relay = scenario.spawn();
    relay.wait_for_state("starting");
    let mut browser = Browser::open(&relay.url("/"));
    browser.wait_for_text("#banner", "waits for every open write transaction");

    link.delay(std::time::Duration::from_millis(50));
    writer.batch_execute("COMMIT").unwrap();
    let progress = browser.wait_for_text("#snapshots", " left");
    assert_has(&progress, &["public.outbox", "of about 20,000", " a second"]);
    assert_has(&browser.text("#banner"), &["New events wait in the WAL"]);
    assert_has(&browser.text("#oldest"), &["Not known", "until the snapshot ends"]);
    browser.assert_fits("snapshot");
    link.heal();
    assert_has(&browser.wait_for_text("#snapshots", "ended at"), &["20,000"]);
    relay.stop();

    scenario.db.execute("CREATE TABLE other (id int PRIMARY KEY)");
    add_tables(&scenario, &["other"]);
    scenario.start().stop();
    writer.batch_execute("BEGIN; INSERT INTO items VALUES (3)").unwrap();
    add_tables(&scenario, &["other", "items"]);
    let relay = scenario.spawn();
    relay.wait_for_state("snapshotting");
    let mut browser = Browser::open(&relay.url("/"));
    browser.wait_for_text(
        "#banner",
        "The snapshot of public.items waits for a transaction that wrote to it",
    );
    assert_eq!(browser.tone(), "warn");
}
