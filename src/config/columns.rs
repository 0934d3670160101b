//! The columns of an outbox, and the role of each.

use std::collections::BTreeMap;

use super::members::{Decode, Derived, DerivedFrom};
use super::names::{self, TopicPart};
use super::values::{InvalidValue, Values, invalid};
use crate::model::{Fault, nearest, with_suggestion};

const DEFAULT_HEADERS: [&str; 4] = ["type", "correlation_id", "traceparent", "tracestate"];
const ROLES: [&str; 10] = [
    "id",
    "key",
    "type",
    "payload",
    "headers",
    "created_at",
    "timestamp",
    "schema_version",
    "partition",
    "trace_context",
];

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
    /// Any column that the outbox names may be one of these, which the table does not have.
    pub derived: Vec<Derived>,
    /// The column that each further name stands for, and each role that is a member.
    aliases: BTreeMap<String, String>,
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

/// Under a pattern of tables, `{schema}` and `{table}` are those of each row's table.
pub fn read(values: Values, has_pattern: bool) -> Result<Columns, Fault> {
    let (mut derived, mut aliases) = (Vec::new(), BTreeMap::new());
    for (alias, from) in [("schema", DerivedFrom::Schema), ("table", DerivedFrom::Table)] {
        if has_pattern {
            aliases.insert(alias.to_owned(), format!("postrider.{alias}"));
            derived.push(Derived { name: format!("postrider.{alias}"), from });
        }
    }
    let mut column = |role: &str, default: Option<Column>| {
        let key = format!("outbox.columns.{role}");
        if values.is_false(&key) {
            return Ok(None);
        }
        if values.text(&key).is_err() {
            let or_false = if role == "payload" { "" } else { ", or false" };
            return Err(values.fault(
                &key,
                "names no column",
                format!("write its name in quotes{or_false}"),
            ));
        }
        if let Some(name) = values.parsed(&key, names::identifier)? {
            aliases.extend((!ROLES.contains(&role)).then(|| (role.to_owned(), name.clone())));
            return Ok(Some(required(&name)));
        }
        let usual = if role == "payload" { Decode::Json } else { Decode::Text };
        let Some(member) = Derived::read(values, &key, usual)? else { return Ok(default) };
        if role == "created_at"
            || role != "payload"
                && matches!(member.from, DerivedFrom::Member { decode: Decode::Base64, .. })
        {
            let (problem, fix) = match role {
                "created_at" => (
                    "cannot be a member, since SQL compares and sorts it",
                    "name a column, or use outbox.columns.timestamp",
                ),
                _ => ("is decoded from Base64, which only a payload can be", "remove its decode"),
            };
            return Err(values.fault(&key, problem, fix));
        }
        let column = required(&member.name);
        aliases.insert(role.to_owned(), member.name.clone());
        derived.extend(Some(member).filter(|it| !derived.contains(it)));
        Ok(Some(column))
    };
    for name in further_names(values) {
        column(name, None)?;
    }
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
        derived,
        aliases,
    })
}

fn further_names<'a>(values: Values<'a>) -> impl Iterator<Item = &'a str> {
    let names = values.below("outbox.columns").filter_map(|(_, rest)| rest.split('.').next());
    names.filter(|name| !ROLES.contains(name))
}

impl Columns {
    /// The column that a name in another key stands for.
    pub(super) fn resolve(&self, name: &str) -> String {
        self.aliases.get(name).map_or(name, String::as_str).to_owned()
    }

    pub fn derived(&self, name: &str) -> Option<&DerivedFrom> {
        self.derived.iter().find(|it| it.name == name).map(|it| &it.from)
    }

    /// The table's own column that a column's values come from.
    pub fn source_of<'a>(&'a self, name: &'a str) -> &'a str {
        match self.derived(name) {
            Some(DerivedFrom::Member { column, .. }) => column,
            _ => name,
        }
    }

    pub(super) fn topic(&self, values: Values) -> Result<Vec<TopicPart>, Fault> {
        let mut topic =
            values.parsed("outbox.topic", names::topic_template)?.unwrap_or_else(|| {
                vec![
                    TopicPart::Text("outbox.event.".into()),
                    TopicPart::Column("aggregatetype".into()),
                ]
            });
        for part in &mut topic {
            if let TopicPart::Column(name) = part {
                *name = self.resolve(name);
            }
        }
        Ok(topic)
    }

    /// Fails on a further name whose column is not among those `in_use`. It may be a misspelt role.
    pub(super) fn check_further_names(
        &self,
        values: Values,
        in_use: &[&String],
    ) -> Result<(), Fault> {
        let is_unused =
            |name: &&str| !self.aliases.get(*name).is_some_and(|it| in_use.contains(&it));
        let Some(name) = further_names(values).find(is_unused) else { return Ok(()) };
        let near = nearest(name, ROLES).map(|role| format!("outbox.columns.{role}"));
        let fix = with_suggestion(
            near.as_deref(),
            &format!("write {{{name}}} in outbox.topic, or remove it"),
        );
        Err(values.fault(
            &format!("outbox.columns.{name}"),
            "is no role, and outbox.topic does not use it",
            fix,
        ))
    }

    pub(super) fn headers(
        &self,
        values: Values,
        may_repeat: bool,
    ) -> Result<Vec<HeaderColumn>, Fault> {
        let listed = self.list(values, "outbox.headers", |header, earlier| {
            if header == "id" && !may_repeat || header.starts_with("postrider.") {
                Some("takes a name of the relay's own (id, postrider.*)")
            } else {
                (!may_repeat && earlier.iter().any(|other| other.header == header))
                    .then_some("repeats an earlier header")
            }
        })?;
        let default = |name: &str| HeaderColumn {
            column: if_present(&self.resolve(name)),
            header: name.into(),
        };
        Ok(listed.unwrap_or_else(|| DEFAULT_HEADERS.map(default).into()))
    }

    /// Reads a list of "column" or "column:name". `name_problem` returns what is wrong with a name.
    pub(super) fn list(
        &self,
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
                None => Ok(HeaderColumn {
                    column: Column { name: self.resolve(&name), required },
                    header,
                }),
            }
        })
    }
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
