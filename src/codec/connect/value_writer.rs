//! Writes Connect values in each converter's format.

use std::fmt::LowerExp;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::stack_string::formatted;
use crate::codec::avro::{Prefix, write_bytes, write_long};

/// Why a value cannot be converted to its Connect type. The text completes "column … holds", and
/// never quotes the value.
pub type ValueError = &'static str;

pub const MALFORMED: ValueError = "a value that is not in its type's text form";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// The output of `JsonConverter`.
    Json,
    /// The datum that `AvroConverter` writes.
    Avro,
    /// The output of `SimpleHeaderConverter`.
    Header,
    /// `Header` inside a struct, an array or a map, where strings are quoted.
    InHeader,
    /// The output of `StringConverter`, which is Java's `toString`.
    Text,
}

/// The position of null in an optional value's Avro union. A default must fit the first branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nullability {
    Required,
    NullFirst,
    NullLast,
}

pub struct ValueWriter<'a> {
    pub notation: Notation,
    out: &'a mut Vec<u8>,
}

/// An array or a map that is not yet closed.
pub struct Collection {
    count: usize,
    /// Where Avro's count goes.
    prefix: Option<Prefix>,
    closing: u8,
}

impl<'a> ValueWriter<'a> {
    pub fn new(notation: Notation, out: &'a mut Vec<u8>) -> ValueWriter<'a> {
        ValueWriter { notation, out }
    }

    /// A writer for the values inside a struct, an array or a map.
    pub fn inner(&mut self) -> ValueWriter<'_> {
        let is_header = self.notation == Notation::Header;
        ValueWriter::new(if is_header { Notation::InHeader } else { self.notation }, self.out)
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    /// Writes the Avro union branch of an optional value. Call before each value that is not null.
    pub fn present(&mut self, nullability: Nullability) {
        if self.notation == Notation::Avro && nullability != Nullability::Required {
            write_long((nullability == Nullability::NullFirst).into(), self.out);
        }
    }

    pub fn null(&mut self, nullability: Nullability) {
        match self.notation {
            Notation::Avro => write_long((nullability == Nullability::NullLast).into(), self.out),
            _ => self.raw(b"null"),
        }
    }

    pub fn boolean(&mut self, value: bool) {
        match self.notation {
            Notation::Avro => self.out.push(value.into()),
            _ => self.raw(if value { b"true" } else { b"false" }),
        }
    }

    pub fn integer(&mut self, value: i64) {
        match self.notation {
            Notation::Avro => write_long(value, self.out),
            _ => self.raw(itoa::Buffer::new().format(value).as_bytes()),
        }
    }

    pub fn float(&mut self, value: f32) {
        match self.notation {
            Notation::Avro => self.raw(&value.to_le_bytes()),
            _ => self.java_number(value, value.is_subnormal()),
        }
    }

    pub fn double(&mut self, value: f64) {
        match self.notation {
            Notation::Avro => self.raw(&value.to_le_bytes()),
            _ => self.java_number(value, value.is_subnormal()),
        }
    }

    /// Writes a float as Java 19+ does: the fewest digits that identify it, but at least two.
    fn java_number(&mut self, value: impl LowerExp, is_subnormal: bool) {
        let mut shortest = formatted(format_args!("{value:e}"));
        if is_subnormal && !shortest.contains('.') {
            shortest = formatted(format_args!("{value:.1e}"));
        }
        let Some((digits, exponent)) = shortest.split_once('e') else {
            let name = match shortest.as_str() {
                "inf" => "Infinity",
                "-inf" => "-Infinity",
                _ => "NaN",
            };
            return match self.notation {
                Notation::Json => self.string(name),
                _ => self.raw(name.as_bytes()),
            };
        };
        let unsigned = digits.trim_start_matches('-');
        self.raw(&digits.as_bytes()[..digits.len() - unsigned.len()]);
        let (first, rest) = unsigned.as_bytes().split_at(1);
        let rest = rest.get(1..).unwrap_or_default();
        match exponent.parse::<isize>() {
            Ok(power @ -3..0) => {
                self.raw(&b"0.00"[..power.unsigned_abs() + 1]);
                self.raw(first);
                self.raw(rest);
            }
            Ok(power @ 0..7) => {
                let (whole, fraction) = rest.split_at(rest.len().min(power.unsigned_abs()));
                self.raw(first);
                self.raw(whole);
                self.raw(&b"000000"[..power.unsigned_abs() - whole.len()]);
                self.fraction(fraction);
            }
            _ => {
                self.raw(first);
                self.fraction(rest);
                self.raw(b"E");
                self.raw(exponent.as_bytes());
            }
        }
    }

    fn fraction(&mut self, digits: &[u8]) {
        self.raw(b".");
        self.raw(if digits.is_empty() { b"0" } else { digits });
    }

    pub fn string(&mut self, text: &str) {
        match self.notation {
            Notation::Json => write_json_string(text, true, self.out),
            Notation::Avro => write_bytes(text.as_bytes(), self.out),
            Notation::Header | Notation::Text => self.raw(text.as_bytes()),
            Notation::InHeader => {
                self.out.push(b'"');
                for byte in text.bytes() {
                    self.out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                    self.out.push(byte);
                }
                self.out.push(b'"');
            }
        }
    }

    /// Writes bytes. `Text` uses Base64 too, since Java's `toString` does not show their content.
    pub fn bytes(&mut self, bytes: &[u8]) {
        match self.notation {
            Notation::Avro => write_bytes(bytes, self.out),
            _ => self.base64_string(&STANDARD, bytes),
        }
    }

    pub fn base64_string(&mut self, alphabet: &impl Engine, bytes: &[u8]) {
        let length = bytes.len().div_ceil(3) * 4;
        let quote = matches!(self.notation, Notation::Json | Notation::InHeader).then_some(b'"');
        if self.notation == Notation::Avro {
            write_long(length as i64, self.out);
        }
        self.out.extend(quote);
        let start = self.out.len();
        self.out.resize(start + length, 0);
        alphabet.encode_slice(bytes, &mut self.out[start..]).expect("room was made");
        self.out.extend(quote);
    }

    pub fn open_struct(&mut self) {
        match self.notation {
            Notation::Avro => {}
            Notation::Text => self.raw(b"Struct{"),
            _ => self.raw(b"{"),
        }
    }

    pub fn member(&mut self, name: &str, is_first: bool) {
        if self.notation != Notation::Avro {
            self.out.extend((!is_first).then_some(b','));
            self.name(name);
        }
    }

    pub fn close_struct(&mut self) {
        self.out.extend((self.notation != Notation::Avro).then_some(b'}'));
    }

    fn name(&mut self, name: &str) {
        self.inner().string(name);
        match self.notation {
            Notation::Avro => {}
            Notation::Text => self.raw(b"="),
            _ => self.raw(b":"),
        }
    }

    pub fn open_list(&mut self) -> Collection {
        self.open(*b"[]")
    }

    pub fn open_map(&mut self) -> Collection {
        self.open(*b"{}")
    }

    fn open(&mut self, [opening, closing]: [u8; 2]) -> Collection {
        let prefix = (self.notation == Notation::Avro).then(|| Prefix::reserve(self.out));
        self.out.extend(prefix.is_none().then_some(opening));
        Collection { count: 0, prefix, closing }
    }

    /// Call before each item of an array.
    pub fn item(&mut self, collection: &mut Collection) {
        match self.notation {
            _ if collection.count == 0 => {}
            Notation::Avro => {}
            Notation::Text => self.raw(b", "),
            _ => self.raw(b","),
        }
        collection.count += 1;
    }

    /// Writes a map's key. Call before each value.
    pub fn entry(&mut self, key: &str, collection: &mut Collection) {
        self.item(collection);
        self.name(key);
    }

    pub fn close(&mut self, collection: Collection) {
        match collection.prefix {
            Some(prefix) => prefix.end_block(collection.count, self.out),
            None => self.out.push(collection.closing),
        }
    }
}

/// Writes a JSON string with Jackson's escapes. When Jackson's output is bytes, not characters, it
/// also escapes characters beyond the Basic Multilingual Plane; `escapes_surrogates` selects that.
pub fn write_json_string(text: &str, escapes_surrogates: bool, out: &mut Vec<u8>) {
    let is_special = |byte: u8| {
        (byte < 0x20) | (byte == b'"') | (byte == b'\\') | (escapes_surrogates & (byte >= 0xF0))
    };
    out.reserve(text.len() + 2);
    out.push(b'"');
    let mut rest = text;
    loop {
        // No branch per byte, so that the compiler can check sixteen bytes at once.
        let is_plain =
            |block: &&[u8; 16]| !block.iter().fold(false, |any, &it| any | is_special(it));
        let skipped = 16 * rest.as_bytes().as_chunks().0.iter().take_while(is_plain).count();
        let plain = rest.as_bytes()[skipped..].iter().take_while(|&&it| !is_special(it)).count();
        let (plain, special) = rest.split_at(skipped + plain);
        out.extend_from_slice(plain.as_bytes());
        let mut characters = special.chars();
        let Some(character) = characters.next() else { break };
        write_escape(character, out);
        rest = characters.as_str();
    }
    out.push(b'"');
}

fn write_escape(character: char, out: &mut Vec<u8>) {
    let letter = match character {
        '"' => b'"',
        '\\' => b'\\',
        '\u{8}' => b'b',
        '\t' => b't',
        '\n' => b'n',
        '\u{C}' => b'f',
        '\r' => b'r',
        _ => {
            for unit in character.encode_utf16(&mut [0; 2]) {
                out.extend_from_slice(formatted(format_args!("\\u{unit:04X}")).as_bytes());
            }
            return;
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}
