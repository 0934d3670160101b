//! Commands whose user lacks one right in Kafka.

use serde_json::json;

use super::broker::BROKER;
use super::rights::{self, User};
use super::run;
use crate::commands::support::{insert_unseen, texts};
use crate::harness::{Scenario, order};

/// A user who owns the database, and has the ACLs of `features` less one operation.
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
fn without_a_topics_settings_no_event_is_called_missing_and_no_setting_passes() {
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
