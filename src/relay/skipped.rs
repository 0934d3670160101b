//! Noting where the events of a table start, when the rows that it has are not to be published.

use crate::config::{Config, ExistingRows};
use crate::model::{Checkpoint, Cutoff, Fault};
use crate::postgres::Database;
use crate::postgres::horizon::Horizon;

/// `database` is in the new slot's snapshot, if there is one. Without it the cutoff is now, which
/// may be later than the slot's start: such rows are published, and only never removed.
pub async fn mark(
    config: &Config,
    database: &Database,
    checkpoint: &mut Checkpoint,
) -> Result<(), Fault> {
    for outbox in &config.outboxes {
        let name = outbox.table.to_string();
        let is_pending = checkpoint.pending_tables.contains(&name);
        let cutoff = if is_pending && outbox.existing_rows != Some(ExistingRows::Skip) {
            None
        } else if is_pending || !checkpoint.unpublished.skipped.contains_key(&name) {
            let Horizon { next_xid, time_ms, .. } = Horizon::take(database).await?;
            Some(Cutoff { xid: Some(next_xid), time_ms })
        } else {
            continue;
        };
        checkpoint.unpublished.skipped.insert(name, cutoff);
    }
    Ok(())
}
