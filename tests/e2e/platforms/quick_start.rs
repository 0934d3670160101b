//! The tutorial, for a role that has a password and no rights.

use crate::applications::markdown::blocks;
use crate::configuring::init::{first_record, without_outbox};
use crate::harness::*;

#[test]
fn the_tutorials_lines_work_with_least_rights_and_prepare_resend() {
    let scenario = without_outbox();
    let tutorial = include_str!("../../../docs/tutorial.md");
    let [_install, steps, run, insert, tail] = blocks(tutorial, ["sh", "sh", "sh", "sql", "sh"]);
    let role = scenario.postgres.create_role(Login::Scram, "secret", "");
    let own = format!("postgres://{role}@{}/{}", scenario.postgres.address(), scenario.db.name);
    let steps = (steps.replace("PASSWORD=...", "PASSWORD=secret"))
        .replace("postgres://relay@db/shop", &own)
        .replace(
            "postgres://admin@db/shop",
            &format!("--set ON_ERROR_STOP=1 '{}'", scenario.db.url()),
        )
        .replace("kafka:9092", &scenario.kafka.brokers())
        .replace("http://registry:8081", &scenario.registry.url());
    let lines = Vec::from_iter(steps.lines());
    let [export, prepare @ ..] = &lines[..] else { panic!("{steps}") };
    let folder = Folder::new("quick-start");
    let typed = |lines: &str| shell(&folder, &format!("{export}\n{lines}"));
    Process::run(&typed(&prepare.join("\n"))).success();
    let relay = Relay::spawn(&mut typed(&format!("exec {run}")));
    relay.wait_for_state("streaming");

    scenario.db.execute(&insert.replace("'order'", &literal(&scenario.name)));
    let topic = format!("outbox.event.{}", scenario.name);
    let record = first_record(&scenario, &relay, &topic);
    assert_eq!(scenario.decode(&record)["amount_cents"], 1990);
    let consumed = Process::run(&typed(&tail.replace("outbox.event.order", &topic))).success();
    assert!(consumed.stdout.contains("1990"), "{consumed:#?}");
    Process::run(&typed(&format!("postrider resend {} --yes", record.id()))).success();
    scenario.kafka.wait_for_records(&topic, 2);
}

#[test]
fn the_printed_script_names_the_role_of_the_url_before_that_role_exists() {
    let scenario = Scenario::new();
    scenario.set("postgres.url", scenario.db.as_user("yet_to_come", "secret").url());
    let script = scenario.run(&["setup", "--print"]).success().stdout;
    assert!(script.contains(r#"ALTER ROLE "yet_to_come" REPLICATION"#), "{script}");
}
