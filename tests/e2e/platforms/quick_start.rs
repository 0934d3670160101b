//! The tutorial, for a role that has a password and no rights.

use crate::applications::markdown::blocks;
use crate::configuring::init::first_record;
use crate::harness::*;

#[test]
fn the_tutorials_lines_work_with_least_rights_and_prepare_resend() {
    let scenario = Scenario::with_private_postgres();
    let tutorial = include_str!("../../../docs/tutorial.md");
    let [_demo, steps, run, insert, tail] = blocks(tutorial, ["sh", "sh", "sh", "sql", "sh"]);
    // The relay is named after the database, and the broker is shared.
    let database = unique("tutorial");
    let export = steps.lines().find(|line| line.starts_with("export")).unwrap();
    let folder = Folder::new("quick-start");
    let typed = |lines: &str| {
        let mut command =
            shell(&folder, &format!("{export}\n{}", lines.replace("shop", &database)));
        command.env("PGHOST", "127.0.0.1").env("PGPORT", scenario.postgres.port().to_string());
        command.env("PGUSER", "postgres").env("PGPASSWORD", scenario.postgres.password());
        command.env("BROKERS", scenario.kafka.brokers()).env("REGISTRY", scenario.registry.url());
        command
    };
    Process::run(&typed(&steps.replace("psql ", "psql --set ON_ERROR_STOP=1 "))).success();
    let relay = Relay::spawn(&mut typed(&format!("exec {}", run.replace('&', ""))));
    relay.wait_for_state("streaming");

    folder.write("insert.sql", insert.replace("'order'", &literal(&scenario.name)));
    Process::run(&typed("psql shop --file insert.sql")).success();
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
