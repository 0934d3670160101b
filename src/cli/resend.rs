//! `postrider resend`

use std::path::Path;
use std::time::Duration;

use super::configuration;
use super::output;
use super::report::{self, say};
use super::rows::Rows;
use crate::maintain::resend::{
    Outcome, Request, Resender, SelectedRows, TableResender, check_destination,
};
use crate::model::{Fault, counted};
use crate::outbox::Selection;

pub const REORDERING_WARNING: &str = "Consumers get resent events after any newer ones with their keys. \
    On a compacted topic they replace those newer ones.";

#[derive(clap::Args)]
pub struct Args {
    /// The events' ids
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Take a new snapshot of this captured table; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with_all = Rows::FLAGS, conflicts_with_all = ["ids", "to"])]
    table: Vec<String>,
    /// Send the events to this topic instead of their own
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    #[command(flatten)]
    options: SendOptions,
    #[command(flatten)]
    rows: Rows,
}

#[derive(clap::Args)]
struct SendOptions {
    /// Count the rows, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask, even on a terminal
    #[arg(long)]
    yes: bool,
    /// How long to wait while the relay makes no progress; 0s submits the request and returns
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    if !args.table.is_empty() {
        let config = configuration::load(config_file).await?;
        let resender = TableResender::connect(&config).await?;
        let tables = resender.select(&args.table).await?;
        let rows = resender.count(&tables).await?;
        let requests =
            Vec::from_iter(tables.iter().map(|it| Request::snapshot(it.name.to_string())));
        let sent = resender.send(&requests, rows, args.options.wait);
        let sent = report::with_progress(sent, || "taking the snapshot".into());
        let warning = "Consumers get each row again, as it is now.";
        return args.options.confirm_and_send(rows, "row", warning, resender.check(), sent).await;
    }
    let selection =
        Selection { ids: Some(args.ids).filter(|ids| !ids.is_empty()), ..args.rows.into() };
    if selection == Selection::default() {
        return Err(Fault::config("no rows are chosen").fix(
            "give ids, or --since, --until, --topic, --key or --type; or --table for a snapshot",
        ));
    }
    let config = configuration::load(config_file).await?;
    if config.tables.is_some() && config.table_outboxes().next().is_none() {
        return Err(Fault::config(
            "ids and filters choose an outbox's rows, and this relay has none",
        )
        .fix("give --table, for a new snapshot of a table"));
    }
    if let Some(topic) = &args.to
        && let Some(unseen) = check_destination(&config, topic).await?
    {
        tracing::warn!(
            "could not see Kafka, so topic {topic} was not looked for: {}",
            unseen.reason
        );
    }
    let resender = Resender::connect(&config).await?;
    let selected = resender.select(&selection).await?;
    let rows = resender.count(&selected).await?;
    let sent = send(&resender, &selected, args.to.as_deref(), args.options.wait);
    args.options.confirm_and_send(rows, "event", REORDERING_WARNING, resender.check(), sent).await
}

impl SendOptions {
    /// Prints the row count. Awaits `sending` only after `check` has passed and the user has
    /// agreed.
    async fn confirm_and_send(
        &self,
        rows: i64,
        noun: &str,
        warning: &str,
        check: impl Future<Output = Result<(), Fault>>,
        sending: impl Future<Output = Result<Outcome, Fault>>,
    ) -> Result<(), Fault> {
        let count = format!("{} to resend.", counted(rows, "row"));
        if self.json {
            output::note(count)
        } else {
            say(count)?
        }
        if self.dry_run || rows == 0 {
            let outcome = Outcome { rows, done: rows == 0, dead_letters: 0 };
            return if self.json { output::json(&outcome) } else { Ok(()) };
        }
        check.await?;
        output::note(warning);
        if !self.yes && output::can_ask() {
            output::confirm("Send them?")?;
        }
        let outcome = sending.await?;
        if self.json {
            output::json(&outcome)?
        } else {
            show(outcome, noun)?
        }
        conclude(outcome)
    }
}

pub async fn send(
    resender: &Resender<'_>,
    selected: &SelectedRows,
    to: Option<&str>,
    wait: Duration,
) -> Result<Outcome, Fault> {
    let start = std::time::Instant::now();
    let line = || format!("resending for {} s", start.elapsed().as_secs());
    report::with_progress(resender.send(selected, to, wait), line).await
}

pub fn show(Outcome { rows, done, dead_letters }: Outcome, noun: &str) -> Result<(), Fault> {
    say(match done {
        true => format!("Resent {}.", counted(rows - dead_letters, noun)),
        false => format!(
            "Asked for {}. The request is in the WAL, and the relay serves it when it can.",
            counted(rows, noun)
        ),
    })
}

pub fn conclude(outcome: Outcome) -> Result<(), Fault> {
    match outcome.dead_letters {
        0 => Ok(()),
        letters => {
            Err(Fault::failed(format!("{letters} of the events became dead letters, bad or held"))
                .fix("`postrider dlq list` says why"))
        }
    }
}
