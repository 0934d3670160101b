//! Without `debezium_quirks`, a value arrives intact or becomes a dead letter that names the
//! setting to change.

use serde_json::{Value, json};

use super::*;
use crate::tables::fixtures::UNAVAILABLE;

const UNAVAILABLE_IN_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

fn bare_json() -> [(&'static str, Value); 2] {
    [("format", json!("json")), ("record", json!("row"))]
}

fn rows(scenario: &Scenario, table: &str) -> Vec<Value> {
    let row = |record: &Record| record.value.is_some().then(|| record.value_json());
    records(scenario, table)
        .iter()
        .map(|record| row(record).unwrap_or(json!("tombstone")))
        .collect()
}

#[test]
fn values_that_debezium_loses_arrive_whole() {
    let scenario = scenario_with_tables(
        "CREATE TYPE mood AS ENUM ('sad');
         CREATE TYPE pair AS (a int, b text);
         CREATE TYPE public.date AS (a int);
         CREATE DOMAIN scores AS int[];
         CREATE TABLE odd (id int PRIMARY KEY, given int DEFAULT 7, grid int[][], bits varbit,
             hundreds numeric, clock timetz, length interval, label name, composite pair,
             namesake public.date, composites pair[], nested scores[], boxes box[], vector int2vector,
             feelings mood[], cash money[], flags bit(3)[], time6 time)",
        &bare_json(),
    );
    // Only PostgreSQL 15 and later have negative scales.
    let has_negative_scales =
        scenario.db.try_rows("ALTER TABLE odd ALTER hundreds TYPE numeric(3, -2)").is_ok();
    let _relay = scenario.set("tables.times", "iso").set("tables.decimals", "string").start();
    scenario.db.execute(
        r#"INSERT INTO odd VALUES (1, NULL, '{{1,2},{3,4}}', '0010', 12345, '23:00-05:00:30',
            '1.000001 sec', 'n', (1, 'x y'), ROW(2), ARRAY[(1, 'x y')::pair], '{"{1,2}"}',
            '{(1,1),(0,0);(2,2),(1,1)}', '1 2', '{sad,NULL}', '{-1234.5}', '{101}', '24:00');
           DELETE FROM odd"#,
    );
    let expected = json!({
        "id": 1, "given": null, "grid": "{{1,2},{3,4}}", "bits": "0010",
        "hundreds": if has_negative_scales { "12300" } else { "12345" }, "clock": "04:00:30Z",
        "length": 1_000_001, "label": "n", "composite": "(1,\"x y\")", "namesake": "(2)",
        "composites": ["(1,\"x y\")"], "nested": ["{1,2}"], "boxes": ["(1,1),(0,0)", "(2,2),(1,1)"],
        "vector": "1 2", "feelings": ["sad", null], "cash": ["-1234.50"], "flags": ["BQ=="],
        "time6": "24:00:00Z",
    });
    assert_eq!(rows(&scenario, "odd"), [expected, json!("tombstone")]);
}

#[test]
fn unrepresentable_value_is_a_dead_letter_until_its_setting_is_changed() {
    let table = "CREATE TABLE odd (id int PRIMARY KEY, price numeric(6, 2), list int[],
        far timestamp, length interval)";
    let scenario = scenario_with_tables(table, &bare_json());
    let relay = scenario.start();
    let cases = [
        ("price", "NaN", "decimals", "string", json!("NAN")),
        ("list", "{{7301},{2}}", "arrays", "text", json!("{{7301},{2}}")),
        ("list", "[0:0]={7301}", "arrays", "text", json!("[0:0]={7301}")),
        ("far", "294276-12-31 00:00", "times", "iso", json!("+294276-12-31T00:00:00Z")),
        ("length", "730100 years", "intervals", "string", json!("P730100Y0M0DT0H0M0S")),
    ];
    for (id, (column, value, ..)) in cases.iter().enumerate() {
        scenario.db.execute(&format!("INSERT INTO odd (id, {column}) VALUES ({id}, '{value}')"));
    }
    for (letter, (column, _, key, mode, _)) in letters(&scenario, cases.len()).iter().zip(&cases) {
        assert!(letter.starts_with(&format!("column \"{column}\" holds")), "{letter}");
        assert!(letter.contains(&format!("tables.{key} = \"{mode}\"")), "{letter}");
        assert!(!letter.contains("7301") && !letter.contains("294276"), "{letter}");
        scenario.set(&format!("tables.{key}"), *mode);
    }

    relay.stop();
    let _relay = scenario.start();
    scenario.run(&["dlq", "replay", "--all"]);
    let published = scenario.kafka.wait_for_records(&topic_of(&scenario, "odd"), cases.len());
    for row in published.iter().map(Record::value_json) {
        let (column, .., expected) = &cases[row["id"].as_u64().unwrap() as usize];
        assert_eq!(&row[column], expected);
    }
}

#[test]
fn unchanged_toast_value_is_a_placeholder_in_every_type() {
    let columns = [
        (
            "numeric",
            "repeat('7', 6000)::numeric",
            json!({"scale": 0, "value": UNAVAILABLE_IN_BASE64}),
        ),
        ("varbit", "repeat('1', 30000)::varbit", json!(UNAVAILABLE)),
        ("bytea", "repeat('x', 3000)::bytea", json!(UNAVAILABLE)),
        ("numeric(4, 2)[]", "array_fill(1.0, '{900}')", json!([UNAVAILABLE_IN_BASE64])),
        ("timestamptz[]", "array_fill(now(), '{900}')", json!([UNAVAILABLE])),
        ("int2[]", "array_fill(1, '{1900}')", json!(UNAVAILABLE.as_bytes())),
        ("float8[]", "array_fill(1, '{900}')", UNAVAILABLE.bytes().map(f64::from).collect()),
        (
            "bool[]",
            "array_fill(true, '{3000}')",
            UNAVAILABLE.bytes().map(|it| it % 2 == 1).collect(),
        ),
    ];
    let scenario =
        scenario_with_tables("CREATE TABLE wide (id int PRIMARY KEY, version int)", &bare_json());
    scenario.db.execute("INSERT INTO wide VALUES (1, 1)");
    for (index, (kind, value, _)) in columns.iter().enumerate() {
        scenario.db.execute(&format!(
            "ALTER TABLE wide ADD c{index} {kind}, ALTER c{index} SET STORAGE EXTERNAL;
             UPDATE wide SET c{index} = {value}"
        ));
    }
    let _relay =
        scenario.set("tables.binary", "base64").set("tables.existing_rows", "skip").start();
    scenario.db.execute("UPDATE wide SET version = 2");
    let row = rows(&scenario, "wide").remove(0);
    for (index, (kind, _, expected)) in columns.iter().enumerate() {
        assert_eq!(&row[format!("c{index}")], expected, "{kind}");
    }
}

#[test]
fn old_rows_are_encoded_after_their_labels_types_columns_and_tables_have_changed() {
    let scenario = scenario_with_tables(
        "CREATE TYPE mood AS ENUM ('sad');
         CREATE DOMAIN count AS int;
         CREATE TABLE old (id int PRIMARY KEY, feeling mood, count count NOT NULL DEFAULT 1,
             changed int NOT NULL DEFAULT 2, filled int);
         CREATE TABLE gone (id int PRIMARY KEY, price numeric(4, 2) NOT NULL)",
        &[("record", json!("row"))],
    );
    scenario.start().stop();
    scenario.db.execute("INSERT INTO old VALUES (1, 'sad'); INSERT INTO gone VALUES (1, 1.5)");
    scenario.db.execute(
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
         DROP DOMAIN count CASCADE;
         ALTER TABLE old ALTER changed DROP DEFAULT, ALTER changed TYPE date USING '2020-01-01',
             ALTER filled TYPE int USING 0, ALTER filled SET NOT NULL;
         DROP TABLE gone",
    );
    let _relay = scenario.start();
    assert_eq!(
        scenario.decode(&records(&scenario, "old")[0]),
        json!({"id": 1, "feeling": "sad", "count": 1, "changed": 2, "filled": null})
    );
    assert_eq!(
        scenario.decode(&records(&scenario, "gone")[0]),
        json!({"id": 1, "price": [0, 150]})
    );
}
