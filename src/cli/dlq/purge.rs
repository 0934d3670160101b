//! `postrider dlq purge`

use std::time::Duration;

use super::context::Context;
use crate::cli::flags::ConfirmArgs;
use crate::cli::output;
use crate::dead_letters::removal::{self, Closed};
use crate::model::{Fault, counted};

/// PostgreSQL's times start in 4713 BC.
const MAX_AGE: Duration = Duration::from_hours(1000 * 365 * 24);

#[derive(clap::Args)]
pub struct Args {
    /// Letters that were closed longer ago than this, such as 30d; 0s is all of them
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Duration,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

pub async fn run(context: &Context<'_>, args: Args) -> Result<(), Fault> {
    let (age, mut letters) = (args.older_than.min(MAX_AGE), Closed::default());
    let total = |letters: &Closed| counted(letters.replayed + letters.discarded, "closed letter");
    if let Some(admin) = &context.admin {
        letters = removal::count_closed(admin, age).await?;
        if letters.discarded > 0 {
            output::note(format!(
                "Of these letters, {} were discarded. While such an event still has its outbox row, \
                 `audit` will call it missing, and `audit --repair` would send it.",
                letters.discarded
            ));
        }
        if !args.confirm.dry_run && letters.replayed + letters.discarded > 0 {
            if !args.confirm.yes {
                output::confirm(&format!("Remove {} for good?", total(&letters)))?;
            }
            letters = removal::purge(admin, age).await?;
        }
    }
    if context.json {
        return output::json(&letters);
    }
    let verb = if args.confirm.dry_run { "Would remove" } else { "Removed" };
    output::line(format!(
        "{verb} {}: {} replayed, {} discarded.",
        total(&letters),
        letters.replayed,
        letters.discarded
    ))
}
