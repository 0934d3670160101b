//! Deletes a key from a table's topic on request, when the relay never saw the row's delete.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::SimpleQueryRow;

use super::changes::CapturedLayout;
use super::{Leader, LeaderExit};
use crate::model::{Cell, Change, Fault, Side, SourceInfo, SqlState, TableSchema};
use crate::plan::ExpectedRecord;
use crate::plan::{Origin, Removal, changes};
use crate::relay::rejected_records::ItemId;

impl<'a> Leader<'a> {
    /// Publishes the delete or the tombstone for a key. A request that cannot be served is skipped,
    /// since the next audit finds the key again.
    pub(super) async fn remove_key(
        &mut self,
        table: &str,
        removal: &Removal,
        origin: Origin<'_>,
    ) -> Result<(), LeaderExit> {
        let layout = match self.unless_row_exists(table, removal).await {
            Ok(Some(layout)) => layout,
            Ok(None) => return Ok(()),
            // A value or a name is invalid for the table, or a privilege is missing.
            Err(fault)
                if fault.is_data_exception()
                    || fault.sqlstate.is_some_and(SqlState::is_syntax_or_access_error) =>
            {
                tracing::warn!("cannot remove a key from the topic of {table}: {fault}");
                return Ok(());
            }
            Err(fault) => return Err(fault.into()),
        };
        let table_schema = layout.table_schema();
        let change =
            Change { is_insert: false, before: Some(cells(table_schema, removal)), after: None };
        let Origin { position, commit_time_ms, .. } = origin;
        let source_info = SourceInfo {
            commit_time_us: commit_time_ms * 1000,
            lsn: position.lsn,
            ..SourceInfo::default()
        };
        let records = changes::records(layout.tables, table_schema, &change, source_info);
        if let Some(record) = &records[usize::from(removal.is_tombstone)] {
            self.publish_record(&layout.format, record, position, ItemId::Change(position)).await?;
        }
        self.table_work.removing_from = Some(layout);
        Ok(())
    }

    /// Returns the table's layout unless the key has a row, which may be newer than the request. A
    /// row that this lookup misses follows the request in the stream, or is waiting for a
    /// synchronous standby and will be in the snapshot that follows.
    async fn unless_row_exists(
        &mut self,
        table: &str,
        removal: &Removal,
    ) -> Result<Option<CapturedLayout<'a>>, Fault> {
        let captured = self.table_work.captured.iter().find(|it| it.name.to_string() == table);
        let Some((captured, tables)) = captured.zip(self.relay.config.tables.as_ref()) else {
            return Ok(None);
        };
        let earlier = self.table_work.removing_from.take();
        let layout = match earlier.filter(|it| it.table_schema().table == captured.name) {
            Some(layout) => layout,
            None => match captured.table_schema(&self.database).await? {
                Some(table_schema) => CapturedLayout::new(tables, table_schema),
                None => return Ok(None),
            },
        };
        let key: Option<Vec<_>> =
            layout.table_schema().key_names().map(|name| removal.key.get(name).cloned()).collect();
        let Some(key) = key.filter(|key| !key.is_empty() && key.len() == removal.key.len()) else {
            tracing::warn!("cannot remove a key from the topic of {table}: its key has changed");
            return Ok(None);
        };
        let exists = async {
            let rows =
                captured.rows(&self.database).find(layout.table_schema(), |_| false, &key).await?;
            let row = pin!(rows).try_next().await?;
            Ok::<_, Fault>(row.is_some_and(|row| !has_another_key(&layout, &row, removal)))
        };
        let deadline = self.relay.config.postgres.timeout;
        let locked = |_| {
            Fault::wait(
                Side::Other,
                format!("cannot look for a row of {table}, which may be locked"),
            )
        };
        let exists = tokio::time::timeout(deadline, exists).await.map_err(locked)??;
        Ok((!exists).then_some(layout))
    }
}

/// A row with the removal's key, and no other values.
fn cells<'r>(table_schema: &TableSchema, removal: &'r Removal) -> Vec<Cell<'r>> {
    let cell = |name: &String| Cell::from(removal.key.get(name).map(String::as_str));
    table_schema.columns.iter().map(|column| cell(&column.name)).collect()
}

/// Whether the row that was found has a different record key from the removal. In PostgreSQL `Ann`
/// may equal `ann` and 1.0 equals 1.00, but in the topic they are different keys.
fn has_another_key(layout: &CapturedLayout<'_>, row: &SimpleQueryRow, removal: &Removal) -> bool {
    let table_schema = layout.table_schema();
    let Some((key, _)) = ExpectedRecord::of(layout.tables, table_schema) else { return false };
    let found: Vec<Cell<'_>> = (0..row.len()).map(|at| row.get(at).into()).collect();
    key.json(&found)
        .zip(key.json(&cells(table_schema, removal)))
        .is_some_and(|(own, asked)| own != asked)
}
