//! Tests of the compiler, the encoder and the comparison. `prost-reflect` decodes the results, and
//! the end-to-end tests compare values with Google's parser.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::prost::Message;

use super::Protobuf;
use crate::codec::payload::Options;
use crate::codec::schema::testing::{broken, changes, declared, sources};
use crate::codec::schema::{Language, Schema, Unselected};

const IMPORTS: &str = r#"
    import "google/protobuf/any.proto"; import "google/protobuf/duration.proto";
    import "google/protobuf/field_mask.proto"; import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";"#;

fn schema_in(syntax: &str, body: &str) -> Schema {
    let text = format!("syntax = \"{syntax}\"; {IMPORTS} message M {{ {body} }}");
    declared(&Protobuf, &[("m.proto", &text)]).remove(0).schema
}

fn message(body: &str) -> Schema {
    schema_in("proto3", body)
}

fn with_field(field_type: &str) -> Schema {
    message(&format!("{field_type} f = 1; enum E {{ ZERO = 0; ONE = 1; }}"))
}

#[test]
fn values_are_encoded_as_what_they_spell() {
    for (field_type, json, shown) in [
        ("int32", "-1.2e3", "-1200"),
        ("int64", "9007199254740993", r#""9007199254740993""#),
        ("int64", "9007199254740993.000", r#""9007199254740993""#),
        ("uint64", r#""18446744073709551615""#, r#""18446744073709551615""#),
        ("bytes", r#""\\x00ff""#, r#""AP8=""#),
        ("bytes", r#""_w""#, r#""/w==""#),
        ("E", "7", "7"),
        ("optional int32", "0", "0"),
        ("repeated sint32", "[0,-1,1]", "[0,-1,1]"),
        ("map<bool, string>", r#"{"false":""}"#, r#"{"false":""}"#),
        (
            "google.protobuf.Timestamp",
            r#""1969-12-31 20:59:59.5-03""#,
            r#""1969-12-31T23:59:59.500Z""#,
        ),
        ("google.protobuf.Duration", r#""-0.000000001s""#, r#""-0.000000001s""#),
        ("google.protobuf.Value", "null", "null"),
        ("repeated google.protobuf.Any", "[{}]", "[{}]"),
        ("google.protobuf.Int32Value", "0", "0"),
    ] {
        assert_eq!(
            with_field(field_type).round_trip(&format!(r#"{{"f": {json}}}"#)),
            format!(r#"{{"f":{shown}}}"#)
        );
    }
}

#[test]
fn zero_and_null_take_no_bytes_in_a_field_without_presence() {
    let schema = message("int32 a = 1; string b = 2; double c = 3; M d = 4; repeated int32 e = 5;");
    assert_eq!(schema.encode(r#"{"a": 0, "b": "", "c": 0, "d": null, "e": []}"#), Ok(vec![0]));
    assert_eq!(schema.encode(r#"{"c": -0.0}"#), Ok(vec![0, 25, 0, 0, 0, 0, 0, 0, 0, 0x80]));
    assert_eq!(schema.round_trip(r#"{"b": "\u0000", "d": {}}"#), r#"{"b":"\u0000","d":{}}"#);
}

#[test]
fn value_that_would_be_rounded_or_dropped_is_refused_with_its_path() {
    for (field_type, json, reason) in [
        ("int32", "2147483648", ": expected int32, found a number out of range"),
        ("int64", "1.0000000000000000001", ": expected int64, found a number with a fraction"),
        ("uint32", "-1", ": expected uint32, found a number out of range"),
        ("int64", r#""hunter2""#, ": expected int64, found a string that is not a number"),
        ("float", "16777217", ": expected float, found an integer that it would round"),
        ("double", "-9007199254740993", ": expected double, found an integer that it would round"),
        ("double", "1e-400", ": expected double, found a number out of range"),
        ("float", "1e39", ": expected float, found a number out of range"),
        ("double", r#""inf""#, ": expected double"),
        ("string", "1", ": expected string, found a number"),
        ("bool", r#""true""#, ": expected bool, found a string"),
        ("bytes", r#""hunter2!""#, ": expected bytes"),
        ("E", r#""hunter2""#, ": expected enum M.E, found none of its values"),
        ("repeated int32", "[1,null]", "[1]: expected int32, found null"),
        ("repeated int32", "1", ": expected an array"),
        ("map<string, M>", r#"{"hunter2":{"g":1}}"#, ".*.g: expected message M, found an unknown"),
        (
            "map<string, int32>",
            r#"{"hunter2":1,"hunter2":2}"#,
            ": expected a map, found an object with a repeated key",
        ),
        (
            "map<int32, int32>",
            r#"{"1":1,"1.0":2}"#,
            ": expected a map, found an object with a repeated key",
        ),
        ("map<int32, int32>", r#"{"hunter2":1}"#, ": expected keys of type int32"),
        (
            "google.protobuf.Timestamp",
            r#""2024-01-01T00:00:00.0000000001Z""#,
            ": expected message google.protobuf.Timestamp, found a time with too many",
        ),
        (
            "google.protobuf.Timestamp",
            r#""0001-01-01T00:00:00+01:00""#,
            ": expected message google.protobuf.Timestamp, found a time out of range",
        ),
        (
            "google.protobuf.Duration",
            r#""315576000001s""#,
            ": expected message google.protobuf.Duration, found a time out",
        ),
        ("google.protobuf.FieldMask", r#""a_b""#, ": expected message google.protobuf.FieldMask"),
        (
            "google.protobuf.Struct",
            r#"{"hunter2":[9007199254740993]}"#,
            ".*[0]: expected message google.protobuf.Value, found a number with more digits",
        ),
        (
            "google.protobuf.Any",
            r#"{"@type":"x/hunter2"}"#,
            ": expected message google.protobuf.Any, found a \"@type\"",
        ),
        (
            "google.protobuf.Any",
            r#"{"@type":"x/M","@type":"x/M"}"#,
            ": expected message google.protobuf.Any, found no \"@type\", or several",
        ),
    ] {
        with_field(field_type)
            .assert_refuses(&format!(r#"{{"f": {json}}}"#), &format!("$.f{reason}"));
    }
    let schema = message("int32 a_b = 1; oneof o { int32 c = 2; int32 d = 3; }");
    schema
        .assert_refuses(r#"{"a_b": 1, "aB": 1}"#, "$.aB: expected int32, found a repeated member");
    schema.assert_refuses(r#"{"c": 0, "d": 0}"#, "$.d: expected one field of a oneof");
    schema.assert_refuses(r#"{"c": "x", "d": }"#, "$: expected JSON");
    assert_eq!(schema.round_trip(r#"{"c": null, "d": 0}"#), r#"{"d":0}"#);
}

#[test]
fn unknown_member_can_be_ignored_but_an_unknown_enum_value_cannot() {
    let options = Options { ignore_unknown_fields: true, ..Options::default() };
    assert_eq!(
        with_field("E").encode_with(r#"{"g": [1], "f": "ONE"}"#, &options),
        Ok(vec![0, 8, 1])
    );
    assert!(with_field("E").encode_with(r#"{"f": "TWO"}"#, &options).is_err());
}

#[test]
fn proto2_has_required_fields_closed_enums_groups_and_extensions() {
    let schema = schema_in(
        "proto2",
        "required int32 a = 1; optional E e = 2; enum E { ONE = 1; } extensions 9;
         optional group G = 3 { optional int32 b = 1; } extend M { optional string x = 9; }",
    );
    let json = r#"{"a":0,"e":"ONE","g":{"b":2},"[M.x]":"y"}"#;
    assert_eq!(schema.round_trip(json), json);
    schema.assert_refuses(r#"{"a": null}"#, "$.a: expected int32, found no value");
    schema.assert_refuses(r#"{"a": 1, "e": 2}"#, "$.e: expected enum M.E");
}

#[test]
fn lengths_of_any_width_are_filled_in_and_keys_are_still_compared() {
    let schema = message("map<string, M> m = 1; string s = 2;");
    for length in [120, 121, 125, 126, 127, 128, 16_380, 16_390] {
        let inner = format!(r#"{{"s":"{}"}}"#, "x".repeat(length));
        let json = format!(r#"{{"m":{{"k":{inner}}}}}"#);
        assert_eq!(schema.round_trip(&json), json);
        schema
            .assert_refuses(&format!(r#"{{"m":{{"k":{inner},"k":{{}}}}}}"#), "$.m: expected a map");
    }
}

#[test]
fn nesting_stops_where_consumers_do() {
    let nested = |depth| format!("{}{{}}{}", r#"{"f":"#.repeat(depth), "}".repeat(depth));
    assert!(with_field("M").encode(&nested(100)).is_ok());
    assert!(
        with_field("M")
            .encode(&nested(101))
            .unwrap_err()
            .ends_with("at most 100 levels of messages, found more")
    );
}

#[test]
fn record_with_endlessly_nested_anys_is_not_shown() {
    let mut any = prost_reflect::prost_types::Any::default();
    for _ in 0..2_000 {
        any = prost_reflect::prost_types::Any {
            type_url: "x/google.protobuf.Any".into(),
            value: any.encode_to_vec(),
        };
    }
    let datum = [&[0, 10], &any.encode_length_delimited_to_vec()[..]].concat();
    assert!(with_field("google.protobuf.Any").plan.render(&datum).is_err());
}

#[test]
fn indexes_count_the_messages_of_the_registered_text() {
    const MAP: &str = "map<string, string> tags = 1;";
    const PRINTED_MAP: &str = "repeated TagsEntry tags = 1;
        message TagsEntry { option map_entry = true; string key = 1; string value = 2; }";
    let file =
        |map| format!("syntax = 'proto3'; message A {{}} message B {{ {map} message C {{}} }}");
    let descriptor = protox::file::File::from_source("b.proto", &file(MAP)).unwrap();
    let serialized = STANDARD.encode(descriptor.file_descriptor_proto().encode_to_vec());
    for (text, of_c) in
        [(file(MAP), [4, 2, 0]), (file(PRINTED_MAP), [4, 2, 2]), (serialized, [4, 2, 2])]
    {
        let sources = sources(&[("", &text)]);
        let (normalized, read) =
            (Protobuf.link(&sources).unwrap(), Protobuf.reader(&sources).unwrap());
        for (name, json, start) in
            [("A", "{}", &[0][..]), ("B", r#"{"tags":{"k":"v"}}"#, &[2, 2]), ("B.C", "{}", &of_c)]
        {
            let (plan, mut datum) =
                (Protobuf.select(&normalized, Some(name)).ok().unwrap().plan, Vec::new());
            plan.encode(json.as_bytes(), &Options::default(), &mut Default::default(), &mut datum)
                .unwrap();
            assert!(datum.starts_with(start), "{text}: {name}: {datum:?}");
            let (rendered, record) = read(&datum).unwrap();
            assert_eq!((rendered.json.unwrap().get(), record.as_deref()), (json, Some(name)));
        }
        assert!(matches!(Protobuf.select(&normalized, Some("D")), Err(Unselected::NoSuchType)));
    }
}

#[test]
fn imports_are_documents_of_their_own_and_built_in_files_are_not() {
    let order = "syntax = 'proto3'; import 'b/price.proto'; import 'google/type/date.proto';
                 import 'confluent/meta.proto';
                 message Order { Price price = 1; google.type.Date day = 2 [(confluent.field_meta).tags = 'x']; }";
    let price = "syntax = 'proto3'; import 'unit.proto'; message Price { Unit unit = 1; }";
    let unit = "syntax = 'proto3'; enum Unit { EURO = 0; }";
    let files = [
        ("order.proto", order),
        ("b/price.proto", price),
        ("unit.proto", unit),
        ("google/protobuf/any.proto", "ignored"),
    ];
    let types = declared(&Protobuf, &files);
    assert_eq!(
        Vec::from_iter(types.iter().map(|it| (&*it.name, it.shared))),
        [("Order", false), ("Price", true)]
    );
    let document = &types[0].schema.document;
    assert_eq!(
        Vec::from_iter(document.all_imports().iter().map(|it| &it.0)),
        ["unit.proto", "b/price.proto"]
    );
    let respaced = format!("// Orders\n{}", order.replace(';', ";\n"));
    let registered = sources(&[("", &respaced), files[2], files[1]]);
    assert_eq!(Protobuf.link(&registered).as_ref(), Ok(&document.normalized));
}

#[test]
fn broken_file_says_where_and_why() {
    let chain = Vec::from_iter(
        (0..70).map(|at| (format!("{at}.proto"), format!("import '{}.proto';", at + 1))),
    );
    assert!(
        broken(&Protobuf, &Vec::from_iter(chain.iter().map(|(name, text)| (&**name, &**text))))
            .contains("64 deep")
    );
    for (text, other, cause) in [
        ("syntax = 'proto3';\nmessage A { int32 a = 1 }", "", "at line 2:"),
        ("syntax = 'proto3';\n\nmessage A { Missing a = 1; }", "", "at line 3:"),
        (
            "import 'b.proto';",
            "",
            "there is sub/b.proto, and an import's path starts at encoding.schemas",
        ),
        ("import 'sub/b.proto';", "import 'a.proto';", "a.proto -> sub/b.proto -> a.proto"),
        ("import 'sub/b.proto';", "message {", "sub/b.proto, which cannot be parsed"),
        ("// Orders\nedition = \"2023\";", "", "edition"),
        ("hello", "", "at line 1:"),
        ("TODO", "", "at line 1:"),
    ] {
        let reason = broken(&Protobuf, &[("a.proto", text), ("sub/b.proto", &format!("{other} "))]);
        assert!(reason.contains(cause), "{text}: {reason}");
    }
}

#[test]
fn changes_break_in_the_directions_that_they_affect() {
    for (old, new, expected) in [
        ("int32 a = 1;", "int32 a = 1; string b = 2;", ["", "", ""]),
        ("int32 a = 1;", "optional int32 a = 1;", ["", "", ""]),
        ("int32 a = 1;", "int32 b = 1;", ["M.b", "M.b", ""]),
        ("int32 a = 1;", "int32 b = 1 [json_name = 'a'];", ["", "", ""]),
        ("int32 a = 1 [json_name = 'a-b'];", "int32 a = 1;", ["M.a", "M.a", ""]),
        ("int32 a_b = 1;", "int32 c = 1 [json_name = 'aB'];", ["", "", "M.c"]),
        (
            "int32 a = 1; int32 b = 2;",
            "int32 b = 1 [json_name = 'a']; int32 a = 2 [json_name = 'b'];",
            ["M.b M.a", "M.b M.a", ""],
        ),
        ("int32 a = 1;", "int32 a = 2;", ["M.a", "M.a", "M.a"]),
        ("int32 a = 1;", "string a = 1;", ["M.a", "M.a", ""]),
        ("int32 a = 1;", "sint32 a = 1;", ["M.a", "M.a", ""]),
        ("int32 a = 1;", "int64 a = 1;", ["", "M.a", ""]),
        ("int32 a = 1;", "repeated int64 a = 1;", ["M.a", "M.a", ""]),
        ("int32 a = 1;", "", ["", "", "M.a"]),
        ("int32 a = 1;", "reserved 1;", ["", "", ""]),
        ("reserved 1 to 3;", "int32 b = 3;", ["M.b", "M.b", ""]),
        ("int32 a = 1; int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", ["M.o", "", ""]),
        ("map<string, int32> a = 1;", "map<string, bool> a = 1;", ["M.a", "M.a", ""]),
        ("message N { int32 a = 1; }", "message N { bool a = 1; }", ["N.a", "N.a", ""]),
        ("message N {}", "", ["M.N", "", ""]),
        (
            "E e = 1; enum E { A = 0; B = 1; }",
            "E e = 1; enum E { A = 0; C = 1; }",
            ["E.C", "E.C", ""],
        ),
        ("E e = 1; enum E { A = 0; }", "E e = 1; enum E { A = 0; C = 1; }", ["", "", ""]),
    ] {
        assert_eq!(changes(&message(old), &message(new)), expected, "{old} -> {new}");
    }
    let [none, required] = ["", "required int32 a = 1;"].map(|body| schema_in("proto2", body));
    assert_eq!(changes(&none, &required), ["M.a", "", ""]);
    assert_eq!(changes(&required, &none), ["", "M.a", "M.a"]);
}
