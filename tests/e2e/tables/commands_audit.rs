//! `audit`, `resend` and `trace` for a relay with tables.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::commands::support::{expire, json, json_with, json_without};
use crate::harness::*;

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, version int DEFAULT 0, note text);
                     INSERT INTO items SELECT generate_series(1, 300);";

/// Runs `sql` while the relay is stopped, and starts it again. The catalog is edited directly, so
/// the relay neither sees these changes nor notices a gap.
fn execute_unseen_by(relay: Relay, scenario: &Scenario, sql: &str) -> Relay {
    scenario.wait_until_caught_up();
    relay.stop();
    let list_in = |name: &str| {
        format!(
            "UPDATE pg_publication_rel SET prpubid = (SELECT oid FROM pg_publication WHERE pubname = '{name}')"
        )
    };
    let (away, back) = (list_in("unread"), list_in(&publication_of(scenario)));
    let hidden = format!("CREATE PUBLICATION unread; {away}; {sql}; {back}");
    // Each ALTER makes the server look up the table's publications again.
    let touch =
        "DO $$ DECLARE t regclass; BEGIN FOR t IN SELECT prrelid FROM pg_publication_rel LOOP
                 EXECUTE format('ALTER TABLE %s SET (fillfactor = 100)', t); END LOOP; END $$";
    scenario.db.execute(&format!("{touch}; {hidden}; {touch}"));
    scenario.start()
}

/// Returns each finding as "table state key", sorted.
fn findings(report: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for table in report["tables"].as_array().unwrap() {
        for finding in table["findings"].as_array().unwrap() {
            let parts = [&table["table"], &finding["state"], &finding["key"]];
            found.push(parts.map(|it| it.as_str().unwrap()).join(" ").replace("public.", ""));
        }
    }
    found.sort();
    found
}

fn assert_audit_repairs(settings: &[(&str, &str)]) {
    let sql = format!(
        "{ITEMS} ALTER TABLE items ADD amount numeric(9, 2) DEFAULT 1.5, ADD secret text, ALTER note SET STORAGE EXTERNAL;
         UPDATE items SET note = repeat('x', 5000) WHERE id IN (1, 2);
         CREATE TABLE odd (day date, at timestamp, zoned timestamptz, clock time, price numeric(9, 2), free numeric,
             raw bytea, yes bool, id uuid, name text, PRIMARY KEY (name, day, at, zoned, clock, price, free, raw, yes, id));
         INSERT INTO odd SELECT '1969-07-20', '2020-01-02 03:04:05.5', '2020-01-02 03:04:05+00', '12:30', -0.05, 1.25,
             '\\x00ff', true, '00000000-0000-0000-0000-000000000007', name FROM unnest(ARRAY['a''é', 'b']) name"
    );
    let scenario = capturing(Scenario::new(), &["items", "odd"], &sql);
    scenario.set("tables.exclude_columns", "items.secret");
    for (key, value) in settings {
        scenario.set(key, *value);
    }
    let relay = scenario.start();
    scenario.db.execute(
        "UPDATE items SET version = 1 WHERE id IN (1, 2); DELETE FROM items WHERE id IN (3, 4);
         ALTER TABLE items ADD later int; UPDATE items SET later = 1, id = 400 WHERE id = 5",
    );
    let _relay = execute_unseen_by(
        relay,
        &scenario,
        "INSERT INTO items VALUES (4), (301); UPDATE items SET version = 7 WHERE id IN (2, 6);
         UPDATE items SET secret = 'x' WHERE id = 7; DELETE FROM items WHERE id = 8; DELETE FROM odd WHERE name <> 'b'",
    );
    let report = json(&scenario, &["audit", "--repair", "--dry-run", "--max-keys", "100"], 1);
    let odd = r#"odd surplus ["a'é","1969-07-20","2020-01-02 03:04:05.5","2020-01-02 03:04:05+00","12:30:00","-0.05","1.25","\\x00ff","t","00000000-0000-0000-0000-000000000007"]"#;
    let expected = [
        "items missing 301",
        "items missing 4",
        "items stale 2",
        "items stale 6",
        "items surplus 8",
        odd,
    ];
    assert_eq!(findings(&report), expected, "{report:#}");
    let counts = json!({"published": 295, "missing": 2, "stale": 2, "surplus": 1});
    assert_eq!(
        [&report["tables"][0]["rows"], &report["tables"][0]["counts"]],
        [&json!(299), &counts]
    );

    let repair = json(&scenario, &["audit", "--repair"], 0)["table_repair"].take();
    assert_eq!(repair, json!({"rows": 300, "done": true, "dead_letters": 0}));
    let text = scenario.run(&["audit"]).success().stdout;
    assert!(
        text.contains("items has 299 rows: 299 published, 0 missing, 0 stale, 0 surplus"),
        "{text}"
    );
    let mut last = std::collections::BTreeMap::new();
    for record in scenario.kafka.read(&topic_of(&scenario, "odd")) {
        last.insert(record.key, record.value.is_some());
    }
    assert_eq!(
        last.into_values().filter(|has_row| *has_row).count(),
        1,
        "keys with a row, by their bytes"
    );
}

#[test]
fn audit_finds_and_repairs_missing_stale_and_surplus_rows_in_avro() {
    assert_audit_repairs(&[("tables.format", "avro"), ("delivery", "exactly-once")]);
}

#[test]
fn audit_finds_and_repairs_missing_stale_and_surplus_rows_in_json_with_schemas() {
    assert_audit_repairs(&[("tables.format", "json-with-schema")]);
}

#[test]
fn audit_finds_and_repairs_missing_stale_and_surplus_bare_rows_with_text_keys() {
    assert_audit_repairs(&[("tables.record", "row"), ("tables.key_format", "text")]);
}

#[test]
fn audit_finds_nothing_in_rows_that_change_meanwhile_or_that_kafka_need_not_have() {
    let sql =
        format!("{ITEMS} CREATE TABLE log (line text); ALTER TABLE log REPLICA IDENTITY FULL");
    let scenario = Scenario::new();
    scenario.db.execute(&sql);
    add_tables(&scenario, &["items", "log"]);
    let relay = scenario.set("tables.truncates", true).start();
    scenario.insert(order("beside-the-tables"));
    scenario.db.execute("TRUNCATE items; INSERT INTO items SELECT generate_series(1, 200)");
    let churn =
        "UPDATE items SET version = version + 1 WHERE id = (SELECT 1 + (random() * 40)::int);
                 DELETE FROM items WHERE id = (SELECT 50 + (random() * 40)::int);
                 INSERT INTO items VALUES (50 + random() * 40) ON CONFLICT DO NOTHING";
    let report = while_repeating(&scenario.db, churn, || json(&scenario, &["audit"], 0));
    let counts = &report["tables"][0]["counts"];
    assert!(
        counts["pending"].as_u64() > Some(0) && counts["published"].as_u64() > Some(100),
        "{report:#}"
    );
    assert_eq!(report["counts"]["published"], 1);
    assert!(report["tables"][1]["skipped"].as_str().unwrap().contains("has no key"));

    let topic = topic_of(&scenario, "items");
    let records = scenario.kafka.read(&topic);
    let truncate = records.iter().find(|it| it.key.is_none()).unwrap();
    let last = records.iter().rfind(|it| it.partition != truncate.partition).unwrap();
    expire(&scenario, &topic, last.partition, last.offset);
    let report = json(&scenario, &["audit", "--table", "items"], 0);
    assert!(report["tables"][0]["counts"]["expired"].as_u64() > Some(0), "{report:#}");
    assert_eq!(report["rows"], 0);

    relay.stop();
    scenario.db.execute("UPDATE items SET version = -1; DELETE FROM items WHERE id > 100");
    let report = json(&scenario, &["audit", "--table", "items", "--repair"], 0);
    assert!(
        report["tables"][0]["counts"]["pending"].as_u64() > Some(100)
            && report["table_repair"].is_null()
    );
    let refused = scenario.run(&["audit", "--table", "itmes"]);
    assert!(
        refused.status == 2 && refused.stderr.contains("did you mean public.items?"),
        "{refused:?}"
    );
}

#[test]
fn a_key_that_cannot_be_decoded_is_surplus_and_is_removed_by_its_bytes() {
    let scenario = capturing(Scenario::new(), &["items"], ITEMS);
    let _relay = scenario.start();
    let topic = topic_of(&scenario, "items");
    scenario.kafka.produce(&topic, Some(b"\xFF"), Some(b"stranger"));
    let report = json(&scenario, &["audit", "--repair"], 0);
    assert_eq!(findings(&report), ["items surplus \\xff"]);
    assert_eq!(report["tables"][0]["unreadable_keys"], 1);
    let mut records = scenario.kafka.read(&topic);
    records.retain(|it| it.key.as_deref() == Some(b"\xFF"));
    assert_eq!((records[1].partition, &records[1].value), (records[0].partition, &None));
}

#[test]
fn a_removal_leaves_a_row_that_row_security_hides() {
    let scenario = capturing(Scenario::new(), &["items"], ITEMS);
    let role = scenario.postgres.create_role(Login::Scram, "secret", "SUPERUSER REPLICATION");
    scenario.set("postgres.url", scenario.db.as_user(&role, "secret").url());
    let relay = scenario.set("tables.existing_rows", "skip").start();
    scenario.wait_until_caught_up();
    scenario.run(&["resend", "--table", "items"]).success();
    scenario.db.execute(&format!(
        "GRANT SELECT ON items TO {role}; ALTER TABLE items ENABLE ROW LEVEL SECURITY;
         ALTER ROLE {role} NOSUPERUSER"
    ));
    ask_for_removal(&scenario, &json!({"id": "7"}));
    relay.wait_for_log("row-level security");
    scenario.wait_until_caught_up();
    Fold::of(&scenario, "items").assert_equals(&scenario.db, "items");
}

#[test]
fn keys_are_looked_up_by_type_equality_and_removed_by_record_bytes() {
    let sql = "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext;
               CREATE TABLE people (name ext.citext PRIMARY KEY); INSERT INTO people VALUES ('Ann'), ('Bob');
               CREATE TABLE paths (path ext.ltree PRIMARY KEY); INSERT INTO paths VALUES ('a.b'), ('a.c')";
    let scenario = capturing(Scenario::new(), &["people", "paths"], sql);
    let relay = scenario.start();
    in_order(&scenario, "paths", 2);
    let _relay = execute_unseen_by(
        relay,
        &scenario,
        "UPDATE people SET name = 'ann' WHERE name::text = 'Ann'; DELETE FROM paths WHERE path::text = 'a.b'",
    );
    let found = findings(&json(&scenario, &["audit", "--repair"], 0));
    assert_eq!(found, ["paths surplus a.b", "people missing ann", "people surplus Ann"]);
    assert_eq!(findings(&json(&scenario, &["audit"], 0)), [""; 0]);
    for (table, given, stored) in [("people", "BOB", "Bob"), ("paths", "a.c", "a.c")] {
        let trace = json(&scenario, &["trace", "--table", table, "--key", given], 0);
        assert_eq!([&trace["state"], &trace["key"]], ["published", stored], "{trace:#}");
    }
}

#[test]
fn an_audit_that_a_truncate_cuts_short_fails() {
    let scenario = capturing(Scenario::new(), &["items"], ITEMS);
    let relay = scenario.start();
    in_order(&scenario, "items", 300);
    relay.stop();
    let mut client = scenario.db.connect();
    client.batch_execute("BEGIN; TRUNCATE items").unwrap();
    let truncating = std::thread::spawn(move || {
        let is_awaited = "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'items'::regclass AND NOT granted)";
        wait_until("the audit to wait", || client.query_one(is_awaited, &[]).unwrap().get(0));
        client.batch_execute("COMMIT").unwrap();
    });
    let audit = scenario.run(&["audit"]);
    truncating.join().unwrap();
    assert!(audit.status == 1 && audit.stderr.contains("items was not audited"), "{audit:?}");
}

#[test]
fn a_removal_skips_a_key_that_has_a_row_and_a_bad_one_blocks_nothing() {
    let scenario = capturing(Scenario::new(), &["items"], ITEMS);
    let relay = scenario.start();
    let counted = scenario.run(&["resend", "--table", "items", "--dry-run"]).success();
    assert_eq!(counted.stdout, "300 rows to resend.\n");
    assert_eq!(Fold::of(&scenario, "items").reads, 300);
    let sent = scenario.run(&["resend", "--table", "public.items"]).success();
    assert!(sent.stdout.ends_with("Resent 300 rows.\n"), "{sent:?}");
    assert_eq!(Fold::of(&scenario, "items").reads, 600);
    let refused = scenario.run(&["resend", "--key", "1"]);
    assert!(refused.status == 2 && refused.stderr.contains("--table"), "{refused:?}");

    for key in
        [json!({"id": "7"}), json!({"id": "seven"}), json!({"other": "7"}), json!({"id": "999"})]
    {
        ask_for_removal(&scenario, &key);
    }
    let events = change_events(&scenario, "items", 601);
    assert_eq!([&events[600][0], &events[600][1]], [&json!({"id": 999}), &json!("d")]);
    relay.wait_for_log("cannot remove a key");
    Fold::of(&scenario, "items").assert_equals(&scenario.db, "items");
}

#[test]
fn trace_finds_a_change_by_its_position_and_a_row_by_its_key() {
    let sql = "CREATE TABLE stock (shop text, item int, amount int, PRIMARY KEY (shop, item));
               INSERT INTO stock SELECT 'a', generate_series(1, 20), 0";
    let scenario = capturing(Scenario::new(), &["stock"], sql);
    let relay = scenario.set("tables.format", "avro").start();
    scenario
        .db
        .execute("UPDATE stock SET amount = 1 WHERE item = 1; DELETE FROM stock WHERE item = 2");
    let update = in_order(&scenario, "stock", 23).remove(20);
    let relay = execute_unseen_by(relay, &scenario, "UPDATE stock SET amount = 9 WHERE item = 3");
    let id = update.header("postrider.position").unwrap();
    let of_row = |key| ["trace", "--table", "stock", "--key", key];
    let expected = json!([
        "published",
        id,
        "public.stock",
        r#"["a","1"]"#,
        "update",
        update.partition,
        update.offset
    ]);
    for arguments in [&["trace", id][..], &of_row(r#"["a", "01"]"#)] {
        let trace = json(&scenario, arguments, 0);
        let facts =
            ["state", "id", "outbox", "key", "type", "partition", "offset"].map(|it| &trace[it]);
        assert_eq!(json!(facts), expected, "{trace:#}");
    }
    assert_eq!(json(&scenario, &of_row(r#"["a", 3]"#), 0)["state"], "stale");
    assert_eq!(json(&scenario, &["trace", "no-such-id"], 0)["state"], "unknown");

    relay.stop();
    scenario.db.execute("UPDATE stock SET amount = 2 WHERE item = 1");
    let state = |key| json(&scenario, &of_row(key), 0)["state"].take();
    assert_eq!(
        [r#"["a", 1]"#, r#"["a", 2]"#, r#"["b", 1]"#].map(state),
        ["pending", "published", "unknown"]
    );
    for key in ["a", r#"["a"]"#, r#"["a", "x"]"#] {
        let refused = scenario.run(&of_row(key));
        assert!(
            refused.status == 2 && refused.stderr.contains("does not fit (shop, item)"),
            "{refused:?}"
        );
    }
    assert_eq!(
        json_without("postgres", &scenario, &of_row("1"), 0)["unseen"][0]["part"],
        "postgres"
    );
    let closed = Port::reserve();
    let url = format!("http://{}", closed.address());
    let report = json_with(&scenario, &["audit"], &[("POSTRIDER_REGISTRY__URL", &url)], 1);
    assert_eq!([&report["unseen"][0]["part"], &report["tables"]], [&json!("registry"), &json!([])]);
}
