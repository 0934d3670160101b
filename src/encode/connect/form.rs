//! Converts a value from PostgreSQL's text form to its Connect type.

use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use super::calendar::{self, Unit};
use super::pen::{Notation, Pen};
use super::schema::Presence;
use super::{MALFORMED, Unfit, array, hstore, interval, number};
use crate::config::Binary;

/// A `bytea` of up to this size is decoded without an allocation.
const SMALL_BYTES: usize = 128;

#[derive(Clone, Debug)]
pub enum Form {
    Boolean,
    Integer {
        max: i64,
    },
    Float,
    Double,
    String,
    Bytea(Binary),
    /// An unknown type, written as the bytes of its text.
    Opaque(Binary),
    Bits,
    Decimal {
        scale: usize,
    },
    DecimalWithOwnScale,
    DecimalString {
        scale: Option<usize>,
    },
    Money {
        scale: u8,
        number: Box<Form>,
    },
    Date(Unit),
    Time(Unit),
    Timestamp(Unit),
    ZonedTime,
    ZonedTimestamp {
        digits: u32,
    },
    IntervalMicros,
    IntervalString,
    HstoreJson,
    HstoreMap,
    Point,
    Array {
        element: Box<Form>,
        presence: Presence,
        delimiter: char,
    },
}

impl Form {
    pub fn write(&self, text: &str, has_quirks: bool, pen: &mut Pen) -> Result<(), Unfit> {
        match *self {
            Form::Boolean => pen.boolean(matches!(text, "t" | "1")),
            Form::Integer { max } => {
                let integer = text.parse().ok().filter(|it| (!max..=max).contains(it));
                pen.integer(integer.ok_or(MALFORMED)?);
            }
            Form::Float => pen.float(text.parse().map_err(|_| MALFORMED)?),
            Form::Double => pen.double(text.parse().map_err(|_| MALFORMED)?),
            Form::String => pen.string(text),
            Form::Bytea(binary) => write_bytea(text, binary, pen)?,
            Form::Opaque(binary) => write_binary(text.as_bytes(), binary, pen),
            Form::Bits => write_bits(text, pen),
            Form::Decimal { scale } => number::write_decimal(text, scale, pen)?,
            Form::DecimalWithOwnScale => number::write_with_own_scale(text, pen)?,
            Form::DecimalString { scale } => number::write_string(text, scale, pen)?,
            Form::Money { scale, ref number } => {
                number.write(number::money_as_numeric(text, scale)?.as_str(), has_quirks, pen)?;
            }
            Form::Date(unit) => calendar::write_date(text, unit, pen)?,
            Form::Time(unit) => calendar::write_time(text, unit, has_quirks, pen)?,
            Form::Timestamp(unit) => calendar::write_timestamp(text, unit, has_quirks, pen)?,
            Form::ZonedTime => calendar::write_zoned_time(text, pen)?,
            Form::ZonedTimestamp { digits } => calendar::write_zoned_timestamp(text, digits, pen)?,
            Form::IntervalMicros => interval::write_micros(text, has_quirks, pen)?,
            Form::IntervalString => interval::write_string(text, pen)?,
            Form::HstoreJson => hstore::write_json(&hstore::parse(text)?, pen),
            Form::HstoreMap => hstore::write_map(&hstore::parse(text)?, pen),
            Form::Point => write_point(text, pen).ok_or(MALFORMED)?,
            Form::Array { ref element, presence, delimiter } => {
                let mut pen = pen.inner();
                let mut list = pen.open_list();
                array::visit(text, delimiter, has_quirks, |text| {
                    pen.item(&mut list);
                    match text {
                        Some(text) => {
                            pen.present(presence);
                            element.write(text, has_quirks, &mut pen)?;
                        }
                        None if presence == Presence::Required => element.write_zero(&mut pen)?,
                        None => pen.null(presence),
                    }
                    Ok(())
                })?;
                pen.close(list);
            }
        }
        Ok(())
    }

    /// Writes the type's zero value, as Debezium does for a required field that has no value.
    pub fn write_zero(&self, pen: &mut Pen) -> Result<(), Unfit> {
        match self {
            Form::ZonedTimestamp { .. } => calendar::write_zoned_timestamp(self.zero(), 0, pen),
            _ => self.write(self.zero(), false, pen),
        }
    }

    pub fn zero(&self) -> &'static str {
        match self {
            Form::String | Form::Opaque(_) | Form::Bits | Form::HstoreJson | Form::HstoreMap => "",
            Form::Bytea(_) => "\\x",
            Form::Date(_) => "1970-01-01",
            Form::Time(_) => "00:00:00",
            Form::Timestamp(_) => "1970-01-01 00:00:00",
            Form::ZonedTime => "00:00:00+00",
            Form::ZonedTimestamp { .. } => "1970-01-01 00:00:00+00",
            Form::IntervalMicros | Form::IntervalString => "PT0S",
            Form::Point => "(0,0)",
            Form::Array { .. } => "{}",
            _ => "0",
        }
    }
}

fn write_bytea(text: &str, binary: Binary, pen: &mut Pen) -> Result<(), Unfit> {
    let digits = text.strip_prefix("\\x").ok_or(MALFORMED)?;
    if binary == Binary::Hex {
        pen.string(digits);
        return Ok(());
    }
    let (mut small, mut large) = ([0; SMALL_BYTES], Vec::new());
    let bytes = small.get_mut(..digits.len() / 2).unwrap_or_else(|| {
        large.resize(digits.len() / 2, 0);
        &mut large
    });
    hex::decode_to_slice(digits, bytes).map_err(|_| MALFORMED)?;
    write_binary(bytes, binary, pen);
    Ok(())
}

fn write_binary(bytes: &[u8], binary: Binary, pen: &mut Pen) {
    match binary {
        Binary::Bytes => pen.bytes(bytes),
        Binary::Base64 => pen.base64_string(&STANDARD, bytes),
        Binary::Base64Url => pen.base64_string(&URL_SAFE, bytes),
        Binary::Hex => pen.string(&hex::encode(bytes)),
    }
}

/// Writes a bit string as a little-endian number, without trailing zero bytes.
fn write_bits(text: &str, pen: &mut Pen) {
    let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| (byte << 1) | (bit & 1));
    pen.bytes(&text.trim_start_matches('0').as_bytes().rchunks(8).map(byte).collect::<Vec<u8>>());
}

fn write_point(text: &str, pen: &mut Pen) -> Option<()> {
    let (x, y) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let (x, y): (f64, f64) = (x.parse().ok()?, y.parse().ok()?);
    let little_endian_point = [1, 1, 0, 0, 0];
    let well_known = [&little_endian_point[..], &x.to_le_bytes(), &y.to_le_bytes()].concat();
    let mut pen = pen.inner();
    pen.open_struct();
    pen.member("x", true);
    pen.double(x);
    pen.member("y", false);
    pen.double(y);
    pen.member("wkb", false);
    pen.present(Presence::NullFirst);
    pen.bytes(&well_known);
    if pen.notation != Notation::Text {
        pen.member("srid", false);
        pen.null(Presence::NullFirst);
    }
    pen.close_struct();
    Some(())
}
