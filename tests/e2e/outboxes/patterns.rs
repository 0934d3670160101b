//! A pattern in `outbox.table`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::fixtures::*;
use crate::harness::*;

fn create(table: &str) -> String {
    format!("CREATE TABLE {table} (LIKE public.outbox INCLUDING ALL)")
}

fn insert_into(table: &str, event: &Event) -> String {
    insert_sql(std::slice::from_ref(event)).replace("INTO outbox", &format!("INTO {table}"))
}

#[test]
fn a_table_that_is_created_while_the_relay_runs_loses_no_row() {
    let scenario = Scenario::with_private_postgres();
    scenario.set("outbox.table", r"/public\.events_.+/").set("outbox.topic", scenario.topic());
    scenario.set("outbox.existing_rows", "skip").set("delivery", "exactly-once");
    scenario.db.execute(&format!(
        "{}; {}",
        create("events_a"),
        insert_into("events_a", &order("skipped"))
    ));
    let relay = scenario.start();

    // Rows are written to both tables from before the relay finds the new one until after.
    scenario.db.execute(&create("events_b"));
    let (mut written, mut old) = (BTreeSet::new(), Vec::new());
    let mut write = || {
        let events = [order("a"), order("b")];
        scenario.db.execute(&format!(
            "{}; {}",
            insert_into("events_a", &events[0]),
            insert_into("events_b", &events[1])
        ));
        old.push(events[0].id.clone());
        written.extend(events.map(|event| event.id));
    };
    let mut reader = scenario.kafka.reader(&scenario.topic(), Isolation::Committed);
    relay.wait_until("a record of the new table", || {
        write();
        std::iter::from_fn(|| reader.next_within(Duration::ZERO))
            .any(|it| it.key_text() == Some("b"))
    });
    write();
    scenario.wait_until_caught_up();
    let records = scenario.records();
    assert_eq!(BTreeSet::from_iter(records.iter().map(|it| it.id().to_owned())), written);
    let of_old = records.iter().filter(|it| it.key_text() == Some("a"));
    assert_eq!(Vec::from_iter(of_old.map(Record::id)), old);
    assert_eq!(report(&scenario, &["audit"], 0)["counts"]["published"], written.len());
    assert!(!relay.log().contains("may be missing"), "{}", relay.log());
}

#[test]
fn each_table_has_its_own_topic_and_one_that_is_dropped_stops_nothing() {
    let scenario = Scenario::new();
    let (schema, topic) = (&scenario.name, scenario.topic_of("refund"));
    scenario.kafka.create_topic(&topic, 1);
    let [orders, refunds] = ["order", "refund"].map(|name| format!("{schema}.{name}"));
    scenario
        .set("outbox.table", format!(r"/{schema}\..+/"))
        .set("outbox.topic", "{schema}.{table}");
    scenario.db.execute(&format!(
        "CREATE SCHEMA {schema}; {}; {}; CREATE TABLE {schema}.locks (id int)",
        create(&orders),
        create(&refunds)
    ));
    let relay = scenario.start();
    assert_mentions(&relay.wait_for_log("is not relayed"), &["locks has no column"]);
    let [refund, bad, last] = [order("a"), order("a").invalid(), order("b")];
    scenario.db.execute(&format!(
        "{}; {}",
        insert_into(&refunds, &refund),
        insert_into(&orders, &bad)
    ));
    assert_eq!(wait_for_letters(&scenario, 1)[0]["outbox"], json!(orders));
    replay_corrected(&scenario, &bad.id, &[]).success();
    scenario.run(&["resend", &refund.id]).success();
    assert_eq!(ids(&scenario.kafka.wait_for_records(&topic, 2)), [&refund.id, &refund.id]);
    assert_eq!(report(&scenario, &["trace", &refund.id], 0)["topic"], json!(topic));

    // The row of a table that is gone by the time the relay reads it is still published.
    relay.stop();
    let late = order("a");
    scenario.db.execute(&insert_into(&refunds, &late));
    scenario.db.execute(&format!("DROP TABLE {refunds}; {}", insert_into(&orders, &last)));
    let _relay = scenario.start();
    assert_eq!(ids(&in_order(&scenario, 2)), [&bad.id, &last.id]);
    assert_eq!(scenario.kafka.wait_for_records(&topic, 3)[2].id(), late.id);
}

#[test]
fn a_pattern_may_match_no_table_and_not_too_many() {
    let scenario = Scenario::new();
    scenario.set("outbox.table", r"/public\.events_.+/");
    let relay = scenario.start();
    let first = order("a");
    scenario.db.execute(&format!("{}; {}", create("events_0"), insert_into("events_0", &first)));
    assert_eq!(ids(&in_order(&scenario, 1)), [&first.id]);
    relay.stop();

    let more = (1..=200).map(|number| format!("CREATE TABLE events_{number} (LIKE outbox);"));
    scenario.db.execute(&more.collect::<String>());
    assert_refused(scenario.run(&["run"]), &["match 201 tables", "at most 200"]);
}

#[test]
fn a_new_table_that_an_adopted_publication_lacks_blocks_until_it_is_added() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE PUBLICATION theirs FOR TABLE outbox");
    scenario.set("outbox.table", r"/public\.outbox.*/").set("postgres.publication", "theirs");
    let relay = scenario.start();
    let event = order("a");
    scenario.db.execute(&format!("{}; {}", create("outbox_2"), insert_into("outbox_2", &event)));
    relay.wait_for_state("blocked");
    relay.wait_for_log("ALTER PUBLICATION \"theirs\" ADD TABLE");
    scenario.db.execute("ALTER PUBLICATION theirs ADD TABLE outbox_2");
    assert_eq!(ids(&in_order(&scenario, 1)), [&event.id]);
}
