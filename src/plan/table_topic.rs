//! Names the topic of a captured table, and recognises such names.

use crate::config::Tables;
use crate::model::TableName;

/// Returns the table's topic. Characters that are illegal in a topic name become `_`.
pub fn topic_of(tables: &Tables, table: &TableName) -> String {
    characters(tables, table).collect()
}

pub(super) fn is_topic_of(tables: &Tables, table: &TableName, topic: &str) -> bool {
    characters(tables, table).eq(topic.chars())
}

/// The part of `topic` that would name a table. `None` if no table's topic starts as it does.
pub fn table_in_topic<'t>(tables: &Tables, topic: &'t str) -> Option<&'t str> {
    topic.strip_prefix(&tables.topic_prefix)?.strip_prefix('.')
}

fn characters<'a>(tables: &'a Tables, table: &'a TableName) -> impl Iterator<Item = char> {
    let legal = |it: char| if it.is_ascii_alphanumeric() || ".-".contains(it) { it } else { '_' };
    let parts: [&str; 5] = [&tables.topic_prefix, ".", &table.schema, ".", &table.name];
    parts.into_iter().flat_map(str::chars).map(legal)
}
