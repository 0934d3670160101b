//! Formats names and strings so that the configuration parser reads them back unchanged.

use postgres_protocol::escape::escape_identifier;

use crate::model::{TableName, printable};

/// Formats an identifier, with SQL quotes only if it needs them.
pub fn identifier(name: &str) -> String {
    let is_plain = name.chars().all(|character| character.is_alphanumeric() || character == '_');
    if is_plain && !name.eq_ignore_ascii_case("false") {
        return name.to_owned();
    }
    escape_identifier(name)
}

pub fn table(table: &TableName) -> String {
    format!("{}.{}", identifier(&table.schema), identifier(&table.name))
}

/// Formats a TOML string, escaping anything that could control a terminal.
pub fn quoted(text: &str) -> String {
    if text.contains('\\') && !text.contains('\'') && printable(text) == text {
        return format!("'{text}'");
    }
    let escaped = text.chars().map(|character| match character.to_string() {
        plain if printable(&plain) != plain => format!("\\u{:04X}", u32::from(character)),
        plain if character == '"' || character == '\\' => format!("\\{plain}"),
        plain => plain,
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Returns the legal relay name that is closest to `wanted`.
pub fn relay_name(wanted: &str) -> Option<String> {
    let lower = wanted.to_ascii_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    Some(words.join("-").chars().take(53).collect::<String>()).filter(|name| !name.is_empty())
}
