//! The columns of an outbox, and the role of each.

use super::names;
use super::values::{InvalidValue, Values, invalid};
use crate::model::Fault;

const DEFAULT_HEADERS: [&str; 4] = ["type", "correlation_id", "traceparent", "tracestate"];

/// `None` is a column set to `false`, or one that has no default.
#[derive(Clone, Debug)]
pub struct Columns {
    pub id: Option<Column>,
    pub key: Option<Column>,
    pub event_type: Option<Column>,
    pub payload: Option<Column>,
    pub headers: Option<Column>,
    pub created_at: Option<Column>,
    pub timestamp: Option<Column>,
    pub schema_version: Option<Column>,
    pub partition: Option<Column>,
    pub trace_context: Option<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// False for a default that applies only if the table has such a column.
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderColumn {
    pub column: Column,
    pub header: String,
}

fn required(name: &str) -> Column {
    Column { name: name.to_owned(), required: true }
}

fn if_present(name: &str) -> Column {
    Column { name: name.to_owned(), required: false }
}

pub fn read(values: Values) -> Result<Columns, Fault> {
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

pub fn headers(values: Values, may_repeat: bool) -> Result<Vec<HeaderColumn>, Fault> {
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
    let required = !ignores_missing(values)?;
    values.parsed_list(key, |item, earlier| {
        let (name, header) = column_and_name(item)?;
        match name_problem(&header, earlier) {
            Some(problem) => invalid(problem, "give it another name, as in \"column:name\""),
            None => Ok(HeaderColumn { column: Column { name, required }, header }),
        }
    })
}

fn ignores_missing(values: Values) -> Result<bool, Fault> {
    values.is_second("outbox.missing_columns", ["reject", "ignore"])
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
