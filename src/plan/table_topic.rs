//! Names the topic of a captured table, and recognises such names.

use std::borrow::Cow;

use crate::codec::connect::escaped;
use crate::config::Tables;
use crate::model::TableName;

/// Returns the table's topic. A character that is illegal in a topic's name becomes `_`, or its code.
pub fn topic_of(tables: &Tables, table: &TableName) -> String {
    if !tables.records.unicode_topic_names {
        return characters(tables, table).collect();
    }
    escaped(&format!("{}.{table}", tables.topic_prefix), is_legal)
}

pub(super) fn is_topic_of(tables: &Tables, table: &TableName, topic: &str) -> bool {
    match tables.records.unicode_topic_names {
        true => table_in_topic(tables, topic).is_some() && topic_of(tables, table) == topic,
        false => characters(tables, table).eq(topic.chars()),
    }
}

/// What the name of each table's topic starts with, before a dot.
pub fn topic_prefix(tables: &Tables) -> Cow<'_, str> {
    match tables.records.unicode_topic_names {
        true => escaped(&tables.topic_prefix, is_legal).into(),
        false => tables.topic_prefix.as_str().into(),
    }
}

fn is_legal(_index: usize, byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b".-".contains(&byte)
}

/// The part of `topic` that would name a table. `None` if no table's topic starts as it does.
pub fn table_in_topic<'t>(tables: &Tables, topic: &'t str) -> Option<&'t str> {
    topic.strip_prefix(&*topic_prefix(tables))?.strip_prefix('.')
}

fn characters<'a>(tables: &'a Tables, table: &'a TableName) -> impl Iterator<Item = char> {
    let legal = |it: char| if it.is_ascii_alphanumeric() || ".-".contains(it) { it } else { '_' };
    let parts: [&str; 5] = [&tables.topic_prefix, ".", &table.schema, ".", &table.name];
    parts.into_iter().flat_map(str::chars).map(legal)
}
