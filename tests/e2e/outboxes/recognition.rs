//! How `init` finds a framework's table, or does without it.

use super::fixtures::*;
use super::frameworks::*;
use crate::configuring::init::{init, read, without_outbox};
use crate::harness::*;

/// The file's lines from the first outbox to the next section of another kind.
fn outboxes_in(output: &str) -> &str {
    &output[output.find("outbox]").unwrap()..output.find("[kafka]").unwrap()]
}

#[test]
fn without_a_database_a_framework_gets_the_keys_for_its_default_table() {
    let scenario = with_row_filters();
    scenario.db.execute("DROP TABLE outbox");
    let frameworks = [
        ("quarkus", QUARKUS),
        ("eventuate", EVENTUATE),
        ("spring-modulith", SPRING_MODULITH),
        ("cap", CAP),
        ("masstransit", MASSTRANSIT),
        ("django-outbox-pattern", DJANGO),
    ];
    for (name, tables) in frameworks {
        scenario.db.execute(tables);
        let seen = init(&scenario, &["--framework", name, "--dry-run"]).success().stdout;
        let assumed = scenario.run(&["init", "--framework", name, "--dry-run"]).success().stdout;
        assert_eq!(outboxes_in(&assumed), outboxes_in(&seen));
        assert_mentions(&seen, &["is fitted to"]);
        assert!(
            assumed.contains("No table was seen") && !assumed.contains("migrations/"),
            "{assumed}"
        );
    }
    let assumed = init(&scenario, &["--framework", "watermill", "--dry-run"]).success().stdout;
    assert_mentions(
        &assumed,
        &[r"'/public\.watermill_forwarder_topic/'", r"'/public\.watermill_.+/'"],
    );
    assert_refused(init(&scenario, &[]), &["several tables", "cap.published", "--table"]);
}

#[test]
fn variants_of_a_frameworks_table_are_followed() {
    let scenario = without_outbox();
    let keys = |table: &str| init(&scenario, &["--table", table, "--dry-run"]).success().stdout;
    scenario.db.execute(&format!(
        "{EVENTUATE}; {DJANGO}; {}
         CREATE TABLE eventuate.message0 (LIKE eventuate.message, dbid bigint);
         ALTER TABLE published DROP headers;
         CREATE TABLE outbox_message (sequence_number bigint, message_id uuid, correlation_id uuid,
             conversation_id uuid, initiator_id uuid, source_address text, sent_time timestamptz,
             enqueue_time timestamptz, body text)",
        watermill("orders")
    ));
    assert_mentions(
        &keys("eventuate.message0"),
        &[r#"id = { column = "headers", pointer = "/ID" }"#],
    );
    assert_mentions(
        &keys(r"/eventuate\.message\d*/"),
        &[r"table = '/eventuate\.message\d*/'", "wrap.headers"],
    );
    assert_mentions(&keys("published"), &["id:dop-msg-id", "headers = false"]);
    assert_mentions(&keys("outbox_message"), &["message_id:MessageId", r#"column = "body""#]);
    assert_mentions(&keys("watermill_orders"), &[r#"topic = "orders""#]);
}

#[test]
fn an_outbox_of_ones_own_comes_first_and_says_when_it_has_no_key() {
    let scenario = without_outbox();
    scenario.db.execute(&format!("{CAP}; CREATE TABLE outbox (id int, payload jsonb)"));
    let output = init(&scenario, &[]).success();
    for text in [output.stdout, read(&scenario.folder, "new/postrider.toml")] {
        assert_mentions(&text, &["public.outbox", "their order is lost"]);
    }
}

#[test]
fn a_framework_that_does_not_fit_is_refused() {
    let scenario = Scenario::on(Postgres::private_with(Version::V14, &[]), Kafka::shared());
    scenario.db.execute(&format!("{SPRING_MODULITH}; {EVENTUATE}"));
    assert_refused(
        init(&scenario, &["--framework", "cap", "--table", "outbox"]),
        &["no column Name", "--table"],
    );
    assert_refused(init(&scenario, &["--framework", "spring"]), &["spring-modulith"]);
    assert_refused(
        init(&scenario, &["--framework", "spring-modulith"]),
        &["row filter", "PostgreSQL 15"],
    );
    assert!(!scenario.folder.join("new").exists());
    // Eventuate's filter only leaves out the rows that are marked as published.
    init(&scenario, &["--framework", "eventuate"]).success();
    assert!(!read(&scenario.folder, "new/postrider.toml").contains("where ="));
}
