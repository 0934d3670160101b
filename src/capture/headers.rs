//! The column that holds an event's headers as a JSON object.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::model::Header;

/// The relay's own headers start with this, so that a row cannot pass for one of them.
const RESERVED_PREFIX: &str = "postrider.";

/// Appends each member in its order: a string as its text, null as a null header, and anything
/// else as JSON. The error completes "column … ".
pub fn append<'a>(json: &'a str, headers: &mut Vec<Header<'a>>) -> Result<(), &'static str> {
    let first = headers.len();
    let mut reader = serde_json::Deserializer::from_str(json);
    reader
        .deserialize_any(Members(headers))
        .and_then(|()| reader.end())
        .map_err(|_| "is not a JSON object")?;
    if headers[first..].iter().any(|header| header.name.starts_with(RESERVED_PREFIX)) {
        return Err("has a member that starts with \"postrider.\", which is kept for the relay");
    }
    Ok(())
}

struct Members<'a, 'b>(&'b mut Vec<Header<'a>>);

impl<'a> Visitor<'a> for Members<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            let value = match value.get() {
                "null" => None,
                string if string.starts_with('"') => Some(Cow::Owned(
                    serde_json::from_str(string).map_err(serde::de::Error::custom)?,
                )),
                other => Some(Cow::Borrowed(other)),
            };
            self.0.push(Header { name: name.into(), value });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_keep_their_order_and_numbers_their_digits() {
        let mut headers = Vec::new();
        append(r#"{"z":"a\nb","n":1.10,"o":{"k":[1]},"none":null}"#, &mut headers).unwrap();
        let found: Vec<_> = headers.iter().map(|h| (&*h.name, h.value.as_deref())).collect();
        let object = Some(r#"{"k":[1]}"#);
        assert_eq!(
            found,
            [("z", Some("a\nb")), ("n", Some("1.10")), ("o", object), ("none", None)]
        );
    }

    #[test]
    fn only_an_object_or_null_is_taken() {
        assert_eq!(append("null", &mut Vec::new()), Ok(()));
        for json in ["[]", "1", "\"a\"", "{", "{} x", r#"{"postrider.position":"0"}"#] {
            assert!(append(json, &mut Vec::new()).is_err(), "{json}");
        }
    }
}
