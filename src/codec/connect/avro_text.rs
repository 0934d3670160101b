//! Avro names as Debezium adjusts them, and the text of an Avro schema.

use serde_json::Value;

/// Adjusts one part of a name as Debezium does: `_` replaces each character that Avro forbids, and
/// precedes a leading digit.
pub fn legal_name(name: &str) -> String {
    let mut legal = String::with_capacity(name.len());
    if name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
        legal.push('_');
    }
    for character in name.chars() {
        let kept = if character.is_ascii_alphanumeric() { character } else { '_' };
        legal.extend(std::iter::repeat_n(kept, character.len_utf16()));
    }
    legal
}

pub fn legal_full_name(name: &str) -> String {
    name.split('.').map(legal_name).collect::<Vec<_>>().join(".")
}

/// Adjusts a field's name as Debezium's `avro_unicode` does. No two names become the same.
pub fn unicode_name(name: &str) -> String {
    escaped(name, |at, it| it.is_ascii_alphabetic() || at > 0 && it.is_ascii_digit())
}

/// Like `unicode_name`, for a schema's name with its namespace.
pub fn unicode_full_name(name: &str) -> String {
    name.split('.').map(unicode_name).collect::<Vec<_>>().join(".")
}

/// Replaces each character that `is_kept` refuses at its index by `_u` and its UTF-16 code. As in
/// Debezium, only a code of one or two digits is padded, with two zeros.
pub fn escaped(name: &str, is_kept: impl Fn(usize, u8) -> bool) -> String {
    let escape = |(at, unit): (usize, u16)| match u8::try_from(unit) {
        Ok(byte) if is_kept(at, byte) => char::from(byte).to_string(),
        Ok(byte) => format!("_u00{byte:x}"),
        Err(_) => format!("_u{unit:x}"),
    };
    name.encode_utf16().enumerate().map(escape).collect()
}

/// Serializes a schema as ASCII, so that it can be copied from a log.
pub fn avro_text(schema: &Value) -> String {
    let mut text = String::new();
    for unit in schema.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7F) => text.push(byte.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    // Apicurio takes the quotes off a default of "{}", and then refuses the schema.
    text.replace(r#"default":"{}""#, r#"default":"\u007b}""#)
}
