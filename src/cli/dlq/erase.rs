//! `postrider dlq erase`

use serde::Serialize;

use super::context::Context;
use super::outcome::{self, WaitArgs};
use crate::cli::flags::ConfirmArgs;
use crate::cli::output;
use crate::config::Config;
use crate::dead_letters::removal;
use crate::model::{Fault, counted};

#[derive(clap::Args)]
pub struct Args {
    /// The key, as `dlq list` shows it
    #[arg(long, allow_hyphen_values = true)]
    key: String,
    /// Only the letters of this topic
    #[arg(long)]
    topic: Option<String>,
    #[command(flatten)]
    confirm: ConfirmArgs,
    #[command(flatten)]
    waiting: WaitArgs,
}

#[derive(Default, Serialize)]
struct Report {
    /// The letters that were open, and so are discarded.
    open: usize,
    closed: usize,
    /// Whether the relay has still to close the open ones, which keep a digest of the key until then.
    pending: bool,
    out_of_reach: Vec<String>,
}

pub async fn run(context: &Context<'_>, args: Args) -> Result<(), Fault> {
    let (config, ConfirmArgs { yes, dry_run }) = (context.config, &args.confirm);
    let mut report = Report { out_of_reach: out_of_reach(config), ..Report::default() };
    if let Some(admin) = &context.admin {
        let key_columns = Vec::from_iter(
            config.outboxes.iter().filter_map(|it| Some(&*it.columns.key.as_ref()?.name)),
        );
        let (open, closed) =
            removal::of_key(admin, &args.key, args.topic.as_deref(), &key_columns).await?;
        (report.open, report.closed) = (open.len(), closed.len());
        if !open.is_empty() {
            output::note(format!(
                "This discards {}, whose events are then never published.",
                counted(open.len() as u64, "open letter")
            ));
            if config.tables.is_some() {
                output::note(
                    "If one of them is a row's delete, its topic keeps the row. Replay a table's letters first.",
                );
            }
        }
        let all = [open.as_slice(), &closed].concat();
        if !dry_run {
            admin.check_may_request().await?;
            if !yes && !all.is_empty() {
                output::confirm(&format!(
                    "Erase {} for good?",
                    counted(all.len() as u64, "letter")
                ))?;
            }
            let ordering_keys = admin.ordering_keys(&open).await?;
            removal::erase(admin, &all).await?;
            report.pending =
                !outcome::wait_for_leader(context, admin, &ordering_keys, args.waiting.wait)
                    .await?;
            removal::erase_ordering_keys(admin).await?;
        }
    }
    if context.json {
        return output::json(&report);
    }
    let Report { open, closed, pending, out_of_reach } = report;
    let verb = if *dry_run { "Would erase" } else { "Erased" };
    output::line(format!(
        "{verb} {}: {open} open, {closed} closed.",
        counted((open + closed) as u64, "letter")
    ))?;
    if pending {
        output::line(
            "The open ones keep a digest of the key until the relay has discarded them. Run this again then.",
        )?;
    }
    output::line("Erasing cannot reach:")?;
    out_of_reach.iter().try_for_each(|place| output::line(format!("  {place}")))
}

fn out_of_reach(config: &Config) -> Vec<String> {
    let always = [
        "the rows of the outbox and of captured tables, and events that the relay has yet to read",
        "records that Kafka already has",
        "PostgreSQL's WAL, its backups, and old row versions until they are overwritten",
        "files from `dlq export`, and the key's value inside other keys' letters",
    ];
    let notices = config
        .bad_events
        .topic
        .iter()
        .map(|topic| format!("the notices in topic {topic}, which have the key"));
    let stored =
        config.large_payloads.iter().map(|_| "large payloads in object storage".to_owned());
    let cursor = config
        .tables
        .iter()
        .map(|_| "the checkpoint topic, which has the last key of a snapshot under way".to_owned());
    always.into_iter().map(String::from).chain(notices).chain(stored).chain(cursor).collect()
}
