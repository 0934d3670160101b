//! Reads outboxes and tables inside the snapshot that a new leader starts with.

use std::collections::HashMap;
use std::rc::Rc;

use futures_util::future::join_all;

use super::parallel_rows::{ParallelRows, SharedQuery};
use crate::config::Config;
use crate::item::RowAnswer;
use crate::model::{CapturedTable, Fault, KeyRange, Relation, Rows, TableSchema, XidSnapshot};
use crate::plan::TablePlan;
use crate::ports::{Catalog, RowStream};
use crate::source::{BATCH_BYTES, CHUNK_BYTES};

/// So many rows show their size, before several connections read a table.
const SAMPLE_ROWS: usize = 32;
/// A table whose statistics show fewer rows is not worth the further round trips.
const MIN_PARALLEL_ROWS: u64 = 10_000;

pub struct FirstReader<D: Catalog> {
    connection: D,
    rows: Option<D::Rows>,
    parallel_rows: Option<ParallelRows>,
    /// More connections inside the snapshot, opened for its first large table.
    readers: Option<Vec<Rc<D>>>,
    /// The schemas of the snapshot's tables, by OID.
    schemas: HashMap<u32, TableSchema>,
    xid_snapshot: Option<XidSnapshot>,
}

impl<D: Catalog> FirstReader<D> {
    pub fn new(connection: D, schemas: HashMap<u32, TableSchema>) -> Self {
        FirstReader {
            connection,
            rows: None,
            parallel_rows: None,
            readers: None,
            schemas,
            xid_snapshot: None,
        }
    }

    pub async fn outbox(
        &mut self,
        config: &Config,
        database: &D,
        index: usize,
        mut relation: Relation,
    ) -> Result<RowAnswer, Fault> {
        let outbox = &config.outboxes[index];
        let definitions = database.resolve_types(outbox, &mut relation).await?;
        let plan = TablePlan::for_outbox(index, outbox, relation.clone(), &definitions)?;
        let rows = self.connection.outbox_rows(outbox, &relation).await?;
        let rows = self.rows.insert(rows).next_rows(BATCH_BYTES).await?;
        Ok(RowAnswer::Opened { plan: Rc::new(plan), xid_snapshot: XidSnapshot::default(), rows })
    }

    /// `None` if the snapshot does not have the table.
    pub async fn table(
        &mut self,
        config: &Config,
        database: &D,
        table: CapturedTable,
        member: Option<u32>,
    ) -> Result<Option<RowAnswer>, Fault> {
        let Some((tables, schema)) = config.tables.as_ref().zip(self.schemas.get(&table.oid))
        else {
            return Ok(None);
        };
        let plan = Rc::new(TablePlan::for_table(tables, schema.clone()));
        let xid_snapshot = match self.xid_snapshot.clone() {
            Some(taken) => taken,
            None => self.connection.xid_snapshot(&[]).await?,
        };
        self.xid_snapshot = Some(xid_snapshot.clone());
        let query = SharedQuery { table, member, plan: plan.clone() };
        let rows = self.open_table(tables.snapshot_readers, database, query).await?;
        Ok(Some(RowAnswer::Opened { plan, xid_snapshot, rows }))
    }

    pub async fn more(&mut self) -> Result<Rows, Fault> {
        match (&mut self.parallel_rows, &mut self.rows) {
            (Some(rows), _) => rows.next_rows().await,
            (_, rows) => rows.as_mut().expect("a query is running").next_rows(BATCH_BYTES).await,
        }
    }

    async fn open_table(
        &mut self,
        wanted: usize,
        database: &D,
        query: SharedQuery,
    ) -> Result<Rows, Fault> {
        self.parallel_rows = None;
        let is_small = (1..MIN_PARALLEL_ROWS).contains(&query.table.estimated_rows);
        if wanted > 1 && !is_small && !query.table.key_info.key.is_empty() {
            let sample = self.connection.table_rows(query.of(KeyRange::first(SAMPLE_ROWS)));
            let sample = sample.await?.next_rows(CHUNK_BYTES).await?;
            if sample.is_last && sample.count() < SAMPLE_ROWS {
                return Ok(sample);
            }
            let readers = self.readers_of(database, &query, wanted).await?;
            if !readers.is_empty() {
                let rows = ParallelRows::open(&self.connection, readers, query, &sample).await?;
                return self.parallel_rows.insert(rows).next_rows().await;
            }
        }
        let rows = self.connection.table_rows(query.of(KeyRange::default())).await?;
        self.rows.insert(rows).next_rows(BATCH_BYTES).await
    }

    /// The readers that have locked the table. One that waited for its lock behind an ALTER TABLE
    /// would wait forever, since that waits for the first snapshot to end.
    async fn readers_of(
        &mut self,
        database: &D,
        SharedQuery { table, member, .. }: &SharedQuery,
        wanted: usize,
    ) -> Result<Vec<Rc<D>>, Fault> {
        let mut failure = None;
        let mut keep = |outcomes: Vec<Result<Rc<D>, Fault>>| {
            Vec::from_iter(
                outcomes.into_iter().filter_map(|it| it.map_err(|it| failure = Some(it)).ok()),
            )
        };
        let readers = match self.readers.take() {
            Some(readers) => readers,
            None => {
                let exported = self.connection.export_snapshot().await?;
                let open = async |_| {
                    let reader = database.another_for_chunks().await?;
                    reader.begin(Some(&exported)).await.map(|()| Rc::new(reader))
                };
                keep(join_all((0..wanted).map(open)).await)
            }
        };
        let lock = async |reader: Rc<D>| reader.lock_table(table, *member).await.map(|_| reader);
        let readers = keep(join_all(readers.into_iter().map(lock)).await);
        if let Some(fault) = failure {
            let left = readers.len().max(1);
            tracing::warn!("the snapshot continues with {left} of its {wanted} readers: {fault}");
        }
        Ok(self.readers.insert(readers).clone())
    }
}
