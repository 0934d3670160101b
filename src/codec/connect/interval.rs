//! `interval`, from PostgreSQL's `iso_8601` style.

use super::value_writer::{MALFORMED, ValueError, ValueWriter};

const TOO_LONG: ValueError =
    "an interval too long for 64 bits of microseconds; tables.intervals = \"string\" carries it";

/// A twelfth of 365.25 days.
const MONTH_SECONDS: i64 = 2_629_800;

struct Interval<'a> {
    /// Years, months, days, hours and minutes.
    parts: [i64; 5],
    seconds: &'a str,
}

impl<'a> Interval<'a> {
    fn parse(text: &'a str) -> Option<Interval<'a>> {
        let text = text.strip_prefix('P')?;
        let (mut date, mut time) = text.split_once('T').unwrap_or((text, ""));
        let take = |rest: &mut &'a str, unit: char| {
            let (number, after) = rest.split_once(unit).unwrap_or(("0", rest));
            *rest = after;
            number
        };
        let [years, months, days] = ['Y', 'M', 'D'].map(|unit| take(&mut date, unit));
        let [hours, minutes, seconds] = ['H', 'M', 'S'].map(|unit| take(&mut time, unit));
        let [years, months, days, hours, minutes] =
            [years, months, days, hours, minutes].map(|part| part.parse().ok());
        let parts = [years?, months?, days?, hours?, minutes?];
        (date.is_empty() && time.is_empty()).then_some(Interval { parts, seconds })
    }
}

pub fn write_micros(
    text: &str,
    has_quirks: bool,
    writer: &mut ValueWriter,
) -> Result<(), ValueError> {
    let micros = match text {
        "infinity" => i64::MAX,
        "-infinity" => i64::MIN,
        _ => {
            let interval = Interval::parse(text).ok_or(MALFORMED)?;
            let seconds: f64 = interval.seconds.parse().map_err(|_| MALFORMED)?;
            let [years, months, days, hours, minutes] = interval.parts.map(i128::from);
            let months = (years * 12 + months) * i128::from(MONTH_SECONDS);
            let whole = months + ((days * 24 + hours) * 60 + minutes) * 60;
            if has_quirks {
                // Debezium computes in doubles and truncates, which can lose a microsecond.
                ((whole as f64 + seconds) * 1e6) as i64
            } else {
                let micros = (whole * 1_000_000).saturating_add((seconds * 1e6).round() as i128);
                micros.try_into().map_err(|_| TOO_LONG)?
            }
        }
    };
    writer.integer(micros);
    Ok(())
}

/// Writes an ISO 8601 duration with all six parts, even those that are zero.
pub fn write_string(text: &str, writer: &mut ValueWriter) -> Result<(), ValueError> {
    if text.ends_with("infinity") {
        writer.string(text);
        return Ok(());
    }
    let Interval { parts: [years, months, days, hours, minutes], seconds } =
        Interval::parse(text).ok_or(MALFORMED)?;
    writer.string(&format!("P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"));
    Ok(())
}
