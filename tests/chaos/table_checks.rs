//! Requests snapshots, and compares each table with its topic.
//!
//! Later changes and snapshots would overwrite most wrong records before a run ends, so the
//! comparison follows every round.

use std::collections::HashMap;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use serde_json::Value;

use super::rig::Rig;
use super::table_report::{TableReport, TableSummary};
use super::tables::{TABLES, Table};
use crate::harness::{Compacted, Difference, Isolation, Offsets, Process, Reader, Registry, poll};

/// Records can become visible this long after the relay has finished with them.
const VISIBILITY_GRACE: Duration = Duration::from_secs(20);
/// Generous, because a lagging relay snapshots slowly: each chunk waits for the stream.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(600);
const REQUEST_LIMIT: Duration = Duration::from_secs(20);
/// Part of the warning that an at-least-once leader logs when its records may have been written
/// after newer ones.
const LATE_RECORDS: &str = "was frozen with records on their way";

pub struct TableChecks<'a> {
    rig: &'a Rig,
    topics: Vec<Topic>,
    decoder: Decoder<'a>,
    report: TableReport,
}

struct Topic {
    table: &'static Table,
    reader: Reader,
    compacted: Compacted,
    /// The table's rows at the latest comparison.
    rows: Vec<Value>,
    /// The offsets read when a snapshot was requested. Cleared by the next comparison.
    resent_after: Option<Offsets>,
}

impl<'a> TableChecks<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        let topic = |table: &'static Table| Topic {
            table,
            reader: rig.kafka().reader(&table.topic(&rig.scenario), Isolation::Committed),
            compacted: table.compacted(),
            rows: Vec::new(),
            resent_after: None,
        };
        Self {
            rig,
            topics: TABLES.iter().map(topic).collect(),
            decoder: Decoder { registry: &rig.scenario.registry, schemas: HashMap::new() },
            report: TableReport::new(rig.scenario.delivery()),
        }
    }

    /// Runs `resend --table` for the next table in rotation, and does not wait for the snapshot.
    pub fn request_snapshot(&mut self) {
        let (rig, report) = (self.rig, &mut self.report);
        let turn = report.snapshots_requested + report.failed_requests;
        let topic = &mut self.topics[turn % TABLES.len()];
        let name = topic.table.name;
        let command = direct_command(rig, &["resend", "--wait", "0s", "--table", name]);
        let requested = poll(REQUEST_LIMIT, || {
            let output = Process::run_within(REQUEST_LIMIT, &command);
            rig.note(&format!("resend --table {name}: {output:?}"));
            if output.status != 0 {
                sleep(Duration::from_secs(1));
            }
            (output.status == 0).then_some(())
        });
        if requested.is_some() {
            topic.resent_after = Some(topic.compacted.offsets.clone());
            report.snapshots_requested += 1;
        } else {
            report.failed_requests += 1;
        }
    }

    /// Compares each table with its topic, and returns a line for each new difference. Call while
    /// no fault is in effect.
    pub fn compare(&mut self) -> &[String] {
        let _pause = self.rig.table_writers.pause();
        let known = self.report.lines.len();
        let mut is_equal = self.wait_until_equal();
        // Read after the wait: over a half-open link, the old leader warns only after its timeout.
        let warnings = self.rig.relays.lines_with(LATE_RECORDS).len();
        let has_warned = std::mem::replace(&mut self.report.warnings, warnings) < warnings;
        if !is_equal && has_warned {
            self.repair();
            is_equal = self.wait_until_equal();
        }
        // Reports only what a new consumer reads, so that a stalled reader causes no false alarm.
        if !is_equal {
            self.compare_from_start();
        }
        self.topics.iter_mut().for_each(|topic| topic.resent_after = None);
        self.report.comparisons += 1;
        &self.report.lines[known..]
    }

    /// Runs `audit --repair`, as the warning about late records advises.
    fn repair(&mut self) {
        let mut arguments = vec!["audit", "--repair", "--yes"];
        arguments.extend(TABLES.iter().flat_map(|table| ["--table", table.name]));
        let output = Process::run_within(CATCH_UP_LIMIT, &direct_command(self.rig, &arguments));
        self.rig.note(&format!("audit --repair: {output:?}"));
        self.report.repairs += 1;
    }

    /// Does the final comparison, which always reads the topics in full.
    pub fn finish(mut self) -> TableReport {
        let _pause = self.rig.table_writers.pause();
        self.rig.scenario.wait_until_caught_up();
        self.wait_until_equal();
        self.report.tables = self.compare_from_start();
        self.report.comparisons += 1;
        self.report
    }

    /// Waits until no table has a new difference from its topic. Returns false if one remains once
    /// the relay has nothing left to publish, or on timeout.
    fn wait_until_equal(&mut self) -> bool {
        let Self { rig, topics, decoder, report } = self;
        topics.iter_mut().for_each(|topic| topic.rows = topic.table.rows(&rig.scenario.db));
        let target = rig.scenario.db.current_lsn();
        let (started, mut busy_at) = (Instant::now(), Instant::now());
        let mut unequal = Vec::from_iter(topics);
        while busy_at.elapsed() < VISIBILITY_GRACE && started.elapsed() < CATCH_UP_LIMIT {
            unequal.retain_mut(|topic| {
                while let Some(record) = topic.reader.next_within(Duration::from_millis(20)) {
                    topic.compacted.apply(&record, |bytes| decoder.decode(bytes));
                    busy_at = Instant::now();
                }
                let differences = topic.differences(&topic.compacted);
                differences.iter().any(|it| !report.has(topic.table.name, it))
            });
            if unequal.is_empty() {
                return true;
            }
            sleep(Duration::from_millis(300));
            // A leader with a pending snapshot is in the state `snapshotting`.
            let is_streaming = rig.relays.states().contains(&Some("streaming".into()));
            if !is_streaming || rig.scenario.slot_position() < Some(target) {
                busy_at = Instant::now();
            }
        }
        false
    }

    fn compare_from_start(&mut self) -> Vec<TableSummary> {
        let Self { rig, topics, decoder, report } = self;
        let compare = |topic: &Topic| {
            let (name, mut compacted) = (topic.table.name, topic.table.compacted());
            rig.kafka().scan(&topic.table.topic(&rig.scenario), Isolation::Committed, |record| {
                compacted.apply(&record, |bytes| decoder.decode(bytes));
            });
            topic.differences(&compacted).into_iter().for_each(|it| report.add(name, it));
            TableSummary { name, rows: topic.rows.len(), counts: compacted.counts }
        };
        topics.iter().map(compare).collect()
    }
}

/// Builds a command that bypasses the proxies. A half-open link would leave its transaction open
/// forever, and a new replica could then never synchronize the slot.
fn direct_command(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command = rig.scenario.command(arguments);
    command.env("POSTRIDER_POSTGRES__URL", rig.scenario.db.url());
    command.env("POSTRIDER_KAFKA__BROKERS", rig.kafka().direct_brokers());
    command
}

impl Topic {
    fn differences(&self, compacted: &Compacted) -> Vec<Difference> {
        compacted.differences(&self.rows, self.resent_after.as_ref())
    }
}

/// Decodes Avro with cached schemas. [`Registry::decode`] fetches the schema for every record,
/// which is too slow here.
struct Decoder<'a> {
    registry: &'a Registry,
    schemas: HashMap<u32, Schema>,
}

impl Decoder<'_> {
    fn decode(&mut self, framed: &[u8]) -> Value {
        let [0, a, b, c, d, datum @ ..] = framed else { panic!("not framed Avro: {framed:?}") };
        let schema = (self.schemas.entry(u32::from_be_bytes([*a, *b, *c, *d])))
            .or_insert_with_key(|id| Schema::parse_str(&self.registry.schema(*id)).unwrap());
        let reader = GenericDatumReader::builder(schema).build().unwrap();
        reader.read_value(&mut &*datum).unwrap().try_into().unwrap()
    }
}
