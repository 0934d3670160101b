//! Records without the envelope, for sinks.

use serde_json::json;

use super::{pairs, shaped};
use crate::tables::fixtures::*;

const NOTES: &str = "
    CREATE TABLE notes (id int PRIMARY KEY, version int NOT NULL, body text);
    ALTER TABLE notes ALTER body SET STORAGE EXTERNAL;";

#[test]
fn metadata_goes_into_fields_and_headers_and_a_delete_is_a_marked_row() {
    let rule = json!({
        "match": ["notes"], "record": "row", "deletes": "mark",
        "fields": ["op", "source.table:origin", "'eu':region"], "headers": ["op:operation"],
    });
    let scenario =
        shaped(&["notes"], &format!("{NOTES} INSERT INTO notes VALUES (1, 7, 'a')"), json!([rule]));
    let _relay = scenario.start();
    scenario.db.execute("INSERT INTO notes VALUES (2, 7, 'b'); DELETE FROM notes WHERE id = 1");
    let row = |id, version, body, deleted, op| {
        json!([{"id": id}, {"id": id, "version": version, "body": body, "__deleted": deleted,
            "__op": op, "origin": "notes", "region": "eu"}])
    };
    assert_eq!(
        pairs(&scenario, &topic_of(&scenario, "notes"), 3),
        json!([
            row(1, 7, Some("a"), "false", "r"),
            row(2, 7, Some("b"), "false", "c"),
            row(1, 0, None, "true", "d")
        ])
    );
    let records = in_order(&scenario, "notes", 3);
    let operations = Vec::from_iter(records.iter().map(|it| it.header("operation").unwrap()));
    assert_eq!(operations, ["r", "c", "d"]);
    scenario.run(&["audit"]).success();
}

#[test]
fn untouched_large_value_is_read_again_and_stays_a_placeholder_if_its_row_is_gone() {
    let rule = json!({"match": ["notes"], "record": "row", "unchanged_values": "reread"});
    let scenario = shaped(&["notes"], NOTES, json!([rule]));
    scenario.start().stop();
    scenario
        .db
        .execute("INSERT INTO notes SELECT id, 0, repeat('x', 9000) FROM generate_series(1, 2) id");
    scenario.db.execute("UPDATE notes SET version = 1");
    scenario.db.execute("DELETE FROM notes WHERE id = 2");
    let _relay = scenario.start();
    let records = pairs(&scenario, &topic_of(&scenario, "notes"), 5);
    assert_eq!(records[2][1], json!({"id": 1, "version": 1, "body": "x".repeat(9000)}));
    assert_eq!(records[3][1], json!({"id": 2, "version": 1, "body": UNAVAILABLE}));
}
