use jiff::tz::TimeZone;

use super::*;

/// 2024-02-29T12:00:00Z
const NOON: i64 = 1_709_208_000;

fn long(name: &str) -> Fixture {
    Fixture::new(&logical("long", name))
}

#[test]
fn timestamps_take_rfc_3339_and_postgres_text() {
    let millis = long("timestamp-millis");
    for json in [
        r#""2024-02-29T12:00:00Z""#,
        r#""2024-02-29t12:00:00.000z""#,
        r#""2024-02-29T09:00:00-03:00""#,
        r#""2024-02-29 14:00:00+02""#,
        r#""2024-02-29T17:30+0530""#,
        r#""2024-02-29 08:53:32-03:06:28""#,
        "1709208000000",
        "1.709208e12",
    ] {
        millis.accepts(json, Value::TimestampMillis(NOON * 1000));
    }
    millis
        .accepts(r#""9999-12-31T23:59:59Z""#, Value::TimestampMillis(253_402_300_799_000))
        .accepts(r#""10000-01-01 00:00:00+00""#, Value::TimestampMillis(253_402_300_800_000))
        .accepts(r#""0001-01-01 00:00:00+00 BC""#, Value::TimestampMillis(-62_167_219_200_000));
}

#[test]
fn timestamps_are_in_their_own_unit_and_cut_finer_digits() {
    let json = r#""2024-02-29T12:00:00.1239876549Z""#;
    long("timestamp-millis")
        .accepts(json, Value::TimestampMillis(NOON * 1000 + 123))
        .accepts(r#""1969-12-31T23:59:59.9999Z""#, Value::TimestampMillis(-1))
        .refuses(&["1.5"], "fraction");
    long("timestamp-micros").accepts(json, Value::TimestampMicros(NOON * 1_000_000 + 123_987));
    long("timestamp-nanos")
        .accepts(json, Value::TimestampNanos(NOON * 1_000_000_000 + 123_987_654))
        .accepts(r#""1677-09-21T00:12:43.145224192Z""#, Value::TimestampNanos(i64::MIN))
        .refuses(&[r#""2262-04-11T23:47:16.854775808Z""#], "out of range");
}

#[test]
fn impossible_timestamps_are_refused() {
    let texts = [
        r#""infinity""#,
        r#""2023-02-29T12:00:00Z""#,
        r#""2024-13-01T12:00:00Z""#,
        r#""2024-02-29T24:00:00Z""#,
        r#""2016-12-31T23:59:60Z""#,
        r#""2024-02-29T12:00:00.Z""#,
        r#""2024-02-29T12:00:00+24:00""#,
        r#""2024-02-29T12:00:00Z ""#,
        r#""2024-02-29T12:00:00 PST""#,
        r#""2024-02-29T1é:00:00Z""#,
        r#""0000-01-01 00:00:00+00 BC""#,
        r#""2024-02-29""#,
        r#""1709208000000""#,
    ];
    long("timestamp-micros").refuses(&texts, "no valid date or time");
}

#[test]
fn timestamp_without_an_offset_needs_a_zone_in_which_it_happens_once() {
    let mut millis = long("timestamp-millis");
    millis.refuses(&[r#""2024-02-29T12:00:00""#], "encoding.assume_timezone");
    millis.options.assume_timezone = Some(TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap());
    millis
        .accepts(r#""2024-02-29 07:00:00""#, Value::TimestampMillis(NOON * 1000))
        .accepts(r#""2024-02-29 12:00:00Z""#, Value::TimestampMillis(NOON * 1000))
        .accepts(r#""2024-07-01T08:00:00""#, Value::TimestampMillis(1_719_835_200_000))
        .refuses(&[r#""2024-03-10T02:30:00""#], "skips")
        .refuses(&[r#""2024-11-03T01:30:00""#], "repeats");
}

#[test]
fn local_timestamps_have_no_offset_and_lose_no_digits() {
    let json = r#""2024-02-29T12:00:00.500000000000""#;
    let mut millis = long("local-timestamp-millis");
    millis.options.assume_timezone = Some(TimeZone::posix("EST5").unwrap());
    millis
        .accepts(json, Value::LocalTimestampMillis(NOON * 1000 + 500))
        .accepts("-1", Value::LocalTimestampMillis(-1))
        .refuses(&[r#""2024-02-29T12:00:00Z""#, r#""2024-02-29 12:00:00+02""#], "with an offset")
        .refuses(&[r#""2024-02-29T12:00:00.0001""#], "too many fraction digits");
    long("local-timestamp-micros")
        .accepts(json, Value::LocalTimestampMicros(NOON * 1_000_000 + 500_000));
    long("local-timestamp-nanos")
        .accepts(json, Value::LocalTimestampNanos(NOON * 1_000_000_000 + 500_000_000));
}

#[test]
fn dates_count_days_from_1970() {
    Fixture::new(&logical("int", "date"))
        .accepts(r#""2000-01-01""#, Value::Date(10_957))
        .accepts(r#""1969-12-31""#, Value::Date(-1))
        .accepts("-5", Value::Date(-5))
        .refuses(&[r#""1900-02-29""#, r#""2000-1-1""#, r#""2000-01-01T00:00:00""#], "no valid")
        .refuses(&[r#""9999999-01-01""#], "no valid")
        .refuses(&["2147483648"], "out of range");
}

#[test]
fn times_lie_within_one_day() {
    Fixture::new(&logical("int", "time-millis"))
        .accepts(r#""23:59:59.999""#, Value::TimeMillis(86_399_999))
        .accepts(r#""01:30""#, Value::TimeMillis(5_400_000))
        .refuses(&["86400000", "-1"], "out of range")
        .refuses(&[r#""24:00:00""#, r#""01:30 BC""#], "no valid")
        .refuses(&[r#""01:30:00+01""#], "with an offset")
        .refuses(&[r#""01:30:00.0005""#], "too many fraction digits");
    long("time-micros")
        .accepts(r#""00:00:01.000002""#, Value::TimeMicros(1_000_002))
        .accepts("86399999999", Value::TimeMicros(86_399_999_999));
}

#[test]
fn durations_are_iso_8601_or_their_twelve_bytes() {
    Fixture::new(&fixed("Span", 12, r#","logicalType":"duration""#))
        .accepts(r#""P1Y2M1W3DT4H5M6.7S""#, duration(14, 10, 14_706_700))
        .accepts(r#""PT1M""#, duration(0, 0, 60_000))
        .accepts(r#""P4294967295M""#, duration(u32::MAX, 0, 0))
        .accepts(r#""\\x010000000200000003000000""#, duration(1, 2, 3))
        .accepts(r#""PAAAAAIAAAADAAAA""#, duration(60, 2, 3))
        .refuses(&[r#""P""#, r#""PT""#, r#""-P1D""#, r#""P1D1M""#, r#""P1.5D""#], "ISO 8601")
        .refuses(
            &[r#""PT0.0001S""#, r#""PT1.S""#, r#""PT1200H""#, r#""P4294967296D""#],
            "ISO 8601",
        );
}
