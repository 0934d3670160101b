//! The part of `postrider audit` that covers captured tables.

use std::time::Duration;

use crate::cli::report::{self, say};
use crate::cli::resend;
use crate::config::Config;
use crate::inspect::EventStatus;
use crate::inspect::audit::tables::{FINDINGS, KeyRemoval, TableReport};
use crate::maintain::resend::{Outcome, Request, TableResender};
use crate::maintain::stale_keys;
use crate::model::{Fault, counted};
use crate::plan::TableRequest;

pub fn show(table: &TableReport) -> Result<(), Fault> {
    let name = &table.table;
    for finding in &table.findings {
        say(format!("{:7}  {name}  key={}", finding.state, finding.key))?;
    }
    let unlisted = table.differences() - table.findings.len() as u64;
    if unlisted > 0 {
        say(format!("and {unlisted} more; --limit lists them"))?;
    }
    match &table.skipped {
        Some(reason) if table.rows > 0 && table.is_exempt => {
            say(format!("{name} was audited in part: {reason}"))?
        }
        Some(reason) => return say(format!("{name} was not audited: {reason}")),
        None => {}
    }
    let shown =
        table.counts.iter().filter(|(status, count)| **count > 0 || FINDINGS.contains(status));
    let counts: Vec<_> = shown.map(|(status, count)| format!("{count} {status}")).collect();
    say(format!("{name} has {}: {}", counted(table.rows, "row"), counts.join(", ")))?;
    if table.unreadable_keys > 0 {
        let keys = counted(table.unreadable_keys, "key");
        say(format!("  Its topic has {keys} that cannot be read."))?;
    }
    Ok(())
}

/// Removes the surplus keys of each table that differs from its topic, and requests a new snapshot
/// of it. Returns `None` if none does.
pub async fn repair(
    config: &Config,
    tables: &[TableReport],
    (wait, max_keys): (Duration, usize),
) -> Result<Option<Outcome>, Fault> {
    let differs = |table: &&TableReport| table.differences() > 0;
    let concerned = Vec::from_iter(
        tables.iter().filter(|it| differs(it) || it.resolved_stale_keys().is_some()),
    );
    if concerned.is_empty() {
        return Ok(None);
    }
    let (resender, mut requests) = (TableResender::connect(config).await?, Vec::new());
    for table in concerned {
        let mut before_snapshot = Vec::new();
        if table.removable > table.removals.len() as u64 {
            let removal = stale_keys::remove(config, &resender, (&table.table, max_keys), |_| true);
            let removed =
                report::with_progress(removal, || format!("removing keys from {}", table.topic))
                    .await?;
            before_snapshot.extend(removed.last_removal.iter().flat_map(KeyRemoval::requests));
        } else {
            before_snapshot.extend(table.removals.iter().flat_map(KeyRemoval::requests));
        }
        before_snapshot.extend(table.resolved_stale_keys().map(TableRequest::StaleKeysRemoved));
        requests.push(Request {
            table: table.table.clone(),
            before_snapshot,
            has_snapshot: differs(&table),
        });
    }
    if requests.iter().all(|it| !it.has_snapshot) {
        return resender.submit(&requests, wait).await.map(|_| None);
    }
    let rows = tables.iter().filter(differs).map(|table| table.rows.cast_signed()).sum();
    let sent = resender.send(&requests, rows, wait);
    report::with_progress(sent, || "taking the snapshots".into()).await.map(Some)
}

/// Fails if a table was skipped that could be compared with its topic.
pub fn require_all_audited(tables: &[TableReport]) -> Result<(), Fault> {
    let mut required = tables.iter().filter(|it| !it.is_exempt);
    match required.find_map(|it| Some((&it.table, it.skipped.as_ref()?))) {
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
    match tables.iter().find(|it| it.count(EventStatus::Surplus) > it.removable) {
        Some(left) => Err(Fault::failed(format!("topic {} still has surplus keys", left.topic))
            .why("They are hashed, or do not match the table's current key. So only a tombstone removes them, and the table has none.")
            .fix("if consumers can take tombstones, set tables.tombstones, or its rule's, to true and repair again")),
        None => Ok(()),
    }
}
