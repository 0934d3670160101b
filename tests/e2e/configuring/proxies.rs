//! Proxies that drop or change a connection's startup parameters.

use std::time::Duration;

use serde_json::json;

use crate::harness::{
    Scenario, StartupParameters, StartupProxy, order, wait_until, wait_until_within,
};

fn put_proxy_before_postgres(
    scenario: &Scenario,
    edit: fn(&mut StartupParameters),
) -> StartupProxy {
    let proxy = StartupProxy::to(&scenario.postgres.address(), edit);
    scenario.set("postgres.url", scenario.db.at(&[proxy.address()]).url());
    proxy
}

fn keep_only_common(parameters: &mut StartupParameters) {
    let common = ["user", "database", "replication", "application_name", "options"];
    parameters.retain(|(name, _)| common.contains(&name.as_str()));
}

fn is_replication(parameters: &StartupParameters) -> bool {
    parameters.iter().any(|(name, _)| name == "replication")
}

#[test]
fn values_survive_a_proxy_that_passes_only_common_parameters() {
    let scenario = Scenario::new();
    let _proxy = put_proxy_before_postgres(&scenario, keep_only_common);
    scenario.db.execute(
        "ALTER TABLE outbox ADD at timestamptz DEFAULT '2026-01-02 03:04:05+00',
         ADD ratio float8 DEFAULT 0.30000000000000004, ADD span interval DEFAULT '90 minutes'",
    );
    for setting in ["DateStyle = German", "TimeZone = 'Asia/Tokyo'", "extra_float_digits = 0"] {
        scenario.db.execute(&format!("ALTER DATABASE {} SET {setting}", scenario.db.name));
    }
    scenario.set("outbox.existing_rows", "publish");
    scenario.set("outbox.headers", json!(["at", "ratio", "span"]));
    scenario.insert(order("key"));
    let _relay = scenario.start();
    scenario.insert(order("key"));

    // The first is read from the table, the second from the WAL.
    for record in scenario.wait_for_records(2) {
        let texts = ["at", "ratio", "span"].map(|name| record.header(name).unwrap());
        assert_eq!(texts, ["2026-01-02 03:04:05+00", "0.30000000000000004", "PT1H30M"]);
    }
}

#[test]
fn a_frozen_leader_behind_a_proxy_that_drops_parameters_loses_the_slot_in_time() {
    let scenario = Scenario::new();
    let _proxy = put_proxy_before_postgres(&scenario, keep_only_common);
    let relay = scenario.set("postgres.timeout", "3s").start();
    wait_until("the slot to be in use", || scenario.slot_is_active());
    relay.freeze();
    // The server's own wal_sender_timeout is 60 s.
    wait_until_within(Duration::from_secs(30), "a free slot", || !scenario.slot_is_active());
}

#[test]
fn a_connection_that_lacks_a_setting_is_refused() {
    let scenario = Scenario::new();
    let refuses = |edit: fn(&mut StartupParameters), cause: &str| {
        let _proxy = put_proxy_before_postgres(&scenario, edit);
        let doctor = scenario.run(&["doctor"]);
        assert!(doctor.status == 1 && doctor.stdout.contains(cause), "{cause}: {doctor:#?}");
        let relay = scenario.spawn();
        relay.wait_for_log(cause);
        relay.wait_for_log("point postgres.url at PostgreSQL itself");
        relay.wait_for_state("waiting");
        assert_eq!(scenario.slot_position(), None);
    };
    // A separate startup parameter overrides the same setting in `options`.
    refuses(
        |parameters| {
            if !is_replication(parameters) {
                parameters.push(("TimeZone".into(), "Asia/Tokyo".into()));
            }
        },
        "the relay's value for TimeZone,",
    );
    refuses(
        |parameters| {
            if is_replication(parameters) {
                parameters.push(("wal_sender_timeout".into(), "0".into()));
            }
        },
        "the relay's value for wal_sender_timeout,",
    );
    refuses(
        |parameters| {
            if is_replication(parameters) {
                keep_only_common(parameters);
                parameters.retain(|(name, _)| name != "options");
            }
        },
        "drops the settings that a session starts with",
    );
    refuses(
        |parameters| parameters.retain(|(name, _)| name != "replication"),
        "drops the startup parameter `replication`",
    );
}
