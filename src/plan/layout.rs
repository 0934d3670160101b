//! Maps an outbox table's columns to the parts of an event.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::message::MessageRow;
use super::outbox_columns::{
    BYTEA, TEXT, column_index, is_blank, named_columns, require, used_columns,
};
use super::resent::{RESENT_HEADER, TOPIC_COLUMN};
use super::router::Router;
use super::{headers, timestamp};
use crate::codec::{EncodeError, Encoder};
use crate::config::{Column, Outbox, Rewrite, TopicPart};
use crate::model::{
    BadEvent, BadKind, ColumnDefinition, Converted, Event, Fault, Header, Position, Record,
    Relation, RelationColumn, Row,
};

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

/// A logical message, read with a layout's columns.
pub struct Message<'a>(MessageRow<'a>);

impl<'a> Message<'a> {
    pub fn read(layout: &Layout, content: &'a [u8]) -> Message<'a> {
        Message(MessageRow::read(&layout.relation, content))
    }

    pub fn corrected(self, layout: &Layout, corrections: &'a Map<String, Value>) -> Self {
        Message(self.0.corrected(&layout.relation, corrections))
    }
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
    id: Option<usize>,
    key: Option<usize>,
    event_type: Option<usize>,
    payload: Option<usize>,
    schema_version: Option<usize>,
    partition: Option<usize>,
    trace_context: Option<usize>,
    timestamp: Option<usize>,
    header_object: Option<usize>,
    header_columns: Vec<(usize, String)>,
    zone: TimeZone,
    tombstone_on_empty: bool,
    /// The columns that the configuration requires.
    required: Vec<usize>,
    router: Option<Box<Router>>,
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

    pub fn for_messages(index: usize, outbox: &Outbox) -> Layout {
        let mut names = used_columns(outbox);
        names.sort_unstable();
        names.dedup();
        let columns = names.into_iter().map(|name| RelationColumn::new(name, TEXT));
        let relation = Relation::new(0, outbox.table.clone(), columns.collect());
        Layout::new(index, outbox, relation, &[]).expect("it has every column that is named")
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
        if let (Some(router), None) = (&self.router, &captured.bad_event) {
            let data = |at| Ok(Some(router.of_cell(at, row[at])));
            captured.bad_event = router.convert(row, data, &mut captured.event).err();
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

    pub fn capture_message<'a>(
        &'a self,
        Message(message): &'a Message<'_>,
        origin: Origin<'_>,
    ) -> Captured<'a> {
        let row: Vec<_> = message.row.iter().map(Option::as_deref).collect();
        let mut captured = self.assemble(&row, self.payload_in(&row), origin);
        captured.event.message = Some(message.content);
        let member = |column_index: usize| {
            let member = message.members[column_index].as_deref();
            member.filter(|json| self.router.as_ref().is_none_or(|router| router.has_member(json)))
        };
        let absent = self
            .required
            .iter()
            .find(|column_index| member(**column_index).is_none())
            .map(|column_index| {
                let name = &self.relation.columns[*column_index].name;
                match message.members[*column_index] {
                    Some(_) => format!("member {name} is null or empty, and so counts as absent"),
                    None => format!("the message has no member {name}"),
                }
            });
        if let Some(reason) = message.problem(&self.relation) {
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidJson, reason));
        } else if let Some(reason) = absent {
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidRow, reason));
        }
        if let (Some(router), None) = (&self.router, &captured.bad_event) {
            let data = |column_index| router.of_member(member(column_index));
            captured.bad_event = router.convert(&row, data, &mut captured.event).err();
        }
        captured
    }

    /// Returns the id and the key as Debezium's style writes them. `None` in the plain style, or if
    /// they cannot be converted.
    pub fn id_and_key(&self, id: Option<&str>, key: Option<&str>) -> Option<Converted> {
        let router = self.router.as_ref()?;
        let cell = |at| if Some(at) == self.id { id } else { key };
        router.id_and_key(&|at| Ok(Some(router.of_cell(at, cell(at))))).ok()
    }

    pub fn null_is_tombstone(&self) -> bool {
        self.router.as_ref().is_none_or(|router| router.null_is_tombstone())
    }

    fn payload_in<'a>(&self, row: &Row<'a>) -> Option<Cow<'a, [u8]>> {
        let column_index = self.payload?;
        let text = row.get(column_index).copied().flatten()?;
        let is_dropped = self.tombstone_on_empty && self.router.is_none() && is_blank(text);
        (!is_dropped).then(|| self.bytes(column_index, text))
    }

    /// Builds the event, without the conversions of Debezium's style.
    fn assemble<'a>(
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

    fn bad_event(&self, kind: BadKind, column: usize, problem: &str) -> BadEvent {
        BadEvent::new(kind, format!("column {} {problem}", self.relation.columns[column].name))
    }

    fn bytes<'a>(&self, column: usize, text: &'a str) -> Cow<'a, [u8]> {
        let is_bytea = self.relation.columns[column].type_oid == BYTEA;
        let decoded =
            text.strip_prefix("\\x").filter(|_| is_bytea).and_then(|d| hex::decode(d).ok());
        decoded.map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned)
    }
}

/// Derives an id that is the same each time the row is read, so consumers can detect duplicates.
fn derived_id(origin: Origin<'_>) -> String {
    let name = format!("postrider:{}:{}", origin.lineage, origin.position);
    Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).to_string()
}
