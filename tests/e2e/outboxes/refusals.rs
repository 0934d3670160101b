//! Keys that cannot shape a record.

use serde_json::json;

use super::fixtures::*;
use crate::harness::*;

#[test]
fn a_wrong_key_is_refused_with_its_fix() {
    let folder = Folder::new("refusals");
    let nobody = Port::reserve().address();
    for (keys, parts) in [
        ("columns.key = { column = 'a' }", ["outbox.columns.key", "a column and a pointer"]),
        (
            "columns.key = { column = 'a', pointer = [] }",
            ["outbox.columns.key", "a column and a pointer"],
        ),
        (
            "columns.key = { column = 'a', pointer = 'b' }",
            ["not a JSON Pointer", "start it with '/'"],
        ),
        ("columns.key = { column = 'a', pointer = '/~2' }", ["not a JSON Pointer", "~0"]),
        ("columns.key = { column = 'a', pointr = '/b' }", ["key.pointr", "did you mean pointer"]),
        (
            "columns.key = { column = 'a', pointer = '/b', decode = 'base64' }",
            ["only a payload", "remove"],
        ),
        (
            "columns.created_at = { column = 'a', pointer = '/b' }",
            ["cannot be a member", "name a column"],
        ),
        ("columns.kye = 'a'", ["outbox.columns.kye is no role", "{kye}"]),
        ("columns.paylod = 'a'", ["is no role", "did you mean outbox.columns.payload"]),
        ("constant_headers.id = 'a'", ["constant_headers.id", "other than id"]),
        ("constant_headers.a = ['b']", ["constant_headers.a", "fix"]),
        ("header_times = 'iso'", ["header_times", "\"rfc3339\""]),
        ("header_times = 'rfc3339'\nstyle = 'debezium'", ["plain style", "remove it"]),
        ("wrap.type = 'text'", ["leaves the payload out", "payload = \"text\""]),
        ("cloudevents = 'both'", ["outbox.cloudevents", "\"structured\""]),
        (
            "cloudevents = 'binary'\ncolumns.type = false",
            ["each event's type", "outbox.columns.type"],
        ),
        ("cloudevents = 'binary'\ncloudevents_source = 'a b'", ["not a URI", "urn:"]),
        ("cloudevents_source = '/a'", ["has no effect", "set outbox.cloudevents"]),
        ("where = 'true'\nmessage_prefix = 'a'", ["outbox.where", "outbox of messages"]),
        ("table = '/(/'", ["outbox.table", "regular expression"]),
    ] {
        folder.write(
            "postrider.toml",
            format!(
                "name = 'a'\npostgres.url = 'postgres://{nobody}/a'\nkafka.brokers = '{nobody}'\n\
                 encoding.format = 'json'\n[outbox]\n{keys}"
            ),
        );
        assert_refused(Relay::run(&Relay::command(&folder, &["setup"]), ""), &parts);
    }
}

#[test]
fn a_column_that_the_table_lacks_is_refused_with_the_near_match() {
    let scenario = Scenario::new();
    scenario.set("outbox.columns.key", member("paylod", "/a"));
    assert_refused(scenario.run(&["run"]), &["outbox.columns.key", "did you mean \"payload\""]);
    scenario
        .unset("outbox.columns")
        .set("outbox.wrap", json!({"payload": "text", "header": "json"}));
    assert_refused(scenario.run(&["run"]), &["outbox.wrap", "did you mean \"headers\""]);
    assert_eq!(scenario.slot_position(), None);
}
