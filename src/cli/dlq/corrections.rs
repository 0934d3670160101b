//! Checks corrections to dead letters, and applies many at once or none.

use super::change;
use super::context::Context;
use crate::config::Config;
use crate::dead_letters::{Corrections, DeadLetterAdmin, Staging};
use crate::inspect::letters::LetterCheck;
use crate::model::{ERASED_COLUMN, Fault, StoredLetter, counted, nearest};
use crate::plan::used_columns;

const MAX_PROBLEMS_SHOWN: usize = 20;

/// Fails if the letter does not allow them. `by` is what messages call their source.
pub fn check(
    config: &Config,
    letter: &StoredLetter,
    corrections: &Corrections,
    by: &str,
) -> Result<(), Fault> {
    change::check_corrections(&letter.columns, corrections, by)?;
    let outbox = config.outboxes.iter().find(|outbox| outbox.table.to_string() == letter.outbox);
    let of_table = change::column_names(&letter.columns);
    let known: Vec<_> = (letter.columns.keys().map(String::as_str))
        .chain(outbox.into_iter().flat_map(used_columns))
        .chain(outbox.into_iter().flat_map(|it| &it.columns.derived).map(|it| it.name.as_str()))
        .chain(of_table.iter().map(String::as_str))
        .collect();
    let [id, payload] = outbox.map_or([None; 2], |it| {
        [&it.columns.id, &it.columns.payload].map(|it| Some(&it.as_ref()?.name))
    });
    for (column, value) in &corrections.columns {
        // A NULL id may be set, but only to the id that the dead letter is listed under.
        if Some(column) == payload || Some(column) == id && *value != letter.event_id {
            return Err(Fault::config(format!("{by} cannot change {column}"))
                .why("A replayed event keeps its id, and its payload is corrected apart from its columns."));
        }
        if !known.contains(&column.as_str()) {
            let near =
                nearest(column, known.iter().copied()).map(|near| format!("did you mean {near}?"));
            return Err(Fault::config(format!("the letter's row has no column {column}"))
                .fix(near.unwrap_or_else(|| "`postrider dlq show` lists its columns".into())));
        }
    }
    Ok(())
}

/// The corrections of many letters.
pub struct Bulk<'a> {
    config: &'a Config,
    staging: Staging<'a>,
    /// `None` accepts a letter that would fail again.
    letter_check: Option<LetterCheck<'a>>,
    batch: Vec<(i64, Corrections)>,
    pub corrected: u64,
    problems: Vec<String>,
    refused: u64,
}

impl<'a> Bulk<'a> {
    pub async fn begin(
        context: &'a Context<'a>,
        admin: &'a DeadLetterAdmin<'a>,
        checks_fit: bool,
    ) -> Result<Self, Fault> {
        admin.check_may_request().await?;
        Ok(Bulk {
            config: context.config,
            staging: Staging::begin(admin).await?,
            letter_check: checks_fit.then(|| LetterCheck::new(context.config, context.database)),
            batch: Vec::new(),
            corrected: 0,
            problems: Vec::new(),
            refused: 0,
        })
    }

    /// Keeps what differs from the letter. `place` names it in a message.
    pub async fn add(
        &mut self,
        place: &str,
        mut letter: StoredLetter,
        mut corrections: Corrections,
    ) -> Result<(), Fault> {
        corrections.columns.retain(|column, value| letter.columns.get(column) != Some(value));
        corrections.payload.take_if(|payload| letter.payload.as_ref() == Some(payload));
        if corrections.is_empty() || letter.columns.contains_key(ERASED_COLUMN) {
            return Ok(());
        }
        if let Err(fault) = check(self.config, &letter, &corrections, "a correction") {
            self.refuse(place, fault);
            return Ok(());
        }
        if let Some(letter_check) = &mut self.letter_check {
            letter.columns.extend(corrections.columns.clone());
            letter.corrected_columns.extend(corrections.columns.keys().cloned());
            if let Some(payload) = &corrections.payload {
                (letter.payload, letter.has_corrected_payload) = (Some(payload.clone()), true);
            }
            let unchecked = |fault: Fault| {
                fault.fix("try again, or add --no-check to leave the check to the relay")
            };
            if let Some(bad) = letter_check.fault(&letter).await.map_err(unchecked)? {
                self.refuse(
                    place,
                    format!("it would fail again ({}): {}", bad.kind.name(), bad.reason),
                );
                return Ok(());
            }
        }
        self.corrected += 1;
        self.batch.push((letter.number, corrections));
        Ok(())
    }

    pub fn refuse(&mut self, place: &str, problem: impl std::fmt::Display) {
        self.refused += 1;
        if self.problems.len() < MAX_PROBLEMS_SHOWN {
            self.problems.push(format!("{place}: {problem}"));
        }
    }

    /// Call after each batch of letters, which bounds the memory.
    pub async fn end_batch(&mut self) -> Result<(), Fault> {
        let batch = std::mem::take(&mut self.batch);
        if batch.is_empty() || self.refused > 0 { Ok(()) } else { self.staging.add(&batch).await }
    }

    /// Fails if any `noun` was refused. Otherwise applies all, unless it `is_dry_run`.
    pub async fn finish(self, noun: &str, fix: &str, is_dry_run: bool) -> Result<(), Fault> {
        if self.refused > 0 {
            let more = self.refused - self.problems.len() as u64;
            let lines =
                self.problems.into_iter().chain((more > 0).then(|| format!("and {more} more")));
            return Err(Fault::config(format!(
                "{} cannot be used, so nothing was changed",
                counted(self.refused, noun)
            ))
            .why(Vec::from_iter(lines).join("\n"))
            .fix(fix));
        }
        if is_dry_run { Ok(()) } else { self.staging.apply().await }
    }
}
