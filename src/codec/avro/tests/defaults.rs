use super::*;

/// Sets the default after parsing, so that the plan validates it and not apache-avro.
fn compile(field_type: &str, default: &str) -> Result<Fixture, String> {
    let mut schema = Schema::parse_str(&record("R", &[("f", field_type)])).unwrap();
    let Schema::Record(record) = &mut schema else { unreachable!() };
    record.fields[0].default = Some(serde_json::from_str(default).unwrap());
    let plan = Plan::compile(&schema, &[]).map_err(|error| error.to_string())?;
    Ok(Fixture { schema, plan, options: Options::default() })
}

#[test]
fn defaults_of_every_type_follow_the_specification() {
    let point = record("Point", &[("x", "int"), ("y", r#""int","default":2"#)]);
    let sixteen = format!(r#""{}""#, r"\u00ff".repeat(16));
    let nil = format!(r#""{}""#, uuid::Uuid::nil());
    let twelve = format!(r#""\u0001{}""#, r"\u0000".repeat(11));
    let cases = [
        ("null", "null", Value::Null),
        ("boolean", "true", Value::Boolean(true)),
        ("int", "-1", Value::Int(-1)),
        ("long", "9007199254740993", Value::Long((1 << 53) + 1)),
        ("float", "1", Value::Float(1.0)),
        ("double", "0.1", Value::Double(0.1)),
        ("double", r#""-Infinity""#, Value::Double(f64::NEG_INFINITY)),
        ("string", r#""\u00ff""#, "ÿ".into()),
        ("bytes", r#""\u00ff""#, Value::Bytes(vec![0xff])),
        ("bytes", r#""AA==""#, Value::Bytes(b"AA==".into())),
        (&fixed("F", 2, ""), r#""a\u0080""#, Value::Fixed(2, vec![b'a', 0x80])),
        (r#"{"type":"enum","name":"E","symbols":["A","B"]}"#, r#""B""#, Value::Enum(1, "B".into())),
        (&decimal(4, 2), r#""\u0004\u00d2""#, unscaled("1234")),
        (
            &logical("bytes", "big-decimal"),
            r#""\u0002\u000f\u0002""#,
            Value::BigDecimal("1.5".parse().unwrap()),
        ),
        (&logical("string", "uuid"), &nil, Value::Uuid(uuid::Uuid::nil())),
        (&fixed("U", 16, r#","logicalType":"uuid""#), &sixteen, Value::Uuid(uuid::Uuid::max())),
        (&fixed("D", 12, r#","logicalType":"duration""#), &twelve, duration(1, 0, 0)),
        (&logical("int", "date"), "3", Value::Date(3)),
        (&logical("long", "timestamp-nanos"), "3", Value::TimestampNanos(3)),
        (&array("bytes"), r#"["\u00ff"]"#, Value::Array(vec![Value::Bytes(vec![0xff])])),
        (&array("int"), "[]", Value::Array(vec![])),
        (&map("int"), r#"{"k":1}"#, Value::Map([("k".into(), Value::Int(1))].into())),
        (&point, r#"{"x":1}"#, fields([("x", Value::Int(1)), ("y", Value::Int(2))])),
        (r#"["null","string"]"#, "null", branch(0, Value::Null)),
        (r#"["null","string"]"#, r#""s""#, branch(1, "s".into())),
    ];
    for (field_type, default, value) in cases {
        compile(field_type, default).unwrap().accepts("{}", fields([("f", value)]));
    }
}

#[test]
fn invalid_defaults_are_found_when_compiling() {
    let point = record("Point", &[("x", "int")]);
    let cases = [
        ("string", "null"),
        ("int", "2147483648"),
        ("long", "1.5"),
        ("float", "1e300"),
        ("double", r#""1.5""#),
        ("bytes", r#""\u0100""#),
        (&fixed("F", 2, ""), r#""a""#),
        (r#"{"type":"enum","name":"E","symbols":["A"],"default":"A"}"#, r#""B""#),
        (&decimal(4, 2), "12.34"),
        (&decimal(4, 2), r#""12.34""#),
        (&logical("string", "uuid"), r#""""#),
        (&logical("int", "date"), r#""2000-01-01""#),
        (&array("int"), r#"["1"]"#),
        (&point, "{}"),
        (&point, r#"{"x":1,"z":1}"#),
        (r#"["null","int"]"#, "true"),
    ];
    for (field_type, default) in cases {
        let error = compile(field_type, default).err().expect(default);
        assert!(error.starts_with("the default of R.f is invalid: it is no valid"), "{error}");
    }
}

#[test]
fn default_that_contains_itself_is_refused() {
    for (field_type, default) in [("R", "{}"), (&array("R"), "[{},{}]")] {
        let error = compile(field_type, default).err().expect(default);
        assert!(error.contains("contains itself"), "{error}");
    }
}
