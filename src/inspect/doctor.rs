//! The `doctor` command: checks everything that the relay depends on, and changes nothing.

mod captured_tables;
mod gaps;
mod hosting;
mod kafka;
mod messages;
mod postgres;
mod registry;
mod slot;
mod tables;
mod topics;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::{KafkaView, Part, Unseen, size};
use crate::config::Config;
use crate::model::{Delivery, Fault};
use crate::plan::tombstone_warning;
use crate::postgres::Database;
use crate::postgres::connect::Connector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The problem stops events from being published.
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub severity: Severity,
    pub problem: String,
    pub why: Option<String>,
    pub fix: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// Whether there is no error.
    pub ok: bool,
    pub findings: Vec<Finding>,
    /// The checks that ran and found no problem.
    pub passed: BTreeSet<&'static str>,
    pub unseen: Vec<Unseen>,
    /// The checks that lacked some of their input, and so do not count as passed.
    #[serde(skip)]
    incomplete: BTreeSet<&'static str>,
}

impl Report {
    /// Records that `check` ran, and its `fault` if it found one.
    fn note(&mut self, check: &'static str, severity: Severity, fault: Option<Fault>) {
        self.passed.insert(check);
        let Some(Fault { what, why, fix, .. }) = fault else { return };
        let fix = fix.unwrap_or_else(|| "fix that, and run this again".into());
        if !self.findings.iter().any(|it| it.problem == what) {
            self.findings.push(Finding { check, severity, problem: what, why, fix });
        }
    }

    fn error(&mut self, check: &'static str, fault: impl Into<Option<Fault>>) {
        self.note(check, Severity::Error, fault.into());
    }

    fn warn(&mut self, check: &'static str, fault: impl Into<Option<Fault>>) {
        self.note(check, Severity::Warning, fault.into());
    }

    /// Returns the value, or records an error and returns `None`.
    fn require<T>(&mut self, check: &'static str, outcome: Result<T, Fault>) -> Option<T> {
        self.error(check, outcome.as_ref().err().cloned());
        outcome.ok()
    }

    /// Like [`Self::require`], for a call to a server. A failure also lists `part` as unseen, since
    /// some or all of its other checks are skipped.
    fn reach<T>(
        &mut self,
        part: Part,
        check: &'static str,
        outcome: Result<T, Fault>,
    ) -> Option<T> {
        self.unseen.extend(outcome.as_ref().err().map(|fault| Unseen::new(part, fault)));
        self.require(check, outcome)
    }
}

/// Runs all checks. A transaction counts as long once it has been open for `long_transaction`.
pub async fn run_checks(config: &Config, long_transaction: Duration) -> Result<Report, Fault> {
    let connector = Connector::new(&config.postgres, &config.name)?;
    let mut report = Report::default();
    let (database, kafka, ()) = tokio::join!(
        Database::connect(&connector),
        KafkaView::open(config),
        registry::check(config, &mut report)
    );
    let database = report.reach(Part::Postgres, "postgres-connection", database);
    let kafka = report.reach(Part::Kafka, "kafka-connection", kafka);
    let mut checkpoint = None;
    if let Some(kafka) = &kafka {
        checkpoint = report.require("checkpoint", kafka.checkpoint().await);
    }
    let (has_seen_checkpoint, checkpoint) = (checkpoint.is_some(), checkpoint.flatten());
    // The checkpoint's check stays incomplete until the checkpoint is compared with the slot.
    report.incomplete.extend(checkpoint.is_some().then_some("checkpoint"));
    for outbox in &config.outboxes {
        report.warn("payload", tombstone_warning(outbox));
    }
    let (mut samples, mut captured) = (Vec::new(), Vec::new());
    let mut is_id_free = checkpoint.as_ref().is_some_and(|it| it.delivery != Delivery::ExactlyOnce);
    if let Some(database) = &database {
        let checked = async {
            let server =
                postgres::Server::load(config, &connector, database, checkpoint.as_ref()).await?;
            // Only the checkpoint distinguishes a lost slot from one that is not created yet.
            report
                .incomplete
                .extend((server.slot.is_none() && !has_seen_checkpoint).then_some("slot"));
            is_id_free |= !server.is_slot_held();
            server.check(&mut report).await?;
            slot::check(&server, long_transaction, &mut report).await?;
            captured = captured_tables::check(&server, &mut report).await?;
            gaps::check(&server, has_seen_checkpoint, &mut report).await?;
            tables::check(&server, has_seen_checkpoint, &mut report).await
        };
        let checked = checked.await;
        samples = report.reach(Part::Postgres, "postgres-connection", checked).unwrap_or_default();
    }
    samples.extend(captured_tables::samples(config, &captured));
    if let Some(kafka) = &kafka {
        let checked = async {
            kafka::check(config, kafka, &samples, &mut report).await?;
            captured_tables::check_compaction(config, kafka, &captured, &mut report).await
        };
        let checked = checked.await;
        report.reach(Part::Kafka, "kafka-connection", checked);
        if config.delivery == Delivery::ExactlyOnce && is_id_free {
            kafka::check_transactional_id(config, kafka, &mut report).await;
        }
    }
    report.findings.sort_by_key(|finding| finding.severity);
    report.passed.retain(|check| !report.findings.iter().any(|finding| finding.check == *check));
    report.passed = &report.passed - &report.incomplete;
    report.ok = report.findings.iter().all(|finding| finding.severity != Severity::Error);
    Ok(report)
}

/// Starts a finding from its first line. The fault's kind is not used.
fn problem(what: impl Into<String>) -> Fault {
    Fault::failed(what)
}
