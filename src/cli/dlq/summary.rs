//! `postrider dlq summary`

use serde::Serialize;

use super::context::Context;
use super::selection::Selection;
use crate::cli::output;
use crate::cli::report::{self, say};
use crate::dead_letters::causes::{self, HeldKey};
use crate::dead_letters::{Filter, Summary};
use crate::inspect::letters::{CauseCount, Causes, LetterCheck};
use crate::inspect::{Part, Unseen};
use crate::model::{BadEvent, BadKind, Fault, StoredLetter, counted};

const MAX_KEYS: i64 = 10;
const MAX_CAUSES_SHOWN: usize = 20;

#[derive(Serialize)]
struct Report {
    open: u64,
    held: u64,
    held_keys: i64,
    causes: Vec<CauseCount>,
    /// The keys with the most held events.
    keys: Vec<HeldKey>,
    unseen: Vec<Unseen>,
}

pub async fn run(context: &Context<'_>) -> Result<(), Fault> {
    let letters =
        Selection::of(context, &Filter { closed: Some(false), ..Filter::default() }, None).await?;
    let mut letter_check = LetterCheck::new(context.config, context.database);
    let (mut causes, mut unchecked) = (Causes::default(), None);
    let count = async |batch: Vec<(Summary, StoredLetter)>| {
        for (summary, letter) in batch {
            let held = |reason: &str| BadEvent::new(BadKind::Held, reason);
            let bad = match letter_check.own_fault(&summary, &letter).await {
                Ok(bad) => bad.unwrap_or_else(|| held("nothing is wrong with them")),
                Err(fault) => {
                    unchecked = Some(fault);
                    held("they could not be checked")
                }
            };
            causes.add(&summary, &bad);
        }
        Ok(())
    };
    letters.for_each_batch(count).await?;
    let (keys, held_keys) = match &context.admin {
        Some(admin) => causes::held_keys(admin, MAX_KEYS).await?,
        None => Default::default(),
    };
    let causes = causes.into_sorted();
    let report = Report {
        open: causes.iter().map(|it| it.letters).sum(),
        held: causes.iter().map(|it| it.held).sum(),
        held_keys,
        causes,
        keys,
        unseen: unchecked.iter().map(|fault| Unseen::new(Part::HeldFaults, fault)).collect(),
    };
    if context.json { output::json(&report) } else { show(&report) }
}

fn show(report: &Report) -> Result<(), Fault> {
    let Report { open, held, held_keys, causes, keys, unseen } = report;
    if *open == 0 {
        return say("No dead letters.");
    }
    let letters = counted(*open, "open dead letter");
    say(match held {
        0 => format!("{letters}."),
        _ => format!("{letters}, with {held} held on {}.", counted(*held_keys, "key")),
    })?;
    let width = open.to_string().len();
    for cause in causes.iter().take(MAX_CAUSES_SHOWN) {
        let CauseCount { kind, reason, topic, letters, held, first_id, .. } = cause;
        let of_type = cause.event_type.as_ref().map(|name| format!("{name} ")).unwrap_or_default();
        let held = if *held > 0 && *kind != BadKind::Held.name() {
            format!(", {held} of them also held")
        } else {
            String::new()
        };
        say("")?;
        say(format!("{letters:>width$}  {kind}: {reason}"))?;
        say(format!("{:width$}  {of_type}on {topic}{held}", ""))?;
        say(format!(
            "{:width$}  from {} to {}; the first is {first_id}",
            "", cause.first_committed_at, cause.last_committed_at
        ))?;
    }
    if causes.len() > MAX_CAUSES_SHOWN {
        say(format!("and {} more causes, which --json lists", causes.len() - MAX_CAUSES_SHOWN))?;
    }
    if !keys.is_empty() {
        say("")?;
        say(if *held_keys > MAX_KEYS {
            "The keys with the most held events:"
        } else {
            "Held keys:"
        })?;
    }
    for HeldKey { topic, key, held, held_by, .. } in keys {
        say(format!(
            "{held:>width$}  of key {} on {topic} wait behind {held_by}",
            key.as_deref().unwrap_or("-")
        ))?;
    }
    report::unseen(unseen)
}
