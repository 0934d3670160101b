//! Makes users' text safe to show on the page.

use serde_json::{Value, json};

use crate::model::{Fault, printable};

const MAX_TEXT_BYTES: usize = 600;

pub fn reason(fault: &Fault) -> Value {
    let (why, fix) = (fault.why.as_deref().map(sanitize), fault.fix.as_deref());
    json!({"what": sanitize(&fault.what), "why": why, "fix": fix.map(sanitize_fix)})
}

/// Truncates user data, and escapes characters that could reorder the text around it.
pub fn sanitize(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_TEXT_BYTES);
    printable(&text[..end]) + if end < text.len() { "…" } else { "" }
}

/// A fix may be SQL to copy, so it keeps its line breaks and is not truncated.
pub fn sanitize_fix(fix: &str) -> String {
    Vec::from_iter(fix.lines().map(printable)).join("\n")
}
