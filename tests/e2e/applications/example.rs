//! The programs in `examples/`, set up and started by the commands in their README.

use std::path::Path;
use std::process::Command;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::json;

use super::markdown::blocks;
use crate::harness::*;

const README: &str = include_str!("../../../examples/README.md");

pub struct Example {
    /// The scenario's database is the order service's.
    pub scenario: Scenario,
    pub billing: Database,
    /// The proxy between the consumer and its database.
    pub billing_link: Proxy,
    /// The proxy between the consumer and the registry.
    pub registry_link: HttpProxy,
    port: Port,
}

/// The README's shell blocks except the first, whose work `tests/servers/install` has done.
struct Steps {
    exports: &'static str,
    create_tables: &'static str,
    start: Vec<&'static str>,
    try_out: Vec<&'static str>,
}

fn steps() -> Steps {
    let [_, exports, create_tables, start, try_out] = blocks(README, ["sh"; 5]);
    let (start, try_out) = (start.lines().collect(), try_out.lines().collect());
    Steps { exports, create_tables, start, try_out }
}

impl Example {
    pub fn new() -> Self {
        let scenario = Scenario::new();
        scenario.db.execute("DROP TABLE outbox");
        let example = Self {
            billing: scenario.postgres.create_database(),
            billing_link: Proxy::to(&scenario.postgres.address()),
            registry_link: HttpProxy::to(&scenario.registry.url()),
            port: Port::reserve(),
            scenario,
        };
        let exported = steps().exports.lines().filter_map(|line| line.split([' ', '=']).nth(1));
        assert_eq!(exported.collect::<Vec<_>>(), example.addresses().map(|(name, _)| name));
        Process::run(&example.command(steps().create_tables)).success();
        example
    }

    fn addresses(&self) -> [(&'static str, String); 5] {
        [
            ("ORDERS_DATABASE", self.scenario.db.url()),
            ("BILLING_DATABASE", self.billing.at(&[self.billing_link.address()]).url()),
            ("BROKERS", self.scenario.kafka.brokers()),
            ("REGISTRY", self.scenario.registry.url()),
            ("PORT", self.port.number().to_string()),
        ]
    }

    /// The broker is shared, so the relay, the topic and the group get names of their own.
    fn command(&self, script: &str) -> Command {
        let mut command = shell(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"), script);
        let name = &self.scenario.name;
        command.envs(self.addresses()).env("POSTRIDER_NAME", name).env("GROUP", name);
        command.env("POSTRIDER_OUTBOX__TOPIC", format!("{name}.event.{{aggregatetype}}"));
        command.env("TOPIC", self.topic());
        command
    }

    pub fn topic(&self) -> String {
        self.scenario.topic_of("event.order")
    }

    pub fn dead_letter_topic(&self) -> String {
        self.scenario.topic_of("dead-letters")
    }

    pub fn start_relay(&self) -> Relay {
        Relay::spawn(&mut self.command(steps().start[0]))
    }

    pub fn start_service(&self) -> Process {
        let log = self.scenario.folder.join("service.log");
        let service = Process::spawn(&self.command(steps().start[1]), &log);
        service.wait_until("the service to listen", || http::get(&self.url("")).is_some());
        service
    }

    /// Starts the consumer. All of its runs write to one log.
    pub fn start_consumer(&self) -> Process {
        let mut command = self.command(steps().start[2]);
        command.env("REGISTRY", self.registry_link.url());
        Process::spawn(&command, &self.scenario.folder.join("consumer.log"))
    }

    /// Places the README's order, and waits until its query shows the balance.
    pub fn try_out(&self, consumer: &Process) {
        let run = |step: usize| Process::run(&self.command(steps().try_out[step])).success().stdout;
        assert_eq!(run(0), "placed\n");
        consumer.wait_until("the first order", || self.owed("ada").is_some());
        assert!(run(1).contains("1990"));
    }

    /// Places an order. Returns the HTTP status, or `None` if the service does not answer.
    pub fn place(&self, id: &str, customer: &str, cents: i64) -> Option<u16> {
        let order = json!({"customer_id": customer, "amount_cents": cents}).to_string();
        http::send("PUT", &self.url(id), &order, WAIT_TIMEOUT).map(|answer| answer.status)
    }

    pub fn owed(&self, customer: &str) -> Option<i64> {
        let sql = format!("SELECT owed_cents FROM balances WHERE customer_id = '{customer}'");
        self.billing.text(&sql).map(|cents| cents.parse().unwrap())
    }

    fn url(&self, id: &str) -> String {
        format!("http://{}/orders/{id}", self.port.address())
    }

    /// How many offsets the consumer's group has committed, in all partitions together.
    pub fn committed(&self) -> i64 {
        let (kafka, topic) = (&self.scenario.kafka, self.topic());
        let client: BaseConsumer =
            kafka.client_config().set("group.id", &self.scenario.name).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&topic, 0, kafka.partitions(&topic) as i32 - 1);
        let offsets = client.committed_offsets(partitions, WAIT_TIMEOUT).unwrap();
        offsets.elements().iter().filter_map(|it| it.offset().to_raw()).map(|it| it.max(0)).sum()
    }
}
