//! The headers of an outbox's events, other than the id and those of Debezium's style.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::outbox_columns::column_index;
use super::resent::RESENT_HEADER;
use super::{headers, timestamp};
use crate::config::{Column, Outbox};
use crate::model::{ColumnDefinition, Header, Relation, Row};

/// Columns are indexes into the row.
pub struct OutboxHeaders {
    /// Each with its header's name, and whether it is a time to write as RFC 3339.
    columns: Vec<(usize, String, bool)>,
    object: Option<usize>,
    trace_context: Option<usize>,
    constants: BTreeMap<String, String>,
}

impl OutboxHeaders {
    pub fn new(outbox: &Outbox, relation: &Relation, definitions: &[ColumnDefinition]) -> Self {
        let optional = |column: &Option<Column>| column_index(relation, &column.as_ref()?.name);
        let is_time = |name: &str| {
            let data_type = definitions.iter().find(|it| it.name == name).map(|it| &it.data_type);
            outbox.has_rfc3339_headers
                && data_type
                    .is_some_and(|it| it.name.starts_with("timestamp") && it.array.is_none())
        };
        // In Debezium's style the router writes the listed headers.
        let listed = outbox.headers.iter().filter(|_| outbox.debezium.is_none());
        let listed = listed
            .map(|it| (it.column.name.as_str(), it.header.as_str()))
            .chain([(RESENT_HEADER, RESENT_HEADER)]);
        let found = |(column, header): (&str, &str)| {
            Some((column_index(relation, column)?, header.into(), is_time(column)))
        };
        OutboxHeaders {
            columns: listed.filter_map(found).collect(),
            object: optional(&outbox.columns.headers),
            trace_context: optional(&outbox.columns.trace_context),
            constants: outbox.constant_headers.clone(),
        }
    }

    /// Calls `reject` with a column and the words that complete "column … ".
    pub fn of<'a>(
        &'a self,
        row: &Row<'a>,
        zone: &TimeZone,
        mut reject: impl FnMut(usize, &str),
    ) -> Vec<Header<'a>> {
        let value = |column: Option<usize>| Some((column?, row.get(column?).copied().flatten()?));
        let mut found = Vec::new();
        for (column, name, is_time) in &self.columns {
            let Some((_, text)) = value(Some(*column)) else { continue };
            let text = match is_time.then(|| timestamp::parse(text, zone)) {
                Some(Some(time)) => Cow::Owned(time.to_string()),
                Some(None) => {
                    reject(*column, "is not a time that RFC 3339 can write");
                    continue;
                }
                None => text.into(),
            };
            found.push(Header { name: name.into(), value: Some(text) });
        }
        if let Some((column, json)) = value(self.object)
            && let Err(problem) = headers::append(json, &mut found)
        {
            reject(column, problem);
        }
        if let Some((column, properties)) = value(self.trace_context)
            && let Err(problem) = headers::append_trace(properties, &mut found)
        {
            reject(column, problem);
        }
        // A row's own header takes the place of a constant one.
        for (name, text) in &self.constants {
            if found.iter().all(|it| it.name != *name) {
                found.push(Header { name: name.into(), value: Some(text.into()) });
            }
        }
        found
    }
}
