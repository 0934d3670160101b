//! The part of `postrider audit` that covers captured tables.

use std::time::Duration;

use crate::cli::report::{self, counted, say};
use crate::cli::resend;
use crate::config::Config;
use crate::inspect::EventStatus;
use crate::inspect::audit::tables::{FINDINGS, MAX_REMOVALS, TableReport};
use crate::maintain::resend::{Outcome, Request, TableResender};
use crate::model::Fault;

pub fn show(table: &TableReport) -> Result<(), Fault> {
    let name = &table.table;
    for finding in &table.findings {
        say(format!("{:7}  {name}  key={}", finding.state, finding.key))?;
    }
    let unlisted = table.differences() - table.findings.len() as u64;
    if unlisted > 0 {
        say(format!("and {unlisted} more; --limit lists them"))?;
    }
    if let Some(reason) = &table.skipped {
        return say(format!("{name} was not audited: {reason}"));
    }
    let shown =
        table.counts.iter().filter(|(status, count)| **count > 0 || FINDINGS.contains(status));
    let counts: Vec<_> = shown.map(|(status, count)| format!("{count} {status}")).collect();
    say(format!("{name} has {}: {}", counted(table.rows, "row"), counts.join(", ")))?;
    if table.unreadable_keys > 0 {
        let records = counted(table.unreadable_keys, "record");
        say(format!("  Its topic has {records} with a key that cannot be read."))?;
    }
    Ok(())
}

/// Requests a new snapshot of each table that differs from its topic. Returns `None` if none does.
pub async fn repair(
    config: &Config,
    tables: &[TableReport],
    wait: Duration,
) -> Result<Option<Outcome>, Fault> {
    let differing = || tables.iter().filter(|table| table.differences() > 0);
    let request =
        |it: &TableReport| Request { table: it.captured.clone(), removals: it.removals.clone() };
    let requests: Vec<_> = differing().map(request).collect();
    if requests.is_empty() {
        return Ok(None);
    }
    let rows = differing().map(|table| table.rows.cast_signed()).sum();
    let resender = TableResender::connect(config).await?;
    let sent = resender.send(&requests, rows, wait);
    report::with_progress(sent, || "taking the snapshots".into()).await.map(Some)
}

/// Fails if a table was skipped. Tables without a key are exempt, since they cannot be audited.
pub fn require_all_audited(tables: &[TableReport]) -> Result<(), Fault> {
    let mut keyed = tables.iter().filter(|it| !it.captured.key_info.key.is_empty());
    match keyed.find_map(|it| Some((&it.table, it.skipped.as_ref()?))) {
        Some((table, reason)) => {
            Err(Fault::failed(format!("{table} was not audited: {reason}")).fix("audit it again"))
        }
        None => Ok(()),
    }
}

/// Fails if the audit found a difference that `repair` did not fix.
pub fn conclude(tables: &[TableReport], repair: Option<Outcome>) -> Result<(), Fault> {
    let differences: u64 = tables.iter().map(TableReport::differences).sum();
    let Some(outcome) = repair else {
        return match differences {
            0 => Ok(()),
            _ => Err(Fault::failed(format!(
                "Kafka differs from the tables in {}",
                counted(differences, "key")
            ))
            .fix("`postrider audit --repair` publishes those tables again, and deletes the surplus keys from their topics")),
        };
    };
    resend::conclude(outcome)?;
    if !outcome.done {
        return Err(Fault::failed("the relay has not yet completed the snapshots")
            .fix("follow them with `postrider status`, and check with `postrider audit`"));
    }
    let Some(left) =
        tables.iter().find(|it| it.count(EventStatus::Surplus) > it.removals.len() as u64)
    else {
        return Ok(());
    };
    let fault = Fault::failed(format!("topic {} still has surplus keys", left.topic));
    Err(match left.removals.len() {
        MAX_REMOVALS => fault.why(format!("One run removes {MAX_REMOVALS}.")).fix("run it again"),
        _ => fault
            .why("These keys do not match the table's current key, or cannot be decoded.")
            .fix("if consumers no longer need the keys that are listed as JSON, delete them by writing tombstones with Kafka's own tools"),
    })
}
