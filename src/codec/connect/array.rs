//! Parses the text form of a PostgreSQL array.

use std::borrow::Cow;

use super::value_writer::{MALFORMED, ValueError};

const NOT_A_LIST: ValueError = "an array of several dimensions, or one that does not start at 1, \
                        which a list cannot show; tables.arrays = \"text\" carries it";

/// Visits each element, with `None` for a NULL. With `flattens`, dimensions and bounds are ignored.
pub fn visit(
    text: &str,
    delimiter: char,
    flattens: bool,
    mut visitor: impl FnMut(Option<&str>) -> Result<(), ValueError>,
) -> Result<(), ValueError> {
    if !flattens && (text.starts_with('[') || text.starts_with("{{")) {
        return Err(NOT_A_LIST);
    }
    let mut rest = &text[text.find('{').ok_or(MALFORMED)?..];
    loop {
        // Safe to trim: an element is quoted if it contains one of these or is empty.
        rest = rest.trim_start_matches(['{', '}', delimiter]);
        if rest.is_empty() {
            return Ok(());
        }
        if rest.starts_with('"') {
            visitor(Some(&take_quoted(&mut rest)?))?;
        } else {
            let element;
            (element, rest) = rest.split_at(rest.find(['}', delimiter]).ok_or(MALFORMED)?);
            visitor(Some(element).filter(|&element| element != "NULL"))?;
        }
    }
}

/// Takes a double-quoted string off the start of `rest`, and removes its backslash escapes.
pub fn take_quoted<'a>(rest: &mut &'a str) -> Result<Cow<'a, str>, ValueError> {
    *rest = rest.strip_prefix('"').ok_or(MALFORMED)?;
    let mut unescaped = String::new();
    loop {
        let end = memchr::memchr2(b'"', b'\\', rest.as_bytes()).ok_or(MALFORMED)?;
        let (plain, special) = rest.split_at(end);
        let mut characters = special[1..].chars();
        if special.starts_with('"') {
            *rest = characters.as_str();
            return Ok(if unescaped.is_empty() {
                plain.into()
            } else {
                (unescaped + plain).into()
            });
        }
        unescaped.push_str(plain);
        unescaped.push(characters.next().ok_or(MALFORMED)?);
        *rest = characters.as_str();
    }
}
