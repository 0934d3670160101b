use super::*;

#[test]
fn whole_numbers_fit_however_they_are_spelled() {
    let long = Fixture::new("long");
    for json in ["1200", "1200.000", "1.2e3", "12E+2", "120000e-2", "0.0012e6"] {
        long.accepts(json, Value::Long(1200));
    }
    for json in ["0", "-0", "-0.0", "0e999999999999999999999", "0.0e-999999999999999999999"] {
        long.accepts(json, Value::Long(0));
    }
    long.accepts("9007199254740993.0", Value::Long(9_007_199_254_740_993))
        .accepts("9223372036854775807", Value::Long(i64::MAX))
        .accepts("-9.223372036854775808e18", Value::Long(i64::MIN))
        .accepts(&format!("1{}e-5000", "0".repeat(5000)), Value::Long(1));
    Fixture::new("int")
        .accepts("2147483647.0", Value::Int(i32::MAX))
        .accepts("-2147483648", Value::Int(i32::MIN));
}

#[test]
fn integers_are_never_rounded_wrapped_or_read_from_strings() {
    Fixture::new("long")
        .refuses(
            &["1.5", "1e-1", "1.0000000000000000000001", "1e-99999999999999999999"],
            "fraction",
        )
        .refuses(&["9223372036854775808", "-9223372036854775809", "1e19", "1e38"], "out of range")
        .refuses(&["1e99999999999999999999"], "out of range")
        .refuses(&[r#""1""#], "$: expected long, found a string");
    Fixture::new("int").refuses(&["2147483648", "-2147483649"], "out of range");
}

#[test]
fn floats_take_the_nearest_value_within_their_range() {
    Fixture::new("float")
        .accepts("0.1", Value::Float(0.1))
        .accepts("16777217", Value::Float(16_777_216.0))
        .accepts("3.4028235e38", Value::Float(f32::MAX))
        // Rounding to a double first would land on a tie, and then on 1.
        .accepts("1.00000005960464477539062500000000001", Value::Float(1.0_f32.next_up()))
        .refuses(&["1e300", "-3.5e38"], "out of range")
        .refuses(&[r#""NaN""#, r#""Infinity""#, r#""1.5""#], "found a string");
    Fixture::new("double")
        .accepts("9007199254740993", Value::Double(9_007_199_254_740_992.0))
        .accepts("1e-400", Value::Double(0.0))
        .refuses(&["1e309", "1e99999999999999999999"], "out of range");
}

#[test]
fn decimals_are_exact_from_numbers_and_numeric_strings() {
    let money = Fixture::new(&decimal(19, 2));
    for json in ["12.34", r#""12.34""#, "12.3400", "1234e-2", r#""+012.34""#, r#"".1234e2""#] {
        money.accepts(json, unscaled("1234"));
    }
    money
        .accepts("12345678901234567.89", unscaled("1234567890123456789"))
        .accepts("-7", unscaled("-700"))
        .accepts("-0.000", unscaled("0"));
    Fixture::new(&decimal(2, 2)).accepts("0.99", unscaled("99")).accepts("0", unscaled("0"));
    let wide = format!("-{}", "9".repeat(1000));
    Fixture::new(&decimal(1000, 0)).accepts(&wide, unscaled(&wide));
}

#[test]
fn decimals_take_the_fewest_bytes_or_fill_their_fixed() {
    let plain = Fixture::new(&decimal(5, 0));
    let cases: [(_, &[u8]); 5] = [
        ("0", &[2, 0]),
        ("127", &[2, 0x7f]),
        ("128", &[4, 0, 0x80]),
        ("-128", &[2, 0x80]),
        ("-129", &[4, 0xff, 0x7f]),
    ];
    for (json, bytes) in cases {
        assert_eq!(plain.encode(json).unwrap(), bytes, "{json}");
    }
    let sized = Fixture::new(&fixed("D", 3, r#","logicalType":"decimal","precision":9,"scale":1"#));
    assert_eq!(sized.encode("-0.2").unwrap(), [0xff, 0xff, 0xfe]);
    assert_eq!(sized.encode("12.8").unwrap(), [0, 0, 0x80]);
    sized.refuses(&["838860.8"], "out of range");
}

#[test]
fn decimals_refuse_what_does_not_fit_exactly() {
    Fixture::new(&decimal(4, 2))
        .refuses(&["1.234", r#""0.001""#, "1e-99999999999999999999"], "too many fraction digits")
        .refuses(&["100", "-100.00", "1e99999999999999999999"], "too many digits")
        .refuses(
            &[r#""""#, r#""NaN""#, r#"" 1""#, r#""1,5""#, r#""1e""#, r#"".""#],
            "not a number",
        );
    Fixture::new(&decimal(5000, 0)).refuses(&["1e1000"], "more than 1000 digits");
    let too_wide = Schema::parse_str(&decimal(5000, 1001)).unwrap();
    assert!(Plan::compile(&too_wide, &[]).unwrap_err().to_string().contains("too wide"));
}

#[test]
fn big_decimals_keep_the_scale_as_written() {
    let big = Fixture::new(&logical("bytes", "big-decimal"));
    let cases = [("1.50", 150, 2), (r#""-3""#, -3, 0), ("1e900000", 1, -900_000), ("0.00", 0, 2)];
    for (json, digits, scale) in cases {
        let Value::BigDecimal(value) = big.read(&big.encode(json).unwrap()) else {
            panic!("{json} gave another type");
        };
        assert_eq!(value.as_bigint_and_exponent(), (digits.into(), scale));
    }
    big.refuses(&["1e9999999999"], "out of range").refuses(&[&"7".repeat(1001)], "1000 digits");
}

#[test]
fn bytes_are_base64_or_postgres_hex() {
    let value = || Value::Bytes(vec![0xde, 0xad, 0xbe, 0xef]);
    Fixture::new("bytes")
        .accepts(r#""3q2+7w==""#, value())
        .accepts(r#""3q2+\n7w==""#, value())
        .accepts(r#""\\xdeadBEEF""#, value())
        .accepts(r#""""#, Value::Bytes(vec![]))
        .accepts(r#""\\x""#, Value::Bytes(vec![]))
        .refuses(&[r#""plain text""#, r#""3q2+7w""#, r#""3q2-7w==""#, r#""7w==\n7w==""#], "Base64")
        .refuses(&[r#""\\xabc""#, r#""\\xzz""#], "hex")
        .refuses(&["[1]"], "found an array");
    Fixture::new(&fixed("F", 2, ""))
        .accepts(r#""\\x00ff""#, Value::Fixed(2, vec![0, 0xff]))
        .accepts(r#""AP8=""#, Value::Fixed(2, vec![0, 0xff]))
        .refuses(&[r#""AA==""#, r#""\\x000000""#], "expected fixed(2), found the wrong number");
}

#[test]
fn top_level_bytes_keep_their_length() {
    assert_eq!(Fixture::new("bytes").encode(r#""\\x07""#).unwrap(), [2, 7]);
}

#[test]
fn uuids_must_be_valid_whatever_stores_them() {
    let uuid = uuid::Uuid::from_u128(0x550e8400_e29b_41d4_a716_446655440000);
    let stores = [
        logical("string", "uuid"),
        logical("bytes", "uuid"),
        fixed("U", 16, r#","logicalType":"uuid""#),
    ];
    for schema in stores {
        Fixture::new(&schema)
            .accepts(r#""550e8400-e29b-41d4-A716-446655440000""#, Value::Uuid(uuid))
            .refuses(&[r#""550e8400-e29b-41d4-a716-44665544000g""#, r#""""#], "not a UUID")
            .refuses(&[r#""550e8400e29b41d4a716446655440000""#], "8-4-4-4-12");
    }
}

#[test]
fn unknown_symbol_does_not_become_the_enum_default() {
    Fixture::new(r#"{"type":"enum","name":"E","symbols":["NEW","PAID"],"default":"NEW"}"#)
        .accepts(r#""P\u0041ID""#, Value::Enum(1, "PAID".into()))
        .refuses(&[r#""LOST""#, r#""paid""#], "expected enum E, found a string that is none")
        .refuses(&["1"], "found a number");
}

#[test]
fn strings_booleans_and_null_take_only_their_own_json_type() {
    let samples = [
        ("string", r#""true""#, Value::String("true".into())),
        ("boolean", "true", Value::Boolean(true)),
        ("null", "null", Value::Null),
    ];
    for (schema, own, value) in samples {
        let others = [r#""true""#, "true", "null", "0", "[]", "{}"].into_iter();
        let others: Vec<_> = others.filter(|&json| json != own).collect();
        Fixture::new(schema).accepts(own, value).refuses(&others, &format!("expected {schema},"));
    }
}

#[test]
fn unknown_logical_type_is_its_underlying_type() {
    Fixture::new(&logical("long", "furlongs")).accepts("3", Value::Long(3));
}
