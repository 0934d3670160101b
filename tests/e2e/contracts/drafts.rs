//! `schema draft`, and the page that leads from JSON to a contract.

use std::fs;

use serde_json::{Value, json};

use super::python;
use crate::applications::markdown::blocks;
use crate::commands::support::{json, texts};
use crate::harness::*;
use crate::schemas::schema_fixtures::*;

/// A scenario that publishes JSON, and has no schemas.
fn without_schemas() -> Scenario {
    let scenario = Scenario::new();
    fs::remove_dir_all(scenario.folder.join("schemas")).unwrap();
    scenario.set("encoding.format", "json").set("outbox.existing_rows", "publish");
    scenario
}

#[test]
fn the_page_leads_from_a_json_outbox_to_a_checked_contract() {
    let page = include_str!("../../../docs/guides/contracts.md");
    let [rows, draft, drafted, folder, validate, validated, formats, register, check] =
        blocks(page, ["sql", "sh", "text", "toml", "sh", "text", "toml", "sh", "sh"]);
    let scenario = without_schemas();
    scenario.unset("encoding");
    let start = fs::read_to_string(scenario.folder.join("postrider.toml")).unwrap();
    let configure =
        |encoding: &str| scenario.folder.write("postrider.toml", format!("{start}{encoding}"));
    let run = |script: &str| {
        Process::run(&shell(
            &scenario.folder,
            &script.replace("outbox.event.order", &scenario.topic()),
        ))
    };
    configure("[encoding]\nformat = \"json\"");
    scenario.db.execute("ALTER TABLE outbox ALTER id SET DEFAULT gen_random_uuid()");
    scenario.db.execute(rows);
    assert_eq!(run(draft).success().stdout, drafted);
    configure(folder);
    assert_eq!(run(validate).success().stdout, validated);
    configure(formats);
    run(register).success();

    let _relay = scenario.start();
    scenario.wait_for_records(3);
    let shown = tail(&scenario, 3);
    let mut encodings =
        Vec::from_iter(shown.iter().map(|line| line["value_encoding"].as_str().unwrap()));
    encodings.sort();
    assert_eq!(encodings, ["avro", "avro", "json"]);
    assert!(
        shown.iter().any(|line| line["value"]["address"]["zip_code"] == "01310-100"),
        "{shown:?}"
    );

    run(check).success();
    let file = scenario.folder.join("schemas/OrderPlaced.avsc");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("\"long\"", "\"string\"")).unwrap();
    assert_mentions(&run(check).stdout, &["incompatible", "quantity changed from long to string"]);
}

fn varied_events() -> Vec<Event> {
    let full = json!({
        "id": "7f9c24e8-3b12-4fef-91e0-56a2d5a246ec", "placedAt": "2026-01-02T03:04:05.678-03:00", "day": "2026-02-28",
        "total": 19.9, "fee": "0.35", "big": 9007199254740993_u64, "zip-code": "01310", "zip_code": 1, "preço": true, "mixed": 1,
        "stock": {"1001": 4}, "lines": [{"sku": "a", "tags": []}, {"sku": "b", "tags": ["x"], "note": null}], "grid": [[1], []],
    });
    let mut sparse = json!({"mixed": {"a": "b"}, "stock": {"1002": 0}, "lines": [], "day": null});
    sparse["id"] = full["id"].clone();
    let of_type = |name: &str, payload: &Value| order("k").with_type(name).with_payload(payload);
    vec![
        of_type("order.placed", &full),
        of_type("order.placed", &sparse),
        of_type("urn:shop/paid", &json!({"n": 1})),
    ]
}

/// Drafts in the configured format and folder, and publishes the rows with no other change.
fn published_with_drafts(format: &str) -> (Scenario, Vec<Event>) {
    let (scenario, events) = (without_schemas(), varied_events());
    scenario.set("encoding.format", format).insert_all(&events);
    let report = json(&scenario, &["schema", "draft"], 0);
    assert_eq!(texts(&report["schemas"], "status"), ["written"; 2]);
    assert!(texts(&report["schemas"][0]["guesses"], "path").contains(&"$.stock"), "{report}");
    assert_eq!(json(&scenario, &["schema", "validate", "--outbox"], 0)["rows"], 3);
    let relay = scenario.start();
    scenario.wait_for_records(3);
    assert_never_a_letter(&scenario);
    relay.stop();
    (scenario, events)
}

#[test]
fn python_reads_rows_under_an_avro_draft() {
    let (scenario, events) = published_with_drafts("avro");
    let read = python::read(&scenario, "avro", &events);
    let expected = json!({
        "placedAt": "2026-01-02 06:04:05.678000+00:00", "day": "2026-02-28", "total": "19.90", "fee": "0.35",
        "big": 9007199254740993_u64, "zip_code": 1, "zip_code_2": "01310", "stock": {"1001": 4},
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(read[0][name], *value, "{name}"));
    assert_eq!([&read[1]["mixed"], &read[1]["total"]], [&json!({"a": "b"}), &Value::Null]);
}

#[test]
fn python_reads_rows_under_a_protobuf_draft() {
    let (scenario, events) = published_with_drafts("protobuf");
    python::assert_like_googles(&scenario, &events);
}

#[test]
fn python_reads_rows_under_a_json_schema_draft() {
    let (scenario, events) = published_with_drafts("json-schema");
    let payloads = events.iter().map(|it| it.payload.as_ref().unwrap().parse::<Value>().unwrap());
    assert_eq!(python::read(&scenario, "json-schema", &events), Vec::from_iter(payloads));
}

#[test]
fn draft_overwrites_nothing_and_names_the_rows_that_no_schema_holds() {
    let scenario = Scenario::new();
    assert_mentions(&scenario.run(&["schema", "draft"]).stderr, &["no payload"]);
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE text");
    scenario.write_schema("Paid", "not a schema");
    let odd = [refund("k").with_payload("[1]"), refund("k").with_payload("{hunter2")];
    scenario.insert_all(&[
        order("k"),
        refund("k"),
        refund("k").with_type("Paid"),
        refund("k").with_type("../Up"),
    ]);
    scenario.insert_all(&odd);
    let report = json(&scenario, &["schema", "draft"], 1);
    let files =
        ["%2E.%2FUp", "OrderCreated", "Paid", "Refund"].map(|name| format!("schemas/{name}.avsc"));
    assert_eq!(texts(&report["schemas"], "file"), files);
    assert_eq!(texts(&report["schemas"], "status"), ["written", "kept", "kept", "written"]);
    assert_eq!(texts(&report["schemas"][3]["causes"], "first"), odd.each_ref().map(|it| &*it.id));
    let read = |file: &str| fs::read_to_string(scenario.folder.join(file)).unwrap();
    assert_eq!([read(&files[1]), read(&files[2])], [ORDER_CREATED, "not a schema"]);

    scenario.run(&[
        "schema",
        "draft",
        "--format",
        "protobuf",
        "--out",
        "new/folder",
        "--namespace",
        "shop.v1",
    ]);
    assert_mentions(&read("new/folder/Refund.proto"), &["package shop.v1;", "int64 cents = 1;"]);
}

#[test]
fn types_with_one_short_name_each_get_a_schema_of_their_own() {
    let scenario = without_schemas();
    let names = ["Paid", "com.a.Paid", "events.Paid", "paid", "com.b.Sent", "com.c.Sent"];
    scenario
        .insert_all(&names.map(|name| order("k").with_type(name).with_payload(json!({name: 1}))));
    for format in ["avro", "protobuf", "json-schema"] {
        json(&scenario, &["schema", "draft", "--format", format], 0);
        assert_eq!(
            json(&scenario, &["schema", "validate", "--outbox", "--format", format], 0)["rows"],
            6
        );
    }
}
