//! Each transform and column option, against real Debezium.

use std::thread;

use regex::bytes::Regex;

use crate::harness::{Comparison, Parity};

/// In a case, `>Class` adds a transform to the chain, and `.option=value` is one of its own.
const CLASSES: [(&str, &str); 3] = [
    ("Unwrap", "io.debezium.transforms.ExtractNewRecordState"),
    ("ByLogicalTableRouter", "io.debezium.transforms.ByLogicalTableRouter"),
    ("", "org.apache.kafka.connect.transforms."),
];

const WITH_SCHEMAS: &str = "
    table.include.list=public.parcel,public.crate
    key.converter.schemas.enable=true
    value.converter.schemas.enable=true
    value.converter.replace.null.with.default=false";

/// Some transforms fail on a heartbeat, which the comparison needs Debezium to write.
const HEARTBEATS: &str = "
    predicates=beats
    predicates.beats.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
    predicates.beats.pattern=__debezium-heartbeat.*";

const TABLES: &str = "
    CREATE TABLE parcel (
        id int PRIMARY KEY, label varchar(20) NOT NULL, note text DEFAULT 'none', lane text,
        weight numeric(6, 2), pieces int DEFAULT 1, sent timestamp, photo bytea);
    CREATE TABLE crate (LIKE parcel INCLUDING ALL);
    ALTER TABLE crate REPLICA IDENTITY FULL;";

/// Gives 4 changes, one of them a delete, and a change of key, which is a delete and a create.
const CHANGES: &str = "
    INSERT INTO # VALUES (1, 'żółw', 'fragile', '', 12.34, 3, '2026-03-01 12:00', 'abcdef');
    INSERT INTO # VALUES (2, 'second', NULL, NULL, NULL, NULL);
    UPDATE # SET pieces = 4 WHERE id = 1;
    UPDATE # SET id = 3 WHERE id = 1;
    DELETE FROM # WHERE id = 2;";

fn connector(case: &str) -> String {
    let (mut lines, mut chain) = (vec![format!("{WITH_SCHEMAS}{HEARTBEATS}")], Vec::new());
    for line in case.lines().map(str::trim) {
        if let Some(short) = line.strip_prefix('>') {
            let (name, class) = CLASSES.iter().find(|(name, _)| short.starts_with(name)).unwrap();
            chain.push(format!("t{}", chain.len()));
            lines.push(format!(
                "transforms.{}.type={class}{}",
                chain[chain.len() - 1],
                &short[name.len()..]
            ));
        } else if line.starts_with('.') {
            lines.push(format!("transforms.{}{line}", chain[chain.len() - 1]));
        } else {
            lines.push(line.to_owned());
        }
    }
    lines.extend((!chain.is_empty()).then(|| format!("transforms={}", chain.join(","))));
    lines.join("\n")
}

/// Runs each case over the same changes, and checks how many records it compared.
fn assert_parity(parity: Parity, cases: &[(&str, usize)], adjust: fn(&mut Comparison)) {
    parity.db.execute(TABLES);
    let start = |case: &str| {
        let mut pair = parity.start_debezium(&connector(case));
        pair.start_relay(&[("POSTRIDER_TABLES__MASK_KEY", "pepper")]);
        pair
    };
    let pairs = thread::scope(|scope| {
        let starts = Vec::from_iter(cases.iter().map(|(case, _)| scope.spawn(|| start(case))));
        Vec::from_iter(starts.into_iter().map(|start| start.join().unwrap()))
    });
    parity.db.execute(&(CHANGES.replace('#', "parcel") + &CHANGES.replace('#', "crate")));
    thread::scope(|scope| {
        for (pair, (case, count)) in pairs.into_iter().zip(cases) {
            let compare = move || {
                let mut comparison = pair.finish();
                adjust(&mut comparison);
                assert_eq!(comparison.assert_same(), *count);
            };
            thread::Builder::new().name(case.to_string()).spawn_scoped(scope, compare).unwrap();
        }
    });
}

#[test]
fn extract_new_record_state_gives_debeziums_records() {
    let cases = [
        (">Unwrap\n.add.fields=op,table,source.db,txId:xid,source.snapshot,unknown", 12),
        (">Unwrap\n.delete.tombstone.handling.mode=delete-to-tombstone\n.add.headers=op", 12),
        (
            ">Unwrap\n.delete.tombstone.handling.mode=rewrite\n.replace.null.with.default=false
             .add.fields=op,source.ts_ms,lsn\n.add.fields.prefix=",
            12,
        ),
        (
            ">Unwrap\n.delete.tombstone.handling.mode=rewrite-with-tombstone
             .add.headers=op,source.table:from\n.add.headers.prefix=cdc_",
            16,
        ),
    ];
    assert_parity(Parity::new(), &cases, |_| {});
}

#[test]
fn earlier_release_has_its_own_envelope_and_options() {
    let cases = [
        ("snapshot.mode=never", 16),
        ("snapshot.mode=never\n>Unwrap\n>ReplaceField$Value\n.blacklist=photo", 8),
        ("snapshot.mode=never\n>Unwrap\n.drop.tombstones=false", 12),
        ("snapshot.mode=never\n>Unwrap\n.delete.handling.mode=none\n.drop.tombstones=false", 16),
        (
            "snapshot.mode=never\n>Unwrap\n.delete.handling.mode=rewrite\n.add.fields=op,source.lsn:lsn\n.add.fields.prefix=",
            12,
        ),
    ];
    assert_parity(Parity::with_earlier_release(), &cases, |_| {});
}

#[test]
fn topic_from_a_column_and_reselected_values_give_debeziums_records() {
    let parity = Parity::new();
    parity.db.execute(&format!("{TABLES} ALTER TABLE parcel ALTER note SET STORAGE EXTERNAL"));
    let pair = parity.start(&connector(
        ">Unwrap\n.route.by.field=lane
         post.processors=again
         post.processors.again.type=io.debezium.processors.reselect.ReselectColumnsPostProcessor",
    ));
    let lane = format!("{}.north", pair.name);
    parity.db.execute(&format!(
        "INSERT INTO parcel VALUES (1, 'a', repeat('x', 9000), '{lane}'), (2, 'b', '', ' ');
         INSERT INTO crate VALUES (1, 'a', '', '{lane}')"
    ));
    parity.db.execute("UPDATE parcel SET label = 'c'; DELETE FROM crate");
    assert_eq!(pair.finish().assert_same(), 6);
}

#[test]
fn routers_and_predicates_give_debeziums_records() {
    let cases = [
        (">RegexRouter\n.regex=(?<server>[^.]+)[.]public[.].+\n.replacement=${server}-all", 16),
        (">ByLogicalTableRouter\n.topic.regex=(.+)[.]public[.].+\n.topic.replacement=$1.all", 16),
        (
            ">Unwrap\n>ByLogicalTableRouter\n.topic.regex=(.+)[.]public[.].+\n.topic.replacement=$1.all
             .key.field.name=shard\n.key.field.regex=.+[.](.+)\n.key.field.replacement=$1",
            12,
        ),
        (
            ">RegexRouter\n.regex=(.+)[.]public[.](.+)\n.replacement=$1.$2
             >Unwrap\n.predicate=crates\n>Filter\n.predicate=empty\n>InsertHeader\n.header=from\n.value.literal=depot
             predicates=crates,empty
             predicates.crates.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
             predicates.crates.pattern=[^.]+[.]crate
             predicates.empty.type=org.apache.kafka.connect.transforms.predicates.RecordIsTombstone",
            10,
        ),
        (
            "table.include.list=public\\.(?!spare$).+\n>Filter\n.predicate=p\npredicates=p
             predicates.p.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
             predicates.p.pattern=.*cr.te",
            8,
        ),
    ];
    assert_parity(Parity::new(), &cases, |_| {});
}

#[test]
fn field_transforms_give_debeziums_records() {
    let cases = [
        (
            ">Unwrap\n>ReplaceField$Value\n.exclude=photo,unknown\n.renames=label:name,lane:way
             >Cast$Value\n.spec=weight:float64,pieces:string,id:int64
             >InsertField$Value\n.static.field=site\n.static.value=north\n.topic.field=topic!\n.timestamp.field=at
             >ReplaceField$Value\n.renames=name:title\n>ExtractField$Key\n.field=id\n.predicate=beats\n.negate=true",
            12,
        ),
        (
            ">Unwrap\n.delete.tombstone.handling.mode=drop\n>MaskField$Value\n.fields=note,pieces
             >MaskField$Value\n.fields=lane\n.replacement=hidden\n>ValueToKey\n.fields=label,id\n.predicate=beats\n.negate=true",
            8,
        ),
        (
            ">ReplaceField$Value\n.exclude=transaction,label\n>InsertField$Key\n.static.field=site\n.static.value=north
             >Cast$Key\n.spec=id:string\n>ReplaceField$Key\n.renames=id:number",
            16,
        ),
        (">ExtractField$Value\n.field=after\n.predicate=beats\n.negate=true", 16),
    ];
    assert_parity(Parity::new(), &cases, |_| {});
}

#[test]
fn column_options_give_debeziums_records() {
    let cases = [
        (
            "column.mask.with.4.chars=public.parcel.note,.*\\.pieces
             column.mask.hash.v2.SHA-256.with.salt.pepper=public.parcel.label,public.crate.lane
             column.mask.hash.MD5.with.salt.pepper=public.crate.label
             column.truncate.to.3.chars=public.crate.note,.*\\.photo",
            16,
        ),
        ("message.key.columns=public.crate:label,id", 16),
    ];
    assert_parity(Parity::new(), &cases, |_| {});
}

/// Debezium gives each record of a transaction another LSN in its id, so that part is left out, and
/// with it the partition of a BEGIN or an END.
#[test]
fn transaction_metadata_gives_debeziums_records() {
    assert_parity(
        Parity::new(),
        &[("provide.transaction.metadata=true", 18)],
        |Comparison { debezium, postrider }| {
            let varying = Regex::new(r#"("id":"\d+:|"ts_ms":)\d+"#).unwrap();
            let text = |bytes: &Option<Vec<u8>>| {
                String::from_utf8(bytes.clone().unwrap_or_default()).unwrap()
            };
            for records in [&mut *debezium, &mut *postrider] {
                for record in records.iter_mut() {
                    for bytes in record.key.iter_mut().chain(&mut record.value) {
                        *bytes = varying.replace_all(bytes, b"${1}0").into_owned();
                    }
                    record.partition *= i32::from(!record.topic.ends_with(".transaction"));
                }
                records
                    .sort_by_key(|it| it.topic.ends_with(".transaction").then(|| text(&it.value)));
            }
            // Debezium also has records for transactions without a captured change.
            let keys = Vec::from_iter(postrider.iter().map(|it| it.key.clone()));
            debezium.retain(|it| !it.topic.ends_with(".transaction") || keys.contains(&it.key));
        },
    );
}
