//! Maps an outbox table's columns to the parts of an event.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use uuid::Uuid;

use super::cloudevents::Binding;
use super::derived::{DerivedColumns, DerivedValues, owned};
use super::message::MessageRow;
use super::outbox_columns::{
    BYTEA, TEXT, column_index, is_blank, require, source_columns, used_columns,
};
use super::outbox_headers::OutboxHeaders;
use super::resent::TOPIC_COLUMN;
use super::router::Router;
use super::timestamp;
use super::wrap::Wrap;
use crate::codec::{EncodeError, Encoder};
use crate::config::{Column, Outbox, Rewrite, TopicPart};
use crate::model::{
    BadEvent, BadKind, ColumnDefinition, Converted, Event, Fault, Position, Record, Relation,
    RelationColumn, Row,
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

enum TopicPiece {
    Text(String),
    Column(usize),
}

/// An outbox's settings, resolved for one schema of its table. Columns are indexes into the row.
pub struct Layout {
    /// The outbox's index in the configuration.
    pub outbox: usize,
    /// The table's columns, and then the derived ones.
    pub relation: Relation,
    derived: DerivedColumns,
    topic: Vec<TopicPiece>,
    rewrite: Option<Rewrite>,
    id: Option<usize>,
    key: Option<usize>,
    event_type: Option<usize>,
    payload: Option<usize>,
    schema_version: Option<usize>,
    partition: Option<usize>,
    timestamp: Option<usize>,
    created_at: Option<usize>,
    headers: OutboxHeaders,
    wrap: Option<Wrap>,
    cloudevents: Option<Binding>,
    zone: TimeZone,
    tombstone_on_empty: bool,
    /// The columns that the configuration requires.
    required: Vec<usize>,
    router: Option<Box<Router>>,
}

impl Layout {
    /// Checks that the table has every column that the configuration requires.
    pub fn check(outbox: &Outbox, relation: &Relation) -> Result<(), Fault> {
        source_columns(outbox)
            .filter(|(_, _, required)| *required)
            .try_for_each(|(key, name, _)| require(relation, key, name).map(drop))
    }

    /// Resolves the outbox's columns in `relation`. Only those that every event needs must exist:
    /// any other may have been added after these rows were written, and counts as NULL. Debezium's
    /// style looks up column types by name in `definitions`, and defaults to text.
    pub fn new(
        index: usize,
        outbox: &Outbox,
        mut relation: Relation,
        definitions: &[ColumnDefinition],
    ) -> Result<Layout, Fault> {
        let derived = DerivedColumns::add_to(&mut relation, outbox);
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
        let other_topic = column_index(&relation, TOPIC_COLUMN);
        let topic = match other_topic {
            Some(column) => vec![TopicPiece::Column(column)],
            None => topic.collect::<Result<_, _>>()?,
        };
        let required = source_columns(outbox).filter(|(_, _, required)| *required);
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
            timestamp: optional(&columns.timestamp),
            created_at: optional(&columns.created_at),
            headers: OutboxHeaders::new(outbox, &relation, definitions),
            wrap: Wrap::new(outbox, &relation)?,
            cloudevents: Binding::new(outbox),
            derived,
            zone: outbox.encoding.assume_timezone.clone().unwrap_or(TimeZone::UTC),
            tombstone_on_empty: outbox.tombstone_on_empty,
            required: required.filter_map(|(_, name, _)| column_index(&relation, name)).collect(),
            router: Router::new(outbox, &relation, definitions).map(Box::new),
            relation,
        })
    }

    pub fn for_messages(index: usize, outbox: &Outbox) -> Layout {
        Layout::for_corrected_message(index, outbox, |_| false)
    }

    /// A derived column that `is_corrected` counts as one of the message's own.
    pub fn for_corrected_message(
        index: usize,
        outbox: &Outbox,
        is_corrected: impl Fn(&str) -> bool,
    ) -> Layout {
        let mut names = used_columns(outbox);
        names.extend(
            outbox.columns.derived.iter().map(|it| &*it.name).filter(|it| is_corrected(it)),
        );
        names.sort_unstable();
        names.dedup();
        let columns = names.into_iter().map(|name| RelationColumn::new(name, TEXT));
        let relation = Relation::new(0, outbox.table.clone(), columns.collect());
        Layout::new(index, outbox, relation, &[]).expect("it has every column that is named")
    }

    /// The table's own columns.
    pub fn own_columns(&self) -> &[RelationColumn] {
        &self.relation.columns[..self.relation.columns.len() - self.derived.len()]
    }

    pub fn payload_column(&self) -> Option<usize> {
        self.payload
    }

    /// The derived values of a row. `stored_payload` stands for its payload column, if that is set.
    pub fn derive<'a>(
        &'a self,
        row: &Row<'a>,
        stored_payload: Option<Option<&'a [u8]>>,
    ) -> DerivedValues<'a> {
        self.derived.values(&self.relation, stored_payload.is_some(), |column| match stored_payload
        {
            Some(payload) if Some(column) == self.payload => payload.map(Cow::Borrowed),
            _ => row[column].map(|text| self.bytes(column, text)),
        })
    }

    /// The derived values of a message. They are owned, since the message is stored beside them.
    pub fn derive_from_message<'a>(&self, message: &MessageRow<'_>) -> DerivedValues<'a> {
        let DerivedValues { texts, json, bad_event } = self.derive(&message.texts(), None);
        let copy = |values: Vec<Option<Cow<'_, str>>>| {
            values.into_iter().map(|it| it.map(owned)).collect()
        };
        DerivedValues { texts: copy(texts), json: copy(json), bad_event }
    }

    /// `row` has the table's own columns. A dead letter has a `stored_payload`, as in [`Event::payload`].
    pub fn capture<'a>(
        &'a self,
        (row, derived): (&Row<'a>, &'a DerivedValues<'_>),
        stored_payload: Option<Option<&'a [u8]>>,
        origin: Origin<'_>,
    ) -> Captured<'a> {
        let row = &*with_derived(row, derived);
        let payload =
            stored_payload.map_or_else(|| self.payload_in(row), |it| it.map(Cow::Borrowed));
        let mut captured = self.assemble(row, payload, origin);
        if derived.bad_event.is_some() {
            captured.bad_event.clone_from(&derived.bad_event);
        }
        if let (Some(router), None) = (&self.router, &captured.bad_event) {
            let convert = |row: &Row<'_>, event| {
                router.convert(row, |at| Ok(Some(router.of_cell(at, row[at]))), event)
            };
            let converted = match self.payload.zip(stored_payload.flatten()) {
                None => convert(row, &mut captured.event),
                Some((column, bytes)) => (router.cell_text(column, bytes))
                    .map_err(|problem| self.bad_event(BadKind::InvalidRow, column, problem))
                    .and_then(|text| {
                        let mut whole = row.to_vec();
                        whole[column] = Some(&text);
                        convert(&whole, &mut captured.event)
                    }),
            };
            captured.bad_event = converted.err();
        }
        self.finish(row, captured)
    }

    pub fn capture_message<'a>(
        &'a self,
        (message, derived): (&'a MessageRow<'_>, &'a DerivedValues<'_>),
        origin: Origin<'_>,
    ) -> Captured<'a> {
        let own = message.texts();
        let row = &*with_derived(&own, derived);
        let mut captured = self.assemble(row, self.payload_in(row), origin);
        captured.event.message = Some(message.content);
        let member = |column_index: usize| {
            let member = message.members.iter().chain(&derived.json).nth(column_index)?.as_deref();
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
        if let Some(reason) = message.problem(self.own_columns()) {
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidJson, reason));
        } else if let Some(reason) = absent {
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidRow, reason));
        } else if derived.bad_event.is_some() {
            captured.bad_event.clone_from(&derived.bad_event);
        }
        if let (Some(router), None) = (&self.router, &captured.bad_event) {
            let data = |column_index| router.of_member(member(column_index));
            captured.bad_event = router.convert(row, data, &mut captured.event).err();
        }
        self.finish(row, captured)
    }

    /// Applies `outbox.wrap` and `outbox.cloudevents`.
    fn finish<'a>(
        &self,
        row: &Row<'_>,
        Captured { mut event, mut bad_event }: Captured<'a>,
    ) -> Captured<'a> {
        if let (Some((wrap, payload)), None) =
            (self.wrap.as_ref().zip(event.payload.as_deref()), &bad_event)
        {
            match wrap.write(row, payload) {
                Ok(object) => event.wrapped = Some(object),
                Err(bad) => bad_event = Some(bad),
            }
        }
        if let (Some(binding), None) = (&self.cloudevents, &bad_event) {
            let time_ms = self.occurred_ms(row, &event);
            bad_event = binding.add_headers(&mut event, time_ms).err();
        }
        Captured { event, bad_event }
    }

    /// When the event happened. A column's time comes first, since a resend has a later commit.
    fn occurred_ms(&self, row: &Row<'_>, event: &Event<'_>) -> i64 {
        let created_at =
            self.created_at.and_then(|at| row[at]).filter(|_| !event.has_own_timestamp);
        created_at
            .and_then(|text| timestamp::to_millis(text, &self.zone))
            .unwrap_or(event.timestamp_ms)
    }

    /// Encodes the event that this layout captured from `row`.
    pub fn encode<'a>(
        &'a self,
        encoder: &'a mut Encoder,
        row: impl FnOnce() -> Vec<Option<&'a str>>,
        event: &'a Event<'_>,
    ) -> Result<Record<'a>, EncodeError> {
        let enclose = self.cloudevents.as_ref().filter(|it| it.is_structured()).map(|binding| {
            |data: &[u8], out: &mut Vec<u8>| {
                binding.write(event, self.occurred_ms(&row(), event), data, out)
            }
        });
        encoder.encode_event(self.outbox, event, enclose)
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

        let headers = self
            .headers
            .of(row, &self.zone, |column, problem| reject(BadKind::InvalidRow, column, problem));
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
            wrapped: None,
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

fn with_derived<'r, 'a>(row: &'r Row<'a>, derived: &'a DerivedValues<'_>) -> Cow<'r, Row<'a>> {
    match derived.texts.is_empty() {
        true => row.into(),
        false => row.iter().copied().chain(derived.texts.iter().map(Option::as_deref)).collect(),
    }
}

/// Derives an id that is the same each time the row is read, so consumers can detect duplicates.
fn derived_id(origin: Origin<'_>) -> String {
    let name = format!("postrider:{}:{}", origin.lineage, origin.position);
    Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).to_string()
}
