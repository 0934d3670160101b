//! The `doctor` command: checks everything that the relay depends on, and changes nothing.

mod captured_tables;
mod event_types;
mod gaps;
mod hosting;
mod kafka;
mod kafka_hosting;
mod messages;
mod postgres;
mod registry;
mod report;
mod slot;
mod tables;
mod topics;

use std::time::Duration;

pub use self::report::{Finding, Report, Severity};
use super::{KafkaView, Part};
use crate::config::Config;
use crate::model::{Delivery, Fault};
use crate::plan::tombstone_warning;
use crate::postgres::Database;
use crate::postgres::connect::Connector;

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
            let server = postgres::Server::load(config, database, checkpoint.as_ref()).await?;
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
        let deliveries = [Some(config.delivery), checkpoint.as_ref().map(|it| it.delivery)];
        if deliveries.contains(&Some(Delivery::ExactlyOnce)) && is_id_free {
            kafka::check_transactional_ids(kafka, checkpoint.as_ref(), &mut report).await;
        }
    }
    kafka_hosting::check(config, &mut report);
    report.findings.sort_by_key(|finding| finding.severity);
    report.passed.retain(|check| !report.findings.iter().any(|finding| finding.check == *check));
    report.passed = &report.passed - &report.incomplete;
    report.ok = report.findings.iter().all(|finding| finding.severity != Severity::Error);
    Ok(report)
}
