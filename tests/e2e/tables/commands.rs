//! `status`, `doctor`, `setup`, `teardown` and `dlq` for a relay with tables.

use serde_json::json;

use super::fixtures::*;
use crate::commands::support::{Diagnosis, json, unreachable};
use crate::harness::*;
use crate::letters::letter_fixtures::{dlq, wait_for_letters};

fn has_publication(scenario: &Scenario) -> bool {
    let name = publication_of(scenario);
    scenario
        .db
        .is_true(&format!("SELECT count(*) = 1 FROM pg_publication WHERE pubname = '{name}'"))
}

#[test]
fn status_the_page_and_the_metrics_show_how_far_each_snapshot_has_got() {
    let sql = r#"CREATE TABLE items (id int PRIMARY KEY, note text); CREATE TABLE "o""dd" (id int PRIMARY KEY);
        INSERT INTO items SELECT n, CASE n WHEN 70 THEN repeat('x', 1100000) END FROM generate_series(1, 200) n;
        INSERT INTO "o""dd" VALUES (1); ANALYZE items"#;
    let scenario = capturing(Scenario::new(), &["items", r#""o""dd""#], sql);
    let relay = scenario.set("bad_events.policy", "stop").spawn();
    relay.wait_for_state("blocked");
    let expected = json!([
        {"table": "public.items", "rows": 69, "estimated_rows": 200},
        {"table": "public.o\"dd", "rows": 0, "estimated_rows": null},
    ]);
    wait_until("the progress", || json(&scenario, &["status"], 0)["snapshots"] == expected);
    let text = scenario.run(&["status"]).success().stdout;
    assert!(text.contains("public.items: 69 of about 200 rows"), "{text}");
    let page: serde_json::Value = relay.get("/page/overview").unwrap().text().parse().unwrap();
    let mut on_page = expected.clone();
    // A blocked relay's snapshot has no rate.
    on_page.as_array_mut().unwrap().iter_mut().for_each(|it| it["rate"] = json!(null));
    assert_eq!(page["snapshots"], on_page);
    let metrics = [
        "postrider_snapshots_pending",
        r#"postrider_snapshot_rows{table="public.items"}"#,
        r#"postrider_snapshot_estimated_rows{table="public.items"}"#,
        r#"postrider_snapshot_rows{table="public.o\"dd"}"#,
    ];
    assert_eq!(metrics.map(|name| relay.metric(name)), [2.0, 69.0, 200.0, 0.0].map(Some));

    relay.kill();
    scenario.db.execute("UPDATE items SET note = ''");
    let relay = scenario.start();
    assert_eq!(metrics.map(|name| relay.metric(name)), [Some(0.0), None, None, None]);
    while_repeating(&scenario.db, "UPDATE items SET note = 'new' WHERE id = 1", || {
        wait_until("rates that count the table", || {
            let status = json(&scenario, &["status"], 0);
            let is_moving = |rate: &str| status["rates"][rate].as_f64() > Some(0.0);
            status["snapshots"] == json!([]) && is_moving("rows_in") && is_moving("records_out")
        });
    });
}

#[test]
fn doctor_names_what_the_relay_refuses_and_what_would_surprise_consumers() {
    let sql = "CREATE TABLE plain (id int PRIMARY KEY); CREATE TABLE log (line text);
        CREATE TABLE coded (id int PRIMARY KEY, code text NOT NULL UNIQUE);
        ALTER TABLE coded REPLICA IDENTITY USING INDEX coded_code_key;
        CREATE TABLE late (id int PRIMARY KEY DEFERRABLE); ALTER TABLE late REPLICA IDENTITY FULL";
    let scenario = capturing(Scenario::new(), &["plain", "log", "coded", "late"], sql);
    scenario.set("tables.format", "avro");
    let fix =
        Diagnosis::of(&scenario).finds("error", "tables", "log has no replica identity").to_owned();
    assert!(fix.contains("REPLICA IDENTITY FULL"), "{fix}");

    scenario.db.execute("ALTER TABLE log REPLICA IDENTITY FULL");
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.has_no_error().passes(&["tables", "publication", "topics", "schemas"]);
    for surprise in ["log has no key", "keyed by (code)", "late is deferrable"] {
        diagnosis.finds("warning", "table-keys", surprise);
    }
    assert!(!diagnosis.0["findings"].to_string().contains("public.plain"));
    assert!(!has_publication(&scenario));
    assert!(
        !scenario
            .registry
            .subjects()
            .iter()
            .any(|it| it.starts_with(&format!("{}.", scenario.name)))
    );

    scenario.start().stop();
    let (log, plain) = (topic_of(&scenario, "log"), topic_of(&scenario, "plain"));
    scenario.kafka.create_topic_with(&log, 1, &[("cleanup.policy", "compact")]);
    scenario.registry.register(&format!("{plain}-key"), r#""string""#);
    scenario.registry.set_compatibility(&format!("{plain}-key"), "BACKWARD");
    scenario.db.execute(&format!("DROP PUBLICATION {}", publication_of(&scenario)));
    let diagnosis = Diagnosis::of(scenario.set("kafka.topics.create", false));
    diagnosis.finds("error", "topics", &format!("{log} is compacted"));
    diagnosis.finds("error", "topics", &format!("{plain} does not exist"));
    diagnosis.finds("error", "schemas", &format!("subject {plain}-key"));
    scenario.db.execute(diagnosis.finds("error", "publication", "does not exist"));
    Diagnosis::of(&scenario).passes(&["publication"]);
}

#[test]
fn what_setup_prints_lets_a_role_without_rights_relay_and_teardown_removes_it() {
    let sql = "CREATE SCHEMA shop; CREATE TABLE shop.items (id int PRIMARY KEY); INSERT INTO shop.items VALUES (1)";
    let scenario = capturing(Scenario::new(), &[r"/shop\..*/"], sql);
    let role = scenario.postgres.create_role(Login::Scram, "secret", "");
    scenario.set("postgres.url", scenario.db.as_user(&role, "secret").url());
    Diagnosis::of(&scenario).finds("error", "tables", "may not read column id");
    let script = scenario.run(&["setup", "--print"]).success().stdout;
    let topic = format!("{}.shop.items", scenario.name);
    assert!(script.contains(&format!("--create --topic {topic} ")), "{script}");
    assert!(
        script.contains(&format!("--topic '{}.' --resource-pattern-type prefixed", scenario.name))
    );
    scenario.db.execute(script.split("-- The slot sends").next().unwrap());
    let relay = scenario.start();
    scenario.kafka.wait_for_records(&topic, 1);
    Diagnosis::of(&scenario).has_no_error();
    relay.stop();

    scenario.set("postgres.url", scenario.db.url());
    let shown = scenario.run(&["teardown", "--dry-run"]).success().stdout;
    assert!(shown.contains(&format!("would remove publication {}", publication_of(&scenario))));
    scenario.set("tables.publication", publication_of(&scenario));
    let shown = scenario.run(&["teardown", "--yes"]).success().stdout;
    assert!(shown.contains("keeping publication") && has_publication(&scenario), "{shown}");
    scenario.unset("tables.publication").run(&["teardown", "--yes"]).success();
    assert!(!has_publication(&scenario));

    scenario.kafka.delete_topic(&topic);
    let made = scenario.run(&["setup"]).success().stdout;
    assert!(
        made.contains(&format!("created topic {topic}")) && has_publication(&scenario),
        "{made}"
    );
}

#[test]
fn what_setup_prints_offline_never_publishes_a_table_without_a_replica_identity() {
    let sql = r#"CREATE TABLE "a$guard$" (id int PRIMARY KEY); CREATE TABLE log (at int PRIMARY KEY) PARTITION BY LIST (at);
                 CREATE TABLE log_1 PARTITION OF log DEFAULT; ALTER TABLE log_1 REPLICA IDENTITY NOTHING"#;
    let scenario = capturing(Scenario::new(), &["a$guard$", "log", "/more.*/"], sql);
    let closed = Port::reserve();
    let mut command = scenario.command(&["setup", "--print"]);
    let script = Relay::run(command.envs([unreachable("postgres", &scenario, &closed)]), "")
        .success()
        .stdout;
    assert!(
        script.contains(r#"GRANT SELECT ON "public"."log""#)
            && script.contains("which tables a pattern")
    );
    let creation = script.split("-- For the role").next().unwrap();
    let refusal = scenario.db.try_rows(creation).unwrap_err();
    assert!(format!("{refusal:?}").contains("log_1 has no replica identity"), "{refusal:?}");
    scenario.db.execute("ALTER TABLE log_1 REPLICA IDENTITY FULL");
    scenario.db.execute(creation);
    Diagnosis::of(&scenario).has_no_error().passes(&["publication"]);
    assert!(has_publication(&scenario));
}

#[test]
fn a_changes_letter_shows_its_row_and_takes_no_correction_of_its_key() {
    let sql = "CREATE TABLE notes (id int PRIMARY KEY, note text); ALTER TABLE notes REPLICA IDENTITY FULL;
               INSERT INTO notes VALUES (1, 'first'), (2, 'other')";
    let scenario = capturing(Scenario::new(), &["notes"], sql);
    scenario.kafka.create_topic_with(
        &topic_of(&scenario, "notes"),
        1,
        &[("max.message.bytes", "4000")],
    );
    let _relay = scenario.start();
    scenario.db.execute("UPDATE notes SET note = repeat('x', 5000) WHERE id = 1");
    let id = wait_for_letters(&scenario, 1)[0]["id"].as_str().unwrap().to_owned();
    let letter = json(&scenario, &["dlq", "show", &id], 0);
    assert_eq!(letter["columns"], json!({"id": "1", "note": "x".repeat(5000)}));
    assert_eq!(letter["before"], json!({"id": "1", "note": "first"}));
    assert_eq!(letter["key_columns"], json!(["id"]));
    assert!(!dlq(&scenario, &["show", &id]).success().stdout.contains("postrider.change"));
    assert!(dlq(&scenario, &["list"]).success().stdout.contains("  1    update  open"));
    for (arguments, reason) in [
        (&["show", &id, "--payload"][..], "has no payload"),
        (&["replay", &id, "--payload", "-"], "has no payload"),
        (&["replay", &id, "--set", "id=2"], "another row's record"),
        (&["replay", "--all", "--set", "postrider.change={}"], "relay's own record"),
    ] {
        let refused = dlq(&scenario, arguments);
        assert!(refused.status == 2 && refused.stderr.contains(reason), "{refused:#?}");
    }

    let of_row = ["trace", "--table", "notes", "--key", "1"];
    for arguments in [&["trace", &id][..], &of_row] {
        let trace = json(&scenario, arguments, 0);
        assert_eq!(
            [&trace["state"], &trace["dead_letter"]["id"]],
            [&json!("dead-letter"), &json!(id)]
        );
    }
    let counts = || json(&scenario, &["audit"], 0)["tables"][0]["counts"].take();
    assert_eq!(counts()["dead-letter"], 1);
    dlq(&scenario, &["discard", &id]).success();
    assert_eq!(counts()["discarded"], 1);
}
