//! A strict pull reader of JSON text (RFC 8259).
//!
//! It returns numbers as their original text, and can be rewound, which a union needs in order to
//! try its branches. serde_json offers neither.

use std::ops::Range;

use super::scan::{MemberOpening, plain_length};

/// The deepest nesting of arrays and objects in a payload, a default or a decoded datum.
pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Kind; 6] =
        [Kind::Null, Kind::Boolean, Kind::Number, Kind::String, Kind::Array, Kind::Object];

    pub fn described(self) -> &'static str {
        match self {
            Kind::Null => "null",
            Kind::Boolean => "a boolean",
            Kind::Number => "a number",
            Kind::String => "a string",
            Kind::Array => "an array",
            Kind::Object => "an object",
        }
    }
}

/// Why a text cannot be read, whatever the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonError {
    NotUtf8,
    EarlyEnd,
    UnexpectedCharacter,
    ControlCharacter,
    BadEscape,
    LoneSurrogate,
    TrailingText,
    TooDeep,
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Reader { text, at: 0, depth: 0 }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn offset(&self) -> usize {
        self.at
    }

    pub fn rewound_to(&self, at: usize) -> Self {
        Reader { at, ..*self }
    }

    /// Moves to the next value and returns its kind. The method for that kind then reads it.
    #[inline]
    pub fn kind(&mut self) -> Result<Kind, JsonError> {
        Ok(match self.token()? {
            b'"' => Kind::String,
            b'-' | b'0'..=b'9' => Kind::Number,
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b't' | b'f' => Kind::Boolean,
            b'n' => Kind::Null,
            _ => return Err(JsonError::UnexpectedCharacter),
        })
    }

    pub fn null(&mut self) -> Result<(), JsonError> {
        self.word(b"null")
    }

    pub fn boolean(&mut self) -> Result<bool, JsonError> {
        match self.peek() {
            Some(b't') => self.word(b"true").map(|()| true),
            _ => self.word(b"false").map(|()| false),
        }
    }

    #[inline]
    pub fn number(&mut self) -> Result<&'a str, JsonError> {
        let start = self.at;
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            if !self.eat(b'+') {
                self.eat(b'-');
            }
            self.digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    /// Reads the next value only if it is a plain integer of at most `max_digits`, which is below 19.
    #[inline]
    pub fn short_integer(&mut self, max_digits: usize) -> Option<i64> {
        let is_negative = self.token().ok()? == b'-';
        let start = self.at + usize::from(is_negative);
        let bytes = &self.text.as_bytes()[start..];
        let (mut value, mut count) = (0i64, 0);
        while let Some(digit @ b'0'..=b'9') = bytes.get(count) {
            value = value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
            count += 1;
        }
        let is_plain = (1..=max_digits).contains(&count)
            && (bytes[0] != b'0' || count == 1)
            && !matches!(bytes.get(count), Some(b'.' | b'e' | b'E'));
        is_plain.then(|| {
            self.at = start + count;
            if is_negative { -value } else { value }
        })
    }

    /// Reads the next value only if it is a string without escapes.
    #[inline]
    pub fn plain_string(&mut self) -> Option<&'a [u8]> {
        self.require(b'"').ok()?;
        let rest = &self.text.as_bytes()[self.at + 1..];
        let length = plain_length(rest);
        (rest.get(length) == Some(&b'"')).then(|| {
            self.at += length + 2;
            &rest[..length]
        })
    }

    /// Reads a string, and returns whether it had escapes. If so, its content is appended to
    /// `buffer`, and the range is in that. Otherwise the range is in the text.
    #[inline]
    pub fn string_range(&mut self, buffer: &mut String) -> Result<(bool, Range<usize>), JsonError> {
        self.require(b'"')?;
        self.at += 1;
        let (start, run) = (self.at, self.plain_run());
        if self.eat(b'"') {
            return Ok((false, start..start + run.len()));
        }
        let start = buffer.len();
        buffer.push_str(run);
        self.rest_of_string(|piece| buffer.push_str(piece))?;
        Ok((true, start..buffer.len()))
    }

    /// The string's content, which is copied to `buffer` only if it has escapes.
    #[inline]
    pub fn string<'b>(&mut self, buffer: &'b mut String) -> Result<&'b str, JsonError>
    where
        'a: 'b,
    {
        self.at += 1;
        let run = self.plain_run();
        if self.eat(b'"') {
            return Ok(run);
        }
        buffer.clear();
        buffer.push_str(run);
        self.rest_of_string(|piece| buffer.push_str(piece))?;
        Ok(buffer)
    }

    /// Steps into an array or an object. Returns false if it is empty.
    #[inline]
    pub fn enter(&mut self, close: u8) -> Result<bool, JsonError> {
        if self.depth == MAX_DEPTH {
            return Err(JsonError::TooDeep);
        }
        self.at += 1;
        if self.token()? == close {
            self.at += 1;
            return Ok(false);
        }
        self.depth += 1;
        Ok(true)
    }

    /// Call after an item or a member. Returns whether another follows, and steps out if not.
    #[inline]
    pub fn advance(&mut self, close: u8) -> Result<bool, JsonError> {
        let more = match self.token()? {
            b',' => true,
            byte if byte == close => false,
            _ => return Err(JsonError::UnexpectedCharacter),
        };
        self.at += 1;
        self.depth -= usize::from(!more);
        Ok(more)
    }

    /// Reads a member's name and the colon after it.
    #[inline]
    pub fn name<'b>(&mut self, buffer: &'b mut String) -> Result<&'b str, JsonError>
    where
        'a: 'b,
    {
        self.require(b'"')?;
        let name = self.string(buffer)?;
        self.colon()?;
        Ok(name)
    }

    /// Reads a member's name and its colon only if the name is written exactly as `name`, which has
    /// nothing to escape.
    #[inline]
    pub fn eat_name(&mut self, name: &str) -> Result<bool, JsonError> {
        self.require(b'"')?;
        let end = self.at + 1 + name.len();
        let Some([written @ .., b'"']) = self.text.as_bytes().get(self.at + 1..=end) else {
            return Ok(false);
        };
        // Names are too short for a call of memcmp to pay off.
        if !written.iter().zip(name.as_bytes()).all(|(a, b)| a == b) {
            return Ok(false);
        }
        self.at = end + 1;
        self.colon().map(|()| true)
    }

    /// Like `eat_name`, but only if no whitespace precedes the colon.
    #[inline]
    pub fn eat_opening(&mut self, opening: &MemberOpening) -> bool {
        let length =
            self.token().ok().and_then(|_| opening.length_in(&self.text.as_bytes()[self.at..]));
        self.at += length.unwrap_or(0);
        length.is_some()
    }

    pub fn skip(&mut self) -> Result<(), JsonError> {
        match self.kind()? {
            Kind::Null => self.null(),
            Kind::Boolean => self.boolean().map(drop),
            Kind::Number => self.number().map(drop),
            Kind::String => self.skip_string(),
            Kind::Array => {
                let mut more = self.enter(b']')?;
                while more {
                    self.skip()?;
                    more = self.advance(b']')?;
                }
                Ok(())
            }
            Kind::Object => {
                let mut more = self.enter(b'}')?;
                while more {
                    self.require(b'"')?;
                    self.skip_string()?;
                    self.colon()?;
                    self.skip()?;
                    more = self.advance(b'}')?;
                }
                Ok(())
            }
        }
    }

    pub fn finish(&mut self) -> Result<(), JsonError> {
        match self.token() {
            Ok(_) => Err(JsonError::TrailingText),
            Err(_) => Ok(()),
        }
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    #[inline]
    fn token(&mut self) -> Result<u8, JsonError> {
        loop {
            match self.peek().ok_or(JsonError::EarlyEnd)? {
                b' ' | b'\n' | b'\t' | b'\r' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline]
    fn require(&mut self, byte: u8) -> Result<(), JsonError> {
        if self.token()? == byte { Ok(()) } else { Err(JsonError::UnexpectedCharacter) }
    }

    #[inline]
    pub fn colon(&mut self) -> Result<(), JsonError> {
        self.require(b':')?;
        self.at += 1;
        Ok(())
    }

    fn unexpected(&self) -> JsonError {
        self.peek().map_or(JsonError::EarlyEnd, |_| JsonError::UnexpectedCharacter)
    }

    #[inline]
    fn word(&mut self, word: &[u8]) -> Result<(), JsonError> {
        if word.iter().all(|&byte| self.eat(byte)) { Ok(()) } else { Err(self.unexpected()) }
    }

    #[inline]
    fn digits(&mut self) -> Result<(), JsonError> {
        let rest = &self.text.as_bytes()[self.at..];
        let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(self.unexpected()) }
    }

    #[inline]
    fn plain_run(&mut self) -> &'a str {
        let start = self.at;
        self.at += plain_length(&self.text.as_bytes()[start..]);
        &self.text[start..self.at]
    }

    fn skip_string(&mut self) -> Result<(), JsonError> {
        self.at += 1;
        self.plain_run();
        self.rest_of_string(|_| ())
    }

    fn rest_of_string(&mut self, mut keep: impl FnMut(&str)) -> Result<(), JsonError> {
        while !self.eat(b'"') {
            if !self.eat(b'\\') {
                return Err(self
                    .peek()
                    .map_or(JsonError::EarlyEnd, |_| JsonError::ControlCharacter));
            }
            keep(self.escape()?.encode_utf8(&mut [0; 4]));
            keep(self.plain_run());
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<char, JsonError> {
        let letter = self.peek().ok_or(JsonError::EarlyEnd)?;
        self.at += 1;
        Ok(match letter {
            b'"' | b'\\' | b'/' => char::from(letter),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let first = self.code_unit()?;
                let paired = (0xd800..0xdc00).contains(&first) && self.word(b"\\u").is_ok();
                let second = if paired { self.code_unit()? } else { 0 };
                let decoded = char::decode_utf16([first, second]).next();
                decoded.and_then(Result::ok).ok_or(JsonError::LoneSurrogate)?
            }
            _ => return Err(JsonError::BadEscape),
        })
    }

    fn code_unit(&mut self) -> Result<u16, JsonError> {
        let digits = self.text.as_bytes().get(self.at..self.at + 4).ok_or(JsonError::BadEscape)?;
        let mut unit = [0; 2];
        hex::decode_to_slice(digits, &mut unit).map_err(|_| JsonError::BadEscape)?;
        self.at += 4;
        Ok(u16::from_be_bytes(unit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_plain_integer_is_read_as_one() {
        let read = |text| Reader::new(text).short_integer(9);
        let plain = [" 0", "-0,", "-12]", "999999999"].map(read);
        assert_eq!(plain, [0, 0, -12, 999_999_999].map(Some));
        for text in ["", "-", "01", "1.0", "1e2", "1E2", "1000000000", "\"1\"", &"9".repeat(40)] {
            assert_eq!(Reader::new(text).short_integer(9), None, "{text}");
        }
    }
}
