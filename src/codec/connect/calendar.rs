//! Dates and times, over the whole of PostgreSQL's range, which no calendar crate here covers.

use super::stack_string::{StackString, formatted, push_digits};
use super::value_writer::{MALFORMED, Notation, ValueError, ValueWriter};
use crate::codec::digits::{Cursor, value_of};

pub const TIMESTAMP_OUT_OF_RANGE: ValueError =
    "a timestamp too far from 1970 for 64 bits; tables.times = \"iso\" carries it";

const SECOND_US: i64 = 1_000_000;
const DAY_US: i64 = 86_400 * SECOND_US;
const DAY_MS: i64 = DAY_US / 1000;
/// The calendar repeats after 400 years.
const CYCLE_DAYS: i64 = 146_097;
/// Days from 1 March of the year 0, when a 400-year cycle starts, to 1970.
const EPOCH_DAYS: i64 = 719_468;

/// What Debezium writes for `infinity` and `-infinity`.
const INFINITE_DAYS: [i64; 2] = [2_146_033_979, -2_147_472_691];
const INFINITE_MS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

/// How a date, a time or a timestamp is represented. A numeric date always counts days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
    /// Milliseconds in Connect's own types, which Java prints as dates.
    Connect,
    Iso,
}

#[derive(Clone, Copy)]
struct Moment {
    /// Since 1970.
    days: i64,
    /// Since midnight.
    micros: i64,
}

pub fn write_date(text: &str, unit: Unit, writer: &mut ValueWriter) -> Result<(), ValueError> {
    let days = match infinity(text, INFINITE_DAYS) {
        Some(days) => days,
        None => parse(text, read_date)?,
    };
    match unit {
        Unit::Connect => write_connect(days, Moment { days, micros: 0 }, writer),
        Unit::Iso => write_iso(Some(days), None, None, writer),
        _ => writer.integer(days),
    }
    Ok(())
}

pub fn write_time(
    text: &str,
    unit: Unit,
    has_quirks: bool,
    writer: &mut ValueWriter,
) -> Result<(), ValueError> {
    let micros = parse(text, read_time)?;
    match unit {
        Unit::Millis => writer.integer(micros / 1000),
        Unit::Micros => writer.integer(micros),
        Unit::Nanos => writer.integer(micros * 1000),
        Unit::Connect => write_connect(micros / 1000, Moment::at(0, micros), writer),
        Unit::Iso if has_quirks => write_iso(None, Some(micros % DAY_US), None, writer),
        Unit::Iso => write_iso(None, Some(micros), None, writer),
    }
    Ok(())
}

pub fn write_zoned_time(text: &str, writer: &mut ValueWriter) -> Result<(), ValueError> {
    let (micros, offset) = parse(text, |it| Some((read_time(it)?, read_offset(it)?)))?;
    // In UTC, 24:00:00 is kept and does not wrap to 00:00:00.
    let utc = if offset == 0 { micros } else { (micros - offset).rem_euclid(DAY_US) };
    write_iso(None, Some(utc), None, writer);
    Ok(())
}

pub fn write_timestamp(
    text: &str,
    unit: Unit,
    has_quirks: bool,
    writer: &mut ValueWriter,
) -> Result<(), ValueError> {
    let infinite_ms = infinity(text, INFINITE_MS);
    let moment = match infinite_ms {
        Some(millis) => Moment::at(millis / DAY_MS, millis % DAY_MS * 1000),
        None => parse(text, read_moment)?,
    };
    let micros = i128::from(moment.days) * i128::from(DAY_US) + i128::from(moment.micros);
    let millis = || infinite_ms.unwrap_or_else(|| moment.days * DAY_MS + moment.micros / 1000);
    let fit = |count: i128, saturates: bool| match i64::try_from(count) {
        Ok(count) => Ok(count),
        Err(_) if saturates => Ok(if count < 0 { i64::MIN } else { i64::MAX }),
        Err(_) => Err(TIMESTAMP_OUT_OF_RANGE),
    };
    match unit {
        Unit::Millis => writer.integer(millis()),
        Unit::Micros => writer.integer(fit(micros, infinite_ms.is_some() || has_quirks)?),
        Unit::Nanos => writer.integer(fit(micros * 1000, infinite_ms.is_some())?),
        Unit::Connect => write_connect(millis(), moment, writer),
        Unit::Iso => write_iso(Some(moment.days), Some(moment.micros), None, writer),
    }
    Ok(())
}

/// `digits` is the width of the fraction.
pub fn write_zoned_timestamp(
    text: &str,
    digits: u32,
    writer: &mut ValueWriter,
) -> Result<(), ValueError> {
    if text.ends_with("infinity") {
        writer.string(text);
        return Ok(());
    }
    let moment = parse(text, |it| {
        let local = read_moment(it)?;
        Some(Moment::at(local.days, local.micros - read_offset(it)?))
    })?;
    write_iso(Some(moment.days), Some(moment.micros), Some(digits), writer);
    Ok(())
}

fn infinity(text: &str, [positive, negative]: [i64; 2]) -> Option<i64> {
    match text {
        "infinity" => Some(positive),
        "-infinity" => Some(negative),
        _ => None,
    }
}

impl Moment {
    fn at(days: i64, micros: i64) -> Moment {
        Moment { days: days + micros.div_euclid(DAY_US), micros: micros.rem_euclid(DAY_US) }
    }
}

/// Parses all of `text`, which is in PostgreSQL's ISO `DateStyle`.
fn parse<T>(text: &str, read: impl FnOnce(&mut Cursor) -> Option<T>) -> Result<T, ValueError> {
    let mut cursor = Cursor::new(text);
    read(&mut cursor).filter(|_| cursor.rest.is_empty()).ok_or(MALFORMED)
}

fn read_date(cursor: &mut Cursor) -> Option<i64> {
    let year = cursor.number(1..=7)?;
    let (month, day) = (cursor.number_after(b'-', 1..=2)?, cursor.number_after(b'-', 1..=2)?);
    // Counted from March, a year ends with its leap day.
    let year = if cursor.is_bc { 1 - year } else { year } - i64::from(month <= 2);
    let of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    Some(
        year.div_euclid(400) * CYCLE_DAYS + days_before(year.rem_euclid(400)) + of_year
            - EPOCH_DAYS,
    )
}

fn read_time(cursor: &mut Cursor) -> Option<i64> {
    let minutes = cursor.number(1..=2)? * 60 + cursor.number_after(b':', 1..=2)?;
    let whole = (minutes * 60 + cursor.number_after(b':', 1..=2)?) * SECOND_US;
    if !cursor.eat(b'.') {
        return Some(whole);
    }
    let fraction = cursor.digits(1..=6)?;
    Some(whole + value_of(fraction) * 10i64.pow(6 - fraction.len() as u32))
}

fn read_moment(cursor: &mut Cursor) -> Option<Moment> {
    let days = read_date(cursor)?;
    Some(Moment::at(days, cursor.eat(b' ').then(|| read_time(cursor))??))
}

fn read_offset(cursor: &mut Cursor) -> Option<i64> {
    let sign = cursor.sign()?;
    let minutes = cursor.number(1..=2)? * 60 + cursor.number_after(b':', 1..=2).unwrap_or(0);
    Some(sign * (minutes * 60 + cursor.number_after(b':', 1..=2).unwrap_or(0)) * SECOND_US)
}

fn days_before(year_of_cycle: i64) -> i64 {
    year_of_cycle * 365 + year_of_cycle / 4 - year_of_cycle / 100
}

/// The year, the month and the day. The year before 1 is 0.
fn civil(days: i64) -> (i64, u64, u64) {
    let (cycle, day) =
        ((days + EPOCH_DAYS).div_euclid(CYCLE_DAYS), (days + EPOCH_DAYS).rem_euclid(CYCLE_DAYS));
    let year = (day - day / 1460 + day / 36_524 - day / (CYCLE_DAYS - 1)) / 365;
    let of_year = (day - days_before(year)).unsigned_abs();
    let from_march = (5 * of_year + 2) / 153;
    let month = (from_march + 2) % 12 + 1;
    (cycle * 400 + year + i64::from(month <= 2), month, of_year - (153 * from_march + 2) / 5 + 1)
}

fn push_date(days: i64, text: &mut StackString) {
    let (year, month, day) = civil(days);
    text.push_str(match year {
        ..0 => "-",
        0..10_000 => "",
        10_000.. => "+",
    });
    push_digits(year.unsigned_abs(), 4, text);
    for part in [month, day] {
        text.push('-');
        push_digits(part, 2, text);
    }
}

/// Appends a time of day. Without `digits`, the fraction has as many digits as it needs.
fn push_time(micros: i64, digits: Option<u32>, text: &mut StackString) {
    let (seconds, fraction) = ((micros / SECOND_US) as u64, (micros % SECOND_US) as u64);
    push_digits(seconds / 3600, 2, text);
    for part in [seconds / 60 % 60, seconds % 60] {
        text.push(':');
        push_digits(part, 2, text);
    }
    let needed = || (0..6).find(|digits| fraction.is_multiple_of(10u64.pow(6 - digits)));
    let digits = digits.or_else(needed).unwrap_or(6);
    if digits > 0 {
        text.push('.');
        push_digits(fraction / 10u64.pow(6 - digits), digits as usize, text);
    }
}

fn iso(days: Option<i64>, micros: Option<i64>, digits: Option<u32>) -> StackString {
    let mut text = StackString::new();
    if let Some(days) = days {
        push_date(days, &mut text);
        text.push_str(if micros.is_some() { "T" } else { "" });
    }
    if let Some(micros) = micros {
        push_time(micros, digits, &mut text);
    }
    text.push('Z');
    text
}

fn write_iso(
    days: Option<i64>,
    micros: Option<i64>,
    digits: Option<u32>,
    writer: &mut ValueWriter,
) {
    writer.string(iso(days, micros, digits).as_str());
}

fn write_connect(number: i64, Moment { days, micros }: Moment, writer: &mut ValueWriter) {
    let mut text = StackString::new();
    match writer.notation {
        Notation::Json | Notation::Avro => return writer.integer(number),
        // Connect picks the pattern by the value, and not by its type.
        Notation::Header | Notation::InHeader => match (days, micros / 1000) {
            (0, _) => text = iso(None, Some(micros), Some(3)),
            (_, 0) => push_date(days, &mut text),
            _ => text = iso(Some(days), Some(micros), Some(3)),
        },
        Notation::Text => {
            let (year, month, day) = civil(days);
            let weekday = &"ThuFriSatSunMonTueWed"[3 * days.rem_euclid(7) as usize..][..3];
            let month = &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * (month as usize - 1)..][..3];
            push_time(micros, Some(0), &mut text);
            text = formatted(format_args!("{weekday} {month} {day:02} {text} UTC {year}"));
        }
    }
    writer.raw(text.as_bytes());
}
