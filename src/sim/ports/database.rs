//! An SQL connection to the model of PostgreSQL.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use super::host::Host;
use super::letters::SimLetters;
use super::replication::SimReplication;
use crate::config::Outbox;
use crate::model::{
    CapturedRoute, CapturedTable, CatalogColumn, Checkpoint, ColumnDefinition, Coverage,
    Exclusions, Fault, Gap, Identity, KeyInfo, KeyRange, Lsn, Pause, Published, Relation, Route,
    Rows, Selection, Server, Side, Slot, StreamOptions, TableSchema, XidSnapshot,
};
use crate::plan::OutboxColumns;
use crate::ports::{Catalog, Provisioned, Retention, RouteQuery, RowReader, RowStream, TableQuery};
use crate::sim::frames::{Change, ITEMS, LOG, OUTBOX, relation};
use crate::sim::world::PauseState;
use crate::sim::world::{HardCase, Step, World};

pub struct SimDatabase {
    host: Host,
    /// Whether the process's configuration has `[tables]`.
    has_tables: bool,
    restarts: u32,
    is_on_replica: bool,
    /// The snapshot of the open transaction, and whether it is the slot's.
    transaction: RefCell<Option<(XidSnapshot, bool)>>,
}

fn captured(oid: u32) -> CapturedTable {
    let Relation { table, columns, .. } = relation(oid);
    let key = if oid == ITEMS { vec!["id".to_owned()] } else { Vec::new() };
    let column = |(number, definition)| CatalogColumn {
        number,
        type_oid: 23,
        definition,
        xid: 0,
        has_initial_value: false,
        labels: Vec::new(),
    };
    let columns = columns.into_iter().map(|column| column.name).collect();
    CapturedTable {
        columns: (1..).zip(table_schema(oid).columns).map(column).collect(),
        current_key: Default::default(),
        last_column: i16::MAX,
        last_dropped_column: 0,
        file: oid,
        snapshot_obstacle: None,
        oid,
        database: "shop".into(),
        relatives: Default::default(),
        topic: format!("shop.{table}"),
        filter: None,
        shares_topic: false,
        name: table,
        is_partitioned: false,
        key_info: KeyInfo { columns, identity: Identity::Full, key: key.clone() },
        primary_key: key,
        mark: oid.to_string(),
        estimated_rows: 0,
        has_had_children: false,
        children: Vec::new(),
        members: Vec::new(),
        has_excluded_columns: false,
        withheld: Vec::new(),
    }
}

fn table_schema(oid: u32) -> TableSchema {
    let Relation { table, columns, .. } = relation(oid);
    let columns =
        columns.iter().map(|column| ColumnDefinition::built_in(&column.name, "int4")).collect();
    TableSchema::new("shop".into(), table, columns, Vec::from_iter((oid == ITEMS).then_some(0)))
}

impl SimDatabase {
    pub async fn connect(host: &Host, has_tables: bool) -> Result<Self, Fault> {
        let restarts = host.call(Side::Postgres, |world| Ok(world.postgres.restarts)).await?;
        Ok(SimDatabase {
            host: host.clone(),
            has_tables,
            restarts,
            is_on_replica: false,
            transaction: RefCell::default(),
        })
    }

    async fn query<T>(&self, query: impl FnOnce(&mut World) -> T) -> Result<T, Fault> {
        let call = |world: &mut World| match world.postgres.restarts == self.restarts {
            true => Ok(query(world)),
            false => Err(Fault::wait(Side::Postgres, "the connection was closed")),
        };
        self.host.call(Side::Postgres, call).await
    }

    /// Runs a query in the open transaction's snapshot, or else in a new one.
    async fn read<T>(&self, read: impl FnOnce(&mut World, &XidSnapshot) -> T) -> Result<T, Fault> {
        let open = self.transaction.borrow().clone();
        self.query(|world| {
            let snapshot =
                open.map_or_else(|| world.postgres.xid_snapshot(), |(snapshot, _)| snapshot);
            read(world, &snapshot)
        })
        .await
    }

    fn selection(&self) -> Selection {
        let oids = [ITEMS, LOG].into_iter().filter(|_| self.has_tables);
        Selection { captured: Vec::from_iter(oids.map(captured)).into(), ..Selection::default() }
    }

    fn stream(&self, rows: VecDeque<Vec<String>>) -> SimRows {
        SimRows { host: self.host.clone(), rows }
    }
}

/// Retention is SQL in a task of its own, which only tests on real servers reach.
pub enum NoRetention {}

impl Retention for NoRetention {
    fn note(&self, _: &Checkpoint) {
        match *self {}
    }
}

impl Catalog for SimDatabase {
    type Replication = SimReplication;
    type Letters = SimLetters;
    type Retention = NoRetention;

    async fn check_server(&self) -> Result<(), Fault> {
        Ok(())
    }

    async fn lock(&self) -> Result<Option<(SimReplication, Server)>, Fault> {
        let mut locked = None;
        self.query(|world| {
            if let Some(pid) = world.postgres.lock(self.host.process, world.now) {
                world.processes[self.host.process].lost_lock_at = None;
                locked = Some((SimReplication::new(&self.host, pid), world.postgres.server()));
            }
        })
        .await?;
        Ok(locked)
    }

    async fn is_locked_by(&self, holder: i32) -> Result<bool, Fault> {
        self.query(|world| world.postgres.is_locked_by(holder)).await
    }

    async fn slot(&self) -> Result<Option<Slot>, Fault> {
        self.query(|world| world.postgres.slot()).await
    }

    async fn slot_holder(&self) -> Result<Fault, Fault> {
        Ok(Fault::failed("another process leads"))
    }

    async fn pause(&self) -> Result<Option<Pause>, Fault> {
        let pause = || Pause { since: Default::default(), by: "operator".into(), reason: None };
        Ok((self.host.world().pause != PauseState::None).then(pause))
    }

    async fn slot_has_been_read(&self) -> Result<bool, Fault> {
        Ok(false)
    }

    async fn check_may_create_slot(&self) -> Result<bool, Fault> {
        Ok(true)
    }

    async fn walsender_is_busy(&self, _: i32) -> Result<bool, Fault> {
        self.query(|_| false).await
    }

    async fn check_not_shutting_down(&self) -> Result<(), Fault> {
        Ok(())
    }

    async fn check_outboxes_kept(&self, _: &Checkpoint) -> Result<(), Fault> {
        Ok(())
    }

    async fn check_predecessors(&self) -> Result<bool, Fault> {
        self.query(|world| world.letters.leader > 0).await
    }

    async fn outbox_tables(&self, _: bool) -> Result<Vec<Relation>, Fault> {
        Ok(vec![relation(OUTBOX)])
    }

    async fn outboxes_to_read(&self) -> Result<Vec<String>, Fault> {
        Ok(vec![relation(OUTBOX).table.to_string()])
    }

    async fn adopted_stream_options(&self, wanted: &StreamOptions) -> Result<StreamOptions, Fault> {
        Ok(StreamOptions {
            publications: wanted.publications[..1].into(),
            tables: false,
            ..*wanted
        })
    }

    async fn provision(
        &self,
        _: &Checkpoint,
        _: bool,
        _: &Mutex<Exclusions>,
    ) -> Result<Provisioned, Fault> {
        self.query(|World { postgres, .. }| {
            if self.has_tables && postgres.tables_published_at.is_none() {
                postgres.wal_end.0 += 2;
                postgres.tables_published_at = Some(postgres.wal_end);
            }
        })
        .await?;
        Ok(Provisioned {
            selection: self.selection(),
            coverage: Coverage::default(),
            has_letter_tables: true,
        })
    }

    async fn scan(
        &self,
        _: &Mutex<Exclusions>,
        _: &Published,
    ) -> Result<(Coverage, Selection), Fault> {
        self.query(|_| (Coverage::default(), self.selection())).await
    }

    async fn route(&self, query: RouteQuery<'_>) -> Result<(Route, Vec<Gap>), Fault> {
        let (oid, relation) = (query.relation.oid, query.relation.clone());
        let route = match query.captured {
            _ if oid == OUTBOX => Route::Outbox { index: 0, relation, definitions: Vec::new() },
            Some(_) if self.has_tables => {
                let indexes = (0..relation.columns.len()).collect();
                let (column_numbers, lsn) = Default::default();
                Route::Captured(Box::new(CapturedRoute {
                    table_schema: table_schema(oid),
                    indexes,
                    is_child: false,
                    column_numbers,
                    lsn,
                }))
            }
            _ => Route::Ignored,
        };
        self.query(|world| match world.is_unlucky() {
            true => (Route::NotVisible, Vec::new()),
            false => (route, Vec::new()),
        })
        .await
    }

    async fn resolve_types(
        &self,
        _: &Outbox,
        _: &mut Relation,
    ) -> Result<Vec<ColumnDefinition>, Fault> {
        Ok(Vec::new())
    }

    async fn current_definitions(&self, _: &Outbox) -> Result<Vec<ColumnDefinition>, Fault> {
        Ok(Vec::new())
    }

    async fn outbox_columns(&self, _: &Outbox) -> Result<OutboxColumns, Fault> {
        let columns = relation(OUTBOX).columns;
        self.query(|_| OutboxColumns { columns, published: None, has_dropped_columns: false }).await
    }

    async fn letter_writes(&self, _: &Checkpoint) -> Result<i64, Fault> {
        self.query(|world| world.letters.writes).await
    }

    async fn claim_letters(&self, holder: i32, last: &Checkpoint) -> Result<SimLetters, Fault> {
        let has_cursor =
            last.tables.values().any(|it| it.snapshot.as_ref().is_some_and(|it| it.rows > 0));
        let hard_cases = [
            (!last.position.is_between_transactions())
                .then_some(HardCase::ResumedInsideTransaction),
            has_cursor.then_some(HardCase::SnapshotResumed),
            (self.has_tables && !last.source.stream_options.tables)
                .then_some(HardCase::OptionsSwitched),
        ];
        self.host.world().hard_cases.extend(hard_cases.into_iter().flatten());
        SimLetters::claim(&self.host, holder, last).await
    }

    fn start_retention(&self, _: i32, _: &Checkpoint) -> Option<NoRetention> {
        None
    }
}

impl RowReader for SimDatabase {
    type Rows = SimRows;

    fn reads_replica(&self) -> bool {
        self.host.world().scenario.reads_replica
    }

    async fn await_replica(&self) -> Result<(), Fault> {
        Ok(())
    }

    async fn another(&self) -> Result<Self, Fault> {
        self.query(|_| ()).await?;
        let (host, is_on_replica) = (self.host.clone(), self.reads_replica());
        Ok(SimDatabase { host, is_on_replica, transaction: RefCell::default(), ..*self })
    }

    async fn another_for_chunks(&self) -> Result<Self, Fault> {
        self.another().await
    }

    async fn begin(&self, exported: Option<&str>) -> Result<(), Fault> {
        let snapshot = self.query(|World { postgres, rng, .. }| match exported {
            Some(_) => postgres.exported.clone(),
            None if self.is_on_replica => XidSnapshot {
                running: Vec::new(),
                replayed: Some(Lsn(postgres.wal_end.0 - rng.u64(..12))),
                ..postgres.xid_snapshot()
            },
            None => postgres.xid_snapshot(),
        });
        self.transaction.replace(Some((snapshot.await?, exported.is_some())));
        Ok(())
    }

    async fn export_snapshot(&self) -> Result<String, Fault> {
        self.query(|_| "the slot's".to_owned()).await
    }

    async fn end(&self) -> Result<(), Fault> {
        self.transaction.take();
        self.query(|_| ()).await
    }

    async fn xid_snapshot(&self, awaited: &[u32]) -> Result<XidSnapshot, Fault> {
        // The LSN is read when the query runs, which can be after the transaction began.
        let take =
            || self.read(|world, it| XidSnapshot { lsn: world.postgres.wal_end, ..it.clone() });
        let snapshot = take().await?;
        // A replica reports transactions as ended that its snapshot lacks.
        if snapshot.replayed.is_some() {
            return Ok(XidSnapshot { next_xid: snapshot.next_xid + 1000, ..snapshot });
        }
        if snapshot.sees_all(awaited) {
            return Ok(snapshot);
        }
        self.host.sleep(Duration::from_millis(50)).await;
        take().await
    }

    async fn writers(&self, table_oid: Option<u32>) -> Result<Vec<u32>, Fault> {
        let is_to_table = |change: &Change| table_oid.is_none_or(|oid| change.table() == oid);
        self.query(|world| {
            let writers =
                world.postgres.invisible().filter(|it| it.changes.iter().any(is_to_table));
            writers.map(|transaction| transaction.xid).collect()
        })
        .await
    }

    async fn flush_wal(&self, _: Lsn) -> Result<(), Fault> {
        self.query(|world| world.schedule_soon(Step::Send)).await
    }

    async fn has_rows(&self, _: &Outbox) -> Result<bool, Fault> {
        self.read(|world, it| world.postgres.changes(Some(it)).any(|it| it.table() == OUTBOX)).await
    }

    async fn estimated_rows(&self, _: u32) -> Result<u64, Fault> {
        Ok(0)
    }

    async fn outbox_rows(&self, _: &Outbox, _: &Relation) -> Result<SimRows, Fault> {
        let is_exported =
            self.transaction.borrow().as_ref().is_some_and(|(_, is_exported)| *is_exported);
        let rows = self.read(|world, snapshot| {
            let of_outbox =
                world.postgres.changes(Some(snapshot)).filter(|it| it.table() == OUTBOX);
            let ids = Vec::from_iter(of_outbox.filter_map(|change| change.event()));
            if !is_exported {
                world.reread_events.extend(&ids);
            }
            ids.into_iter().map(|id| world.postgres.events[id].row(id).into()).collect()
        });
        Ok(self.stream(rows.await?))
    }

    async fn lock_table(
        &self,
        table: &CapturedTable,
        _: Option<u32>,
    ) -> Result<Option<bool>, Fault> {
        self.read(|World { postgres, .. }, snapshot| {
            if table.oid == LOG {
                return Some(postgres.changes(Some(snapshot)).any(|change| change.table() == LOG));
            }
            let mut unseen =
                postgres.wal.iter().filter(|transaction| !snapshot.sees(transaction.xid));
            let was_rewritten =
                unseen.any(|transaction| transaction.changes.contains(&Change::Truncate));
            (!was_rewritten).then(|| !postgres.items(Some(snapshot)).is_empty())
        })
        .await
    }

    async fn table_schema(&self, table: &CapturedTable) -> Result<Option<TableSchema>, Fault> {
        self.query(|world| (!world.is_unlucky()).then(|| table_schema(table.oid))).await
    }

    async fn table_rows(&self, query: TableQuery<'_>) -> Result<SimRows, Fault> {
        let KeyRange { after, through, limit } = query.range;
        let [after, through] =
            [after, through].map(|it| it.first().map(|it| it.parse::<u32>().unwrap()));
        let rows = self.read(|World { postgres, .. }, snapshot| {
            if query.table.oid == LOG {
                let version = |change: &Change| {
                    if let Change::Log(it) = change { Some(vec![it.to_string()]) } else { None }
                };
                return postgres.changes(Some(snapshot)).filter_map(version).collect();
            }
            let rows =
                postgres.items(Some(snapshot)).into_iter().filter(|(key, _)| Some(*key) > after);
            let rows = rows
                .filter(|(key, _)| through.is_none_or(|last| *key <= last))
                .take(limit.unwrap_or(usize::MAX));
            rows.map(|(key, version)| vec![key.to_string(), version.to_string()]).collect()
        });
        Ok(self.stream(rows.await?))
    }

    async fn begin_next_chunk(
        &self,
        query: TableQuery<'_>,
    ) -> Result<Option<(XidSnapshot, SimRows)>, Fault> {
        self.begin(None).await?;
        let xid_snapshot = self.xid_snapshot(&[]).await?;
        let is_same = self.lock_table(query.table, None).await?.is_some()
            && self.table_schema(query.table).await?.is_some();
        Ok(is_same.then_some((xid_snapshot, self.table_rows(query).await?)))
    }

    /// Takes the keys at random, as if the rows were large.
    async fn every_nth_key(&self, _: TableQuery<'_>, _: usize) -> Result<SimRows, Fault> {
        let keys = self.read(|World { postgres, rng, hard_cases, .. }, snapshot| {
            hard_cases.insert(HardCase::ReadInParallel);
            let keys = postgres.items(Some(snapshot)).into_keys().filter(|_| rng.u8(..8) == 0);
            keys.map(|key| vec![key.to_string()]).collect()
        });
        Ok(self.stream(keys.await?))
    }

    async fn find_row(
        &self,
        _: &CapturedTable,
        _: &TableSchema,
        key: &[String],
        _: &[String],
    ) -> Result<Rows, Fault> {
        let key: u32 = key[0].parse().unwrap();
        let found =
            self.read(|world, it| world.postgres.items(Some(it)).contains_key(&key)).await?;
        self.stream(VecDeque::from_iter(found.then(|| vec![key.to_string(), "0".into()])))
            .next_rows(1)
            .await
    }
}

pub struct SimRows {
    host: Host,
    rows: VecDeque<Vec<String>>,
}

impl RowStream for SimRows {
    /// Mostly returns only a few rows, as if they were large, and sometimes all.
    async fn next_rows(&mut self, max_bytes: usize) -> Result<Rows, Fault> {
        let count = |world: &mut World| match world.rng.u8(..4) {
            _ if max_bytes == 1 => Ok(1),
            0 => Ok(usize::MAX),
            _ => Ok(world.rng.usize(1..16)),
        };
        let count = self.host.call(Side::Postgres, count).await?;
        let mut rows = Rows::default();
        for row in self.rows.drain(..count.min(self.rows.len())) {
            rows.push(row.iter().map(|value| Some(value.as_str())));
        }
        rows.is_last = self.rows.is_empty();
        Ok(rows)
    }
}
