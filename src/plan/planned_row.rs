//! One row with the rules that apply to it: its event, its record and its dead letter.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use super::changes::ChangeRules;
use super::layout::Message;
use super::layout::{Captured, Layout, Origin};
use super::resent::Tombstone;
use super::stored_change::StoredChange;
use super::table_topic::is_topic_of;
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
        stored_payload: Option<Option<&'a [u8]>>,
    },
    Message {
        layout: &'a Layout,
        message: Message<'a>,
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
            self.captured.iter().any(|table| is_topic_of(tables, &table.name, topic))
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

impl PlannedRow<'_> {
    pub fn event(&self, origin: Origin<'_>) -> Captured<'_> {
        let mut captured = match &self.content {
            Content::Row { layout, row, stored_payload: None } => layout.capture(row, origin),
            Content::Row { layout, row, stored_payload: Some(payload) } => {
                layout.recapture(row, *payload, origin)
            }
            Content::Message { layout, message, reserved } => {
                let mut captured = layout.capture_message(message, origin);
                reserved.check(&mut captured);
                captured
            }
            Content::Change { rules, operation, rows, source_info } => {
                let change = RowChange::of(*operation, rows, *source_info);
                let event = rules.event(&change, origin.position, origin.commit_time_ms);
                Captured { event, bad_event: None }
            }
            Content::Tombstone { rules, tombstone } => {
                let change =
                    RowChange::of(Operation::Tombstone, &[None, None, None], SourceInfo::default());
                let event = rules.event(&change, origin.position, origin.commit_time_ms);
                Captured {
                    event: Event { partition: Some(tombstone.partition), ..event },
                    bad_event: None,
                }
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
            Content::Row { layout, .. } | Content::Message { layout, .. } => {
                layout.encode(encoder, event)
            }
            Content::Change { rules, operation, rows, source_info } => rules.format.encode(
                encoder,
                &RowChange::of(*operation, rows, *source_info),
                now.unix_ns,
            ),
            Content::Tombstone { tombstone, .. } => {
                Ok(Record { key: Some(&tombstone.key), value: None, extra_header: None })
            }
        }
    }

    /// The record's headers, with room for the relay's own.
    pub fn headers<'e>(&self, event: &'e Event<'_>) -> Vec<(&'e str, Option<&'e str>)> {
        let mut headers = Vec::with_capacity(event.headers.len() + 3);
        if self.operation().is_none() {
            headers.push(("id", event.id_header()));
        }
        headers.extend(event.headers.iter().map(|header| (&*header.name, header.value.as_deref())));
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
            Content::Row { .. } | Content::Message { .. } => None,
        }
    }

    /// Whether the row is no event, and only removes a stale key that the next audit finds again.
    pub fn is_optional(&self) -> bool {
        matches!(self.content, Content::Tombstone { .. })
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
            Content::Message { .. } | Content::Tombstone { .. } => Vec::new(),
            Content::Change { rules, operation, rows, source_info } => {
                let change = RowChange::of(*operation, rows, *source_info);
                let is_kept = |column: &str| rules.publishes(column);
                of_change =
                    StoredChange::new(rules.format.table_schema(), &change, is_kept).columns();
                of_change.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect()
            }
        };
        NewLetter::new(event, bad, ordering_key, self.table, columns.into_iter(), commit_time_ms)
    }
}

/// Hashes what the record's value depends on besides the event.
impl Hash for PlannedRow<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if let Content::Change { rows, .. } = &self.content {
            rows.hash(state);
        }
    }
}
