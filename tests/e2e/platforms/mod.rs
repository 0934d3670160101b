//! Servers that the relay shares with others, or that a provider manages.

mod aws;
mod checkpoint_topic;
mod folder;
mod patroni;
mod postgres;
mod quick_start;
mod registry;
mod replica;
mod starts;
mod topic_policy;
mod upgrade;

use crate::applications::markdown::blocks;
use crate::harness::{Scenario, order};

const PAGE: &str = include_str!("../../../docs/reference/platforms.md");
const BLOCKS: [&str; 3] = ["toml", "yaml", "toml"];

#[test]
fn the_recipes_properties_are_accepted_by_the_kafka_client() {
    let [.., event_hubs] = blocks(PAGE, BLOCKS);
    let scenario = Scenario::new();
    for (name, value) in event_hubs.lines().filter_map(|line| line.split_once(" = ")) {
        scenario.set(&format!("kafka.properties.{name}"), value.trim_matches('"'));
    }
    let _relay = scenario.start();
    scenario.insert(order("key"));
    scenario.wait_for_records(1);
}
