//! Maps an outbox table's columns to the parts of an event.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use uuid::Uuid;

use super::router::Router;
use super::{RESENT_HEADER, TOPIC_COLUMN, headers, timestamp};
use crate::codec::{EncodeError, Encoder};
use crate::config::{Column, Outbox, Rewrite, TopicPart};
use crate::model::{
    BadEvent, BadKind, ColumnDefinition, Event, Fault, Header, Position, Record, Relation, Row,
    nearest,
};

pub(super) const BYTEA: u32 = 17;

/// Where a row came from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub position: Position,
    pub commit_time_ms: i64,
    /// Makes the ids derived from positions differ from those of any other stream.
    pub lineage: &'a str,
}

/// An event from an outbox. It may be incomplete if `bad_event` is set.
pub struct Captured<'a> {
    pub event: Event<'a>,
    pub bad_event: Option<BadEvent>,
}

enum TopicPiece {
    Text(String),
    Column(usize),
}

/// An outbox's settings, resolved for one schema of its table. Columns are indexes into the row.
pub struct Layout {
    /// The outbox's index in the configuration.
    pub outbox: usize,
    pub relation: Relation,
    topic: Vec<TopicPiece>,
    rewrite: Option<Rewrite>,
    pub(super) id: Option<usize>,
    pub(super) key: Option<usize>,
    event_type: Option<usize>,
    pub(super) payload: Option<usize>,
    schema_version: Option<usize>,
    partition: Option<usize>,
    trace_context: Option<usize>,
    timestamp: Option<usize>,
    header_object: Option<usize>,
    header_columns: Vec<(usize, String)>,
    zone: TimeZone,
    pub(super) tombstone_on_empty: bool,
    /// The columns that the configuration requires.
    pub(super) required: Vec<usize>,
    pub(super) router: Option<Box<Router>>,
}

/// Each column that the outbox reads: the key that names it, its name, and whether it is required.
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
        ("outbox.columns.partition", &columns.partition),
        ("outbox.columns.trace_context", &columns.trace_context),
    ];
    let envelope = outbox.debezium.iter().flat_map(|style| &style.envelope);
    let in_topic = outbox.topic.iter().filter_map(|part| match part {
        TopicPart::Column(name) => Some(("outbox.topic", name.as_str(), true)),
        TopicPart::Text(_) => None,
    });
    (single.into_iter().filter_map(|(key, column)| Some((key, column.as_ref()?))))
        .chain(outbox.headers.iter().map(|header| ("outbox.headers", &header.column)))
        .chain(envelope.map(|field| ("outbox.envelope", &field.column)))
        .map(|(key, column)| (key, column.name.as_str(), column.required))
        .chain(in_topic)
}

pub fn used_columns(outbox: &Outbox) -> Vec<&str> {
    named_columns(outbox).map(|(_, name, _)| name).collect()
}

/// Warns about an outbox without a payload column, which is allowed but seldom intended.
pub fn tombstone_warning(outbox: &Outbox) -> Option<Fault> {
    outbox.columns.payload.is_none().then(|| {
        Fault::config(format!(
            "outbox.columns.payload is false, so every event of {} is a tombstone",
            outbox.table
        ))
        .why("Its record has no value. On a compacted topic that deletes its key.")
        .fix("name the payload's column in outbox.columns.payload")
    })
}

pub(super) fn column_index(relation: &Relation, name: &str) -> Option<usize> {
    relation.columns.iter().position(|column| column.name == name)
}

fn require(relation: &Relation, key: &str, name: &str) -> Result<usize, Fault> {
    column_index(relation, name).ok_or_else(|| {
        let names = || relation.columns.iter().map(|column| column.name.as_str());
        let or_none = match key {
            "outbox.columns.id" => "; with false, audit and resend do not work",
            "outbox.columns.key" => "; with false, events have no key and no order",
            "outbox.columns.type" => "; with false, the topic chooses the schema",
            _ => "",
        };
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
    /// Checks that the table has every column that the configuration requires.
    pub fn check(outbox: &Outbox, relation: &Relation) -> Result<(), Fault> {
        named_columns(outbox)
            .filter(|(_, _, required)| *required)
            .try_for_each(|(key, name, _)| require(relation, key, name).map(drop))
    }

    /// Resolves the outbox's columns in `relation`. Only those that every event needs must exist:
    /// any other may have been added after these rows were written, and counts as NULL. Debezium's
    /// style looks up column types by name in `definitions`, and defaults to text.
    pub fn new(
        index: usize,
        outbox: &Outbox,
        relation: Relation,
        definitions: &[ColumnDefinition],
    ) -> Result<Layout, Fault> {
        let essential = |key, column: &Option<Column>| {
            column.as_ref().map(|column| require(&relation, key, &column.name)).transpose()
        };
        let optional = |column: &Option<Column>| column_index(&relation, &column.as_ref()?.name);
        let topic = outbox.topic.iter().map(|part| match part {
            TopicPart::Text(text) => Ok(TopicPiece::Text(text.clone())),
            TopicPart::Column(name) => {
                require(&relation, "outbox.topic", name).map(TopicPiece::Column)
            }
        });
        // In Debezium's style the router writes the headers.
        let plain_headers = outbox.headers.iter().filter(|_| outbox.debezium.is_none());
        let header_columns = plain_headers.filter_map(|header| {
            Some((column_index(&relation, &header.column.name)?, header.header.clone()))
        });
        let resent =
            column_index(&relation, RESENT_HEADER).map(|at| (at, RESENT_HEADER.to_owned()));
        let other_topic = column_index(&relation, TOPIC_COLUMN);
        let topic = match other_topic {
            Some(column) => vec![TopicPiece::Column(column)],
            None => topic.collect::<Result<_, _>>()?,
        };
        let required = named_columns(outbox).filter(|(_, _, required)| *required);
        let columns = &outbox.columns;
        Ok(Layout {
            outbox: index,
            id: essential("outbox.columns.id", &columns.id)?,
            key: essential("outbox.columns.key", &columns.key)?,
            event_type: essential("outbox.columns.type", &columns.event_type)?,
            payload: essential("outbox.columns.payload", &columns.payload)?,
            topic,
            rewrite: outbox.topic_rewrite.clone().filter(|_| other_topic.is_none()),
            schema_version: optional(&columns.schema_version),
            partition: optional(&columns.partition),
            trace_context: optional(&columns.trace_context),
            timestamp: optional(&columns.timestamp),
            header_object: optional(&columns.headers),
            header_columns: header_columns.chain(resent).collect(),
            zone: outbox.encoding.assume_timezone.clone().unwrap_or(TimeZone::UTC),
            tombstone_on_empty: outbox.tombstone_on_empty,
            required: required.filter_map(|(_, name, _)| column_index(&relation, name)).collect(),
            router: Router::new(outbox, &relation, definitions).map(Box::new),
            relation,
        })
    }

    pub fn payload_column(&self) -> Option<usize> {
        self.payload
    }

    pub fn capture<'a>(&'a self, row: &Row<'a>, origin: Origin<'_>) -> Captured<'a> {
        let mut captured = self.assemble(row, self.payload_in(row), origin);
        self.convert(row, &mut captured);
        captured
    }

    /// Encodes an event that this layout captured.
    pub fn encode<'a>(
        &'a self,
        encoder: &'a mut Encoder,
        event: &'a Event<'_>,
    ) -> Result<Record<'a>, EncodeError> {
        encoder.encode_event(self.outbox, event)
    }

    fn convert<'a>(&'a self, row: &Row<'_>, captured: &mut Captured<'a>) {
        if let Some(router) = &self.router {
            router.convert(self, row, |at| Ok(Some(router.of_cell(at, row[at]))), captured);
        }
    }

    /// Like `capture`, for a row whose payload was stored separately, as in [`Event::payload`].
    pub fn recapture<'a>(
        &'a self,
        row: &Row<'a>,
        payload: Option<&'a [u8]>,
        origin: Origin<'_>,
    ) -> Captured<'a> {
        let mut captured = self.assemble(row, payload.map(Cow::Borrowed), origin);
        let (Some(router), Some(column_index), Some(bytes)) = (&self.router, self.payload, payload)
        else {
            self.convert(row, &mut captured);
            return captured;
        };
        match router.cell_text(column_index, bytes) {
            Ok(text) => {
                let mut whole = row.to_vec();
                whole[column_index] = Some(&text);
                self.convert(&whole, &mut captured);
            }
            Err(problem) => {
                captured.bad_event.get_or_insert_with(|| {
                    self.bad_event(BadKind::InvalidRow, column_index, problem)
                });
            }
        }
        captured
    }

    pub(super) fn payload_in<'a>(&self, row: &Row<'a>) -> Option<Cow<'a, [u8]>> {
        let column_index = self.payload?;
        let text = row.get(column_index).copied().flatten()?;
        let is_dropped = self.tombstone_on_empty && self.router.is_none() && is_blank(text);
        (!is_dropped).then(|| self.bytes(column_index, text))
    }

    /// Builds the event, without the conversions of Debezium's style.
    pub(super) fn assemble<'a>(
        &'a self,
        row: &Row<'a>,
        payload: Option<Cow<'a, [u8]>>,
        origin: Origin<'_>,
    ) -> Captured<'a> {
        let value = |column: Option<usize>| row.get(column?).copied().flatten();
        let mut bad_event = None;
        let mut reject = |kind, column: usize, problem: &str| {
            bad_event.get_or_insert_with(|| self.bad_event(kind, column, problem));
        };

        let mut topic = String::with_capacity(64);
        for piece in &self.topic {
            match *piece {
                TopicPiece::Text(ref text) => topic.push_str(text),
                TopicPiece::Column(column) => match (value(Some(column)), &self.rewrite) {
                    (Some(text), None) => topic.push_str(text),
                    (Some(text), Some(rewrite)) => topic.push_str(&rewrite.apply(text)),
                    (None, _) => {
                        reject(BadKind::InvalidTopic, column, "is NULL, and the topic needs it")
                    }
                },
            }
        }

        if let (Some(column), None, None) = (self.id, value(self.id), &self.router) {
            reject(BadKind::InvalidRow, column, "is NULL, and the event needs an id");
        }

        let mut headers: Vec<_> = (self.header_columns.iter())
            .filter_map(|(column, name)| {
                Some(Header { name: name.into(), value: Some(value(Some(*column))?.into()) })
            })
            .collect();
        if let Some((column, json)) = self.header_object.zip(value(self.header_object))
            && let Err(problem) = headers::append(json, &mut headers)
        {
            reject(BadKind::InvalidRow, column, problem);
        }

        if let Some((column, properties)) = self.trace_context.zip(value(self.trace_context))
            && let Err(problem) = headers::append_trace(properties, &mut headers)
        {
            reject(BadKind::InvalidRow, column, problem);
        }

        let mut partition = None;
        if let Some((column, text)) = self.partition.zip(value(self.partition)) {
            partition = text.parse().ok().filter(|number| *number >= 0);
            if partition.is_none() {
                reject(BadKind::InvalidRow, column, "is not the number of a partition");
            }
        }

        let mut timestamp_ms = origin.commit_time_ms;
        if let Some((column, text)) = self.timestamp.zip(value(self.timestamp)) {
            match timestamp::to_millis(text, &self.zone) {
                Some(millis) => timestamp_ms = millis,
                None => reject(BadKind::InvalidRow, column, "is not a definite time after 1970"),
            }
        }

        let event = Event {
            position: origin.position,
            id: value(self.id).map_or_else(|| derived_id(origin).into(), Cow::Borrowed),
            topic: topic.into(),
            key: value(self.key).map(Cow::Borrowed),
            event_type: value(self.event_type).map(Cow::Borrowed),
            schema_version: value(self.schema_version).map(Cow::Borrowed),
            payload,
            headers,
            timestamp_ms,
            has_own_timestamp: value(self.timestamp).is_some(),
            partition,
            message: None,
            converted: None,
        };
        Captured { event, bad_event }
    }

    pub(super) fn bad_event(&self, kind: BadKind, column: usize, problem: &str) -> BadEvent {
        BadEvent::new(kind, format!("column {} {problem}", self.relation.columns[column].name))
    }

    fn bytes<'a>(&self, column: usize, text: &'a str) -> Cow<'a, [u8]> {
        let is_bytea = self.relation.columns[column].type_oid == BYTEA;
        let decoded =
            text.strip_prefix("\\x").filter(|_| is_bytea).and_then(|d| hex::decode(d).ok());
        decoded.map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned)
    }
}

/// Whether Java's `trim` would leave nothing of `text`.
pub fn is_blank(text: &str) -> bool {
    text.bytes().all(|byte| byte <= b' ')
}

/// Derives an id that is the same each time the row is read, so consumers can detect duplicates.
fn derived_id(origin: Origin<'_>) -> String {
    let name = format!("postrider:{}:{}", origin.lineage, origin.position);
    Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).to_string()
}
