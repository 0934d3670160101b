//! `postrider dlq replay --from-outbox`: takes the corrections from the outbox's rows.

use std::collections::HashMap;

use super::context::Context;
use super::corrections::Bulk;
use super::selection::Selection;
use crate::dead_letters::DeadLetterAdmin;
use crate::model::{Fault, StoredLetter};
use crate::outbox::{Table, corrections_from_rows};
use crate::plan::StoredRow;

pub async fn correct(
    context: &Context<'_>,
    admin: &DeadLetterAdmin<'_>,
    letters: &Selection<'_>,
    is_dry_run: bool,
) -> Result<(), Fault> {
    let Context { config, database, .. } = *context;
    let mut bulk = Bulk::begin(context, admin, false).await?;
    let correct_batch = async |batch: Vec<(_, StoredLetter)>| {
        let mut by_outbox = HashMap::<_, Vec<_>>::new();
        for (_, letter) in batch {
            match StoredRow::table_outbox_of(config, &letter) {
                Some(outbox) => by_outbox.entry(outbox).or_default().push(letter),
                None => {
                    bulk.refuse(&letter.event_id, format!("{} is no outbox table", letter.outbox))
                }
            }
        }
        for (outbox, letters) in by_outbox {
            let table = Table::describe(database, &config.outboxes[outbox]).await?;
            let found = corrections_from_rows(database, &table, &letters).await?;
            for (letter, corrections) in letters.into_iter().zip(found) {
                let id = letter.event_id.clone();
                match corrections {
                    Ok(corrections) => bulk.add(&id, letter, corrections).await?,
                    Err(problem) => bulk.refuse(&id, problem),
                }
            }
        }
        bulk.end_batch().await
    };
    letters.for_each_batch(correct_batch).await?;
    let fix = "choose the other letters with filters, and correct these with `dlq export` and `dlq import`";
    bulk.finish("letter", fix, is_dry_run).await
}
