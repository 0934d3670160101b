//! A name, or a pattern between slashes that stands for many.

use regex::{Regex, RegexBuilder};

use super::values::{InvalidValue, Values, invalid};
use crate::model::{Fault, TableName};

/// Bounds the compiled size of one pattern.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Selector<Name> {
    Name(Name),
    /// Matches the whole of a dotted name, ignoring case.
    Pattern(Regex),
}

impl Selector<TableName> {
    pub fn matches(&self, table: &TableName) -> bool {
        match self {
            Selector::Name(name) => name == table,
            Selector::Pattern(pattern) => pattern.is_match(&table.to_string()),
        }
    }

    /// Whether it may match tables of several schemas.
    pub fn may_span_schemas(&self) -> bool {
        let Selector::Pattern(pattern) = self else { return false };
        let schema = pattern_text(pattern)
            .split_once(r"\.")
            .filter(|(_, rest)| !rest.contains('|') || is_one_group(rest));
        !schema
            .is_some_and(|(schema, _)| schema.chars().all(|it| it.is_alphanumeric() || it == '_'))
    }
}

impl std::fmt::Display for Selector<TableName> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Selector::Name(name) => name.fmt(f),
            Selector::Pattern(pattern) => write!(f, "/{}/", pattern_text(pattern)),
        }
    }
}

impl Selector<(TableName, String)> {
    pub fn matches(&self, table: &TableName, column: &str) -> bool {
        match self {
            Selector::Name(name) => (&name.0, name.1.as_str()) == (table, column),
            Selector::Pattern(pattern) => pattern.is_match(&format!("{table}.{column}")),
        }
    }
}

impl<Name> Selector<Name> {
    pub fn parse(
        text: &str,
        name: impl Fn(&str) -> Result<Name, InvalidValue>,
    ) -> Result<Self, InvalidValue> {
        match between_slashes(text) {
            Some(inner) => pattern(inner).map(Selector::Pattern),
            None if text.contains('*') && !text.contains('"') => {
                invalid("has a '*'", "write a pattern between slashes, as in '/public\\..*/'")
            }
            None => name(text).map(Selector::Name),
        }
    }

    pub fn list(
        values: Values,
        key: &str,
        name: fn(&str) -> Result<Name, InvalidValue>,
    ) -> Result<Option<Vec<Self>>, Fault> {
        values.parsed_list(key, |item, _| Selector::parse(item, name))
    }
}

/// Whether every `|` of a pattern is inside its only group.
pub fn is_one_group(text: &str) -> bool {
    let outside = text.split_once('(').zip(text.rsplit_once(')'));
    text.matches('(').count() == 1
        && outside.is_some_and(|((start, _), (_, end))| !start.contains('|') && !end.contains('|'))
}

pub fn between_slashes(text: &str) -> Option<&str> {
    text.strip_prefix('/')?.strip_suffix('/')
}

pub fn pattern(text: &str) -> Result<Regex, InvalidValue> {
    let compile = |text: &str| {
        RegexBuilder::new(text).case_insensitive(true).size_limit(MAX_PATTERN_BYTES).build()
    };
    // Compile it unanchored first, or "a)|(b" would escape the anchors.
    compile(text).and_then(|_| compile(&format!("^(?:{text})$"))).or_else(|_| {
        invalid(
            "is not a regular expression that the relay reads",
            "check its brackets; look-around and back-references are not supported",
        )
    })
}

/// The text that [`pattern`] was given.
pub fn pattern_text(pattern: &Regex) -> &str {
    let anchored = pattern.as_str();
    &anchored["^(?:".len()..anchored.len() - ")$".len()]
}
