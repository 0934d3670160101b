//! Parses the times in an outbox's columns.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Parses a time. One without an offset is read in `zone`.
pub fn parse(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let local = || zone.to_ambiguous_timestamp(text.parse::<DateTime>().ok()?).unambiguous().ok();
    text.parse().ok().or_else(local)
}

/// Returns milliseconds since 1970, from such a number or from a time as text.
pub fn to_millis(text: &str, zone: &TimeZone) -> Option<i64> {
    let millis = text.parse().ok().or_else(|| parse(text, zone).map(Timestamp::as_millisecond))?;
    // Kafka has no times before 1970, and librdkafka treats zero as "now".
    (millis > 0).then_some(millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_the_same_instant() {
        let zone = TimeZone::fixed(jiff::tz::offset(-3));
        for text in [
            "1700000000123",
            "2023-11-14 22:13:20.123999+00",
            "2023-11-14T23:13:20.123+01:00",
            "2023-11-14 19:13:20.123",
        ] {
            assert_eq!(to_millis(text, &zone), Some(1_700_000_000_123), "{text}");
        }
    }

    #[test]
    fn a_time_that_kafka_cannot_store_is_refused() {
        for text in
            ["infinity", "0", "-5", "1969-12-31 00:00:00+00", "2023-11-14 00:00:00+00 BC", ""]
        {
            assert_eq!(to_millis(text, &TimeZone::UTC), None, "{text}");
        }
    }
}
