//! `postrider dlq replay` and `discard`. They only store a request: the leader does the work, since
//! only it knows the order of events.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::context::Context;
use super::filter::LetterFilter;
use super::outcome::{self, WaitArgs};
use super::selection::Selection;
use super::{corrections, discard, reread};
use crate::cli::input;
use crate::dead_letters::Corrections;
use crate::model::Fault;

/// PostgreSQL's size limit for one value.
pub const MAX_PAYLOAD_MEBIBYTES: u64 = 1024;

#[derive(clap::Args)]
pub struct RequestArgs {
    /// The events' ids
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Every open dead letter that matches the filters
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// List the dead letters, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    waiting: WaitArgs,
    #[command(flatten)]
    filters: LetterFilter,
}

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// Publish this payload in place of the stored one; - is standard input
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
    /// Give a column of the row another value, to fix a topic, a type or a header
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Read each letter again from its outbox row, which has been corrected
    #[arg(long, conflicts_with_all = ["payload", "set"])]
    from_outbox: bool,
    #[command(flatten)]
    request: RequestArgs,
}

#[derive(clap::Args)]
pub struct DiscardArgs {
    /// Do not ask, even on a terminal
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    request: RequestArgs,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (column, value) = text.split_once('=').ok_or("write it as COLUMN=VALUE")?;
    Ok((column.to_owned(), value.to_owned()))
}

enum Action {
    Replay(Corrections),
    Reread,
    Discard { yes: bool },
}

pub async fn replay(context: &Context<'_>, args: ReplayArgs) -> Result<(), Fault> {
    let payload = args.payload.as_deref().map(read_payload).transpose()?;
    let columns = args.set.into_iter().map(|(column, text)| (column, text.into())).collect();
    let action = if args.from_outbox {
        Action::Reread
    } else {
        Action::Replay(Corrections { payload, columns })
    };
    request(context, args.request, action).await
}

pub async fn discard(context: &Context<'_>, args: DiscardArgs) -> Result<(), Fault> {
    request(context, args.request, Action::Discard { yes: args.yes }).await
}

fn read_payload(path: &Path) -> Result<Vec<u8>, Fault> {
    let bytes = input::read(path, MAX_PAYLOAD_MEBIBYTES)?;
    // Strip a byte order mark that an editor may have added. It is not part of the JSON.
    Ok(bytes.strip_prefix("\u{FEFF}".as_bytes()).map(<[u8]>::to_vec).unwrap_or(bytes))
}

async fn request(context: &Context<'_>, args: RequestArgs, action: Action) -> Result<(), Fault> {
    if args.ids.is_empty() && !args.all && args.filters.is_empty() {
        return Err(Fault::config("no letters are chosen").fix("give ids, a filter, or --all"));
    }
    let filter = args.filters.filter(args.ids, Some(false));
    let letters = Selection::of(context, &filter, None).await?;
    let mut unknown = BTreeSet::from_iter(&filter.ids);
    if !unknown.is_empty() {
        letters.for_each(|letter| _ = unknown.remove(&letter.id)).await?;
    }
    if let Some(id) = filter.ids.iter().find(|id| unknown.contains(id)) {
        return Err(Fault::failed(format!("no open dead letter has the id {id}"))
            .why("Nothing was changed.")
            .fix("`postrider dlq list` shows the open ones, and --closed the others"));
    }
    let (Some(admin), false) = (&context.admin, letters.numbers.is_empty()) else {
        return letters.print().await;
    };
    let corrections = match action {
        Action::Replay(corrections) => {
            check_corrections(context, &corrections, &letters).await?;
            Some(corrections)
        }
        Action::Reread => {
            reread::correct(context, admin, &letters, args.dry_run).await?;
            Some(Corrections::default())
        }
        Action::Discard { yes } => {
            admin.check_may_request().await?;
            discard::warn_and_confirm(context, &letters, !yes && !args.dry_run).await?;
            None
        }
    };
    match corrections {
        _ if args.dry_run => letters.print().await,
        Some(corrections) => {
            outcome::replay(context, admin, letters, &corrections, args.waiting.wait).await
        }
        None => {
            let ordering_keys = admin.ordering_keys(&letters.numbers).await?;
            admin.request_discard(&letters.numbers).await?;
            let is_answered =
                outcome::wait_for_leader(context, admin, &ordering_keys, args.waiting.wait).await?;
            outcome::conclude(context, letters, is_answered).await
        }
    }
}

async fn check_corrections(
    context: &Context<'_>,
    corrections: &Corrections,
    letters: &Selection<'_>,
) -> Result<(), Fault> {
    if corrections.payload.is_some() && letters.numbers.len() > 1 {
        return Err(Fault::config(format!(
            "--payload is for one letter, and {} are chosen",
            letters.numbers.len()
        ))
        .fix("give one id, and --number if events share it. `dlq export` and `dlq import` correct many"));
    }
    if corrections.is_empty() {
        return Ok(());
    }
    let check = |(_, letter): &_| corrections::check(context.config, letter, corrections, "--set");
    letters.for_each_batch(async |batch| batch.iter().try_for_each(check)).await
}
