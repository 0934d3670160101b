//! Publishes an outbox row again on request. The row then takes the same path as any event.

use super::stored_rows::Types;
use super::{Leader, LeaderExit};
use crate::model::{Relation, Row};
use crate::plan::{Layout, Origin, ResendRequest};
use crate::relay::rejected_records::ItemId;

impl Leader<'_> {
    /// Serves one row of the resends table. A request that cannot be served is skipped, since its
    /// row is still in the outbox.
    pub(super) async fn resend(
        &mut self,
        resends: &Relation,
        row: &Row<'_>,
        origin: Origin<'_>,
        types: &mut Types,
    ) -> Result<(), LeaderExit> {
        let config = &self.relay.config;
        let Some(request) = ResendRequest::read(resends, row) else {
            tracing::warn!("ignoring a row of {} that is no request to resend", resends.table);
            return Ok(());
        };
        if let Some(removal) = request.removal().filter(|_| request.relay == config.name) {
            return self.remove_key(request.outbox, &removal, origin).await;
        }
        if request.relay != config.name || self.restart_table_snapshot(request.outbox) {
            return Ok(());
        }
        let mut outboxes = config.table_outboxes().enumerate();
        let Some((index, outbox)) = outboxes.find(|(_, it)| it.table.to_string() == request.outbox)
        else {
            tracing::warn!(
                "cannot resend a row of {}, which is not among the outboxes",
                request.outbox
            );
            return Ok(());
        };
        let (relation, row) = request.as_row(outbox);
        let definitions = types.of(&self.database, config, index).await?;
        match Layout::new(index, outbox, relation, definitions) {
            Ok(layout) => {
                self.publish(&layout, &row, origin, ItemId::Change(origin.position)).await
            }
            Err(fault) => {
                tracing::warn!("cannot resend a row: {fault}");
                Ok(())
            }
        }
    }
}
