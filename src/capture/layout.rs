//! Which of a table's columns make which part of an event.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use uuid::Uuid;

use super::{RESENT_HEADER, TOPIC_COLUMN, headers, timestamp};
use crate::config::{Column, Outbox, TopicPart};
use crate::model::{BadEvent, BadKind, Event, Fault, Header, Position, Relation, Row, nearest};

pub(super) const BYTEA: u32 = 17;

/// Where a row came from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub position: Position,
    pub commit_time_ms: i64,
    /// Keeps the ids derived from positions apart from those of any other stream.
    pub lineage: &'a str,
}

/// An event, complete unless it has a `flaw`.
pub struct Captured<'a> {
    pub event: Event<'a>,
    pub flaw: Option<BadEvent>,
}

enum TopicPiece {
    Text(String),
    Column(usize),
}

/// An outbox's settings, fitted to one shape of its table. Columns are places in the row.
pub struct Layout {
    /// The outbox's place in the configuration.
    pub outbox: usize,
    pub relation: Relation,
    topic: Vec<TopicPiece>,
    id: Option<usize>,
    key: Option<usize>,
    event_type: Option<usize>,
    payload: Option<usize>,
    schema_version: Option<usize>,
    timestamp: Option<usize>,
    header_object: Option<usize>,
    header_columns: Vec<(usize, String)>,
    zone: TimeZone,
}

/// Each column that the outbox reads if the table has it, with the key that names it.
fn named_columns(outbox: &Outbox) -> impl Iterator<Item = (&'static str, &str, bool)> {
    let columns = &outbox.columns;
    let single = [
        ("outbox.columns.id", &columns.id),
        ("outbox.columns.key", &columns.key),
        ("outbox.columns.type", &columns.event_type),
        ("outbox.columns.payload", &columns.payload),
        ("outbox.columns.headers", &columns.headers),
        ("outbox.columns.created_at", &columns.created_at),
        ("outbox.columns.timestamp", &columns.timestamp),
        ("outbox.columns.schema_version", &columns.schema_version),
    ];
    let in_topic = outbox.topic.iter().filter_map(|part| match part {
        TopicPart::Column(name) => Some(("outbox.topic", name.as_str(), true)),
        TopicPart::Text(_) => None,
    });
    (single.into_iter().filter_map(|(key, column)| Some((key, column.as_ref()?))))
        .chain(outbox.headers.iter().map(|header| ("outbox.headers", &header.column)))
        .map(|(key, column)| (key, column.name.as_str(), column.required))
        .chain(in_topic)
}

pub fn used_columns(outbox: &Outbox) -> Vec<&str> {
    named_columns(outbox).map(|(_, name, _)| name).collect()
}

fn place(relation: &Relation, name: &str) -> Option<usize> {
    relation.columns.iter().position(|column| column.name == name)
}

fn require(relation: &Relation, key: &str, name: &str) -> Result<usize, Fault> {
    place(relation, name).ok_or_else(|| {
        let names = || relation.columns.iter().map(|column| column.name.as_str());
        let or_none = if key.starts_with("outbox.columns") { ", or set it to false" } else { "" };
        let fix = match nearest(name, names()) {
            Some(near) => {
                format!("did you mean \"{near}\"? Name the right column in {key}{or_none}")
            }
            None => format!("name one of its columns in {key}{or_none}"),
        };
        Fault::config(format!("{} has no column \"{name}\", which {key} names", relation.table))
            .why(format!("The WAL carries these: {}.", names().collect::<Vec<_>>().join(", ")))
            .fix(fix)
    })
}

impl Layout {
    /// Checks that the table has every column that the configuration insists on.
    pub fn check(outbox: &Outbox, relation: &Relation) -> Result<(), Fault> {
        named_columns(outbox)
            .filter(|(_, _, required)| *required)
            .try_for_each(|(key, name, _)| require(relation, key, name).map(drop))
    }

    /// Needs only the columns that no event can do without. Any other may have been added after
    /// these rows were written, and counts as NULL.
    pub fn fit(index: usize, outbox: &Outbox, relation: Relation) -> Result<Layout, Fault> {
        let essential = |key, column: &Option<Column>| {
            column.as_ref().map(|column| require(&relation, key, &column.name)).transpose()
        };
        let optional = |column: &Option<Column>| place(&relation, &column.as_ref()?.name);
        let topic = outbox.topic.iter().map(|part| match part {
            TopicPart::Text(text) => Ok(TopicPiece::Text(text.clone())),
            TopicPart::Column(name) => {
                require(&relation, "outbox.topic", name).map(TopicPiece::Column)
            }
        });
        let header_columns = outbox.headers.iter().filter_map(|header| {
            Some((place(&relation, &header.column.name)?, header.header.clone()))
        });
        let resent = place(&relation, RESENT_HEADER).map(|at| (at, RESENT_HEADER.to_owned()));
        let topic = match place(&relation, TOPIC_COLUMN) {
            Some(column) => vec![TopicPiece::Column(column)],
            None => topic.collect::<Result<_, _>>()?,
        };
        let columns = &outbox.columns;
        Ok(Layout {
            outbox: index,
            id: essential("outbox.columns.id", &columns.id)?,
            key: essential("outbox.columns.key", &columns.key)?,
            event_type: essential("outbox.columns.type", &columns.event_type)?,
            payload: essential("outbox.columns.payload", &columns.payload)?,
            topic,
            schema_version: optional(&columns.schema_version),
            timestamp: optional(&columns.timestamp),
            header_object: optional(&columns.headers),
            header_columns: header_columns.chain(resent).collect(),
            zone: outbox.encoding.assume_timezone.clone().unwrap_or(TimeZone::UTC),
            relation,
        })
    }

    pub fn payload_column(&self) -> Option<usize> {
        self.payload
    }

    pub fn capture<'a>(&'a self, row: &Row<'a>, origin: Origin<'_>) -> Captured<'a> {
        let value = |column: Option<usize>| row.get(column?).copied().flatten();
        let mut flaw = None;
        let mut spoil = |kind, column: usize, problem: &str| {
            let name = &self.relation.columns[column].name;
            flaw.get_or_insert_with(|| BadEvent::new(kind, format!("column {name} {problem}")));
        };

        let mut topic = String::with_capacity(64);
        for piece in &self.topic {
            match *piece {
                TopicPiece::Text(ref text) => topic.push_str(text),
                TopicPiece::Column(column) => match value(Some(column)) {
                    Some(text) => topic.push_str(text),
                    None => spoil(BadKind::InvalidTopic, column, "is NULL, and the topic needs it"),
                },
            }
        }

        if let (Some(column), None) = (self.id, value(self.id)) {
            spoil(BadKind::InvalidRow, column, "is NULL, and the event needs an id");
        }

        let mut headers: Vec<_> = (self.header_columns.iter())
            .filter_map(|(column, name)| {
                Some(Header { name: name.into(), value: Some(value(Some(*column))?.into()) })
            })
            .collect();
        if let Some((column, json)) = self.header_object.zip(value(self.header_object))
            && let Err(problem) = headers::append(json, &mut headers)
        {
            spoil(BadKind::InvalidRow, column, problem);
        }

        let mut timestamp_ms = origin.commit_time_ms;
        if let Some((column, text)) = self.timestamp.zip(value(self.timestamp)) {
            match timestamp::to_millis(text, &self.zone) {
                Some(millis) => timestamp_ms = millis,
                None => spoil(BadKind::InvalidRow, column, "is not a definite time after 1970"),
            }
        }

        let event = Event {
            position: origin.position,
            id: value(self.id).map_or_else(|| derived_id(origin).into(), Cow::Borrowed),
            topic: topic.into(),
            key: value(self.key).map(Cow::Borrowed),
            event_type: value(self.event_type).map(Cow::Borrowed),
            schema_version: value(self.schema_version).map(Cow::Borrowed),
            payload: self.payload.zip(value(self.payload)).map(|(at, text)| self.bytes(at, text)),
            headers,
            timestamp_ms,
        };
        Captured { event, flaw }
    }

    fn bytes<'a>(&self, column: usize, text: &'a str) -> Cow<'a, [u8]> {
        let is_bytea = self.relation.columns[column].type_oid == BYTEA;
        let decoded =
            text.strip_prefix("\\x").filter(|_| is_bytea).and_then(|d| hex::decode(d).ok());
        decoded.map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned)
    }
}

/// The same each time the row is read, so that consumers can tell a repeat.
fn derived_id(origin: Origin<'_>) -> String {
    let name = format!("postrider:{}:{}", origin.lineage, origin.position);
    Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).to_string()
}
