//! Dates and times, over the whole of PostgreSQL's range, which no calendar crate here covers.

use super::stack_string::StackString;
use super::value_writer::{MALFORMED, Notation, ValueError, ValueWriter};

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
        None => Reader::whole(text, Reader::date)?,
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
    let micros = Reader::whole(text, Reader::time)?;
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
    let (micros, offset) = Reader::whole(text, |it| Some((it.time()?, it.offset()?)))?;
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
        None => Reader::whole(text, Reader::moment)?,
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
    let moment = Reader::whole(text, |it| {
        let local = it.moment()?;
        Some(Moment::at(local.days, local.micros - it.offset()?))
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

/// Parses dates and times in PostgreSQL's ISO `DateStyle`.
struct Reader<'a> {
    rest: &'a [u8],
    is_bc: bool,
}

impl<'a> Reader<'a> {
    fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Option<T>) -> Result<T, ValueError> {
        let bc = text.strip_suffix(" BC");
        let mut reader = Reader { rest: bc.unwrap_or(text).as_bytes(), is_bc: bc.is_some() };
        read(&mut reader).filter(|_| reader.rest.is_empty()).ok_or(MALFORMED)
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    /// Reads a number of 1 to `max_digits` digits.
    fn number(&mut self, max_digits: usize) -> Option<i64> {
        let count = self.rest.iter().take(max_digits).take_while(|it| it.is_ascii_digit()).count();
        let digits = self.rest.split_off(..count).filter(|it| !it.is_empty())?;
        Some(digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
    }

    fn two_digits_after(&mut self, byte: u8) -> Option<i64> {
        self.skip(byte).then(|| self.number(2))?
    }

    fn date(&mut self) -> Option<i64> {
        let year = self.number(7)?;
        let (month, day) = (self.two_digits_after(b'-')?, self.two_digits_after(b'-')?);
        // Counted from March, a year ends with its leap day.
        let year = if self.is_bc { 1 - year } else { year } - i64::from(month <= 2);
        let of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
        Some(
            year.div_euclid(400) * CYCLE_DAYS + days_before(year.rem_euclid(400)) + of_year
                - EPOCH_DAYS,
        )
    }

    fn time(&mut self) -> Option<i64> {
        let minutes = self.number(2)? * 60 + self.two_digits_after(b':')?;
        let whole = (minutes * 60 + self.two_digits_after(b':')?) * SECOND_US;
        if !self.skip(b'.') {
            return Some(whole);
        }
        let before = self.rest.len();
        let fraction = self.number(6)?;
        Some(whole + fraction * 10i64.pow((6 + self.rest.len() - before) as u32))
    }

    fn moment(&mut self) -> Option<Moment> {
        let days = self.date()?;
        Some(Moment::at(days, self.skip(b' ').then(|| self.time())??))
    }

    fn offset(&mut self) -> Option<i64> {
        let sign = if self.skip(b'-') { -1 } else { self.skip(b'+').then_some(1)? };
        let minutes = self.number(2)? * 60 + self.two_digits_after(b':').unwrap_or(0);
        Some(sign * (minutes * 60 + self.two_digits_after(b':').unwrap_or(0)) * SECOND_US)
    }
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
    text.push(match year {
        ..0 => "-",
        0..10_000 => "",
        10_000.. => "+",
    });
    text.push_digits(year.unsigned_abs(), 4);
    for part in [month, day] {
        text.push("-");
        text.push_digits(part, 2);
    }
}

/// Appends a time of day. Without `digits`, the fraction has as many digits as it needs.
fn push_time(micros: i64, digits: Option<u32>, text: &mut StackString) {
    let (seconds, fraction) = ((micros / SECOND_US) as u64, (micros % SECOND_US) as u64);
    text.push_digits(seconds / 3600, 2);
    for part in [seconds / 60 % 60, seconds % 60] {
        text.push(":");
        text.push_digits(part, 2);
    }
    let needed = || (0..6).find(|digits| fraction.is_multiple_of(10u64.pow(6 - digits)));
    let digits = digits.or_else(needed).unwrap_or(6);
    if digits > 0 {
        text.push(".");
        text.push_digits(fraction / 10u64.pow(6 - digits), digits as usize);
    }
}

fn iso(days: Option<i64>, micros: Option<i64>, digits: Option<u32>) -> StackString {
    let mut text = StackString::new();
    if let Some(days) = days {
        push_date(days, &mut text);
        text.push(if micros.is_some() { "T" } else { "" });
    }
    if let Some(micros) = micros {
        push_time(micros, digits, &mut text);
    }
    text.push("Z");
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
            text = StackString::of(format_args!(
                "{weekday} {month} {day:02} {} UTC {year}",
                text.as_str()
            ));
        }
    }
    writer.raw(text.as_str().as_bytes());
}
