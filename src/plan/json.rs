//! Parses JSON one level at a time, so that the values passed on keep their original text.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The limit per document. A value takes many times more space in memory than as text.
pub const MAX_VALUES: usize = 1_000_000;

/// A member's name, and its value as raw JSON.
pub type Member<'a> = (Cow<'a, str>, &'a str);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Returns an object's members in order, including repeated names. `None` if `json` is not an
/// object, or has more than [`MAX_VALUES`] members.
pub fn members(json: &str) -> Option<Vec<Member<'_>>> {
    let mut reader = serde_json::Deserializer::from_str(json);
    let members = reader.deserialize_map(Members).ok()?;
    reader.end().ok().map(|()| members)
}

/// The value at a path of members' names and items' indexes. Of members with the same name, the last
/// counts. The outer `None` means that `json` is not valid.
pub fn find<'a>(json: &'a str, path: &[String]) -> Option<Option<&'a str>> {
    let Some((step, rest)) = path.split_first() else { return Some(Some(json)) };
    let inner = match json.trim_ascii_start().as_bytes().first() {
        Some(b'{') => {
            members(json)?.into_iter().rfind(|(name, _)| name == step).map(|(_, value)| value)
        }
        _ => {
            let mut items = serde_json::from_str::<&RawValue>(json).ok()?.get();
            let index = step.parse().ok().filter(|_| take_bracket(&mut items, '['));
            let next =
                || (!take_bracket(&mut items, ']')).then(|| take_value(&mut items)).flatten();
            index.and_then(|index| std::iter::from_fn(next).nth(index))
        }
    };
    inner.map_or(Some(None), |inner| find(inner, rest))
}

/// The value that `text` starts with.
pub fn first_value(text: &str) -> Option<&str> {
    let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text));
    value.ok().map(RawValue::get)
}

/// Skips to the next token of valid JSON, and consumes it if it is `bracket`.
pub fn take_bracket(rest: &mut &str, bracket: char) -> bool {
    *rest = rest.trim_start_matches([',', ':', ' ', '\t', '\n', '\r']);
    rest.strip_prefix(bracket).map(|after| *rest = after).is_some()
}

/// Consumes the value at the start of `rest`, which must have no leading whitespace.
pub fn take_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    first_value(rest).inspect(|value| *rest = &rest[value.len()..])
}

/// Decodes a JSON string. `None` if it has an unpaired surrogate, or is not a string.
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    serde_json::from_str(json).ok().map(|Text(text)| text)
}

/// Converts a value to column text: a string to its text, null to NULL, and the rest to JSON. The
/// outer `None` means that [`string`] failed.
pub fn as_text(json: &str) -> Option<Option<Cow<'_, str>>> {
    match json {
        "null" => Some(None),
        _ if json.starts_with('"') => string(json).map(Some),
        _ => Some(Some(json.into())),
    }
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((Text(name), value)) = object.next_entry::<_, &RawValue>()? {
            if members.len() == MAX_VALUES {
                return Err(A::Error::custom("too many members"));
            }
            members.push((name, value.get()));
        }
        Ok(members)
    }
}
