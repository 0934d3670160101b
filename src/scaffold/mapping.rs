//! Guesses the role of each column in an existing outbox table.

use super::survey::{Column, Table};
use crate::codec;
use crate::config::Format;
use crate::config::spelling::identifier;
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

pub struct OutboxMapping {
    pub topic: String,
    /// The keys of `outbox.columns` and their columns. `None` is written as `false`.
    pub columns: Vec<(&'static str, Option<String>)>,
    /// Items of `outbox.headers`, where the default would miss a column.
    pub headers: Option<Vec<String>>,
    pub has_rows: bool,
    pub format: Format,
}

impl OutboxMapping {
    /// The mapping for the table in the bundled migration, which the defaults match.
    pub fn recommended() -> OutboxMapping {
        let topic = "outbox.event.{aggregatetype}".into();
        OutboxMapping {
            topic,
            columns: Vec::new(),
            headers: None,
            has_rows: false,
            format: Format::Avro,
        }
    }

    pub fn for_table(table: &Table, relay_name: &str) -> Result<OutboxMapping, Fault> {
        let assignments = assignments(&table.columns);
        let column = |role| {
            assignments.iter().find(|(assigned, _)| *assigned == role).map(|(_, found)| *found)
        };
        let name = |role| column(role).map(|found| found.name.clone());
        let Some(payload) = column(Role::Payload) else {
            let table = printable(&table.name.to_string());
            return Err(Fault::config(format!("no column of {table} looks like a payload")).fix(
                "choose another table with --table; or leave --database out, and then set \
                 outbox.columns.payload",
            ));
        };

        let mut columns = vec![
            ("id", name(Role::Id)),
            ("key", name(Role::Key)),
            ("type", name(Role::Type)),
            ("payload", name(Role::Payload)),
        ];
        // Write `false` for an unsuitable column with the default name, or it would be used.
        for (key, role) in [("headers", Role::Headers), ("created_at", Role::CreatedAt)] {
            if name(role).is_some() || table.columns.iter().any(|column| column.name == key) {
                columns.push((key, name(role)));
            }
        }
        let headers: Vec<_> = assignments
            .iter()
            .filter_map(|(role, column)| match role {
                Role::Type => Some((&column.name, "type")),
                Role::Header(header) => Some((&column.name, *header)),
                _ => None,
            })
            .collect();
        let item = |(column, header): &(&String, &str)| format!("{}:{header}", identifier(column));
        Ok(OutboxMapping {
            topic: match (name(Role::Topic), name(Role::AggregateType)) {
                (Some(topic), _) => format!("{{{}}}", identifier(&topic)),
                (None, Some(aggregate)) => format!("outbox.event.{{{}}}", identifier(&aggregate)),
                (None, None) => format!("outbox.event.{relay_name}"),
            },
            columns,
            headers: (headers.iter().any(|(column, header)| column != header))
                .then(|| headers.iter().map(item).collect()),
            has_rows: false,
            format: match (payload.type_name.as_str(), column(Role::Type)) {
                ("bytea", _) => Format::Raw,
                (_, Some(_)) => Format::Avro,
                ("json" | "jsonb", None) => Format::Json,
                (_, None) => Format::Raw,
            },
        })
    }

    /// Adjusts the settings for a table that already has rows, and returns notes for the user.
    pub fn adjust_for_existing_rows(&mut self) -> Vec<String> {
        self.has_rows = true;
        let mut notes = vec![
            "The table has rows, and the first start will publish them. If another relay already \
             has, set outbox.existing_rows = \"skip\"."
                .to_owned(),
        ];
        if self.format == Format::Avro {
            self.format = Format::AvroWrapped;
            notes.push(
                "Its events have no Avro schemas yet, so they are wrapped as they are. Once \
                 schemas/ describes them, set encoding.format = \"avro\"."
                    .into(),
            );
        }
        notes
    }

    pub fn uses_schemas(&self) -> bool {
        codec::of(self.format).uses_registry()
    }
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
                    let plain = column.name.to_lowercase().replace(['_', '-', ' '], "");
                    strsim::normalized_damerau_levenshtein(&plain, name) >= min_similarity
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
