//! Works out which tables are suspended after a catalog scan, and from which LSN.

use std::collections::BTreeMap;

use crate::config::Tables;
use crate::model::{BadEvent, Checkpoint, Lsn, Selection, Suspension};

/// Bounds the checkpoint's size. The log and `doctor` have every reason.
const MAX_REASONS: usize = 50;

pub fn suspensions(
    checkpoint: &Checkpoint,
    selection: &Selection,
    tables: &Tables,
) -> BTreeMap<String, Suspension> {
    let (mut suspended, mut has_news) = (BTreeMap::new(), false);
    for (table, exists) in &selection.suspended {
        let earlier = checkpoint.suspended.get(&table.table);
        let since = match exists {
            // The changes that it had are still to be published.
            false => Lsn(u64::MAX),
            // The trouble may be that an exclusion no longer hides what it should.
            true if tables.has_exclusions() || !checkpoint.tables.contains_key(&table.table) => {
                Lsn(0)
            }
            true => selection.lsn,
        };
        let (reason, fix) = match suspended.len() < MAX_REASONS {
            true => (table.reason.clone(), table.fix.clone()),
            false => ("it cannot be captured".into(), "see `postrider doctor`".into()),
        };
        if earlier.is_none_or(|it| it.reason != reason) {
            tracing::warn!("{}", table.as_fault());
            has_news = true;
        }
        let since = earlier.map_or(since, |it| it.since.min(since));
        suspended
            .insert(table.table.clone(), Suspension { reason, fix, since, awaits_letters: false });
    }
    if has_news && selection.suspended.len() > 1 {
        tracing::warn!("`postrider doctor` prints one script that fixes the suspended tables");
    }
    for (table, suspension) in checkpoint.suspended.iter().filter(|(_, it)| it.awaits_letters) {
        if selection.captured.iter().any(|it| it.name.to_string() == *table) {
            suspended.insert(table.clone(), suspension.clone());
        }
    }
    suspended
}

/// The suspension of a table whose next dead letter would have been `bad`.
pub fn for_letters(bad: &BadEvent, since: Lsn) -> Suspension {
    Suspension {
        reason: format!(
            "too many dead letters are open, and its next row would be another: {}",
            bad.reason
        ),
        fix: "fix what `postrider dlq list` shows, or discard those dead letters".into(),
        since,
        awaits_letters: true,
    }
}
