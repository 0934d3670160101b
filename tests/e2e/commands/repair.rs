//! What `audit --repair` checks and says before it sends anything.

use super::support::insert_unseen;
use crate::harness::{Login, Relay, Scenario, order};
use crate::letters::letter_fixtures::{assert_mentions, on_a_terminal};
use crate::tables::fixtures::{add_tables, change_events, publication_of};

#[test]
fn repair_checks_its_rights_says_what_it_costs_and_asks_only_on_a_terminal() {
    let scenario = Scenario::new();
    scenario.db.execute("CREATE TABLE people (id int PRIMARY KEY); INSERT INTO people VALUES (1)");
    add_tables(&scenario, &["people"]);
    let relay = scenario.start();
    change_events(&scenario, "people", 1);
    relay.stop();
    insert_unseen(&scenario, &[order("lost")]);
    let alter = format!("ALTER PUBLICATION {}", publication_of(&scenario));
    scenario.db.execute(&format!(
        "{alter} DROP TABLE people; DELETE FROM people; {alter} ADD TABLE people"
    ));
    let _relay = scenario.start();

    let declined = on_a_terminal(&scenario, "audit --repair", "n\n");
    assert_eq!((declined.status, scenario.records().len()), (1, 0), "{declined:?}");
    assert_mentions(&declined.stdout, &["resend 1 event", "delete 1 key", "[y/N]"]);
    assert_eq!(change_events(&scenario, "people", 1).as_array().unwrap().len(), 1);

    let role = scenario.postgres.create_role(Login::Md5, "pw", "IN ROLE pg_read_all_data");
    let mut as_reader = scenario.command(&["audit", "--repair", "--dry-run"]);
    as_reader.env("POSTRIDER_POSTGRES__URL", scenario.db.as_user(&role, "pw").url());
    let refused = Relay::run(&as_reader, "");
    assert!(refused.status == 2 && refused.stderr.contains("GRANT INSERT"), "{refused:?}");

    let scripted = scenario.run(&["audit", "--repair"]).success();
    assert_mentions(&scripted.stderr, &["cannot be undone"]);
    assert_eq!(scenario.records().len(), 1);
}
