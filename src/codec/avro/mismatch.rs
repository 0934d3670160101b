//! Errors for a payload that cannot be encoded. Their messages never contain its values.

use super::json::{JsonError, MAX_DEPTH, Reader};
use super::node::{Node, NodeId, NodeType};

/// The most characters of a member's name that a path shows.
const MAX_NAME_CHARS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SchemaMismatch {
    message: String,
    invalid_json: bool,
}

/// An error before it is formatted. It does not allocate, since unions discard many of these while
/// trying branches.
#[derive(Clone, Copy)]
pub(super) enum EncodeError {
    Unreadable(JsonError),
    Mismatch { expected: NodeId, found: &'static str },
    TooLarge,
}

impl From<JsonError> for EncodeError {
    fn from(json_error: JsonError) -> EncodeError {
        EncodeError::Unreadable(json_error)
    }
}

/// One step of the path to an error. Steps are pushed while returning, so the innermost is first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Field {
        record: NodeId,
        position: usize,
    },
    UnknownMember {
        name_offset: usize,
    },
    Item(usize),
    /// A value in a map. Its key is payload data, so the path omits it.
    MapValue,
    /// Several branches of a union were tried. The path continues in the one that got furthest.
    ClosestBranch,
}

impl SchemaMismatch {
    /// Whether the text is not JSON at all, even if a value of the wrong type came first.
    pub fn is_invalid_json(&self) -> bool {
        self.invalid_json
    }

    fn unreadable(json_error: JsonError, offset: Option<usize>) -> SchemaMismatch {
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

    pub(super) fn explain(
        error: EncodeError,
        steps: &[Step],
        nodes: &[Node],
        reader: &Reader,
    ) -> SchemaMismatch {
        let mut problem = match error {
            EncodeError::Unreadable(json_error) => {
                return SchemaMismatch::unreadable(json_error, Some(reader.offset()));
            }
            EncodeError::Mismatch { expected, found } => {
                format!("expected {}, found {found}", nodes[expected].label)
            }
            EncodeError::TooLarge => {
                "expected a datum of at most 16 MiB plus 8 times the payload, found a larger one"
                    .into()
            }
        };
        let guessed = steps.contains(&Step::ClosestBranch);
        if guessed {
            problem.push_str(" (no branch of a union fits; this one came closest)");
        }
        // An unknown member of one branch may be a map key of another, and keys must not be shown.
        let may_be_key =
            guessed && nodes.iter().any(|node| matches!(node.node_type, NodeType::Map(_)));
        let mut path = String::from("$");
        for &step in steps.iter().rev() {
            match step {
                Step::Field { record, position } => {
                    if let NodeType::Record(record) = &nodes[record].node_type {
                        push_name(&mut path, &record.fields[position].name);
                    }
                }
                Step::UnknownMember { name_offset } if !may_be_key => {
                    let mut reader = reader.rewound_to(name_offset);
                    push_name(&mut path, reader.name(&mut String::new()).unwrap_or("*"));
                }
                Step::UnknownMember { .. } | Step::MapValue => path.push_str(".*"),
                Step::Item(index) => path.push_str(&format!("[{index}]")),
                Step::ClosestBranch => {}
            }
        }
        SchemaMismatch { message: format!("{path}: {problem}"), invalid_json: false }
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

pub(super) fn utf8_reader(json: &[u8]) -> Result<Reader<'_>, SchemaMismatch> {
    let text = simdutf8::compat::from_utf8(json);
    text.map(Reader::new)
        .map_err(|error| SchemaMismatch::unreadable(JsonError::NotUtf8, Some(error.valid_up_to())))
}

fn push_name(path: &mut String, name: &str) {
    let shown = name.char_indices().nth(MAX_NAME_CHARS).map_or(name, |(end, _)| &name[..end]);
    let cut = if shown.len() < name.len() { "…" } else { "" };
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if !shown.is_empty() && shown.bytes().all(plain) {
        path.push_str(&format!(".{shown}{cut}"));
    } else {
        path.push_str(&format!("[\"{}{cut}\"]", shown.escape_debug()));
    }
}
