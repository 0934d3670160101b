use super::*;

fn of(branches: &[&str]) -> Fixture {
    Fixture::new(&union(branches))
}

#[test]
fn number_goes_to_the_first_branch_that_loses_nothing() {
    of(&["null", "float", "long"])
        .accepts("16777216", branch(1, Value::Float(16_777_216.0)))
        .accepts("16777217", branch(2, Value::Long(16_777_217)));
    of(&["int", "long", "double"])
        .accepts("1.0", branch(0, Value::Int(1)))
        .accepts("2147483648", branch(1, Value::Long(1 << 31)))
        .accepts("1.5", branch(2, Value::Double(1.5)));
    of(&["float", "double"])
        .accepts("0.5", branch(0, Value::Float(0.5)))
        .accepts("0.1", branch(1, Value::Double(0.1)))
        .accepts("0.10000000000000001", branch(1, Value::Double(0.1)))
        .accepts("0.30000000000000004", branch(1, Value::Double(0.1 + 0.2)))
        .accepts("5e-324", branch(1, Value::Double(5e-324)))
        .accepts("1e300", branch(1, Value::Double(1e300)));
    of(&["double", "long"])
        .accepts("9007199254740993", branch(1, Value::Long((1 << 53) + 1)))
        .accepts("9223372036854775807", branch(1, Value::Long(i64::MAX)));
    of(&["double", &decimal(19, 2)])
        .accepts("12.34", branch(0, Value::Double(12.34)))
        .accepts("12345678901234567.89", branch(1, unscaled("1234567890123456789")));
}

#[test]
fn first_branch_that_accepts_wins_when_all_lose_something() {
    of(&["long", "float", "double"])
        .accepts("0.1234567890123456789012", branch(1, Value::Float(0.123_456_79)));
}

#[test]
fn truncating_a_timestamp_is_a_loss() {
    let fine = "1970-01-01T00:00:00.0015Z";
    of(&[&logical("long", "timestamp-millis"), "string"])
        .accepts(r#""1970-01-01T00:00:00.0010Z""#, branch(0, Value::TimestampMillis(1)))
        .accepts(&format!("{fine:?}"), branch(1, fine.into()))
        .accepts(r#""soon""#, branch(1, "soon".into()));
}

#[test]
fn union_does_not_drop_a_field_to_fit_a_smaller_record() {
    let small = record("Small", &[("a", "int")]);
    let large = record("Large", &[("a", "int"), ("b", "int")]);
    let only_a = || branch(0, fields([("a", Value::Int(1))]));
    for fixture in [of(&[&small, &large]), of(&[&small, &large]).ignoring_unknown_fields()] {
        let both = fields([("a", Value::Int(1)), ("b", Value::Int(2))]);
        fixture.accepts(r#"{"b":2,"a":1}"#, branch(1, both)).accepts(r#"{"a":1}"#, only_a());
    }
    of(&[&small, &large]).ignoring_unknown_fields().accepts(r#"{"a":1,"c":3}"#, only_a());
}

#[test]
fn loss_deep_inside_a_branch_counts_against_it() {
    let rough = record("Rough", &[("x", &array(&union(&["int", "float"])))]);
    let fine = record("Fine", &[("x", &array("double"))]);
    let doubles = Value::Array(vec![Value::Double(0.1), Value::Double(1.0)]);
    of(&[&rough, &fine]).accepts(r#"{"x":[0.1,1]}"#, branch(1, fields([("x", doubles)])));
}

#[test]
fn refusal_names_the_union_or_its_closest_branch() {
    assert_eq!(of(&["null", "int"]).refusal("true"), "$: expected null or int, found a boolean");
    assert_eq!(
        of(&["int", "long"]).refusal("0.5"),
        "$: expected int or long, found a number with a fraction"
    );
    let card = record("Card", &[("number", "string")]);
    let pix = record("Pix", &[("key", "string"), ("bank", "int")]);
    of(&[&card, &pix])
        .refuses(&[r#"{"key":"k","bank":"x"}"#], "$.bank: expected int, found a string (no branch")
        .refuses(&[r#"{"key":"k","bnak":1}"#], "$.bnak: expected record Pix");
}

#[test]
fn plain_json_has_no_union_wrappers() {
    of(&["null", "string"]).refuses(&[r#"{"string":"x"}"#], "found an object");
}

/// Each level fails or is lossy only after its child is read, so backtracking takes 2^127 steps.
#[test]
fn nested_unions_do_not_take_exponential_time() {
    let b = record("B", &[("child", r#"["null","A","B"]"#), ("tag", "double")]);
    let a = record("A", &[("child", &union(&["null", "A", &b])), ("tag", "float")]);
    let fixture = Fixture::new(&a);
    let nest = |core: &str, tag: &str| {
        format!("{}{core}{}", r#"{"child":"#.repeat(127), format!(r#","tag":{tag}}}"#).repeat(127))
    };
    let branches = |tag| fixture.encode(nest("null", tag)).unwrap()[..126].to_vec();
    assert_eq!(branches("0.1"), [4; 126]);
    assert_eq!(branches("0.1234567890123456789012"), [2; 126]);
    fixture.refuses(&[&nest("true", "1")], "found a boolean");
}
