//! The ports to PostgreSQL, on a real SQL connection.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::try_join5;

use crate::catalog::{self, Provision, Rescan, predecessors};
use crate::config::{Config, Outbox};
use crate::dead_letters::{Claim, Store};
use crate::model::{
    CapturedTable, Checkpoint, ColumnDefinition, Coverage, Exclusions, Fault, Gap, Lsn, Pause,
    Published, Relation, Route, Rows, Selection, Server, Slot, StreamOptions, TableSchema,
    XidSnapshot,
};
use crate::outbox::Retention;
use crate::plan::OutboxColumns;
use crate::ports::{Catalog, Provisioned, RouteQuery, RowReader, RowStream, TableQuery};
use crate::postgres::catalog::{
    check_server, count_rows, estimated_rows, untested_version_warning,
};
use crate::postgres::{
    Database, KeyOrder, Pauses, Replication, TableRows, TextRows, catalog_version, holder, replica,
    slot, slot_move, snapshot, xid_snapshot,
};

/// The lock timeout is short because a change of the table waits while a chunk is read.
const CHUNK_SETTINGS: &str = "SET lock_timeout = '50ms'; SET idle_session_timeout = 0";

pub struct Connection {
    config: Arc<Config>,
    database: Database,
    /// Whether this process has found a table for each rule. One that is dropped later is no error.
    has_checked_rules: Arc<AtomicBool>,
    reads_replica: Cell<bool>,
    /// On a replica, the WAL that was replayed while the open snapshot was taken.
    replayed_meanwhile: RefCell<Option<Range<Lsn>>>,
    rescan: Rescan,
    /// Of the table that was last read by a key, with its OID.
    key_order: RefCell<Option<(u32, KeyOrder)>>,
    /// `Some` on a connection for chunks: the table's catalog version when its schema was last read.
    table_version: Option<RefCell<String>>,
}

impl Connection {
    pub fn new(
        config: Arc<Config>,
        database: Database,
        has_checked_rules: Arc<AtomicBool>,
    ) -> Self {
        Connection {
            config,
            database,
            has_checked_rules,
            reads_replica: Cell::default(),
            replayed_meanwhile: RefCell::default(),
            rescan: Rescan::default(),
            key_order: RefCell::default(),
            table_version: None,
        }
    }

    async fn key_order(&self, query: TableQuery<'_>) -> Result<KeyOrder, Fault> {
        let (oid, known) = (query.table.oid, self.key_order.borrow().clone());
        let order = match known {
            _ if !query.range.has_bound() => return Ok(KeyOrder::default()),
            Some((known_oid, order)) if known_oid == oid => order,
            _ => KeyOrder::of(&self.database, oid, query.table_schema()).await?,
        };
        self.key_order.replace(Some((oid, order.clone())));
        Ok(order)
    }

    fn rows<'a>(&'a self, query: TableQuery<'a>) -> TableRows<'a> {
        TableRows::of(&self.database, query.table).of_member(query.member)
    }

    /// Corrects a snapshot that was taken on a replica.
    fn as_replayed(&self, taken: XidSnapshot) -> XidSnapshot {
        match self.replayed_meanwhile.borrow().clone() {
            Some(Range { start, end }) => XidSnapshot { replayed: Some(start), lsn: end, ..taken },
            None => taken,
        }
    }

    fn provisioner(&self) -> Provision<'_> {
        Provision { config: &self.config, database: &self.database }
    }

    /// The connection to the replica, if the stream is that server's and this one is the primary's.
    async fn replica(&self) -> Result<Option<&Database>, Fault> {
        match self.reads_replica.get() {
            true => replica::of(&self.database).await,
            false => Ok(None),
        }
    }
}

impl Catalog for Connection {
    type Replication = Replication;
    type Letters = Store;
    type Retention = Retention;

    async fn check_server(&self) -> Result<(), Fault> {
        let version = check_server(&self.database).await?;
        untested_version_warning(version).inspect(|fault| tracing::warn!("{fault}"));
        Ok(())
    }

    async fn lock(&self) -> Result<Option<(Replication, Server)>, Fault> {
        let locked = Replication::lock(&self.database).await?;
        self.reads_replica.set(locked.as_ref().is_some_and(|(_, server)| server.is_replica));
        if let Some(standby) = self.replica().await? {
            // A slot that is at risk is safer read than not.
            let risks = [
                replica::check_feedback(standby).await,
                slot_move::check_none_left(&self.database).await,
            ];
            risks.into_iter().filter_map(Result::err).for_each(|fault| tracing::warn!("{fault}"));
        }
        Ok(locked)
    }

    async fn is_locked_by(&self, holder: i32) -> Result<bool, Fault> {
        slot::is_locked_by(&self.database, holder).await
    }

    async fn slot(&self) -> Result<Option<Slot>, Fault> {
        slot::find(&self.database, &self.config.postgres.slot).await
    }

    async fn slot_holder(&self) -> Result<Fault, Fault> {
        holder::describe(&self.database, &self.config.name, &self.config.postgres.slot).await
    }

    async fn pause(&self) -> Result<Option<Pause>, Fault> {
        Pauses::of(&self.config, &self.database).find().await
    }

    async fn slot_has_been_read(&self) -> Result<bool, Fault> {
        slot::has_been_read(&self.database, &self.config.postgres.slot).await
    }

    async fn check_may_create_slot(&self) -> Result<bool, Fault> {
        let (name, failover) =
            (&self.config.postgres.slot, slot::is_for_failover(&self.database).await?);
        let mut sql = slot::create_sql(name, failover);
        if let Some(standby) = self.replica().await? {
            replica::check_feedback(standby).await?;
            sql += " -- on the replica";
        }
        self.provisioner().check_may_create(&format!("replication slot {name}"), &sql)?;
        Ok(failover)
    }

    async fn walsender_is_busy(&self, holder: i32) -> Result<bool, Fault> {
        slot::walsender_is_busy(&self.database, holder).await
    }

    async fn check_not_shutting_down(&self) -> Result<(), Fault> {
        for server in std::iter::once(&self.database).chain(self.replica().await?) {
            server.check_not_shutting_down().await?;
        }
        Ok(())
    }

    async fn check_outboxes_kept(&self, last: &Checkpoint) -> Result<(), Fault> {
        catalog::check_default_outbox(&self.config, &self.database, last).await
    }

    async fn check_predecessors(&self) -> Result<bool, Fault> {
        let predecessors = predecessors::check(&self.config, &self.database).await?;
        predecessors.warnings.iter().for_each(|fault| tracing::warn!("{fault}"));
        Ok(predecessors.has_own_name)
    }

    async fn outbox_tables(&self, has_begun: bool) -> Result<Vec<Relation>, Fault> {
        self.provisioner().tables(has_begun).await
    }

    async fn outboxes_to_read(&self) -> Result<Vec<String>, Fault> {
        self.provisioner().tables_to_read().await
    }

    async fn adopted_stream_options(&self, wanted: &StreamOptions) -> Result<StreamOptions, Fault> {
        catalog::adopted_stream_options(&self.config, &self.database, wanted).await
    }

    async fn provision(
        &self,
        last: &Checkpoint,
        are_tables_in_use: bool,
        exclusions: &Mutex<Exclusions>,
    ) -> Result<Provisioned, Fault> {
        let provision = self.provisioner();
        if !self.has_checked_rules.load(Ordering::Relaxed) {
            provision.check_rules(last).await?;
            self.has_checked_rules.store(true, Ordering::Relaxed);
        }
        let (selection, _) =
            provision.ensure_tables(are_tables_in_use, exclusions, Some(&last.published())).await?;
        provision.ensure_publication(last.has_begun()).await?;
        provision.add_new_outboxes(last).await?;
        let coverage = provision.coverage().await?;
        let has_letter_tables = provision.ensure_letter_tables(last.letter_writes > 0).await?;
        Ok(Provisioned { selection, coverage, has_letter_tables })
    }

    async fn scan(
        &self,
        exclusions: &Mutex<Exclusions>,
        published: &Published,
    ) -> Result<(Coverage, Selection), Fault> {
        let provision = self.provisioner();
        Ok((
            provision.coverage().await?,
            self.rescan.tables(&provision, exclusions, published).await?,
        ))
    }

    async fn route(&self, query: RouteQuery<'_>) -> Result<(Route, Vec<Gap>), Fault> {
        catalog::route(&self.config, &self.database, query).await
    }

    async fn resolve_types(
        &self,
        outbox: &Outbox,
        relation: &mut Relation,
    ) -> Result<Vec<ColumnDefinition>, Fault> {
        catalog::resolve_types(&self.database, outbox, relation).await
    }

    async fn current_definitions(&self, outbox: &Outbox) -> Result<Vec<ColumnDefinition>, Fault> {
        catalog::current_definitions(&self.database, outbox).await
    }

    async fn outbox_columns(&self, outbox: &Outbox) -> Result<OutboxColumns, Fault> {
        catalog::outbox_columns(&self.database, &self.config, outbox).await
    }

    async fn letter_writes(&self, checkpoint: &Checkpoint) -> Result<i64, Fault> {
        Store::writes_for(&self.database, &self.config.postgres.schema, checkpoint).await
    }

    async fn claim_letters(&self, holder: i32, checkpoint: &Checkpoint) -> Result<Store, Fault> {
        let claim = Claim { schema: &self.config.postgres.schema, holder, checkpoint };
        Store::claim(&self.database, claim).await
    }

    fn start_retention(&self, holder: i32, checkpoint: &Checkpoint) -> Option<Retention> {
        Retention::start(&self.config, self.database.connector(), holder, checkpoint)
    }
}

impl RowReader for Connection {
    type Rows = TextRows;

    fn reads_replica(&self) -> bool {
        self.reads_replica.get()
    }

    async fn await_replica(&self) -> Result<(), Fault> {
        match self.replica().await? {
            Some(standby) => replica::catch_up(&self.database, standby).await,
            None => Ok(()),
        }
    }

    async fn another(&self) -> Result<Self, Fault> {
        let database = self.replica().await?.unwrap_or(&self.database).another().await?;
        Ok(Connection::new(self.config.clone(), database, self.has_checked_rules.clone()))
    }

    async fn another_for_chunks(&self) -> Result<Self, Fault> {
        let connection = self.another().await?;
        connection.database.run("prepare a snapshot", CHUNK_SETTINGS).await?;
        Ok(Connection { table_version: Some(RefCell::default()), ..connection })
    }

    async fn begin(&self, exported: Option<&str>) -> Result<(), Fault> {
        if exported.is_some() || !self.database.connector().is_for_replica() {
            return snapshot::begin(&self.database, exported).await;
        }
        self.replayed_meanwhile.replace(Some(snapshot::begin_on_replica(&self.database).await?));
        Ok(())
    }

    async fn export_snapshot(&self) -> Result<String, Fault> {
        self.database.query_value("export a snapshot", "SELECT pg_export_snapshot()", &[]).await
    }

    async fn end(&self) -> Result<(), Fault> {
        self.database.stream("end a snapshot".into(), "ROLLBACK").await.map(drop)
    }

    async fn xid_snapshot(&self, awaited: &[u32]) -> Result<XidSnapshot, Fault> {
        Ok(self.as_replayed(xid_snapshot::after(&self.database, awaited).await?))
    }

    async fn writers(&self, table_oid: Option<u32>) -> Result<Vec<u32>, Fault> {
        xid_snapshot::writers(&self.database, table_oid).await
    }

    async fn flush_wal(&self, lsn: Lsn) -> Result<(), Fault> {
        xid_snapshot::flush_wal(&self.database, lsn).await
    }

    async fn has_rows(&self, outbox: &Outbox) -> Result<bool, Fault> {
        Ok(count_rows(&self.database, outbox, 1).await? > 0)
    }

    async fn estimated_rows(&self, table_oid: u32) -> Result<u64, Fault> {
        estimated_rows(&self.database, table_oid).await
    }

    async fn outbox_rows(&self, outbox: &Outbox, relation: &Relation) -> Result<TextRows, Fault> {
        snapshot::outbox_rows(&self.database, relation, outbox, None).await
    }

    async fn lock_table(
        &self,
        table: &CapturedTable,
        member: Option<u32>,
    ) -> Result<Option<bool>, Fault> {
        TableRows::of(&self.database, table).of_member(member).pin().await
    }

    async fn table_schema(&self, table: &CapturedTable) -> Result<Option<TableSchema>, Fault> {
        if let Some(version) = &self.table_version {
            version.replace(catalog_version::of_table(&self.database, table.oid).await?);
            self.key_order.take();
        }
        catalog::table_schema(&self.database, table).await
    }

    async fn table_rows(&self, query: TableQuery<'_>) -> Result<TextRows, Fault> {
        let range = (query.range, &self.key_order(query).await?);
        self.rows(query).read(query.table_schema(), |it| query.plan.publishes(it), range).await
    }

    async fn begin_next_chunk(
        &self,
        query: TableQuery<'_>,
    ) -> Result<Option<(XidSnapshot, TextRows)>, Fault> {
        // The last chunk has prepared the statements. Otherwise their answers would come behind the
        // rows, which are not read yet.
        let (rows, order) = (self.rows(query), self.key_order(query).await?);
        let (source, is_wanted) = (rows.source().await?, |it: &str| query.plan.publishes(it));
        let ((), taken, pinned, version, rows) = try_join5(
            self.begin(None),
            xid_snapshot::take(&self.database),
            rows.pin_source(&source),
            catalog_version::of_table(&self.database, query.table.oid),
            rows.read_source(&source, query.table_schema(), is_wanted, (query.range, &order)),
        )
        .await?;
        let is_same = self.table_version.as_ref().is_some_and(|last| *last.borrow() == version);
        Ok((pinned.is_some() && is_same).then(|| (self.as_replayed(taken), rows)))
    }

    async fn every_nth_key(&self, query: TableQuery<'_>, nth: usize) -> Result<TextRows, Fault> {
        self.rows(query).every_nth_key(query.table_schema(), nth).await
    }

    async fn find_row(
        &self,
        table: &CapturedTable,
        table_schema: &TableSchema,
        key: &[String],
        wanted: &[String],
    ) -> Result<Rows, Fault> {
        let mut rows = TableRows::of(&self.database, table);
        // All events wait for this lookup, and the relay asks again for a key that it has to skip.
        rows.waits_for_locks = wanted.is_empty()
            && !self.config.tables.as_ref().is_some_and(|it| it.removes_stale_keys);
        let wanted = wanted.to_vec();
        let rows = rows
            .find(table_schema, move |column| wanted.iter().any(|it| it == column), key)
            .await?;
        TextRows::new(rows).next_rows(1).await
    }
}
