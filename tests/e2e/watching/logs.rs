//! The log, as text and as JSON.

use serde_json::Value;

use super::await_metric;
use crate::harness::{HttpProxy, Relay, Scenario, order};

#[test]
fn json_log_has_one_line_for_each_change_of_state_however_often_the_relay_retries() {
    let scenario = Scenario::new();
    let registry = HttpProxy::to(&scenario.registry.url());
    scenario.set("registry.url", registry.url());
    scenario.db.execute("ALTER TABLE outbox ALTER id TYPE text");
    registry.answer_with(503);
    let relay = Relay::spawn(&mut scenario.command(&["run", "--log-format", "json"]));
    relay.wait_for_state("streaming");
    scenario.insert(order("a").with_field("customer_id", "a private matter"));
    relay.wait_until("several tries", || registry.requests().len() >= 5);
    registry.heal();
    let mut hostile = order("b").invalid();
    hostile.id = "x\"}\n{\"level\":\u{1b}[2J".into();
    scenario.insert(hostile);
    await_metric(&relay, "postrider_dead_letters_open", |open| open == 1.0);
    relay.stop();

    let log = relay.log();
    let lines: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for line in &lines {
        line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(!line["message"].as_str().unwrap().contains(char::is_control), "{line}");
    }
    let states: Vec<_> = lines
        .iter()
        .filter_map(|line| line["state"].as_str().zip(line["level"].as_str()))
        .collect();
    assert_eq!(states, [("streaming", "info"), ("waiting", "warn"), ("streaming", "info")]);
    assert!(log.contains("is a dead letter") && !log.contains("private matter"), "{log}");

    let failed = scenario.set("delivery", "twice").run(&["run", "--log-format", "json"]);
    let last: Value = serde_json::from_str(&failed.stderr).unwrap();
    assert_eq!((failed.status, &last["level"]), (2, &"error".into()));
    assert!(last["message"].as_str().unwrap().contains("exactly-once"), "{last}");
}

#[test]
fn no_one_kind_of_line_floods_the_log() {
    let scenario = Scenario::new();
    scenario.db.execute(&format!("CREATE PUBLICATION {} FOR ALL TABLES", scenario.publication()));
    let relay = scenario.set("bad_events.policy", "stop").start();
    let fill = |table| format!("CREATE TABLE t{table} (n int); INSERT INTO t{table} VALUES (1);");
    scenario.db.execute(&(0..100).map(fill).collect::<String>());
    scenario.insert(order("a"));
    scenario.wait_for_records(1);
    let lines = relay.log().matches("ignoring changes of").count();
    assert!((40..45).contains(&lines), "{lines}");
}
