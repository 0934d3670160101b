//! Publishes the inserts, updates, deletes and truncates of captured tables.

use std::time::Duration;

use super::publishing::{Content, Item};
use super::{Leader, LeaderExit};
use crate::config::Tables;
use crate::model::{
    Cell, Change, Fault, Operation, Position, Relation, RowChange, SecondPass, Side, SourceInfo,
    TableSchema,
};
use crate::plan::TableFormat;
use crate::plan::changes;
use crate::relay::rejected_records::ItemId;
use crate::telemetry::State;

const HELD_TRUNCATE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// How to read and encode a captured table's rows, for one version of its schema.
pub(super) struct CapturedLayout<'a> {
    pub tables: &'a Tables,
    pub format: TableFormat,
    /// Whether the old row of an update or a delete has every column.
    has_whole_old_rows: bool,
    /// How many columns the stream's rows have.
    pub width: usize,
    /// The index in those rows of each of the schema's columns. `None` if the columns are the same.
    pub indexes: Option<Vec<usize>>,
    /// Whether those rows come from an inheritance child of the table.
    pub is_child: bool,
}

impl<'a> CapturedLayout<'a> {
    pub fn new(tables: &'a Tables, table_schema: TableSchema) -> Self {
        let (width, format) = (table_schema.columns.len(), TableFormat::new(tables, table_schema));
        CapturedLayout {
            tables,
            format,
            has_whole_old_rows: false,
            width,
            indexes: None,
            is_child: false,
        }
    }

    /// For the rows of a `relation` in the stream, which have the schema's columns at `indexes`.
    pub fn in_stream(
        tables: &'a Tables,
        table_schema: TableSchema,
        relation: &Relation,
        indexes: Vec<usize>,
    ) -> Self {
        let width = relation.columns.len();
        CapturedLayout {
            has_whole_old_rows: relation.columns.iter().all(|column| column.is_identity),
            width,
            indexes: Some(indexes).filter(|indexes| !indexes.iter().copied().eq(0..width)),
            ..CapturedLayout::new(tables, table_schema)
        }
    }

    pub fn table_schema(&self) -> &TableSchema {
        self.format.table_schema()
    }

    /// Makes a NOT NULL column nullable if `row`, which may predate the constraint, has NULL there.
    pub fn relax_not_null(&mut self, row: &[Cell<'_>]) {
        if let Some(table_schema) = changes::with_nullable_columns(self.table_schema(), row) {
            self.format = TableFormat::new(self.tables, table_schema);
        }
    }
}

impl Leader<'_> {
    /// Publishes the change's records, and advances past all of its positions.
    pub(super) async fn publish_change(
        &mut self,
        table: &mut CapturedLayout<'_>,
        change: &Change<'_>,
        source_info: SourceInfo,
    ) -> Result<(), LeaderExit> {
        let old_row = change.before.as_ref().filter(|_| table.has_whole_old_rows);
        for row in old_row.into_iter().chain(&change.after) {
            table.relax_not_null(row);
        }
        if self.table_work.is_reading(&table.table_schema().table) {
            Box::pin(self.publish_overtaken_row(
                table.table_schema(),
                Some(change),
                source_info.xid,
            ))
            .await?;
        }
        let records = changes::records(table.tables, table.table_schema(), change, source_info);
        if let [.., Some(moved)] = &records
            && moved.after.is_some_and(|row| row.contains(&Cell::Unchanged))
            && let Some(state) =
                self.checkpoint.tables.get_mut(&table.table_schema().table.to_string())
            && state.snapshot.is_some()
        {
            state.second_pass.get_or_insert(SecondPass::Due);
        }
        for record in &records[..change.positions()] {
            if let (Some(record), Some(position)) = (record, self.sender.progress.change()) {
                self.publish_record(&table.format, record, position, ItemId::Change(position))
                    .await?;
            }
            self.finish_change().await?;
        }
        Ok(())
    }

    pub(super) async fn publish_record(
        &mut self,
        format: &TableFormat,
        change: &RowChange<'_>,
        position: Position,
        item_id: ItemId,
    ) -> Result<(), LeaderExit> {
        let mut event = changes::event(format.topic(), format.table_schema(), change, position);
        if let ItemId::Change(_) = item_id {
            event.timestamp_ms = self.transaction_time_ms;
        }
        let (content, commit_time_ms) = (Content::Change { format, change }, event.timestamp_ms);
        self.deliver(&Item { event, bad_event: None, content, commit_time_ms, item_id }).await
    }

    pub(super) async fn publish_truncate(
        &mut self,
        table: &CapturedLayout<'_>,
        source_info: SourceInfo,
    ) -> Result<(), LeaderExit> {
        let Some(position) = self.sender.progress.change() else { return Ok(()) };
        let name = &table.table_schema().table;
        self.publish_overtaken_row(table.table_schema(), None, source_info.xid).await?;
        if !table.tables.truncates {
            tracing::warn!(
                "{name} was truncated, and its topic does not say so: tables.truncates is false"
            );
            return Ok(());
        }
        self.holds.advance_to(position);
        while self.has_open_letters(table.format.topic(), position).await? {
            let fault = Fault::wait(
                Side::Other,
                format!("a truncate of {name} waits for that table's dead letters"),
            )
            .why("Replayed after it, they would bring back rows that are gone.")
            .fix("replay or discard them with `postrider dlq`");
            self.pause(State::Paused, fault, HELD_TRUNCATE_CHECK_INTERVAL).await?;
        }
        let operation = Operation::Truncate;
        let change =
            RowChange { operation, before: None, after: None, counterpart: None, source_info };
        self.publish_record(&table.format, &change, position, ItemId::Change(position)).await
    }

    async fn has_open_letters(&mut self, topic: &str, before: Position) -> Result<bool, Fault> {
        match self.letters.as_mut().filter(|_| self.holds.open() > 0) {
            Some(store) => store.has_open(topic, before).await,
            None => Ok(false),
        }
    }
}
