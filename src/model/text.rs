//! Decoding users' files, and showing their text in messages.

/// Decodes a file in UTF-8, or in UTF-16 with a byte order mark, which PowerShell writes.
pub fn decode_text(bytes: Vec<u8>) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = rest.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    match bytes.as_slice() {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] => String::from_utf8(rest.to_vec()).ok(),
        _ => String::from_utf8(bytes).ok(),
    }
}

pub fn counted(count: impl Into<i128>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Escapes every character that could control a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let moves_text = matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || moves_text {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The known name that `wrong` was most likely meant to be, if any is close.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase()), name))
        .filter(|(similarity, _)| *similarity >= 0.55)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Prefixes `fix` with "did you mean …?" if there is a suggestion.
pub fn with_suggestion(near: Option<&str>, fix: &str) -> String {
    near.map_or_else(|| fix.to_owned(), |name| format!("did you mean {name}? Otherwise {fix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_escaped_and_letters_are_not() {
        assert_eq!(printable("é\u{1b}[2J\n\u{202E}"), "é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        let columns = ["id", "aggregate_id", "aggregate_type"];
        assert_eq!(nearest("aggregateid", columns), Some("aggregate_id"));
        assert_eq!(nearest("payload", columns), None);
    }
}
