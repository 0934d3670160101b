//! What each message of the stream is to the relay.

use std::collections::HashMap;
use std::time::Duration;

use super::changes::Followed;
use super::stored_rows::Types;
use super::{Halt, Session, messages};
use crate::capture::{Layout, Origin};
use crate::config::Config;
use crate::model::{Change, Fault, FaultKind, Position, Provenance, Relation, Row, TableName};
use crate::outbox::{definitions, resends};
use crate::postgres::catalog;
use crate::postgres::pgoutput::Message;
use crate::postgres::view::View;
use crate::relay::suspects::Subject;
use crate::relay::tables;
use crate::telemetry::State;

/// What the rows of one table are to the relay.
enum Table<'a> {
    Outbox(Box<Layout>),
    /// An outbox, at a time when it lacked a column that the configuration needs.
    Unfit(Fault),
    /// The relay's own, whose rows ask for events to be sent again.
    Resends(Relation),
    Followed(Box<Followed<'a>>),
    Other,
}

/// What the stream has said so far that later messages rely on.
pub(super) struct Context<'a> {
    /// One entry to each table that the publications have sent a change of.
    tables: HashMap<u32, Table<'a>, foldhash::fast::RandomState>,
    pub provenance: Provenance,
    lineage: String,
    message_layouts: Vec<Layout>,
    /// For the resends of this transaction.
    resent_types: Types,
}

impl Context<'_> {
    pub fn new(config: &Config, lineage: String) -> Self {
        Context {
            tables: HashMap::default(),
            provenance: Provenance::default(),
            lineage,
            message_layouts: messages::layouts(config),
            resent_types: Types::default(),
        }
    }

    pub fn commit_time_ms(&self) -> i64 {
        self.provenance.commit_time_us.div_euclid(1000)
    }

    fn origin(&self, position: Position) -> Origin<'_> {
        Origin { position, commit_time_ms: self.commit_time_ms(), lineage: &self.lineage }
    }
}

impl<'a> Session<'a> {
    pub(super) async fn handle(
        &mut self,
        message: Message<'_>,
        context: &mut Context<'a>,
    ) -> Result<(), Halt> {
        let progress = &mut self.sender.progress;
        match message {
            Message::Begin { commit_lsn, commit_time_us, xid } => {
                progress.begin(commit_lsn);
                context.resent_types.clear();
                context.provenance = Provenance { commit_time_us, xid, ..context.provenance };
                self.sender.meter.begin_transaction(context.commit_time_ms());
            }
            Message::Insert { relation, row } => match context.tables.get(&relation) {
                Some(Table::Followed(_)) => {
                    self.change(relation, &Change::insert(&row), context).await?
                }
                _ => {
                    self.insert(relation, &row, context).await?;
                    self.finish_change().await?;
                }
            },
            Message::Change { relation, change } => self.change(relation, &change, context).await?,
            Message::Truncate { relations } => Box::pin(self.truncate(&relations, context)).await?,
            Message::Logical { is_transactional: true, prefix, content } => {
                if let Some(position) = progress.change() {
                    self.message(
                        &context.message_layouts,
                        prefix,
                        content,
                        context.origin(position),
                    )
                    .await?;
                }
                self.finish_change().await?;
            }
            Message::Commit { end_lsn } => {
                progress.commit(end_lsn);
                context.provenance.last_commit_lsn = Some(end_lsn);
                self.sender.meter.end_transaction();
                self.checkpoint_if_due(false).await?;
                self.do_chores_between_transactions().await?;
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
                context
                    .tables
                    .insert(oid, Box::pin(self.classify(relation, context.provenance.xid)).await?);
            }
            // A message outside a transaction has no position, and may have been rolled back.
            Message::Logical { .. } | Message::Remark => {}
        }
        Ok(())
    }

    /// Moves on to the next position.
    pub(super) async fn finish_change(&mut self) -> Result<(), Halt> {
        self.sender.progress.change_done();
        self.follow_up().await
    }

    /// Call once an event counts as dealt with.
    pub(super) async fn follow_up(&mut self) -> Result<(), Halt> {
        self.await_verdict().await?;
        self.pause_at_max_open().await?;
        // If each row waits for a server, those of one read can take long.
        if self.sender.is_overdue_to_collect() {
            Box::pin(self.glance_at_news()).await?;
        }
        Ok(())
    }

    async fn insert(
        &mut self,
        oid: u32,
        row: &Row<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Halt> {
        let Some(position) = self.sender.progress.change() else { return Ok(()) };
        let origin = Origin {
            position,
            commit_time_ms: context.commit_time_ms(),
            lineage: &context.lineage,
        };
        match context.tables.get(&oid) {
            Some(Table::Outbox(layout)) if layout.relation.columns.len() == row.len() => {
                self.publish(layout, row, origin, Subject::Change(position)).await
            }
            Some(Table::Resends(resends)) => {
                Box::pin(self.resend(resends, row, origin, &mut context.resent_types)).await
            }
            Some(Table::Other) => Ok(()),
            // Only another configuration can mend this.
            Some(Table::Unfit(fault)) => loop {
                Box::pin(self.stay(State::Blocked, fault.clone(), Duration::from_secs(60))).await?;
            },
            _ => Err(undescribed()),
        }
    }

    async fn change(
        &mut self,
        oid: u32,
        change: &Change<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Halt> {
        match context.tables.get_mut(&oid) {
            Some(Table::Followed(table)) if change.has_width(table.shape().columns.len()) => {
                self.publish_change(table, change, context.provenance).await
            }
            Some(Table::Followed(_)) | None => Err(undescribed()),
            Some(_) => {
                let positions =
                    if self.checkpoint.source.reading.tables { change.positions() } else { 1 };
                (0..positions).for_each(|_| self.sender.progress.change_done());
                Ok(())
            }
        }
    }

    async fn truncate(&mut self, oids: &[u32], context: &Context<'_>) -> Result<(), Halt> {
        if !self.checkpoint.source.reading.tables {
            return self.finish_change().await;
        }
        for oid in oids {
            if let Table::Followed(table) = context.tables.get(oid).ok_or_else(undescribed)? {
                self.publish_truncate(table, context.provenance).await?;
            }
            self.finish_change().await?;
        }
        Ok(())
    }

    async fn classify(&self, mut relation: Relation, xid: u32) -> Result<Table<'a>, Fault> {
        let config = &self.relay.config;
        if relation.table == resends::table(config) {
            return Ok(Table::Resends(relation));
        }
        if let Some(index) = self.outbox_of(&relation).await? {
            let outbox = &config.outboxes[index];
            let definitions = definitions(&self.database, outbox, &relation).await?;
            catalog::resolve_domains(&self.database, &mut relation).await?;
            return Ok(match Layout::fit(index, outbox, relation, &definitions) {
                Ok(layout) => Table::Outbox(Box::new(layout)),
                Err(fault) => Table::Unfit(Fault {
                    kind: FaultKind::Block,
                    what: format!("the next row was written while {}", fault.what),
                    ..fault
                }),
            });
        }
        let settings = config.tables.as_ref().filter(|_| self.checkpoint.source.reading.tables);
        if let Some((settings, table)) = settings.zip(self.chosen_name(&relation)) {
            // The transaction may itself have altered the table.
            View::after(&self.database, &[xid]).await?;
            let followed = self.follow(settings, &Relation { table, ..relation }).await?;
            return Ok(Table::Followed(Box::new(followed)));
        }
        // A partition is described beside its root, under whose name its changes come.
        if settings.is_none() {
            tracing::info!(
                "ignoring changes of {}, which is in the publication and is no outbox",
                relation.table
            );
        }
        Ok(Table::Other)
    }

    /// Rows come under the name that their table had then.
    fn chosen_name(&self, relation: &Relation) -> Option<TableName> {
        if tables::is_wanted(&self.relay.config, &relation.table) {
            return Some(relation.table.clone());
        }
        let renamed = self.table_work.chosen.iter().find(|table| table.oid == relation.oid);
        renamed.map(|table| table.name.clone())
    }

    /// The name may also be a partition's.
    async fn outbox_of(&self, relation: &Relation) -> Result<Option<usize>, Fault> {
        let by_name = |name| self.tables.iter().position(|table| table.table == name);
        let known = by_name(relation.table.clone())
            .or_else(|| self.tables.iter().position(|table| table.oid == relation.oid));
        if known.is_some() {
            return Ok(known);
        }
        Ok(catalog::names_with_ancestors(&self.database, relation.oid)
            .await?
            .into_iter()
            .find_map(by_name))
    }
}

fn undescribed() -> Halt {
    Fault::wait("PostgreSQL sent a row that fits no table it has described").into()
}
