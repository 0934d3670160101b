//! The configuration file, flattened to dotted keys.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, Deserializer};
use toml::{Table, Value};

use super::keys;
use crate::model::{Fault, decode_text, printable};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Entry {
    pub value: Value,
    /// The key, and where it was set, for messages.
    pub shown: String,
    pub from_environment: bool,
}

pub type Entries = BTreeMap<String, Entry>;

pub struct Document {
    /// Every key outside the outboxes.
    pub shared: Entries,
    /// Has at least one element.
    pub outboxes: Vec<Entries>,
    pub rules: Vec<Entries>,
}

impl Document {
    /// Parses TOML. `source` is the name of the text in error messages.
    pub fn parse(text: &str, source: &str) -> Result<Document, Fault> {
        let text = text.trim_start_matches('\u{FEFF}');
        let parsed = DeTable::parse(text).map_err(|error| syntax_error(&error, text, source))?;
        // Only a number can fail here, and serde's message would quote it.
        let mut top = Table::deserialize(Deserializer::from(parsed)).map_err(|_| {
            Fault::config(format!("{source} has a number that is too large"))
                .fix("correct it, or put it in quotes if it is text")
        })?;
        let outboxes = sections(&mut top, "outbox", "outbox")?;
        if outboxes.as_ref().is_some_and(Vec::is_empty) {
            return Err(Fault::config("outbox is an empty list")
                .fix("remove it, or give each table an [[outbox]] section"));
        }
        let mut outboxes = outboxes.unwrap_or_default();
        let rules = match top.get_mut("tables") {
            Some(Value::Table(tables)) => {
                sections(tables, "rules", "tables.rules")?.unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let mut entries = Entries::new();
        for (key, value) in &top {
            flatten(key, value, "", &mut entries)?;
        }
        let (outbox, shared): (Entries, Entries) =
            entries.into_iter().partition(|(key, _)| key.starts_with("outbox."));
        if outboxes.is_empty() || !outbox.is_empty() {
            outboxes.push(outbox);
        }
        Ok(Document { shared, outboxes, rules })
    }
}

/// Takes the `[[key]]` sections out of `parent`, whose member `name` they are.
fn sections(parent: &mut Table, name: &str, key: &str) -> Result<Option<Vec<Entries>>, Fault> {
    let Some(Value::Array(blocks)) = parent.get(name) else { return Ok(None) };
    let mut sections = Vec::new();
    for (index, block) in blocks.iter().enumerate() {
        let place = format!(" in [[{key}]] number {}", index + 1);
        flatten(
            key,
            block,
            if blocks.len() > 1 { &place } else { "" },
            sections.push_mut(Entries::new()),
        )?;
    }
    parent.retain(|member, _| member != name);
    Ok(Some(sections))
}

/// Adds `value` to `entries` under dotted keys. The parser bounds the recursion depth.
fn flatten(key: &str, value: &Value, place: &str, entries: &mut Entries) -> Result<(), Fault> {
    if let Value::Table(table) = value {
        return table.iter().try_for_each(|(name, value)| {
            flatten(&format!("{key}.{name}"), value, place, entries)
        });
    }
    let shown = format!("{}{place}", printable(key));
    if !keys::is_known(key) {
        return Err(keys::unknown(key, &shown));
    }
    let entry = Entry { value: value.clone(), shown, from_environment: false };
    match entries.insert(key.to_owned(), entry) {
        Some(earlier) => Err(Fault::config(format!("{} is set twice", earlier.shown))
            .fix("remove one; a dotted key is the same with and without quotes")),
        None => Ok(()),
    }
}

/// Describes a syntax error. The parser's own message quotes the line, which may contain a secret.
fn syntax_error(error: &toml::de::Error, text: &str, source: &str) -> Fault {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or(text);
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
    let wrong_line = text.split('\n').nth(line - 1).unwrap_or_default();
    let fix = if wrong_line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes on that line with straight ones"
    } else if wrong_line
        .contains(|character: char| character.is_whitespace() && !character.is_ascii())
    {
        "replace the no-break spaces on that line with plain ones"
    } else if wrong_line.trim_end_matches('\r').contains('\r') {
        "save the file with LF or CRLF line ends"
    } else if error.message().contains("duplicate") {
        "give each key and each [section] once; several outboxes are each written [[outbox]]"
    } else if wrong_line.contains('\\') {
        "put text that has a backslash in 'single quotes'"
    } else {
        "write key = \"value\" with text in quotes, sections as [name], and comments after #"
    };
    let problem = printable(error.message());
    Fault::config(format!("{source} is not valid TOML at line {line}, column {column}: {problem}"))
        .fix(fix)
}

pub fn read_bytes(path: &Path, source: &str) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            Fault::config(format!("cannot read {source}: {error}"))
                .fix("point --config at a configuration file; `postrider init` writes one")
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Fault::config(format!("{source} is larger than 1 MiB"))
            .fix("point --config at a configuration file"));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path, source: &str) -> Result<String, Fault> {
    decode_text(read_bytes(path, source)?)
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| Fault::config(format!("{source} is not UTF-8 text")).fix("save it as UTF-8"))
}
