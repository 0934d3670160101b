//! A table's Avro schemas and the registry, as the table is altered.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use serde_json::json;

use super::*;
use crate::schemas::schema_fixtures::schema_findings;

const TABLE: &str = "CREATE TABLE items (id int PRIMARY KEY, label text)";

/// Starts a relay, publishes one row, and sets the value's subject to BACKWARD compatibility.
fn start_with_backward_subject() -> (Scenario, Relay, String) {
    let scenario = scenario_with_tables(TABLE, &[]);
    let relay = scenario.set("registry.subject", "topic").start();
    scenario.db.execute("INSERT INTO items VALUES (1, 'a')");
    scenario.wait_until_caught_up();
    let subject = topic_of(&scenario, "items") + "-value";
    scenario.registry.set_compatibility(&subject, "BACKWARD");
    (scenario, relay, subject)
}

#[test]
fn added_dropped_and_tightened_columns_stay_backward_compatible() {
    let (scenario, relay, subject) = start_with_backward_subject();
    let steps = [
        ("ADD note text", json!({"label": "a", "note": null})),
        ("ADD stock int NOT NULL DEFAULT 3", json!({"label": "a", "note": null, "stock": 3})),
        ("DROP note, ALTER stock TYPE bigint", json!({"label": "a", "stock": 3})),
        ("ALTER label SET NOT NULL", json!({"label": "a", "stock": 3})),
        ("ADD tags text[] NOT NULL DEFAULT '{}'", json!({"label": "a", "stock": 3, "tags": []})),
    ];
    for (index, (alteration, mut expected)) in steps.into_iter().enumerate() {
        scenario.db.execute(&format!("ALTER TABLE items {alteration}; UPDATE items SET id = 1"));
        let mut updates = records(&scenario, "items");
        updates.retain(|it| scenario.decode(it)["op"] == "u");
        let record = updates.remove(index);
        expected["id"] = json!(1);
        assert_eq!(scenario.decode(&record)["after"], expected, "{alteration}");
        // SET NOT NULL leaves the schema as it was.
        let versions = index + 2 - usize::from(index >= 3);
        assert_eq!(scenario.registry.versions(&subject).len(), versions, "{alteration}");
        let schema: Value = scenario.registry.schema(record.schema_id()).parse().unwrap();
        let columns = &schema["fields"][0]["type"][1]["fields"];
        assert_eq!(columns[0]["type"], "int", "{alteration}");
        assert_eq!(columns[1]["type"], json!(["null", "string"]), "{alteration}");
    }
    assert!(relay.wait_for_log("these columns are optional").contains("label"));
    let key_subject = topic_of(&scenario, "items") + "-key";
    assert_eq!(scenario.registry.versions(&key_subject).len(), 1);
}

/// The record's `before`, as a consumer with the reader schema `reader` decodes it.
fn old_row_as_read_with(scenario: &Scenario, reader: u32, record: &Record) -> Value {
    let [writer, reader] = [record.schema_id(), reader]
        .map(|id| Schema::parse_str(&scenario.registry.schema(id)).unwrap());
    let consumer = GenericDatumReader::builder(&writer).reader_schema(&reader).build().unwrap();
    let value = consumer.read_value(&mut &record.value.as_ref().unwrap()[5..]);
    Value::try_from(value.expect("the consumer cannot read the record")).unwrap()["before"].take()
}

#[test]
fn consumer_of_the_first_schema_reads_deletes_after_a_column_is_tightened() {
    let table = "CREATE TABLE items (id int PRIMARY KEY, name text NOT NULL, city text)";
    let scenario = scenario_with_tables(table, &[("tombstones", json!(false))]);
    let relay = scenario.set("registry.subject", "topic").start();
    scenario.db.execute("INSERT INTO items VALUES (1, 'a', 'b'), (2, 'c', 'd')");
    let first = records(&scenario, "items")[0].schema_id();
    let subject = topic_of(&scenario, "items") + "-value";
    scenario.registry.set_compatibility(&subject, "BACKWARD");

    scenario
        .db
        .execute("ALTER TABLE items ALTER city SET NOT NULL; DELETE FROM items WHERE id = 1");
    let deleted = records(&scenario, "items").remove(2);
    let old_row = old_row_as_read_with(&scenario, first, &deleted);
    assert_eq!(old_row, json!({"id": 1, "name": "", "city": ""}));
    assert_eq!(deleted.schema_id(), first);

    // Register a version in which every column is optional, as an earlier release did.
    relay.stop();
    let mut schema: Value = scenario.registry.schema(first).parse().unwrap();
    for column in &mut schema["fields"][0]["type"][1]["fields"].as_array_mut().unwrap()[..2] {
        (column["type"], column["default"]) = (json!(["null", column["type"]]), Value::Null);
    }
    let all_optional = scenario.registry.register(&subject, &schema.to_string());
    let _relay = scenario.start();
    scenario.db.execute("DELETE FROM items WHERE id = 2");
    let deleted = records(&scenario, "items").remove(3);
    assert_eq!(deleted.schema_id(), all_optional);
    let old_row = old_row_as_read_with(&scenario, first, &deleted);
    assert_eq!(old_row, json!({"id": 2, "name": "", "city": ""}));
}

#[test]
fn column_that_only_an_old_version_lacks_is_optional_under_a_transitive_mode() {
    let (scenario, _relay, subject) = start_with_backward_subject();
    scenario.registry.set_compatibility(&subject, "BACKWARD_TRANSITIVE");
    scenario
        .db
        .execute("ALTER TABLE items ADD stock int NOT NULL DEFAULT 3; UPDATE items SET id = 1");
    scenario.wait_until_caught_up();
    scenario.db.execute("ALTER TABLE items ALTER stock DROP DEFAULT");
    assert_eq!(schema_findings(&scenario, "error"), "");
    scenario.db.execute("UPDATE items SET id = 1");
    let is_update = |it: &Record| scenario.decode(it)["op"] == "u";
    let record = records(&scenario, "items").into_iter().rfind(is_update).unwrap();
    assert_eq!(scenario.decode(&record)["after"], json!({"id": 1, "label": "a", "stock": 3}));
    let schema: Value = scenario.registry.schema(record.schema_id()).parse().unwrap();
    let types = [0, 2].map(|at| &schema["fields"][0]["type"][1]["fields"][at]["type"]);
    assert_eq!(json!(types), json!(["int", ["null", "int"]]));
}

#[test]
fn key_that_was_widened_while_the_relay_was_stopped_stays_required() {
    let (scenario, relay, _) = start_with_backward_subject();
    scenario.registry.set_compatibility(&(topic_of(&scenario, "items") + "-key"), "BACKWARD");
    relay.stop();
    scenario.db.execute("UPDATE items SET label = 'b'");
    scenario.db.execute("ALTER TABLE items ALTER id TYPE bigint; UPDATE items SET label = 'c'");
    let _relay = scenario.start();
    let records = records(&scenario, "items");
    let label = |record| scenario.decode(record)["after"]["label"].take();
    // The rewritten table is snapshotted again, which adds a fourth record.
    assert_eq!(records.iter().take(3).map(label).collect::<Vec<_>>(), ["a", "b", "c"]);
    assert_eq!(records[0].key, records[1].key);
}

#[test]
fn refused_schema_holds_the_change_until_the_subject_takes_it() {
    let (scenario, _relay, subject) = start_with_backward_subject();
    scenario.db.execute("ALTER TABLE items ALTER label TYPE int USING 5; UPDATE items SET id = 1");
    // The rewrite brings a snapshot, whose row is held behind the update.
    let reason = letters(&scenario, 2).remove(0);
    assert!(reason.contains(&subject) && reason.contains("compatibility"), "{reason}");

    scenario.registry.set_compatibility(&subject, "NONE");
    let records = scenario.kafka.wait_for_records(&topic_of(&scenario, "items"), 2);
    assert_eq!(scenario.decode(&records[1])["after"], json!({"id": 1, "label": 5}));
}

#[test]
fn outage_pauses_and_a_relay_that_may_not_register_logs_the_schemas_it_wants() {
    let scenario = scenario_with_tables(TABLE, &[("key_format", json!("text"))]);
    let proxy = HttpProxy::to(&scenario.registry.url());
    scenario.set("registry.url", proxy.url()).set("registry.register", false);
    let relay = Relay::spawn(&mut scenario.command(&["run", "--log-format", "json"]));
    relay.wait_for_state("streaming");
    proxy.answer_with(503);
    scenario.db.execute("INSERT INTO items VALUES (1, 'a')");
    relay.wait_for_log("answers 503");
    assert_eq!(letters(&scenario, 0).len(), 0);

    proxy.heal();
    assert!(letters(&scenario, 1)[0].contains("registry.register is false"));
    let logged: Value = relay.wait_for_log("the schema that is wanted").parse().unwrap();
    let [subject, schema] = ["subject", "schema"].map(|name| logged[name].as_str().unwrap());
    let topic = topic_of(&scenario, "items");
    assert_eq!(subject, format!("{topic}-{topic}.Envelope"));
    let id = scenario.registry.register(subject, schema);
    let record = scenario.kafka.wait_for_records(&topic, 1).remove(0);
    assert_eq!((record.key_text(), record.schema_id()), (Some("Struct{id=1}"), id));
}

#[test]
fn columns_with_one_avro_name_are_refused() {
    let scenario =
        scenario_with_tables(r#"CREATE TABLE items (id int PRIMARY KEY, "a b" int, a_b int)"#, &[]);
    let _relay = scenario.start();
    scenario.db.execute("INSERT INTO items VALUES (1, 2, 3)");
    let reason = letters(&scenario, 1).remove(0);
    assert!(
        reason.contains(r#""a b" and "a_b""#) && reason.contains("exclude_columns"),
        "{reason}"
    );
}
