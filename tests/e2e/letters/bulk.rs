//! Many dead letters at once: their summary, and their repair from a file or from the outbox.

use serde_json::{Value, json};

use super::letter_fixtures::*;
use crate::harness::*;
use crate::relaying::assert_has;
use crate::tables::fixtures::{capturing, change_events};

fn export(scenario: &Scenario, more: &[&str]) -> Vec<Value> {
    let text = dlq(scenario, &[&["export"], more].concat()).success().stdout;
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn import(scenario: &Scenario, lines: &[String], more: &[&str]) -> Output {
    Relay::run(scenario.command(&["dlq", "import", "-"]).args(more), &lines.join("\n"))
}

fn fixed(mut line: Value) -> Value {
    line["payload"]["amount_cents"] = 7.into();
    line
}

#[test]
fn the_summary_counts_the_faults_of_held_letters_too() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    assert_eq!(dlq(&scenario, &["summary"]).success().stdout, "No dead letters.\n");
    let mut events =
        Vec::from_iter((0..40).map(|number| order(&format!("k{}", number % 10)).invalid()));
    events.extend([order("k0"), order("k0"), order("k1").with_type("Unheard")]);
    let ids = scenario.insert_all(&events);
    wait_for_letters(&scenario, 43);

    let summary = dlq(&scenario, &["summary", "--json"]).success().json();
    assert_eq!([&summary["open"], &summary["held"], &summary["held_keys"]], [43, 33, 10]);
    let causes = summary["causes"].as_array().unwrap();
    let counts =
        Vec::from_iter(causes.iter().map(|it| json!([it["kind"], it["letters"], it["held"]])));
    assert_eq!(json!(counts), json!([["misfit", 40, 30], ["held", 2, 2], ["unknown-type", 1, 1]]));
    let worst = &summary["keys"][0];
    assert_eq!(json!([worst["key"], worst["held"], worst["held_by"]]), json!(["k0", 5, ids[0]]));
    let text = dlq(&scenario, &["summary"]).success().stdout;
    assert_has(
        &text,
        &["40  misfit: $.amount_cents", "30 of them also held", &format!("wait behind {}", ids[0])],
    );
    assert_has(&dlq(&scenario, &["list"]).stdout, &[&format!("it waits behind {}", ids[0])]);
}

#[test]
fn a_bad_line_names_itself_and_changes_nothing() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    scenario.insert_all(&Vec::from_iter((0..12).map(|key| order(&key.to_string()).invalid())));
    wait_for_letters(&scenario, 12);
    let good = Vec::from_iter(export(&scenario, &[]).into_iter().map(fixed));
    let with = |at: usize, pointer: &str, value: Value| {
        let (mut line, (parent, member)) = (good[at].clone(), pointer.rsplit_once('/').unwrap());
        line.pointer_mut(parent).unwrap()[member] = value;
        line.to_string()
    };
    let cases = [
        (
            with(1, "/payload/amount_cents", "private".into()),
            "it would fail again (misfit): $.amount_cents",
        ),
        (with(2, "/id", "another".into()), "letter number 3 has another id"),
        (with(3, "/number", 999.into()), "this relay has no letter number 999"),
        (with(4, "/topic", "elsewhere".into()), "`topic` is only shown"),
        (with(5, "/paylod", json!({})), "unknown field `paylod`"),
        (with(6, "/payload", Value::Null), "`payload` is no object"),
        (with(7, "/columns/typ", "A".into()), "the letter's row has no column typ"),
        (with(8, "/columns/id", "x".into()), "a correction cannot change id"),
        (with(9, "/number", "private".into()), "the member that ends at"),
        (with(10, "/version", 2.into()), "a later release"),
        (good[0].to_string(), "an earlier line has letter number 1 too"),
        ("[]".into(), "it is no JSON object"),
        ("{\"private\" 1}".into(), "it is no JSON"),
    ];
    let lines = Vec::from_iter(
        [good[0].to_string()].into_iter().chain(cases.iter().map(|it| it.0.clone())),
    );
    let refused = import(&scenario, &lines, &[]);
    assert_eq!(refused.status, 2, "{refused:#?}");
    for (line, (_, problem)) in (2..).zip(cases) {
        assert_has(&refused.stderr, &[&format!("line {line}: {problem}")]);
    }
    assert!(!refused.stderr.contains("private"), "{}", refused.stderr);
    assert_has(
        &import(&scenario, &lines[..1], &["--dry-run"]).success().stderr,
        &["1 would be corrected"],
    );
    assert_eq!(import(&scenario, &[], &[]).status, 2);
    assert_eq!(count(&scenario, "corrected_payload IS NOT NULL OR revision > 0"), 0);
    assert_eq!(import(&scenario, &lines[1..2], &["--no-check"]).status, 1);
    assert_eq!(count(&scenario, "corrected_payload IS NOT NULL"), 1);
}

#[test]
fn an_edited_export_repairs_thousands_of_letters_in_order() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE text");
    let _relay = scenario.start();
    let mut events =
        Vec::from_iter((0..2100).map(|number| order(&format!("k{}", number % 7)).invalid()));
    events.push(order("k0").with_field("amount_cents", 9_007_199_254_740_993u64));
    events.push(order("k0").with_payload("{\"order_id\":\n"));
    events.push(order("k0").with_type("OrderCraeted"));
    let ids = scenario.insert_all(&events);
    wait_for_count(&scenario, "true", ids.len());

    let edit = |mut line: Value| {
        match line["fault"].as_str() {
            Some(fault) if fault.contains("amount_cents") => line = fixed(line),
            Some(fault) if fault.contains("OrderCraeted") => {
                line["columns"]["type"] = "OrderCreated".into()
            }
            Some(_) => line["payload_text"] = order("k0").payload.into(),
            None => {}
        }
        // As Windows tools and jq save it.
        format!("{line:#}\n").replace('\n', "\r\n")
    };
    let text =
        format!("\u{FEFF}{}", String::from_iter(export(&scenario, &[]).into_iter().map(edit)));
    scenario
        .folder
        .write("fixed.jsonl", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    let imported = dlq(&scenario, &["import", "fixed.jsonl"]).success();
    assert_eq!(imported.stdout, "2103 replayed\n");
    assert_has(&imported.stderr, &["2102 are corrected, 1 unchanged"]);
    assert_has(
        &dlq(&scenario, &["import", "fixed.jsonl"]).success().stderr,
        &["2103 already closed"],
    );

    let records = scenario.wait_for_records(ids.len());
    let of_k0 = events.iter().filter(|it| it.key.as_deref() == Some("k0")).map(|it| it.id.clone());
    assert_eq!((records.len(), ids_of(&scenario, "k0")), (ids.len(), of_k0.collect()));
    let amount = |id: &str| {
        scenario.decode(records.iter().find(|it| it.id() == id).unwrap())["amount_cents"].take()
    };
    assert_eq!([amount(&ids[0]), amount(&ids[2100])], [7, 9_007_199_254_740_993u64]);
}

#[test]
fn a_tables_change_is_corrected_through_its_columns() {
    let table = "CREATE TABLE prices (id int PRIMARY KEY, amount numeric(5, 2))";
    let scenario = capturing(Scenario::new(), &["prices"], table);
    let _relay = scenario.start();
    scenario.db.execute("INSERT INTO prices VALUES (1, 'NaN'); UPDATE prices SET amount = 'NaN'");
    wait_for_letters(&scenario, 2);
    let lines = export(&scenario, &[]);
    assert!(lines.iter().all(|line| line["fault"].to_string().contains("amount")), "{lines:#?}");
    let with = |column: &str| {
        let edit = |mut line: Value| {
            line["columns"][column] = 2.into();
            line.to_string()
        };
        import(&scenario, &Vec::from_iter(lines.iter().cloned().map(edit)), &[])
    };
    assert_has(&with("id").stderr, &["line 1: a correction cannot change id"]);
    assert_has(
        &dlq(&scenario, &["replay", "--all", "--from-outbox"]).stderr,
        &["is no outbox table"],
    );
    with("amount").success();
    assert_eq!(change_events(&scenario, "prices", 2)[1][3]["amount"], "AMg=");
}

#[test]
fn letters_are_read_again_from_their_corrected_rows() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let ids = scenario.insert_all(&[
        order("a").invalid(),
        order("a").with_type("Old"),
        order("a"),
        order("b").invalid(),
    ]);
    wait_for_letters(&scenario, 4);
    scenario.db.execute(&format!(
        "UPDATE outbox SET type = 'OrderCreated', payload = payload || '{{\"amount_cents\": 5}}' WHERE id <> '{}';
         DELETE FROM outbox WHERE id = '{}'",
        ids[2], ids[3]
    ));
    let refused = dlq(&scenario, &["replay", "--all", "--from-outbox"]);
    assert_has(
        &refused.stderr,
        &[&format!("{}: no row has its id", ids[3]), "nothing was changed"],
    );
    assert_eq!(count(&scenario, "revision > 0"), 0);

    dlq(&scenario, &["replay", "--key", "a", "--from-outbox"]).success();
    let amounts = Vec::from_iter(
        scenario.wait_for_records(3).iter().map(|it| scenario.decode(it)["amount_cents"].take()),
    );
    assert_eq!((ids_of(&scenario, "a"), json!(amounts)), (ids[..3].to_vec(), json!([5, 5, 1990])));
    assert_eq!(count(&scenario, "corrected_payload IS NOT NULL"), 2);
}
