//! The keys that add fields to a table's records, and that drop, rename and cast their fields.

use std::collections::BTreeMap;

use strum::{IntoStaticStr, VariantArray};

use super::names;
use super::release::Release;
use super::values::{InvalidValue, Values, invalid, variants};
use crate::model::{Fault, nearest, with_suggestion};

/// The envelope's members that hold one value, each with the first release that has it.
const ENVELOPE: [(&str, Release); 23] = {
    let always = Release::OLDEST;
    [
        ("op", always),
        ("ts_ms", always),
        ("ts_us", Release(2, 6)),
        ("ts_ns", Release(2, 6)),
        ("transaction.id", always),
        ("transaction.total_order", always),
        ("transaction.data_collection_order", always),
        ("source.version", always),
        ("source.connector", always),
        ("source.name", always),
        ("source.ts_ms", always),
        ("source.snapshot", always),
        ("source.db", always),
        ("source.sequence", always),
        ("source.ts_us", Release(2, 6)),
        ("source.ts_ns", Release(2, 6)),
        ("source.schema", always),
        ("source.table", always),
        ("source.txId", always),
        ("source.lsn", always),
        ("source.xmin", always),
        ("source.origin", Release(3, 5)),
        ("source.origin_lsn", Release(3, 5)),
    ]
};
const OTHERS: [(&str, Metadata); 4] = [
    ("position", Metadata::Position),
    ("topic", Metadata::Topic),
    ("default_topic", Metadata::DefaultTopic),
    ("no_timestamp", Metadata::NoTimestamp),
];

/// A field or a header that is not a column.
#[derive(Clone, Debug)]
pub struct AddedField {
    pub name: String,
    pub value: Metadata,
    pub is_required: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Metadata {
    /// A member of the envelope, by its dotted path.
    Envelope(&'static str),
    Position,
    Topic,
    /// The topic that the table has without rules.
    DefaultTopic,
    /// A timestamp that is always null, which is what Kafka Connect's `InsertField` gives a change.
    NoTimestamp,
    Text(String),
}

/// The path of the envelope's member with this path or name, if the release has one.
pub fn envelope_path(name: &str, release: Release) -> Option<&'static str> {
    let mut paths =
        ENVELOPE.into_iter().filter(|(_, since)| *since <= release).map(|(path, _)| path);
    paths.find(|path| *path == name || path.split_once('.').is_some_and(|(_, last)| last == name))
}

impl AddedField {
    /// Parses `what` or `what:name`, where `what` may be a text in single quotes.
    fn parse(item: &str, release: Release) -> Result<AddedField, InvalidValue> {
        let (value, name) = match item.strip_prefix('\'') {
            Some(rest) => match rest.rsplit_once("':") {
                Some((text, name)) => (Metadata::Text(text.into()), name.to_owned()),
                None => {
                    return invalid("is a text without a name", "write it as in \"'eu':region\"");
                }
            },
            None => match item.split_once(':') {
                Some((what, name)) => (metadata(what.trim(), release)?, name.to_owned()),
                None => (metadata(item, release)?, format!("__{}", item.replace('.', "_"))),
            },
        };
        let (name, is_required) =
            name.trim().strip_suffix('!').map_or((name.trim(), false), |it| (it, true));
        if name.is_empty() || name.contains(char::is_control) || name.starts_with("postrider.") {
            return invalid(
                "has no usable name",
                "give it a printable one that does not start with \"postrider.\"",
            );
        }
        if is_required && matches!(value, Metadata::Envelope(_) | Metadata::NoTimestamp) {
            return invalid("is required, and may be null", "remove the '!'");
        }
        Ok(AddedField { name: name.into(), value, is_required })
    }

    pub fn list(
        values: Values,
        key: &str,
        release: Release,
    ) -> Result<Option<Vec<AddedField>>, Fault> {
        values.parsed_list(key, |item, earlier: &[AddedField]| {
            let added = AddedField::parse(item, release)?;
            match earlier.iter().any(|it| it.name == added.name) {
                true => {
                    invalid("repeats an earlier name", "give it another, as in \"op:operation\"")
                }
                false => Ok(added),
            }
        })
    }
}

fn metadata(name: &str, release: Release) -> Result<Metadata, InvalidValue> {
    let other = OTHERS.into_iter().find(|(known, _)| *known == name).map(|(_, value)| value);
    other.or(envelope_path(name, release).map(Metadata::Envelope)).map_or_else(
        || {
            let paths =
                ENVELOPE.into_iter().filter(|(_, since)| *since <= release).map(|(path, _)| path);
            let names = paths.flat_map(|path| [path, path.rsplit('.').next().unwrap_or(path)]);
            let near = nearest(name, names.chain(OTHERS.map(|(name, _)| name)));
            invalid(
                "is not known",
                with_suggestion(near, "name a member of the envelope, such as op or source.ts_ms"),
            )
        },
        Ok,
    )
}

/// The Kafka Connect type that a field is cast to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Cast {
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Boolean,
    String,
}

/// Changes to the top-level fields of a key or a value. Each names a field as it was before them.
#[derive(Clone, Debug, Default)]
pub struct FieldEdits {
    /// `None` is every field.
    pub keep: Option<Vec<String>>,
    pub drop: Option<Vec<String>>,
    pub rename: BTreeMap<String, String>,
    pub cast: BTreeMap<String, Cast>,
    /// The field that takes the place of the whole struct.
    pub extract: Option<String>,
}

impl FieldEdits {
    pub fn read(values: Values, section: &str) -> Result<FieldEdits, Fault> {
        let key = |name: &str| format!("{section}.{name}");
        Ok(FieldEdits {
            keep: values.list(&key("keep"))?,
            drop: values.list(&key("drop"))?,
            rename: values.map(&key("rename"), |key| values.parsed(key, names::field))?,
            cast: values.map(&key("cast"), |key| values.choice(key, &variants()))?,
            extract: values.text(&key("extract"))?,
        })
    }

    pub fn override_with(&mut self, later: &FieldEdits) {
        self.keep = later.keep.clone().or(self.keep.take());
        self.drop = later.drop.clone().or(self.drop.take());
        self.rename.extend(later.rename.clone());
        self.cast.extend(later.cast.clone());
        self.extract = later.extract.clone().or(self.extract.take());
    }

    pub fn keeps(&self, name: &str) -> bool {
        let has = |list: &Vec<String>| list.iter().any(|it| it == name);
        self.keep.as_ref().is_none_or(has)
            && !self.drop.as_ref().is_some_and(has)
            && self.extract.as_ref().is_none_or(|it| it == name)
    }

    /// What a field is called after the edits. `None` if it is gone.
    pub fn name_of<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.keeps(name).then(|| self.rename.get(name).map_or(name, String::as_str))
    }

    /// Every field that the edits name.
    pub fn named(&self) -> impl Iterator<Item = &String> {
        let listed = self.keep.iter().chain(&self.drop).flatten();
        listed.chain(self.rename.keys()).chain(self.cast.keys()).chain(&self.extract)
    }
}
