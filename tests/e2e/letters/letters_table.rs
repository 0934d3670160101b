//! Who creates the dead-letter table, and what happens when someone else changes it.

use std::process::Command;

use super::letter_fixtures::*;
use crate::harness::*;

#[test]
fn printed_migration_is_all_that_a_role_which_may_create_nothing_needs() {
    let scenario = Scenario::new();
    let role = scenario.postgres.create_role(Login::Scram, "secret", "REPLICATION");
    scenario.db.execute(&format!(
        "CREATE PUBLICATION {} FOR TABLE outbox; GRANT SELECT ON outbox TO {role}",
        scenario.publication()
    ));
    scenario.set("postgres.url", scenario.db.as_user(&role, "secret").url());
    scenario.set("postgres.create", false).set("postgres.schema", "Relay's own");
    let output = scenario.run(&["run"]);
    assert_eq!(output.status, 2, "{output:?}");
    assert_mentions(&output.stderr, &["postgres.create", "CREATE TABLE dead_letters"]);

    let script = scenario.run(&["setup", "--print"]).success().stdout;
    let mut psql = Command::new(scenario.postgres.version().program("psql"));
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &scenario.db.url()]);
    Relay::run(&psql, &script).success();
    let _relay = scenario.start();
    let ids = scenario.insert_all(&[order("k").invalid(), order("k")]);
    wait_until("the letters", || open_letters(&scenario).len() == 2);
    replay_corrected(&scenario, &ids[0], &[]).success();
    assert_eq!(ids_of(&scenario, "k"), ids);
    assert_eq!(scenario.db.number(r#"SELECT count(*) FROM "Relay's own".dead_letters"#), 2);
}

#[test]
fn dropped_table_blocks_until_the_loss_is_accepted() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    scenario.insert(order("k").invalid());
    wait_for_letters(&scenario, 1);
    scenario.wait_until_caught_up();
    scenario.db.execute("DROP TABLE postrider.dead_letters");
    assert_mentions(&relay.wait_for_log("blocked"), &["no table dead_letters", "accept-gap"]);
    relay.stop();

    let id = scenario.insert(order("k"));
    scenario.db.execute("DROP SCHEMA postrider CASCADE");
    let output = scenario.run(&["run", "--exit-on-blocked"]);
    assert_eq!(output.status, 3, "{output:?}");
    assert_mentions(&output.stderr, &["Dead letters may be gone", "accept-gap"]);
    assert_eq!(scenario.records(), []);

    scenario.run(&["accept-gap", "--yes"]).success();
    let _relay = scenario.start();
    record_of(&scenario, &id);
}

#[test]
fn letter_that_is_deleted_with_sql_releases_its_key() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    let mut ids = scenario.insert_all(&[order("k").invalid(), order("k")]);
    wait_for_letters(&scenario, 2);
    scenario.db.execute("DELETE FROM postrider.dead_letters WHERE kind = 'misfit'");
    relay.wait_for_log("someone has changed it");
    wait_for_letters(&scenario, 0);
    ids.push(publish(&scenario, order("k")).id().to_owned());
    assert_eq!(ids_of(&scenario, "k"), ids[1..]);
    assert_eq!(count(&scenario, "true"), 1);
}

#[test]
fn relays_that_share_the_table_touch_only_their_own_letters() {
    let scenario = Scenario::new();
    let _first = scenario.start();
    let other = format!("{}b", scenario.name);
    let as_other = |arguments: &[&str]| {
        let mut command = scenario.command(arguments);
        command.env("POSTRIDER_NAME", &other);
        command
    };
    let second = Relay::spawn(&mut as_other(&["run"]));
    second.wait_for_state("streaming");
    let id = scenario.insert(order("k").invalid());
    wait_for_count(&scenario, "true", 2);
    Relay::run(&as_other(&["dlq", "discard", "--all"]), "").success();
    assert_eq!(field_values(&open_letters(&scenario), "id"), [id]);
    assert_eq!(count(&scenario, "closed_at IS NULL"), 1);
}

/// A query plan that trusted these stale statistics would exceed the relay's statement deadline.
#[test]
fn many_letters_are_replayed_although_the_statistics_say_that_none_is_open() {
    const FLOOD: usize = 6000;
    let scenario = Scenario::new();
    let relay = scenario.set("bad_events.max_open", 2 * FLOOD).start();
    let id = scenario.insert(order("k").invalid());
    wait_for_letters(&scenario, 1);
    dlq(&scenario, &["discard", &id]).success();
    scenario.db.execute("ALTER TABLE postrider.dead_letters SET (autovacuum_enabled = off)");
    scenario.db.execute("VACUUM ANALYZE postrider.dead_letters");
    scenario.db.execute(&format!(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload)
         SELECT gen_random_uuid(), 'order', n % {}, 'Misspelt', {} FROM generate_series(1, {FLOOD}) n",
        FLOOD / 3,
        literal(&order("k").payload.unwrap())
    ));
    wait_for_count(&scenario, "closed_at IS NULL", FLOOD);

    scenario.write_schema("OrderCreated", order_schema(&[optional("note")]));
    wait_for_count(&scenario, "attempts > 1 AND request IS NULL", FLOOD / 3);
    let output = dlq(&scenario, &["replay", "--all", "--set", "type=OrderCreated"]);
    assert_eq!(output.success().stdout, format!("{FLOOD} replayed\n"));
    assert_eq!(scenario.records().len(), FLOOD);
    assert!(!relay.log().contains("waiting"), "{}", relay.log());
}
