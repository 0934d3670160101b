use super::super::write_long;
use super::*;

fn longs(values: &[i64]) -> Vec<u8> {
    let mut datum = Vec::new();
    values.iter().for_each(|&value| write_long(value, &mut datum));
    datum
}

#[test]
fn datums_are_shown_as_plain_json() {
    let cases = [
        (&*decimal(19, 2), r#""12345678901234567.8""#, "12345678901234567.80"),
        (&decimal(4, 3), "-0.05", "-0.050"),
        (&logical("bytes", "big-decimal"), "12e900000", "12e900000"),
        (&logical("long", "timestamp-millis"), "-1", r#""1969-12-31T23:59:59.999Z""#),
        (&logical("long", "timestamp-millis"), "9e18", "9000000000000000000"),
        (&logical("long", "local-timestamp-nanos"), "1", r#""1970-01-01T00:00:00.000000001""#),
        (&logical("int", "date"), "10957", r#""2000-01-01""#),
        (&logical("int", "time-millis"), "60001", r#""00:01:00.001""#),
        (&fixed("D", 12, r#","logicalType":"duration""#), r#""P1YT1M""#, r#""P12M0DT60.000S""#),
        ("bytes", r#""\\x00ff""#, r#""AP8=""#),
        ("float", "0.1", "0.1"),
        ("string", r#""\u001b\u009b\"\né""#, r#""\u001b\u009b\"\né""#),
        (&map(r#"["null","int"]"#), r#"{"a": 1, "b": null}"#, r#"{"a":1,"b":null}"#),
    ];
    for (schema, json, shown) in cases {
        let fixture = Fixture::new(schema);
        assert_eq!(fixture.plan.decode(&fixture.encode(json).unwrap()).unwrap(), shown);
    }
}

#[test]
fn what_only_other_writers_produce_is_shown_too() {
    let blocks = longs(&[-2, 2, 1, 2, 1, 3, 0]);
    assert_eq!(Fixture::new(&array("int")).plan.decode(&blocks).unwrap(), "[1,2,3]");
    assert_eq!(Fixture::new("double").plan.decode(&f64::NAN.to_le_bytes()).unwrap(), r#""NaN""#);
}

#[test]
fn hostile_datums_are_errors() {
    let cases = [
        ("long", vec![0xff; 11], "more than 64 bits"),
        ("long", vec![0, 0], "bytes after"),
        ("int", longs(&[1 << 31]), "out of range"),
        ("boolean", vec![2], "invalid boolean"),
        ("string", longs(&[i64::MAX]), "early end"),
        ("string", longs(&[-1]), "negative length"),
        ("string", vec![2, 0xff], "not UTF-8"),
        (r#"["null"]"#, longs(&[1]), "union branch"),
        (&decimal(4, 2), [longs(&[5000]), vec![1; 5000]].concat(), "1000 digits"),
        (&array(&record("R", &[(&"n".repeat(200), "null")])), longs(&[i64::MIN, 0]), "more values"),
        (&record("Loop", &[("again", "Loop")]), vec![], "too deep"),
    ];
    for (schema, datum, reason) in cases {
        let error = Fixture::new(schema).plan.decode(&datum).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
