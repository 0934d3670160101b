//! Reads a logical message as a row. Its content is a JSON object whose members are the columns.

use std::borrow::Cow;

use serde_json::{Map, Number, Value};

use super::json;
use super::layout::{Captured, Layout, Origin, column_index, used_columns};
use crate::config::Outbox;
use crate::model::{BadEvent, BadKind, Relation, RelationColumn};

/// The OID of the type `text`.
const TEXT: u32 = 25;

/// A logical message. Any role can emit one, so it is untrusted and must never fail the stream.
pub struct Message<'a> {
    content: &'a [u8],
    /// For each column of the layout, the member as raw JSON.
    members: Vec<Option<Cow<'a, str>>>,
    row: Vec<Option<Cow<'a, str>>>,
    is_object: bool,
}

impl<'a> Message<'a> {
    pub fn read(layout: &Layout, content: &'a [u8]) -> Message<'a> {
        let columns = &layout.relation.columns;
        let empty = vec![None; columns.len()];
        let members = simdutf8::basic::from_utf8(content).ok().and_then(json::members);
        let is_object = members.is_some();
        let mut message = Message { content, members: empty.clone(), row: empty, is_object };
        for (name, value) in members.into_iter().flatten() {
            let Some(column_index) = column_index(&layout.relation, &name) else { continue };
            message.members[column_index] = Some(value.into());
            message.row[column_index] = json::as_text(value).flatten();
        }
        message
    }

    /// Returns why the message is invalid. It checks the current members, since a correction may
    /// have fixed one.
    fn problem(&self, layout: &Layout) -> Option<String> {
        if !self.is_object {
            return Some(
                "the message is not a JSON object in UTF-8, of up to a million members".into(),
            );
        }
        let column_index = self.members.iter().zip(&self.row).position(|(member, text)| {
            text.is_none() && member.as_deref().is_some_and(|json| json.starts_with('"'))
        })?;
        Some(format!(
            "member {} has half a surrogate pair",
            layout.relation.columns[column_index].name
        ))
    }

    /// Applies corrections to the members. Each new value is a string, unless a number replaces a
    /// number.
    pub fn corrected(mut self, layout: &Layout, corrections: &'a Map<String, Value>) -> Self {
        let is_number = |json: &str| json.parse::<Number>().is_ok();
        for (name, value) in corrections {
            let Some(column_index) = column_index(&layout.relation, name) else { continue };
            let was_number = self.members[column_index].as_deref().is_some_and(is_number);
            let number = value.as_str().filter(|text| was_number && is_number(text));
            self.members[column_index] =
                Some(number.map_or_else(|| value.to_string().into(), Cow::Borrowed));
            self.row[column_index] = value.as_str().map(Cow::Borrowed);
        }
        self
    }
}

impl Layout {
    pub fn for_messages(index: usize, outbox: &Outbox) -> Layout {
        let mut names = used_columns(outbox);
        names.sort_unstable();
        names.dedup();
        let columns = names.into_iter().map(|name| RelationColumn::new(name, TEXT));
        let relation = Relation { oid: 0, table: outbox.table.clone(), columns: columns.collect() };
        Layout::new(index, outbox, relation, &[]).expect("it has every column that is named")
    }

    pub fn capture_message<'a>(
        &'a self,
        message: &'a Message<'_>,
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
        if let Some(reason) = message.problem(self) {
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidJson, reason));
        } else if let Some(reason) = absent {
            captured.bad_event = Some(BadEvent::new(BadKind::InvalidRow, reason));
        }
        if let Some(router) = &self.router {
            router.convert(
                self,
                &row,
                |column_index| router.of_member(member(column_index)),
                &mut captured,
            );
        }
        captured
    }
}
