use super::support::unreachable;
use crate::harness::{Login, Port, Relay, Scenario, order, wait_until};

/// Counts the slots, the publications, the relay's schema and its checkpoint topic, in that order.
fn count_relay_objects(scenario: &Scenario) -> [i64; 4] {
    let count = |from: &str| scenario.db.number(&format!("SELECT count(*) FROM {from}"));
    [
        count("pg_replication_slots WHERE database = current_database()"),
        count("pg_publication"),
        count("pg_namespace WHERE nspname = 'postrider'"),
        scenario.kafka.topics().contains(&scenario.checkpoint_topic()).into(),
    ]
}

#[test]
fn teardown_removes_a_stopped_relay_so_that_a_new_one_starts_afresh() {
    let scenario = Scenario::new();
    let relay = scenario.start();
    scenario.insert_all(&[order("a").invalid(), order("b")]);
    scenario.wait_for_records(1);
    let running = scenario.run(&["teardown", "--yes"]);
    assert!(running.status == 1 && running.stderr.contains("in use"), "{running:#?}");
    relay.stop();
    scenario.insert(order("c"));

    let plan = scenario.run(&["teardown", "--dry-run"]).success().stdout;
    assert!(
        plan.contains("dead letters, 1 in all") && plan.contains("Up to 1 event or change"),
        "{plan}"
    );
    assert_eq!(scenario.run(&["teardown"]).status, 2, "with no terminal to ask on");
    let closed = Port::reserve();
    let without = |side| {
        let (name, value) = unreachable(side, &scenario, &closed);
        Relay::run(scenario.command(&["teardown", "--yes"]).env(name, value), "")
    };
    let partial = without("postgres");
    assert!(
        partial.status == 1 && partial.stdout.contains("Could not see PostgreSQL"),
        "{partial:#?}"
    );
    assert_eq!(count_relay_objects(&scenario), [1, 1, 1, 1]);

    let partial = without("kafka");
    assert!(partial.status == 1 && partial.stdout.contains("Could not see Kafka"), "{partial:#?}");
    assert_eq!(count_relay_objects(&scenario), [0, 0, 0, 1]);
    scenario.run(&["teardown", "--yes"]).success();
    wait_until("the checkpoint topic to go", || count_relay_objects(&scenario) == [0; 4]);
    assert_eq!(scenario.run(&["teardown"]).success().stdout, "There is nothing to remove.\n");
    assert_eq!(
        (scenario.db.number("SELECT count(*) FROM outbox"), scenario.records().len()),
        (3, 1)
    );

    scenario.set("outbox.existing_rows", "skip");
    let _relay = scenario.start();
    scenario.insert(order("d"));
    assert_eq!(scenario.wait_for_records(2).len(), 2);
}

#[test]
fn teardown_removes_nothing_unless_it_may_remove_everything() {
    let scenario = Scenario::new();
    scenario.run(&["setup"]).success();
    let role =
        scenario.postgres.create_role(Login::Md5, "pw", "REPLICATION IN ROLE pg_read_all_data");
    scenario.set("postgres.url", scenario.db.as_user(&role, "pw").url());
    let refused = scenario.run(&["teardown", "--yes"]);
    assert_eq!((count_relay_objects(&scenario), refused.status), ([1; 4], 2), "{refused:#?}");
    assert!(refused.stderr.contains("DROP PUBLICATION"), "{refused:#?}");
    assert_eq!(scenario.run(&["teardown", "--dry-run"]).status, 2);

    scenario.db.execute(&format!(
        "ALTER PUBLICATION {} OWNER TO {role}; ALTER SCHEMA postrider OWNER TO {role};
         ALTER ROLE {role} NOREPLICATION",
        scenario.publication()
    ));
    let refused = scenario.run(&["teardown", "--dry-run"]);
    assert!(refused.status == 2 && refused.stderr.contains("replication slot"), "{refused:#?}");
    scenario.db.execute(&format!("ALTER ROLE {role} REPLICATION"));
    scenario.run(&["teardown", "--dry-run"]).success();
    assert_eq!(count_relay_objects(&scenario), [1; 4]);
    scenario.run(&["teardown", "--yes"]).success();
    assert_eq!(count_relay_objects(&scenario)[..3], [0; 3]);
}

#[test]
fn teardown_leaves_what_others_use() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE stock (id int PRIMARY KEY); CREATE PUBLICATION shared FOR TABLE outbox, stock");
    scenario.set("postgres.publication", "shared");
    scenario.run(&["setup"]).success();
    let id = scenario.insert(order("a"));
    let refused = scenario.run(&["resend", &id]);
    assert!(refused.status == 2 && refused.stderr.contains("ADD TABLE"), "{refused:#?}");
    assert_eq!(scenario.db.number("SELECT count(*) FROM pg_publication_tables"), 2);
    scenario.db.execute("DELETE FROM outbox");
    let sibling = format!("{}b", scenario.name);
    // Beside a stopped relay on the same outbox, a new name would count as a rename.
    let relay = scenario.start();
    Relay::run(scenario.command(&["setup"]).env("POSTRIDER_NAME", &sibling), "").success();
    relay.stop();

    // Staging shares production's relay name and Kafka cluster, but has its own database.
    let staging = scenario.postgres.admin().url();
    let mut command = scenario.command(&["teardown", "--yes"]);
    command.env("POSTRIDER_POSTGRES__URL", staging).env("POSTRIDER_POSTGRES__SLOT", "staging");
    assert!(Relay::run(&command, "").success().stdout.contains("keeping topic"));
    assert_eq!(count_relay_objects(&scenario), [2, 1, 1, 1]);

    let said = scenario.run(&["teardown", "--yes"]).success().stdout;
    assert!(said.contains("keeping publication shared") && said.contains(&sibling), "{said}");
    wait_until("the checkpoint topic to go", || count_relay_objects(&scenario) == [1, 1, 1, 0]);
    assert_eq!(scenario.db.column("SELECT name FROM postrider.relays"), [sibling]);
}

#[test]
fn objects_that_only_share_the_relays_names_are_neither_adopted_nor_removed() {
    let scenario = Scenario::new();
    let db = &scenario.db;
    let theirs = "CREATE TABLE postrider.resends (mail text)";
    db.execute(&format!(
        "CREATE SCHEMA postrider; {theirs}; CREATE TABLE stock (id int PRIMARY KEY);
         CREATE PUBLICATION {} FOR TABLE outbox, stock",
        scenario.publication()
    ));
    let refused = scenario.run(&["setup"]);
    assert!(refused.status != 0 && refused.stderr.contains("another program"), "{refused:#?}");
    db.execute("DROP TABLE postrider.resends");
    scenario.run(&["setup"]).success();
    db.execute(&format!("DROP TABLE postrider.resends; {theirs}"));

    let empty = scenario.topic_of("empty");
    scenario.kafka.create_topic(&empty, 1);
    scenario.set("kafka.checkpoint_topic", empty.as_str());
    let said = scenario.run(&["teardown", "--yes"]).success().stdout;
    assert!(said.contains(&format!("keeping topic {empty}")), "{said}");
    assert_eq!(count_relay_objects(&scenario)[..3], [0, 1, 1]);
    assert_eq!(
        db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'postrider'"),
        ["resends"]
    );
}

#[test]
fn teardown_leaves_the_publication_of_a_relay_whose_name_ends_in_tables() {
    let scenario = Scenario::new();
    let other = format!("{}_tables", scenario.slot());
    scenario.db.execute(&format!("CREATE PUBLICATION {other} FOR TABLE outbox"));
    scenario
        .db
        .execute(&format!("SELECT pg_create_logical_replication_slot('{other}', 'pgoutput')"));
    let done = scenario.run(&["teardown", "--yes"]).success();
    assert_eq!(scenario.db.column("SELECT pubname FROM pg_publication"), [other], "{done:#?}");
}
