//! Names that PostgreSQL and Kafka must accept.

use super::values::{InvalidValue, invalid};
use crate::model::{TableName, topic_name_problem};

/// PostgreSQL would silently truncate a longer name.
const MAX_IDENTIFIER_BYTES: usize = 63;
const TOPIC_RULE: &str = "use letters, digits, '.', '_' and '-', at most 249 of them";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicPart {
    Text(String),
    Column(String),
}

/// Parses one identifier, with or without SQL quotes. Its case is kept either way.
pub fn identifier(text: &str) -> Result<String, InvalidValue> {
    let text = text.trim();
    let quoted = text.strip_prefix('"').and_then(|inner| inner.strip_suffix('"'));
    if quoted.map_or(text.to_owned(), |inner| inner.replace("\"\"", "")).contains('"') {
        return invalid(
            "has a stray double quote",
            "quote a whole name, and double a quote inside it",
        );
    }
    let name = quoted.map_or(text.to_owned(), |inner| inner.replace("\"\"", "\""));
    match name.len() {
        0 => invalid("has an empty name", "write the name as PostgreSQL has it"),
        1..=MAX_IDENTIFIER_BYTES => Ok(name),
        _ => invalid("is longer than PostgreSQL allows", "use a name of at most 63 bytes"),
    }
}

/// Splits `text` at each `separator` outside double quotes.
pub fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let mut in_quotes = false;
    text.split(|character| {
        in_quotes ^= character == '"';
        character == separator && !in_quotes
    })
    .collect()
}

pub fn table(text: &str) -> Result<TableName, InvalidValue> {
    match split_unquoted(text, '.')[..] {
        [name] => Ok(TableName { schema: "public".into(), name: identifier(name)? }),
        [schema, name] => Ok(TableName { schema: identifier(schema)?, name: identifier(name)? }),
        _ => {
            invalid("has too many dots", "write table or schema.table; quote a name that has a dot")
        }
    }
}

pub fn field(text: &str) -> Result<String, InvalidValue> {
    match text.contains(char::is_control) {
        true => invalid("has a control character", "write a printable name"),
        false => Ok(text.to_owned()),
    }
}

pub fn slot(text: &str) -> Result<String, InvalidValue> {
    let is_legal = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if text.len() > MAX_IDENTIFIER_BYTES || !text.bytes().all(is_legal) {
        let fix = "use lower-case letters, digits and '_', at most 63 of them";
        return invalid("is not a legal slot name", fix);
    }
    Ok(text.to_owned())
}

pub fn topic(text: &str) -> Result<String, InvalidValue> {
    if topic_name_problem(text).is_some() {
        return invalid("is not a legal topic name", TOPIC_RULE);
    }
    Ok(text.to_owned())
}

pub fn topic_template(mut text: &str) -> Result<Vec<TopicPart>, InvalidValue> {
    let example = "write a column as in \"outbox.event.{aggregatetype}\"";
    if text.contains("${") {
        return invalid("has a '$' before a brace", example);
    }
    let mut parts = Vec::new();
    let mut shortest_topic = String::new();
    while !text.is_empty() {
        let (literal, rest) = text.split_at(text.find(['{', '}']).unwrap_or(text.len()));
        if !literal.is_empty() {
            parts.push(TopicPart::Text(literal.to_owned()));
            shortest_topic += literal;
        }
        text = match rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
            Some((column, rest)) if !column.contains('{') => {
                parts.push(TopicPart::Column(identifier(column)?));
                shortest_topic.push('x');
                rest
            }
            _ if rest.is_empty() => rest,
            _ => return invalid("has an unmatched brace", example),
        };
    }
    topic(&shortest_topic).map(|_| parts)
}
