//! The `[encoding]` section.

use std::collections::BTreeMap;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use super::settings::{Config, Encoding, Format, KeyFormat};
use super::values::{InvalidValue, Values, invalid};
use crate::model::Fault;

pub fn read(values: Values) -> Result<Encoding, Fault> {
    let formats = [
        ("avro", Format::Avro),
        ("avro-wrapped", Format::AvroWrapped),
        ("json", Format::Json),
        ("json-with-schema", Format::JsonWithSchema),
        ("raw", Format::Raw),
    ];
    let key_formats = [
        ("text", KeyFormat::Text),
        ("json", KeyFormat::Json),
        ("json-with-schema", KeyFormat::JsonWithSchema),
        ("avro", KeyFormat::Avro),
    ];
    let mut types = BTreeMap::new();
    for (key, event_type) in values.below("encoding.types") {
        types.extend(values.text(key)?.map(|record| (event_type.to_owned(), record)));
    }
    let mut versions = BTreeMap::new();
    for (key, record) in values.below("encoding.versions") {
        let version = values.number(key, 1..=i32::MAX.unsigned_abs())?;
        versions.extend(version.map(|version| (record.to_owned(), version)));
    }
    let [raw_key_bytes, raw_value_bytes] = values.flags("encoding.raw_bytes", ["key", "value"])?;
    Ok(Encoding {
        format: values.choice("encoding.format", &formats)?.unwrap_or(Format::Avro),
        key_format: values.choice("encoding.key_format", &key_formats)?.unwrap_or(KeyFormat::Text),
        raw_key_bytes,
        raw_value_bytes,
        schemas: values.path("encoding.schemas")?,
        types,
        versions,
        ignore_unknown_fields: values
            .choice("encoding.unknown_fields", &[("reject", false), ("ignore", true)])?
            .unwrap_or(false),
        assume_timezone: values.parsed("encoding.assume_timezone", time_zone)?,
    })
}

impl Config {
    /// The first section whose formats need a schema registry.
    pub fn section_with_avro(&self) -> Option<&'static str> {
        let outboxes = self.outboxes.iter().any(|outbox| needs_registry(&outbox.encoding));
        let tables = self.tables.as_ref().is_some_and(|tables| tables.records.needs_registry());
        outboxes.then_some("encoding").or(tables.then_some("tables"))
    }
}

fn needs_registry(encoding: &Encoding) -> bool {
    matches!(encoding.format, Format::Avro | Format::AvroWrapped)
        || encoding.key_format == KeyFormat::Avro
}

/// Parses a time zone. POSIX forms are rejected, because "UTC+3" would mean three hours west.
fn time_zone(text: &str) -> Result<TimeZone, InvalidValue> {
    let zone = if text.starts_with(['+', '-']) {
        DateTimeParser::new().parse_time_zone(text)
    } else if text.eq_ignore_ascii_case("UTC") {
        Ok(TimeZone::UTC)
    } else {
        TimeZone::get(text)
    };
    zone.or_else(|_| {
        invalid(
            "is not a time zone that this system knows",
            "write \"UTC\", an offset such as \"-03:00\", or a name such as \"America/Sao_Paulo\", \
             which needs the tzdata package",
        )
    })
}
