//! Reads JSON values from a file, one after another, each with its line. A value may span lines, as
//! jq writes it by default.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::rc::Rc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::value::RawValue;

use super::request::MAX_PAYLOAD_MEBIBYTES;

#[derive(Clone, Copy)]
struct Place {
    line: u64,
    /// Of the value that is being read: its first line, and its bytes so far.
    start: Option<u64>,
    bytes: u64,
}

/// The parser takes one byte at a time, and none past an object's end.
struct Counting<R>(R, Rc<Cell<Place>>);

impl<R: Read> Read for Counting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (length, mut place) = (self.0.read(buffer)?, self.1.get());
        for byte in &buffer[..length] {
            place.line += u64::from(*byte == b'\n');
            place.start = place.start.or((!byte.is_ascii_whitespace()).then_some(place.line));
        }
        place.bytes += length as u64;
        self.1.set(place);
        match place.bytes >> 20 > MAX_PAYLOAD_MEBIBYTES {
            true => Err(io::Error::other(format!("it is larger than {MAX_PAYLOAD_MEBIBYTES} MB"))),
            false => Ok(length),
        }
    }
}

/// Nothing follows an error, since it is not known where the next value would start.
pub fn read(source: impl Read) -> impl Iterator<Item = (u64, serde_json::Result<Box<RawValue>>)> {
    let place = Rc::new(Cell::new(Place { line: 1, start: None, bytes: 0 }));
    let text = Counting(
        BufReader::new(
            DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source),
        ),
        place.clone(),
    );
    serde_json::Deserializer::from_reader(text).into_iter().map(move |value| {
        let Place { line, start, .. } = place.get();
        place.set(Place { line, start: None, bytes: 0 });
        (start.unwrap_or(line), value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_lines_however_the_file_was_saved() {
        let text = "\u{FEFF}{\"a\":\"é\"}\r\n\r\n{\n  \"b\": 2\n}\n{\"c\" 3}\n{}";
        let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [text.as_bytes(), &utf16] {
            let found =
                read(bytes).map(|(line, value)| (line, value.ok().map(|it| it.get().len())));
            assert_eq!(Vec::from_iter(found), [(1, Some(10)), (3, Some(12)), (6, None)]);
        }
    }
}
