//! Guesses the role of each column in an existing outbox table.

use super::section::{Section, placeholder};
use super::survey::{Column, Table, plain};
use crate::config::Format;
use crate::model::{Fault, printable};

const JSON: &[&str] = &["json", "jsonb"];
const PAYLOAD: &[&str] = &["json", "jsonb", "text", "varchar", "bytea"];
const TIME: &[&str] = &["timestamptz", "timestamp"];
const ANY: &[&str] = &[];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Id,
    Key,
    Type,
    Payload,
    Headers,
    CreatedAt,
    Topic,
    AggregateType,
    Header(&'static str),
}

/// Each role, the column types that it allows, and its usual names: the likeliest first, in lower
/// case and without underscores.
const ROLES: [(Role, &[&str], &[&str]); 11] = [
    (Role::Id, ANY, &["id", "eventid", "messageid", "outboxid", "uuid"]),
    (Role::Key, ANY, &["aggregateid", "key", "partitionkey", "messagekey", "eventkey", "entityid"]),
    (Role::Type, ANY, &["type", "eventtype", "messagetype", "eventname", "kind"]),
    (
        Role::Payload,
        PAYLOAD,
        &["payload", "data", "body", "eventdata", "content", "message", "value"],
    ),
    (Role::Headers, JSON, &["headers", "messageheaders"]),
    (
        Role::CreatedAt,
        TIME,
        &[
            "createdat",
            "created",
            "createdon",
            "insertedat",
            "occurredat",
            "occurredon",
            "timestamp",
        ],
    ),
    (Role::Topic, ANY, &["topic", "topicname", "destination"]),
    (Role::AggregateType, ANY, &["aggregatetype", "entitytype", "aggregate"]),
    (Role::Header("correlation_id"), ANY, &["correlationid"]),
    (Role::Header("traceparent"), ANY, &["traceparent"]),
    (Role::Header("tracestate"), ANY, &["tracestate"]),
];

/// Allows one typo in a name of ordinary length. "aggregateid" and "aggregatetype" differ by more.
const MIN_SIMILARITY: f64 = 0.85;

pub fn has_payload(table: &Table) -> bool {
    assignments(&table.columns).iter().any(|(role, _)| *role == Role::Payload)
}

/// The section for `table`, whose `outbox.table` is `selector`, and the format that suits it.
pub fn guess(
    table: &Table,
    selector: String,
    relay_name: &str,
) -> Result<(Section, Format), Fault> {
    let assignments = assignments(&table.columns);
    let column =
        |role| assignments.iter().find(|(assigned, _)| *assigned == role).map(|(_, found)| *found);
    let name = |role| column(role).map(|found| found.name.as_str());
    let Some(payload) = column(Role::Payload) else {
        let table = printable(&table.name.to_string());
        return Err(Fault::config(format!("no column of {table} looks like a payload")).fix(
            "choose another table with --table; or leave --database out, and then set \
             outbox.columns.payload",
        ));
    };

    let topic = match (name(Role::Topic), name(Role::AggregateType)) {
        (Some(topic), _) => placeholder(topic),
        (None, Some(aggregate)) => format!("outbox.event.{}", placeholder(aggregate)),
        (None, None) => format!("outbox.event.{relay_name}"),
    };
    let mut section = (Section::new(selector, &topic).column("id", name(Role::Id)))
        .column("key", name(Role::Key))
        .column("type", name(Role::Type))
        .column("payload", name(Role::Payload));
    // Write `false` for an unsuitable column with the default name, or it would be used.
    for (key, role) in [("headers", Role::Headers), ("created_at", Role::CreatedAt)] {
        if name(role).is_some() || table.columns.iter().any(|column| column.name == key) {
            section = section.column(key, name(role));
        }
    }
    let headers = Vec::from_iter(assignments.iter().filter_map(|(role, column)| match role {
        Role::Type => Some((column.name.as_str(), "type")),
        Role::Header(header) => Some((column.name.as_str(), *header)),
        _ => None,
    }));
    // The default finds the columns that are named as their headers.
    if headers.iter().any(|(column, header)| column != header) {
        section = section.headers(headers);
    }
    let format = match (payload.type_name.as_str(), column(Role::Type)) {
        ("bytea", _) => Format::Raw,
        (_, Some(_)) => Format::Avro,
        ("json" | "jsonb", None) => Format::Json,
        (_, None) => Format::Raw,
    };
    Ok((section, format))
}

/// Assigns at most one column to each role, and at most one role to each column.
fn assignments(columns: &[Column]) -> Vec<(Role, &Column)> {
    let mut assignments: Vec<(Role, &Column)> = Vec::new();
    // Exact names are matched first, so that a similar name cannot take another role's column.
    for pass in [MatchPass::Exact, MatchPass::Near, MatchPass::KeyOrType] {
        for (role, types, names) in ROLES {
            let free: Vec<_> = columns
                .iter()
                .filter(|column| types.is_empty() || types.contains(&column.type_name.as_str()))
                .filter(|column| assignments.iter().all(|(_, taken)| taken.name != column.name))
                .collect();
            if assignments.iter().all(|(assigned, _)| *assigned != role) {
                assignments.extend(pass.choose(role, names, &free).map(|column| (role, column)));
            }
        }
    }
    assignments
}

#[derive(Clone, Copy)]
enum MatchPass {
    Exact,
    Near,
    /// Matches by primary key or by type, whatever the name.
    KeyOrType,
}

impl MatchPass {
    fn choose<'a>(self, role: Role, names: &[&str], free: &[&'a Column]) -> Option<&'a Column> {
        let named = |min_similarity: f64| {
            names.iter().find_map(|name| {
                free.iter().copied().find(|column| {
                    strsim::normalized_damerau_levenshtein(&plain(&column.name), name)
                        >= min_similarity
                })
            })
        };
        match (self, role) {
            (MatchPass::Exact, _) => named(1.0),
            (MatchPass::Near, _) => named(MIN_SIMILARITY),
            (MatchPass::KeyOrType, Role::Id) => {
                free.iter().copied().find(|column| column.is_primary_key)
            }
            (MatchPass::KeyOrType, Role::Payload) => {
                let mut json = free.iter().filter(|column| JSON.contains(&&*column.type_name));
                json.next().filter(|_| json.next().is_none()).copied()
            }
            (MatchPass::KeyOrType, _) => None,
        }
    }
}
