//! How the example programs handle outages, bad requests and bad events.

use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::example::Example;
use crate::harness::*;

/// Longer than the consumer takes to commit an offset that it has stored.
const COMMIT_INTERVAL: Duration = Duration::from_millis(1500);

/// Waits until the consumer has retried `cause` more often than it would retry a bad event.
#[track_caller]
fn wait_for_retries(consumer: &Process, cause: &str) {
    consumer.wait_until(cause, || consumer.log().contains(&format!("within 0.8 s: {cause}")));
}

#[test]
fn service_writes_an_order_and_its_event_or_neither() {
    let example = Example::new();
    let (_service, db) = (example.start_service(), &example.scenario.db);
    db.execute("ALTER TABLE outbox ADD CHECK (aggregateid <> 'refused')");
    assert_eq!(example.place("refused", "ada", 5), Some(500));
    assert_eq!(example.place("free", "ada", 0), Some(400));
    assert_eq!(example.place("twice", "ada", 5), Some(201));
    assert_eq!(example.place("twice", "ada", 5), Some(409));
    assert_eq!(db.column("SELECT id FROM orders"), ["twice"]);
    assert_eq!(db.column("SELECT aggregateid FROM outbox"), ["twice"]);
}

#[test]
fn consumer_waits_out_each_outage_and_makes_no_dead_letter() {
    let example = Example::new();
    let (_relay, _service) = (example.start_relay(), example.start_service());
    assert_eq!(example.place("1", "ada", 1), Some(201));
    example.scenario.kafka.wait_for_records(&example.topic(), 1);

    // A 404 that does not come from the registry must not count as a missing schema.
    example.registry_link.answer_with(404);
    let consumer = example.start_consumer();
    wait_for_retries(&consumer, "SchemaRegistryError");
    example.registry_link.heal();
    consumer.wait_until("the first order", || example.committed() == 1);

    example.billing_link.cut();
    assert_eq!(example.place("2", "ada", 10), Some(201));
    wait_for_retries(&consumer, "OperationalError");
    holds_for(COMMIT_INTERVAL, "the offset stays", || example.committed() == 1);
    consumer.kill();
    example.billing.execute("ALTER TABLE balances RENAME TO elsewhere");
    example.billing_link.heal();
    let consumer = example.start_consumer();
    wait_for_retries(&consumer, "UndefinedTable");
    example.billing.execute("ALTER TABLE elsewhere RENAME TO balances");
    consumer.wait_until("the second order", || example.committed() == 2);

    example.billing_link.cut();
    example.billing_link.heal();
    assert_eq!(example.place("3", "ada", 100), Some(201));
    consumer.wait_until("a new connection", || example.committed() == 3);
    assert_eq!(example.owed("ada"), Some(111));
    assert_eq!(example.scenario.kafka.read(&example.dead_letter_topic()), []);
}

#[test]
fn bad_events_become_dead_letters_before_the_offset_moves() {
    let example = Example::new();
    let (kafka, topic) = (&example.scenario.kafka, example.topic());
    let letters = example.dead_letter_topic();
    kafka.create_topic(&topic, 1);
    kafka.create_topic_with(&letters, 1, &[("max.message.bytes", "100")]);
    example.billing.execute("ALTER TABLE balances ADD CHECK (customer_id <> 'banned')");
    let (_relay, _service) = (example.start_relay(), example.start_service());
    assert_eq!(example.place("1", "banned", 1), Some(201));
    assert_eq!(example.place("2", "ada", 10), Some(201));
    let published = kafka.wait_for_records(&topic, 2);

    let consumer = example.start_consumer();
    wait_for_retries(&consumer, "MSG_SIZE_TOO_LARGE");
    holds_for(COMMIT_INTERVAL, "the offset stays", || example.committed() == 0);
    assert_eq!(example.owed("ada"), None);
    kafka.alter_topic(&letters, &[("max.message.bytes", "1000000")]);

    let good = published[1].value.as_deref().unwrap();
    let producer: BaseProducer =
        kafka.client_config().set("transactional.id", &letters).create().unwrap();
    producer.init_transactions(WAIT_TIMEOUT).unwrap();
    let send = |id: &str, kind: &str, value: &[u8]| {
        let headers = OwnedHeaders::new()
            .insert(Header { key: "id", value: Some(id) })
            .insert(Header { key: "type", value: Some(kind) });
        producer.send(BaseRecord::<(), _>::to(&topic).payload(value).headers(headers)).unwrap();
        producer.flush(WAIT_TIMEOUT).unwrap();
    };
    let id = "00000000-0000-0000-0000-000000000001";
    producer.begin_transaction().unwrap();
    send(id, "OrderPlaced", good);
    producer.abort_transaction(WAIT_TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    send(id, "OrderShipped", good);
    send(id, "OrderPlaced", b"{}");
    send(id, "OrderPlaced", &good[..7]);
    send(id, "OrderPlaced", b"\0\x7f\0\0\0");
    send("no uuid", "OrderPlaced", good);
    producer.commit_transaction(WAIT_TIMEOUT).unwrap();
    kafka.produce(&topic, None, Some(good));
    assert_eq!(example.place("3", "grace", 100), Some(201));
    consumer.wait_until("the order after the bad events", || example.owed("grace").is_some());

    assert_eq!((example.owed("ada"), example.owed("banned")), (Some(10), None));
    assert_eq!(example.billing.number("SELECT count(*) FROM inbox"), 2);
    let letters = kafka.read(&letters);
    let reasons = letters.iter().map(|letter| letter.header("dead-letter.reason").unwrap());
    assert_eq!(
        reasons.collect::<Vec<_>>(),
        [
            "the database refuses it: CheckViolation",
            "it is not framed Avro",
            "it cannot be decoded: EOFError",
            "the registry does not have its schema",
            "the database refuses it: InvalidTextRepresentation",
            "it has no id header",
        ]
    );
    let (letter, event) = (&letters[0], &published[0]);
    assert_eq!((letter.id(), &letter.key, &letter.value), (event.id(), &event.key, &event.value));
    assert_eq!(letter.header("dead-letter.origin").unwrap(), format!("{topic}/0/0"));
    assert!(!consumer.log().contains("banned"), "a payload reached the log");
}
