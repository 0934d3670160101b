//! Dispatches each pgoutput message to its handler.

use std::collections::HashMap;
use std::time::Duration;

use super::changes::CapturedLayout;
use super::stored_rows::Types;
use super::{Leader, LeaderExit, messages};
use crate::config::Config;
use crate::model::{
    Change, Cutoff, Fault, FaultKind, Gap, Position, Relation, RelationColumn, Row, Side,
    SourceInfo, TableSchema, lock,
};
use crate::outbox::{definitions, resends};
use crate::plan::{Layout, Origin};
use crate::postgres::horizon::Horizon;
use crate::postgres::pgoutput::Message;
use crate::postgres::xid_snapshot::{self, XidSnapshot};
use crate::postgres::{catalog, table_catalog};
use crate::relay::rejected_records::ItemId;
use crate::relay::tables::{ExcludedPartitions, Route, Router, has_exclusion};
use crate::telemetry::{State, now_ms};

const VISIBILITY_POLL: Duration = Duration::from_millis(100);

/// How the relay treats the rows of one table in the stream.
enum Table<'a> {
    Outbox(Box<Layout>),
    /// An outbox, at a time when it lacked a column that the configuration needs.
    UnusableOutbox(Fault),
    /// The relay's own table, whose rows are requests to resend events.
    Resends(Relation),
    CapturedLayout(Box<CapturedLayout<'a>>),
    Other,
}

/// State from earlier messages of the stream that later ones depend on.
pub(super) struct Context<'a> {
    /// One entry for each table that the stream has described.
    tables: HashMap<u32, Table<'a>, foldhash::fast::RandomState>,
    pub source_info: SourceInfo,
    lineage: String,
    message_layouts: Vec<Layout>,
    /// Column types for the resends in this transaction.
    resent_types: Types,
    excluded_partitions: ExcludedPartitions,
}

impl Context<'_> {
    pub fn new(config: &Config, lineage: String) -> Self {
        Context {
            tables: HashMap::default(),
            source_info: SourceInfo::default(),
            lineage,
            message_layouts: messages::layouts(config),
            resent_types: Types::default(),
            excluded_partitions: ExcludedPartitions::default(),
        }
    }

    fn origin(&self, position: Position, commit_time_ms: i64) -> Origin<'_> {
        Origin { position, commit_time_ms, lineage: &self.lineage }
    }
}

impl<'a> Leader<'a> {
    pub(super) async fn handle(
        &mut self,
        message: Message<'_>,
        context: &mut Context<'a>,
    ) -> Result<(), LeaderExit> {
        let progress = &mut self.sender.progress;
        match message {
            Message::Begin { commit_lsn, commit_time_us, xid } => {
                progress.begin(commit_lsn);
                context.resent_types.clear();
                context.source_info = SourceInfo { commit_time_us, xid, ..context.source_info };
                self.begin_at(commit_time_us.div_euclid(1000));
            }
            // With a replication origin, the commit time is the year 2000 unless the writer set it.
            Message::Origin => self.begin_at(now_ms()),
            Message::Insert { relation, row } => match context.tables.get(&relation) {
                Some(Table::CapturedLayout(_)) => {
                    self.change(relation, &Change::insert(&row), context).await?
                }
                _ => {
                    context.excluded_partitions.note_described(None);
                    self.insert(relation, &row, context).await?;
                    self.finish_change().await?;
                }
            },
            Message::Change { relation, change } => self.change(relation, &change, context).await?,
            Message::Truncate { relations } => {
                context.excluded_partitions.note_described(None);
                Box::pin(self.truncate(&relations, context)).await?
            }
            Message::Logical { is_transactional: true, prefix, content } => {
                if let Some(position) = progress.change() {
                    self.message(
                        &context.message_layouts,
                        prefix,
                        content,
                        context.origin(position, self.transaction_time_ms),
                    )
                    .await?;
                }
                self.finish_change().await?;
            }
            Message::Commit { end_lsn } => {
                progress.commit(end_lsn);
                context.source_info.last_commit_lsn = Some(end_lsn);
                self.sender.meter.end_transaction();
                self.checkpoint_if_due(false).await?;
                self.run_periodic_tasks_between_transactions().await?;
                self.work_on_tables_if_due().await?;
            }
            Message::Keepalive { wal_end, wants_reply } => {
                progress.keepalive(wal_end);
                self.stream.confirm(progress.durable());
                if wants_reply {
                    self.stream.reply();
                }
            }
            Message::Relation(relation) => {
                let oid = relation.oid;
                context.excluded_partitions.note_described(Some(relation.clone()));
                context
                    .tables
                    .insert(oid, Box::pin(self.classify(relation, context.source_info.xid)).await?);
            }
            // A message outside a transaction has no position, and may have been rolled back.
            Message::Logical { .. } | Message::Type => {}
        }
        Ok(())
    }

    fn begin_at(&mut self, time_ms: i64) {
        self.transaction_time_ms = time_ms;
        self.sender.meter.begin_transaction(time_ms);
    }

    /// Moves on to the next position.
    pub(super) async fn finish_change(&mut self) -> Result<(), LeaderExit> {
        self.sender.progress.change_done();
        self.after_event().await
    }

    /// Runs the checks between two events. Call after the event's position has advanced.
    pub(super) async fn after_event(&mut self) -> Result<(), LeaderExit> {
        self.await_retry_ack().await?;
        self.pause_at_max_open().await?;
        // If each row waits for a server, the rows of one read can take long.
        if self.sender.is_overdue_to_collect() {
            Box::pin(self.yield_and_poll()).await?;
        }
        Ok(())
    }

    async fn insert(
        &mut self,
        oid: u32,
        row: &Row<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), LeaderExit> {
        let Some(position) = self.sender.progress.change() else { return Ok(()) };
        let origin = Origin {
            position,
            commit_time_ms: self.transaction_time_ms,
            lineage: &context.lineage,
        };
        match context.tables.get(&oid) {
            Some(Table::Outbox(layout)) if layout.relation.columns.len() == row.len() => {
                self.publish(layout, row, origin, ItemId::Change(position)).await
            }
            Some(Table::Resends(resends)) => {
                Box::pin(self.resend(resends, row, origin, &mut context.resent_types)).await
            }
            Some(Table::Other) => Ok(()),
            // Only a change of the configuration can fix this.
            Some(Table::UnusableOutbox(fault)) => loop {
                Box::pin(self.pause(State::Blocked, fault.clone(), Duration::from_secs(60)))
                    .await?;
            },
            _ => Err(undescribed()),
        }
    }

    async fn change(
        &mut self,
        oid: u32,
        change: &Change<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), LeaderExit> {
        if let Some(partition) = context.excluded_partitions.take_partition_of(oid) {
            Box::pin(self.check_partition(oid, &partition, context)).await?;
        }
        let commit_lsn = self.sender.progress.read().lsn;
        let is_left_out = context.excluded_partitions.is_left_out(oid, commit_lsn);
        match context.tables.get_mut(&oid) {
            Some(Table::CapturedLayout(table)) if !is_left_out => {
                if !change.has_width(table.width) {
                    return Err(undescribed());
                }
                let selected = table.indexes.as_ref().map(|indexes| change.select(indexes));
                self.publish_change(table, selected.as_ref().unwrap_or(change), context.source_info)
                    .await
            }
            None => Err(undescribed()),
            Some(_) => {
                let positions = if self.checkpoint.source.stream_options.tables {
                    change.positions()
                } else {
                    1
                };
                (0..positions).for_each(|_| self.sender.progress.change_done());
                Ok(())
            }
        }
    }

    /// Leaves out the root's changes if they include those of an excluded table. The router has
    /// checked that the `partition` is no longer attached in that case.
    async fn check_partition(
        &mut self,
        root: u32,
        partition: &Relation,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let Some(Table::CapturedLayout(layout)) = context.tables.get(&root) else { return Ok(()) };
        let (tables, TableSchema { table, columns, .. }) = (layout.tables, layout.table_schema());
        let is_published = |name: &str| {
            tables.keeps_column(table, name) && columns.iter().any(|column| column.name == name)
        };
        let (oid, name) = (partition.oid, &partition.table);
        if !has_exclusion(tables, &lock(&self.exclusions), oid, name, is_published)
            && !columns
                .iter()
                .any(|it| is_published(&it.name) && tables.excludes_column(name, &it.name))
        {
            return Ok(());
        }
        let horizon = Horizon::take(&self.database).await?;
        context.excluded_partitions.leave_out(root, horizon.lsn);
        let reason = format!(
            "{name} has exclusions and was its partition, so its changes up to now are left out"
        );
        // A snapshot alone would not make up for the deletes among them.
        self.note_gap(Gap::closed(table, reason, horizon.cutoff()));
        Ok(())
    }

    fn note_gap(&mut self, gap: Gap) {
        tracing::warn!("{}", gap.as_fault());
        self.checkpoint.unpublished.note_gap(gap);
        self.sender.mark_dirty();
    }

    async fn truncate(&mut self, oids: &[u32], context: &Context<'_>) -> Result<(), LeaderExit> {
        if !self.checkpoint.source.stream_options.tables {
            return self.finish_change().await;
        }
        for oid in oids {
            match context.tables.get(oid).ok_or_else(undescribed)? {
                Table::CapturedLayout(table) if self.should_publish_truncate(table, oids) => {
                    self.publish_truncate(table, context.source_info).await?
                }
                _ => {}
            }
            self.finish_change().await?;
        }
        Ok(())
    }

    /// Whether to publish this table's truncate. Its record empties the whole topic, so it is sent
    /// once, and only if all children are `truncated` too. A partial truncate is recorded as a gap.
    fn should_publish_truncate(&mut self, table: &CapturedLayout<'_>, truncated: &[u32]) -> bool {
        let name = &table.table_schema().table;
        let captured = self.table_work.captured.iter().find(|it| it.name == *name);
        let is_whole = match captured.filter(|it| it.has_had_children && !it.is_partitioned) {
            Some(it) => it.children.iter().chain([&it.oid]).all(|oid| truncated.contains(oid)),
            None => !table.is_child,
        };
        if is_whole {
            return !table.is_child;
        }
        let reason = "a part of it was truncated, and its topic still has those rows".into();
        self.note_gap(Gap::closed(name, reason, Cutoff { xid: None, time_ms: now_ms() }));
        false
    }

    async fn classify(
        &mut self,
        mut relation: Relation,
        xid: u32,
    ) -> Result<Table<'a>, LeaderExit> {
        let config = &self.relay.config;
        if relation.table == resends::table(config) {
            return Ok(Table::Resends(relation));
        }
        self.await_definition(&relation, xid).await?;
        if let Some(index) = self.outbox_of(&relation).await? {
            let outbox = &config.outboxes[index];
            let definitions = definitions(&self.database, outbox, &relation).await?;
            catalog::resolve_domains(&self.database, &mut relation).await?;
            return Ok(match Layout::new(index, outbox, relation, &definitions) {
                Ok(layout) => Table::Outbox(Box::new(layout)),
                Err(fault) => Table::UnusableOutbox(Fault {
                    kind: FaultKind::Block,
                    what: format!("the next row was written while {}", fault.what),
                    ..fault
                }),
            });
        }
        let Some(tables) =
            config.tables.as_ref().filter(|_| self.checkpoint.source.stream_options.tables)
        else {
            tracing::info!(
                "ignoring changes of {}, which is in the publication and is no outbox",
                relation.table
            );
            return Ok(Table::Other);
        };
        let router = Router {
            config,
            tables,
            database: &self.database,
            database_name: &self.checkpoint.source.database,
            exclusions: &self.exclusions,
            captured: &self.table_work.captured,
        };
        Ok(match router.route(&relation).await? {
            Route::Published { table_schema, indexes, is_child } => {
                let mut layout =
                    CapturedLayout::in_stream(tables, table_schema, &relation, indexes);
                layout.is_child = is_child;
                Table::CapturedLayout(Box::new(layout))
            }
            Route::NotCaptured => Table::Other,
            Route::Unknown { table, reason } => {
                self.note_gap(Gap::dropped(
                    &table,
                    reason,
                    Cutoff { xid: None, time_ms: now_ms() },
                ));
                Table::Other
            }
        })
    }

    /// Waits until a transaction that altered the table is visible, or the catalog would give a
    /// wrong key. A commit is streamed but invisible while it waits for a synchronous standby.
    async fn await_definition(&mut self, relation: &Relation, xid: u32) -> Result<(), LeaderExit> {
        while !XidSnapshot::take(&self.database).await?.sees(xid)
            && xid_snapshot::is_altering(&self.database, xid, relation.oid).await?
            && !XidSnapshot::after(&self.database, &[xid]).await?.sees(xid)
        {
            let what =
                format!("the commit that created or altered {} is not visible yet", relation.table);
            let fault = Fault::wait(Side::Postgres, what)
                .why("It waits for a synchronous standby, and the table's rows wait for its definition.")
                .fix("check the standbys in synchronous_standby_names, which must not name the relay");
            self.pause(State::Waiting, fault, VISIBILITY_POLL).await?;
        }
        self.clear_obstacle();
        Ok(())
    }

    /// The index of the outbox that the relation belongs to. The relation may be a partition.
    async fn outbox_of(&mut self, relation: &Relation) -> Result<Option<usize>, Fault> {
        let by_name = |name| self.tables.iter().position(|table| table.table == name);
        let known = by_name(relation.table.clone())
            .or_else(|| self.tables.iter().position(|table| table.oid == relation.oid));
        if known.is_some() {
            return Ok(known);
        }
        let names = catalog::names_with_ancestors(&self.database, relation.oid).await?;
        if names.is_empty() {
            self.note_dropped_table(relation).await?;
            return Ok(None);
        }
        Ok(names.into_iter().find_map(by_name))
    }

    /// Records a gap for each outbox that a dropped table may have been a child of. The catalog no
    /// longer says.
    async fn note_dropped_table(&mut self, dropped: &Relation) -> Result<(), Fault> {
        let has = |it: &RelationColumn| dropped.columns.iter().any(|own| own.name == it.name);
        let outboxes = self.tables.iter().filter(|outbox| outbox.columns.iter().all(has));
        for outbox in Vec::from_iter(outboxes.cloned()) {
            // The stream describes a partition too, but sends its rows under the root's name.
            let entries = table_catalog::entries(&self.database, Some(outbox.oid)).await?;
            if entries.iter().any(|it| it.oid == outbox.oid && it.is_partitioned) {
                continue;
            }
            let reason = format!(
                "{} may have been its child, and was dropped before its rows were read",
                dropped.table
            );
            let cutoff = Horizon::take(&self.database).await?.cutoff();
            self.note_gap(Gap::dropped(&outbox.table, reason, cutoff));
        }
        Ok(())
    }
}

fn undescribed() -> LeaderExit {
    Fault::wait(Side::Other, "PostgreSQL sent a row that fits no table it has described").into()
}
