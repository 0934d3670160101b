use super::*;

fn order() -> Fixture {
    let item = record("Item", &[("price", &decimal(10, 2))]);
    let currency = r#""string","default":"BRL""#;
    let tags = format!(r#"{},"default":{{}}"#, map("int"));
    let fields =
        [("id", "long"), ("currency", currency), ("items", &array(&item)), ("tags", &tags)];
    Fixture::new(&record("shop.Order", &fields))
}

fn empty_order(currency: &str) -> Value {
    fields([
        ("id", Value::Long(7)),
        ("currency", currency.into()),
        ("items", Value::Array(vec![])),
        ("tags", Value::Map([].into())),
    ])
}

#[test]
fn members_come_in_any_order() {
    order()
        .accepts(r#"{"id":7,"currency":"EUR","items":[],"tags":{}}"#, empty_order("EUR"))
        .accepts(r#"{"id":7,"tags":{},"items":[],"currency":"EUR"}"#, empty_order("EUR"))
        .accepts(r#"{"items":[],"currency":"EUR","\u0069d":7}"#, empty_order("EUR"));
}

#[test]
fn only_an_absent_field_takes_its_default() {
    order()
        .accepts(r#"{"id":7,"items":[]}"#, empty_order("BRL"))
        .refuses(
            &[r#"{"id":7,"items":[],"currency":null}"#],
            "$.currency: expected string, found null",
        )
        .refuses(&[r#"{"items":[]}"#], "$.id: expected long, found no such member");
}

#[test]
fn nullable_field_without_a_default_must_be_present() {
    Fixture::new(&record("R", &[("n", r#"["null","int"]"#)]))
        .accepts(r#"{"n":null}"#, fields([("n", branch(0, Value::Null))]))
        .accepts(r#"{"n":1}"#, fields([("n", branch(1, Value::Int(1)))]))
        .refuses(&["{}"], "$.n: expected null or int, found no such member");
}

#[test]
fn misspelt_member_is_refused_unless_unknown_ones_are_ignored() {
    let json = r#"{"id":7,"curency":{"a":["\n",1e999]},"items":[]}"#;
    order().refuses(&[json], "$.curency: expected record shop.Order, found an unknown field");
    order().ignoring_unknown_fields().accepts(json, empty_order("BRL"));
}

#[test]
fn field_aliases_are_for_readers_only() {
    Fixture::new(&record("R", &[("new", r#""int","aliases":["old"]"#)]))
        .refuses(&[r#"{"old":1}"#], "$.old");
}

#[test]
fn repeated_members_and_keys_are_refused() {
    order()
        .refuses(&[r#"{"id":7,"items":[],"\u0069d":7}"#], "$.id: expected long, found a repeated")
        .refuses(
            &[r#"{"tags":{"a":1,"bb":2,"\u0061":1}}"#],
            "$.tags: expected map, found an object with",
        );
    let nested = Fixture::new(&map(&map("int")));
    assert!(nested.encode(r#"{"a":{"a":1},"b":{"a":1}}"#).is_ok());
}

#[test]
fn long_arrays_and_maps_carry_their_count() {
    for count in [1, 63, 64, 8191, 8192] {
        let numbers: Vec<_> = (0..count).collect();
        let items = numbers.iter().map(|&it| Value::Int(it)).collect();
        Fixture::new(&array("int")).accepts(&format!("{numbers:?}"), Value::Array(items));
        let entries: std::collections::HashMap<_, _> =
            (0..count).map(|it| (it.to_string(), it)).collect();
        Fixture::new(&map("int")).accepts(&format!("{entries:?}"), entries.into());
    }
}

#[test]
fn refusal_names_the_path_and_the_type() {
    assert_eq!(
        order().refusal(r#"{"items":[{"price":1},{"price":2},{"price":3.141}]}"#),
        "$.items[2].price: expected decimal(10,2), found a number with too many fraction digits"
    );
}

#[test]
fn refusal_shows_no_value_and_no_map_key() {
    assert_eq!(
        order().refusal(r#"{"tags":{"ann@example.com":"secret"}}"#),
        "$.tags.*: expected int, found a string"
    );
    let either = Fixture::new(&union(&[&record("R", &[("a", "string")]), &map("int")]));
    assert!(either.refusal(r#"{"a":"x","ann@example.com":1}"#).starts_with("$.*: "));
}

#[test]
fn member_names_in_a_path_are_cut_and_escaped() {
    let refusal = order().refusal(r#"{"a\u001b[2J\n\"\u202e":1}"#);
    assert!(refusal.starts_with(r#"$["a\u{1b}[2J\n\"\u{202e}"]: "#), "{refusal}");
    let refusal = order().refusal(&format!(r#"{{"{}":1}}"#, "é".repeat(5000)));
    assert!(refusal.starts_with(&format!(r#"$["{}..."]: "#, "é".repeat(64))), "{refusal}");
}

#[test]
fn recursive_types_encode() {
    let list = record("List", &[("next", r#"["null","List"],"default":null"#)]);
    let end = fields([("next", branch(0, Value::Null))]);
    Fixture::new(&list).accepts(r#"{"next":{}}"#, fields([("next", branch(1, end))]));
}

#[test]
fn shared_types_resolve_in_any_order_and_keep_their_logical_type() {
    let texts = [
        record("a.Root", &[("left", "Left"), ("right", "b.Right")]),
        record("a.Left", &[("money", "b.Money")]),
        record("b.Right", &[("money", "Money")]),
        fixed("b.Money", 2, r#","logicalType":"decimal","precision":4,"scale":2"#),
    ];
    let mut named = Schema::parse_list(&texts).unwrap();
    let root = named[0].clone();
    named.extend(named.clone());
    for _ in 0..named.len() {
        named.rotate_left(1);
        let plan = Plan::compile(&root, &named).unwrap();
        let (json, mut out) = (br#"{"right":{"money":0.02},"left":{"money":2.56}}"#, Vec::new());
        plan.encode(json, &Options::default(), &mut Scratch::default(), &mut out).unwrap();
        assert_eq!(out, [1, 0, 0, 2]);
    }
    let error = Plan::compile(&root, &[]).unwrap_err().to_string();
    assert!(error.starts_with("type a.Left is used but not defined"), "{error}");
}

#[test]
fn defaults_cannot_blow_a_small_payload_up_without_bound() {
    let padding = format!(r#""string","default":"{}""#, "x".repeat(100_000));
    let fixture = Fixture::new(&array(&record("R", &[("padding", &padding)])));
    fixture.refuses(&[&format!("[{}{{}}]", "{},".repeat(1000))], "at most 16 MiB");
}

#[test]
fn plans_can_be_shared_between_threads() {
    let fixture = order();
    let json = r#"{"id":7,"items":[]}"#;
    let datum = std::thread::scope(|scope| scope.spawn(|| fixture.encode(json)).join().unwrap());
    assert_eq!(fixture.read(&datum.unwrap()), empty_order("BRL"));
}
