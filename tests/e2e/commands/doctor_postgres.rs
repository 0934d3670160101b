//! `doctor`'s checks of PostgreSQL. Each test causes a problem, checks that `doctor` finds it, and
//! runs the fix if that is SQL.

use super::support::{Diagnosis, json_without, texts};
use crate::harness::{Kafka, Login, Postgres, Scenario, Version, order, wait_for, wait_until};

#[test]
fn doctor_finds_each_flaw_of_the_table_and_its_publication_and_changes_nothing() {
    let scenario = Scenario::new();
    let db = &scenario.db;
    Diagnosis::of(&scenario).has_no_error().passes(&[
        "privileges",
        "replication-login",
        "column-types",
        "schemas",
    ]);
    assert!(
        scenario.slot_position().is_none() && db.number("SELECT count(*) FROM pg_publication") == 0
    );
    assert!(!scenario.kafka.topics().contains(&scenario.checkpoint_topic()));

    scenario.insert(order("a"));
    scenario.set("postgres.create", false).set("outbox.columns.headers", "created_at");
    db.execute("ALTER TABLE outbox SET UNLOGGED");
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.finds("error", "existing-rows", "already has 1 row");
    diagnosis.finds("error", "column-types", "outbox.columns.headers");
    assert!(diagnosis.finds("error", "setup", "publication").contains("CREATE PUBLICATION"));
    db.execute(diagnosis.finds("error", "unlogged", "public.outbox"));
    scenario
        .unset("postgres.create")
        .unset("outbox.columns")
        .set("outbox.columns.key", "aggregate_id");
    assert!(
        Diagnosis::of(&scenario)
            .finds("error", "outbox-table", "aggregate_id")
            .contains("\"aggregateid\"")
    );
    scenario.unset("outbox.columns").set("outbox.existing_rows", "skip");

    scenario.run(&["setup"]).success();
    let alter = format!("ALTER PUBLICATION {}", scenario.publication());
    let mut flaws = vec![(format!("{alter} DROP TABLE outbox"), "does not publish inserts")];
    if db.number("SHOW server_version_num") >= 150_000 {
        flaws.push((format!("{alter} SET TABLE outbox WHERE (type <> 'x')"), "row filter"));
        let columns = "id, aggregatetype, type, payload, created_at, correlation_id, headers";
        flaws.push((format!("{alter} SET TABLE outbox ({columns})"), "leaves out column"));
    }
    for (flaw, problem) in flaws {
        db.execute(&flaw);
        let diagnosis = Diagnosis::of(&scenario);
        let fix = diagnosis.finds("error", "publication", problem);
        let (condition, sql) = fix.split_once(": ").unwrap_or(("", fix));
        assert_eq!(condition.contains("may be published"), flaw.contains('('), "{fix}");
        db.execute(sql);
    }
    db.execute(&format!(
        "{alter} SET (publish = 'insert, delete'); ALTER TABLE outbox DROP CONSTRAINT outbox_pkey"
    ));
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.has_no_error().finds("warning", "publication", "no replica identity");
    diagnosis.finds("warning", "slot", "nobody reads");

    scenario.set("bad_events.max_open", 1);
    let relay = scenario.start();
    scenario.insert(order("a").invalid());
    relay.wait_for_state("paused");
    let diagnosis = wait_for("the pause to show", || {
        Some(Diagnosis::of(&scenario)).filter(|it| {
            ["relay", "dead-letters"]
                .iter()
                .all(|check| texts(&it.0["findings"], "check").contains(check))
        })
    });
    diagnosis.finds("error", "relay", "paused");
    diagnosis.finds("error", "dead-letters", "1 dead letter is open");
}

#[test]
fn no_fix_turns_off_the_payload_and_an_outbox_without_one_is_warned_of() {
    let scenario = Scenario::new();
    let diagnosis = Diagnosis::of(scenario.set("outbox.columns.payload", "paylod"));
    let fix = diagnosis.finds("error", "outbox-table", "paylod");
    assert!(fix.contains("\"payload\"") && !fix.contains("false"), "{fix}");

    let diagnosis = Diagnosis::of(scenario.set("outbox.columns.payload", false));
    diagnosis.finds("warning", "payload", "is a tombstone");
    assert!(scenario.start().log().contains("is a tombstone"));
}

#[test]
fn doctor_passes_no_check_that_it_could_not_make() {
    let scenario = Scenario::with_private_postgres();
    scenario.run(&["setup"]).success();
    let role = scenario.postgres.create_role(Login::Md5, "pw", "");
    scenario.db.execute(&format!("GRANT pg_read_all_data TO {role}"));
    scenario.set("postgres.url", scenario.db.as_user(&role, "pw").url());
    let mut writer = scenario.db.connect();
    writer.batch_execute("BEGIN; SELECT pg_current_xact_id()").unwrap();
    let diagnosis = Diagnosis::of(&scenario);
    let passed = diagnosis.0["passed"].to_string();
    assert!(
        !passed.contains("\"checkpoint\"") && !passed.contains("long-transactions"),
        "{passed}"
    );
    diagnosis.finds("warning", "long-transactions", "cannot see");
}

#[test]
fn doctor_finds_missing_rights_and_its_fixes_grant_them() {
    let scenario = Scenario::new();
    let role = scenario.postgres.create_role(Login::Md5, "pw", "");
    let as_role = scenario.db.as_user(&role, "pw").url();
    scenario.set("postgres.url", as_role.as_str()).set("outbox.retention", "7d");
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.finds("error", "privileges", "may not create publication");
    diagnosis.finds("error", "privileges", "does not own");
    scenario.db.execute(diagnosis.finds("error", "privileges", "may not use replication"));
    scenario.db.execute(diagnosis.finds("error", "privileges", "may not read"));
    scenario.db.execute(diagnosis.finds("warning", "privileges", "may not delete"));

    scenario.set("postgres.url", scenario.db.url()).run(&["setup"]).success();
    scenario.set("postgres.url", as_role);
    scenario.db.execute(Diagnosis::of(&scenario).finds(
        "error",
        "privileges",
        "the relay's tables",
    ));
    Diagnosis::of(&scenario).has_no_error().passes(&["privileges", "checkpoint"]);

    let partial = json_without("postgres", &scenario, &["doctor"], 1);
    assert_eq!(texts(&partial["unseen"], "part"), ["postgres"]);
    Diagnosis(partial).passes(&["kafka-connection", "checkpoint-topic", "schemas"]);
    let partial = json_without("kafka", &scenario, &["doctor"], 1);
    assert_eq!(texts(&partial["unseen"], "part"), ["kafka"]);
    Diagnosis(partial).passes(&["postgres-connection", "publication"]);
}

#[test]
fn doctor_finds_missing_replication_settings_and_gives_the_hosting_providers_fix() {
    let settings =
        [("wal_level", "replica"), ("max_replication_slots", "1"), ("max_wal_senders", "0")];
    let scenario =
        Scenario::on(Postgres::private_with(Version::chosen(), &settings), Kafka::shared());
    let role = scenario.postgres.create_role(Login::Md5, "pw", "");
    scenario.set("postgres.url", scenario.db.as_user(&role, "pw").url());
    scenario.db.execute("SELECT pg_create_physical_replication_slot('other')");
    for (host, wal, replication, setting) in [
        ("SELECT", "SET wal_level = logical", "ALTER ROLE", "ALTER SYSTEM"),
        (
            "CREATE ROLE rds_superuser",
            "rds.logical_replication",
            "GRANT rds_replication",
            "parameter group",
        ),
        (
            "ALTER ROLE rds_superuser RENAME TO cloudsqlsuperuser",
            "cloudsql.logical_decoding",
            "cloudsqlsuperuser",
            "database flag",
        ),
        (
            "ALTER ROLE cloudsqlsuperuser RENAME TO azure_pg_admin",
            "wal_level",
            "administrator",
            "server parameter",
        ),
        (
            "ALTER ROLE azure_pg_admin RENAME TO neon_superuser",
            "project's settings",
            "console",
            "Neon's support",
        ),
        (
            "ALTER ROLE neon_superuser RENAME TO supabase_admin",
            "wal_level",
            "as postgres",
            "postgres-config",
        ),
    ] {
        scenario.db.execute(host);
        let diagnosis = Diagnosis::of(&scenario);
        assert!(diagnosis.finds("error", "wal-level", "replica").contains(wal));
        assert!(diagnosis.finds("error", "privileges", "replication").contains(replication));
        assert!(diagnosis.finds("error", "free-slots", "taken").contains(setting));
        assert!(diagnosis.finds("error", "free-senders", "taken").contains(setting));
        assert!(diagnosis.finds("warning", "wal-limit", "not set").contains(setting));
    }
}

#[test]
fn doctor_finds_what_endangers_the_slot() {
    let settings = [
        ("max_slot_wal_keep_size", "128MB"),
        ("max_prepared_transactions", "1"),
        ("synchronous_commit", "local"),
    ];
    let scenario = Scenario::on(Postgres::private_with(Version::V18, &settings), Kafka::shared());
    let (db, slot) = (&scenario.db, scenario.slot());
    scenario.run(&["setup"]).success();
    Diagnosis::of(&scenario).has_no_error().passes(&[
        "wal-limit",
        "long-transactions",
        "synchronous-standby",
        "failover",
    ]);

    wait_until("the slot to be free", || !scenario.slot_is_active());
    db.execute(&format!(
        "SELECT pg_drop_replication_slot('{slot}'); SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput');
         SELECT pg_create_physical_replication_slot('standby')"
    ));
    let mut writer = db.connect();
    writer.batch_execute("BEGIN; SELECT pg_current_xact_id()").unwrap();
    db.execute("BEGIN; CREATE TABLE forgotten (); PREPARE TRANSACTION 'it''s'");
    scenario.postgres.reload(&[("synchronous_standby_names", "*")]);
    let write_segments = |count| {
        (0..count).for_each(|_| {
            db.execute("SELECT pg_logical_emit_message(false, 'x', 'x'), pg_switch_wal()")
        })
    };
    write_segments(8);
    wait_until("the transactions to age", || {
        db.is_true("SELECT prepared < now() - interval '1.5 s' FROM pg_prepared_xacts")
    });
    let diagnosis = Diagnosis::of(&scenario);
    assert!(
        diagnosis.finds("error", "checkpoint", "ahead of the checkpoint").contains("accept-gap")
    );
    diagnosis.finds("warning", "wal-limit", "is lost after");
    // These fixes must not be ready-made SQL, which would make commits or the relay wait for a
    // standby that does not exist.
    for (check, problem) in
        [("synchronous-standby", "can pick the relay"), ("failover", "synchronized_standby_slots")]
    {
        let fix = diagnosis.finds("warning", check, problem);
        assert!(!fix.contains("ALTER SYSTEM"), "{fix}");
    }
    diagnosis.finds("warning", "failover", "not a failover slot");
    for who in ["server process", "prepared transaction"] {
        let fix = diagnosis.finds("warning", "long-transactions", who);
        let (warning, sql) = fix.split_once(": ").unwrap();
        assert!(warning.contains("loses its writes"), "{fix}");
        db.execute(sql);
    }

    write_segments(2);
    db.execute("CHECKPOINT");
    let diagnosis = Diagnosis::of(&scenario);
    diagnosis.passes(&["long-transactions"]);
    assert!(diagnosis.finds("error", "slot", "invalidated").contains("accept-gap"));
    db.execute(&format!("SELECT pg_drop_replication_slot('{slot}')"));
    Diagnosis::of(&scenario).finds("error", "slot", "does not exist");
}

#[test]
fn doctor_warns_that_an_older_server_loses_its_slot_in_a_failover() {
    let scenario = Scenario::on(Postgres::private_with(Version::V14, &[]), Kafka::shared());
    scenario.db.execute("SELECT pg_create_physical_replication_slot('standby')");
    Diagnosis::of(&scenario).has_no_error().finds(
        "warning",
        "failover",
        "PostgreSQL 14 does not copy slots",
    );
}

#[test]
fn doctor_finds_an_unusable_encoding_and_a_refused_replication_login() {
    let scenario = Scenario::with_private_postgres();
    let (postgres, db) = (&scenario.postgres, &scenario.db);
    db.execute("CREATE DATABASE bytes ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0");
    scenario.set("postgres.url", postgres.database("bytes").url());
    Diagnosis::of(&scenario).finds("error", "postgres-server", "SQL_ASCII");

    // On RDS this membership allows replication. Here it grants nothing, so the login fails.
    db.execute("CREATE ROLE rds_superuser; CREATE ROLE rds_replication");
    let role = postgres.create_role(Login::Md5, "pw", "IN ROLE rds_replication");
    scenario.set("postgres.url", db.as_user(&role, "pw").url());
    let Diagnosis(found) = Diagnosis::of(&scenario);
    assert!(texts(&found["findings"], "check").contains(&"replication-login"), "{found:#}");
}
