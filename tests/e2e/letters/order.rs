//! No event is lost or reordered while dead letters are stored, replayed and discarded.

use super::letter_fixtures::*;
use crate::harness::*;

/// Resolves each key's first open dead letter, if it is a schema mismatch: discards it if its id
/// sorts before "6", and otherwise replays it with a corrected payload.
fn resolve_first_letters(scenario: &Scenario, more: &[&str]) {
    let firsts = scenario.db.column(
        "SELECT event_id FROM (
             SELECT DISTINCT ON (event_key) * FROM postrider.dead_letters WHERE closed_at IS NULL
             ORDER BY event_key, lsn, ordinal) firsts
         WHERE kind = 'misfit' AND request IS NULL AND corrected_payload IS NULL",
    );
    for id in &firsts {
        match id.as_str() < "6" {
            true => dlq(scenario, &[&["discard", id], more].concat()).success(),
            false => replay_corrected(scenario, id, more).success(),
        };
    }
}

/// Closes every dead letter, and compares their table and the topic with what was written.
fn close_letters_and_verify(scenario: &Scenario, mut ledger: Ledger) {
    scenario.insert(Event { id: uuid::Uuid::nil().to_string(), ..order("last").invalid() });
    wait_for_count(scenario, "event_key = 'last'", 1);
    wait_until("every letter to be closed", || {
        resolve_first_letters(scenario, &[]);
        count(scenario, "closed_at IS NULL") == 0
    });
    let invalid = "SELECT id::text FROM outbox WHERE payload ->> 'amount_cents' = 'plenty'";
    let invalid_count = scenario.db.column(invalid).len();
    assert_eq!(count(scenario, "kind = 'misfit'"), invalid_count);
    assert!(
        scenario
            .db
            .is_true("SELECT count(DISTINCT event_id) = count(*) FROM postrider.dead_letters")
    );
    let discarded =
        scenario.db.column(&format!("{invalid} AND id::text < '6' AND aggregateid <> 'last'"));
    assert!(!discarded.is_empty() && discarded.len() + 1 < invalid_count, "the load proves little");
    assert!(count(scenario, "kind = 'held'") > 0);
    discarded.iter().for_each(|id| ledger.withdraw(id));
    scenario.verify(&ledger);
}

fn keeps_order_under_writes_and_kills(delivery: Delivery) {
    let scenario = scenario_with_delivery(delivery);
    let mut relay = scenario.start();
    // Each bad event takes a `dlq` command. On a busy machine they would fall behind a faster load.
    let writers = scenario.write(Load { keys: 4, rate: 50, bad_share: 0.03, ..Load::seeded(11) });
    wait_until("a bad event to discard, and one to fix", || {
        let resolutions =
            "SELECT count(DISTINCT id::text < '6') FROM outbox WHERE payload::text ~ 'plenty'";
        scenario.db.number(resolutions) == 2 && writers.committed() >= 100
    });
    for events_before_kill in [1, 15] {
        resolve_first_letters(&scenario, &[]);
        writers.wait_for_more(30);
        resolve_first_letters(&scenario, &["--wait", "0s"]);
        writers.wait_for_more(events_before_kill);
        relay.kill();
        relay = scenario.start();
    }
    resolve_first_letters(&scenario, &[]);
    close_letters_and_verify(&scenario, writers.finish());
}

#[test]
fn keys_keep_their_order_through_replays_discards_and_kills_at_least_once() {
    keeps_order_under_writes_and_kills(Delivery::AtLeastOnce);
}

#[test]
fn keys_keep_their_order_through_replays_discards_and_kills_exactly_once() {
    keeps_order_under_writes_and_kills(Delivery::ExactlyOnce);
}

#[test]
fn kill_on_either_side_of_storing_or_closing_a_letter_neither_loses_nor_doubles_it() {
    for delivery in Delivery::BOTH {
        let scenario = scenario_with_delivery(delivery);
        let notices = scenario.topic_of("notices");
        scenario.kafka.create_topic(&notices, 1);
        let mut relay = scenario.set("bad_events.topic", notices.as_str()).start();
        let mut ledger = Ledger::new();
        for commits in [false, true] {
            let events = [order("k").invalid(), order("free"), order("k"), order("k")];
            ledger.expect_all(&events);
            kill_at(&scenario, &relay, "INSERT", commits, || drop(scenario.insert_all(&events)));
            // A checkpoint inside the transaction can split its three letters over several writes.
            assert_eq!(count(&scenario, "closed_at IS NULL") > 0, commits);
            relay = scenario.start();
            wait_for_letters(&scenario, 3);
            // Let the automatic retry that follows a start finish before making the correction.
            wait_for_count(&scenario, "request IS NOT NULL", 0);

            let replay =
                || drop(replay_corrected(&scenario, &events[0].id, &["--wait", "0s"]).success());
            kill_at(&scenario, &relay, "UPDATE OF closed_at", commits, replay);
            relay = scenario.start();
            wait_for_letters(&scenario, 0);
        }
        assert_eq!((count(&scenario, "true"), count(&scenario, "closed_as = 'replayed'")), (6, 6));
        scenario.verify(&ledger);
        let mut noticed: Vec<_> =
            scenario.kafka.read(&notices).into_iter().map(|it| it.key).collect();
        if delivery == Delivery::AtLeastOnce {
            noticed.sort();
            noticed.dedup();
        }
        assert_eq!(noticed.len(), 6);
    }
}

#[test]
fn key_with_more_letters_than_one_round_takes_is_replayed_in_order_across_a_kill() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    let relay = scenario.start();
    let mut events = vec![order("k").invalid()];
    events.extend((0..2500).map(|_| order("k")));
    scenario.insert_all(&events);
    wait_for_count(&scenario, "true", events.len());
    let replay = || drop(replay_corrected(&scenario, &events[0].id, &["--wait", "0s"]).success());
    kill_at(&scenario, &relay, "UPDATE OF closed_at", false, replay);

    events.push(order("k"));
    scenario.insert_all(&events[2501..]);
    let _relay = scenario.start();
    scenario.verify(&Ledger::of(&events));
    wait_for_letters(&scenario, 0);
}

#[test]
fn replay_that_has_to_wait_for_its_topic_holds_up_no_other() {
    let scenario = Scenario::new();
    let relay = scenario.set("kafka.topics.missing_after", "1h").start();
    let ids = scenario.insert_all(&[order("a").with_aggregate_type("!"), order("b").invalid()]);
    wait_for_letters(&scenario, 2);
    dlq(&scenario, &["replay", &ids[0], "--set", "aggregatetype=late", "--wait", "0s"]).success();
    relay.wait_for_log("a replay has to wait");
    assert_eq!(replay_corrected(&scenario, &ids[1], &[]).success().stdout, "1 replayed\n");
    scenario.kafka.create_topic(&scenario.topic_of("late"), 1);
    assert_eq!(scenario.kafka.wait_for_records(&scenario.topic_of("late"), 1)[0].id(), ids[0]);
}

#[test]
fn request_outlives_a_crash_between_a_later_letters_failure_and_the_commit() {
    let scenario = scenario_with_delivery(Delivery::ExactlyOnce);
    let relay = scenario.start();
    // A start does not retry dead letters of this kind, so only the request can replay it.
    let events = [order("k").with_aggregate_type("!"), order("k").with_aggregate_type("!")];
    let ids = scenario.insert_all(&events);
    wait_for_letters(&scenario, 2);
    let replay = ["replay", &ids[0], "--set", "aggregatetype=order", "--wait", "0s"];
    kill_at(&scenario, &relay, "UPDATE OF attempts", true, || {
        drop(dlq(&scenario, &replay).success())
    });

    let _relay = scenario.start();
    assert_eq!(field_values(&wait_for_letters(&scenario, 1), "id"), ids[1..]);
    scenario.verify(&Ledger::of(&events[..1]));
}
