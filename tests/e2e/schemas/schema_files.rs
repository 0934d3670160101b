//! The schema folder, at the start and while the relay runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use serde_json::json;

use super::schema_fixtures::*;
use crate::harness::*;

/// Longer than the relay takes to poll its schema files and the registry again.
const TWO_POLLS: Duration = Duration::from_secs(4);

#[test]
fn broken_file_or_missing_folder_at_the_start_is_a_configuration_error() {
    let scenario = Scenario::new();
    for (text, cause) in [
        ("{\n\"type\": }".to_owned(), "line 2"),
        (record("Bad", &[field("a-b", "int")]), "\"a-b\""),
        (json!({"type": "bytes", "name": "Bad"}).to_string(), "record for an event"),
        (record("Bad", &[field("a", "Missing")]), "Missing"),
        (order_schema(&[optional("note")]), "OrderCreated too"),
    ] {
        scenario.write_schema("Bad", text);
        let output = scenario.run(&["run"]);
        assert_eq!(output.status, 2, "{output:?}");
        assert_mentions(&output.stderr, &["Bad.avsc", cause, "fix"]);
    }
    let output = scenario.set("encoding.schemas", "nowhere").run(&["run"]);
    assert_eq!(output.status, 2);
    assert_mentions(&output.stderr, &["nowhere", "encoding.schemas"]);
}

#[test]
fn comments_in_a_schema_file_are_passed_over() {
    let scenario = Scenario::new();
    let commented =
        ORDER_CREATED.replacen('{', "{ \"doc\": \"see https://a/*b\", // one order\n", 1);
    scenario.write_schema("OrderCreated", format!("/* A licence. */\n{commented}"));
    let _relay = scenario.start();
    scenario.insert(order("key"));
    assert_eq!(scenario.decode(&scenario.wait_for_records(1)[0])["currency"], "BRL");
}

#[test]
fn bom_and_crlf_register_the_same_text_and_a_restart_registers_nothing() {
    let scenario = Scenario::new();
    scenario.write_schema(
        "OrderCreated",
        format!("\u{FEFF}{}\r\n", ORDER_CREATED.replace('\n', "\r\n")),
    );
    let relay = scenario.start();
    let first = publish(&scenario, order("k"));
    assert_eq!(scenario.registry.schema(first.schema_id()), ORDER_CREATED);
    relay.stop();

    scenario.write_schema("OrderCreated", order_schema(&[]));
    let _relay = scenario.start();
    assert_eq!(publish(&scenario, order("k")).schema_id(), first.schema_id());
    assert_eq!(scenario.registry.versions(&order_subject(&scenario)), [1]);
}

#[test]
fn types_shared_between_files_register_as_one_schema_that_can_evolve() {
    let scenario = Scenario::new();
    let diamond = Diamond::new(&scenario);
    diamond.write_files(&scenario);
    let _relay = scenario.start();
    assert_eq!(scenario.decode(&publish(&scenario, Diamond::event("k"))), Diamond::payload());

    let subject = diamond.subject(&scenario);
    scenario.registry.set_compatibility(&subject, "BACKWARD");
    let money = record(&diamond.names[0], &[field("cents", "long"), optional("currency")]);
    scenario.write_schema("common/Money", money);
    wait_until("the invoice's next version", || scenario.registry.versions(&subject) == [1, 2]);
    let invoice = scenario.decode(&publish(&scenario, Diamond::event("k")));
    assert_eq!(invoice["lines"][0]["price"], json!({"cents": 100, "currency": null}));
}

#[test]
fn letter_of_an_unknown_type_is_replayed_when_its_file_appears() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let (id, reason) = insert_bad_event(&scenario, refund("k"));
    assert_mentions(&reason, &["Refund", "encoding.types"]);

    scenario.write_schema("billing/Refund", refund_schema());
    assert_eq!(scenario.decode(&record_of(&scenario, &id)), json!({"cents": 250}));
    wait_until("the letter to close", || open_letters(&scenario).is_empty());
}

#[test]
fn letter_that_did_not_fit_is_replayed_when_a_config_map_is_swapped() {
    let scenario = Scenario::new();
    let at = |name: &str| scenario.folder.join("mounted").join(name);
    scenario.folder.write("mounted/..first/order.avsc", ORDER_CREATED);
    symlink("..first", at("..data")).unwrap();
    symlink("..data/order.avsc", at("order.avsc")).unwrap();
    let _relay = scenario.set("encoding.schemas", "mounted").start();
    let (id, reason) = insert_bad_event(&scenario, order("k").with_field("note", "hunter2"));
    assert!(reason.contains("$.note") && !reason.contains("hunter2"), "{reason}");

    scenario.folder.write("mounted/..second/order.avsc", order_schema(&[optional("note")]));
    symlink("..second", at("..data_tmp")).unwrap();
    fs::rename(at("..data_tmp"), at("..data")).unwrap();
    assert_eq!(scenario.decode(&record_of(&scenario, &id))["note"], "hunter2");
}

#[test]
fn broken_change_is_reported_once_and_the_last_good_schema_stays() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let good = publish(&scenario, order("k")).schema_id();
    scenario.write_schema("OrderCreated", "{\"type\": ");
    assert_mentions(&relay.wait_for_log("last good"), &["OrderCreated.avsc", "not JSON"]);

    scenario.write_schema("Refund", refund_schema());
    relay.wait_for_log("Refund.avsc");
    publish(&scenario, refund("k"));
    assert_eq!(publish(&scenario, order("k")).schema_id(), good);
    assert_eq!(relay.log().matches("last good").count(), 1);
    assert_never_a_letter(&scenario);
}

#[test]
fn incompatible_change_is_reported_once_and_is_used_when_the_registry_accepts_it() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let good = publish(&scenario, order("k")).schema_id();
    scenario.registry.set_compatibility(&order_subject(&scenario), "BACKWARD");
    scenario.write_schema("OrderCreated", order_schema(&[field("shop", "string")]));
    assert_mentions(&relay.wait_for_log("last good"), &[&order_subject(&scenario)]);
    assert_eq!(publish(&scenario, order("k")).schema_id(), good);
    holds_for(TWO_POLLS, "one report", || relay.log().matches("last good").count() == 1);

    let (id, _) = insert_bad_event(&scenario, order("k").with_field("shop", "north"));
    scenario.registry.set_compatibility(&order_subject(&scenario), "NONE");
    assert_eq!(scenario.decode(&record_of(&scenario, &id))["shop"], "north");
}

#[test]
fn last_good_schema_serves_even_if_no_event_had_used_it() {
    let scenario = Scenario::new();
    let good = scenario.registry.register(&order_subject(&scenario), ORDER_CREATED);
    scenario.registry.set_compatibility(&order_subject(&scenario), "BACKWARD");
    let relay = scenario.start();
    scenario.write_schema("OrderCreated", order_schema(&[field("shop", "string")]));
    relay.wait_for_log("schema file loaded");
    assert_eq!(publish(&scenario, order("k")).schema_id(), good);
}

#[test]
fn refused_schema_with_no_good_one_makes_letters_until_the_file_is_fixed() {
    let scenario = Scenario::new();
    scenario.registry.register(&order_subject(&scenario), ORDER_CREATED);
    scenario.registry.set_compatibility(&order_subject(&scenario), "BACKWARD");
    scenario.write_schema("OrderCreated", order_schema(&[field("note", "string")]));
    let _relay = scenario.start();
    let (id, reason) = insert_bad_event(&scenario, order("k").with_field("note", "hello"));
    assert_mentions(&reason, &[&order_subject(&scenario), "refused", "schema check"]);

    scenario.write_schema("OrderCreated", order_schema(&[optional("note")]));
    assert_eq!(scenario.decode(&record_of(&scenario, &id))["note"], "hello");
}
