//! Removing closed letters, and erasing a key's.

use serde_json::json;

use super::letter_fixtures::*;
use crate::commands::support::json;
use crate::harness::*;
use crate::relaying::assert_has;

#[test]
fn only_letters_that_were_closed_long_enough_ago_are_removed() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let ids = scenario.insert_all(&["old", "new", "open"].map(|key| order(key).invalid()));
    wait_for_letters(&scenario, 3);
    dlq(&scenario, &["discard", &ids[0]]).success();
    replay_corrected(&scenario, &ids[1], &[]).success();
    scenario.db.execute(
        "UPDATE postrider.dead_letters SET stored_at = now() - interval '9 days',
             closed_at = CASE event_key WHEN 'old' THEN now() - interval '8 days' ELSE closed_at END",
    );
    let purge = |more: &[&str]| dlq(&scenario, &[&["purge", "--older-than", "7d"], more].concat());
    assert_has(&purge(&[]).stderr, &["--yes", "`audit --repair` would send it"]);
    assert_has(&purge(&["--dry-run"]).success().stdout, &["Would remove 1 closed letter"]);
    assert_eq!(count(&scenario, "true"), 3);
    assert_eq!(
        purge(&["--yes", "--json"]).success().json(),
        json!({"replayed": 0, "discarded": 1})
    );
    assert_eq!(count(&scenario, "event_key <> 'old'"), 2);

    relay.stop();
    let relay = scenario.set("bad_events.keep_closed", "1s").start();
    wait_for_count(&scenario, "true", 1);
    relay.kill();
    let _relay = scenario.start();
    replay_corrected(&scenario, &ids[2], &["--wait", "0s"]).success();
    assert_eq!(scenario.wait_for_records(2).len(), 2);
}

#[test]
fn erasing_leaves_nothing_of_a_key_and_publishes_none_of_its_open_letters() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let closed = scenario.insert(order("ana@example.com").invalid());
    wait_for_letters(&scenario, 1);
    replay_corrected(&scenario, &closed, &[]).success();
    let open = scenario.insert_all(&[
        order("ana@example.com").invalid(),
        order("ana@example.com"),
        order("bo").invalid(),
    ]);
    wait_for_letters(&scenario, 3);
    let digest = scenario
        .db
        .text("SELECT min(lane::text) FROM postrider.dead_letters WHERE event_key <> 'bo'")
        .unwrap();
    relay.stop();

    let erase = |flag| {
        json(&scenario, &["dlq", "erase", "--key", "ana@example.com", "--wait", "0s", flag], 0)
    };
    assert_eq!(dlq(&scenario, &["erase", "--key", "ana@example.com"]).status, 2);
    let planned = erase("--dry-run");
    assert_eq!([&planned["open"], &planned["closed"]], [2, 1]);
    assert_has(&planned["out_of_reach"].to_string(), &["Kafka", "backups"]);
    let traces = "dead_letters::text || encode(coalesce(payload, '') || coalesce(corrected_payload, ''), 'escape')";
    assert_eq!(count(&scenario, &format!("{traces} ~ 'ana@'")), 3);
    assert_eq!(erase("--yes")["pending"], true);
    assert_eq!(count(&scenario, &format!("{traces} ~ 'ana@|fixed'")), 0);

    // A replay neither brings the content back, nor cancels the discard.
    dlq(&scenario, &["replay", &open[0], "--from-outbox", "--wait", "0s"]).success();
    assert_eq!(count(&scenario, &format!("{traces} ~ 'ana@'")), 0);
    let _relay = scenario.start();
    wait_for_count(&scenario, "closed_as = 'discarded'", 2);
    assert_eq!(field_values(&wait_for_letters(&scenario, 1), "id"), [&open[2]]);
    erase("--yes");
    assert_eq!(count(&scenario, &format!("lane = '{digest}'")), 0);
    let next = scenario.insert(order("ana@example.com"));
    scenario.wait_for_records(2);
    assert_eq!(ids_of(&scenario, "ana@example.com"), [closed, next]);
    assert_eq!(json(&scenario, &["trace", &open[1]], 0)["state"], "discarded");
}
