//! Errors for a payload that cannot be encoded. Their messages never contain its values.

use super::reader::{JsonError, MAX_DEPTH, Reader};
use crate::model::BadKind;

pub const UNKNOWN_FIELD: &str =
    "an unknown field, which encoding.unknown_fields = \"ignore\" would drop";
/// The most characters of a member's name that a path shows.
const MAX_NAME_CHARS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SchemaMismatch {
    message: String,
    invalid_json: bool,
}

impl SchemaMismatch {
    /// `path` starts with `$`.
    pub fn new(path: &str, problem: &str) -> SchemaMismatch {
        SchemaMismatch { message: format!("{path}: {problem}"), invalid_json: false }
    }

    /// Whether the text is not JSON at all, even if a value of the wrong type came first.
    pub fn is_invalid_json(&self) -> bool {
        self.invalid_json
    }

    pub fn kind(&self) -> BadKind {
        if self.invalid_json { BadKind::InvalidJson } else { BadKind::SchemaMismatch }
    }

    pub fn unreadable(json_error: JsonError, offset: Option<usize>) -> SchemaMismatch {
        let found = match json_error {
            JsonError::NotUtf8 => "bytes that are not UTF-8",
            JsonError::EarlyEnd => "an early end",
            JsonError::UnexpectedCharacter => "an unexpected character",
            JsonError::ControlCharacter => "an unescaped control character",
            JsonError::BadEscape => "an invalid escape",
            JsonError::LoneSurrogate => "half a surrogate pair",
            JsonError::TrailingText => "text after the value",
            JsonError::TooDeep => &format!("nesting deeper than {MAX_DEPTH} levels"),
        };
        let place = offset.map(|offset| format!(" at byte {offset}")).unwrap_or_default();
        SchemaMismatch {
            message: format!("$: expected JSON, found {found}{place}"),
            invalid_json: json_error != JsonError::TooDeep,
        }
    }
}

/// Checks that `json` is one JSON value of bounded depth. Members may repeat.
pub fn check_json(json: &[u8]) -> Result<(), SchemaMismatch> {
    let mut reader = utf8_reader(json)?;
    let Err(mut json_error) = reader.skip().and_then(|()| reader.finish()) else {
        return Ok(());
    };
    // The reader stops at `MAX_DEPTH`. serde_json checks the rest, at any depth, without recursion.
    if json_error == JsonError::TooDeep
        && let Err(error) = serde_json::from_slice::<serde::de::IgnoredAny>(json)
    {
        json_error =
            if error.is_eof() { JsonError::EarlyEnd } else { JsonError::UnexpectedCharacter };
        return Err(SchemaMismatch::unreadable(json_error, None));
    }
    Err(SchemaMismatch::unreadable(json_error, Some(reader.offset())))
}

pub fn utf8_reader(json: &[u8]) -> Result<Reader<'_>, SchemaMismatch> {
    let text = simdutf8::compat::from_utf8(json);
    text.map(Reader::new)
        .map_err(|error| SchemaMismatch::unreadable(JsonError::NotUtf8, Some(error.valid_up_to())))
}

/// Appends a member to a path.
pub fn push_name(path: &mut String, name: &str) {
    let shown = name.char_indices().nth(MAX_NAME_CHARS).map_or(name, |(end, _)| &name[..end]);
    let cut = if shown.len() < name.len() { "..." } else { "" };
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if !shown.is_empty() && shown.bytes().all(plain) {
        path.push_str(&format!(".{shown}{cut}"));
    } else {
        path.push_str(&format!("[\"{}{cut}\"]", shown.escape_debug()));
    }
}
