//! Helpers for the tests of commands.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::Value;

use crate::harness::{Event, Port, Relay, Scenario, wait_until};

/// Runs a command with `--json`, and checks its exit status.
#[track_caller]
pub fn json(scenario: &Scenario, arguments: &[&str], status: i32) -> Value {
    json_with(scenario, arguments, &[], status)
}

#[track_caller]
pub fn json_with(
    scenario: &Scenario,
    arguments: &[&str],
    variables: &[(&str, &str)],
    status: i32,
) -> Value {
    let mut command = scenario.command(arguments);
    let output = Relay::run(command.arg("--json").envs(variables.iter().copied()), "");
    assert_eq!(output.status, status, "{arguments:?}: {output:#?}");
    output.json()
}

/// Like `json`, but with `side` (`kafka` or `postgres`) unreachable.
#[track_caller]
pub fn json_without(side: &str, scenario: &Scenario, arguments: &[&str], status: i32) -> Value {
    let closed = Port::reserve();
    let (name, value) = unreachable(side, scenario, &closed);
    json_with(scenario, arguments, &[(name, &value)], status)
}

/// The environment variable that points `side` at a port where nothing listens.
pub fn unreachable(side: &str, scenario: &Scenario, closed: &Port) -> (&'static str, String) {
    match side {
        "kafka" => ("POSTRIDER_KAFKA__BROKERS", closed.address()),
        _ => ("POSTRIDER_POSTGRES__URL", scenario.db.at(&[closed.address()]).url()),
    }
}

pub fn texts<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// Commits events while the outbox is out of its publication, so that the relay never sees them.
pub fn insert_unseen(scenario: &Scenario, events: &[Event]) -> Vec<String> {
    let alter = format!("ALTER PUBLICATION {}", scenario.publication());
    let insert = crate::harness::insert_sql(events);
    scenario.db.execute(&format!("{alter} DROP TABLE outbox; {insert}; {alter} ADD TABLE outbox"));
    events.iter().map(|event| event.id.clone()).collect()
}

pub fn commit_offset(scenario: &Scenario, group: &str, partition: i32, offset: i64) {
    let consumer: BaseConsumer =
        scenario.kafka.client_config().set("group.id", group).create().unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&scenario.topic(), partition, Offset::Offset(offset)).unwrap();
    wait_until("a group's commit", || consumer.commit(&offsets, CommitMode::Sync).is_ok());
}

/// Removes a partition's records before `offset`, as its retention would.
pub fn expire(scenario: &Scenario, topic: &str, partition: i32, offset: i64) {
    let admin: AdminClient<DefaultClientContext> = scenario.kafka.client_config().create().unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
    let options = AdminOptions::new().operation_timeout(Some(Duration::from_secs(30)));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let answers = runtime.block_on(admin.delete_records(&offsets, &options)).unwrap();
    answers.elements()[0].error().unwrap();
}

/// A report of `doctor`, whose exit status has been checked against its findings.
pub struct Diagnosis(pub Value);

impl Diagnosis {
    #[track_caller]
    pub fn of(scenario: &Scenario) -> Diagnosis {
        let output = scenario.run(&["doctor", "--json", "--long-transaction", "1s"]);
        let report = output.json();
        let has_error = texts(&report["findings"], "severity").contains(&"error");
        assert_eq!(
            (output.status, &report["ok"]),
            (has_error.into(), &Value::from(!has_error)),
            "{output:#?}"
        );
        Diagnosis(report)
    }

    /// Asserts that `check` reported `problem` at `severity`, and returns the finding's fix.
    #[track_caller]
    pub fn finds(&self, severity: &str, check: &str, problem: &str) -> &str {
        let mut findings = self.0["findings"].as_array().unwrap().iter();
        let found = findings.find(|it| {
            it["check"] == check
                && it["severity"] == severity
                && it["problem"].as_str().unwrap().contains(problem)
        });
        found.unwrap_or_else(|| panic!("no {severity} of {check} about {problem:?}: {:#}", self.0))
            ["fix"]
            .as_str()
            .unwrap()
    }

    #[track_caller]
    pub fn passes(&self, checks: &[&str]) {
        for check in checks {
            assert!(
                self.0["passed"].as_array().unwrap().contains(&(*check).into()),
                "{check}: {:#}",
                self.0
            );
        }
    }

    #[track_caller]
    pub fn has_no_error(&self) -> &Self {
        assert_eq!(self.0["ok"], true, "{:#}", self.0);
        self
    }
}

/// Asserts that the log, a metric, `status` and `doctor` each report a gap in `table` with this
/// `reason`. Returns the fix that `doctor` prints.
#[track_caller]
pub fn assert_reports_gap(scenario: &Scenario, relay: &Relay, table: &str, reason: &str) -> String {
    let line = relay.wait_for_log(reason);
    assert!(line.contains("WARN") && line.contains(&format!("rows of {table} ")), "{line}");
    let metric = format!("postrider_gap_age_seconds{{table=\"{table}\"}}");
    relay.wait_until("the gap's metric", || relay.metric(&metric).is_some());
    wait_until("status to show the gap", || {
        let status = scenario.run(&["status", "--json"]).json();
        let mut gaps = status["gaps"].as_array().unwrap().iter();
        gaps.any(|it| it["table"] == table && it["reason"].as_str().unwrap().contains(reason))
    });
    Diagnosis::of(scenario).finds("warning", "gaps", reason).to_owned()
}
