//! The grants and ACLs that docs/reference/rights.md lists, given to a role and a Kafka user.

use std::collections::BTreeSet;

use super::broker::BROKER;
use super::issuer::token;
use super::{Variables, variables};
use crate::harness::{Acl, Login, Scenario};

const PAGE: &str = include_str!("../../../docs/reference/rights.md");

/// The rows of the table under `heading`, as their cells. The first cell names features.
fn rows(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = PAGE.lines().skip_while(move |line| *line != heading);
    let table =
        lines.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    table.skip(2).map(|line| line.trim_matches('|').split('|').map(str::trim).collect())
}

fn features_of(row: &[&'static str]) -> impl Iterator<Item = &'static str> + use<> {
    row[0].split(", ").map(|name| name.trim_matches('`'))
}

fn rows_for(heading: &str, features: &[&str]) -> Vec<Vec<&'static str>> {
    rows(heading).filter(|row| features_of(row).any(|name| features.contains(&name))).collect()
}

const GRANTS: &str = "## PostgreSQL grants";
const ACLS: &str = "## Kafka ACLs";

pub fn all_features() -> BTreeSet<&'static str> {
    rows(GRANTS).chain(rows(ACLS)).flat_map(|row| features_of(&row)).collect()
}

/// A login role that can do nothing but connect.
pub fn new_role(scenario: &Scenario) -> String {
    let (role, database) = (scenario.postgres.create_role(Login::Md5, "pw", ""), &scenario.db.name);
    scenario.db.execute(&format!(
        "REVOKE ALL ON DATABASE {database} FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC;
         GRANT CONNECT ON DATABASE {database} TO {role}"
    ));
    role
}

pub fn grant(scenario: &Scenario, role: &str, features: &[&str]) {
    for row in rows_for(GRANTS, features) {
        for statement in row[1].split('`').skip(1).step_by(2) {
            let word = |word| {
                match word {
                    "relay" => role,
                    "shop" => scenario.db.name.as_str(),
                    "postrider_shop" => return scenario.publication(),
                    other => other,
                }
                .to_owned()
            };
            scenario.db.execute(&statement.split(' ').map(word).collect::<Vec<_>>().join(" "));
        }
    }
}

pub fn notice_topic(scenario: &Scenario) -> String {
    format!("notices.{}", scenario.name)
}

pub fn acls(scenario: &Scenario, features: &[&str]) -> BTreeSet<Acl> {
    let resources = [
        ("topic", scenario.checkpoint_topic(), false),
        ("topic", scenario.topic_of(""), true),
        ("topic", notice_topic(scenario), false),
        ("transactional-id", format!("postrider.{}", scenario.name), false),
        ("group", scenario.name.clone(), true),
    ];
    let mut acls = BTreeSet::new();
    for row in rows_for(ACLS, features) {
        for ((resource, name, is_prefix), cell) in resources.iter().zip(&row[1..]) {
            let operations = cell.split_terminator(", ");
            acls.extend(
                operations.map(|operation| Acl::new(resource, name, *is_prefix, operation)),
            );
        }
    }
    acls
}

/// The variables that log in to both servers as `name`.
pub fn login(scenario: &Scenario, name: &str, password: &str) -> Variables {
    let mut login = BROKER.token_file(name, &token(name, "kafka", 3600)).0;
    login.extend(variables("POSTGRES", &[("url", &scenario.db.as_user(name, password).url())]));
    login
}

/// A PostgreSQL role and a Kafka user with the same name.
pub struct User {
    pub name: String,
    pub login: Variables,
}

impl User {
    pub fn with_rights_for(scenario: &Scenario, features: &[&str]) -> User {
        let name = new_role(scenario);
        let user = User { login: login(scenario, &name, "pw"), name };
        user.add_rights_for(scenario, features);
        user
    }

    pub fn add_rights_for(&self, scenario: &Scenario, features: &[&str]) {
        assert!(features.iter().all(|it| all_features().contains(it)), "{features:?}");
        grant(scenario, &self.name, features);
        for acl in acls(scenario, features) {
            scenario.kafka.allow(&self.name, &acl);
        }
    }
}
