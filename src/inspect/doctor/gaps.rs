//! Rows that Kafka may lack although the relay runs, and what could bring that about.

use super::postgres::Server;
use super::{Report, problem};
use crate::inspect::now_ms;
use crate::model::{Delivery, Fault};
use crate::postgres::{catalog, presence};
use crate::relay::provision::Provision;
use crate::relay::{predecessors, skipped};
use crate::telemetry::State;

/// Without `has_seen_kafka`, an absent checkpoint does not mean a first start.
pub async fn check(
    server: &Server<'_>,
    has_seen_kafka: bool,
    report: &mut Report,
) -> Result<(), Fault> {
    let Server { config, database, .. } = *server;
    if let Ok(version) = catalog::check_server(database).await {
        report.warn("postgres-server", catalog::untested(version));
    }
    check_standbys(server, report).await?;
    let Some(mut checkpoint) = server.checkpoint.cloned() else {
        if has_seen_kafka {
            let found = report.require("renamed", predecessors::check(config, database).await);
            found.into_iter().flat_map(|it| it.warnings).for_each(|it| report.warn("renamed", it));
        }
        return Ok(());
    };
    // A stopped relay has yet to notice. A publication with a flaw has a finding of its own.
    if let Ok(coverage) = (Provision { config, database }).coverage().await {
        coverage.note_in(&mut checkpoint, &config.postgres.publication);
    }
    report.warn("gaps", None);
    // The open ones are reported as the catalog shows them now.
    for gap in checkpoint.unpublished.reported_gaps(now_ms()).filter(|gap| gap.closed.is_some()) {
        report.warn("gaps", gap.as_fault());
    }
    for outbox in config.table_outboxes() {
        report.warn("existing-rows", skipped::too_late(outbox, &checkpoint));
    }
    Ok(())
}

async fn check_standbys(server: &Server<'_>, report: &mut Report) -> Result<(), Fault> {
    let config = server.config;
    if config.tables.is_none() || config.delivery == Delivery::ExactlyOnce {
        return Ok(());
    }
    let processes = presence::list(server.database, &config.name).await?;
    let has_standby = processes.iter().any(|it| it.state == State::Standby.name());
    let fault = problem("the relay publishes tables at least once, and has a standby")
        .why("Records that a frozen leader had already queued can land behind its successor's, and leave old rows in a topic.")
        .fix("set delivery = \"exactly-once\", in which the brokers fence the old leader");
    report.warn("delivery", has_standby.then_some(fault));
    Ok(())
}
