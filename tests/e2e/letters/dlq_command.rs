//! `dlq list`, `show`, `replay` and `discard`.

use serde_json::json;

use super::letter_fixtures::*;
use crate::harness::*;

#[test]
fn list_and_show_print_every_field_of_a_letter_and_filters_select_letters() {
    let scenario = Scenario::new();
    assert_eq!(dlq(&scenario, &["list", "--json"]).success().json(), json!([]));
    let name = &scenario.db.name;
    scenario.db.execute(&format!("ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'"));
    let relay = scenario.start();
    let first = Event { correlation_id: Some("c-1".into()), ..order("a").invalid() };
    let others = [order("a"), order("b").with_type("Refund"), order("c").with_aggregate_type("!")];
    let mut ids = vec![scenario.insert(first)];
    let between = scenario.db.text("SELECT pg_sleep(0.002)::text || to_json(clock_timestamp())");
    let between = between.unwrap().replace('"', "");
    ids.extend(scenario.insert_all(&others));
    let letters = wait_for_letters(&scenario, 4);
    relay.stop();

    let number = letters[2]["number"].to_string();
    let filters: [(&[&str], &[String]); 9] = [
        (&["--key", "a"], &ids[..2]),
        (&["--key", "a", "--kind", "held"], &ids[1..2]),
        (&["--type", "Refund"], &ids[2..3]),
        (&["--topic", &scenario.topic()], &ids[..3]),
        (&["--number", &number], &ids[2..3]),
        (&["--since", &between], &ids[1..]),
        (&["--since", "1h", "--until", &between], &ids[..1]),
        (&["--limit", "3"], &ids[..3]),
        (&["--closed"], &[]),
    ];
    for (filter, expected) in filters {
        let listed = dlq_json(&scenario, &[&["list"], filter].concat());
        assert_eq!(field_values(&listed, "id"), expected, "{filter:?}");
    }
    let table = dlq(&scenario, &["list"]).success().stdout;
    assert_mentions(table.lines().nth(1).unwrap(), &[&ids[0], "open", "misfit", "$.amount_cents"]);

    let shown = dlq(&scenario, &["show", &ids[0], "--json"]).success().json();
    for (field, value) in letters[0].as_object().unwrap() {
        assert_eq!(&shown[field], value);
    }
    assert_eq!(shown["outbox"], "public.outbox");
    assert_eq!(shown["columns"]["correlation_id"], "c-1");
    let row = format!("FROM outbox WHERE id = '{}'", ids[0]);
    assert_eq!(shown["payload"], scenario.db.text(&format!("SELECT payload {row}")).unwrap());
    let committed_at = shown["committed_at"].as_str().unwrap();
    let is_then =
        format!("SELECT abs(extract(epoch FROM created_at - '{committed_at}')) < 60 {row}");
    assert!(scenario.db.is_true(&is_then), "{committed_at}");
    assert_mentions(&dlq(&scenario, &["show", &ids[0]]).success().stdout, &["plenty", "c-1"]);
}

#[test]
fn wrong_requests_and_dry_runs_change_nothing() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let ids = scenario.insert_all(&[order("a").invalid(), order("b").invalid()]);
    let before = wait_for_letters(&scenario, 2);
    scenario.folder.write("fixed.json", order("a").payload.unwrap());
    let mistakes: [(&[&str], i32, &str); 10] = [
        (&["show", "nobody"], 1, "dlq list"),
        (&["discard", &ids[0], "nobody"], 1, "Nothing was changed"),
        (&["discard"], 2, "--all"),
        (&["list", "--kind", "odd"], 2, "invalid-json"),
        (&["list", "--since", "yesterday"], 2, "such as 2h"),
        (&["replay", "--all", "--payload", "fixed.json"], 2, "one letter"),
        (&["replay", &ids[0], "--payload", "absent.json"], 2, "absent.json"),
        (&["replay", &ids[0], "--set", "id=7"], 2, "keeps its id"),
        (&["replay", &ids[0], "--set", "aggregate_type=order"], 2, "did you mean aggregatetype"),
        (&["replay", &ids[0], "--set", "type"], 2, "COLUMN=VALUE"),
    ];
    for (arguments, status, hint) in mistakes {
        let output = dlq(&scenario, arguments);
        assert_eq!(output.status, status, "{arguments:?} {output:?}");
        assert_mentions(&output.stderr, &[hint]);
    }
    assert_eq!(dlq_json(&scenario, &["discard", "--all", "--dry-run"]), before);
    let replay = ["replay", "--key", "b", "--payload", "fixed.json", "--dry-run"];
    assert_eq!(dlq_json(&scenario, &replay), before[1..]);
    assert_eq!(dlq_json(&scenario, &["discard", "--key", "none"]).len(), 0);
    assert_eq!(open_letters(&scenario), before);
}

#[test]
fn replay_keeps_the_id_and_one_that_fails_again_stays_open_with_its_new_reason() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let first = Event { headers: Some(json!({"tenant": "north"})), ..order("k").invalid() };
    let ids = scenario.insert_all(&[first, order("k"), order("k").with_type("Odd"), order("k")]);
    let before = wait_for_letters(&scenario, 4);
    // A replay needs only the dead letter, not the outbox row.
    scenario.db.execute("DELETE FROM outbox");

    scenario.folder.write("wrong.json", "{\"amount_cents\": ");
    let output = dlq(&scenario, &["replay", &ids[0], "--payload", "wrong.json"]);
    assert_eq!(output.status, 1);
    assert_mentions(&output.stdout, &["invalid-json", "an early end"]);
    assert_eq!(open_letters(&scenario)[0]["attempts"], 2);
    assert_eq!(dlq(&scenario, &["replay", &ids[1]]).status, 1, "a held letter went ahead");
    assert_eq!(scenario.records(), []);

    assert_eq!(replay_corrected(&scenario, &ids[0], &[]).success().stdout, "1 replayed\n");
    assert_eq!(field_values(&open_letters(&scenario), "kind"), ["unknown-type", "held"]);
    let record = record_of(&scenario, &ids[0]);
    assert_eq!(scenario.decode(&record)["customer_id"], "fixed");
    assert_eq!(record.header("tenant"), Some("north"));
    assert_eq!(record.header("postrider.position"), before[0]["position"].as_str());

    let replayed = dlq_json(&scenario, &["replay", "--type", "Odd", "--set", "type=OrderCreated"]);
    assert_eq!(field_values(&replayed, "state"), ["replayed"]);
    assert_eq!(ids_of(&scenario, "k"), ids);
    let shown = dlq(&scenario, &["show", &ids[0], "--json"]).success().json();
    assert_mentions(shown["payload"].as_str().unwrap(), &["plenty"]);
    assert_mentions(shown["corrected_payload"].as_str().unwrap(), &["fixed"]);
}

#[test]
fn requests_wait_for_a_stopped_relay_and_closed_letters_record_their_time_and_outcome() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let ids = scenario.insert_all(&[order("k").invalid(), order("k"), order("k"), order("k")]);
    wait_for_letters(&scenario, 4);
    relay.stop();
    let output = dlq(&scenario, &["discard", &ids[2], "--wait", "0s"]).success();
    assert_mentions(&output.stdout, &["1 requested"]);
    replay_corrected(&scenario, &ids[0], &["--wait", "0s"]).success();
    assert_mentions(&dlq(&scenario, &["list"]).stdout, &["to replay", "to discard"]);

    let _relay = scenario.start();
    wait_for_letters(&scenario, 0);
    assert_eq!(ids_of(&scenario, "k"), [&*ids[0], &ids[1], &ids[3]]);
    let closed = dlq_json(&scenario, &["list", "--closed"]);
    assert_eq!(field_values(&closed, "state"), ["replayed", "replayed", "discarded", "replayed"]);
    assert_eq!(closed[2]["requested_by"], scenario.db.text("SELECT current_user").unwrap());
    assert!(
        closed.iter().all(|letter| letter["closed_at"].as_str() > letter["stored_at"].as_str())
    );
    assert_eq!(dlq(&scenario, &["replay", &ids[2]]).status, 1);
}

#[test]
fn binary_payload_tombstone_and_row_without_an_id_come_back_as_they_were() {
    let scenario = Scenario::new();
    scenario.db.execute(
        "ALTER TABLE outbox ALTER payload TYPE bytea USING NULL, DROP CONSTRAINT outbox_pkey;
         ALTER TABLE outbox ALTER id DROP NOT NULL",
    );
    let _relay = scenario.set("encoding.format", "raw").start();
    scenario.db.execute(
        r"INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES ('order', 'k', '\x00ff7b')",
    );
    let tombstone = scenario.insert(Event { payload: None, ..order("k") });
    let letters = wait_for_letters(&scenario, 2);
    let id = field_values(&letters, "id")[0];
    assert_eq!(dlq(&scenario, &["show", id, "--json"]).json()["payload_base64"], "AP97");

    dlq(&scenario, &["replay", id, "--set", &format!("id={id}")]).success();
    let records = scenario.wait_for_records(2);
    let contents: Vec<_> = records.iter().map(|it| (it.id(), it.value.as_deref())).collect();
    assert_eq!(contents, [(id, Some(&[0x00, 0xFF, 0x7B][..])), (&tombstone, None)]);
}

#[test]
fn discard_says_what_it_costs_and_asks_only_on_a_terminal() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let ids = scenario.insert_all(&[order("a").invalid(), order("a"), order("b").invalid()]);
    let before = wait_for_letters(&scenario, 3);
    let declined = on_a_terminal(&scenario, "dlq discard --all", "n\n");
    assert_eq!(open_letters(&scenario), before, "{declined:?}");
    assert_eq!(declined.status, 1);
    assert_mentions(
        &declined.stdout,
        &[&ids[1], "3 letters", "cannot be undone", "1 is only held"],
    );

    let role = scenario.postgres.create_role(Login::Md5, "pw", "IN ROLE pg_read_all_data");
    let mut as_reader = scenario.command(&["dlq", "discard", "--all", "--dry-run"]);
    as_reader.env("POSTRIDER_POSTGRES__URL", scenario.db.as_user(&role, "pw").url());
    let refused = Relay::run(&as_reader, "");
    assert!(refused.status == 2 && refused.stderr.contains("GRANT UPDATE"), "{refused:?}");

    on_a_terminal(&scenario, &format!("dlq discard {}", ids[1]), "y\n").success();
    let with_yes = on_a_terminal(&scenario, "dlq discard --key b --yes", "").success();
    assert!(!with_yes.stdout.contains("[y/N]"), "{with_yes:?}");
    let scripted = dlq(&scenario, &["discard", "--all"]).success();
    assert_eq!(scripted.stdout, "1 discarded\n");
    assert_mentions(&scripted.stderr, &["cannot be undone"]);
}

#[test]
fn hostile_text_stays_text_in_the_table_the_log_and_the_terminal() {
    let hostile = "\u{1B}[2J\u{9B}\u{202E}\nERROR forged'); DROP TABLE outbox; --";
    let scenario = Scenario::new();
    scenario.db.execute("ALTER TABLE outbox ALTER payload TYPE text, ALTER id TYPE text");
    let relay = scenario.start();
    let mut event = order(hostile).with_type(hostile).with_payload(hostile);
    event.correlation_id = Some(hostile.into());
    let other = Event { id: hostile.into(), ..order("k").with_aggregate_type(hostile) };
    let ids = scenario.insert_all(&[event, other]);
    let letters = wait_for_letters(&scenario, 2);
    assert_eq!([&letters[0]["key"], &letters[0]["type"], &letters[1]["id"]], [hostile; 3]);
    assert_eq!(dlq(&scenario, &["show", &ids[0], "--payload"]).stdout, hostile);

    let show = format!("show {}", ids[0]);
    let commands =
        ["list", "list --json", &show, &format!("{show} --payload"), &format!("{show} --json")];
    let shown = |it| on_a_terminal(&scenario, &format!("dlq {it}"), "").success().stdout;
    for text in commands.map(shown).into_iter().chain([relay.log()]) {
        assert!(
            text.contains("forged") && !text.contains(['\u{1B}', '\u{9B}', '\u{202E}']),
            "{text:?}"
        );
    }
    assert_eq!(dlq(&scenario, &["list"]).stdout.lines().count(), 3);
    assert!(!relay.log().contains("\nERROR forged"));
    assert_eq!(dlq(&scenario, &["discard", hostile]).success().stdout, "1 discarded\n");
    assert_eq!(dlq(&scenario, &["discard", "--key", hostile]).success().stdout, "1 discarded\n");
}
