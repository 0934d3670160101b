//! The options that say how types and names are written.

use super::options::Options;

/// A Debezium option, the relay's key, and pairs of Debezium's value and the relay's. The first
/// pair is the default of both.
type ModeOption = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const NAME_MODES: &[(&str, &str)] =
    &[("none", "verbatim"), ("avro", "avro"), ("avro_unicode", "avro-unicode")];
pub const TYPE_OPTIONS: [ModeOption; 5] = [
    (
        "decimal.handling.mode",
        "decimals",
        &[("precise", "precise"), ("string", "string"), ("double", "double")],
    ),
    (
        "time.precision.mode",
        "times",
        &[
            ("adaptive", "adaptive"),
            ("adaptive_time_microseconds", "adaptive-time-microseconds"),
            ("connect", "connect"),
            ("microseconds", "microseconds"),
            ("nanoseconds", "nanoseconds"),
            ("isostring", "iso"),
        ],
    ),
    (
        "binary.handling.mode",
        "binary",
        &[
            ("bytes", "bytes"),
            ("base64", "base64"),
            ("base64-url-safe", "base64-url"),
            ("hex", "hex"),
        ],
    ),
    ("interval.handling.mode", "intervals", &[("numeric", "microseconds"), ("string", "string")]),
    ("hstore.handling.mode", "hstore", &[("json", "json"), ("map", "map")]),
];
pub const TOPIC_OPTION: ModeOption = (
    "topic.naming.strategy",
    "topic_names",
    &[
        ("io.debezium.schema.SchemaTopicNamingStrategy", "underscore"),
        ("io.debezium.schema.SchemaUnicodeTopicNamingStrategy", "unicode"),
    ],
);
pub const NAME_OPTIONS: [ModeOption; 2] = [
    ("schema.name.adjustment.mode", "schema_names", NAME_MODES),
    ("field.name.adjustment.mode", "field_names", NAME_MODES),
];

pub struct Mode {
    pub option: &'static str,
    pub key: &'static str,
    pub value: &'static str,
}

/// Returns the modes that differ from their defaults.
pub fn read(options: &mut Options, known: &[ModeOption]) -> Vec<Mode> {
    let chosen = known.iter().filter_map(|&(option, key, values)| {
        let value = options.choice(option, values).filter(|value| *value != values[0].1)?;
        Some(Mode { option, key, value })
    });
    chosen.collect()
}
