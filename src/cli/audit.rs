//! `postrider audit`

mod consent;
mod tables;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Serialize;

use super::configuration;
use super::report::{self, say};
use super::rows::Rows;
use super::{output, resend};
use crate::config::Config;
use crate::inspect::EventStatus;
use crate::inspect::audit::tables::DEFAULT_MAX_KEYS;
use crate::inspect::audit::{self, MAX_REPAIRS, Progress, Report, Scope};
use crate::maintain::resend::{Outcome, Resender};
use crate::model::{Fault, counted};

#[derive(clap::Args)]
pub struct Args {
    /// Resend what is missing, and take a new snapshot of a table that differs from its topic
    #[arg(long)]
    repair: bool,
    /// With --repair: list what would be resent, and send nothing
    #[arg(long, requires = "repair")]
    dry_run: bool,
    /// With --repair: do not ask, even on a terminal
    #[arg(long, requires = "repair")]
    yes: bool,
    /// List no more than this many missing events; all are counted
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    limit: u32,
    /// How long to wait for a running relay to catch up; rows that it has not reached are pending
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Audit only this captured table; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with_all = Rows::FLAGS)]
    table: Vec<String>,
    /// Keep no more of a table's keys in memory than this, and read it several times instead
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_KEYS, value_parser = clap::value_parser!(u32).range(100..))]
    max_keys: u32,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rows: Rows,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    repair: Option<Outcome>,
    table_repair: Option<Outcome>,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = configuration::load(config_file).await?;
    let scope = Scope {
        selection: args.rows.into(),
        timeout: args.wait,
        max_listed: args.limit as usize,
        tables: args.table,
        max_keys: args.max_keys as usize,
        removals: None,
    };
    let progress = Arc::new(Progress::default());
    let line =
        || match [&progress.rows, &progress.records].map(|count| count.load(Ordering::Relaxed)) {
            [0, 0] => "waiting for the relay to pass the rows".to_owned(),
            [rows, records] => format!("read {rows} rows and {records} records"),
        };
    let mut report =
        report::with_progress(audit::audit(&config, &scope, progress.clone()), line).await?;
    if !args.json {
        show(&report)?;
    }
    let missing = report.count(EventStatus::Missing);
    let mut repaired = Ok(None);
    let consent = match args.repair {
        true => consent::obtain(&config, &report, !args.yes && !args.dry_run).await,
        false => Ok(()),
    };
    let repairs = args.repair && !args.dry_run && report.unseen.is_empty() && consent.is_ok();
    if repairs && missing > 0 {
        let ids = std::mem::take(&mut report.missing_ids);
        repaired = match report.is_relay_behind {
            true => Err(Fault::failed("nothing was resent, as the relay has not caught up")
                .why("An earlier repair may still wait in the WAL, and would be sent twice.")
                .fix("start the relay, or give it a longer --wait")),
            false => repair(&config, ids, args.wait).await.map(Some),
        };
    }
    let mut snapshots = Ok(None);
    if repairs {
        snapshots = tables::repair(&config, &report.tables, (args.wait, scope.max_keys)).await;
    }
    if args.json {
        output::json(&Document {
            report: &report,
            repair: repaired.as_ref().ok().copied().flatten(),
            table_repair: snapshots.as_ref().ok().copied().flatten(),
        })?;
    }
    report::require_all_seen(&report.unseen, "the audit is not complete")?;
    consent?;
    let (repaired, snapshots) = (repaired?, snapshots?);
    if !args.json {
        repaired.into_iter().try_for_each(|outcome| resend::show(outcome, "event"))?;
        snapshots.into_iter().try_for_each(|outcome| resend::show(outcome, "row"))?;
    }
    conclude(missing, repaired)?;
    tables::conclude(&report.tables, snapshots)?;
    tables::require_all_audited(&report.tables)
}

fn conclude(missing: u64, repaired: Option<Outcome>) -> Result<(), Fault> {
    let Some(outcome) = repaired else {
        return match missing {
            0 => Ok(()),
            _ => Err(Fault::failed(format!("Kafka lacks {}", counted(missing, "event"))).fix(
                "`postrider audit --repair` resends them, after any newer events with their keys",
            )),
        };
    };
    resend::conclude(outcome)?;
    if !outcome.done {
        return Err(Fault::failed("the relay has not yet sent the missing events")
            .fix("let it catch up, and check with `postrider audit`"));
    }
    if missing > MAX_REPAIRS as u64 {
        return Err(Fault::failed(format!("one run repairs the oldest {MAX_REPAIRS} events"))
            .fix("run it again"));
    }
    Ok(())
}

async fn repair(config: &Config, ids: Vec<Vec<String>>, wait: Duration) -> Result<Outcome, Fault> {
    let resender = Resender::connect(config).await?;
    resend::send(&resender, &resender.select_known(ids)?, None, wait).await
}

fn show(report: &Report) -> Result<(), Fault> {
    for event in &report.missing {
        let [topic, key, time] =
            [&event.topic, &event.key, &event.created_at].map(|it| it.as_deref().unwrap_or("-"));
        say(format!("missing  {}  {topic}  key={key}  {time}", event.id))?;
    }
    let unlisted = report.count(EventStatus::Missing) - report.missing.len() as u64;
    if unlisted > 0 {
        say(format!("and {unlisted} more; --limit lists them"))?;
    }
    let shown = report.counts.iter().filter(|(status, count)| {
        **count > 0 || **status == EventStatus::Missing && report.unseen.is_empty()
    });
    let counts: String = shown.map(|(status, count)| format!(", {count} {status}")).collect();
    if report.rows > 0 || report.tables.is_empty() {
        say(format!("{}{}", counted(report.rows, "row"), counts.replacen(',', ":", 1)))?;
    }
    report.tables.iter().try_for_each(tables::show)?;
    report::unseen(&report.unseen)
}
