//! Saves logs and findings after a failed run.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use super::report::Report;
use super::rig::Rig;
use super::tables::TABLES;
use crate::harness::{CheckResult, Database, Isolation, Record, Scenario};

const EVENTS_PER_FINDING: usize = 30;

/// Writes the fault journal and every process's log to a new folder that outlives the run.
pub fn keep_logs(rig: &Rig) -> PathBuf {
    let folder = tempfile::Builder::new().prefix("chaos-logs-").tempdir().unwrap().keep();
    let keep =
        |name: &str, log: String| fs::write(folder.join(format!("{name}.log")), log).unwrap();
    keep("faults", rig.journal());
    for (number, (pid, log)) in rig.relays.logs().into_iter().enumerate() {
        keep(&format!("relay-{number:03}-{pid}"), log);
    }
    for server in [rig.primary(), rig.replica()] {
        keep(&format!("postgres-{}", server.port()), server.log());
    }
    for broker in 0..rig.kafka().size() {
        keep(&format!("broker-{broker}"), rig.kafka().process(broker).log());
    }
    keep("controller", rig.kafka().controller().unwrap().log());
    println!("The logs are in {}", folder.display());
    let views = ["pg_replication_slots", "pg_stat_replication", "pg_stat_activity"];
    if rig.primary().process().is_running() {
        rig.primary().thaw();
        keep("primary", views.map(|view| rows(&rig.primary().admin(), view)).join("\n"));
    }
    folder
}

pub fn keep_findings(folder: &Path, rig: &Rig, report: &Report) {
    let scenario = &rig.scenario;
    let keep = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();
    keep("tables.txt", report.tables.lines.join("\n"));
    keep("findings.txt", offending_events(scenario, &scenario.topic(), &report.outbox_rows));
    keep("messages.txt", offending_events(scenario, &rig.message_topic(), &report.messages));
    keep("checkpoints.txt", checkpoints(scenario));
    for table in TABLES.iter().filter(|_| !report.tables.passed()) {
        keep(&format!("records-{}.txt", table.name), records(scenario, &table.topic(scenario)));
    }
}

/// Describes the first events of each finding: the row, the dead letter and every copy in Kafka.
fn offending_events(scenario: &Scenario, topic: &str, result: &CheckResult) -> String {
    let mut descriptions = BTreeMap::new();
    for (finding, ids) in result.findings() {
        for id in ids.iter().take(EVENTS_PER_FINDING) {
            let row = rows(&scenario.db, &format!("outbox WHERE id = '{id}'"));
            let letter = format!("postrider.dead_letters WHERE event_id = '{id}'");
            let description = format!("{finding}: {id}\n{row}{}", rows(&scenario.db, &letter));
            descriptions.insert(id.as_str(), description);
        }
    }
    let mut committed = HashSet::new();
    for isolation in [Isolation::Committed, Isolation::Uncommitted] {
        scenario.kafka.scan(topic, isolation, |record| {
            let Some(description) = record.header("id").and_then(|id| descriptions.get_mut(id))
            else {
                return;
            };
            let place = (record.partition, record.offset);
            if committed.insert(place) {
                let position = record.header("postrider.position");
                writeln!(
                    description,
                    "{isolation:?} at partition and offset {place:?}, {position:?}"
                )
                .unwrap();
            }
        });
    }
    Vec::from_iter(descriptions.into_values()).join("\n")
}

/// The partition, offset, key and position of each committed record.
fn records(scenario: &Scenario, topic: &str) -> String {
    let mut lines = String::new();
    scenario.kafka.scan(topic, Isolation::Committed, |record| {
        let Record { partition, offset, .. } = record;
        let key = hex::encode(record.key.as_deref().unwrap_or_default());
        let position = record.header("postrider.position").unwrap_or("-");
        let kind = if record.value.is_some() { "" } else { " tombstone" };
        writeln!(lines, "{partition} {offset} {key} {position}{kind}").unwrap();
    });
    lines
}

fn checkpoints(scenario: &Scenario) -> String {
    let mut checkpoints = String::new();
    scenario.kafka.scan(&scenario.checkpoint_topic(), Isolation::Committed, |record| {
        let time = jiff::Timestamp::from_millisecond(record.timestamp).unwrap();
        let (key, value) = (record.key_text().unwrap_or("-"), record.value_text().unwrap_or("-"));
        writeln!(checkpoints, "{time} {key} {value}").unwrap();
    });
    checkpoints
}

/// One line of JSON for each row, or the query's error.
fn rows(db: &Database, source: &str) -> String {
    match db.try_rows(&format!("SELECT to_json(found) FROM (SELECT * FROM {source}) found")) {
        Ok(rows) => rows.into_iter().flatten().flatten().map(|row| row + "\n").collect(),
        Err(error) => format!("{source}: {error:?}\n"),
    }
}
