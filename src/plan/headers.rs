//! Parses columns that contain several of an event's headers.

use super::json;
use crate::model::Header;

/// The prefix of the relay's own headers. Rows may not use it, so that they cannot forge one.
const RESERVED_PREFIX: &str = "postrider.";
const NO_OBJECT: &str = "is not a JSON object of up to a million members";
/// The headers of W3C's trace context and baggage.
const TRACE_HEADERS: [&str; 3] = ["traceparent", "tracestate", "baggage"];
/// Several times the W3C limit for those headers. Parsing Java properties costs much time and
/// memory per byte.
const MAX_TRACE_BYTES: usize = 64 << 10;

/// Appends a header for each member of a JSON object, in order: a string as its text, null as a
/// null header, and anything else as JSON. The error completes "column … ".
pub fn append<'a>(object: &'a str, headers: &mut Vec<Header<'a>>) -> Result<(), &'static str> {
    if object.trim_ascii() == "null" {
        return Ok(());
    }
    for (name, value) in json::members(object).ok_or(NO_OBJECT)? {
        if name.starts_with(RESERVED_PREFIX) {
            return Err(
                "has a member that starts with \"postrider.\", which is kept for the relay",
            );
        }
        headers.push(Header { name, value: json::as_text(value).ok_or(NO_OBJECT)? });
    }
    Ok(())
}

/// Like `append`, for a trace context in the Java properties format.
pub fn append_trace(properties: &str, headers: &mut Vec<Header<'_>>) -> Result<(), &'static str> {
    if properties.len() > MAX_TRACE_BYTES {
        return Err("has over 64 KiB, which is too much for a trace's context");
    }
    let mut properties = java_properties::read(properties.as_bytes())
        .map_err(|_| "is not in the format of Java properties")?;
    headers.extend(TRACE_HEADERS.into_iter().filter_map(|name| {
        Some(Header { name: name.into(), value: Some(properties.remove(name)?.into()) })
    }));
    Ok(())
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
    fn a_traces_context_is_bounded() {
        let mut headers = Vec::new();
        let context = format!("traceparent=1{}", "\n".repeat(MAX_TRACE_BYTES));
        assert!(append_trace(&context, &mut headers).is_err());
        assert_eq!(append_trace(&context[..MAX_TRACE_BYTES], &mut headers), Ok(()));
        assert_eq!(headers[0].value.as_deref(), Some("1"));
    }

    #[test]
    fn only_an_object_or_null_is_taken() {
        assert_eq!(append("null", &mut Vec::new()), Ok(()));
        for json in ["[]", "1", "\"a\"", "{", "{} x", r#"{"postrider.position":"0"}"#] {
            assert!(append(json, &mut Vec::new()).is_err(), "{json}");
        }
    }
}
