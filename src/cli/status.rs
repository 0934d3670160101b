//! `postrider status`

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::configuration;
use super::output;
use super::report::{self, field, say};
use crate::config::{self, Config};
use crate::inspect::status::{Leader, Rates, Report, Reporter};
use crate::inspect::{size, wal_cost};
use crate::model::{Fault, open_letters};
use crate::postgres::presence::place;
use crate::telemetry::State;

const RELAYS_AT_ONCE: usize = 16;
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Report again every two seconds, until interrupted
    #[arg(long)]
    watch: bool,
    /// Print one JSON document, or with --watch one per line
    #[arg(long)]
    json: bool,
    /// Report on the relay of each .toml file in this folder
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
}

/// One file of `--config-dir`.
#[derive(Serialize)]
struct FileReport<'a> {
    file: &'a str,
    /// Why the file cannot be used. It then has no report.
    error: Option<String>,
    #[serde(flatten)]
    report: Option<Report>,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let Some(folder) = configuration::folder(args.config_dir.clone(), config_file)? else {
        let config = configuration::load_if_reachable(config_file).await?;
        let mut reporter = Reporter::new(&config)?;
        return print(&args, async || reporter.report().await, show).await;
    };
    let files = config::read_folder(&folder)?;
    let mut names = BTreeMap::new();
    let loaded = files.iter().map(|(file, it)| {
        let config = it.load()?;
        match *names.entry(config.name.clone()).or_insert(file) {
            first if first == file => Ok(config),
            first => Err(config::name_is_taken(&config.name, first)),
        }
    });
    let configs =
        stream::iter(loaded).map(async |it| configuration::with_outboxes_if_reachable(it?).await);
    let configs: Vec<_> = configs.buffered(RELAYS_AT_ONCE).collect().await;
    let report = async || {
        let reports =
            stream::iter(files.keys().zip(&configs)).map(|(file, it)| file_report(file, it));
        reports.buffered(RELAYS_AT_ONCE).collect::<Vec<_>>().await
    };
    print(&args, report, |reports| show_files(reports)).await
}

/// Connects anew, so that a folder's reports keep no connection to each of its databases.
async fn file_report<'a>(file: &'a str, config: &Result<Config, Fault>) -> FileReport<'a> {
    match config.as_ref().map_err(Fault::clone).and_then(Reporter::new) {
        Ok(mut reporter) => FileReport { file, error: None, report: Some(reporter.report().await) },
        Err(fault) => FileReport { file, error: Some(fault.to_string()), report: None },
    }
}

async fn print<T: Serialize>(
    args: &Args,
    mut report: impl AsyncFnMut() -> T,
    show: impl Fn(&T) -> Result<(), Fault>,
) -> Result<(), Fault> {
    loop {
        let report = report().await;
        match (args.json, args.watch) {
            (true, false) => return output::json(&report),
            (false, false) => return show(&report),
            (true, true) => output::json_line(&report)?,
            (false, true) => {
                let start =
                    if std::io::stdout().is_terminal() { "\u{1b}[H\u{1b}[2J" } else { "\n" };
                output::line(format_args!("{start}{:.0}", jiff::Timestamp::now()))?;
                show(&report)?;
            }
        }
        if output::is_stdout_closed() {
            return Ok(());
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

/// One line for each relay, and under it whatever needs attention.
fn show_files(reports: &[FileReport<'_>]) -> Result<(), Fault> {
    let names = reports.iter().map(|it| it.report.as_ref().map_or(it.file, |it| &it.relay));
    let width = names.map(str::len).fold("RELAY".len(), usize::max);
    let line = |[relay, state, lag, retained, letters]: [&str; 5]| {
        say(format!("{relay:width$}  {state:12}  {lag:>9}  {retained:>12}  {letters:>12}")
            .trim_end())
    };
    line(["RELAY", "STATE", "LAG", "WAL RETAINED", "DEAD LETTERS"])?;
    for FileReport { file, error, report } in reports {
        let Some(report) = report else {
            line([file, "bad file", "", "", ""])?;
            field("  because", error.as_ref())?;
            continue;
        };
        let [lag, retained, letters] = [
            report.slot_lag_bytes.map(size),
            report.retained_wal_bytes.map(size),
            report.dead_letters.map(|open| open.to_string()),
        ]
        .map(|text| text.unwrap_or("?".into()));
        line([&report.relay, &report.state, &lag, &retained, &letters])?;
        field("  because", report.reason.as_ref())?;
        field("  fix", report.fix.as_ref())?;
        for gap in report.gaps.iter().flatten() {
            field("  gap", Some(&gap.table))?;
        }
        for suspended in report.suspended_tables.iter().flatten() {
            field("  suspended", Some(&suspended.table))?;
        }
        for unseen in &report.unseen {
            field("  not seen", Some(format!("{}: {}", unseen.part.title(), unseen.reason)))?;
        }
    }
    Ok(())
}

fn show(report: &Report) -> Result<(), Fault> {
    say(format!("{} is {}", report.relay, report.state))?;
    field("  because", report.reason.as_ref())?;
    field("  effect", report.fix.as_ref().map(|_| &report.effect))?;
    field("  fix", report.fix.as_ref())?;
    if let Some(pause) = &report.pause {
        field(
            "pause",
            (report.state != State::Paused.name()).then(|| pause.as_fault().to_string()),
        )?;
        let cost = |retained| wal_cost(retained, report.safe_wal_bytes, report.rates.wal_bytes_in);
        field("  cost", report.retained_wal_bytes.map(cost))?;
    }
    field("leader", report.leader.as_ref().map(leader))?;
    for process in &report.processes {
        let details = &process.details;
        let host = details.host.as_ref().or(process.address.as_ref()).map(String::as_str);
        let release =
            details.release.as_ref().map(|it| format!(", release {it}")).unwrap_or_default();
        field(
            "process",
            Some(format!("{}, {}{release}", place(host, details.pid), process.state)),
        )?;
    }
    field(
        "slot",
        report
            .slot_status
            .as_ref()
            .map(|status| format!("{}, {}", report.slot, slot_status(status))),
    )?;
    let age = report.lag_seconds.map(|seconds| format!(", {}", time(seconds))).unwrap_or_default();
    field("lag", report.slot_lag_bytes.map(|bytes| format!("{}{age}", size(bytes))))?;
    let room = match report.safe_wal_bytes {
        Some(bytes) => {
            format!("the slot is lost after {} more", size(bytes))
        }
        None => "no limit is set".to_owned(),
    };
    field(
        "WAL retained",
        report.retained_wal_bytes.map(|bytes| format!("{}; {room}", size(bytes))),
    )?;
    let Rates { wal_bytes_in, wal_bytes_out, rows_in, records_out } = report.rates;
    field("in", rate(rows_in, "rows", wal_bytes_in))?;
    field("out", rate(records_out, "records", wal_bytes_out))?;
    let has_backlog =
        report.slot_lag_bytes > Some(0) && report.lag_seconds.is_none_or(|seconds| seconds >= 1.0);
    let drain = report
        .drain_seconds
        .map_or("not shrinking".into(), |it| format!("drained in {}", time(it)));
    field("backlog", has_backlog.then_some(drain))?;
    field(
        "dead letters",
        report
            .dead_letters
            .zip(report.held)
            .map(|(open, held)| format!("{open} open, {held} of them held")),
    )?;
    field("  fix", report.dead_letters.and_then(|open| open_letters(open.cast_unsigned())?.fix))?;
    let checkpoint = report.checkpoint.as_ref();
    field(
        "checkpoint",
        checkpoint.map(|it| {
            format!(
                "{0}, written {1}, by leader number {2}",
                it.lsn,
                it.written_at.as_deref().unwrap_or("?"),
                it.term
            )
        }),
    )?;
    for snapshot in report.snapshots.iter().flatten() {
        let estimate = snapshot.estimated_rows.filter(|estimate| *estimate > snapshot.rows);
        let of = estimate.map(|rows| format!(" of about {rows}")).unwrap_or_default();
        field("snapshot", Some(format!("{}: {}{of} rows", snapshot.table, snapshot.rows)))?;
    }
    for gap in report.gaps.iter().flatten() {
        let time = gap.closed_at.as_ref().map_or("open".into(), |time| format!("closed {time}"));
        field("gap", Some(format!("{} ({time}): {}", gap.table, gap.reason)))?;
        field("  fix", Some(&gap.fix))?;
    }
    for suspended in report.suspended_tables.iter().flatten() {
        field("suspended", Some(format!("{}: {}", suspended.table, suspended.reason)))?;
        suspended.fix.lines().try_for_each(|fix| field("  fix", Some(fix)))?;
    }
    for stale in report.stale_keys.iter().flatten() {
        field("stale keys", Some(format!("{} may have some: {}", stale.table, stale.reason)))?;
    }
    for lag in report.consumer_groups.iter().flatten() {
        field(
            "group",
            Some(format!("{} ({}) is {} behind on {}", lag.group, lag.state, lag.lag, lag.topic)),
        )?;
    }
    report::unseen(&report.unseen)
}

/// PostgreSQL's `wal_status`, in words.
fn slot_status(status: &str) -> &str {
    match status {
        "reserved" | "extended" => "with all the WAL that it needs",
        "unreserved" => "to be lost at PostgreSQL's next checkpoint, unless it catches up",
        other => other,
    }
}

fn leader(leader: &Leader) -> String {
    let place =
        place(leader.host.as_ref().or(leader.address.as_ref()).map(String::as_str), leader.pid);
    format!("{place}, as \"{}\" in server process {}", leader.application_name, leader.server_pid)
}

fn rate(events: Option<f64>, noun: &str, wal_bytes: Option<f64>) -> Option<String> {
    let parts = [
        events.map(|it| format!("{it:.0} {noun}/s")),
        wal_bytes.map(|it| format!("{}/s of WAL", size(it as u64))),
    ];
    parts.into_iter().flatten().reduce(|events, wal| format!("{events}, {wal}"))
}

fn time(seconds: f64) -> String {
    match seconds {
        ..60.0 => format!("{seconds:.1}s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}
