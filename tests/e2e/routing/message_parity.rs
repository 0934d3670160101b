//! Logical messages, against real Debezium.

use super::messages::EMIT_EVENT;
use super::{STRINGS, WITH_SCHEMAS, router};
use crate::harness::Parity;

const DECODE: &str = "
    transforms=decode,outbox
    transforms.decode.type=io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent
    publication.autocreate.mode=no_tables
    table.exclude.list=.*";
const KEEP_NULLS: &str = "transforms.decode.fields.null.include=true";

#[test]
fn messages_give_debeziums_records() {
    let parity = Parity::new();
    parity.db.execute(EMIT_EVENT);
    let placed = "table.fields.additional.placement=n:header,o:header,n:envelope,o:envelope:other";
    let lenient = "table.field.additional.missing=ignore";
    let strings =
        parity.start(&router(&[DECODE, STRINGS, "message.prefix.include.list=text"], &[]));
    let both = "message.prefix.include.list=text,out.*";
    let expanded = parity.start(&router(&[DECODE, both], &["table.expand.json.payload=true"]));
    let all = "message.prefix.include.list=text,outbox,nulls";
    let described = parity.start(&router(&[DECODE, WITH_SCHEMAS, KEEP_NULLS, all], &[]));
    let one = "message.prefix.include.list=placed";
    let enveloped = parity.start(&router(&[DECODE, WITH_SCHEMAS, one], &[placed, lenient]));

    let messages = [
        ("text", r#""id": "a", "aggregateid": "42", "payload": "{\"b\": 1.50, \"n\": null} é""#),
        ("TEXT", r#""id": 7, "aggregateid": 4294967296, "payload": "words""#),
        ("text", r#""id": true, "aggregateid": 1.50, "payload": 12"#),
        (
            "outbox",
            r#""id": "b", "aggregateid": "42", "payload": {"a": [{"x": 1e3}], "n": null, "e": []}"#,
        ),
        ("outbox", r#""id": "c", "aggregateid": {"k": 1}, "payload": [1, 2]"#),
        ("nulls", r#""id": null, "aggregateid": null, "payload": null"#),
        (
            "placed",
            r#""id": "d", "aggregateid": "1", "payload": {"a": 1}, "n": 1.0, "o": {"s": "\"", "l": [1]}"#,
        ),
        ("placed", r#""id": "e", "aggregateid": "1", "payload": "x", "n": null"#),
        ("other", r#""id": "f", "aggregateid": "1", "payload": "x""#),
    ];
    for (prefix, members) in messages {
        let content = format!(r#"{{"aggregatetype": "order", {members}}}"#);
        parity
            .db
            .execute(&format!("SELECT pg_logical_emit_message(true, '{prefix}', $${content}$$)"));
    }
    parity.db.execute(r#"SELECT emit_event('order', 'k', 'OrderCreated', '{"total": 1.10}')"#);

    let counts = [strings, expanded, described, enveloped].map(|pair| pair.finish().assert_same());
    assert_eq!(counts, [3, 6, 7, 2]);
}
