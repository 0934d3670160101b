//! Debezium's style: the id, key, value and headers that its event router would give a row.

use std::borrow::Cow;

use super::converter::{Datum, Envelope, Field, Problem, Writer, blame};
use super::inferred::{Inferred, Refusal};
use super::json;
use super::layout::{Captured, Layout, is_blank, place};
use crate::config::{DebeziumStyle, HeaderColumn, Outbox, TopicPart};
use crate::encode::connect::{Column, Notation};
use crate::model::{
    BadEvent, ColumnDefinition, Converted, Framing, Header, Relation, Row, Written,
};

/// Converts rows as Debezium's event router does. Columns are indexes into the row.
pub(super) struct Router {
    style: DebeziumStyle,
    /// For each column, its type and whether that is `bytea`.
    columns: Vec<(Column, bool)>,
    headers: Vec<(usize, String)>,
    envelope: Vec<(usize, String)>,
    route: Option<usize>,
    version: Option<usize>,
    /// The text before and after the route in the envelope's name.
    name: [String; 2],
    has_declared_schemas: bool,
    keys: Writer,
    values: Writer,
}

/// Returns the typed value of the column at an index. `None` for a member that the message lacks.
pub(super) trait Data<'a>: Fn(usize) -> Result<Option<Datum<'a>>, Problem> {}

impl<'a, F: Fn(usize) -> Result<Option<Datum<'a>>, Problem>> Data<'a> for F {}

impl Router {
    pub fn new(
        outbox: &Outbox,
        relation: &Relation,
        definitions: &[ColumnDefinition],
    ) -> Option<Router> {
        let style = outbox.debezium.clone()?;
        let columns = relation.columns.iter().map(|column| {
            let text = ColumnDefinition::built_in(&column.name, "text");
            let definition = definitions.iter().find(|it| it.name == column.name).unwrap_or(&text);
            let is_bytea =
                definition.data_type.name == "bytea" && definition.data_type.array.is_none();
            (Column::new(definition, &style.mapping), is_bytea)
        });
        let places = |listed: &[HeaderColumn]| {
            let found =
                |it: &HeaderColumn| Some((place(relation, &it.column.name)?, it.header.clone()));
            listed.iter().filter_map(found).collect()
        };
        let encoding = &outbox.encoding;
        Some(Router {
            columns: columns.collect(),
            headers: places(&outbox.headers),
            envelope: places(&style.envelope),
            route: outbox.topic.iter().find_map(|part| match part {
                TopicPart::Column(name) => place(relation, name),
                TopicPart::Text(_) => None,
            }),
            version: outbox
                .columns
                .schema_version
                .as_ref()
                .and_then(|it| place(relation, &it.name)),
            name: match outbox.message_prefix {
                Some(_) => Default::default(),
                None => [format!("{}.{}.", style.schema_prefix, outbox.table), ".Value".into()],
            },
            has_declared_schemas: outbox.has_declared_schemas(),
            keys: Writer::for_keys(encoding.key_format, encoding.raw_key_bytes),
            values: Writer::for_values(encoding.format, encoding.raw_value_bytes),
            style,
        })
    }

    pub fn of_cell<'a>(&'a self, place: usize, cell: Option<&'a str>) -> Datum<'a> {
        Datum::Cell(&self.columns[place].0, cell.into())
    }

    /// Converts a stored payload back to the column's text form.
    pub fn cell_text<'a>(
        &self,
        place: usize,
        payload: &'a [u8],
    ) -> Result<Cow<'a, str>, &'static str> {
        match self.columns[place] {
            (_, true) => Ok(format!("\\x{}", hex::encode(payload)).into()),
            _ => str::from_utf8(payload).map(Cow::Borrowed).map_err(|_| "is not UTF-8"),
        }
    }

    pub fn has_member(&self, json: &str) -> bool {
        let is_empty_array =
            json.strip_prefix('[').is_some_and(|rest| rest.trim_ascii_start() == "]");
        !is_empty_array && (json != "null" || self.style.message_keeps.nulls)
    }

    pub fn of_member<'a>(&self, json: Option<&'a str>) -> Result<Option<Datum<'a>>, Problem> {
        let Some(json) = json else { return Ok(None) };
        Ok(Inferred::new(json, self.style.message_keeps)?.map(Datum::Inferred))
    }

    /// Adds the converted id, key, value and headers to the event, or sets `flaw` if that fails.
    /// Does nothing if `flaw` is already set.
    pub fn convert<'a: 'd, 'd>(
        &'a self,
        layout: &'a Layout,
        row: &Row<'_>,
        data: impl Data<'d>,
        captured: &mut Captured<'a>,
    ) {
        if captured.flaw.is_some() {
            return;
        }
        let event = &mut captured.event;
        let mut convert = || {
            let mut converted = self.marks(layout, &data)?;
            converted.value = self.value(layout, row, &data)?;
            for (place, name) in &self.headers {
                if let Some(field) = field(layout, &data, Some(*place))? {
                    let value = field.datum.spell(Notation::Header).map_err(field.blame())?;
                    event.headers.push(Header { name: name.into(), value: value.map(Cow::Owned) });
                }
            }
            event.converted = Some(Box::new(converted));
            Ok(())
        };
        captured.flaw = convert().err();
    }

    /// Converts the id and the key.
    fn marks<'d>(&self, layout: &'d Layout, data: &impl Data<'d>) -> Result<Converted, BadEvent> {
        let mut converted = Converted::default();
        if let Some(id) = field(layout, data, layout.id)? {
            converted.id = Some(id.datum.spell(Notation::Header).map_err(id.blame())?);
        }
        if let Some(key) = field(layout, data, layout.key)? {
            converted.key = self.keys.one(&key)?;
        }
        Ok(converted)
    }

    fn value<'d>(
        &self,
        layout: &'d Layout,
        row: &Row<'_>,
        data: &impl Data<'d>,
    ) -> Result<Option<Written>, BadEvent> {
        let Some(payload) = field(layout, data, layout.payload)? else { return Ok(None) };
        let (datum, blame) = (&payload.datum, blame(payload.column));
        let needs_text = datum.is_string() && (layout.tombstone_on_empty || self.style.expands);
        let text = if needs_text { datum.spell(Notation::Text).map_err(&blame)? } else { None };
        if layout.tombstone_on_empty && (datum.is_null() || text.as_deref().is_some_and(is_blank)) {
            return Ok(None);
        }
        if self.has_declared_schemas && !self.values.passes(datum) {
            let json = match text {
                Some(text) => Some(text.into_bytes()),
                None if datum.is_bytes() => datum.bytes().map_err(&blame)?,
                // Use the original text, since a declared schema keeps every digit.
                None => layout.payload.and_then(|place| row[place]).map(Into::into),
            };
            return Ok(json.map(|bytes| Written { bytes, framing: Framing::Declared }));
        }
        let object = text.as_deref().filter(|text| self.style.expands && text.starts_with('{'));
        let expanded = object
            .and_then(json::first_value)
            .map(|json| Inferred::new(json, self.style.payload_keeps));
        let payload = match expanded {
            Some(Ok(Some(inferred))) => {
                Field { column: payload.column, datum: Datum::Inferred(inferred) }
            }
            Some(Err(beyond @ Refusal::Beyond(_))) => return Err(blame(beyond.into())),
            // Debezium sends a payload that it cannot expand as a plain string.
            _ => payload,
        };
        if self.style.envelope.is_empty() {
            return self.values.one(&payload);
        }
        let mut fields = vec![("payload", payload)];
        for (place, name) in &self.envelope {
            if let Some(field) = field(layout, data, Some(*place))? {
                fields.push((name.as_str(), field));
            }
        }
        let route = self.route.and_then(|place| row[place]).unwrap_or_default();
        let name = self.name.join(route);
        self.values
            .envelope(Envelope { name, version: self.version(layout, row)?, fields })
            .map(Some)
    }

    fn version(&self, layout: &Layout, row: &Row<'_>) -> Result<Option<i32>, BadEvent> {
        let Some((place, text)) = self.version.and_then(|place| Some((place, row[place]?))) else {
            return Ok(None);
        };
        let blame = blame(&layout.relation.columns[place].name);
        text.parse().map(Some).map_err(|_| blame("is not a whole number of 32 bits".into()))
    }
}

fn field<'d>(
    layout: &'d Layout,
    data: &impl Data<'d>,
    place: Option<usize>,
) -> Result<Option<Field<'d>>, BadEvent> {
    let Some(place) = place else { return Ok(None) };
    let column = layout.relation.columns[place].name.as_str();
    Ok(data(place).map_err(blame(column))?.map(|datum| Field { column, datum }))
}

/// Helpers for finding a row's record in Kafka.
impl Layout {
    /// Returns the id and the key as Debezium's style writes them. `None` in the plain style, or if
    /// they cannot be converted.
    pub fn marks(&self, id: Option<&str>, key: Option<&str>) -> Option<Converted> {
        let router = self.router.as_ref()?;
        let cell = |place| if Some(place) == self.id { id } else { key };
        router.marks(self, &|place| Ok(Some(router.of_cell(place, cell(place))))).ok()
    }

    pub fn null_is_tombstone(&self) -> bool {
        let Some(router) = &self.router else { return true };
        let nulls = vec![None; self.relation.columns.len()];
        let value = router.value(self, &nulls, &|place| Ok(Some(router.of_cell(place, None))));
        matches!(value, Ok(None))
    }
}
