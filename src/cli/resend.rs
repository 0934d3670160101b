//! `postrider resend`

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use super::output;
use super::report::{self, counted, say};
use super::rows::Rows;
use crate::config;
use crate::maintain::resend::{Choice, Outcome, Resender, check_destination};
use crate::model::Fault;
use crate::outbox::Selection;

#[derive(clap::Args)]
pub struct Args {
    /// The events' ids
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Send the events to this topic instead of their own
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    /// Count the rows, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask, even on a terminal
    #[arg(long)]
    yes: bool,
    /// How long to wait for the relay without any headway; 0s only leaves the request
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rows: Rows,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let selection =
        Selection { ids: Some(args.ids).filter(|ids| !ids.is_empty()), ..args.rows.into() };
    if selection == Selection::default() {
        return Err(Fault::config("no rows are chosen")
            .fix("give ids, or --since, --until, --topic, --key or --type"));
    }
    let config = config::load(config_file)?;
    if let Some(topic) = &args.to
        && let Some(unseen) = check_destination(&config, topic).await?
    {
        tracing::warn!(
            "could not see Kafka, so topic {topic} was not looked for: {}",
            unseen.reason
        );
    }
    let resender = Resender::connect(&config).await?;
    let choice = resender.choose(&selection).await?;
    let rows = resender.count(&choice).await?;
    let count = format!("{} to resend.", counted(rows, "row"));
    if args.json {
        output::note(count)
    } else {
        say(count)?
    }
    if args.dry_run || rows == 0 {
        let outcome = Outcome { rows, done: rows == 0, dead_letters: 0 };
        return if args.json { output::json(&outcome) } else { Ok(()) };
    }
    if !args.yes && std::io::stdin().is_terminal() {
        output::confirm(
            "Consumers get them again, after any newer events with their keys. Send them?",
        )?;
    }
    let outcome = send(&resender, &choice, args.to.as_deref(), args.wait).await?;
    if args.json {
        output::json(&outcome)?
    } else {
        show(outcome)?
    }
    conclude(outcome)
}

pub async fn send(
    resender: &Resender<'_>,
    choice: &Choice,
    to: Option<&str>,
    wait: Duration,
) -> Result<Outcome, Fault> {
    let start = std::time::Instant::now();
    let line = || format!("resending for {} s", start.elapsed().as_secs());
    report::with_progress(resender.send(choice, to, wait), line).await
}

pub fn show(Outcome { rows, done, dead_letters }: Outcome) -> Result<(), Fault> {
    say(match done {
        true => format!("Resent {}.", counted(rows - dead_letters, "event")),
        false => format!(
            "Asked for {}. The request is in the WAL, and the relay serves it when it can.",
            counted(rows, "event")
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
