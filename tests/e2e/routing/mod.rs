//! Debezium's style of outbox records, and outboxes of logical messages.

mod converters;
mod message_parity;
mod messages;
mod router_parity;
mod stored_rows;

use serde_json::Value;

use crate::harness::Scenario;

const ROUTER: &str = "
    transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
    transforms.outbox.route.topic.replacement={name}.${routedByValue}";
const STRINGS: &str = "
    key.converter=org.apache.kafka.connect.storage.StringConverter
    value.converter=org.apache.kafka.connect.storage.StringConverter";
const WITH_SCHEMAS: &str = "
    key.converter.schemas.enable=true
    value.converter.schemas.enable=true";

/// A connector's properties: `others` unchanged, and `options` prefixed for the event router.
fn router(others: &[&str], options: &[&str]) -> String {
    let options: String = options.iter().map(|it| format!("\ntransforms.outbox.{it}")).collect();
    format!("transforms=outbox{ROUTER}\n{}{options}", others.join("\n"))
}

/// The open dead letters, oldest first.
fn letters(scenario: &Scenario) -> Vec<Value> {
    scenario.run(&["dlq", "list", "--json"]).success().json().as_array().unwrap().clone()
}
