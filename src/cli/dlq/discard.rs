//! The warning and the confirmation prompt of `postrider dlq discard`.

use super::context::Context;
use super::list;
use crate::cli::output;
use crate::cli::report::counted;
use crate::dead_letters::Summary;
use crate::model::{BadKind, Fault};

const MAX_SHOWN: usize = 20;

/// Prints what a discard loses. With `may_ask` and a terminal, fails unless the user confirms.
pub fn warn_and_confirm(
    context: &Context<'_>,
    letters: &[Summary],
    may_ask: bool,
) -> Result<(), Fault> {
    let asks = may_ask && output::can_ask();
    if asks {
        let shown = &letters[..letters.len().min(MAX_SHOWN)];
        list::table_lines(context, shown).iter().for_each(output::note);
        if shown.len() < letters.len() {
            output::note(format!("and {} more; --dry-run lists all", letters.len() - shown.len()));
        }
    }
    output::note(format!(
        "This discards {}. A discarded event is never published, and that cannot be undone.",
        counted(letters.len() as u64, "letter")
    ));
    let held = letters.iter().filter(|letter| letter.kind == BadKind::Held.name()).count();
    if held > 0 {
        output::note(format!(
            "Of these, {held} {} only held behind another letter, and may be valid. To have held \
             events published, discard only the letters ahead of them: choose by id or --kind.",
            if held == 1 { "is" } else { "are" }
        ));
    }
    let outboxes: Vec<_> = context.config.outboxes.iter().map(|it| it.table.to_string()).collect();
    if context.config.tables.is_some() && letters.iter().any(|it| !outboxes.contains(&it.outbox)) {
        output::note("A table's topic keeps the old state of each row whose change is discarded.");
    }
    if asks { output::confirm("Discard them?") } else { Ok(()) }
}
