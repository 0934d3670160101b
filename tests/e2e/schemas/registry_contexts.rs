//! Confluent's registry answers from another context when its own lacks a schema, and each context
//! has its own ids. The test registry has no contexts, so a proxy fakes those answers.

use serde_json::json;

use super::schema_fixtures::*;
use crate::harness::*;

const STAGING_ID: u32 = 2_000_000;

/// Has the proxy answer with `schema` from context `.staging` while the registry lacks `subject`.
fn fake_staging_context(proxy: &HttpProxy, subject: String, schema: &'static str) {
    let staged = json!({
        "subject": format!(":.staging:{subject}"), "version": 1, "id": STAGING_ID, "schema": schema,
    });
    proxy.edit_answers(move |asked, status, answer| {
        let paths = [subject.clone(), format!("{subject}/versions/latest"), format!("={subject}")];
        if *status == 404 && paths.iter().any(|path| asked.ends_with(path)) {
            (*status, *answer) = (200, staged.clone());
        } else if asked.ends_with("/subjects") {
            answer.as_array_mut().unwrap().push(staged["subject"].clone());
        }
    });
}

#[test]
fn schema_in_another_context_counts_as_absent() {
    let scenario = Scenario::new();
    let proxy = proxied(&scenario);
    fake_staging_context(&proxy, order_subject(&scenario), ORDER_CREATED);
    let relay = scenario
        .unset("encoding.schemas")
        .set("encoding.types.OrderCreated", "shop.OrderCreated")
        .start();
    scenario.insert(order("k"));
    scenario.wait_until_caught_up();
    assert_eq!(scenario.records(), []);
    assert_mentions(open_letters(&scenario)[0]["reason"].as_str().unwrap(), &["has no subject"]);
    relay.stop();

    scenario.set("encoding.schemas", "schemas");
    let checked = scenario.run(&["schema", "check", "--json", "--topic", &scenario.topic()]).json();
    assert_eq!(checked["schemas"][0]["status"], "new");
    let _relay = scenario.start();
    let record = publish(&scenario, order("other"));
    assert_eq!(scenario.decode(&record)["currency"], "BRL");
    assert_eq!(scenario.registry.versions(&order_subject(&scenario)).len(), 1);
}

/// Earlier releases published keys with the other context's id, which the registry does not record.
#[test]
fn key_schema_in_another_context_blocks_until_the_user_says_which_id_the_keys_have() {
    let scenario = Scenario::new();
    let proxy = proxied(&scenario);
    let subject = format!("{}-key", scenario.topic());
    fake_staging_context(&proxy, subject.clone(), r#""string""#);
    let relay = scenario.set("encoding.key_format", "avro").start();
    let id = scenario.insert(order("k"));
    wait_until("a block or a record", || relay.is_in("blocked") || !scenario.records().is_empty());
    assert_eq!(scenario.records(), []);
    assert_mentions(&relay.wait_for_log(".staging"), &["registry.key_ids_from_other_contexts"]);
    relay.stop();

    let key_id = |record: Record| u32::from_be_bytes(record.key.unwrap()[1..5].try_into().unwrap());
    let relay = scenario.set("registry.key_ids_from_other_contexts", true).start();
    assert_eq!(key_id(record_of(&scenario, &id)), STAGING_ID);
    relay.stop();

    let _relay = scenario.set("registry.key_ids_from_other_contexts", false).start();
    let own = key_id(publish(&scenario, order("k")));
    assert_eq!(scenario.registry.schema(own), r#""string""#);
    assert_eq!(scenario.registry.versions(&subject).len(), 1);
}
