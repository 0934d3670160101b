//! Applying a topic's records in order gives the table, despite writes and kills during a snapshot.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use super::fixtures::*;
use crate::harness::*;

const ROWS: i64 = 12_000;
const KILLS: usize = 4;

/// Every twentieth row has a TOASTed value, which an update leaves out of the WAL.
fn table() -> String {
    format!(
        "CREATE TABLE items (id int PRIMARY KEY, version int NOT NULL, big text);
         ALTER TABLE items ALTER big SET STORAGE EXTERNAL;
         INSERT INTO items SELECT n, 0, CASE n % 20 WHEN 0 THEN repeat(md5(n::text), 80) END
         FROM generate_series(1, {ROWS}) n"
    )
}

fn statement(random: &mut fastrand::Rng) -> String {
    let (id, other) = (random.i64(1..ROWS), random.i64(1..ROWS + 500));
    match random.u8(..10) {
        0 => format!("DELETE FROM items WHERE id = {id};"),
        1 => format!("INSERT INTO items VALUES ({other}, 0) ON CONFLICT DO NOTHING;"),
        2 => format!("UPDATE items SET id = {other} + {ROWS} WHERE id = {id} AND big IS NULL;"),
        3..6 => format!("UPDATE items SET version = version + 1 WHERE id = {id} / 20 * 20;"),
        _ => format!("UPDATE items SET version = version + 1 WHERE id = {id};"),
    }
}

fn write(db: &Database, seed: u64, commits: &AtomicUsize, is_over: &AtomicBool) {
    let (mut client, mut random) = (db.connect(), fastrand::Rng::with_seed(seed));
    while !is_over.load(Ordering::Relaxed) {
        let statements: String = (0..random.u8(1..5)).map(|_| statement(&mut random)).collect();
        // A deadlock or a duplicate key rolls the transaction back, which is harmless.
        if client.batch_execute(&statements).is_ok() {
            commits.fetch_add(1, Ordering::Relaxed);
        }
        std::thread::sleep(Duration::from_millis(4));
    }
}

/// Stops the writers when dropped, so that they also stop if the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn fold_after_churn(delivery: Delivery) -> Fold {
    let scenario = capturing(Scenario::new(), &["items"], &table());
    scenario.set("delivery", delivery.name());
    let topic = topic_of(&scenario, "items");
    scenario.kafka.create_topic(&topic, 3);
    let (commits, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let _relay = std::thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        let (db, commits, is_over) = (&scenario.db, &commits, &is_over);
        (0..3).for_each(|seed| drop(scope.spawn(move || write(db, seed, commits, is_over))));
        let mut reader = scenario.kafka.reader(&topic, Isolation::Uncommitted);
        for _ in 0..KILLS {
            let relay = scenario.spawn();
            relay.wait_for_log("leading in term");
            while reader.next_within(Duration::ZERO).is_some() {}
            for _ in 0..1500 {
                reader.next_within(WAIT_TIMEOUT).expect("a record");
            }
            relay.kill();
        }
        let relay = scenario.start();
        // Altering the publication makes the relay snapshot the table again, under the same load.
        let publication = publication_of(&scenario);
        db.execute(&format!(
            "ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete')"
        ));
        relay.wait_for_log("publication was changed");
        relay.wait_until("the second snapshot", || {
            relay.log().rsplit("publication was changed").next().unwrap().contains("published the")
        });
        relay
    });
    scenario.wait_until_caught_up();
    let fold = Fold::of(&scenario, "items");
    fold.assert_equals(&scenario.db, "items");
    assert!(commits.into_inner() > 100);
    fold
}

#[test]
fn folding_the_topic_gives_the_table_after_writes_and_kills_at_least_once() {
    fold_after_churn(Delivery::AtLeastOnce);
}

#[test]
fn folding_the_topic_gives_the_table_with_no_record_out_of_sequence_exactly_once() {
    assert_eq!(fold_after_churn(Delivery::ExactlyOnce).out_of_sequence, [""; 0]);
}
