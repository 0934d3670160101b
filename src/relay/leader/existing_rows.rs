//! Publishes the rows that an outbox had before the slot was created, ahead of all newer ones.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::StreamExt;

use super::{Leader, LeaderExit};
use crate::model::{Lsn, Position};
use crate::outbox::definitions;
use crate::plan::{Layout, Origin};
use crate::postgres::{Snapshot, catalog};
use crate::relay::rejected_records::ItemId;
use crate::telemetry::now_ms;

const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(10);

impl Leader<'_> {
    /// Publishes the pending outboxes. The stream is open but not read, so the slot stays held and
    /// no standby takes over.
    pub(super) async fn publish_existing_rows(
        &mut self,
        snapshot: &Snapshot,
    ) -> Result<(), LeaderExit> {
        // These rows have no LSN, so the term is used. It is below any real LSN and differs in each
        // attempt, so two rows never share a position or an id derived from it.
        let mut position = Position::at(Lsn(self.checkpoint.term));
        for index in 0..self.tables.len() {
            let name = self.tables[index].table.to_string();
            if !self.checkpoint.pending_tables.contains(&name) {
                continue;
            }
            let rows = self.publish_table(snapshot, index, &mut position).await?;
            // In at-least-once mode a checkpoint can be acked before the records ahead of it.
            self.drain().await?;
            self.checkpoint.pending_tables.retain(|pending| *pending != name);
            self.flush_and_checkpoint().await?;
            tracing::info!("published the {rows} existing rows of {name}");
        }
        self.show_state();
        Ok(())
    }

    async fn publish_table(
        &mut self,
        snapshot: &Snapshot,
        index: usize,
        position: &mut Position,
    ) -> Result<u64, LeaderExit> {
        let outbox = &self.relay.config.outboxes[index];
        let mut relation = self.tables[index].clone();
        let definitions = definitions(&self.database, outbox, &relation).await?;
        catalog::resolve_domains(&self.database, &mut relation).await?;
        let layout = Layout::new(index, outbox, relation, &definitions)?;
        let [created_at, id] = [&outbox.columns.created_at, &outbox.columns.id]
            .map(|column| column.as_ref().map(|column| column.name.as_str()));
        let mut rows = pin!(snapshot.rows(&layout.relation, created_at, id).await?);
        let lineage = self.checkpoint.lineage.clone();
        let (mut count, mut reported_at) = (0, Instant::now());
        loop {
            match self.wait_for_io_or(async |_| rows.next().await).await? {
                Some(None) => return Ok(count),
                Some(Some(row)) => {
                    let row = row?;
                    let values: Vec<_> = (0..row.len()).map(|column| row.get(column)).collect();
                    let commit_time_ms = now_ms();
                    let origin = Origin { position: *position, commit_time_ms, lineage: &lineage };
                    self.publish(
                        &layout,
                        &values,
                        origin,
                        ItemId::ExistingRow { outbox: index, row: count },
                    )
                    .await?;
                    position.ordinal += 1;
                    count += 1;
                    self.await_retry_ack().await?;
                    self.pause_at_max_open().await?;
                }
                None => {}
            }
            self.checkpoint_if_due(false).await?;
            self.run_periodic_tasks().await?;
            if reported_at.elapsed() >= PROGRESS_LINE_INTERVAL {
                reported_at = Instant::now();
                tracing::info!("read {count} existing rows of {} so far", outbox.table);
            }
        }
    }
}
