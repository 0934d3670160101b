//! The grants and ACLs that a relay needs if an administrator creates its objects. They are also
//! listed in docs/reference/rights.md.

use postgres_protocol::escape::escape_identifier;

use crate::config::{Config, Policy, TopicPart};
use crate::dead_letters::migrations;
use crate::model::{Delivery, TableName};
use crate::plan::{routed_topics, topic_prefix};

/// The operations to allow on the resource with this name, or with this name prefix.
#[derive(PartialEq)]
pub struct Acl {
    pub resource: &'static str,
    pub name: String,
    pub is_prefix: bool,
    pub operations: Vec<&'static str>,
}

/// Returns the SQL that grants `role` its privileges. `tables` are the captured tables.
pub fn grants(config: &Config, tables: &[TableName], role: &str) -> String {
    let outboxes = config.table_outboxes().map(|outbox| {
        (outbox.table.clone(), if outbox.retention.is_some() { "SELECT, DELETE" } else { "SELECT" })
    });
    let captured = tables.iter().cloned().map(|table| (table, "SELECT"));
    let grantee = escape_identifier(role);
    let mut lines = vec![format!("ALTER ROLE {grantee} REPLICATION;")];
    for (table, rights) in outboxes.chain(captured) {
        let usage =
            format!("GRANT USAGE ON SCHEMA {} TO {grantee};", escape_identifier(&table.schema));
        if !lines.contains(&usage) {
            lines.push(usage);
        }
        lines.push(format!("GRANT {rights} ON {} TO {grantee};", table.quoted()));
    }
    if config.bad_events.policy != Policy::Stop
        || config.tables.as_ref().is_some_and(|it| it.removes_stale_keys)
    {
        lines.push(migrations::grant_sql(&config.postgres.schema, role));
    }
    lines.join("\n")
}

pub fn acls(config: &Config) -> Vec<Acl> {
    let kafka = &config.kafka;
    let mut writing = vec!["Describe", "DescribeConfigs", "Write"];
    let own = Acl {
        resource: "topic",
        name: kafka.checkpoint_topic.clone(),
        is_prefix: false,
        operations: [writing.as_slice(), &["Read"]].concat(),
    };
    // Read is needed to restore the records of a transaction whose marker a broker has lost,
    // and to compare records at a takeover.
    writing.extend(
        (config.delivery == Delivery::ExactlyOnce || kafka.checks_takeover).then_some("Read"),
    );
    writing.extend(kafka.topics.create.then_some("Create"));
    let topic = |name: &str, is_prefix| Acl {
        resource: "topic",
        name: name.into(),
        is_prefix,
        operations: writing.clone(),
    };
    let mut acls = vec![own];
    let of_template = |template: &[TopicPart]| match template {
        [TopicPart::Text(start), rest @ ..] => topic(start, !rest.is_empty()),
        _ => topic("*", false),
    };
    acls.extend(config.outboxes.iter().map(|outbox| of_template(&outbox.topic)));
    if let Some(tables) = &config.tables {
        let own = topic(&format!("{}.", topic_prefix(tables)), true);
        let routed = Vec::from_iter(
            routed_topics(tables)
                .map(|it| of_template(&it))
                .filter(|it| !it.name.starts_with(&own.name)),
        );
        for mut acl in [own].into_iter().chain(routed) {
            if tables.removes_stale_keys && !acl.operations.contains(&"Read") {
                acl.operations.push("Read");
            }
            acls.push(acl);
        }
    }
    acls.extend(config.bad_events.topic.iter().map(|name| topic(name, false)));
    if config.delivery == Delivery::ExactlyOnce {
        for name in [kafka.transactional_id.clone(), kafka.second_transactional_id()] {
            let operations = vec!["Describe", "Write"];
            acls.push(Acl { resource: "transactional-id", name, is_prefix: false, operations });
        }
    }
    acls.dedup();
    acls
}
