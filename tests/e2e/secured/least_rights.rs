//! Each feature with exactly the rights that docs/reference/rights.md gives it, and no superuser.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::broker::BROKER;
use super::rights::{self, User, notice_topic};
use super::{assert_has_no_letter, assert_waits, run, spawn};
use crate::applications::markdown::blocks;
use crate::commands::support::{commit_offset, insert_unseen, texts};
use crate::failover::two_ids::{heavy_load, second_id, wait_for_second_id};
use crate::harness::{Acl, Event, Process, Relay, Scenario, order, shell, wait_until};
use crate::letters::letter_fixtures::wait_for_letters;
use crate::tables::fixtures::{add_tables, capturing, change_events, topic_of};

const CUSTOMERS: &str =
    "CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (1)";

fn start(scenario: &Scenario, user: &User) -> Relay {
    let relay = spawn(scenario, &user.login);
    relay.wait_for_state("streaming");
    relay
}

/// Runs a command as a new user with only the rights of `feature`, and returns its JSON report, in
/// which nothing may be `unseen`.
#[track_caller]
fn report(scenario: &Scenario, feature: &str, arguments: &[&str]) -> Value {
    let user = User::with_rights_for(scenario, &[feature]);
    let report = run(scenario, &user.login, &[arguments, &["--json"]].concat()).success().json();
    assert!(report["unseen"].as_array().is_none_or(Vec::is_empty), "{report:#}");
    report
}

#[track_caller]
fn assert_no_permission_error(relay: &Relay) {
    let log = relay.log();
    assert_eq!(log.lines().find(|line| line.contains("42501") || line.contains("uthoriz")), None);
}

#[test]
fn a_relay_that_creates_nothing_needs_few_rights_and_names_those_it_lacks() {
    let scenario = BROKER.scenario();
    scenario.set("bad_events.policy", "stop").set("outbox.existing_rows", "skip");
    scenario.set("postgres.create", false).run(&["setup"]).success();
    let user = User::with_rights_for(&scenario, &["run"]);
    let relay = start(&scenario, &user);
    scenario.insert(order("key"));
    scenario.wait_for_records(1);
    relay.stop();
    assert_no_permission_error(&relay);

    scenario.set("delivery", "exactly-once");
    let diagnosis = || run(&scenario, &user.login, &["doctor", "--json"]).json();
    assert!(texts(&diagnosis()["findings"], "check").contains(&"transactional-id"));
    assert_waits(&spawn(&scenario, &user.login), "Kafka transactions", "ACLs");
    user.add_rights_for(&scenario, &["exactly-once"]);
    let allowed = diagnosis();
    assert_eq!(allowed["ok"], true, "{allowed:#}");
    assert!(allowed["passed"].as_array().unwrap().contains(&"transactional-id".into()));

    // With another slot, `doctor` sees no leader, so it checks the transactional id while this
    // relay uses it.
    let relay = start(&scenario, &user);
    let session = scenario.db.slot_value(&scenario.slot(), "active_pid");
    let elsewhere = [&user.login[..], &[("POSTRIDER_POSTGRES__SLOT".into(), "other".into())]];
    let tried = run(&scenario, &elsewhere.concat(), &["doctor", "--json"]).json();
    assert!(tried["passed"].as_array().unwrap().contains(&"transactional-id".into()));
    scenario.insert(order("key"));
    scenario.wait_for_records(2);
    assert_eq!(scenario.db.slot_value(&scenario.slot(), "active_pid"), session);
    assert_no_permission_error(&relay);
}

#[test]
fn one_transactional_id_is_enough_until_a_leader_has_used_the_second() {
    let scenario = BROKER.scenario();
    scenario.set("bad_events.policy", "stop").set("outbox.existing_rows", "skip");
    scenario
        .set("delivery", "exactly-once")
        .set("postgres.create", false)
        .run(&["setup"])
        .success();
    let [with_one, with_both] =
        [(); 2].map(|()| User::with_rights_for(&scenario, &["run", "exactly-once"]));
    let second = Acl::new("transactional-id", &second_id(&scenario), false, "Write");
    scenario.kafka.allow(&with_both.name, &second);
    let relay = start(&scenario, &with_one);
    let writers = scenario.write(heavy_load());
    relay.wait_for_log(&format!("grant this user Write on transactional id {}", second.name));
    writers.wait_for_more(100);
    scenario.wait_until_caught_up();
    assert_eq!(relay.log().matches("leading in term").count(), 1);
    relay.stop();

    let relay = start(&scenario, &with_both);
    wait_for_second_id(&scenario);
    relay.kill();
    let ledger = writers.finish();
    wait_until("doctor names the second id", || {
        let findings =
            run(&scenario, &with_one.login, &["doctor", "--json"]).json()["findings"].to_string();
        findings.contains(&format!("Write on transactional id {}", second.name))
    });
    let relay = spawn(&scenario, &with_one.login);
    assert_waits(&relay, &second.name, "grant that right");
    scenario.kafka.allow(&with_one.name, &second);
    scenario.verify(&ledger);
}

#[test]
fn an_event_waits_for_its_topics_acls_and_is_not_dead_lettered() {
    let scenario = BROKER.scenario();
    let topic = format!("withheld.{}", scenario.name);
    scenario.set("outbox.topic", topic.as_str()).set("kafka.topics.missing_after", "0s");
    scenario.run(&["setup"]).success();
    let user = User::with_rights_for(&scenario, &["run", "dead letters"]);
    let allow =
        |operation| scenario.kafka.allow(&user.name, &Acl::new("topic", &topic, false, operation));
    let id = scenario.insert(order("key"));
    let relay = spawn(&scenario, &user.login);
    assert_waits(&relay, "does not let this user see", "ACLs");
    allow("Describe");
    assert_waits(&relay, "uthorization failed", "ACLs");
    allow("Write");
    assert_eq!(scenario.kafka.wait_for_records(&topic, 1)[0].id(), id);
    assert_has_no_letter(&scenario);
}

#[test]
fn takeover_check_warns_if_it_may_not_read_the_topic() {
    let scenario = BROKER.scenario();
    scenario.set("kafka.check_takeover", true).run(&["setup"]).success();
    scenario.kafka.produce(&scenario.topic(), Some(b"key"), Some(b"not Avro"));
    let relay = start(&scenario, &User::with_rights_for(&scenario, &["run", "dead letters"]));
    scenario.insert(order("key"));
    scenario.wait_for_records(2);
    relay.wait_for_log("which this user may not read");
}

#[test]
fn a_relay_creates_all_that_it_needs_and_teardown_removes_it() {
    let scenario = BROKER.scenario();
    scenario.set("kafka.topics.create", true).set("outbox.existing_rows", "publish");
    let topic = scenario.topic_of("new");
    scenario.insert(order("key").with_aggregate_type("new"));
    let features = ["run", "existing rows", "creating things", "creating topics"];
    let user = User::with_rights_for(&scenario, &features);
    let relay = start(&scenario, &user);
    wait_until("the topic", || scenario.kafka.partitions(&topic) > 0);
    scenario.kafka.wait_for_records(&topic, 1);
    relay.stop();
    assert_no_permission_error(&relay);

    user.add_rights_for(&scenario, &["teardown"]);
    run(&scenario, &user.login, &["teardown", "--yes"]).success();
    assert_eq!(scenario.slot_position(), None);
    wait_until("the topic to go", || scenario.kafka.partitions(&scenario.checkpoint_topic()) == 0);
}

#[test]
fn tables_are_snapshotted_and_streamed_whoever_creates_their_publication() {
    for creates in [false, true] {
        let scenario = capturing(BROKER.scenario(), &["customers"], CUSTOMERS);
        scenario.set("kafka.topics.create", false).set("bad_events.policy", "stop");
        scenario.kafka.create_topic(&topic_of(&scenario, "customers"), 1);
        if creates {
            scenario.kafka.create_topic_with(
                &scenario.checkpoint_topic(),
                1,
                &[("cleanup.policy", "compact")],
            );
        } else {
            scenario.run(&["setup"]).success();
        }
        let features = &["run", "tables", "choosing tables"][..2 + usize::from(creates)];
        let relay = start(&scenario, &User::with_rights_for(&scenario, features));
        change_events(&scenario, "customers", 1);
        scenario.db.execute("INSERT INTO customers VALUES (2)");
        let events = change_events(&scenario, "customers", 2);
        assert_eq!([&events[0][1], &events[1][1]], ["r", "c"]);
        assert_no_permission_error(&relay);
    }
}

#[test]
fn messages_and_accept_gap_need_only_the_rights_of_run() {
    let scenario = BROKER.scenario();
    scenario.set("outbox.message_prefix", "outbox").set("bad_events.policy", "stop");
    scenario.run(&["setup"]).success();
    let user = User::with_rights_for(&scenario, &["run"]);
    scenario.db.execute(&format!("SELECT pg_drop_replication_slot('{}')", scenario.slot()));
    run(&scenario, &user.login, &["accept-gap", "--yes"]).success();
    let relay = start(&scenario, &user);
    let Event { id, payload, .. } = order("key");
    let message = json!({
        "id": id, "aggregatetype": "order", "aggregateid": "key", "type": "OrderCreated", "payload": payload,
    });
    scenario.db.execute(&format!("SELECT pg_logical_emit_message(true, 'outbox', '{message}')"));
    assert_eq!(scenario.wait_for_records(1)[0].id(), id);
    assert_no_permission_error(&relay);
}

#[test]
fn retention_and_the_lag_metric_work_with_their_rights() {
    let scenario = BROKER.scenario();
    scenario.set("outbox.retention", "2s").set("metrics.consumer_lag", true);
    scenario.run(&["setup"]).success();
    commit_offset(&scenario, &scenario.name, 0, 0);
    let features = ["run", "dead letters", "retention", "consumer lag"];
    let relay = start(&scenario, &User::with_rights_for(&scenario, &features));
    scenario.insert(order("key"));
    wait_until("the row to go", || scenario.db.number("SELECT count(*) FROM outbox") == 0);
    let group = format!("group=\"{}\"", scenario.name);
    wait_until("the lag", || relay.get("/metrics").is_some_and(|it| it.text().contains(&group)));
    assert_no_permission_error(&relay);
}

#[test]
fn each_command_works_for_a_user_with_its_rights_alone() {
    let scenario = &BROKER.scenario();
    scenario.set("postgres.create", false).set("bad_events.topic", notice_topic(scenario));
    scenario.run(&["setup"]).success();
    let own = User::with_rights_for(scenario, &["run", "dead letters", "notices"]);
    let relay = start(scenario, &own);
    let ids = scenario.insert_all(&[order("good"), order("bad").invalid(), order("bad")]);
    wait_for_letters(scenario, 2);
    scenario.kafka.wait_for_records(&notice_topic(scenario), 1);
    let partition = scenario.wait_for_records(1)[0].partition;
    commit_offset(scenario, &scenario.name, partition, 1);

    let stranger = User::with_rights_for(scenario, &[]);
    for arguments in [&["dlq", "list"][..], &["audit"], &["tail", &scenario.topic()]] {
        assert_ne!(run(scenario, &stranger.login, arguments).status, 0, "{arguments:?}");
    }
    let status = report(scenario, "status", &["status"]);
    assert_eq!(json!([status["state"], status["dead_letters"]]), json!(["streaming", 2]));
    assert_eq!(status["leader"]["pid"], relay.pid());
    assert_eq!(texts(&status["consumer_groups"], "group"), [&scenario.name]);
    let trace = report(scenario, "trace", &["trace", &ids[0]]);
    assert_eq!(
        json!([trace["state"], trace["consumer_groups"][0]["passed"]]),
        json!(["published", true])
    );
    assert_eq!(report(scenario, "audit", &["audit"])["counts"]["published"], 1);
    assert_eq!(
        report(scenario, "tail", &["tail", "--from-beginning", "--count", "1"])["id"],
        ids[0]
    );
    assert_eq!(texts(&report(scenario, "dlq list", &["dlq", "list"]), "id"), ids[1..]);
    assert_eq!(report(scenario, "dlq list", &["dlq", "show", &ids[1]])["kind"], "misfit");
    assert_eq!(
        report(scenario, "dlq replay", &["dlq", "discard", &ids[1]])[0]["state"],
        "discarded"
    );
    let bad = order("fixed").invalid();
    let file = scenario.folder.write("payload", order("fixed").payload.unwrap());
    scenario.insert(bad.clone());
    wait_until("the letter", || scenario.run(&["dlq", "show", &bad.id]).status == 0);
    let replay = ["dlq", "replay", &bad.id, "--payload", file.to_str().unwrap()];
    assert_eq!(report(scenario, "dlq replay", &replay)[0]["state"], "replayed");
    let repairer = User::with_rights_for(scenario, &["resend"]);
    run(scenario, &repairer.login, &["resend", &ids[0], "--yes"]).success();
    scenario.wait_for_records(4);
    assert_no_permission_error(&relay);

    own.add_rights_for(scenario, &["doctor"]);
    let diagnosis = run(scenario, &own.login, &["doctor", "--json"]).success().json();
    let checks = texts(&diagnosis["findings"], "check");
    assert!(!checks.contains(&"privileges") && !checks.contains(&"kafka-rights"), "{diagnosis:#}");

    insert_unseen(scenario, &[order("lost")]);
    repairer.add_rights_for(scenario, &["audit"]);
    let repair = run(scenario, &repairer.login, &["audit", "--repair", "--json"]).success().json();
    assert_eq!(repair["repair"]["rows"], 1);
}

#[test]
fn letters_are_repaired_and_removed_and_the_relay_is_paused_and_moved_with_their_rights_alone() {
    let scenario = &BROKER.scenario();
    scenario.set("postgres.slot", scenario.slot()).set("postgres.publication", scenario.slot());
    for command in ["setup", "pause", "resume"] {
        scenario.run(&[command]).success();
    }
    let own = User::with_rights_for(scenario, &["run", "dead letters"]);
    let relay = start(scenario, &own);
    let ids = scenario.insert_all(&["a", "b", "c"].map(|key| order(key).invalid()));
    wait_for_letters(scenario, 3);
    let payload = order("any").payload.unwrap();
    let reader = User::with_rights_for(scenario, &["dlq list"]);
    assert_eq!(report(scenario, "dlq list", &["dlq", "summary"])["open"], 3);
    let mut line = run(scenario, &reader.login, &["dlq", "export", &ids[0]]).success().json();
    line["payload"] = serde_json::from_str(&payload).unwrap();
    let file = scenario.folder.write("fixed.jsonl", line.to_string());
    assert_eq!(
        report(scenario, "dlq import", &["dlq", "import", file.to_str().unwrap()])[0]["state"],
        "replayed"
    );
    scenario.db.execute(&format!("UPDATE outbox SET payload = '{payload}'"));
    let rereader = User::with_rights_for(scenario, &["dlq import", "existing rows"]);
    run(scenario, &rereader.login, &["dlq", "replay", &ids[1], "--from-outbox"]).success();
    assert_eq!(report(scenario, "dlq replay", &["dlq", "erase", "--key", "c", "--yes"])["open"], 1);
    let purged = report(scenario, "dlq purge", &["dlq", "purge", "--older-than", "0s", "--yes"]);
    assert_eq!(purged, json!({"replayed": 2, "discarded": 1}));

    let operator = User::with_rights_for(scenario, &["pause"]);
    for (command, state) in [("pause", "paused"), ("resume", "streaming")] {
        run(scenario, &operator.login, &[command]).success();
        relay.wait_for_state(state);
    }
    relay.stop();
    assert_no_permission_error(&relay);

    std::fs::copy(scenario.folder.join("postrider.toml"), scenario.folder.join("old.toml"))
        .unwrap();
    let topic = format!("moved.{}", scenario.name);
    scenario.kafka.create_topic_with(&topic, 1, &[("cleanup.policy", "compact")]);
    for operation in ["Read", "Write", "DescribeConfigs"] {
        scenario.kafka.allow(&own.name, &Acl::new("topic", &topic, false, operation));
    }
    scenario.set("name", format!("{}_moved", scenario.name)).set("kafka.checkpoint_topic", topic);
    run(scenario, &own.login, &["move", "--from", "old.toml", "--yes"]).success();
    let _relay = start(scenario, &own);
    scenario.insert(order("d"));
    scenario.wait_for_records(3);
}

#[test]
fn the_guides_steps_give_the_relay_all_the_rights_that_it_needs() {
    let guide = include_str!("../../../docs/guides/least-rights.md");
    let [create_role, prepare, extract, start] = blocks(guide, ["sql", "sh", "sh", "sh"]);
    let scenario = BROKER.scenario();
    let role = &format!("relay_{}", scenario.db.name);
    scenario.db.execute(&create_role.replace("relay", role));
    scenario
        .set("postgres.create", false)
        .set("kafka.topics.create", false)
        .set("delivery", "exactly-once");
    let login = rights::login(&scenario, role, "choose one");
    let typed = |script: &str| {
        let admin = format!("'{}'", scenario.db.url());
        let mut command =
            shell(&scenario.folder, &script.replace("postgres://admin@db/shop", &admin));
        command.envs(login.iter().cloned());
        command
    };
    Process::run(&typed(&format!("{prepare}{extract}"))).success();
    let for_kafka = std::fs::read_to_string(scenario.folder.join("kafka.sh")).unwrap();
    assert!(!for_kafka.contains("--operation Create"), "{for_kafka}");
    assert!(for_kafka.contains(&format!("--create --topic {}", scenario.checkpoint_topic())));
    scenario.kafka.create_topic_with(
        &scenario.checkpoint_topic(),
        1,
        &[("cleanup.policy", "compact")],
    );
    printed_acls(&for_kafka).iter().for_each(|acl| scenario.kafka.allow(role, acl));

    let relay = Relay::spawn(&mut typed(&start.replace("postrider run", "exec postrider run")));
    relay.wait_for_state("streaming");
    scenario.insert_all(&[order("good"), order("bad").invalid()]);
    scenario.wait_for_records(1);
    wait_for_letters(&scenario, 1);
    assert_no_permission_error(&relay);
}

/// Lists a role's privileges on relations and schemas, and its REPLICATION attribute.
fn privileges(scenario: &Scenario, role: &str) -> Vec<String> {
    scenario.db.column(&format!(
        "SELECT name || ' ' || privilege_type
         FROM (SELECT oid::regclass::text, relacl FROM pg_class
               UNION ALL SELECT nspname, nspacl FROM pg_namespace) AS objects (name, acl), aclexplode(acl)
         WHERE grantee = '{role}'::regrole
         UNION SELECT 'REPLICATION' FROM pg_roles WHERE rolname = '{role}' AND rolreplication ORDER BY 1"
    ))
}

/// The ACLs in the output of `setup --print`, except `Describe`, which `Write` implies.
fn printed_acls(script: &str) -> BTreeSet<Acl> {
    let mut acls = BTreeSet::new();
    for line in script.lines().filter_map(|line| line.split_once("User:postrider --")) {
        let (resource, rest) = line.1.split_once(" '").unwrap();
        let (name, rest) = rest.split_once('\'').unwrap();
        let operations = rest.split(" --operation ").skip(1).filter(|it| *it != "Describe");
        acls.extend(operations.map(|it| Acl::new(resource, name, rest.contains("prefixed"), it)));
    }
    acls
}

#[test]
fn setup_prints_the_rights_that_the_page_lists() {
    let scenario = Scenario::new();
    let (printed, listed) = (rights::new_role(&scenario), rights::new_role(&scenario));
    scenario
        .set("postgres.url", scenario.db.as_user(&printed, "pw").url())
        .set("delivery", "exactly-once")
        .set("outbox.retention", "7d")
        .set("bad_events.topic", notice_topic(&scenario))
        .set("kafka.topics.create", true)
        .set("metrics.consumer_lag", true);
    scenario.db.execute(CUSTOMERS);
    add_tables(&scenario, &["/public.cus.*/"]);
    scenario.set("tables.topic_prefix", "cdc");
    let script = scenario.run(&["setup", "--print"]).success().stdout;
    scenario.db.execute(script.split("-- The slot sends").next().unwrap());
    let features =
        ["run", "exactly-once", "existing rows", "dead letters", "notices", "retention", "tables"];
    let mut acls = rights::acls(&scenario, &[&features[..], &["creating topics"]].concat());
    let for_events = acls.clone().into_iter().filter(|acl| acl.is_prefix);
    acls.extend(for_events.map(|acl| Acl { name: "cdc.".into(), ..acl }));
    acls.insert(Acl::new("transactional-id", &second_id(&scenario), false, "Write"));
    assert_eq!(printed_acls(&script), acls);
    rights::grant(&scenario, &listed, &features);
    scenario.db.execute(&format!("GRANT INSERT, DELETE ON postrider.resends TO {listed}"));
    rights::grant(&scenario, &listed, &["pause"]);
    assert_eq!(privileges(&scenario, &printed), privileges(&scenario, &listed));
}
