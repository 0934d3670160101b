//! An `[outbox]` section: a table or a message prefix, and how its rows or messages become events.

use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

use super::columns::{self, Columns, HeaderColumn};
use super::document::Entries;
use super::encoding::{self, Encoding, Format};
use super::names::{self, TopicPart};
use super::rewrite::{Pattern, Rewrite};
use super::style::{self, DebeziumStyle};
use super::tables::{self, Selector};
use super::values::{Values, variants};
use crate::model::{Fault, TableName, printable};

const MAX_RETENTION: Duration = Duration::from_secs(20 * 31_557_600);

/// PostgreSQL lets nobody create a schema whose name starts with `pg_`.
const MESSAGES_SCHEMA: &str = "pg_message";

#[derive(Clone, Debug)]
pub struct Outbox {
    /// For an outbox of messages, a placeholder name that no real table can have.
    pub table: TableName,
    /// Set for an outbox of logical messages, which has no rows.
    pub message_prefix: Option<Selector<String>>,
    pub topic: Vec<TopicPart>,
    /// Applies to the value of the one column in `topic`.
    pub topic_rewrite: Option<Rewrite>,
    pub columns: Columns,
    pub headers: Vec<HeaderColumn>,
    pub tombstone_on_empty: bool,
    /// `None` is the plain style.
    pub debezium: Option<DebeziumStyle>,
    pub existing_rows: Option<ExistingRows>,
    /// The age at which published rows are removed.
    pub retention: Option<Duration>,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum ExistingRows {
    Publish,
    Skip,
}

impl Outbox {
    pub fn matches_message_prefix(&self, prefix: &str) -> bool {
        self.message_prefix.as_ref().is_some_and(|selector| match selector {
            Selector::Name(name) => name == prefix,
            Selector::Pattern(pattern) => pattern.is_match(prefix),
        })
    }

    /// Whether payloads are JSON that is encoded with the application's own Avro schemas.
    pub fn has_declared_schemas(&self) -> bool {
        self.encoding.format == Format::Avro
            && self.debezium.as_ref().is_none_or(|style| style.expands)
    }
}

pub fn default_outbox_table() -> TableName {
    TableName { schema: "public".into(), name: "outbox".into() }
}

pub fn read_all(shared: Values, relay: &str, sections: &[Entries]) -> Result<Vec<Outbox>, Fault> {
    let mut outboxes: Vec<Outbox> = Vec::new();
    for section in sections {
        // An outbox's own encoding keys override the shared ones.
        let mut entries = shared.entries.clone();
        for (key, entry) in section {
            let key =
                key.strip_prefix("outbox.").filter(|k| k.starts_with("encoding.")).unwrap_or(key);
            entries.insert(key.to_owned(), entry.clone());
        }
        let values = Values { entries: &entries, ..shared };
        let outbox = read(values, relay)?;
        if outboxes.iter().any(|earlier| earlier.table == outbox.table) {
            let problem = format!("names {} a second time", printable(&outbox.table.to_string()));
            let key = outbox.message_prefix.map_or("outbox.table", |_| "outbox.message_prefix");
            return Err(values.fault(key, problem, "give each outbox its own table or prefix"));
        }
        outboxes.push(outbox);
    }
    outboxes.sort_by_key(|outbox| outbox.message_prefix.is_some());
    Ok(outboxes)
}

fn read(values: Values, relay: &str) -> Result<Outbox, Fault> {
    let mut columns = columns::read(values)?;
    let retention = retention(values, &mut columns)?;
    let encoding = encoding::read(values)?;
    let debezium = style::read(values, relay, &encoding)?;
    let topic = values.parsed("outbox.topic", names::topic_template)?.unwrap_or_else(|| {
        vec![TopicPart::Text("outbox.event.".into()), TopicPart::Column("aggregatetype".into())]
    });
    let outbox = Outbox {
        table: values.parsed("outbox.table", names::table)?.unwrap_or_else(default_outbox_table),
        message_prefix: None,
        topic_rewrite: topic_rewrite(values, &topic)?,
        topic,
        columns,
        retention,
        headers: columns::headers(values, debezium.is_some())?,
        tombstone_on_empty: values.boolean("outbox.tombstone_on_empty")?.unwrap_or(false),
        debezium,
        existing_rows: values.choice("outbox.existing_rows", &variants())?,
        encoding,
    };
    with_messages(values, outbox)
}

fn with_messages(values: Values, outbox: Outbox) -> Result<Outbox, Fault> {
    let key = "outbox.message_prefix";
    let Some(name) = values.text(key)? else { return Ok(outbox) };
    if values.entries.contains_key("outbox.table") {
        let fix = "give the table and the messages an [[outbox]] each";
        return Err(values.fault(key, "and outbox.table are both set", fix));
    }
    if outbox.retention.is_some() {
        let problem = "is set for an outbox of messages, which has no rows to remove";
        return Err(values.fault("outbox.retention", problem, "remove it"));
    }
    let message_prefix = values.parsed(key, |text| match tables::between_slashes(text) {
        Some(inner) => tables::pattern(inner).map(Selector::Pattern),
        None => Ok(Selector::Name(text.to_owned())),
    })?;
    let table = TableName { schema: MESSAGES_SCHEMA.into(), name };
    Ok(Outbox { table, message_prefix, existing_rows: Some(ExistingRows::Skip), ..outbox })
}

fn topic_rewrite(values: Values, topic: &[TopicPart]) -> Result<Option<Rewrite>, Fault> {
    let (key, partner) = ("outbox.topic_pattern", "outbox.topic_replacement");
    let alone = |key, other| values.fault(key, format!("is set without {other}"), "set both");
    let Some(pattern) = values.parsed(key, Pattern::new)? else {
        return values.text(partner)?.map_or(Ok(None), |_| Err(alone(partner, key)));
    };
    if topic.iter().filter(|part| matches!(part, TopicPart::Column(_))).count() != 1 {
        let fix = "name exactly one in outbox.topic, as in \"{aggregatetype}\"";
        return Err(values.fault(key, "rewrites the value of one column", fix));
    }
    let rewrite = values.parsed(partner, |text| Rewrite::new(pattern, text))?;
    rewrite.map(Some).ok_or_else(|| alone(key, partner))
}

/// Reads `outbox.retention`. If it is set, the `created_at` column becomes required.
fn retention(values: Values, columns: &mut Columns) -> Result<Option<Duration>, Fault> {
    let key = "outbox.retention";
    if matches!(values.boolean(key), Ok(None | Some(false))) {
        return Ok(None);
    }
    let Some(created_at) = &mut columns.created_at else {
        let fix = "name the column of a row's time in outbox.columns.created_at";
        return Err(values.fault(key, "needs to know how old a row is", fix));
    };
    created_at.required = true;
    values.duration(key, Duration::from_secs(1)..=MAX_RETENTION)
}
