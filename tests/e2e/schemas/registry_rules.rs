//! The relay cannot run a subject's rules, such as one that encrypts a field. The test registry has
//! no rules, so a proxy adds them to its answers.

use serde_json::{Value, json};

use super::schema_fixtures::*;
use crate::harness::*;
use crate::tables::fixtures::{capturing, topic_of};

fn rule(name: &str, kind: &str, mode: &str) -> Value {
    json!({"name": name, "kind": "TRANSFORM", "type": kind, "mode": mode, "tags": ["PII"]})
}

fn encryption() -> Value {
    json!({"domainRules": [rule("hide", "ENCRYPT", "WRITEREAD")]})
}

/// Adds `rule_set` to each schema in the proxy's answers whose text satisfies `has_it`.
fn add_rules(proxy: &HttpProxy, rule_set: Value, has_it: fn(&str) -> bool) {
    proxy.edit_answers(move |_, _, answer| {
        if answer["schema"].as_str().is_some_and(has_it) {
            answer["ruleSet"] = rule_set.clone();
        }
    });
}

#[track_caller]
fn assert_blocks(scenario: &Scenario, relay: &Relay, topic: &str, published: usize) {
    let count = || scenario.kafka.read(topic).len();
    wait_until("a block or a record", || relay.is_in("blocked") || count() > published);
    assert_eq!(count(), published);
    assert_mentions(&relay.wait_for_log("ENCRYPT"), &["hide", "registry.ignore_rules"]);
    assert_never_a_letter(scenario);
}

#[track_caller]
fn assert_checks_fail(scenario: &Scenario, subject: &str) {
    let errors = schema_findings(scenario, "error");
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert_mentions(&errors, &[subject, "ENCRYPT", "registry.ignore_rules"]);
    let checked = scenario.run(&["schema", "check"]);
    assert_eq!(checked.status, 1, "{checked:#?}");
    assert_mentions(&checked.stdout, &["blocked", subject, "ENCRYPT", "registry.ignore_rules"]);
}

#[test]
fn write_rule_blocks_with_or_without_a_schema_file_until_it_is_ignored_by_name() {
    let scenario = Scenario::new();
    let (proxy, subject) = (proxied(&scenario), order_subject(&scenario));
    scenario.registry.register(&subject, ORDER_CREATED);
    let mut disabled = rule("old", "CEL", "WRITE");
    disabled["disabled"] = json!(true);
    let rule_set = json!({
        "domainRules": [rule("hide", "ENCRYPT", "WRITEREAD"), rule("look", "CEL", "READ"), disabled],
        "migrationRules": [rule("rename", "JSONATA", "UPGRADE")],
    });
    add_rules(&proxy, rule_set, |_| true);
    scenario.start().stop();
    let id = scenario.insert(order("k"));
    for _source in ["file", "registry"] {
        assert_blocks(&scenario, &scenario.spawn(), &scenario.topic(), 0);
        assert_checks_fail(&scenario, &subject);
        scenario.unset("encoding.schemas").set("registry.ignore_rules", ["another"]);
    }

    let relay = scenario.set("registry.ignore_rules", ["hide"]).start();
    record_of(&scenario, &id);
    assert_mentions(&relay.wait_for_log("is not run"), &[&subject, "hide"]);
    assert_eq!(schema_findings(&scenario, "error"), "");
    assert_mentions(&schema_findings(&scenario, "warning"), &[&subject, "is not run"]);
}

#[test]
fn rule_of_the_version_in_use_blocks_though_the_latest_has_none() {
    let scenario = Scenario::new();
    let (proxy, subject) = (proxied(&scenario), order_subject(&scenario));
    scenario.registry.register(&subject, ORDER_CREATED);
    scenario.registry.register(&subject, &order_schema(&[optional("note")]));
    add_rules(&proxy, encryption(), |schema| !schema.contains("note"));
    let relay = scenario.start();
    scenario.insert(order("k"));
    assert_blocks(&scenario, &relay, &scenario.topic(), 0);
    assert_checks_fail(&scenario, &subject);
}

#[test]
fn rule_that_the_registry_gives_to_new_schemas_blocks() {
    let scenario = Scenario::new();
    let proxy = proxied(&scenario);
    proxy.edit_answers(|asked, status, answer| {
        if asked.contains("/config") {
            let config = json!({"compatibilityLevel": "NONE", "defaultRuleSet": encryption()});
            (*status, *answer) = (200, config);
        } else if answer["schema"].is_string() {
            answer["ruleSet"] = encryption();
        }
    });
    scenario.set("outbox.topic", scenario.topic());
    assert_checks_fail(&scenario, &order_subject(&scenario));
    let relay = scenario.start();
    scenario.insert(order("k"));
    assert_blocks(&scenario, &relay, &scenario.topic(), 0);
}

#[test]
fn rule_that_a_table_gets_while_the_relay_runs_blocks_until_it_is_removed() {
    let table = "CREATE TABLE people (id int PRIMARY KEY, name text)";
    let scenario = capturing(Scenario::new(), &["people"], table);
    let (proxy, topic) = (proxied(&scenario), topic_of(&scenario, "people"));
    let relay = scenario.unset("tables.format").set("registry.subject", "topic").start();
    scenario.db.execute("INSERT INTO people VALUES (1, 'a')");
    scenario.wait_until_caught_up();

    let rule_set = json!({"encodingRules": [rule("hide", "ENCRYPT_PAYLOAD", "WRITEREAD")]});
    add_rules(&proxy, rule_set, |schema| schema.contains("Envelope"));
    assert_checks_fail(&scenario, &format!("{topic}-value"));
    relay.wait_for_log("ENCRYPT_PAYLOAD");
    scenario.db.execute("INSERT INTO people VALUES (2, 'b')");
    assert_blocks(&scenario, &relay, &topic, 1);

    proxy.heal();
    scenario.kafka.wait_for_records(&topic, 2);
}
