//! A pattern and its replacement in Java's syntax, which Debezium's routes are written in.

use std::borrow::Cow;

use regex::bytes::{Regex, RegexBuilder};

use super::names::TopicPart;
use super::selector::MAX_PATTERN_BYTES;
use super::values::{InvalidValue, Values, invalid};
use crate::model::Fault;

const POSIX_CLASSES: [&str; 7] = ["Lower", "Upper", "Alpha", "Digit", "Alnum", "Punct", "XDigit"];
/// Longer values are not rewritten: capturing groups is slow, and a message's value can be 1 GB.
const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Pattern {
    whole: Regex,
    /// Unanchored. Java replaces the first match, which for a lazy pattern is not the whole value.
    first: Regex,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(char),
    Group(usize),
}

#[derive(Clone, Debug)]
pub struct Rewrite {
    pattern: Pattern,
    replacement: Vec<Piece>,
}

impl Pattern {
    pub fn new(java: &str) -> Result<Pattern, InvalidValue> {
        // Java's character classes and case folding are ASCII-only.
        let compile = |text: &str| {
            RegexBuilder::new(text).unicode(false).size_limit(MAX_PATTERN_BYTES).build().ok()
        };
        let compiled = translate(java).and_then(|text| {
            Some(Pattern { first: compile(&text)?, whole: compile(&format!("^(?:{text})$"))? })
        });
        compiled.map_or_else(
            || {
                invalid(
                    "is not a regular expression that the relay reads",
                    "check its brackets; look-around, back-references, possessive quantifiers and \
                     Unicode classes are not supported",
                )
            },
            Ok,
        )
    }

    pub fn matches(&self, text: &str) -> bool {
        self.whole.is_match(text.as_bytes())
    }
}

/// Translates a Java pattern to the `regex` crate's syntax. `None` for a possessive quantifier,
/// which the crate would read as a nested repetition.
pub fn translate(java: &str) -> Option<String> {
    let (mut out, mut rest) = (String::new(), java);
    let (mut depth, mut after_quantifier) = (0_usize, false);
    while let Some(character) = take(&mut rest) {
        match character {
            '\\' => escape(&mut rest, &mut out)?,
            '+' if after_quantifier => return None,
            _ => out.push(character),
        }
        depth = match character {
            '[' => depth + 1,
            ']' => depth.saturating_sub(1),
            _ => depth,
        };
        after_quantifier = depth == 0 && "*+?}".contains(character);
    }
    Some(out)
}

fn escape(rest: &mut &str, out: &mut String) -> Option<()> {
    match take(rest)? {
        'Q' => {
            let (quoted, after) = rest.split_once("\\E").unwrap_or((*rest, ""));
            *out += &regex::escape(quoted);
            *rest = after;
        }
        'p' => {
            let (class, after) = rest.strip_prefix('{')?.split_once('}')?;
            POSIX_CLASSES.contains(&class).then_some(())?;
            *out += &format!("[[:{}:]]", class.to_lowercase());
            *rest = after;
        }
        literal @ ('<' | '>') => out.push(literal),
        other => out.extend(['\\', other]),
    }
    Some(())
}

fn take(text: &mut &str) -> Option<char> {
    let first = text.chars().next()?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

impl Rewrite {
    pub fn new(pattern: Pattern, mut java: &str) -> Result<Rewrite, InvalidValue> {
        let mut replacement = Vec::new();
        while let Some(character) = take(&mut java) {
            let piece = match character {
                '\\' => take(&mut java).map(Piece::Text),
                '$' => group(&pattern.first, &mut java).map(Piece::Group),
                other => Some(Piece::Text(other)),
            };
            let Some(piece) = piece else {
                return invalid(
                    "names a group that the pattern lacks, or ends in a backslash",
                    "write a group as $1 or ${name}",
                );
            };
            replacement.push(piece);
        }
        Ok(Rewrite { pattern, replacement })
    }

    /// Reads the key of a pattern and that of its replacement.
    pub fn read(values: Values, key: &str, partner: &str) -> Result<Option<Rewrite>, Fault> {
        let alone = |key, other| values.fault(key, format!("is set without {other}"), "set both");
        let Some(pattern) = values.parsed(key, Pattern::new)? else {
            return values.text(partner)?.map_or(Ok(None), |_| Err(alone(partner, key)));
        };
        let rewrite = values.parsed(partner, |text| Rewrite::new(pattern, text))?;
        rewrite.map(Some).ok_or_else(|| alone(key, partner))
    }

    pub fn matches(&self, value: &str) -> bool {
        self.pattern.matches(value)
    }

    /// A template that every rewritten value fits.
    pub fn template(&self) -> Vec<TopicPart> {
        let mut parts = Vec::new();
        for piece in &self.replacement {
            match (piece, parts.last_mut()) {
                (Piece::Text(character), Some(TopicPart::Text(text))) => text.push(*character),
                (Piece::Text(character), _) => parts.push(TopicPart::Text(character.to_string())),
                (Piece::Group(_), _) => parts.push(TopicPart::Column(String::new())),
            }
        }
        parts
    }

    /// Rewrites `value`. It is returned unchanged if the pattern does not match all of it, or if it
    /// is far too long for a topic name.
    pub fn apply<'a>(&self, value: &'a str) -> Cow<'a, str> {
        let bytes = value.as_bytes();
        let Pattern { whole, first } = &self.pattern;
        let is_match = bytes.len() <= MAX_VALUE_BYTES && whole.is_match(bytes);
        let Some(groups) = is_match.then(|| first.captures(bytes)).flatten() else {
            return value.into();
        };
        let found = groups.get(0).map_or(0..0, |found| found.range());
        let mut out = bytes[..found.start].to_vec();
        for piece in &self.replacement {
            match *piece {
                Piece::Text(text) => out.extend(text.encode_utf8(&mut [0; 4]).as_bytes()),
                Piece::Group(at) => out.extend(groups.get(at).map_or(&[][..], |it| it.as_bytes())),
            }
        }
        out.extend(&bytes[found.end..]);
        String::from_utf8_lossy(&out).into_owned().into()
    }
}

/// Parses the group reference after a `$`. A further digit is part of the number only if such a
/// group exists.
fn group(pattern: &Regex, text: &mut &str) -> Option<usize> {
    if let Some(named) = text.strip_prefix('{') {
        let (name, rest) = named.split_once('}')?;
        *text = rest;
        return pattern.capture_names().position(|known| known == Some(name));
    }
    let mut number = None;
    while let Some(digit) = text.chars().next().and_then(|next| next.to_digit(10)) {
        let longer = number.unwrap_or(0) * 10 + digit as usize;
        if longer >= pattern.captures_len() {
            break;
        }
        (number, *text) = (Some(longer), &text[1..]);
    }
    number
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(pattern: &str, replacement: &str) -> Option<Rewrite> {
        Rewrite::new(Pattern::new(pattern).ok()?, replacement).ok()
    }

    #[test]
    fn values_are_rewritten_as_in_java() {
        for (pattern, replacement, value, expected) in [
            ("(?<kind>.*)", "events.${kind}", "Order", "events.Order"),
            ("(a)(x)?", "$1_$2$10\\$", "a", "a_a0$"),
            ("order", "x", "orders", "orders"),
            ("(.+?)", "$1.", "abc", "a.bc"),
            ("\\Qa.b\\E(\\p{Digit}+)\\<", "$1", "a.b12<", "12"),
            ("\\w+", "x", "é", "é"),
            ("[*+]\\++", "x", "*++", "x"),
        ] {
            assert_eq!(rewrite(pattern, replacement).unwrap().apply(value), expected, "{pattern}");
        }
    }

    #[test]
    fn a_huge_value_is_not_searched() {
        let (rewrite, huge) = (rewrite("(a)a*", "$1").unwrap(), "a".repeat(MAX_VALUE_BYTES + 1));
        assert_eq!(rewrite.apply(&huge[1..]), "a");
        assert!(rewrite.apply(&huge) == huge);
    }

    #[test]
    fn unsupported_java_syntax_is_refused() {
        for (pattern, replacement) in [
            ("a*+", "x"),
            ("(?=a)a", "x"),
            ("(a)\\1", "x"),
            ("a)|(b", "x"),
            ("\\p{L}", "x"),
            ("(a)", "$2"),
            ("(a)", "${b}"),
            ("(a)", "$"),
            ("(a)", "\\"),
        ] {
            assert!(rewrite(pattern, replacement).is_none(), "{pattern} {replacement}");
        }
    }
}
