//! Relaying outbox rows to Kafka: starts, stops, crashes, outages and gaps.

mod crashes;
mod first_start;
mod gaps;
mod missing_topics;
mod moving;
mod outages;
mod pausing;
mod renaming;
mod setup;
mod stopping;
mod timestamps;
mod topics;
mod transactions;
mod unseen_rows;

use crate::harness::{Event, Ledger, Scenario, order};

fn orders(count: usize, keys: usize) -> Vec<Event> {
    (0..count).map(|number| order(&format!("key-{}", number % keys))).collect()
}

/// Commits `rows` orders of about `bytes` each. The server generates them, which is faster than
/// sending them.
pub fn insert_bulk(scenario: &Scenario, rows: usize, bytes: usize) -> Ledger {
    let inserted = scenario.db.rows(&format!(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload)
         SELECT gen_random_uuid(), 'order', 'key-' || n % 50, 'OrderCreated',
                jsonb_build_object('order_id', repeat('x', {bytes}), 'customer_id', 'c',
                                   'amount_cents', n, 'created_at', 0)
         FROM generate_series(1, {rows}) n RETURNING id, aggregateid"
    ));
    let mut ledger = Ledger::new();
    for row in inserted {
        ledger.expect(row[0].as_deref().unwrap(), row[1].as_deref());
    }
    ledger
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
