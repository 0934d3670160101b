//! A registry outage pauses the stream, and never makes an event a dead letter.

use serde_json::json;

use super::schema_fixtures::*;
use crate::harness::*;

fn behind_a_proxy() -> (Scenario, HttpProxy) {
    let scenario = Scenario::new();
    let proxy = proxied(&scenario);
    (scenario, proxy)
}

#[test]
fn every_failing_status_pauses_until_the_registry_answers() {
    let (scenario, proxy) = behind_a_proxy();
    proxy.answer_with(500);
    let relay = scenario.spawn();
    wait_until("the slot", || scenario.slot_position().is_some());
    let id = scenario.insert(order("k"));
    for status in [500, 503, 429, 408, 401, 403, 404] {
        proxy.answer_with(status);
        relay.wait_for_log(&format!("answers {status}"));
    }
    assert_eq!(scenario.records(), []);

    proxy.heal();
    record_of(&scenario, &id);
    assert_never_a_letter(&scenario);
}

#[test]
fn registry_that_is_down_or_silent_pauses_and_order_is_kept() {
    let scenario = Scenario::new();
    let url = scenario.registry.url();
    let address = url.split('/').nth(2).unwrap();
    let proxy = Proxy::to(address);
    let relay = scenario.set("registry.url", url.replace(address, &proxy.address())).start();
    proxy.cut();
    let ids = scenario.insert_all(&[order("k"), Event { payload: None, ..order("k") }]);
    relay.wait_for_log("cannot reach the schema registry");
    proxy.heal();
    proxy.stall();
    relay.wait_for_log("no answer in 10 s");
    assert_eq!(scenario.records(), []);

    proxy.heal();
    assert_eq!(scenario.wait_for_records(2).iter().map(Record::id).collect::<Vec<_>>(), ids);
    assert_never_a_letter(&scenario);
}

#[test]
fn wrong_path_prefix_is_not_taken_for_a_missing_schema() {
    let scenario = Scenario::new();
    scenario.set("registry.url", format!("{}/wrong", scenario.registry.url()));
    let relay = scenario.set("registry.register", false).start();
    scenario.insert(order("k"));
    assert_mentions(&relay.wait_for_log("not a registry's answer"), &["registry.url"]);
    assert_never_a_letter(&scenario);
}

#[test]
fn schema_in_use_needs_no_registry() {
    let (scenario, proxy) = behind_a_proxy();
    let _relay = scenario.start();
    publish(&scenario, order("k"));
    proxy.answer_with(503);
    // Ignore the requests that poll the subject's rules in the background.
    let asked = || proxy.requests().iter().filter(|it| !it.ends_with("/versions/latest")).count();
    let before = asked();
    publish(&scenario, order("k"));
    assert_eq!(asked(), before);
}

#[test]
fn file_that_changes_during_an_outage_does_not_make_its_events_bad() {
    let (scenario, proxy) = behind_a_proxy();
    let relay = scenario.start();
    publish(&scenario, order("k"));
    proxy.answer_with(503);
    scenario.write_schema("OrderCreated", order_schema(&[optional("note")]));
    relay.wait_for_log("schema file loaded");
    let id = scenario.insert(order("k").with_field("note", "hello"));
    relay.wait_for_log("answers 503");

    proxy.heal();
    assert_eq!(scenario.decode(&record_of(&scenario, &id))["note"], "hello");
    assert_never_a_letter(&scenario);
}

#[test]
fn version_hidden_by_an_outage_does_not_make_its_events_bad() {
    let (scenario, proxy) = behind_a_proxy();
    scenario.registry.register(&order_subject(&scenario), ORDER_CREATED);
    let relay = scenario.unset("encoding.schemas").start();
    publish(&scenario, order("k"));
    proxy.answer_with(503);
    let asked = proxy.requests().len();
    wait_until("a failed look at the registry", || proxy.requests().len() > asked + 1);
    scenario.registry.register(&order_subject(&scenario), &order_schema(&[optional("note")]));
    let id = scenario.insert(order("k").with_field("note", "hello"));
    relay.wait_for_log("answers 503");

    proxy.heal();
    assert_eq!(scenario.decode(&record_of(&scenario, &id))["note"], "hello");
    assert_never_a_letter(&scenario);
}

#[test]
fn refused_login_pauses_until_the_secret_file_is_rotated_and_is_never_logged() {
    for (key, authorization) in
        [("password", "Basic cmVsYXk6bmV3LXNlY3JldA=="), ("token", "Bearer new-secret")]
    {
        let (scenario, proxy) = behind_a_proxy();
        proxy.require_authorization(authorization);
        scenario.folder.write("secret", "old-secret\n");
        if key == "password" {
            scenario.set("registry.username", "relay");
        }
        let relay = scenario.set(&format!("registry.{key}_file"), "secret").start();
        let id = scenario.insert(order("k"));
        relay.wait_for_log("answers 401");

        scenario.folder.write("secret", "new-secret\n");
        record_of(&scenario, &id);
        assert!(!relay.log().contains("-secret"));
    }
}

#[test]
fn schema_that_could_not_be_compared_does_not_pass_the_checks() {
    let (scenario, proxy) = behind_a_proxy();
    scenario.registry.register(&order_subject(&scenario), ORDER_CREATED);
    scenario.registry.set_compatibility(&order_subject(&scenario), "BACKWARD");
    scenario.write_schema("OrderCreated", order_schema(&[optional("note")]));
    let mut passed = Vec::new();
    let refusals =
        [("/versions/1", 404, 40402), ("/compatibility/", 404, 40401), ("/config", 403, 0)];
    for (path, refusal, code) in refusals {
        proxy.edit_answers(move |asked, status, answer| {
            if asked.contains(path) {
                (*status, *answer) = (refusal, json!({"error_code": code, "message": "no"}));
            }
        });
        for command in [&["schema", "check"][..], &["doctor"]] {
            if scenario.run(command).status != 1 {
                passed.push((path, command));
            }
        }
    }
    assert_eq!(passed, []);
    proxy.heal();
    scenario.run(&["doctor"]).success();
}
