//! One row with the rules that apply to it: its event, its record and its dead letter.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use super::changes::ChangeRules;
use super::derived::DerivedValues;
use super::layout::{Captured, Layout, Origin};
use super::message::MessageRow;
use super::resent::Tombstone;
use super::table::{Boundary, Occasion, TransactionFormat};
use crate::codec::{EncodeError, Encoder};
use crate::config::{Config, Policy};
use crate::model::{
    BadEvent, BadKind, CapturedTable, Cell, Event, NewLetter, Operation, OrderingKey, Record,
    RowChange, SourceInfo, TableName, Time,
};

pub struct PlannedRow<'a> {
    pub table: &'a TableName,
    pub(super) content: Content<'a>,
    /// The id that a dead letter's event had, which its replay keeps.
    pub(super) stored_id: Option<&'a str>,
}

pub(super) enum Content<'a> {
    /// A dead letter stores its payload apart from the row.
    Row {
        layout: &'a Layout,
        row: Vec<Option<&'a str>>,
        derived: DerivedValues<'a>,
        stored_payload: Option<Option<&'a [u8]>>,
    },
    Message {
        layout: &'a Layout,
        message: MessageRow<'a>,
        derived: DerivedValues<'a>,
        reserved: ReservedTopics<'a>,
    },
    /// `rows` are the `before`, `after` and `counterpart` of a [`RowChange`].
    Change {
        rules: &'a ChangeRules,
        operation: Operation,
        rows: [Option<Vec<Cell<'a>>>; 3],
        source_info: SourceInfo,
    },
    Tombstone {
        rules: &'a ChangeRules,
        tombstone: &'a Tombstone,
    },
    Transaction {
        format: &'a TransactionFormat,
        boundary: Boundary<'a>,
    },
}

impl<'a> Content<'a> {
    pub fn of_row(
        layout: &'a Layout,
        row: Vec<Option<&'a str>>,
        stored_payload: Option<Option<&'a [u8]>>,
    ) -> Self {
        Content::Row { layout, derived: layout.derive(&row, stored_payload), row, stored_payload }
    }

    pub fn of_message(
        layout: &'a Layout,
        message: MessageRow<'a>,
        reserved: ReservedTopics<'a>,
    ) -> Self {
        Content::Message {
            layout,
            derived: layout.derive_from_message(&message),
            message,
            reserved,
        }
    }
}

/// The topics that no logical message may name, since any role may write one.
#[derive(Clone, Copy)]
pub struct ReservedTopics<'a> {
    pub config: &'a Config,
    pub captured: &'a [CapturedTable],
}

impl ReservedTopics<'_> {
    fn check(self, captured: &mut Captured<'_>) {
        let topic = &*captured.event.topic;
        let is_of_table = self.config.tables.as_ref().is_some_and(|tables| {
            tables.transaction_topic.as_deref() == Some(topic)
                || self.captured.iter().any(|table| table.topic == topic)
        });
        if is_of_table || self.config.bad_events.topic.as_deref() == Some(topic) {
            let use_of_it = if is_of_table { "a table's changes" } else { "dead letters' notices" };
            let reason = format!("topic {topic} is kept for {use_of_it}");
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidTopic, reason));
            // A dead letter for that topic would hold back the table's changes.
            captured.event.topic = "".into();
        }
    }
}

impl<'a> PlannedRow<'a> {
    pub fn of_boundary(format: &'a TransactionFormat, boundary: Boundary<'a>) -> Self {
        PlannedRow {
            table: &format.name,
            content: Content::Transaction { format, boundary },
            stored_id: None,
        }
    }

    pub fn event(&self, origin: Origin<'_>, now: Time) -> Captured<'_> {
        let Origin { position, commit_time_ms, .. } = origin;
        let mut captured = match &self.content {
            Content::Row { layout, row, derived, stored_payload } => {
                layout.capture((row, derived), *stored_payload, origin)
            }
            Content::Message { layout, message, derived, reserved } => {
                let mut captured = layout.capture_message((message, derived), origin);
                reserved.check(&mut captured);
                captured
            }
            Content::Change { rules, operation, rows, source_info } => {
                let change = &RowChange::of(*operation, rows, *source_info);
                let occasion = Occasion { change, position, now_ns: now.unix_ns };
                Captured { event: rules.event(change, &occasion, commit_time_ms), bad_event: None }
            }
            Content::Tombstone { rules, tombstone } => {
                let event = Event {
                    position,
                    id: position.to_string().into(),
                    topic: rules.format.topic().into(),
                    event_type: Some(Operation::Tombstone.name().into()),
                    timestamp_ms: commit_time_ms,
                    partition: Some(tombstone.partition),
                    ..Event::default()
                };
                Captured { event, bad_event: None }
            }
            Content::Transaction { format, boundary } => {
                let event = Event {
                    position,
                    id: position.to_string().into(),
                    topic: format.topic.as_str().into(),
                    event_type: Some(boundary.status().into()),
                    timestamp_ms: commit_time_ms,
                    ..Event::default()
                };
                Captured { event, bad_event: None }
            }
        };
        if let Some(id) = self.stored_id {
            captured.event.id = Cow::Borrowed(id);
        }
        captured
    }

    pub fn encode<'e>(
        &'e self,
        encoder: &'e mut Encoder,
        event: &'e Event<'_>,
        now: Time,
    ) -> Result<Record<'e>, EncodeError> {
        match &self.content {
            Content::Row { layout, row, .. } => layout.encode(encoder, || row.clone(), event),
            Content::Message { layout, message, .. } => {
                layout.encode(encoder, || message.texts(), event)
            }
            Content::Change { rules, operation, rows, source_info } => {
                let change = &RowChange::of(*operation, rows, *source_info);
                rules.format.encode(
                    encoder,
                    &event.topic,
                    &Occasion { change, position: event.position, now_ns: now.unix_ns },
                )
            }
            Content::Transaction { format, boundary } => format.encode(encoder, boundary),
            Content::Tombstone { tombstone, .. } => {
                Ok(Record { key: Some(&tombstone.key), value: None, extra_header: None })
            }
        }
    }

    /// The record's headers. `own` are the relay's, which a table's added headers follow as in Debezium.
    pub fn headers<'e>(
        &self,
        event: &'e Event<'_>,
        own: [Option<(&'e str, &'e str)>; 2],
    ) -> Vec<(&'e str, Option<&'e str>)> {
        let mut headers = Vec::with_capacity(event.headers.len() + 4);
        let own = own.into_iter().flatten().map(|(name, value)| (name, Some(value)));
        let of_event = event.headers.iter().map(|header| (&*header.name, header.value.as_deref()));
        match self.content {
            Content::Row { .. } | Content::Message { .. } => {
                headers.extend([("id", event.id_header())].into_iter().chain(of_event).chain(own))
            }
            _ => headers.extend(own.chain(of_event)),
        }
        headers
    }

    pub fn position_text<'e>(&self, event: &'e Event<'_>) -> Cow<'e, str> {
        // A change's id is its position, which saves formatting it again.
        self.operation().map_or_else(|| event.position.to_string().into(), |_| (&*event.id).into())
    }

    /// `None` for an outbox's event.
    pub fn operation(&self) -> Option<Operation> {
        match self.content {
            Content::Change { operation, .. } => Some(operation),
            Content::Tombstone { .. } => Some(Operation::Tombstone),
            Content::Row { .. } | Content::Message { .. } | Content::Transaction { .. } => None,
        }
    }

    /// Whether the row is no event, and only removes a stale key that the next audit finds again.
    pub fn is_optional(&self) -> bool {
        matches!(self.content, Content::Tombstone { .. })
    }

    /// Whether it is a transaction's BEGIN or END, which has no position of its own.
    pub fn is_boundary(&self) -> bool {
        matches!(self.content, Content::Transaction { .. })
    }

    /// The bad-event policy for this row. A table's change holds its key, so that an old row never
    /// overwrites a newer one.
    pub fn policy(&self, configured: Policy) -> Policy {
        match (self.operation(), configured) {
            (Some(_), Policy::DeadLetter) => Policy::HoldKey,
            (_, policy) => policy,
        }
    }

    pub fn to_letter(
        &self,
        event: &Event<'_>,
        bad: &BadEvent,
        ordering_key: OrderingKey,
        commit_time_ms: i64,
    ) -> NewLetter {
        let of_change;
        let columns: Vec<_> = match &self.content {
            Content::Row { layout, row, .. } => {
                (layout.relation.columns.iter().zip(row).enumerate())
                    .filter(|(place, _)| Some(*place) != layout.payload_column())
                    .map(|(_, (column, value))| (column.name.as_str(), *value))
                    .collect()
            }
            // The dead letter's payload is the message itself.
            Content::Message { .. } | Content::Tombstone { .. } | Content::Transaction { .. } => {
                Vec::new()
            }
            Content::Change { rules, operation, rows, source_info } => {
                of_change = rules.stored(&RowChange::of(*operation, rows, *source_info)).columns();
                of_change.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect()
            }
        };
        NewLetter::new(event, bad, ordering_key, self.table, columns.into_iter(), commit_time_ms)
    }
}

/// Hashes what the record's value depends on besides the event.
impl Hash for PlannedRow<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.content {
            Content::Change { rows, .. } => rows.hash(state),
            Content::Transaction { boundary, .. } => boundary.hash(state),
            _ => {}
        }
    }
}
