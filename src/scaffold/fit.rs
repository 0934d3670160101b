//! Guesses the role of each column in an existing outbox table.

use super::survey::{Column, Table};
use crate::config::Format;
use crate::config::spelling::identifier;
use crate::model::{Fault, printable};

const JSON: &[&str] = &["json", "jsonb"];
const PAYLOAD: &[&str] = &["json", "jsonb", "text", "varchar", "bytea"];
const TIME: &[&str] = &["timestamptz", "timestamp"];
const ANY: &[&str] = &[];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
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
const PARTS: [(Part, &[&str], &[&str]); 11] = [
    (Part::Id, ANY, &["id", "eventid", "messageid", "outboxid", "uuid"]),
    (Part::Key, ANY, &["aggregateid", "key", "partitionkey", "messagekey", "eventkey", "entityid"]),
    (Part::Type, ANY, &["type", "eventtype", "messagetype", "eventname", "kind"]),
    (
        Part::Payload,
        PAYLOAD,
        &["payload", "data", "body", "eventdata", "content", "message", "value"],
    ),
    (Part::Headers, JSON, &["headers", "messageheaders"]),
    (
        Part::CreatedAt,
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
    (Part::Topic, ANY, &["topic", "topicname", "destination"]),
    (Part::AggregateType, ANY, &["aggregatetype", "entitytype", "aggregate"]),
    (Part::Header("correlation_id"), ANY, &["correlationid"]),
    (Part::Header("traceparent"), ANY, &["traceparent"]),
    (Part::Header("tracestate"), ANY, &["tracestate"]),
];

/// Allows one typo in a name of ordinary length. "aggregateid" and "aggregatetype" differ by more.
const LEAST_LIKENESS: f64 = 0.85;

pub struct Fit {
    pub topic: String,
    /// The keys of `outbox.columns` and their columns. `None` is written as `false`.
    pub columns: Vec<(&'static str, Option<String>)>,
    /// Items of `outbox.headers`, where the default would miss a column.
    pub headers: Option<Vec<String>>,
    pub has_rows: bool,
    pub format: Format,
}

impl Fit {
    /// The mapping for the table in the bundled migration, which the defaults match.
    pub fn recommended() -> Fit {
        let topic = "outbox.event.{aggregatetype}".into();
        Fit { topic, columns: Vec::new(), headers: None, has_rows: false, format: Format::Avro }
    }

    pub fn to(table: &Table, relay_name: &str) -> Result<Fit, Fault> {
        let cast = cast(&table.columns);
        let column =
            |part| cast.iter().find(|(played, _)| *played == part).map(|(_, found)| *found);
        let name = |part| column(part).map(|found| found.name.clone());
        let Some(payload) = column(Part::Payload) else {
            let table = printable(&table.name.to_string());
            return Err(Fault::config(format!("no column of {table} looks like a payload")).fix(
                "choose another table with --table; or leave --database out, and then set \
                 outbox.columns.payload",
            ));
        };

        let mut columns = vec![
            ("id", name(Part::Id)),
            ("key", name(Part::Key)),
            ("type", name(Part::Type)),
            ("payload", name(Part::Payload)),
        ];
        // Write `false` for an unsuitable column with the default name, or it would be used.
        for (key, part) in [("headers", Part::Headers), ("created_at", Part::CreatedAt)] {
            if name(part).is_some() || table.columns.iter().any(|column| column.name == key) {
                columns.push((key, name(part)));
            }
        }
        let headers: Vec<_> = cast
            .iter()
            .filter_map(|(part, column)| match part {
                Part::Type => Some((&column.name, "type")),
                Part::Header(header) => Some((&column.name, *header)),
                _ => None,
            })
            .collect();
        let item = |(column, header): &(&String, &str)| format!("{}:{header}", identifier(column));
        Ok(Fit {
            topic: match (name(Part::Topic), name(Part::AggregateType)) {
                (Some(topic), _) => format!("{{{}}}", identifier(&topic)),
                (None, Some(aggregate)) => format!("outbox.event.{{{}}}", identifier(&aggregate)),
                (None, None) => format!("outbox.event.{relay_name}"),
            },
            columns,
            headers: (headers.iter().any(|(column, header)| column != header))
                .then(|| headers.iter().map(item).collect()),
            has_rows: false,
            format: match (payload.type_name.as_str(), column(Part::Type)) {
                ("bytea", _) => Format::Raw,
                (_, Some(_)) => Format::Avro,
                ("json" | "jsonb", None) => Format::Json,
                (_, None) => Format::Raw,
            },
        })
    }

    /// Adjusts the settings for a table that already has rows, and returns notes for the user.
    pub fn allow_for_rows(&mut self) -> Vec<String> {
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
        matches!(self.format, Format::Avro | Format::AvroWrapped)
    }
}

/// Assigns at most one column to each role, and at most one role to each column.
fn cast(columns: &[Column]) -> Vec<(Part, &Column)> {
    let mut cast: Vec<(Part, &Column)> = Vec::new();
    // Exact names are matched first, so that a similar name cannot take another role's column.
    for round in [Round::Exact, Round::Near, Round::Shape] {
        for (part, types, names) in PARTS {
            let free: Vec<_> = columns
                .iter()
                .filter(|column| types.is_empty() || types.contains(&column.type_name.as_str()))
                .filter(|column| cast.iter().all(|(_, taken)| taken.name != column.name))
                .collect();
            if cast.iter().all(|(played, _)| *played != part) {
                cast.extend(round.choose(part, names, &free).map(|column| (part, column)));
            }
        }
    }
    cast
}

#[derive(Clone, Copy)]
enum Round {
    Exact,
    Near,
    /// Matches by primary key or by type, whatever the name.
    Shape,
}

impl Round {
    fn choose<'a>(self, part: Part, names: &[&str], free: &[&'a Column]) -> Option<&'a Column> {
        let named = |least: f64| {
            names.iter().find_map(|name| {
                free.iter().copied().find(|column| {
                    let plain = column.name.to_lowercase().replace(['_', '-', ' '], "");
                    strsim::normalized_damerau_levenshtein(&plain, name) >= least
                })
            })
        };
        match (self, part) {
            (Round::Exact, _) => named(1.0),
            (Round::Near, _) => named(LEAST_LIKENESS),
            (Round::Shape, Part::Id) => free.iter().copied().find(|column| column.is_primary_key),
            (Round::Shape, Part::Payload) => {
                let mut json = free.iter().filter(|column| JSON.contains(&&*column.type_name));
                json.next().filter(|_| json.next().is_none()).copied()
            }
            (Round::Shape, _) => None,
        }
    }
}
