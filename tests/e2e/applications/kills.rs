//! Each order is applied once, from the order service's request to the consumer's table.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::example::Example;
use crate::harness::*;

const ROUNDS: usize = 3;

/// Places orders until `stop`, each for its own customer. Retries a request that gets no answer.
fn place_orders(example: &Example, stop: &AtomicBool) -> i64 {
    let mut placed = 0;
    while !stop.load(Ordering::SeqCst) {
        placed += 1;
        let (id, customer) = (format!("load-{placed}"), format!("customer-{placed}"));
        let status = wait_for("an answer", || example.place(&id, &customer, placed));
        assert!(matches!(status, 201 | 409), "{status}");
        thread::sleep(Duration::from_millis(10));
    }
    placed
}

/// Stops the load when dropped, so that it also stops if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn each_order_is_applied_once_though_service_relay_and_consumer_are_killed() {
    let example = Example::new();
    let (orders, billing) = (&example.scenario.db, &example.billing);
    let (mut relay, mut consumer) = (example.start_relay(), example.start_consumer());
    let mut service = example.start_service();
    example.try_out(&consumer);

    let applied = || billing.number("SELECT count(*) FROM inbox") as usize;
    let repeats_in_topic = || {
        let records = example.scenario.kafka.read(&example.topic());
        records.len() - records.iter().map(Record::id).collect::<HashSet<_>>().len()
    };
    let repeats_dropped = |consumer: &Process| consumer.log().matches("dropped a repeat").count();
    let stop = AtomicBool::new(false);
    let placed = thread::scope(|scope| {
        let load = scope.spawn(|| place_orders(&example, &stop));
        let stop = Stop(&stop);
        for round in 0.. {
            // Wait for both, so that the next consumer resumes from a committed offset and sees
            // orders again that are already applied.
            let resumed_at = example.committed();
            consumer.wait_until("a new offset", || example.committed() > resumed_at);
            let target = orders.number("SELECT count(*) FROM orders") as usize + 20;
            consumer.wait_until("new orders to be applied", || applied() >= target);
            // Repeat the kills until both the relay and the consumer have caused duplicates.
            let from_relay = if round < ROUNDS { 0 } else { repeats_in_topic() };
            if from_relay > 0 && repeats_dropped(&consumer) > from_relay {
                break;
            }
            assert!(round < 4 * ROUNDS, "the kills caused no repeats");
            relay.kill();
            consumer.kill();
            service.kill();
            (relay, consumer) = (example.start_relay(), example.start_consumer());
            service = example.start_service();
        }
        drop(stop);
        load.join().unwrap()
    });

    let events = orders.column("SELECT id FROM outbox ORDER BY id");
    assert_eq!(events.len() as i64, placed + 1);
    consumer.wait_until("every order", || applied() >= events.len());
    let records = example.scenario.kafka.read(&example.topic()).len();
    consumer.wait_until("every repeat", || example.committed() >= records as i64);
    assert_eq!(billing.column("SELECT event_id FROM inbox ORDER BY event_id"), events);
    let expected = orders.rows("SELECT customer_id, amount_cents FROM orders ORDER BY 1");
    let balances = billing.rows("SELECT customer_id, owed_cents FROM balances ORDER BY 1");
    let wrong: Vec<_> = balances.iter().zip(&expected).filter(|(got, due)| got != due).collect();
    assert_eq!((wrong, balances.len(), expected.len()), (vec![], events.len(), events.len()));
    assert_eq!(example.scenario.kafka.read(&example.dead_letter_topic()), []);
    let (from_relay, dropped) = (records - events.len(), repeats_dropped(&consumer));
    println!(
        "{} orders; {dropped} repeats dropped, {from_relay} of them the relay's",
        events.len()
    );
}
