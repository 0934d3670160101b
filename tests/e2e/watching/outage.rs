//! One broker outage, as the probes, the metrics, the status page and `status` report it.

use std::time::{Duration, Instant};

use super::browser::Browser;
use super::{await_metric, errors, published, status_of};
use crate::harness::{Scenario, order};

#[test]
fn with_the_broker_killed_probes_metrics_page_and_status_all_say_so_and_all_recover() {
    let scenario = Scenario::with_private_kafka();
    let relay = scenario.start();
    let count = published(&scenario.topic());
    scenario.insert(order("a"));
    await_metric(&relay, &count, |events| events == 1.0);
    assert_eq!(status_of(&relay, "/ready"), 200);

    let killed_at = Instant::now();
    scenario.kafka.kill(0);
    let id = scenario.insert(order("a"));
    relay.wait_for_state("waiting");
    assert!(relay.metric(&errors("kafka")) >= Some(1.0));
    await_metric(&relay, "postrider_buffer_bytes", |bytes| bytes > 0.0);
    let lag = await_metric(&relay, "postrider_slot_lag_bytes", |bytes| bytes > 0.0);
    scenario.db.execute("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 100000))");
    await_metric(&relay, "postrider_slot_lag_bytes", |bytes| bytes >= lag + 100_000.0);

    let mut browser = Browser::open(&relay.url("/"));
    browser.wait_for_text("#state", "Waiting");
    browser.wait_for_text("#what", "Kafka");
    browser.submit("#id", &id);
    let status = scenario.run(&["status", "--json"]).success().json();
    assert_eq!([&status["state"], &status["unseen"][0]["part"]], ["waiting", "kafka"], "{status}");
    browser.wait_for_text("#groups", "Not known");
    assert!(browser.wait_for_text("#traced", "pending").contains("Could not see Kafka"));

    relay.wait_until("readiness to fail", || status_of(&relay, "/ready") == 503);
    assert!(killed_at.elapsed() >= Duration::from_secs(30));
    assert_eq!(relay.get("/ready").unwrap().text(), "waiting\n");
    assert_eq!(status_of(&relay, "/live"), 200);
    for clock in ["postrider_oldest_unconfirmed_seconds", "postrider_stalled_seconds"] {
        assert!(relay.metric(clock) >= Some(25.0), "{clock}");
    }
    assert_eq!(relay.metric(&count), Some(1.0));
    browser.assert_fits("outage");
    let lines = relay.log().lines().skip_while(|line| !line.contains("waiting")).count();
    assert!((1..=4).contains(&lines), "{lines} lines about the outage");

    scenario.kafka.start(0);
    await_metric(&relay, &count, |events| events == 2.0);
    relay.wait_for_state("streaming");
    relay.wait_until("readiness", || status_of(&relay, "/ready") == 200);
    await_metric(&relay, "postrider_oldest_unconfirmed_seconds", |age| age == 0.0);
    assert!(relay.metric("postrider_latency_seconds_sum") >= Some(25.0));
    browser.wait_for_text("#state", "Streaming");
    relay.wait_until("status to recover", || {
        let status = scenario.run(&["status", "--json"]).success().json();
        status["state"] == "streaming" && status["unseen"][0].is_null()
    });
    browser.wait_for_text("#groups", "No group");
}
