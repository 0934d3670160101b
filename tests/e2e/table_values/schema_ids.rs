//! A key's bytes include its schema id, so the relay keeps using the id that the topic's keys have.

use serde_json::json;

use super::*;
use crate::schemas::schema_fixtures::{assert_mentions, proxied, schema_findings};

const TABLE: &str = "CREATE TABLE orders (id int PRIMARY KEY, total int)";

/// A scenario with bare rows and a topic prefix that is no legal Avro name, and the table's topic.
fn with_hyphenated_prefix() -> (Scenario, String) {
    let scenario = scenario_with_tables(TABLE, &[("record", json!("row"))]);
    scenario.set("tables.topic_prefix", format!("my-{}", scenario.name));
    let topic = format!("my-{}.public.orders", scenario.name);
    (scenario, topic)
}

/// A record schema as Confluent's converter writes it.
fn record_schema(namespace: &str, name: &str, fields: Value) -> String {
    json!({"type": "record", "name": name, "namespace": namespace, "fields": fields,
           "connect.name": format!("{namespace}.{name}")})
    .to_string()
}

fn key_schema(namespace: &str) -> String {
    record_schema(namespace, "Key", json!([{"name": "id", "type": "int"}]))
}

/// The key of the row whose id is 1.
fn key_bytes(schema_id: u32) -> Option<Vec<u8>> {
    Some([&[0][..], &schema_id.to_be_bytes(), &[2]].concat())
}

#[test]
fn takeover_continues_the_ids_of_schemas_whose_names_debezium_did_not_adjust() {
    let (scenario, topic) = with_hyphenated_prefix();
    let fields = json!([
        {"name": "id", "type": "int"},
        {"name": "total", "type": ["null", "int"], "default": null},
    ]);
    let key_id = scenario.registry.register(&format!("{topic}-key"), &key_schema(&topic));
    let value_subject = format!("{topic}-{topic}.Value");
    let value_id =
        scenario.registry.register(&value_subject, &record_schema(&topic, "Value", fields));
    let _relay = scenario.start();
    scenario.db.execute("INSERT INTO orders VALUES (1, 5)");
    scenario.wait_until_caught_up();
    let record = scenario.kafka.read(&topic).remove(0);
    assert_eq!((&record.key, record.schema_id()), (&key_bytes(key_id), value_id));
    assert_eq!(scenario.registry.versions(&format!("{topic}-key")).len(), 1);

    let arguments = ["tail", &topic, "--from-beginning", "--json", "--count", "1"];
    let shown = scenario.run(&arguments).success().json();
    assert_eq!(
        json!([shown["key"], shown["value"], shown["record"]]),
        json!([{"id": 1}, {"id": 1, "total": 5}, format!("{topic}.Value")])
    );
}

/// Earlier releases registered the name adjusted for Avro, whatever the subject already had.
#[test]
fn upgrade_keeps_the_id_of_keys_that_were_published_under_the_adjusted_name() {
    for is_debezium_newer in [false, true] {
        let (scenario, topic) = with_hyphenated_prefix();
        let register = |namespace: &str| {
            scenario.registry.register(&format!("{topic}-key"), &key_schema(namespace))
        };
        if !is_debezium_newer {
            register(&topic);
        }
        let published = register(&topic.replace('-', "_"));
        let debeziums = register(&topic);
        let _relay = scenario.start();
        scenario.db.execute("INSERT INTO orders VALUES (1, 5)");
        scenario.wait_until_caught_up();
        assert_eq!(scenario.kafka.read(&topic)[0].key, key_bytes(published));
        let warnings = schema_findings(&scenario, "warning");
        let names_the_other = warnings.contains(&format!("id {debeziums}"));
        assert_eq!(names_the_other, is_debezium_newer, "{warnings}");
    }
}

#[test]
fn key_keeps_its_id_through_a_new_default_and_a_new_type_is_warned_of() {
    let scenario = scenario_with_tables(TABLE, &[]);
    let relay = scenario.start();
    scenario.db.execute("INSERT INTO orders VALUES (1, 5)");
    scenario.wait_until_caught_up();
    scenario.db.execute("ALTER TABLE orders ALTER id SET DEFAULT 7; UPDATE orders SET total = 6");
    let [created, updated] = &records(&scenario, "orders")[..] else { panic!() };
    assert_eq!(created.key, updated.key);

    let subject = topic_of(&scenario, "orders") + "-key";
    relay.stop();
    scenario.db.execute("ALTER TABLE orders ALTER id TYPE bigint");
    assert_mentions(&schema_findings(&scenario, "warning"), &[&subject, "other partitions"]);
    let relay = scenario.spawn();
    scenario.db.execute("UPDATE orders SET total = 7");
    assert_mentions(&relay.wait_for_log("other partitions"), &[&subject]);
}

#[test]
fn unreadable_key_schema_version_pauses_and_is_not_replaced() {
    let (scenario, topic) = with_hyphenated_prefix();
    let id = scenario.registry.register(&format!("{topic}-key"), &key_schema(&topic));
    let proxy = proxied(&scenario);
    proxy.edit_answers(|asked, status, answer| {
        if asked.ends_with("-key/versions/1") {
            (*status, *answer) = (404, json!({"error_code": 40402, "message": "no"}));
        }
    });
    scenario.kafka.create_topic(&topic, 1);
    let relay = scenario.start();
    scenario.db.execute("INSERT INTO orders VALUES (1, 5)");
    let published = || scenario.kafka.read(&topic);
    wait_until("a pause or a record", || relay.is_in("waiting") || !published().is_empty());
    assert_eq!(published(), []);

    proxy.heal();
    assert_eq!(scenario.kafka.wait_for_records(&topic, 1)[0].key, key_bytes(id));
}

#[test]
fn outbox_envelope_whose_route_has_a_hyphen_gets_a_legal_name() {
    let scenario = Scenario::new();
    let topic = scenario.topic_of("big-order");
    scenario.kafka.create_topic(&topic, 1);
    scenario.unset("encoding").set("registry.subject", "topic");
    scenario.set("outbox.style", "debezium").set("outbox.envelope", ["type"]);
    let _relay = scenario.start();
    scenario.db.execute(&insert_sql(&[order("k")]).replace("'order'", "'big-order'"));
    scenario.wait_until_caught_up();
    assert_eq!(open_letters(&scenario), [] as [Value; 0]);
    assert_eq!(scenario.decode(&scenario.kafka.read(&topic)[0])["type"], "OrderCreated");
}
