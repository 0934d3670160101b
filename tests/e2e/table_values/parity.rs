//! Real Debezium and a relay with its imported configuration write the same bytes for every type.

use std::thread;

use super::{CHANGES, ROWS, TABLES};
use crate::harness::*;

const EVERY_CONNECTOR: &str = "
    snapshot.mode=initial
    table.include.list=public.(?:numbers|strings|times|others|arrays|required|defaults|Odd-Keys|keyless|toasted)
    topic.creation.default.partitions=2
    value.converter.schemas.enable=true";

/// Together these connectors cover every handling mode, with its schema.
const CONNECTORS: [&str; 7] = [
    "table.include.list=public.*
     key.converter.schemas.enable=true
     skipped.operations=none",
    "value.converter.schemas.enable=false
     unavailable.value.placeholder=not here
     column.exclude.list=public.strings.plain",
    "key.converter=org.apache.kafka.connect.storage.StringConverter
     decimal.handling.mode=string
     time.precision.mode=connect
     binary.handling.mode=hex
     interval.handling.mode=string
     include.unknown.datatypes=true",
    "value.converter.replace.null.with.default=false
     decimal.handling.mode=double
     time.precision.mode=adaptive_time_microseconds
     binary.handling.mode=base64
     hstore.handling.mode=map",
    "key.converter.schemas.enable=true
     time.precision.mode=isostring
     binary.handling.mode=base64-url-safe
     schema.name.adjustment.mode=avro
     field.name.adjustment.mode=avro",
    "transforms=row
     transforms.row.type=io.debezium.transforms.ExtractNewRecordState
     time.precision.mode=microseconds
     include.unknown.datatypes=true",
    // In nanoseconds mode, Debezium stops at the delete of a row with a NOT NULL timestamp.
    "value.converter.schemas.enable=false
     column.exclude.list=public.(?:required|defaults).stamp.
     transforms=row
     transforms.row.type=io.debezium.transforms.ExtractNewRecordState
     time.precision.mode=nanoseconds",
];

#[test]
fn every_type_in_every_mode_equals_debeziums_when_read_and_when_streamed() {
    let parity = Parity::new();
    parity.db.execute(TABLES);
    parity.db.execute(ROWS);
    let pairs = thread::scope(|scope| {
        let parity = &parity;
        let start =
            |lines| scope.spawn(move || parity.start(&format!("{EVERY_CONNECTOR}\n{lines}")));
        CONNECTORS.map(start).map(|starting| starting.join().unwrap())
    });
    pairs.iter().for_each(|pair| pair.catch_up());
    for statements in [CHANGES, ROWS, CHANGES, "TRUNCATE numbers"] {
        parity.db.execute(statements);
    }

    let mut differences = Vec::new();
    for (index, pair) in pairs.into_iter().enumerate() {
        let records = pair.finish();
        assert!(records.debezium.len() > 150, "connector {index}: {}", records.debezium.len());
        let found = records.differences().into_iter();
        differences.extend(found.map(|difference| format!("connector {index}: {difference}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
