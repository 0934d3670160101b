//! The list of configuration keys, and the error for an unknown one.

use std::sync::LazyLock;

use crate::model::{Fault, nearest};

/// A key that ends in `.*` is a map. The `encoding` keys may also appear inside an outbox.
pub const KEYS: &[&str] = &[
    "name",
    "delivery",
    "shutdown_timeout",
    "postgres.url",
    "postgres.url_file",
    "postgres.replica_url",
    "postgres.replica_url_file",
    "postgres.auth",
    "postgres.password",
    "postgres.password_file",
    "postgres.slot",
    "postgres.publication",
    "postgres.schema",
    "postgres.create",
    "postgres.timeout",
    "outbox.table",
    "outbox.message_prefix",
    "outbox.topic",
    "outbox.topic_pattern",
    "outbox.topic_replacement",
    "outbox.columns.id",
    "outbox.columns.key",
    "outbox.columns.type",
    "outbox.columns.payload",
    "outbox.columns.headers",
    "outbox.columns.created_at",
    "outbox.columns.timestamp",
    "outbox.columns.schema_version",
    "outbox.columns.partition",
    "outbox.columns.trace_context",
    "outbox.columns.*",
    "outbox.where",
    "outbox.headers",
    "outbox.constant_headers.*",
    "outbox.header_times",
    "outbox.wrap.*",
    "outbox.cloudevents",
    "outbox.cloudevents_source",
    "outbox.missing_columns",
    "outbox.tombstone_on_empty",
    "outbox.style",
    "outbox.envelope",
    "outbox.schema_prefix",
    "outbox.expand",
    "outbox.expand_keeps",
    "outbox.decimals",
    "outbox.times",
    "outbox.binary",
    "outbox.intervals",
    "outbox.hstore",
    "outbox.existing_rows",
    "outbox.retention",
    "tables.include",
    "tables.exclude",
    "tables.include_columns",
    "tables.exclude_columns",
    "tables.publication",
    "tables.only_in_publication",
    "tables.topic_prefix",
    "tables.existing_rows",
    "tables.snapshot_readers",
    "tables.record",
    "tables.deletes",
    "tables.tombstones",
    "tables.fields",
    "tables.headers",
    "tables.unchanged_values",
    "tables.transaction_metadata",
    "tables.transaction_topic",
    "tables.mask_key",
    "tables.mask_key_file",
    "tables.truncates",
    "tables.on_trouble",
    "tables.stale_keys",
    "tables.format",
    "tables.key_format",
    "tables.decimals",
    "tables.times",
    "tables.intervals",
    "tables.binary",
    "tables.hstore",
    "tables.arrays",
    "tables.unknown_types",
    "tables.extension_types",
    "tables.unavailable_value",
    "tables.replace_nulls",
    "tables.debezium_quirks",
    "tables.schema_names",
    "tables.field_names",
    "tables.topic_names",
    "tables.debezium_version",
    "tables.rules.match",
    "tables.rules.except",
    "tables.rules.optional",
    "tables.rules.topic",
    "tables.rules.topic_pattern",
    "tables.rules.topic_replacement",
    "tables.rules.topic_column",
    "tables.rules.unique_keys",
    "tables.rules.rename_schemas",
    "tables.rules.where",
    "tables.rules.mask.*",
    "tables.rules.rename.*",
    "tables.rules.record",
    "tables.rules.deletes",
    "tables.rules.tombstones",
    "tables.rules.fields",
    "tables.rules.headers",
    "tables.rules.unchanged_values",
    "tables.rules.replace_nulls",
    "tables.rules.key.columns",
    "tables.rules.key.from_value",
    "tables.rules.key.fields",
    "tables.rules.key.table_field",
    "tables.rules.key.table_pattern",
    "tables.rules.key.table_replacement",
    "tables.rules.key.keep",
    "tables.rules.key.drop",
    "tables.rules.key.rename.*",
    "tables.rules.key.cast.*",
    "tables.rules.key.extract",
    "tables.rules.value.keep",
    "tables.rules.value.drop",
    "tables.rules.value.rename.*",
    "tables.rules.value.cast.*",
    "tables.rules.value.extract",
    "kafka.brokers",
    "kafka.auth",
    "kafka.properties.*",
    "kafka.checkpoint_topic",
    "kafka.transactional_id",
    "kafka.position_header",
    "kafka.check_takeover",
    "kafka.topics.create",
    "kafka.topics.partitions",
    "kafka.topics.replication_factor",
    "kafka.topics.config.*",
    "kafka.topics.missing_after",
    "registry.url",
    "registry.url_file",
    "registry.username",
    "registry.password",
    "registry.password_file",
    "registry.token",
    "registry.token_file",
    "registry.tls.ca",
    "registry.tls.certificate",
    "registry.tls.key",
    "registry.tls.key_password",
    "registry.tls.key_password_file",
    "registry.subject",
    "registry.register",
    "registry.ignore_rules",
    "registry.key_ids_from_other_contexts",
    "encoding.format",
    "encoding.formats.*",
    "encoding.key_format",
    "encoding.raw_bytes",
    "encoding.schemas",
    "encoding.types.*",
    "encoding.versions.*",
    "encoding.unknown_fields",
    "encoding.assume_timezone",
    "bad_events.policy",
    "bad_events.max_open",
    "bad_events.topic",
    "bad_events.keep_closed",
    "large_payloads.url",
    "large_payloads.threshold",
    "large_payloads.endpoint",
    "large_payloads.region",
    "large_payloads.access_key_id",
    "large_payloads.access_key_id_file",
    "large_payloads.secret_access_key",
    "large_payloads.secret_access_key_file",
    "http.listen",
    "http.token",
    "http.token_file",
    "metrics.consumer_lag",
    "otlp.url",
    "otlp.headers.*",
];

fn all() -> impl Iterator<Item = &'static str> {
    static OF_OUTBOX: LazyLock<Vec<String>> = LazyLock::new(|| {
        let encoding = KEYS.iter().filter(|key| key.starts_with("encoding."));
        encoding.map(|key| format!("outbox.{key}")).collect()
    });
    KEYS.iter().copied().chain(OF_OUTBOX.iter().map(String::as_str))
}

/// Returns the map that contains `key`, with its trailing dot.
pub fn map_of(key: &str) -> Option<String> {
    let mut maps = all().filter_map(|known| known.strip_suffix('*'));
    maps.find(|map| key.len() > map.len() && key.starts_with(map)).map(String::from)
}

pub fn is_known(key: &str) -> bool {
    map_of(key).is_some() || all().any(|known| known == key)
}

/// Returns the error for an unknown key. `shown` is the key as the message prints it.
pub fn unknown(key: &str, shown: &str) -> Fault {
    let inside = members(&format!("{key}."));
    if !inside.is_empty() {
        let example = if inside[0] == "*" { "name" } else { &inside[0] };
        return Fault::config(format!("{shown} is a section, and cannot have a value"))
            .fix(format!("write [{key}] on a line of its own, with {example} = ... below it"));
    }
    let fault = Fault::config(format!("unknown key {shown}"));
    let (section, corrected) = correct_spelling(key);
    if let Some(known) = corrected {
        return fault.fix(format!("did you mean {known}?"));
    }
    match in_another_section(key) {
        Some(known) if known.contains('.') => fault.fix(format!("did you mean {known}?")),
        Some(known) => fault.fix(format!("did you mean {known}? It goes above the first section")),
        None => {
            let place = section.strip_suffix('.').map_or("the top".into(), |at| format!("[{at}]"));
            fault.fix(format!("remove it; {place} takes {}", members(&section).join(", ")))
        }
    }
}

/// The names directly below `section`, which is empty or ends in a dot.
fn members(section: &str) -> Vec<String> {
    let below = all().filter_map(|key| Some(key.strip_prefix(section)?.split('.').next()?.into()));
    let mut names: Vec<String> = below.collect();
    names.dedup();
    names
}

/// Corrects the spelling of `key`, one segment at a time. Returns the last section that matched,
/// and the corrected key if that is a known one.
fn correct_spelling(key: &str) -> (String, Option<String>) {
    let mut section = String::new();
    let mut rest = key;
    loop {
        let names = members(&section);
        if names == ["*"] {
            return (section.clone(), Some(section + rest));
        }
        let (name, below) = rest.split_once('.').unwrap_or((rest, ""));
        let Some(near) = nearest(name, names.iter().map(String::as_str)) else {
            return (section, None);
        };
        let corrected = format!("{section}{near}");
        if below.is_empty() || is_known(&corrected) {
            return (section, Some(corrected).filter(|corrected| is_known(corrected)));
        }
        (section, rest) = (corrected + ".", below);
    }
}

/// Finds a key of the same name in another section.
fn in_another_section(key: &str) -> Option<String> {
    let name = key.rsplit('.').next();
    let similarity = |known: &&&str| (strsim::jaro_winkler(key, known) * 1000.0) as u32;
    let namesakes = KEYS.iter().filter(|known| known.rsplit('.').next() == name);
    namesakes.max_by_key(similarity).map(ToString::to_string)
}
