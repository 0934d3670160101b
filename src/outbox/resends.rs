//! Copies outbox rows into the resends table, through which they reach the relay again.

use postgres_protocol::escape::escape_literal;
use tokio_postgres::types::Type;

use super::Table;
use crate::config::Config;
use crate::model::TableName;
use crate::plan::{RESENDS_TABLE, RESENT_HEADER, TOPIC_COLUMN};

pub fn table(config: &Config) -> TableName {
    TableName { schema: config.postgres.schema.clone(), name: RESENDS_TABLE.into() }
}

/// Builds the statement that copies the rows and returns their count. `mark` is the value of their
/// `RESENT_HEADER`.
pub fn insert_sql(
    config: &Config,
    from: &Table<'_>,
    condition: &str,
    mark: &str,
    to_topic: Option<&str>,
) -> String {
    let own =
        from.relation.columns.iter().map(|column| (column.name.as_str(), from.text(&column.name)));
    let added = [(RESENT_HEADER, Some(mark)), (TOPIC_COLUMN, to_topic)];
    let added = added.into_iter().filter_map(|(name, value)| Some((name, escape_literal(value?))));
    let (names, values): (Vec<_>, Vec<_>) =
        own.chain(added).map(|(name, value)| (escape_literal(name), value)).unzip();
    let is_binary = from
        .outbox
        .columns
        .payload
        .as_ref()
        .and_then(|it| from.named(from.outbox.columns.source_of(&it.name)))
        .is_some_and(|it| it.type_oid == Type::BYTEA.oid());
    format!(
        "WITH copied AS (
             INSERT INTO {} (relay, outbox, columns, binary_payload)
             SELECT {}, {}, json_object(ARRAY[{}], ARRAY[{}]), {is_binary}
             FROM {} WHERE {condition} ORDER BY {} RETURNING 1)
         SELECT count(*) FROM copied",
        table(config).quoted(),
        escape_literal(&config.name),
        escape_literal(&from.name()),
        names.join(", "),
        values.join(", "),
        from.source(),
        from.order(),
    )
}
