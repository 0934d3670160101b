//! A user who lacks one right in Kafka.

use serde_json::json;

use super::broker::BROKER;
use super::rights::{self, User};
use super::{run, spawn};
use crate::commands::support::{assert_reports_gap, expire, insert_unseen, texts};
use crate::harness::{Scenario, order};

/// A PostgreSQL superuser who has the Kafka ACLs of `features`, except for `operation`.
fn user_without(scenario: &Scenario, features: &[&str], operation: &str) -> User {
    let user = User::with_rights_for(scenario, &[]);
    scenario.db.execute(&format!("ALTER ROLE {} SUPERUSER", user.name));
    for acl in rights::acls(scenario, features).iter().filter(|it| it.operation != operation) {
        scenario.kafka.allow(&user.name, acl);
    }
    user
}

#[test]
fn teardown_and_accept_gap_check_their_kafka_rights_before_they_change_anything() {
    let scenario = BROKER.scenario();
    scenario.run(&["setup"]).success();
    for operation in ["Delete", "Read"] {
        let user = user_without(&scenario, &["run", "teardown"], operation);
        let refused = run(&scenario, &user.login, &["teardown", "--yes"]);
        assert!(refused.status != 0 && scenario.slot_position().is_some(), "{refused:#?}");
    }

    scenario.db.execute(&format!("SELECT pg_drop_replication_slot('{}')", scenario.slot()));
    let user = user_without(&scenario, &["run"], "Write");
    let refused = run(&scenario, &user.login, &["accept-gap", "--dry-run"]);
    assert!(refused.status == 1 && refused.stderr.contains("right Write"), "{refused:#?}");
}

#[test]
fn without_describe_configs_no_event_is_called_missing_and_no_settings_check_passes() {
    let scenario = BROKER.scenario();
    let relay = scenario.start();
    relay.stop();
    let ids = insert_unseen(&scenario, &[order("maybe compacted")]);
    let _relay = scenario.start();
    let user = user_without(&scenario, &["run", "trace"], "DescribeConfigs");

    let audit = run(&scenario, &user.login, &["audit", "--repair", "--json"]);
    let report = audit.json();
    assert_eq!(json!([report["counts"]["unknown"], report["repair"]]), json!([1, null]));
    assert_eq!((audit.status, texts(&report["unseen"], "part")), (1, vec!["kafka"]));
    let trace = run(&scenario, &user.login, &["trace", &ids[0], "--json"]).json();
    assert_eq!(json!([trace["state"], trace["unseen"][0]["part"]]), json!(["unknown", "kafka"]));
    let passed = run(&scenario, &user.login, &["doctor", "--json"]).json()["passed"].to_string();
    assert!(!passed.contains("checkpoint-topic") && !passed.contains("unclean"), "{passed}");
}

#[test]
fn a_checkpoint_topic_whose_settings_are_unknown_is_warned_of_and_blocks_once_it_has_expired() {
    let scenario = BROKER.scenario();
    let topic = scenario.checkpoint_topic();
    scenario.kafka.create_topic(&topic, 1);
    scenario.set("outbox.existing_rows", "skip");
    let user = user_without(&scenario, &["run"], "DescribeConfigs");
    let relay = spawn(&scenario, &user.login);
    relay.wait_for_state("streaming");
    assert!(relay.log().contains("cannot read the settings of checkpoint topic"));
    relay.stop();

    scenario.insert(order("in the gap"));
    expire(&scenario, &topic, 0, scenario.kafka.read(&topic).last().unwrap().offset + 1);
    scenario.db.execute(&format!("SELECT pg_drop_replication_slot('{}')", scenario.slot()));
    let relay = spawn(&scenario, &user.login);
    relay.wait_for_log("has deleted the checkpoint");
    assert!(relay.is_in("blocked") && scenario.slot_position().is_none());
    relay.stop();

    // With the topic gone, the relay's own table still shows that it has run before.
    scenario.kafka.delete_topic(&topic);
    let relay = scenario.start();
    assert_reports_gap(&scenario, &relay, "public.outbox", "its checkpoint and its slot are gone");
    let counts = scenario.run(&["audit", "--json"]).json()["counts"].clone();
    assert_eq!(json!([counts["missing"], counts["skipped"]]), json!([1, 0]));
}
