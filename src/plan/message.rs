//! Reads a logical message as a row. Its content is a JSON object whose members are the columns.

use std::borrow::Cow;

use serde_json::{Map, Number, Value};

use super::json;
use crate::model::RelationColumn;

/// A logical message. Any role can emit one, so it is untrusted and must never fail the stream.
pub struct MessageRow<'a> {
    pub content: &'a [u8],
    /// For each column of the layout, the member as raw JSON.
    pub members: Vec<Option<Cow<'a, str>>>,
    pub row: Vec<Option<Cow<'a, str>>>,
    is_object: bool,
}

impl<'a> MessageRow<'a> {
    pub fn read(columns: &[RelationColumn], content: &'a [u8]) -> Self {
        let empty = vec![None; columns.len()];
        let members = simdutf8::basic::from_utf8(content).ok().and_then(json::members);
        let is_object = members.is_some();
        let mut message = MessageRow { content, members: empty.clone(), row: empty, is_object };
        for (name, value) in members.into_iter().flatten() {
            let Some(column_index) = columns.iter().position(|it| it.name == name) else {
                continue;
            };
            message.members[column_index] = Some(value.into());
            message.row[column_index] = json::as_text(value).flatten();
        }
        message
    }

    /// The text of each column.
    pub fn texts(&self) -> Vec<Option<&str>> {
        self.row.iter().map(Option::as_deref).collect()
    }

    /// Returns why the message is invalid. It checks the current members, since a correction may
    /// have fixed one.
    pub fn problem(&self, columns: &[RelationColumn]) -> Option<String> {
        if !self.is_object {
            return Some(
                "the message is not a JSON object in UTF-8, of up to a million members".into(),
            );
        }
        let column_index = self.members.iter().zip(&self.row).position(|(member, text)| {
            text.is_none() && member.as_deref().is_some_and(|json| json.starts_with('"'))
        })?;
        Some(format!("member {} has half a surrogate pair", columns[column_index].name))
    }

    /// Applies corrections to the members. Each new value is a string, unless a number replaces a
    /// number.
    pub fn corrected(
        mut self,
        columns: &[RelationColumn],
        corrections: &'a Map<String, Value>,
    ) -> Self {
        let is_number = |json: &str| json.parse::<Number>().is_ok();
        for (name, value) in corrections {
            let Some(column_index) = columns.iter().position(|it| it.name == *name) else {
                continue;
            };
            let was_number = self.members[column_index].as_deref().is_some_and(is_number);
            let number = value.as_str().filter(|text| was_number && is_number(text));
            self.members[column_index] =
                Some(number.map_or_else(|| value.to_string().into(), Cow::Borrowed));
            self.row[column_index] = value.as_str().map(Cow::Borrowed);
        }
        self
    }
}
