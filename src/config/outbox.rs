//! An `[outbox]` section: a table, and how its rows become events.

use std::time::Duration;

use super::document::Entries;
use super::settings::{Column, Columns, ExistingRows, HeaderColumn, Outbox, TopicPart};
use super::values::{Flaw, Values, flaw};
use super::{encoding, names};
use crate::model::{Fault, TableName, printable};

pub const EXISTING_ROWS: [(&str, ExistingRows); 2] =
    [("publish", ExistingRows::Publish), ("skip", ExistingRows::Skip)];
const DEFAULT_HEADERS: [&str; 4] = ["type", "correlation_id", "traceparent", "tracestate"];
const LONGEST_RETENTION: Duration = Duration::from_secs(20 * 31_557_600);

pub fn read_all(shared: Values, sections: &[Entries]) -> Result<Vec<Outbox>, Fault> {
    let mut outboxes: Vec<Outbox> = Vec::new();
    for section in sections {
        // An outbox's own encoding lies over the shared one, key by key.
        let mut entries = shared.entries.clone();
        for (key, entry) in section {
            let key =
                key.strip_prefix("outbox.").filter(|k| k.starts_with("encoding.")).unwrap_or(key);
            entries.insert(key.to_owned(), entry.clone());
        }
        let values = Values { entries: &entries, ..shared };
        let outbox = read(values)?;
        if outboxes.iter().any(|earlier| earlier.table == outbox.table) {
            let problem = format!("names {} a second time", printable(&outbox.table.to_string()));
            return Err(values.fault("outbox.table", problem, "give each outbox its own table"));
        }
        outboxes.push(outbox);
    }
    Ok(outboxes)
}

fn read(values: Values) -> Result<Outbox, Fault> {
    let mut columns = columns(values)?;
    let retention = retention(values, &mut columns)?;
    Ok(Outbox {
        table: values
            .parsed("outbox.table", names::table)?
            .unwrap_or_else(|| TableName { schema: "public".into(), name: "outbox".into() }),
        topic: values.parsed("outbox.topic", names::topic_template)?.unwrap_or_else(|| {
            vec![TopicPart::Text("outbox.event.".into()), TopicPart::Column("aggregatetype".into())]
        }),
        columns,
        retention,
        headers: headers(values)?,
        existing_rows: values.choice("outbox.existing_rows", &EXISTING_ROWS)?,
        encoding: encoding::read(values)?,
    })
}

/// With a retention, the column of a row's age must exist.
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
    values.duration(key, Duration::from_secs(1)..=LONGEST_RETENTION)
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
                "write its name in quotes, or false",
            ));
        }
        Ok(values.parsed(&key, names::identifier)?.map(|name| required(&name)).or(default))
    };
    Ok(Columns {
        id: column("id", Some(required("id")))?,
        key: column("key", Some(required("aggregateid")))?,
        event_type: column("type", Some(required("type")))?,
        payload: column("payload", Some(required("payload")))?,
        headers: column("headers", Some(if_present("headers")))?,
        created_at: column("created_at", Some(if_present("created_at")))?,
        timestamp: column("timestamp", None)?,
        schema_version: column("schema_version", None)?,
    })
}

fn headers(values: Values) -> Result<Vec<HeaderColumn>, Fault> {
    let key = "outbox.headers";
    if values.is_false(key) {
        return Ok(Vec::new());
    }
    let Some(items) = values.list(key)? else {
        let default = |name: &str| HeaderColumn { column: if_present(name), header: name.into() };
        return Ok(DEFAULT_HEADERS.map(default).into());
    };
    let mut headers = Vec::new();
    for (index, item) in items.iter().enumerate() {
        headers.push(header(item, &headers).map_err(|flaw| values.item_fault(key, index, flaw))?);
    }
    Ok(headers)
}

fn header(item: &str, earlier: &[HeaderColumn]) -> Result<HeaderColumn, Flaw> {
    let form = "write \"column\" or \"column:header\"";
    let (column, header) = match names::split_unquoted(item, ':')[..] {
        [column] => (names::identifier(column)?, None),
        [column, header] => (names::identifier(column)?, Some(header.trim())),
        _ => return flaw("has more than one colon", form),
    };
    let header = header.unwrap_or(&column).to_owned();
    let rename = "give it another name, as in \"column:header\"";
    if header.is_empty() || header.contains(char::is_control) {
        flaw("gives no printable header name", form)
    } else if header == "id" || header.starts_with("postrider.") {
        flaw("takes a name of the relay's own (id, postrider.*)", rename)
    } else if earlier.iter().any(|other| other.header == header) {
        flaw("repeats an earlier header", rename)
    } else {
        Ok(HeaderColumn { column: required(&column), header })
    }
}
