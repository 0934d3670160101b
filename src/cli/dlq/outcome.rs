//! Waits for the leader to serve requests on dead letters, and reports what became of them.

use std::time::{Duration, Instant};

use super::context::Context;
use super::selection::Selection;
use crate::cli::output;
use crate::dead_letters::{Corrections, DeadLetterAdmin, Summary};
use crate::model::{Fault, OrderingKey};
use crate::postgres::slot;

const POLL: Duration = Duration::from_millis(100);
/// How long the slot may be inactive before the wait ends. A reconnect takes about this long.
const MAX_LEADER_ABSENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct WaitArgs {
    /// How long to wait while the relay makes no progress; 0s submits the request and returns
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub wait: Duration,
}

pub async fn replay(
    context: &Context<'_>,
    admin: &DeadLetterAdmin<'_>,
    letters: Selection<'_>,
    corrections: &Corrections,
    timeout: Duration,
) -> Result<(), Fault> {
    let ordering_keys = admin.ordering_keys(&letters.numbers).await?;
    admin.request_replay(&letters.numbers, &ordering_keys, corrections).await?;
    let is_answered = wait_for_leader(context, admin, &ordering_keys, timeout).await?;
    conclude(context, letters, is_answered).await
}

/// Waits for the leader to handle the requests, and returns whether it did.
pub async fn wait_for_leader(
    context: &Context<'_>,
    admin: &DeadLetterAdmin<'_>,
    ordering_keys: &[OrderingKey],
    timeout: Duration,
) -> Result<bool, Fault> {
    let (mut left, mut progress_at, mut leader_seen_at) =
        (i64::MAX, Instant::now(), Instant::now());
    loop {
        let asked_at = Instant::now();
        let pending_letters = admin.pending_letters(ordering_keys).await?;
        if pending_letters < left {
            (left, progress_at) = (pending_letters, Instant::now());
        }
        let slot = slot::find(context.database, &context.config.postgres.slot).await?;
        if slot.is_some_and(|slot| slot.holder.is_some()) {
            leader_seen_at = Instant::now();
        }
        let is_over = left == 0
            || progress_at.elapsed() >= timeout
            || leader_seen_at.elapsed() > MAX_LEADER_ABSENCE;
        output::progress(&if is_over { String::new() } else { format!("{left} letters to go") });
        if is_over {
            return Ok(left == 0);
        }
        // Poll less often if the count is slow, since it loads the server that the relay needs.
        tokio::time::sleep(POLL.max(4 * asked_at.elapsed())).await;
    }
}

pub async fn conclude(
    context: &Context<'_>,
    mut letters: Selection<'_>,
    is_answered: bool,
) -> Result<(), Fault> {
    let (mut closed, mut still_open) = ([("replayed", 0), ("discarded", 0)], Vec::new());
    let count = |letter: &Summary| match closed.iter_mut().find(|(state, _)| *state == letter.state)
    {
        Some((_, count)) => *count += 1,
        None => still_open.push(letter.number),
    };
    letters.for_each(count).await?;
    let open = still_open.len();
    if context.json {
        letters.print().await?;
    } else {
        for (state, count) in closed.into_iter().filter(|(_, count)| *count > 0) {
            output::line(format!("{count} {state}"))?;
        }
        if open > 0 && is_answered {
            letters.numbers = still_open;
            letters.print().await?;
        } else if open > 0 {
            output::line(format!("{open} requested; the relay will deal with them when it can"))?;
        }
    }
    if open > 0 && is_answered {
        return Err(Fault::failed(format!("{open} of the letters could not be published, and stay open"))
            .why("A held letter waits for the first one of its key, which `postrider dlq list --key KEY` shows."));
    }
    Ok(())
}
