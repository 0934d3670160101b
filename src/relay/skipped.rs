//! Noting where the events of a table start, when the rows that it has are not to be published.

use crate::config::{Config, ExistingRows};
use crate::model::{Checkpoint, Cutoff, Fault, Unpublished};
use crate::postgres::Database;
use crate::postgres::horizon::Horizon;
use crate::telemetry::now_ms;

/// `database` is in the new slot's snapshot, if there is one. Without it the cutoff is now, which
/// may be later than the slot's start: such rows are published, and only never removed.
pub async fn mark(
    config: &Config,
    database: &Database,
    checkpoint: &mut Checkpoint,
) -> Result<(), Fault> {
    note_left_out(config, &mut checkpoint.unpublished);
    for outbox in config.table_outboxes() {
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

/// A table that was taken out of the configuration, and is back in it, has a gap.
fn note_left_out(config: &Config, unpublished: &mut Unpublished) {
    let is_outbox = |name: &String| config.outboxes.iter().any(|it| it.table.to_string() == *name);
    let left_out = unpublished.skipped.keys().filter(|name| !is_outbox(name)).cloned().collect();
    for table in std::mem::replace(&mut unpublished.left_out, left_out) {
        if is_outbox(&table) {
            tracing::warn!(
                "{table} is an outbox again. Rows written while it was not may be missing from \
                 Kafka: `postrider audit` finds them, and --repair sends them"
            );
            unpublished.close_gap(now_ms());
        }
    }
}
