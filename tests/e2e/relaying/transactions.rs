//! What is published of each kind of transaction, and in what order.

use std::io::Write;

use super::{insert_bulk, orders};
use crate::harness::{
    Delivery, Event, Kafka, Ledger, Load, Lsn, Postgres, Scenario, Version, insert_sql, order,
    wait_until,
};

#[test]
fn a_committed_row_becomes_an_avro_record() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let id = scenario.insert(order("customer-1"));

    let record = scenario.wait_for_records(1).remove(0);
    assert_eq!(record.key_text(), Some("customer-1"));
    assert_eq!(record.header_names(), ["id", "type", "postrider.position"]);
    assert_eq!(record.id(), id);
    let value = scenario.decode(&record);
    assert_eq!((&value["order_id"], &value["currency"]), (&id.into(), &"BRL".into()));
    let subject = format!("{}-shop.OrderCreated", scenario.topic());
    assert_eq!(scenario.registry.versions(&subject), [1]);
}

#[test]
fn overlapping_transactions_arrive_in_the_order_of_their_commits() {
    let scenario = Scenario::with_private_postgres();
    let _relay = scenario.start();
    let [begun_first, committed_first, rolled_back] = orders(3, 1).try_into().unwrap();
    let (mut slow, mut doomed) = (scenario.db.connect(), scenario.db.connect());
    let begin = |event| format!("BEGIN; {}", insert_sql(std::slice::from_ref(event)));
    slow.batch_execute(&begin(&begun_first)).unwrap();
    doomed.batch_execute(&begin(&rolled_back)).unwrap();
    scenario.insert(committed_first.clone());

    // The slot advances past the open transaction's row, which must not be lost.
    scenario.wait_until_caught_up();
    assert_eq!(scenario.records().len(), 1);
    doomed.batch_execute("ROLLBACK").unwrap();
    slow.batch_execute("COMMIT").unwrap();

    scenario.verify(&Ledger::of(&[committed_first, begun_first]));
    let records = scenario.records();
    assert!(records[0].header("postrider.position") < records[1].header("postrider.position"));
}

#[test]
fn a_transaction_that_spans_a_restart_of_the_relay_is_published() {
    let scenario = Scenario::with_private_postgres();
    let relay = scenario.start();
    let events = orders(2, 1);
    let mut slow = scenario.db.connect();
    slow.batch_execute(&format!("BEGIN; {}", insert_sql(&events[1..]))).unwrap();
    scenario.insert_all(&events[..1]);
    scenario.wait_until_caught_up();
    relay.kill();
    slow.batch_execute("COMMIT").unwrap();

    let _relay = scenario.start();
    assert_eq!(scenario.verify(&Ledger::of(&events)).records, 2);
}

#[test]
fn a_rolled_back_savepoint_publishes_nothing() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let events = orders(4, 1);
    let insert = |place: usize| insert_sql(&events[place..=place]);
    scenario.db.execute(&format!(
        "BEGIN; {}; SAVEPOINT a; {}; ROLLBACK TO a; SAVEPOINT b; {}; RELEASE b; {}; COMMIT",
        insert(0),
        insert(1),
        insert(2),
        insert(3)
    ));
    let mut ledger = Ledger::of(&events);
    ledger.withdraw(&events[1].id);
    scenario.verify(&ledger);
}

#[test]
fn copied_rows_keep_their_order_and_get_positions_of_their_own() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let events = orders(2000, 5);
    let mut client = scenario.db.connect();
    let mut copy = client
        .copy_in("COPY outbox (id, aggregatetype, aggregateid, type, payload) FROM STDIN")
        .unwrap();
    for event in &events {
        let (key, payload) = (event.key.as_ref().unwrap(), event.payload.as_ref().unwrap());
        writeln!(copy, "{}\torder\t{key}\tOrderCreated\t{payload}", event.id).unwrap();
    }
    copy.finish().unwrap();

    scenario.verify(&Ledger::of(&events));
    let mut records = scenario.records();
    records.sort_by_key(|record| record.header("postrider.position").map(String::from));
    assert!(records.iter().map(|record| record.id()).eq(events.iter().map(|event| &event.id)));
}

#[test]
fn a_value_stored_out_of_line_arrives_whole() {
    let scenario = Scenario::new();
    scenario.kafka.alter_topic(&scenario.topic(), &[("max.message.bytes", "8000000")]);
    let _relay = scenario.start();
    let mut random = fastrand::Rng::with_seed(1);
    let texts = [3_000_000, 10, 100_000]
        .map(|length| std::iter::repeat_with(|| random.alphanumeric()).take(length).collect());
    let events = texts.each_ref().map(|text: &String| order("key").with_field("order_id", &**text));
    scenario.insert_all(&events);

    scenario.verify(&Ledger::of(&events));
    for (record, text) in scenario.records().iter().zip(&texts) {
        assert!(scenario.decode(record)["order_id"] == **text);
    }
}

#[test]
fn a_transaction_over_the_limit_on_unconfirmed_bytes_arrives_whole() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let result = scenario.verify(&insert_bulk(&scenario, 3000, 10_000));
    assert_eq!(result.records, 3000);
}

#[test]
fn concurrent_writers_are_relayed_on_the_oldest_and_the_newest_postgres() {
    for (version, delivery) in [Version::V14, Version::V18].into_iter().zip(Delivery::BOTH) {
        let postgres = Postgres::private_with(version, &[]);
        let scenario = Scenario::on(postgres, Kafka::shared());
        let existing = orders(10, 1);
        scenario.insert_all(&existing.iter().map(without_key).collect::<Vec<_>>());
        scenario.set("delivery", delivery.name()).set("outbox.existing_rows", "publish");
        let relay = scenario.start();
        let writers = scenario.write(Load::seeded(3));
        writers.wait_for_more(200);
        relay.kill();
        let _relay = scenario.start();
        writers.wait_for_more(200);
        let mut ledger = writers.finish();
        existing.iter().for_each(|event| ledger.expect(&event.id, None));
        scenario.verify(&ledger);
    }
}

fn without_key(event: &Event) -> Event {
    Event { key: None, ..event.clone() }
}

#[test]
fn a_quiet_outbox_in_a_busy_server_holds_back_no_wal() {
    let scenario = Scenario::with_private_postgres();
    let relay = scenario.start();
    let elsewhere = scenario.postgres.create_database();
    for db in [&scenario.db, &elsewhere] {
        db.execute("CREATE TABLE busy AS SELECT generate_series(1, 50000)");
        scenario.wait_until_caught_up();
    }
    // The server keeps WAL from the slot's `restart_lsn` on, and a CHECKPOINT lets that advance.
    let target = scenario.db.current_lsn();
    wait_until("the slot to let go of the WAL", || {
        scenario.db.execute("CHECKPOINT");
        let restart = scenario.db.slot_value(&scenario.slot(), "restart_lsn - '0/0'").unwrap();
        restart.parse::<Lsn>().unwrap() >= target
    });
    assert!(scenario.records().is_empty());
    assert!(relay.is_in("streaming"));
}
