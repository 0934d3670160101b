//! Publishes the inserts, updates, deletes and truncates of captured tables.

use std::time::Duration;

use super::publishing::{Content, Parcel};
use super::{Halt, Session};
use crate::capture::changes;
use crate::config::Tables;
use crate::encode::TableFormat;
use crate::model::{
    Cell, Change, Fault, Operation, Position, Provenance, Relation, RowChange, SecondPass, Shape,
    Side,
};
use crate::relay::suspects::Subject;
use crate::telemetry::State;

const HELD_TRUNCATE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// How to read and encode a captured table's rows, for one version of its schema.
pub(super) struct Followed<'a> {
    pub tables: &'a Tables,
    pub format: TableFormat,
    /// Whether the old row of an update or a delete has every column.
    has_whole_old_rows: bool,
    /// How many columns the stream's rows have.
    pub width: usize,
    /// The index in those rows of each of the schema's columns. `None` if the columns are the same.
    pub places: Option<Vec<usize>>,
    /// Whether those rows come from an inheritance child of the table.
    pub is_child: bool,
}

impl<'a> Followed<'a> {
    pub fn new(tables: &'a Tables, shape: Shape) -> Self {
        let (width, format) = (shape.columns.len(), TableFormat::new(tables, shape));
        Followed { tables, format, has_whole_old_rows: false, width, places: None, is_child: false }
    }

    /// For the rows of a `relation` in the stream, which have the schema's columns at `places`.
    pub fn in_stream(
        tables: &'a Tables,
        shape: Shape,
        relation: &Relation,
        places: Vec<usize>,
    ) -> Self {
        let width = relation.columns.len();
        Followed {
            has_whole_old_rows: relation.columns.iter().all(|column| column.is_identity),
            width,
            places: Some(places).filter(|places| !places.iter().copied().eq(0..width)),
            ..Followed::new(tables, shape)
        }
    }

    pub fn shape(&self) -> &Shape {
        self.format.shape()
    }

    /// Makes a NOT NULL column nullable if `row`, which may predate the constraint, has NULL there.
    pub fn make_fit(&mut self, row: &[Cell<'_>]) {
        if let Some(shape) = changes::loosened(self.shape(), row) {
            self.format = TableFormat::new(self.tables, shape);
        }
    }
}

impl Session<'_> {
    /// Publishes the change's records, and advances past all of its positions.
    pub(super) async fn publish_change(
        &mut self,
        table: &mut Followed<'_>,
        change: &Change<'_>,
        provenance: Provenance,
    ) -> Result<(), Halt> {
        let old_row = change.before.as_ref().filter(|_| table.has_whole_old_rows);
        for row in old_row.into_iter().chain(&change.after) {
            table.make_fit(row);
        }
        if self.table_work.is_reading(&table.shape().table) {
            Box::pin(self.make_way(table.shape(), Some(change), provenance.xid)).await?;
        }
        let records = changes::records(table.tables, table.shape(), change, provenance);
        if let [.., Some(moved)] = &records
            && moved.after.is_some_and(|row| row.contains(&Cell::Unchanged))
            && let Some(state) = self.checkpoint.tables.get_mut(&table.shape().table.to_string())
            && state.snapshot.is_some()
        {
            state.second_pass.get_or_insert(SecondPass::Due);
        }
        for record in &records[..change.positions()] {
            if let (Some(record), Some(position)) = (record, self.sender.progress.change()) {
                self.publish_record(&table.format, record, position, Subject::Change(position))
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
        subject: Subject,
    ) -> Result<(), Halt> {
        let mut event = changes::event(format.topic(), format.shape(), change, position);
        if let Subject::Change(_) = subject {
            event.timestamp_ms = self.transaction_time_ms;
        }
        let (content, commit_time_ms) = (Content::Change { format, change }, event.timestamp_ms);
        self.deliver(&Parcel { event, flaw: None, content, commit_time_ms, subject }).await
    }

    pub(super) async fn publish_truncate(
        &mut self,
        table: &Followed<'_>,
        provenance: Provenance,
    ) -> Result<(), Halt> {
        let Some(position) = self.sender.progress.change() else { return Ok(()) };
        let name = &table.shape().table;
        self.make_way(table.shape(), None, provenance.xid).await?;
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
            self.stay(State::Paused, fault, HELD_TRUNCATE_CHECK_INTERVAL).await?;
        }
        let operation = Operation::Truncate;
        let change =
            RowChange { operation, before: None, after: None, counterpart: None, provenance };
        self.publish_record(&table.format, &change, position, Subject::Change(position)).await
    }

    async fn has_open_letters(&mut self, topic: &str, before: Position) -> Result<bool, Fault> {
        match self.letters.as_mut().filter(|_| self.holds.open() > 0) {
            Some(store) => store.has_open(topic, before).await,
            None => Ok(false),
        }
    }
}
