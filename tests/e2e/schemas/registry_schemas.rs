//! Schemas that somebody else registers: lookups, versions and references.

use serde_json::json;

use super::schema_fixtures::*;
use crate::harness::*;

fn without_files() -> Scenario {
    let scenario = Scenario::new();
    scenario.unset("encoding.schemas");
    scenario
}

fn with_version_column(scenario: &Scenario) {
    scenario.set("outbox.columns.schema_version", "correlation_id");
}

fn at_version(version: &str) -> Event {
    Event { correlation_id: Some(version.into()), ..order(version) }
}

/// Registers two versions of `OrderCreated`, the second with a `note`, and returns their ids.
fn two_versions(scenario: &Scenario) -> [u32; 2] {
    [order_schema(&[]), order_schema(&[optional("note")])]
        .map(|text| scenario.registry.register(&order_subject(scenario), &text))
}

#[test]
fn lookup_only_registers_nothing_and_many_events_wait_for_the_schema_with_few_requests() {
    let scenario = Scenario::new();
    let proxy = HttpProxy::to(&scenario.registry.url());
    scenario.set("registry.register", false).set("registry.url", proxy.url());
    let _relay = scenario.start();
    let flood: Vec<_> = (0..300).map(|key| order(&key.to_string())).collect();
    scenario.insert_all(&flood);
    let (_, reason) = insert_bad_event(&scenario, order("last"));
    assert_mentions(&reason, &["registry.register is false", "schema register"]);
    assert!(proxy.requests().len() < 100, "{:?}", proxy.requests());
    assert_eq!(scenario.registry.versions(&order_subject(&scenario)), [] as [u32; 0]);

    scenario.run(&["schema", "register", "--topic", &scenario.topic()]).success();
    assert_eq!(scenario.wait_for_records(301).len(), 301);
}

#[test]
fn lookup_finds_local_files_that_were_registered_with_references() {
    let scenario = Scenario::new();
    let diamond = Diamond::new(&scenario);
    diamond.write_files(&scenario);
    let id = diamond.register(&scenario);
    let _relay = scenario.set("registry.register", false).start();
    assert_eq!(publish(&scenario, Diamond::event("k")).schema_id(), id);
}

#[test]
fn diamond_of_references_is_encoded_and_decoded() {
    let scenario = without_files();
    let id = Diamond::new(&scenario).register(&scenario);
    let _relay = scenario.start();
    let record = publish(&scenario, Diamond::event("k"));
    assert_eq!(record.schema_id(), id);
    // In Avro's zigzag encoding: 7, an array block of one item, 100, and the array's end.
    assert_eq!(record.value.unwrap()[5..], [14, 2, 200, 1, 0]);
    assert_eq!(tail(&scenario, 1)[0]["value"], Diamond::payload());
}

#[test]
fn reference_to_a_subject_with_odd_characters_is_followed() {
    let scenario = without_files();
    let (name, odd) = (format!("{}.Cents", scenario.name), format!("{} a/b#c?d", scenario.name));
    scenario.registry.register(&odd, &record(&name, &[field("count", "long")]));
    scenario.registry.register_with_references(
        &format!("{}-shop.Refund", scenario.topic()),
        &record("shop.Refund", &[field("cents", name.as_str())]),
        &[(&name, &odd, 1)],
    );
    let _relay = scenario.start();
    let record = publish(&scenario, refund("k").with_field("cents", json!({"count": 3})));
    assert_eq!(record.value.unwrap()[5..], [6]);
}

#[test]
fn latest_version_is_followed_and_letters_that_waited_for_it_are_replayed() {
    let scenario = without_files();
    let _relay = scenario.start();
    let (early, reason) = insert_bad_event(&scenario, order("a"));
    assert_mentions(&reason, &["the registry has no subject"]);
    let first = scenario.registry.register(&order_subject(&scenario), &order_schema(&[]));
    assert_eq!(record_of(&scenario, &early).schema_id(), first);

    let (noted, _) = insert_bad_event(&scenario, order("b").with_field("note", "hello"));
    let [_, second] = two_versions(&scenario);
    assert_eq!(record_of(&scenario, &noted).schema_id(), second);
    assert_eq!(publish(&scenario, order("c")).schema_id(), second);
}

#[test]
fn pinned_version_is_used_whether_named_by_record_or_by_subject() {
    let scenario = without_files();
    let [first, _] = two_versions(&scenario);
    for name in ["OrderCreated", "shop.OrderCreated", &order_subject(&scenario)] {
        let relay = scenario.set("encoding.versions", json!({name: 1})).start();
        assert_eq!(publish(&scenario, order("k")).schema_id(), first, "{name}");
        relay.stop();
    }
}

#[test]
fn version_column_chooses_row_by_row() {
    let scenario = without_files();
    with_version_column(&scenario);
    let [first, second] = two_versions(&scenario);
    let _relay = scenario.start();
    for (event, id) in [(at_version("1"), first), (at_version("2"), second), (order("k"), second)] {
        assert_eq!(publish(&scenario, event).schema_id(), id);
    }
    assert_mentions(&insert_bad_event(&scenario, at_version("two")).1, &["whole number"]);

    let (ahead, reason) = insert_bad_event(&scenario, at_version("3"));
    assert_mentions(&reason, &["no version 3"]);
    let third = order_schema(&[optional("note"), optional("coupon")]);
    let third = scenario.registry.register(&order_subject(&scenario), &third);
    assert_eq!(record_of(&scenario, &ahead).schema_id(), third);
}

#[test]
fn rolling_deploy_may_name_the_version_that_is_still_only_a_file() {
    let scenario = Scenario::new();
    with_version_column(&scenario);
    let old = scenario.registry.register(&order_subject(&scenario), ORDER_CREATED);
    scenario.write_schema("OrderCreated", order_schema(&[optional("note")]));
    let _relay = scenario.start();
    let new = publish(&scenario, at_version("2").with_field("note", "hello"));
    assert_eq!(scenario.decode(&new)["note"], "hello");
    assert_eq!(publish(&scenario, at_version("1")).schema_id(), old);
    assert_never_a_letter(&scenario);
}

#[test]
fn type_chooses_the_branch_of_a_topics_union() {
    let scenario = without_files();
    let union = format!("[{ORDER_CREATED},{}]", refund_schema());
    scenario.registry.register(&format!("{}-value", scenario.topic()), &union);
    let _relay = scenario.set("registry.subject", "topic").start();
    assert_eq!(scenario.decode(&publish(&scenario, refund("k"))), json!({"cents": 250}));
    assert_eq!(scenario.decode(&publish(&scenario, order("k")))["currency"], "BRL");
    let (_, reason) = insert_bad_event(&scenario, refund("other").with_type("Voucher"));
    assert_mentions(&reason, &["no record named \"Voucher\""]);
}

#[test]
fn type_that_is_no_name_is_bad_and_never_reaches_a_url() {
    let scenario = without_files();
    let proxy = HttpProxy::to(&scenario.registry.url());
    let _relay = scenario.set("registry.url", proxy.url()).start();
    let (_, reason) = insert_bad_event(&scenario, order("k").with_type("order created?"));
    assert_mentions(&reason, &["cannot be a record's name"]);
    assert_eq!(proxy.requests(), [] as [String; 0]);
}

/// Confluent's clients write a top-level `bytes` without its length, and would misread the relay's.
#[test]
fn schema_that_is_no_record_is_never_used_for_an_event() {
    let scenario = without_files();
    scenario.registry.register(&format!("{}-value", scenario.topic()), "\"bytes\"");
    let _relay =
        scenario.set("registry.subject", "topic").set("outbox.columns.type", false).start();
    let (_, reason) = insert_bad_event(&scenario, order("k").with_payload("\"AP97\""));
    assert_mentions(&reason, &["holds no record"]);
}
