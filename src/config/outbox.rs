//! An `[outbox]` section: a table or a message prefix, and how its rows or messages become events.

use std::time::Duration;

use super::document::Entries;
use super::rewrite::{Pattern, Rewrite};
use super::settings::{
    Column, Columns, Config, ExistingRows, Format, HeaderColumn, Outbox, TopicPart,
};
use super::values::{InvalidValue, Values, invalid};
use super::{Selector, encoding, names, style, tables};
use crate::model::{Fault, TableName, printable};

const EXISTING_ROWS: [(&str, ExistingRows); 2] =
    [("publish", ExistingRows::Publish), ("skip", ExistingRows::Skip)];
const DEFAULT_HEADERS: [&str; 4] = ["type", "correlation_id", "traceparent", "tracestate"];
const MAX_RETENTION: Duration = Duration::from_secs(20 * 31_557_600);

/// PostgreSQL lets nobody create a schema whose name starts with `pg_`.
const MESSAGES_SCHEMA: &str = "pg_message";

impl Config {
    /// The outboxes that are tables. They come first, so each has the same index as in `outboxes`.
    pub fn table_outboxes(&self) -> impl Iterator<Item = &Outbox> + Clone {
        self.outboxes.iter().filter(|outbox| outbox.message_prefix.is_none())
    }

    /// Fails a command that works on rows if the relay reads only logical messages.
    pub fn require_rows(&self, command: &str) -> Result<(), Fault> {
        if self.table_outboxes().next().is_some() || self.tables.is_some() {
            if self.reads_messages() {
                tracing::warn!("{command} leaves out the outboxes of messages, which have no rows");
            }
            return Ok(());
        }
        Err(Fault::config(format!("{command} works on rows, and an outbox of messages has none"))
            .why("Once a message is published, only Kafka has it.")
            .fix("`postrider trace` finds one event; to audit or resend, write events to a table"))
    }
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
    let mut columns = columns(values)?;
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
        headers: headers(values, debezium.is_some())?,
        tombstone_on_empty: values.boolean("outbox.tombstone_on_empty")?.unwrap_or(false),
        debezium,
        existing_rows: values.choice("outbox.existing_rows", &EXISTING_ROWS)?,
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
    let message_prefix = values.parsed(key, |text| {
        match text.strip_prefix('/').and_then(|text| text.strip_suffix('/')) {
            Some(inner) => tables::pattern(inner).map(Selector::Pattern),
            None => Ok(Selector::Name(text.to_owned())),
        }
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

fn required(name: &str) -> Column {
    Column { name: name.to_owned(), required: true }
}

fn if_present(name: &str) -> Column {
    Column { name: name.to_owned(), required: false }
}

fn columns(values: Values) -> Result<Columns, Fault> {
    let column = |role: &str, default: Option<Column>| {
        let key = format!("outbox.columns.{role}");
        if values.is_false(&key) {
            return Ok(None);
        }
        if values.text(&key).is_err() {
            return Err(values.fault(
                &key,
                "names no column",
                match role {
                    "payload" => "write its name in quotes",
                    _ => "write its name in quotes, or false",
                },
            ));
        }
        Ok(values.parsed(&key, names::identifier)?.map(|name| required(&name)).or(default))
    };
    let is_required = !ignores_missing(values)?;
    Ok(Columns {
        id: column("id", Some(required("id")))?,
        key: column("key", Some(required("aggregateid")))?,
        event_type: column("type", Some(required("type")))?,
        payload: column("payload", Some(required("payload")))?,
        headers: column("headers", Some(if_present("headers")))?,
        created_at: column("created_at", Some(if_present("created_at")))?,
        timestamp: column("timestamp", None)?,
        schema_version: column("schema_version", None)?,
        partition: column("partition", None)?.map(|it| Column { required: is_required, ..it }),
        trace_context: column("trace_context", None)?.map(|it| if_present(&it.name)),
    })
}

fn headers(values: Values, may_repeat: bool) -> Result<Vec<HeaderColumn>, Fault> {
    let listed = column_list(values, "outbox.headers", |header, earlier| {
        if header == "id" && !may_repeat || header.starts_with("postrider.") {
            Some("takes a name of the relay's own (id, postrider.*)")
        } else {
            (!may_repeat && earlier.iter().any(|other| other.header == header))
                .then_some("repeats an earlier header")
        }
    })?;
    let default = |name: &str| HeaderColumn { column: if_present(name), header: name.into() };
    Ok(listed.unwrap_or_else(|| DEFAULT_HEADERS.map(default).into()))
}

/// Reads a list of "column" or "column:name". `name_problem` returns what is wrong with a name.
pub fn column_list(
    values: Values,
    key: &str,
    name_problem: impl Fn(&str, &[HeaderColumn]) -> Option<&'static str>,
) -> Result<Option<Vec<HeaderColumn>>, Fault> {
    if values.is_false(key) {
        return Ok(Some(Vec::new()));
    }
    let Some(items) = values.list(key)? else { return Ok(None) };
    let required = !ignores_missing(values)?;
    let mut placed = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let read =
            column_and_name(item).and_then(|(name, header)| match name_problem(&header, &placed) {
                Some(problem) => invalid(problem, "give it another name, as in \"column:name\""),
                None => Ok(HeaderColumn { column: Column { name, required }, header }),
            });
        placed.push(read.map_err(|invalid| values.item_fault(key, index, invalid))?);
    }
    Ok(Some(placed))
}

fn ignores_missing(values: Values) -> Result<bool, Fault> {
    let choices = [("reject", false), ("ignore", true)];
    Ok(values.choice("outbox.missing_columns", &choices)?.unwrap_or(false))
}

fn column_and_name(item: &str) -> Result<(String, String), InvalidValue> {
    let form = "write \"column\" or \"column:name\"";
    let (column, name) = match names::split_unquoted(item, ':')[..] {
        [column] => (names::identifier(column)?, None),
        [column, name] => (names::identifier(column)?, Some(name.trim())),
        _ => return invalid("has more than one colon", form),
    };
    let name = name.unwrap_or(&column).to_owned();
    if name.is_empty() || name.contains(char::is_control) {
        return invalid("gives no printable name", form);
    }
    Ok((column, name))
}
