//! Seeded property tests of the writers. `tests/e2e/table_values` compares their output for each
//! type with Debezium's.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use jiff::Timestamp;
use num_bigint::BigInt;
use serde_json::Value;

use super::value_writer::ValueError;
use super::{Column, Notation};
use crate::config::{Decimals, Times, ValueMapping};
use crate::model::{ArrayType, Cell, ColumnDefinition};

fn column(type_name: &str) -> Column {
    Column::new(&ColumnDefinition::built_in("c", type_name), &ValueMapping::default())
}

fn written(column: &Column, notation: Notation, text: &str) -> Result<String, ValueError> {
    let mut out = Vec::new();
    column.write(notation, Cell::Text(text), &mut out)?;
    Ok(String::from_utf8_lossy(&out).into())
}

fn json(column: &Column, text: &str) -> Value {
    written(column, Notation::Json, text).unwrap().parse().unwrap()
}

#[test]
fn timestamps_agree_with_a_calendar_crate() {
    let (mut rng, plain, zoned) = (Rng::with_seed(1), column("timestamp"), column("timestamptz"));
    for _ in 0..20_000 {
        let micros = rng.i64(-377_000_000_000_000_000..253_000_000_000_000_000);
        let time =
            jiff::tz::TimeZone::UTC.to_datetime(Timestamp::from_microsecond(micros).unwrap());
        let (year, era) =
            if time.year() < 1 { (1 - time.year(), " BC") } else { (time.year(), "") };
        let text = format!("{year:04}{}", time.strftime("-%m-%d %H:%M:%S%.f"));
        assert_eq!(json(&plain, &format!("{text}{era}")), micros, "{text}{era}");
        let sign = if time.year() < 0 { "-" } else { "" };
        let iso =
            format!("{sign}{:04}{}", time.year().abs(), time.strftime("-%m-%dT%H:%M:%S%.6fZ"));
        assert_eq!(json(&zoned, &format!("{text}+00{era}")), iso);
    }
}

#[test]
fn decimals_of_any_length_keep_their_value() {
    let (mut rng, column) = (Rng::with_seed(2), column("numeric"));
    for _ in 0..5_000 {
        let sign = if rng.bool() { "-" } else { "" };
        let [whole, fraction] = [rng.usize(1..45), rng.usize(..20)]
            .map(|length| (0..length).map(|_| rng.digit(10)).collect::<String>());
        let written = json(&column, &format!("{sign}{whole}.{fraction}1"));
        let unscaled: BigInt = format!("{sign}{whole}{fraction}1").parse().unwrap();
        assert_eq!(written["scale"], fraction.len() + 1);
        assert_eq!(written["value"], STANDARD.encode(unscaled.to_signed_bytes_be()));
    }
}

#[test]
fn doubles_and_strings_read_back_as_they_were() {
    let (mut rng, double, string) = (Rng::with_seed(3), column("float8"), column("text"));
    for _ in 0..10_000 {
        let near_one = rng.f64() * 10f64.powi(rng.i32(-5..9));
        for value in [f64::from_bits(rng.u64(..0x7FF << 52)), -near_one, near_one.round()] {
            let text = written(&double, Notation::Json, &format!("{value:e}")).unwrap();
            assert_eq!(text.parse(), Ok(value));
            assert_eq!(text.contains('E'), value != 0.0 && !(1e-3..1e7).contains(&value.abs()));
        }
        let character = |_| match rng.u8(..20) {
            0 => rng.char(..),
            1 => rng.char(..='\\'),
            _ => 'a',
        };
        let text: String = (0..60).map(character).collect();
        assert_eq!(json(&string, &text), text);
    }
}

#[test]
fn money_is_read_in_any_locale() {
    let mapping = ValueMapping { decimals: Decimals::String, ..ValueMapping::default() };
    for (text, scale, expected) in [
        ("-$92,233,720,368,547,758.08", 2, "-92233720368547758.08"),
        ("1.234,05 €", 2, "1234.05"),
        ("(R$ 0,05)", 2, "-0.05"),
        ("￥1,200", 0, "1200"),
        ("د.ك. 1.250-", 3, "-1.250"),
    ] {
        let mut definition = ColumnDefinition::built_in("c", "money");
        definition.data_type.money_scale = Some(scale);
        assert_eq!(json(&Column::new(&definition, &mapping), text), expected);
    }
}

/// A stored dead letter can hold anything, and so can a default's expression.
#[test]
fn damaged_text_is_refused_or_written_as_valid_json() {
    let samples = [
        ("numeric", "-12.50"),
        ("money", "-$1,234.56"),
        ("float4", "1.5e-07"),
        ("int2", "-123"),
        ("date", "0044-03-15 BC"),
        ("time", "23:59:59.5"),
        ("timetz", "01:02:03+05:30"),
        ("timestamp", "294276-12-31 23:59:59"),
        ("timestamptz", "2026-03-01 12:30:00.25+00"),
        ("interval", "P1Y-2M3DT4H5M6.7S"),
        ("hstore", r#""a"=>"b\"", "é"=>NULL"#),
        ("bytea", "\\x00ff"),
        ("bit", "0101"),
        ("point", "(1,2)"),
    ];
    let mut rng = Rng::with_seed(4);
    let (mut refused, mut accepted) = (0, 0);
    for _ in 0..20_000 {
        let (type_name, sample) = rng.choice(samples).unwrap();
        let mut definition = ColumnDefinition::built_in("c", type_name);
        let mut text: Vec<char> = sample.chars().collect();
        if rng.bool() {
            definition.data_type.array = Some(ArrayType { dimensions: 1, delimiter: ',' });
            text = format!("{{{sample:?},NULL}}").chars().collect();
        }
        for _ in 0..rng.usize(1..4) {
            let place = rng.usize(..text.len());
            let damage = rng.choice(['9', '0', '-', '.', '"', '\\', '{', 'é', ' ']).unwrap();
            text.splice(place..place + rng.usize(..2), vec![damage; rng.usize(1..12)]);
        }
        let text = String::from_iter(text);
        definition.default = Some(format!("'{text}'"));
        let mapping = ValueMapping {
            times: rng.choice([Times::Connect, Times::Nanoseconds, Times::Iso]).unwrap(),
            decimals: rng.choice([Decimals::Precise, Decimals::String]).unwrap(),
            debezium_quirks: rng.bool(),
            ..ValueMapping::default()
        };
        let column = Column::new(&definition, &mapping);
        let [json, others @ ..] =
            [Notation::Json, Notation::Avro, Notation::Header, Notation::Text]
                .map(|notation| written(&column, notation, &text));
        assert!(others.iter().all(|other| other.is_ok() == json.is_ok()), "{text}");
        match json {
            Ok(json) => accepted += usize::from(json.parse::<Value>().expect(&text).is_array()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000 && accepted > 100, "{refused} and {accepted}");
}
