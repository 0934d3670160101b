//! Users' text inside our messages.

/// `text` with everything that could drive a terminal or forge a log line written as an escape.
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
        .filter(|(likeness, _)| *likeness >= 0.55)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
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
