//! The event router's options and the converters, against real Debezium.

use super::{STRINGS, WITH_SCHEMAS, router};
use crate::harness::{Pair, Parity};

const TABLE: &str = r#"
    CREATE TABLE outbox (
        id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text NOT NULL DEFAULT 'Order',
        aggregateid varchar(255), payload jsonb, route text, seq bigint NOT NULL, doc text, blob bytea,
        at timestamp, zoned timestamptz, day date, flag boolean, amount numeric(12, 2), ratio float8,
        part int, version int, tags text[], tenant text DEFAULT 'main', body json DEFAULT '{"a": 1}')"#;
const INCLUDE: &str = "table.include.list=public.outbox";

fn start<'a>(parity: &'a Parity, others: &[&str], options: &[&str]) -> Pair<'a> {
    parity.start(&router(&[&[INCLUDE], others].concat(), options))
}

#[test]
fn placements_routes_and_converters_give_debeziums_records() {
    let parity = Parity::new();
    parity.db.execute(TABLE);
    parity.db.execute(
        r"INSERT INTO outbox (aggregateid, seq, blob, at) VALUES ('old', 0, '\x01', '2026-01-01')",
    );
    let existing = ["table.field.event.key=at", "table.field.event.payload=blob"];
    let snapshot = start(&parity, &[WITH_SCHEMAS, "snapshot.mode=initial"], &existing);
    let placed = start(
        &parity,
        &[STRINGS],
        &[
            "route.by.field=route",
            r"route.topic.regex=(\p{Upper}\w+?)-(?<version>v\d)?",
            "route.topic.replacement={name}.$1_${version}",
            "table.field.event.timestamp=at",
            "table.field.additional.missing=ignore",
            "table.fields.additional.placement=seq:header,blob:header,at:header,zoned:header,\
             day:header,flag:HEADER,amount:header,ratio:header,tags:header,tenant:header:who,\
             doc:header:who,seq:header:id,payload:header,absent:header,part:partition",
        ],
    );
    let binary = "value.converter=io.debezium.converters.BinaryDataConverter
        value.converter.delegate.converter.type=org.apache.kafka.connect.json.JsonConverter
        value.converter.delegate.converter.type.schemas.enable=false";
    let modes =
        "decimal.handling.mode=string\nbinary.handling.mode=hex\ntime.precision.mode=connect";
    let enveloped = "table.fields.additional.placement=amount:envelope:total,at:envelope,\
        blob:envelope,tenant:envelope,tags:envelope";
    let others = [
        start(&parity, &[], &["table.field.event.id=blob", "table.field.event.payload=body"]),
        start(&parity, &[WITH_SCHEMAS], &[]),
        start(
            &parity,
            &[modes],
            &[
                enveloped,
                "table.field.event.key=seq",
                "table.field.event.payload=doc",
                "route.tombstone.on.empty.payload=true",
            ],
        ),
        start(
            &parity,
            &[WITH_SCHEMAS],
            &[enveloped, "table.field.event.key=at", "table.field.event.schema.version=version"],
        ),
        start(&parity, &[binary], &["table.field.event.payload=blob"]),
    ];
    parity.db.execute(&format!(
        r#"INSERT INTO outbox (aggregateid, payload, route, seq, doc, blob, at, zoned, day, flag, amount,
                               ratio, part, version, tags, tenant, body) VALUES
           ('42', '{{"b": 10.5, "a": null}}', 'Order-v2', 1, 'São "Paulo" 😀', '\x00ff10', '2026-03-01 12:30:00.250999',
            '2026-03-01 12:30:00.25+02', '2026-03-01', true, -12.34, 1e10, 2, 3, '{{a,"b c",NULL}}', 'north', '[1]'),
           ('é', '""', 'Order-', 2, E' \t', '', '2026-03-01', NULL, NULL, false, 0, 0.1, 0, 4, '{{}}', NULL, NULL),
           (NULL, NULL, '{}.unmatched', 3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
           ('42', 'null', 'Order-v2', 4, '', '\x20', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 3, NULL, '', '{{}}');
           UPDATE outbox SET seq = 9 WHERE seq = 1;
           DELETE FROM outbox"#,
        placed.name
    ));

    let records = placed.finish();
    assert_eq!(records.assert_same(), 4);
    for side in [&records.debezium, &records.postrider] {
        let first = side.iter().find(|record| record.header("seq") == Some("1")).unwrap();
        assert_eq!((first.partition, first.timestamp), (2, 1_772_368_200_250));
        assert!(first.topic.ends_with(".Order_v2"));
    }
    assert_eq!(snapshot.finish().assert_same(), 5);
    for pair in others {
        assert_eq!(pair.finish().assert_same(), 4);
    }
}

/// Payloads to expand. Objects in one array differ only in ways that leave Debezium a single
/// possible field order.
const DOCUMENTS: [&str; 26] = [
    r#"{"b": 10.5, "a": {"n": null, "list": [1, 2], "none": []}, "t": true, "o": {}}"#,
    r#"{"int": -2147483648, "long": 2147483648, "zero": -0, "doubles": [1.0, 1e7, 1.5E-4, -0.0, 0.30000000000000004]}"#,
    r#"{"huge": 1e400}"#,
    r#"{"text": "a\/b \u00e9 \u0001 \n \ud83d\ude00 😀 \u007f", "na\"me é": 1}"#,
    r#"{"a": 1, "b": 2, "a": "again"}"#,
    r#"{"a": 1} and more"#,
    r#"{"items": [{"n": 1, "o": {"x": "y"}}, {"n": 2, "o": {"x": "z"}}, null]}"#,
    r#"{"items": [{"n": 1}, {"n": 2, "m": 3}, {}]}"#,
    r#"{"items": [{"n": 1}, {"n": null}]}"#,
    r#"{"items": [{"n": 1}, {"n": 2, "m": 3}, null]}"#,
    r#"{"items": [{"n": 10}, {"n": 10.5}]}"#,
    r#"{"items": [{"n": 1}, 2]}"#,
    r#"{"grid": [[1, 2], [], null, [3]], "rows": [[{"a": {"b": 1}}], [{"c": 2}]]}"#,
    r#"{"grid": [[], ["a"]]}"#,
    r#"{"grid": [[1], ["a"]]}"#,
    r#"{"some": [null, "a"]}"#,
    r#"{"nulls": [null]}"#,
    r#"{"mixed": [1, 2.5]}"#,
    r#"{"mixed": [4294967296, 1]}"#,
    r#"{"big": 9223372036854775808}"#,
    r#"[{"a": 1}]"#,
    r#" {"a": 1}"#,
    r#"{"a": 01}"#,
    "{}",
    "words",
    "",
];

#[test]
fn expansion_gives_debeziums_json_and_its_schemas() {
    let parity = Parity::new();
    parity.db.execute(TABLE);
    let expand = ["table.expand.json.payload=true", "table.field.event.payload=doc"];
    let keep = [
        "table.json.payload.null.behavior=optional_bytes",
        "table.json.payload.empty.array.behavior=optional_string",
    ];
    let envelope = ["table.fields.additional.placement=seq:envelope"];
    let pairs = [
        start(&parity, &[], &expand),
        start(&parity, &[WITH_SCHEMAS], &[&expand[..], &keep].concat()),
        start(&parity, &[WITH_SCHEMAS], &[&expand[..], &envelope].concat()),
    ];
    let rows = DOCUMENTS.iter().enumerate().map(|(at, doc)| format!("('{at}', {at}, $${doc}$$), "));
    parity.db.execute(&format!(
        "INSERT INTO outbox (aggregateid, seq, doc) VALUES {}('null', -1, NULL)",
        rows.collect::<String>()
    ));
    for pair in pairs {
        assert_eq!(pair.finish().assert_same(), DOCUMENTS.len() + 1);
    }
}
