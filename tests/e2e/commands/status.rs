use serde_json::{Value, json};

use super::support::{commit_offset, json, json_without, texts};
use crate::harness::{Kafka, Load, Postgres, Proxy, Relay, Scenario, Version, order, wait_for};

#[track_caller]
fn status_in(scenario: &Scenario, state: &str) -> Value {
    wait_for(&format!("status to say {state}"), || {
        Some(json(scenario, &["status"], 0)).filter(|it| it["state"] == state)
    })
}

#[test]
fn status_follows_a_relay_from_before_its_first_start_to_after_its_death() {
    let postgres = Postgres::private_with(Version::chosen(), &[("max_slot_wal_keep_size", "1GB")]);
    let scenario = Scenario::on(postgres, Kafka::shared());
    let before = json(&scenario, &["status"], 0);
    assert_eq!(
        (&before["state"], &before["slot_status"]),
        (&json!("stopped"), &json!("absent")),
        "{before:#}"
    );
    assert_eq!((&before["unseen"], &before["dead_letters"]), (&json!([]), &json!(0)));

    let leader = scenario.start();
    let standby = scenario.spawn();
    standby.wait_for_state("standby");
    scenario.insert_all(&[order("a"), order("a"), order("a"), order("b").invalid(), order("b")]);
    let partition = scenario.wait_for_records(3)[0].partition;
    let group = format!("{}-billing\u{1b}[2J", scenario.name);
    commit_offset(&scenario, &group, partition, 1);
    scenario.wait_until_caught_up();
    let running = json(&scenario, &["status"], 0);
    assert_eq!(
        (&running["state"], &running["leader"]["pid"]),
        (&json!("streaming"), &json!(leader.pid())),
        "{running:#}"
    );
    assert_eq!(running["leader"]["address"], "127.0.0.1");
    assert!(texts(&running["processes"], "state").contains(&"standby"));
    assert_eq!((&running["dead_letters"], &running["held"]), (&json!(2), &json!(1)));
    assert!(
        running["retained_wal_bytes"].as_u64() > Some(0)
            && running["safe_wal_bytes"].as_u64() > Some(900 << 20)
    );
    assert_eq!(texts(&running["consumer_groups"], "group"), [&group]);
    assert_eq!(running["consumer_groups"][0]["lag"], 2);
    let text = scenario.run(&["status"]).success().stdout;
    assert!(
        text.contains("is streaming") && text.contains("\\u{1b}[2J (empty) is 2 behind"),
        "{text}"
    );

    let writers = scenario.write(Load::seeded(1));
    let watch = Relay::spawn(&mut scenario.command(&["status", "--watch", "--json"]));
    watch.wait_until("a later report with every rate", || {
        watch.log().lines().skip(1).filter_map(|line| serde_json::from_str::<Value>(line).ok()).any(
            |report| {
                report["rates"].as_object().unwrap().values().all(|rate| rate.as_f64() > Some(0.0))
            },
        )
    });
    writers.finish();

    standby.kill();
    leader.kill();
    scenario.insert(order("c"));
    let dead = status_in(&scenario, "stopped");
    assert!(
        dead["slot_lag_bytes"].as_u64() > Some(0) && dead["lag_seconds"].as_f64() > Some(0.0),
        "{dead:#}"
    );
    assert_eq!((&dead["leader"], &dead["drain_seconds"]), (&Value::Null, &Value::Null));
}

#[test]
fn status_gives_the_reason_of_a_blocked_relay_with_or_without_the_slot() {
    let scenario = Scenario::new();
    scenario.set("bad_events.policy", "stop");
    let relay = scenario.start();
    let id = scenario.insert(order("a").invalid());
    let holding = status_in(&scenario, "blocked");
    assert!(holding["reason"].as_str().unwrap().contains(&id), "{holding:#}");
    assert_eq!(holding["leader"]["pid"], relay.pid());

    scenario.db.execute(&format!("ALTER PUBLICATION {} DROP TABLE outbox", scenario.publication()));
    wait_for("status to give the new fix", || {
        let report = json(&scenario, &["status"], 0);
        let has_fix = report["fix"].as_str().is_some_and(|fix| fix.contains("ADD TABLE"));
        (has_fix && report["state"] == "blocked" && report["leader"].is_null()).then_some(())
    });
}

#[test]
fn status_reports_with_either_side_down_and_says_which() {
    let scenario = Scenario::new();
    let link = Proxy::to(scenario.registry.url().split('/').nth(2).unwrap());
    let path = scenario.registry.url().splitn(4, '/').nth(3).unwrap_or_default().to_owned();
    scenario.set("registry.url", format!("http://{}/{path}", link.address()));
    let _relay = scenario.start();

    let without_kafka = json_without("kafka", &scenario, &["status"], 0);
    assert_eq!(texts(&without_kafka["unseen"], "part"), ["kafka"]);
    assert_eq!(without_kafka["state"], "waiting");
    assert!(without_kafka["retained_wal_bytes"].is_u64() && without_kafka["checkpoint"].is_null());

    let without_postgres = json_without("postgres", &scenario, &["status"], 0);
    assert_eq!(texts(&without_postgres["unseen"], "part"), ["postgres"]);
    assert!(
        without_postgres["slot_lag_bytes"].is_null()
            && without_postgres["checkpoint"]["written_at"].is_string()
    );

    link.cut();
    scenario.insert(order("a"));
    let waiting = status_in(&scenario, "waiting");
    assert!(waiting["reason"].as_str().unwrap().contains("registry"), "{waiting:#}");
    link.heal();
    status_in(&scenario, "streaming");
}
