//! Reading the replication stream.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::{Halt, Session};
use crate::capture::{Layout, Origin};
use crate::model::{Fault, FaultKind, Relation, Row, Side};
use crate::outbox::resends;
use crate::postgres::pgoutput::{self, Message};
use crate::postgres::{StreamError, catalog, slot};
use crate::relay::pace::Pace;
use crate::relay::suspects::Subject;
use crate::telemetry::State;

/// How long the other tasks on this thread can be kept waiting by a pause between reads.
const LONGEST_NAP: Duration = Duration::from_millis(5);

/// What the rows of one table are to the relay.
enum Table {
    Outbox(Box<Layout>),
    /// An outbox, at a time when it lacked a column that the configuration needs.
    Unfit(Fault),
    /// The relay's own, whose rows ask for events to be sent again.
    Resends(Relation),
    Other,
}

/// What the stream has said so far that later messages rely on.
struct Context {
    /// One entry to each table that the publication has sent a change of.
    tables: HashMap<u32, Table>,
    commit_time_ms: i64,
    lineage: String,
}

impl Session<'_> {
    pub(super) async fn stream(&mut self) -> Result<Infallible, Halt> {
        let lineage = self.checkpoint.lineage.clone();
        let mut context = Context { tables: HashMap::new(), commit_time_ms: 0, lineage };
        let mut pace = Pace::default();
        loop {
            while let Some(frame) = self.stream.next_frame().map_err(halt)? {
                let message = pgoutput::parse(&frame).map_err(|malformed| {
                    Fault::block(format!("PostgreSQL sent {malformed}"))
                        .fix("report this, with the versions of PostgreSQL and Postrider")
                })?;
                self.handle(message, &mut context).await?;
                if let Some(sent_at_us) = pgoutput::sent_at_us(&frame) {
                    pace.note(sent_at_us, context.commit_time_ms);
                }
            }
            self.await_input(&mut pace).await?;
        }
    }

    async fn await_input(&mut self, pace: &mut Pace) -> Result<(), Halt> {
        let is_behind = pace.is_behind();
        if !is_behind {
            self.sender.hurry();
        }
        let pause = if self.stream.is_drained() {
            pace.pause(self.sender.age())
        } else {
            Some(Duration::ZERO)
        };
        if let Some(pause) = pause {
            self.checkpoint_if_due(!is_behind && self.stream.is_drained()).await?;
            for pause in [&pause].into_iter().chain(pace.second_tries()) {
                self.rest(*pause).await?;
                if self.stream.gulp()? {
                    return Ok(());
                }
            }
        }
        self.await_first_byte().await
    }

    /// Blocks the thread, since a runtime that waited would be woken by each packet.
    async fn rest(&mut self, mut pause: Duration) -> Result<(), Halt> {
        loop {
            let nap = pause.min(LONGEST_NAP);
            if !nap.is_zero() {
                std::thread::sleep(nap);
            }
            self.glance_at_news().await?;
            pause -= nap;
            if pause.is_zero() {
                return Ok(());
            }
        }
    }

    async fn await_first_byte(&mut self) -> Result<(), Halt> {
        let mut silent_since = None;
        loop {
            self.checkpoint_if_due(true).await?;
            self.do_chores_between_transactions().await?;
            self.sender.hurry();
            if let Some(filled) = self.await_news_or(async |stream| stream.fill().await).await? {
                return Ok(filled?);
            }
            let silence = silent_since.get_or_insert_with(Instant::now).elapsed();
            if silence > self.relay.config.postgres.timeout {
                // We may be the ones who were away, so look at the socket once more.
                tokio::time::sleep(Duration::from_millis(10)).await;
                if self.stream.gulp()? {
                    return Ok(());
                }
                if !slot::sender_is_busy(&self.database, self.holder).await? {
                    return Err(Fault::wait(
                        "the replication connection to PostgreSQL has gone silent",
                    )
                    .about(Side::Postgres)
                    .into());
                }
                silent_since = None;
            }
        }
    }

    async fn handle(&mut self, message: Message<'_>, context: &mut Context) -> Result<(), Halt> {
        let progress = &mut self.sender.progress;
        match message {
            Message::Begin { commit_lsn, commit_time_ms } => {
                progress.begin(commit_lsn);
                context.commit_time_ms = commit_time_ms;
                self.sender.meter.begin_transaction(commit_time_ms);
            }
            Message::Insert { relation, row } => {
                self.insert(relation, &row, context).await?;
                self.sender.progress.change_done();
                self.await_verdict().await?;
                self.pause_at_max_open().await?;
                // If each row waits for a server, those of one read can take long.
                if self.sender.is_overdue_to_collect() {
                    Box::pin(self.glance_at_news()).await?;
                }
            }
            Message::OtherChange => progress.change_done(),
            Message::Commit { end_lsn } => {
                progress.commit(end_lsn);
                self.sender.meter.end_transaction();
                self.checkpoint_if_due(false).await?;
                self.do_chores_between_transactions().await?;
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
                context.tables.insert(oid, Box::pin(self.classify(relation)).await?);
            }
            Message::Remark => {}
        }
        Ok(())
    }

    async fn insert(&mut self, oid: u32, row: &Row<'_>, context: &Context) -> Result<(), Halt> {
        let Some(position) = self.sender.progress.change() else { return Ok(()) };
        let origin =
            Origin { position, commit_time_ms: context.commit_time_ms, lineage: &context.lineage };
        match context.tables.get(&oid) {
            Some(Table::Outbox(layout)) if layout.relation.columns.len() == row.len() => {
                self.publish(layout, row, origin, Subject::Change(position)).await
            }
            Some(Table::Resends(resends)) => Box::pin(self.resend(resends, row, origin)).await,
            Some(Table::Other) => Ok(()),
            // Only another configuration can mend this.
            Some(Table::Unfit(fault)) => loop {
                Box::pin(self.stay(State::Blocked, fault.clone(), Duration::from_secs(60))).await?;
            },
            _ => {
                Err(Fault::wait("PostgreSQL sent a row that fits no table it has described").into())
            }
        }
    }

    async fn classify(&self, mut relation: Relation) -> Result<Table, Fault> {
        if relation.table == resends::table(&self.relay.config) {
            return Ok(Table::Resends(relation));
        }
        let Some(index) = self.outbox_of(&relation).await? else {
            tracing::info!(
                "ignoring changes of {}, which is in the publication and is no outbox",
                relation.table
            );
            return Ok(Table::Other);
        };
        catalog::resolve_domains(&self.database, &mut relation).await?;
        Ok(match Layout::fit(index, &self.relay.config.outboxes[index], relation) {
            Ok(layout) => Table::Outbox(Box::new(layout)),
            Err(fault) => Table::Unfit(Fault {
                kind: FaultKind::Block,
                what: format!("the next row was written while {}", fault.what),
                ..fault
            }),
        })
    }

    /// Rows come under the name that their table had then, which may be a partition's.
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

fn halt(error: StreamError) -> Halt {
    match error {
        StreamError::Unreadable(reason) => Halt::Unreadable(reason),
        StreamError::Fault(fault) => Halt::Fault(fault),
    }
}
