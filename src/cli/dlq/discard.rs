//! The warning and the confirmation prompt of `postrider dlq discard`.

use super::context::Context;
use super::selection::Selection;
use super::table::Table;
use crate::cli::output;
use crate::dead_letters::Summary;
use crate::model::{BadKind, Fault, counted};

const MAX_SHOWN: usize = 20;

/// Prints what a discard loses. With `may_ask` and a terminal, fails unless the user confirms.
pub async fn warn_and_confirm(
    context: &Context<'_>,
    letters: &Selection<'_>,
    may_ask: bool,
) -> Result<(), Fault> {
    let outboxes: Vec<_> = context.config.outboxes.iter().map(|it| it.table.to_string()).collect();
    let (mut shown, mut held, mut has_changes) = (Vec::new(), 0, false);
    let note = |letter: &Summary| {
        if shown.len() < MAX_SHOWN {
            shown.push(letter.clone());
        }
        held += usize::from(letter.kind == BadKind::Held.name());
        has_changes |= !outboxes.contains(&letter.outbox);
    };
    letters.for_each(note).await?;
    let (asks, count) = (may_ask && output::can_ask(), letters.numbers.len());
    if asks {
        let mut table = Table::new(context.config);
        shown.iter().for_each(|letter| table.fit(letter));
        output::note(table.heading());
        shown.iter().for_each(|letter| output::note(table.row(letter)));
        if shown.len() < count {
            output::note(format!("and {} more; --dry-run lists all", count - shown.len()));
        }
    }
    output::note(format!(
        "This discards {}. A discarded event is never published, and that cannot be undone.",
        counted(count as u64, "letter")
    ));
    if held > 0 {
        output::note(format!(
            "Of these, {held} {} only held behind another letter, and may be valid. To have held \
             events published, discard only the letters ahead of them: choose by id or --kind.",
            if held == 1 { "is" } else { "are" }
        ));
    }
    if context.config.tables.is_some() && has_changes {
        output::note("A table's topic keeps the old state of each row whose change is discarded.");
    }
    if asks { output::confirm("Discard them?") } else { Ok(()) }
}
