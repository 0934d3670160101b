//! Compares `/metrics` and the probes with the state of the servers.

use std::net::TcpStream;
use std::time::Instant;

use super::{await_metric, errors, published, status_of};
use crate::harness::{HttpProxy, Proxy, Scenario, holds_for, order};

const OLDEST: &str = "postrider_oldest_unconfirmed_seconds";
const MEGABYTE: f64 = 1_048_576.0;

#[test]
fn counts_match_what_consumers_get_in_either_delivery_mode() {
    let scenario = Scenario::new();
    let (orders, refunds) = (scenario.topic(), scenario.topic_of("refund"));
    scenario.kafka.create_topic(&refunds, 1);
    for (round, delivery) in ["at-least-once", "exactly-once"].into_iter().enumerate() {
        let relay = scenario.set("delivery", delivery).start();
        let start = Instant::now();
        scenario.insert(order(delivery).invalid());
        scenario.insert(order(delivery));
        let mut events: Vec<_> = (0..30).map(|key| order(&format!("c{key}"))).collect();
        events.insert(7, order("r").with_aggregate_type("refund"));
        scenario.insert_all(&events);
        await_metric(&relay, &published(&orders), |count| count == 30.0);
        await_metric(&relay, &published(&refunds), |count| count == 1.0);

        let records = scenario.wait_for_records(30 * (round + 1));
        let parts = records.iter().flat_map(|record| [&record.key, &record.value]).flatten();
        let bytes = parts.map(Vec::len).sum::<usize>() / (round + 1);
        for (sample, expected) in [
            (&*format!("published_bytes_total{{topic=\"{orders}\"}}"), bytes as f64),
            ("latency_seconds_count", 31.0),
            ("latency_seconds_bucket{le=\"300\"}", 31.0),
            ("dead_letters_total{kind=\"misfit\"}", 1.0),
            ("dead_letters_total{kind=\"held\"}", 1.0),
            ("dead_letters_open", 2.0 * (round + 1) as f64),
            ("oldest_unconfirmed_seconds", 0.0),
            ("stalled_seconds", 0.0),
            ("leader", 1.0),
        ] {
            assert_eq!(relay.metric(&format!("postrider_{sample}")), Some(expected), "{sample}");
        }
        let mean = relay.metric("postrider_latency_seconds_sum").unwrap() / 31.0;
        assert!(mean > 0.0 && mean < start.elapsed().as_secs_f64(), "{mean}");
        relay.stop();
    }
}

#[test]
fn the_oldest_events_age_keeps_counting_across_reconnects_and_restarts() {
    let scenario = Scenario::new();
    let registry = HttpProxy::to(&scenario.registry.url());
    let link = Proxy::to(&scenario.postgres.address());
    scenario.set("registry.url", registry.url());
    scenario.set("postgres.url", scenario.db.at(&[link.address()]).url());
    registry.answer_with(503);
    let relay = scenario.start();
    scenario.insert(order("a"));
    let committed = Instant::now();
    await_metric(&relay, &errors("registry"), |count| count == 1.0);
    await_metric(&relay, OLDEST, |age| age > 1.5);

    let keeps_counting = |relay: &crate::harness::Relay| {
        let least = committed.elapsed().as_secs_f64() - 0.3;
        let age = relay.metric(OLDEST);
        assert!(age.is_none_or(|age| age >= least), "{age:?} is less than {least}");
    };
    let mut stalled = relay.metric("postrider_stalled_seconds");
    link.cut();
    await_metric(&relay, &errors("postgres"), |count| count >= 1.0);
    await_metric(&relay, "postrider_leader", |leads| leads == 0.0);
    relay.wait_until("an old reading of the slot to go", || {
        keeps_counting(&relay);
        relay.metric("postrider_retained_wal_bytes").is_none()
    });
    link.heal();
    relay.wait_until("a new session to meet the registry", || {
        keeps_counting(&relay);
        let before = std::mem::replace(&mut stalled, relay.metric("postrider_stalled_seconds"));
        assert!(stalled.is_none() || stalled >= before, "{before:?}, then {stalled:?}");
        relay.metric(&errors("registry")) == Some(2.0)
    });
    assert_eq!(relay.metric("postrider_leaderships_total"), Some(2.0));

    relay.kill();
    let relay = scenario.spawn();
    await_metric(&relay, &errors("registry"), |count| count == 1.0);
    keeps_counting(&relay);

    let waited = committed.elapsed().as_secs_f64();
    registry.heal();
    await_metric(&relay, OLDEST, |age| age == 0.0);
    await_metric(&relay, "postrider_stalled_seconds", |age| age == 0.0);
    assert!(relay.metric("postrider_latency_seconds_sum").unwrap() > waited - 0.1);
}

#[test]
fn wal_metrics_stay_current_on_a_blocked_relay_and_on_its_standby() {
    let scenario = Scenario::with_private_postgres();
    scenario.set("bad_events.policy", "stop");
    let leader = scenario.start();
    let standby = scenario.spawn();
    standby.wait_for_state("standby");
    await_metric(&leader, "postrider_safe_wal_bytes", |bytes| bytes == f64::INFINITY);

    scenario.postgres.reload(&[("max_slot_wal_keep_size", "256MB")]);
    scenario.insert(order("a").invalid());
    leader.wait_for_state("blocked");
    let room = await_metric(&leader, "postrider_safe_wal_bytes", f64::is_finite);
    scenario.db.execute("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 8 << 20))");
    for relay in [&leader, &standby] {
        await_metric(relay, "postrider_slot_lag_bytes", |bytes| bytes >= 8.0 * MEGABYTE);
        await_metric(relay, "postrider_retained_wal_bytes", |bytes| bytes >= 8.0 * MEGABYTE);
        await_metric(relay, "postrider_safe_wal_bytes", |bytes| bytes <= room - 8.0 * MEGABYTE);
        assert_eq!(status_of(relay, "/live"), 200);
    }
    assert_eq!((status_of(&leader, "/ready"), status_of(&standby, "/ready")), (503, 200));
    assert_eq!(leader.metric(&errors("blocked")), Some(1.0));
    assert_eq!(standby.metric("postrider_leader"), Some(0.0));
    assert!(leader.metric(OLDEST) > Some(0.0));

    // The metrics also stay current without a leader. With the slot moved, no process can lead.
    standby.kill();
    leader.kill();
    crate::harness::wait_until("the slot to be free", || !scenario.slot_is_active());
    let slot = scenario.slot();
    scenario
        .db
        .execute(&format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"));
    let relay = scenario.spawn();
    relay.wait_for_state("blocked");
    await_metric(&relay, "postrider_slot_lag_bytes", |bytes| bytes < MEGABYTE);
    scenario.db.execute("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 2 << 20))");
    await_metric(&relay, "postrider_slot_lag_bytes", |bytes| bytes >= 2.0 * MEGABYTE);

    scenario.postgres.reload(&[("max_slot_wal_keep_size", "0")]);
    relay.wait_until("the slot to be lost", || {
        scenario.db.execute("SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()");
        scenario.db.execute("CHECKPOINT");
        scenario.db.slot_value(&slot, "wal_status").as_deref() == Some("lost")
    });
    await_metric(&relay, "postrider_retained_wal_bytes", |bytes| bytes == 0.0);
    assert_eq!(relay.metric("postrider_safe_wal_bytes"), Some(0.0));
}

#[test]
fn idle_connections_neither_pile_up_nor_lock_a_probe_out() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let address = relay.url("").replace("http://", "");
    let idle: Vec<_> = (0..100).map(|_| TcpStream::connect(&address).unwrap()).collect();
    assert_eq!(status_of(&relay, "/live"), 200);
    let is_open = |socket: &TcpStream| {
        socket.set_nonblocking(true).unwrap();
        socket.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    relay.wait_until("the oldest to be closed", || !idle[..36].iter().any(is_open));
    holds_for(std::time::Duration::from_millis(100), "the newest stay", || is_open(&idle[99]));
}
