//! Works out the values that an outbox uses like columns.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::json;
use super::outbox_columns::{BYTEA, TEXT, column_index};
use crate::config::{Decode, DerivedFrom, Outbox};
use crate::model::{BadEvent, BadKind, Relation, RelationColumn};

enum Source {
    Text(String),
    Member { column: usize, paths: Vec<Vec<String>>, decode: Decode, is_payload: bool },
}

/// The derived columns of one outbox. They follow the table's own in its rows.
#[derive(Default)]
pub struct DerivedColumns(Vec<Source>);

/// One row's derived values, and the first problem with them.
#[derive(Default)]
pub struct DerivedValues<'a> {
    pub texts: Vec<Option<Cow<'a, str>>>,
    /// Each value as JSON, if it is a member.
    pub json: Vec<Option<Cow<'a, str>>>,
    pub bad_event: Option<BadEvent>,
}

impl DerivedColumns {
    /// Adds the derived columns to `relation`, unless it lacks their source. A corrected dead letter
    /// may already have one.
    pub fn add_to(relation: &mut Relation, outbox: &Outbox) -> DerivedColumns {
        let mut sources = Vec::new();
        let table = if outbox.is_table() { &outbox.table } else { &relation.table }.clone();
        for derived in &outbox.columns.derived {
            let source = match &derived.from {
                _ if column_index(relation, &derived.name).is_some() => continue,
                DerivedFrom::Schema => Source::Text(table.schema.clone()),
                DerivedFrom::Table => Source::Text(table.name.clone()),
                DerivedFrom::Member { column, paths, decode } => {
                    let Some(column) = column_index(relation, column) else { continue };
                    let is_payload =
                        outbox.columns.payload.as_ref().is_some_and(|it| it.name == derived.name);
                    Source::Member { column, paths: paths.clone(), decode: *decode, is_payload }
                }
            };
            let is_binary = matches!(source, Source::Member { decode: Decode::Base64, .. });
            relation
                .columns
                .push(RelationColumn::new(&derived.name, if is_binary { BYTEA } else { TEXT }));
            sources.push(source);
        }
        DerivedColumns(sources)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `content` gives the bytes of the table's column at an index. A payload that is stored apart is
    /// not derived.
    pub fn values<'a>(
        &'a self,
        relation: &Relation,
        has_stored_payload: bool,
        content: impl Fn(usize) -> Option<Cow<'a, [u8]>>,
    ) -> DerivedValues<'a> {
        let mut values = DerivedValues::default();
        for (source, own) in
            self.0.iter().zip(&relation.columns[relation.columns.len() - self.0.len()..])
        {
            let (text, json) = match source {
                Source::Text(text) => (Some(text.into()), None),
                Source::Member { is_payload: true, .. } if has_stored_payload => (None, None),
                Source::Member { column, paths, decode, is_payload } => {
                    let found = match content(*column) {
                        Some(Cow::Borrowed(bytes)) => member(bytes, paths, *decode, *is_payload),
                        Some(Cow::Owned(bytes)) => member(&bytes, paths, *decode, *is_payload)
                            .map(|(text, json)| (text.map(owned), json.map(owned))),
                        None => Ok((None, None)),
                    };
                    found.unwrap_or_else(|problem| {
                        let (kind, name) = match problem {
                            NOT_JSON => (BadKind::InvalidJson, &relation.columns[*column].name),
                            _ => (BadKind::InvalidRow, &own.name),
                        };
                        values
                            .bad_event
                            .get_or_insert(BadEvent::new(kind, format!("column {name} {problem}")));
                        (None, None)
                    })
                }
            };
            values.texts.push(text);
            values.json.push(json);
        }
        values
    }
}

pub fn owned<'a>(text: Cow<'_, str>) -> Cow<'a, str> {
    text.into_owned().into()
}

const NOT_JSON: &str = "is not JSON, and the outbox needs a member of it";

type TextAndJson<'a> = (Option<Cow<'a, str>>, Option<Cow<'a, str>>);

/// The error completes "column … ".
fn member<'a>(
    document: &'a [u8],
    paths: &[Vec<String>],
    decode: Decode,
    is_payload: bool,
) -> Result<TextAndJson<'a>, &'static str> {
    let document = simdutf8::basic::from_utf8(document).map_err(|_| NOT_JSON)?;
    let mut found = None;
    for path in paths {
        if found.is_none_or(|json| json == "null") {
            found = json::find(document, path).ok_or(NOT_JSON)?.or(found);
        }
    }
    let text = match (found, decode) {
        // A tombstone would delete its key, so it has to be asked for with a null.
        (None, _) if is_payload => return Err("is absent, and is the payload"),
        (None | Some("null"), _) => None,
        (Some(json), Decode::Json) => Some(json.into()),
        (Some(json), Decode::Text) => json::as_text(json).ok_or("has half a surrogate pair")?,
        (Some(json), Decode::Base64) => {
            let bytes = json::string(json).and_then(|text| STANDARD.decode(&*text).ok());
            Some(format!("\\x{}", hex::encode(bytes.ok_or("is not a string in Base64")?)).into())
        }
    };
    // A dead letter keeps the id, the key and the type as text, which cannot hold it.
    if !is_payload && text.as_deref().is_some_and(|text| text.contains('\0')) {
        return Err("has a zero character");
    }
    Ok((text, found.map(Cow::Borrowed)))
}
