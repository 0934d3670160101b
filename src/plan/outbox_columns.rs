//! The columns that an outbox's settings name.

use crate::config::{DerivedFrom, Outbox, TopicPart};
use crate::model::{Fault, Relation, nearest};

/// The OIDs of two column types.
pub const BYTEA: u32 = 17;
pub const TEXT: u32 = 25;

/// Each column that the outbox uses, derived ones included: the key that names it, its name, and
/// whether it is required.
pub fn named_columns(outbox: &Outbox) -> impl Iterator<Item = (&'static str, &str, bool)> {
    let columns = &outbox.columns;
    let single = [
        ("outbox.columns.id", &columns.id),
        ("outbox.columns.key", &columns.key),
        ("outbox.columns.type", &columns.event_type),
        ("outbox.columns.payload", &columns.payload),
        ("outbox.columns.headers", &columns.headers),
        ("outbox.columns.created_at", &columns.created_at),
        ("outbox.columns.timestamp", &columns.timestamp),
        ("outbox.columns.schema_version", &columns.schema_version),
        ("outbox.columns.partition", &columns.partition),
        ("outbox.columns.trace_context", &columns.trace_context),
    ];
    let envelope = outbox.debezium.iter().flat_map(|style| &style.envelope);
    let in_topic = outbox.topic.iter().filter_map(|part| match part {
        TopicPart::Column(name) => Some(("outbox.topic", name.as_str(), true)),
        TopicPart::Text(_) => None,
    });
    (single.into_iter().filter_map(|(key, column)| Some((key, column.as_ref()?))))
        .chain(outbox.headers.iter().map(|header| ("outbox.headers", &header.column)))
        .chain(envelope.map(|field| ("outbox.envelope", &field.column)))
        .map(|(key, column)| (key, column.name.as_str(), column.required))
        .chain(in_topic)
        .chain(
            outbox.wrap.iter().filter_map(|it| Some(("outbox.wrap", it.column.as_deref()?, true))),
        )
}

/// Like `named_columns`, with the table's own columns in place of the derived ones.
pub fn source_columns(outbox: &Outbox) -> impl Iterator<Item = (&'static str, &str, bool)> {
    named_columns(outbox).filter_map(|(key, name, required)| match outbox.columns.derived(name) {
        None => Some((key, name, required)),
        Some(DerivedFrom::Member { column, .. }) => Some((key, column.as_str(), required)),
        Some(DerivedFrom::Schema | DerivedFrom::Table) => None,
    })
}

pub fn used_columns(outbox: &Outbox) -> Vec<&str> {
    source_columns(outbox).map(|(_, name, _)| name).collect()
}

/// Warns about an outbox without a payload column, which is allowed but seldom intended.
pub fn tombstone_warning(outbox: &Outbox) -> Option<Fault> {
    outbox.columns.payload.is_none().then(|| {
        Fault::config(format!(
            "outbox.columns.payload is false, so every event of {} is a tombstone",
            outbox.table
        ))
        .why("Its record has no value. On a compacted topic that deletes its key.")
        .fix("name the payload's column in outbox.columns.payload")
    })
}

pub fn column_index(relation: &Relation, name: &str) -> Option<usize> {
    relation.columns.iter().position(|column| column.name == name)
}

pub fn require(relation: &Relation, key: &str, name: &str) -> Result<usize, Fault> {
    column_index(relation, name).ok_or_else(|| {
        let names = || relation.columns.iter().map(|column| column.name.as_str());
        let or_none = match key {
            "outbox.columns.id" => "; with false, audit and resend do not work",
            "outbox.columns.key" => "; with false, events have no key and no order",
            "outbox.columns.type" => "; with false, the topic chooses the schema",
            _ => "",
        };
        let fix = match nearest(name, names()) {
            Some(near) => {
                format!("did you mean \"{near}\"? Name the right column in {key}{or_none}")
            }
            None => format!("name one of its columns in {key}{or_none}"),
        };
        Fault::config(format!("{} has no column \"{name}\", which {key} names", relation.table))
            .why(format!("The WAL carries these: {}.", names().collect::<Vec<_>>().join(", ")))
            .fix(fix)
    })
}

/// Whether Java's `trim` would leave nothing of `text`.
pub fn is_blank(text: &str) -> bool {
    text.bytes().all(|byte| byte <= b' ')
}
