use serde_json::{Value, json};

use super::support::{commit_offset, expire, insert_unseen, json, json_without, texts};
use crate::harness::{Event, Relay, Scenario, order, wait_until};
use crate::relaying::assert_has;

#[track_caller]
fn trace(scenario: &Scenario, id: &str, state: &str) -> Value {
    let trace = json(scenario, &["trace", id], 0);
    assert_eq!((&trace["state"], &trace["unseen"]), (&json!(state), &json!([])), "{trace:#}");
    trace
}

#[test]
fn trace_follows_events_from_the_table_to_kafka_or_the_dead_letters() {
    let scenario = Scenario::new();
    scenario.set("outbox.existing_rows", "skip").set("delivery", "exactly-once");
    let skipped = scenario.insert(order("old"));
    scenario.start().stop();
    let [good, bad, held] =
        [order("a"), order("b").invalid(), order("b")].map(|event| scenario.insert(event));
    assert_eq!(trace(&scenario, &good, "pending")["in_table"], true);
    trace(&scenario, &skipped, "skipped");

    let _relay = scenario.start();
    let record = scenario.wait_for_records(1).remove(0);
    commit_offset(
        &scenario,
        &format!("{}-ahead", scenario.name),
        record.partition,
        record.offset + 1,
    );
    commit_offset(&scenario, &format!("{}-behind", scenario.name), record.partition, record.offset);
    let published = trace(&scenario, &good.to_uppercase(), "published");
    assert_eq!(
        [&published["topic"], &published["partition"], &published["offset"]],
        [&json!(record.topic), &json!(record.partition), &json!(record.offset)]
    );
    let groups = &published["consumer_groups"];
    assert_eq!([&groups[0]["passed"], &groups[1]["passed"]], [true, false], "{groups:#}");
    assert!(scenario.run(&["trace", &good]).success().stdout.contains("no proof"));

    assert!(
        trace(&scenario, &bad, "dead-letter")["detail"].as_str().unwrap().contains("amount_cents")
    );
    trace(&scenario, &held, "held");
    let partial = json_without("kafka", &scenario, &["trace", &bad], 0);
    assert_eq!(
        (&partial["state"], texts(&partial["unseen"], "part")),
        (&json!("dead-letter"), vec!["kafka"])
    );
    scenario.run(&["dlq", "discard", &bad]).success();
    scenario.wait_for_records(2);
    trace(&scenario, &held, "published");

    // Some applications delete a row as soon as they have written it.
    scenario.db.execute("DELETE FROM outbox");
    trace(&scenario, &bad, "discarded");
    assert_eq!(trace(&scenario, &good, "published")["in_table"], false);
    trace(&scenario, "no uuid'; --", "malformed");
    let partial = json_without("postgres", &scenario, &["trace", &good], 0);
    assert_eq!(
        (&partial["offset"], texts(&partial["unseen"], "part")),
        (&json!(record.offset), vec!["postgres"])
    );
}

#[test]
fn trace_reads_only_the_keys_partition_from_the_rows_time_on() {
    let scenario = Scenario::new();
    scenario.set("encoding.format", "json").set("outbox.columns.timestamp", "created_at");
    let _relay = scenario.start();
    scenario.db.execute(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload, created_at)
         SELECT gen_random_uuid(), 'order', 'k' || n % 30, 'T', '{}', now() - interval '1 hour' FROM generate_series(1, 600) n",
    );
    // These lengths cover each branch of murmur2, which hashes four bytes at a time.
    let keys = ["a", "bc", "déf", "ghij", "klmno", "pqrstuvwxyz"];
    let related = keys.map(|key| Event { correlation_id: Some("checkout-7".into()), ..order(key) });
    let ids = scenario.insert_all(&related);
    let records = scenario.wait_for_records(606);

    let traces = json(&scenario, &["trace", "--correlation-id", "checkout-7"], 0);
    assert_eq!(texts(&traces, "id"), ids);
    for trace in traces.as_array().unwrap() {
        let record = records.iter().find(|record| trace["id"] == record.id()).unwrap();
        let before = records
            .iter()
            .filter(|it| it.partition == record.partition && it.offset <= record.offset);
        let recent = before.filter(|it| it.header("correlation_id").is_some()).count();
        assert_eq!(
            (&trace["offset"], &trace["records_read"]),
            (&json!(record.offset), &json!(recent)),
            "{trace:#}"
        );
    }

    let old = records[0].id();
    scenario.db.execute("DELETE FROM outbox");
    let bounded = json(&scenario, &["trace", old, "--max-records", "30"], 0);
    assert_eq!(
        (&bounded["state"], &bounded["records_read"]),
        (&json!("unknown"), &json!(30)),
        "{bounded:#}"
    );
    let hinted = json(
        &scenario,
        &[
            "trace",
            old,
            "--max-records",
            "30",
            "--since",
            "2h",
            "--key",
            records[0].key_text().unwrap(),
        ],
        0,
    );
    assert_eq!(hinted["offset"], 0, "{hinted:#}");
    assert_eq!(
        texts(&json(&scenario, &["trace", "--correlation-id", "checkout-7"], 0), "state"),
        ["published"; 6]
    );
}

#[test]
fn trace_tells_missing_from_expired_and_compacted() {
    let scenario = Scenario::new();
    scenario.kafka.create_topic_with(
        &scenario.topic_of("state"),
        1,
        &[("cleanup.policy", "compact")],
    );
    // With `retention.bytes` set, even a recent record can have expired.
    scenario.kafka.alter_topic(&scenario.topic(), &[("retention.bytes", "1000000000")]);
    let _relay = scenario.start();
    let expired = scenario.insert(order("a"));
    let first = scenario.wait_for_records(1).remove(0);
    scenario.insert(order("a"));
    scenario.wait_for_records(2);
    expire(&scenario, &first.topic, first.partition, first.offset + 1);
    let state = |key| order(key).with_aggregate_type("state");
    let gone = insert_unseen(&scenario, &[order("a"), state("replaced"), state("last")]);
    scenario.insert(state("replaced"));
    scenario.wait_until_caught_up();
    std::thread::scope(|scope| {
        for (id, state) in [
            (&expired, "expired"),
            (&gone[0], "missing"),
            (&gone[1], "compacted"),
            (&gone[2], "missing"),
        ] {
            let scenario = &scenario;
            scope.spawn(move || trace(scenario, id, state));
        }
    });

    // The row's time is later than its record's, so the search starts past the record.
    // `--max-records` then ends the wider search before it finds the record.
    let ahead = scenario.insert_all(&[order("a"), order("a"), order("a")]).remove(0);
    scenario.db.execute("UPDATE outbox SET created_at = now() + interval '1 hour'");
    scenario.wait_until_caught_up();
    assert_eq!(json(&scenario, &["trace", &ahead, "--max-records", "1"], 0)["state"], "unknown");
}

#[test]
fn a_killed_trace_leaves_no_statement_running() {
    let scenario = Scenario::new();
    let mut locker = scenario.db.connect();
    locker.batch_execute("BEGIN; LOCK outbox").unwrap();
    let is_searching = || {
        scenario.db.is_true(
            "SELECT EXISTS (SELECT FROM pg_stat_activity
                            WHERE datname = current_database() AND wait_event = 'relation')",
        )
    };
    let tracing = Relay::spawn(&mut scenario.command(&["trace", "--correlation-id", "c"]));
    wait_until("the search to start", is_searching);
    drop(tracing);
    wait_until("the search to end", || !is_searching());
}

#[test]
fn an_event_is_found_behind_more_recent_records_than_may_be_read() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let burst = || scenario.insert_all(&Vec::from_iter((0..300).map(|_| order("busy"))));
    burst();
    let id = scenario.insert(order("busy"));
    burst();
    scenario.wait_for_records(601);
    let trace = json(&scenario, &["trace", &id, "--max-records", "50"], 0);
    assert_eq!(
        (&trace["state"], &trace["offset"]),
        (&"published".into(), &300.into()),
        "{trace:#}"
    );
    let unknown = json(&scenario, &["trace", &order("other").id, "--max-records", "50"], 0);
    assert_has(
        unknown["detail"].as_str().unwrap(),
        &["not in the table, nor among", "`postrider trace`"],
    );
}

#[test]
fn a_malformed_id_is_called_that_and_a_deleted_row_changes_no_answer() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let of_checkout = |key| Event { correlation_id: Some("checkout".into()), ..order(key) };
    let ids = [of_checkout("a"), of_checkout("b")].map(|event| scenario.insert(event));
    let letters = scenario.insert_all(&[order("c").invalid(), order("c")]);
    scenario.wait_until_caught_up();
    scenario
        .db
        .execute(&format!("DELETE FROM outbox WHERE id IN ('{}', '{}')", ids[0], letters[1]));

    let trace = |id: &str| json(&scenario, &["trace", id], 0);
    for malformed in
        [&ids[1][..35], &format!("\"{}\"", ids[1]), &format!("{}\u{200B}", ids[1]), "hello"]
    {
        let found = trace(malformed);
        assert_eq!(found["state"], "malformed", "{found:#}");
        assert_has(found["detail"].as_str().unwrap(), &["not a valid uuid"]);
    }
    assert_eq!(trace(&ids[0].to_uppercase())["state"], "published");
    let held = trace(&letters[1].to_uppercase());
    assert_has(held["detail"].as_str().unwrap(), &[&format!("behind dead letter {}", letters[0])]);
    let both = json(&scenario, &["trace", "--correlation-id", "checkout"], 0);
    assert_eq!(texts(&both, "id"), ids, "{both:#}");
    let part = json(&scenario, &["trace", "--correlation-id", "checkout", "--max-records", "1"], 0);
    assert_eq!([&both[0]["may_lack_events"], &part[0]["may_lack_events"]], [false, true]);
}
