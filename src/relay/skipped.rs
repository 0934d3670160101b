//! Records where an outbox's published events start, when its existing rows are skipped.

use crate::config::{Config, ExistingRows, Outbox};
use crate::model::{Checkpoint, Coverage, Cutoff, Fault, Gap, Time, Unpublished};
use crate::ports::RowReader;

/// Stores each outbox's cutoff in the checkpoint.
///
/// `database` is in the new slot's snapshot, if there is one. Otherwise the cutoff is now, which
/// may be after the slot's start. Rows in between are published, but retention never removes them.
/// `had_earlier_reader` means that an earlier reader of the slot was responsible for the existing rows.
pub async fn record_cutoffs(
    config: &Config,
    database: &impl RowReader,
    checkpoint: &mut Checkpoint,
    coverage: &Coverage,
    had_earlier_reader: bool,
    now: Time,
) -> Result<(), Fault> {
    follow_renames(checkpoint, coverage);
    note_left_out(config, &mut checkpoint.unpublished, now);
    for outbox in config.table_outboxes() {
        let name = outbox.table.to_string();
        let is_new = !checkpoint.unpublished.skipped.contains_key(&name);
        let is_pending = checkpoint.pending_tables.contains(&name);
        // A new table's first rows are written before a pattern can find it.
        let has_known_pattern = |it: &Outbox| {
            it.matches_table(&outbox.table) && checkpoint.outbox_patterns.contains(&it.table.name)
        };
        let is_later_match =
            outbox.is_matched && is_new && config.outbox_patterns().any(has_known_pattern);
        let cutoff = match outbox.existing_rows {
            _ if outbox.is_matched && is_pending => None,
            _ if is_later_match => {
                checkpoint.pending_tables.push(name.clone());
                None
            }
            Some(ExistingRows::Publish) if is_new && !is_pending && !had_earlier_reader => {
                tracing::warn!(
                    "the slot is older than the outbox {name}, so a row that was written since it \
                     joined the publication is published twice"
                );
                checkpoint.pending_tables.push(name.clone());
                None
            }
            Some(ExistingRows::Publish) | None if is_pending => None,
            _ if is_pending || is_new => {
                if outbox.existing_rows.is_none() {
                    warn_of_rows(database, outbox).await;
                }
                Some(database.xid_snapshot(&[]).await?.cutoff())
            }
            _ => checkpoint.unpublished.cutoff(&name),
        };
        checkpoint.unpublished.skipped.insert(name, cutoff);
        late_publish_warning(outbox, checkpoint).inspect(|fault| tracing::warn!("{fault}"));
    }
    checkpoint.outbox_patterns = config.outbox_patterns().map(|it| it.table.name.clone()).collect();
    Ok(())
}

/// Returns a warning if `existing_rows = "publish"` was set after newer events were published.
pub fn late_publish_warning(outbox: &Outbox, checkpoint: &Checkpoint) -> Option<Fault> {
    let name = outbox.table.to_string();
    checkpoint.unpublished.cutoff(&name)?;
    (outbox.existing_rows == Some(ExistingRows::Publish)).then(|| {
        Fault::failed(format!(
            "outbox.existing_rows = \"publish\" is not applied to {name}, whose newer events are already published"
        ))
        .why("Its older rows would follow them, and repeat any that another reader of the slot sent.")
        .fix("`postrider audit` tells which rows Kafka lacks, and --repair sends them. Then set it to \"skip\"")
    })
}

/// Records a gap for each outbox that skips existing rows. Call when this relay has run before and
/// has lost both its checkpoint and its slot: the rows since then were not skipped on purpose.
pub fn note_lost_checkpoint(config: &Config, checkpoint: &mut Checkpoint, now: Time) {
    let skips = |outbox: &&Outbox| outbox.existing_rows == Some(ExistingRows::Skip);
    for name in config.table_outboxes().filter(skips).map(|outbox| outbox.table.to_string()) {
        let reason = "the relay has run before, and its checkpoint and its slot are gone".into();
        let gap = Gap::closed(&name, reason, Cutoff { xid: None, time_ms: now.unix_ms() });
        tracing::warn!("{}", gap.as_fault());
        checkpoint.unpublished.note_outbox_gap(gap);
        checkpoint.unpublished.skipped.insert(name, None);
    }
}

async fn warn_of_rows(database: &impl RowReader, outbox: &Outbox) {
    if database.has_rows(outbox).await != Ok(false) {
        tracing::warn!(
            "the rows that {} had before the slot covered it are not published, since \
             outbox.existing_rows is not set. `postrider resend` sends them",
            outbox.table
        );
    }
}

/// Moves a renamed outbox's cutoff to its new name. The table's OID, which starts its mark,
/// identifies it.
fn follow_renames(checkpoint: &mut Checkpoint, coverage: &Coverage) {
    let oid = |mark: &str| mark.split('.').next().map(str::to_owned);
    let skipped = &mut checkpoint.unpublished.skipped;
    for (name, (mark, _)) in &coverage.outboxes {
        let earlier = checkpoint.coverage.iter().find(|(_, before)| oid(before) == oid(mark));
        if let Some(cutoff) = earlier.and_then(|(old_name, _)| skipped.remove(old_name)) {
            skipped.insert(name.clone(), cutoff);
        }
    }
}

/// Tracks outboxes that were removed from the configuration, and records a gap when one returns.
fn note_left_out(config: &Config, unpublished: &mut Unpublished, now: Time) {
    let is_outbox = |name: &String| config.outboxes.iter().any(|it| it.table.to_string() == *name);
    // A table that a pattern no longer finds is gone, and the next with its name is a new one.
    let was_matched = |name: &String| {
        config.outbox_patterns().flat_map(|it| &it.table_pattern).any(|it| it.is_match(name))
    };
    unpublished.skipped.retain(|name, _| is_outbox(name) || !was_matched(name));
    let left_out = unpublished.skipped.keys().filter(|name| !is_outbox(name)).cloned().collect();
    for table in std::mem::replace(&mut unpublished.left_out, left_out) {
        if is_outbox(&table) {
            tracing::warn!(
                "{table} is an outbox again. Rows written while it was not may be missing from \
                 Kafka: `postrider audit` finds them, and --repair sends them"
            );
            let (reason, now) =
                ("the relay ran without it".into(), Cutoff { xid: None, time_ms: now.unix_ms() });
            unpublished.note_outbox_gap(Gap::closed(&table, reason, now));
        }
    }
}
